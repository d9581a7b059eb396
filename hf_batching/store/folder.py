"""This module reads a folder of rows, and holds the steps on its files that any process may take."""

import json
import os
import re
import uuid
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.storage import locate
from hf_batching.objectives.objective import Stats
from hf_batching.store.card import FORMAT_VERSION, UNFINISHED
from hf_batching.store.metadata import Metadata
from hf_batching.store.shard import PATH, Shard, hash_of, stats_of, write_rows

CARD, METADATA, TOKENIZER, WORK = "README.md", "hf_batching.json", "tokenizer", ".unfinished"
NEXT_METADATA = f"{WORK}/{METADATA}"  # It is written before the card, and moved into place after it.


@dataclass
class Split:
    metadata: Metadata
    shards: dict[str, str | None]  # It maps each shard's path to its hash, in the rows' order. Version 1 has no hashes.
    written_with_train: bool = False  # It is another split than the training one, and was written together with it.

    @classmethod
    def from_dict(cls, name: str, entry: dict[str, Any]) -> "Split":
        is_held_out = name == "validation" and "hold_out" in entry["settings"]  # Earlier releases stored only this.
        return cls(Metadata.from_dict(entry), entry["shards"], entry.get("written_with_train", is_held_out))

    def to_dict(self) -> dict[str, Any]:
        mark = {"written_with_train": True} if self.written_with_train else {}
        return self.metadata.to_dict() | {"shards": self.shards} | mark

    @property
    def glob(self) -> str:
        return next(iter(self.shards)).rsplit("/", 2)[0] + "/*/*.parquet"


def require_split_name(split: str) -> None:
    if not re.fullmatch(r"\w+(\.\w+)*", split) or split == "all":
        raise InputError(f"The split name {split!r} may hold only letters, digits, '_' and '.', and can't be 'all'.")


def is_own_file(path: str) -> bool:
    """Say whether a path from the metadata is one that a shard or a tokenizer's file may have."""
    return bool(PATH.fullmatch(path)) or (path.startswith(f"{TOKENIZER}/") and ".." not in path)


def text_hash(text: str) -> str:
    return hash_of(text.encode())[:32]


class Folder:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.name = os.fspath(folder)
        self.storage, self.root = locate(folder)

    @property
    def fs(self) -> AbstractFileSystem:
        return self.storage.fs

    def read(self) -> dict[str, Split]:
        """Return the splits of a complete folder."""
        if UNFINISHED in (self.text(CARD) or ""):
            raise InputError(f"The build in {self.root} is unfinished. Run the same command again.")
        splits, present = self.splits(), set(self.files("data"))
        if not splits:
            raise InputError(f"{self.root} is not a folder of pairs or blocks: it has no {METADATA}.")
        if lacking := [path for split in splits.values() for path in split.shards if path not in present]:
            raise InputError(f"{self.root} lacks {lacking[0]}. Was it only partly copied?")
        return splits

    def splits(self, replacing: Collection[str] = ()) -> dict[str, Split]:
        """Return the finished splits that the metadata lists, less those that a build is `replacing`."""
        metadata = self.metadata()
        if metadata is None:
            return {}
        if metadata["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.root} has format version {metadata['format_version']}. Upgrade hf_batching.")
        if set(metadata["splits"]) <= set(replacing):
            return {}
        if metadata["format_version"] == 1:
            self._list_shards_of_version_1(metadata)
        elif text_hash(json.dumps(metadata["splits"])) != metadata["content_hash"]:
            raise InputError(f"{self.root}/{METADATA} is damaged: it doesn't match its own hash.")
        return {
            name: Split.from_dict(name, split) for name, split in metadata["splits"].items() if name not in replacing
        }

    def _list_shards_of_version_1(self, metadata: dict[str, Any]) -> None:
        """Find the shards. Version 1 lists none, but its content hash is of their names."""
        for name, split in metadata["splits"].items():
            split["shards"] = dict.fromkeys(self._shards_of_version_1(name))
        if text_hash("\n".join(self.named_by(metadata))) != metadata["content_hash"]:
            raise InputError(f"{self.root} doesn't hold the shards that were written. Was it only partly copied?")

    def _shards_of_version_1(self, split: str) -> list[str]:
        return [name[0] for name in map(PATH.fullmatch, self.files(f"data/{split}")) if name and not name["hash"]]

    def named_by(self, metadata: dict[str, Any]) -> list[str]:
        """Return the paths of the shards and the tokenizer's files that `metadata` names."""
        splits = metadata["splits"].items()
        shards = (split["shards"] if "shards" in split else self._shards_of_version_1(name) for name, split in splits)
        return [*chain.from_iterable(shards), *metadata.get("tokenizer_files", [])]

    def metadata(self) -> dict[str, Any] | None:
        """Return the metadata that goes with the card."""
        return self.switched_metadata() or self.json(METADATA)

    def switched_metadata(self) -> dict[str, Any] | None:
        """Return the metadata of a build that was stopped after it had written its card."""
        metadata = self.json(NEXT_METADATA)
        return metadata if metadata and metadata["card_hash"] == text_hash(self.text(CARD) or "") else None

    def damaged(self, split: Split) -> list[str]:
        return [path for path, expected in split.shards.items() if self.intact(path, expected) is None]

    def intact(self, path: str, expected: str | None) -> pq.ParquetFile | None:
        """Return a shard, in memory, unless it is missing or damaged. One with no hash is tried by reading it."""
        data = self.content(path)
        if data is not None and (expected is None or hash_of(data) == expected):
            with suppress(OSError, pa.ArrowException):
                shard = pq.ParquetFile(pa.BufferReader(data))
                if expected is None:
                    shard.read()
                return shard
        return None

    def stage(
        self,
        split: str,
        origin: str,
        tables: Iterable[pa.Table],
        schema: pa.Schema,
        stats: list[Stats],
    ) -> Shard:
        """Write a shard, whole or not at all, where `load_dataset` doesn't see it."""
        scratch = self.scratch()
        with self.create(scratch) as file:
            shard = Shard(0, origin, write_rows(file, tables, schema, stats), scratch, stats, kept=False)
        path = f"{WORK}/data/{split}/{shard.stem}.shard"
        self.move(scratch, path)
        return shard._replace(path=path)

    def keep(self, paths: Iterable[str]) -> Shard | None:
        """Return the first of the shards at `paths` that is intact."""
        for path in paths:
            name = PATH.fullmatch(path)
            data = self.content(path) if name and name["hash"] else None
            if name and data is not None and (found := hash_of(data)).startswith(name["hash"]):
                return Shard(0, name["origin"], found, path, stats_of(data), kept=True)
        return None

    # The methods below take paths within the folder.

    def open(self, path: str) -> AbstractContextManager[BinaryIO]:
        return File(self.storage, f"{self.root}/{path}").open()

    def create(self, path: str) -> BinaryIO:
        return self.fs.open(f"{self.root}/{path}", "wb")

    def files(self, below: str = "") -> dict[str, dict[str, Any]]:
        """Return each file's details, in the order of the paths."""
        found = self.storage.list(f"{self.root}/{below}".rstrip("/"))
        return {path[len(self.root) :].lstrip("/"): found[path] for path in sorted(found)}

    def content(self, path: str) -> bytes | None:
        return self.storage.read(f"{self.root}/{path}")

    def text(self, path: str) -> str | None:
        data = self.content(path)
        return None if data is None else data.decode(errors="replace")

    def json(self, path: str) -> dict[str, Any] | None:
        """Return the metadata at `path`, if there is any."""
        if (text := self.text(path)) is None:
            return None
        try:
            metadata = json.loads(text)
        except ValueError as error:
            raise InputError(
                f"{self.root}/{path} is damaged: {error}. Restore it, or build into a new folder."
            ) from None
        is_later = isinstance(metadata, dict) and metadata.get("format_version", 0) not in range(FORMAT_VERSION + 1)
        for key in () if is_later else ("format_version", "content_hash", "splits"):
            if not isinstance(metadata, dict) or key not in metadata:
                raise InputError(f"{self.root}/{path} is damaged: it has no {key}.")
        return metadata

    def put(self, path: str, data: bytes) -> None:
        self.fs.pipe_file(f"{self.root}/{(scratch := self.scratch())}", data)
        self.move(scratch, path)

    def move(self, source: str, target: str, copy: bool = False) -> None:
        source, target = f"{self.root}/{source}", f"{self.root}/{target}"
        self.storage.make_folder(os.path.dirname(target))
        if self.storage.local and not copy:
            os.replace(source, target)
            return
        self.fs.cp_file(source, target)
        if not copy:
            self.fs.rm_file(source)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.root}/{path}")

    @staticmethod
    def scratch() -> str:
        """Return a new path for a file that the end of the build removes."""
        return f"{WORK}/{uuid.uuid4().hex}.partial"
