"""This module keeps tables that are slow to read as Datasets in the datasets cache.

Each copy lies in a folder named for its content, where datasets also puts all that is made from it. So a touched file
costs no second copy. No copy is ever removed, since a Dataset in some process may still point to it. A pointer file for
each source says which copy it gave when it was last read.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import xxhash
from datasets import Dataset
from filelock import FileLock

from hf_batching.errors import InputError

VERSION = 6  # This is in every stamp. Raise it when the same files would give other documents, or be refused.

_END = b"\xff\xff\xff\xff\0\0\0\0"  # An Arrow stream ends with these bytes.


def cached(source: object, stamp: object | None, read: Callable[[], Iterator[pa.Table]], **options: Any) -> Dataset:
    """Return the tables that `read` gives as one Dataset. They are read again if `stamp` has changed, or is None."""
    root = Path(datasets.config.HF_DATASETS_CACHE, "hf_batching", "tables")
    root.mkdir(parents=True, exist_ok=True)
    pointer, current = root / f"{_hash(source)}.json", _hash((VERSION, stamp))
    with FileLock(pointer.with_suffix(".lock")):
        copy = _current_copy(pointer, current) if stamp is not None and datasets.is_caching_enabled() else None
        if copy is None:
            copy = _store(pointer.with_suffix(".partial"), read())
            pointer.write_text(json.dumps({"stamp": current, "copy": copy.parent.name, "file": _file_stamp(copy)}))
        return Dataset.from_file(str(copy), **options)


def content_of(dataset: Dataset) -> str:
    """Return the content hash of a Dataset that `cached` gave. run.json stores it, so it must not change."""
    with open(dataset.cache_files[0]["filename"], "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def map_cache_file(documents: Dataset, fingerprint: str) -> str | None:
    """Return where `map` caches what it makes of the `documents`, having removed any such file that is cut short."""
    if not documents.cache_files:
        return None
    path = Path(documents._get_cache_file_path(fingerprint))
    for part in path.parent.glob(f"{path.stem}*.arrow"):  # Each of several processes has a file.
        with pa.memory_map(str(part)) as file:
            is_whole = file.read_buffer()[-len(_END) :].to_pybytes() == _END
        if not is_whole:
            part.unlink()
    return str(path)


def _current_copy(pointer: Path, stamp: str) -> Path | None:
    """Return the source's copy, or None if the source or the copy has changed since it was written."""
    with suppress(OSError, ValueError, KeyError):
        saved = json.loads(pointer.read_text())
        copy = _path(pointer.parent, saved["copy"])
        if saved["stamp"] == stamp and saved["file"] == _file_stamp(copy):
            return copy
    return None


def _store(scratch: Path, tables: Iterator[pa.Table]) -> Path:
    first = next(tables, None)
    if first is None:
        raise InputError("The dataset holds no text.")
    try:
        with pa.OSFile(str(scratch), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        content = _content(scratch)
        copy = _path(scratch.parent, content)
        if not copy.exists() or _content(copy) != content:
            copy.parent.mkdir(exist_ok=True)
            scratch.replace(copy)
        return copy
    finally:
        scratch.unlink(missing_ok=True)


def _path(root: Path, content: str) -> Path:
    return root / content / "table.arrow"


def _content(path: Path) -> str:
    with pa.memory_map(str(path)) as file:
        return xxhash.xxh3_128_hexdigest(file.read_buffer())


def _file_stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:32]
