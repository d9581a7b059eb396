"""read_documents: files or lines to a Dataset with one document a row."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher

from hf_batching.core.errors import InputError
from hf_batching.core.files import find_files
from hf_batching.corpus.columns import find_column, is_text
from hf_batching.corpus.parts import Kind, Parts
from hf_batching.corpus.reading.reader import Reader
from hf_batching.corpus.tables import each_split, features_of, tables_of

VERSION = 1  # Part of the cache key: raise it when the same files would give other documents.


def read_documents(
    source: Any,
    *,
    boundary: str = "blank_line",
    text_column: str = "text",
    unwrap: bool = False,
    encoding: str = "utf-8-sig",
) -> Any:
    """Read paths, globs, folders or a dataset of lines into a Dataset with the one column `text`.

    In plain text, `boundary` is "blank_line", "line", "file", or a regular expression that matches the
    start of a document's first line. JSON Lines, CSV and Parquet files hold one document a row, in
    `text_column`. `unwrap` joins hard-wrapped lines. Splits give splits, and a stream gives a stream.

    >>> lines = Dataset.from_dict({"text": ["One.", "Two.", " ", "Three."]})
    >>> read_documents(lines)[:]
    {'text': ['One.\\nTwo.', 'Three.']}
    """
    reader = Reader(boundary, text_column, unwrap, encoding)
    if isinstance(source, DatasetDict | IterableDatasetDict):
        return each_split(source, partial(read_documents, **vars(reader)))
    if isinstance(source, IterableDataset):
        features = datasets.Features({"text": datasets.Value("large_string")})
        return IterableDataset.from_generator(partial(_stream_documents, source, reader), features)
    if isinstance(source, Dataset):
        return _cached((source, reader), lambda: reader.read_lines(_lines(source, text_column)))
    files = find_files(source)
    stamps = "\n".join(f"{file} {file.fs.ukey(file.path)} {file.named}" for file in files)
    return _cached((stamps, reader), lambda: reader.read_files(files))


def _lines(dataset: Any, text_column: str) -> Iterator[str]:
    schema = features_of(dataset).arrow_schema
    column = schema.field(find_column(schema.names, text_column, "The dataset"))
    if not is_text(column.type):
        raise InputError(f"Column {column.name!r} holds {column.type}, not lines of text.")
    for table in tables_of(dataset, pa.schema([column])):
        for row in table.column(0).to_pylist():
            row = (row or "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
            yield from row.removesuffix("\n").split("\n")


def _stream_documents(lines: Any, reader: Reader) -> Iterator[dict[str, str]]:
    for documents in _whole(reader.read_lines(_lines(lines, reader.text_column))):
        yield from documents.to_pylist()


def _whole(tables: Iterable[Parts]) -> Iterator[pa.Table]:
    """Tables of parts to tables of whole documents."""
    held: list[Parts] = []
    for table in tables:
        starts = np.flatnonzero(table.opens)
        last = int(starts[-1]) if len(starts) else 0
        if len(starts) and (held or last):
            yield _documents(Parts.join([*held, table[:last]]))
            held = []
        held.append(table[last:])
    if held:
        yield _documents(Parts.join(held))


def _documents(parts: Parts) -> pa.Table:
    offsets, data = parts.text()
    offsets = offsets[np.append(parts.opens, True)]
    documents = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), data)
    if parts.kind is Kind.SENTENCES:
        documents = pc.split_pattern(documents, "\n")
    return pa.table({"text": documents})


def _cached(key: object, read: Callable[[], Iterable[Parts]]) -> Dataset:
    folder = Path(datasets.config.HF_DATASETS_CACHE, "hf_batching", Hasher.hash((VERSION, key)))
    path = folder / "documents.arrow"
    if not (path.exists() and datasets.is_caching_enabled()):
        folder.mkdir(parents=True, exist_ok=True)
        tables = _whole(read())
        first = next(tables, None)
        if first is None:
            raise InputError("The dataset holds no text.")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            with pa.OSFile(f"{scratch}/new", "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
            os.replace(f"{scratch}/new", path)
    return Dataset.from_file(str(path))
