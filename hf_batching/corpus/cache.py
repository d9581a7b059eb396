"""The documents cache: one copy for a source and its settings.

A source's folder holds a note and one version, which is named for its content. So reading a touched file again
keeps the version, and with it all that was built from it.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import datasets
import pyarrow as pa
from datasets import Dataset
from filelock import FileLock

from hf_batching.core.errors import InputError

VERSION = 3  # Part of every stamp: raise it when the same files would give other documents.

_DOCUMENTS, _NOTE, _NEW = "documents.arrow", "note.json", "new"


def cached(source: object, stamp: object | None, read: Callable[[], Iterator[pa.Table]]) -> Dataset:
    """The tables that `read` gives. They are read again if `stamp` has changed, or is None."""
    folder = Path(datasets.config.HF_DATASETS_CACHE, "hf_batching", "documents", _hash(source))
    folder.mkdir(parents=True, exist_ok=True)
    current = _hash((VERSION, stamp))
    with FileLock(folder.with_suffix(".lock")):
        note = _read_note(folder)
        if note.get("stamp") != current or stamp is None or not datasets.is_caching_enabled():
            version = _write(folder / _NEW, read())
            if version != note.get("version"):
                shutil.rmtree(folder / version, ignore_errors=True)
                (folder / version).mkdir(exist_ok=True)
                (folder / _NEW / _DOCUMENTS).replace(folder / version / _DOCUMENTS)
            note = {"stamp": current, "version": version, "file": _file_stamp(folder / version / _DOCUMENTS)}
            (folder / _NOTE).write_text(json.dumps(note))
        for other in folder.iterdir():  # Older versions, and what a killed run left.
            if other.is_dir() and other.name != note["version"]:
                shutil.rmtree(other, ignore_errors=True)
        return Dataset.from_file(str(folder / note["version"] / _DOCUMENTS))


def _read_note(folder: Path) -> dict[str, str]:
    """Empty unless the documents are there, as they were written."""
    with suppress(OSError, ValueError, KeyError):
        note = json.loads((folder / _NOTE).read_text())
        if _file_stamp(folder / note["version"] / _DOCUMENTS) == note["file"]:
            return note
    return {}


def _write(folder: Path, tables: Iterator[pa.Table]) -> str:
    """Write the documents, and return a hash of them."""
    first = next(tables, None)
    if first is None:
        raise InputError("The dataset holds no text.")
    folder.mkdir(exist_ok=True)
    try:
        with pa.OSFile(str(folder / _DOCUMENTS), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
    except BaseException:
        shutil.rmtree(folder)
        raise
    with open(folder / _DOCUMENTS, "rb") as written:
        return hashlib.file_digest(written, "sha256").hexdigest()[:32]


def _file_stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:32]
