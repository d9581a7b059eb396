"""read_documents: files or lines to a Dataset with one document a row."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, Value

from hf_batching.core.errors import InputError
from hf_batching.core.finding import SAVED_SPLITS, find_files
from hf_batching.core.storage import locate
from hf_batching.corpus.cache import cached
from hf_batching.corpus.columns import find_column, is_text
from hf_batching.corpus.parts import Kind, Parts
from hf_batching.corpus.reading.reader import Reader
from hf_batching.corpus.tables import advice_for, features_of, tables_of

_MAX_DOCUMENT_BYTES = 2**31 - 2**24  # Arrow's strings, less the other documents of a table.
_MANY_ROWS = 100
_FEW_BLANKS = 0.1  # A share of the rows.
_LONG_ROW = 1000  # Characters, on average.


def read_documents(
    source: Any,
    *,
    format: str | None = None,
    boundary: str = "blank_line",
    text_column: str = "text",
    unwrap: bool = False,
    encoding: str = "utf-8-sig",
) -> Any:
    """Read paths, URLs, globs, folders or a dataset of lines into a Dataset with the one column `text`.

    A file's `format` is told by its name and its first line, unless you give it: "text", "json", "csv", "parquet",
    "arrow" or "wikiextractor". In plain text, `boundary` is "blank_line", "line", "file", or a regular expression
    that matches the start of a document's first line. Other formats hold one document a row, in `text_column`.
    `unwrap` joins hard-wrapped lines. Splits, or a dict of paths, give splits, and a stream gives a stream.

    >>> lines = Dataset.from_dict({"text": ["One.", "Two.", " ", "Three."]})
    >>> read_documents(lines)[:]
    {'text': ['One.\\nTwo.', 'Three.']}
    """
    return _read(source, Reader(boundary, text_column, unwrap, encoding, format))


def _read(source: Any, reader: Reader) -> Any:
    source = _saved_splits(source) or source
    if isinstance(source, Mapping):
        splits = {name: _read(split, reader) for name, split in source.items()}
        streams = any(isinstance(split, IterableDataset) for split in splits.values())
        return IterableDatasetDict(splits) if streams else DatasetDict(splits)
    if not isinstance(source, Dataset | IterableDataset):
        return _read_files(source, reader)
    if reader.format not in (None, "text"):
        raise InputError(f"format={reader.format!r} is for files. A dataset is read as lines of plain text.")
    if isinstance(source, IterableDataset):
        features = Features({"text": Value("string")})
        return IterableDataset.from_generator(partial(_stream_documents, source, reader), features)
    return cached((source._fingerprint, reader), "", lambda: _whole(reader.read_lines(_lines(source, reader))))


def _saved_splits(source: Any) -> dict[str, str] | None:
    """The folder of each split, if `source` is a DatasetDict that `save_to_disk` wrote."""
    if not isinstance(source, str | os.PathLike) or "\n" in os.fspath(source):
        return None
    storage, path = locate(source)
    if storage.web or not storage.fs.isfile(f"{path}/{SAVED_SPLITS}"):
        return None
    names = json.loads(storage.fs.cat_file(f"{path}/{SAVED_SPLITS}"))["splits"]
    return {name: f"{os.fspath(source).rstrip('/')}/{name}" for name in names}


def _read_files(source: Any, reader: Reader) -> Dataset:
    is_table = hasattr(source, "columns") or not isinstance(source, Iterable | os.PathLike)
    names = [source] if isinstance(source, str | os.PathLike) or is_table else list(source)
    if not all(isinstance(name, str | os.PathLike) and "\n" not in os.fspath(name) for name in names):
        raise InputError(
            f"read_documents takes paths or a dataset of lines. {advice_for(source if is_table else names)}"
        )
    try:
        files = find_files(names)
    except FileNotFoundError as error:
        advice = advice_for(source if isinstance(source, str | os.PathLike) else names)
        raise FileNotFoundError(f"{error} {advice}".strip()) from None
    places = [path if storage.local else name for name, (storage, path) in zip(names, map(locate, names), strict=True)]
    stamps = [(file.path, file.named, file.size, file.stamp) for file in files]
    known = all(file.stamp is not None for file in files)
    return cached((places, reader), stamps if known else None, lambda: _whole(reader.read_files(files)))


def _lines(dataset: Any, reader: Reader) -> Iterator[str]:
    schema = features_of(dataset).arrow_schema
    column = schema.field(find_column(schema.names, reader.text_column, "The dataset"))
    if not is_text(column.type):
        raise InputError(f"Column {column.name!r} holds {column.type}, not lines of text.")
    at_blank, blanks, characters, number = reader.boundary == "blank_line", 0, 0, 0
    rows = (row for table in tables_of(dataset, pa.schema([column])) for row in table.column(0).to_pylist())
    for number, row in enumerate(rows):
        row = (row or "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
        if at_blank and "\n" in row.strip():
            raise _not_lines(f"Row {number} holds several lines, so the rows seem to be whole documents")
        characters += len(row)
        if not row.strip() or "\n" in row:
            blanks += 1
        yield from row.split("\n")
    if at_blank and not blanks and number >= _MANY_ROWS:
        raise _not_lines(f"None of the {number + 1:,} rows is blank, so they would all become one document")
    if at_blank and blanks < _FEW_BLANKS * number and characters > _LONG_ROW * (number + 1):
        raise _not_lines("The rows are long and hardly any is blank, so they seem to be whole documents")


def _not_lines(why: str) -> InputError:
    return InputError(
        f"{why}. If each row is a document, give the dataset to build_pairs or build_blocks as it is. "
        "To regroup its lines, give another boundary, such as 'file'."
    )


def _stream_documents(lines: Any, reader: Reader) -> Iterator[dict[str, str]]:
    for documents in _whole(reader.read_lines(_lines(lines, reader))):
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
    if len(data) > _MAX_DOCUMENT_BYTES:
        raise InputError("A document is over the limit of 2 GB. Give a boundary, or use the command, which has none.")
    documents = documents.cast(pa.string())  # The type that load_dataset gives, so that the two can be interleaved.
    if parts.kind is Kind.SENTENCES:
        documents = pc.split_pattern(documents, "\n")
    return pa.table({"text": documents})
