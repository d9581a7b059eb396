"""This module names, writes and hashes shards.

A shard's name holds its number, a hash of what it was made from, and the start of the hash of its bytes. So a
stopped build finds the shards that it can keep, wherever they lie, and never keeps a damaged one.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hf_batching.core.ragged import is_list
from hf_batching.objectives.objective import Stats

_STEM = r"(?P<number>\d{7,})-(?P<origin>[0-9a-f]{16})(-(?P<hash>[0-9a-f]{16}))?"
# In version 1 a shard has no folder for its build and no hash. A staged one is hidden from globs by its suffix.
PATH = re.compile(rf"(\.unfinished/)?data/(?P<split>[\w.]+)/([0-9a-f]{{16}}/)?(\d{{4,}}/)?{_STEM}\.(parquet|shard)")

_IDS = "input_ids.list.element"
_ROW_GROUP = 4096
_A_FOLDER = 1000


class Shard(NamedTuple):
    number: int
    origin: str  # This is a hash of the recipe and the text, or of the rows.
    hash: str  # This is the SHA-256 of its bytes.
    path: str  # It lies here in the folder now.
    stats: list[Stats]  # Each pool has its own.
    kept: bool  # An earlier run wrote it.

    @property
    def stem(self) -> str:
        return f"{self.number:07}-{self.origin}-{self.hash[:16]}"

    def path_in(self, split: str, build: str) -> str:
        return f"data/{split}/{build}/{self.number // _A_FOLDER:04}/{self.stem}.parquet"


class _Hashing:
    """This file hashes what is written through it."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.digest = file, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self.file.write(data)


def write_rows(file: BinaryIO, tables: Iterable[pa.Table], schema: pa.Schema, stats: list[Stats]) -> str:
    """Write Parquet with `stats`, as they stand after the last table, in its footer. Return the file's hash."""
    sink, options = _Hashing(file), {"compression": "zstd", "write_statistics": False, "write_page_checksum": True}
    # Ids' bytes compress better apart than through a dictionary, and three times as fast.
    leaves = [f"{each.name}.list.element" if is_list(each.type) else each.name for each in schema]
    options |= {"use_dictionary": [name for name in leaves if name != _IDS], "use_byte_stream_split": [_IDS]}
    # Parquet with the metadata of datasets 5 fails in datasets 3.6, so there is none.
    with pq.ParquetWriter(sink, schema.remove_metadata(), **options) as writer:
        for table in tables:
            if len(table):
                writer.write_table(table, _ROW_GROUP)
        writer.add_key_value_metadata({"hf_batching": json.dumps(stats)})
    return sink.digest.hexdigest()


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stats_of(data: bytes) -> list[Stats]:
    return list(map(Stats, json.loads(pq.read_metadata(pa.BufferReader(data)).metadata[b"hf_batching"])))
