"""`read_documents` turns files or lines into a Dataset with one document per row."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, Value

from hf_batching.corpus.cache import cached
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.corpus.columns import find_column, text_chunks, whole_documents
from hf_batching.corpus.readers.reader import DELIMITER, Reader, as_lines
from hf_batching.corpus.tables import features_of, tables_of
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.listing import SAVED_SPLITS, Paths
from hf_batching.io.split_names import find_split
from hf_batching.io.storage import locate

DocumentSource: TypeAlias = Paths | Dataset | IterableDataset | Mapping[str, Paths | Dataset | IterableDataset]

_MAX_DOCUMENT_BYTES = 2**31 - 2**24  # Arrow's strings hold 2 GB, and a table has other documents too.
_MANY_ROWS = 100
_FEW_BLANKS = 0.1  # This is a share of the rows.
_LONG_ROW = 1000  # This is a mean number of characters.
_SOURCE_TAKES = "`source` takes a path, a URL, a glob, a list of those, or a Dataset with one line per row."


@overload
def read_documents(
    source: IterableDataset,
    *,
    format: str | None = ...,
    boundary: str | None = ...,
    text_column: str = ...,
    unwrap: bool = ...,
    encoding: str = ...,
    delimiter: str | None = ...,
) -> IterableDataset: ...
@overload
def read_documents(  # type: ignore[overload-cannot-match]  # Our mypy skips datasets, so its classes all look alike.
    source: Mapping[str, Paths | Dataset],
    *,
    format: str | None = ...,
    boundary: str | None = ...,
    text_column: str = ...,
    unwrap: bool = ...,
    encoding: str = ...,
    delimiter: str | None = ...,
) -> DatasetDict: ...
@overload
def read_documents(  # type: ignore[overload-cannot-match]
    source: Paths | Dataset,
    *,
    format: str | None = ...,
    boundary: str | None = ...,
    text_column: str = ...,
    unwrap: bool = ...,
    encoding: str = ...,
    delimiter: str | None = ...,
) -> Dataset: ...
def read_documents(
    source: DocumentSource,
    *,
    format: str | None = None,
    boundary: str | None = None,
    text_column: str = "text",
    unwrap: bool = False,
    encoding: str = "utf-8-sig",
    delimiter: str | None = DELIMITER,
) -> Dataset | DatasetDict | IterableDataset | IterableDatasetDict:
    """Read paths, URLs, globs, folders or a dataset of lines into a Dataset with one document per row.

    Args:
        source: A path, a URL, a glob or a folder, or a list of those. A Dataset or an IterableDataset is read as lines
            of plain text, one per row. A dict of sources, or a folder that holds a saved DatasetDict, gives splits.
        format: The files' format: "text", "json", "csv", "parquet", "arrow" or "wikiextractor". By default each file's
            name and first bytes tell it.
        boundary: What separates documents in plain text: "blank_line", "line", "file", or a regular expression that
            matches the start of a document's first line. Other formats hold one document per row, unless a regular
            expression groups their rows as lines. By default it is "blank_line", but a corpus is refused if most of its
            lines are then in documents of 1,000 lines or more.
        text_column: The column or key that holds the text, in a dataset or in a format with columns.
        unwrap: Whether to join hard-wrapped lines, so that each paragraph is one line.
        encoding: The charset of the files. The default is UTF-8, with or without a byte order mark.
        delimiter: In plain text, a line that equals this ends a document and is dropped. None turns that off.

    Returns:
        A Dataset with the one column `text`, which holds strings, or lists of sentences where the files do. It is kept
        in the datasets cache. A stream gives an IterableDataset, and splits give a DatasetDict or an
        IterableDatasetDict.

    >>> lines = Dataset.from_dict({"text": ["One.", "Two.", " ", "Three."]})
    >>> read_documents(lines)[:]
    {'text': ['One.\\nTwo.', 'Three.']}
    """
    return _read(source, Reader(boundary, text_column, unwrap, encoding, format, delimiter))


def _read(source: DocumentSource, reader: Reader) -> Dataset | DatasetDict | IterableDataset | IterableDatasetDict:
    source = _saved_splits(source) or source
    if isinstance(source, Mapping):
        splits = {name: _read(split, reader) for name, split in source.items()}
        streams = any(isinstance(split, IterableDataset) for split in splits.values())
        return IterableDatasetDict(splits) if streams else DatasetDict(splits)
    if not isinstance(source, Dataset | IterableDataset):
        return _read_files(source, reader)
    if reader.format not in (None, "text") or reader.encoding != Reader.encoding:
        raise InputError("format and encoding are for files. A dataset is read as lines of plain text.")
    if isinstance(source, IterableDataset):
        features = Features({"text": Value("string")})
        return IterableDataset.from_generator(partial(_stream_documents, source, reader), features)
    return cached((source._fingerprint, reader), "", lambda: _whole(reader.read_lines(_lines(source, reader))))


def _saved_splits(source: DocumentSource) -> dict[str, str] | None:
    """Return the folder of each split, if `source` is a DatasetDict that `save_to_disk` wrote."""
    if not isinstance(source, str | os.PathLike) or "\n" in os.fspath(source):
        return None
    storage, path = locate(source)
    if storage.web or (saved := storage.read(f"{path}/{SAVED_SPLITS}")) is None:
        return None
    names = json.loads(saved)["splits"]
    return {name: f"{os.fspath(source).rstrip('/')}/{name}" for name in names}


def _read_files(source: Paths, reader: Reader) -> Dataset:
    is_table = hasattr(source, "columns") or not isinstance(source, Iterable | os.PathLike)
    names: list[Any] = [source] if isinstance(source, str | os.PathLike) or is_table else list(source)
    if not all(isinstance(name, str | os.PathLike) and "\n" not in os.fspath(name) for name in names):
        raise InputError(_SOURCE_TAKES)
    try:
        files = find_split(names)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} {_SOURCE_TAKES}") from None
    return read_listed(names, files, reader)


def read_listed(names: Sequence[str | os.PathLike[str]], files: list[File], reader: Reader) -> Dataset:
    """Return the documents in the `files` that were found for the sources `names`, from the cache if it has them.

    A reader gives chunks, so that the commands never hold a long document whole. A Dataset has one document per row, so
    here they are joined again.
    """
    places = [path if storage.local else name for name, (storage, path) in zip(names, map(locate, names), strict=True)]
    stamps = [(file.path, file.named, file.size, file.stamp) for file in files]
    known = all(file.stamp is not None for file in files)
    return cached((places, reader), stamps if known else None, lambda: _whole(reader.read_files(files)))


def _lines(dataset: Dataset | IterableDataset, reader: Reader) -> Iterator[str]:
    """Yield the rows as buffers of lines, and refuse rows that are whole documents."""
    schema = features_of(dataset).arrow_schema
    column = schema.field(find_column(schema.names, reader.text_column, "The dataset"))
    at_blank, rows, blanks, characters = reader.boundary is None, 0, 0, 0
    for table in tables_of(dataset, pa.schema([column])):
        buffer = as_lines(table[0], f"Column {column.name!r}")
        if at_blank:
            texts = pc.utf8_trim_whitespace(table[0].cast(pa.large_string()).fill_null(""))
            if (row := pc.index(pc.match_substring_regex(texts, "[\r\n]"), True).as_py()) >= 0:
                raise _not_lines(f"Row {rows + row} holds several lines, so the rows seem to be whole documents")
            rows, characters = rows + len(table), characters + len(buffer)
            blanks += pc.sum(pc.is_in(texts, pa.array(["", reader.splitter.delimiter], texts.type))).as_py()
        yield buffer
    if not blanks and rows > _MANY_ROWS:
        raise _not_lines(f"None of the {rows:,} rows is blank, so they would all become one document")
    if blanks < _FEW_BLANKS * (rows - 1) and characters > _LONG_ROW * rows:
        raise _not_lines("The rows are long and hardly any is blank, so they seem to be whole documents")


def _not_lines(why: str) -> InputError:
    return InputError(
        f"{why}. If each row is a document, give the dataset to build_pairs or build_blocks as it is. "
        "To regroup its lines, give another boundary, such as 'line' or 'file'."
    )


def _stream_documents(lines: IterableDataset, reader: Reader) -> Iterator[dict[str, str]]:
    for documents in _whole(reader.read_lines(_lines(lines, reader))):
        yield from documents.to_pylist()


def _whole(tables: Iterable[Chunks]) -> Iterator[pa.Table]:
    """Turn tables of chunks into tables of whole documents, all of one type. Only the first text shows which."""
    empties, kind = 0, None
    for chunks in _undivided(tables):
        kind = kind or (chunks.kind if chunks.sizes.any() else None)
        if kind is None:
            empties += len(chunks)
            continue
        if empties:
            yield _documents(replace(text_chunks(pa.nulls(empties), "text"), kind=kind))
        empties = 0
        yield _documents(replace(chunks, kind=kind))
    if empties:
        yield _documents(text_chunks(pa.nulls(empties), "text"))


def _undivided(tables: Iterable[Chunks]) -> Iterator[Chunks]:
    """Regroup the chunks so that no document lies in two tables."""
    held: list[Chunks] = []
    for table in pools(tables):
        starts = np.flatnonzero(table.opens)
        last = int(starts[-1]) if len(starts) else 0
        if len(starts) and (held or last):
            yield Chunks.join([*held, table[:last]])
            held = []
        held.append(table[last:])
    if held:
        yield Chunks.join(held)


def _documents(chunks: Chunks) -> pa.Table:
    if chunks.sizes.sum() > _MAX_DOCUMENT_BYTES:
        raise InputError("A document is over the limit of 2 GB. Give a boundary, or use the command, which has none.")
    return pa.table({"text": whole_documents(chunks)})
