"""This module reads files with a word on each line, such as CoNLL-2003 and CoNLL-U, and copies them with new tags."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict
from fsspec.core import OpenFile

from hf_batching.core.ragged import offsets_of, to_arrow
from hf_batching.errors import InputError
from hf_batching.fields.conll_layout import (
    NUMBER,
    SAMPLE,
    Column,
    Layout,
    find_layout,
    place_of,
    require_plain_columns,
    tags_place,
    words_place,
)
from hf_batching.fields.conll_lines import Stretch, find_stretches
from hf_batching.io.cells import between
from hf_batching.io.files import File
from hf_batching.io.lines import joined, read_buffers, tidied
from hf_batching.io.listing import Paths, find_files, refuse_overlap
from hf_batching.io.split_names import find_split
from hf_batching.io.storage import locate
from hf_batching.io.tables import fingerprinted
from hf_batching.io.whole_files import written_whole


@overload
def read_conll(
    source: Mapping[str, Paths],
    *,
    tags_column: Column = ...,
    documents: bool = ...,
    words_column: Column = ...,
    encoding: str = ...,
) -> DatasetDict: ...
@overload
def read_conll(
    source: Paths, *, tags_column: Column = ..., documents: bool = ..., words_column: Column = ..., encoding: str = ...
) -> Dataset: ...
def read_conll(
    source: Paths | Mapping[str, Paths],
    *,
    tags_column: Column = None,
    documents: bool = False,
    words_column: Column = None,
    encoding: str = "utf-8-sig",
) -> Dataset | DatasetDict:
    """Read words and their tags from CoNLL files, with every word as written.

    Args:
        source: A path, a glob, a folder, a list of those, or a dict of them by split.
        tags_column: The tags' column, by its number from 0, by a name in the file's header, or by a usual name such as
            "xpos" or "chunk". By default it is CoNLL-U's UPOS, or the only column of BIO tags, or else usually the
            last column.
        documents: Whether a row is a document and not a sentence. A document starts at `-DOCSTART-`, `# newdoc` or
            `#begin document`, and with each file.
        words_column: The words' column, given in the same way. By default it is the first that isn't a word index.
        encoding: The charset of the files.

    Returns:
        A Dataset, or a DatasetDict for a dict, whose columns `words` and `tags` hold lists of strings. A file of words
        alone gives no `tags`.

    >>> from pathlib import Path
    >>> _ = Path("train.txt").write_text("to TO B-PP O\\nParis NNP B-NP B-LOC\\n")
    >>> read_conll("train.txt")[0]
    {'words': ['to', 'Paris'], 'tags': ['O', 'B-LOC']}
    """
    if isinstance(source, Mapping):
        options: dict[str, Any] = {"tags_column": tags_column, "words_column": words_column, "encoding": encoding}
        return DatasetDict({name: read_conll(files, documents=documents, **options) for name, files in source.items()})
    tables: list[pa.Table] = []
    for file in find_split(source):
        text = joined(read_buffers(file, "Name its charset with encoding=.", encoding))
        tables.append(_read(file, text, words_column, tags_column, documents))
        if tables[-1].schema != tables[0].schema:
            raise InputError(f"Some files have tags and some have none, from {file} on. Read them apart.")
    return fingerprinted(pa.concat_tables(tables))


def _read(file: File, text: bytes, words_column: Column, tags_column: Column, by_document: bool) -> pa.Table:
    layout = find_layout(file, text)
    require_plain_columns(file, layout)
    words = words_place(file, layout, words_column)
    places = {"words": words, "tags": tags_place(file, layout, words, tags_column)}
    values: dict[str, list[pa.Array]] = {name: [] for name, place in places.items() if place is not None}
    rows = _Rows()
    for stretch in find_stretches(file, text, layout):
        # OntoNotes has a column for each verb of a sentence. That is safe only where no column is left to a default.
        stretch.require_widths(by_sentence=None not in (words_column, tags_column))
        rows.add(stretch)
        for name, own in values.items():
            own.append(stretch.column(stretch.words, places[name] or 0).cast(pa.string()))
    if not rows.words:
        raise InputError(f"{file} is empty.")
    columns = {name: pa.concat_arrays(own) for name, own in values.items()}
    if words_column is None and layout.width > 2 and _holds_ids(to_arrow(columns["words"], rows.offsets(False))):
        raise InputError(f"{file}: column {words} holds ids, and not words. Give words_column and tags_column.")
    return pa.table({name: to_arrow(column, rows.offsets(by_document)) for name, column in columns.items()})


class _Rows:
    """This gathers where a file's sentences and documents start among its words."""

    def __init__(self) -> None:
        self.words, self.starts, self.documents = 0, list[np.ndarray](), list[np.ndarray]()

    def add(self, stretch: Stretch) -> None:
        self.starts.append(self.words + stretch.sentences)
        self.documents.append(stretch.documents)
        self.words += len(stretch.words)

    def offsets(self, by_document: bool) -> np.ndarray:
        starts, opens_document = np.concatenate(self.starts), np.diff(np.concatenate(self.documents), prepend=-1) > 0
        return np.append(starts[opens_document] if by_document else starts, self.words)


def _holds_ids(sentences: pa.Array) -> bool:
    """Say whether a column has no words: it is the same throughout each sentence, or has numbers such as 1-2 alone."""
    values = [set(row) for row in sentences[:SAMPLE].to_pylist() if len(row) > 1]
    return bool(values) and all(len(own) == 1 or all(re.fullmatch(NUMBER, each) for each in own) for own in values)


def write_conll(
    source: str | os.PathLike[str],
    tags: Sequence[Sequence[str]],
    path: str | os.PathLike[str],
    tags_column: Column = None,
) -> None:
    """Copy a CoNLL file, with a new tag for each word. Comments, ids and line ends stay as they are.

    Args:
        source: The one file that `read_conll` read. Its bytes are copied, so it may be in UTF-8 or a one-byte charset.
        tags: A list of tags for each of its sentences, or for each of its documents, as `tag` gives them.
        path: The file to write. It is written whole or not at all.
        tags_column: The column that the tags replace, by its number from 0 or by a name that `read_conll` takes. With
            None they are one more column.

    >>> from pathlib import Path
    >>> _ = Path("test.txt").write_text("# id = 7\\nto O\\nParis B-LOC\\n")
    >>> write_conll("test.txt", [["O", "B-PER"]], "predicted.txt")
    >>> Path("predicted.txt").read_text()
    '# id = 7\\nto O O\\nParis B-LOC B-PER\\n'
    """
    file, *others = find_files(source)
    refuse_overlap([os.fspath(source)], os.fspath(path))
    with file.open() as stream:
        original = stream.read()
    if others or b"\0" in original:
        raise InputError(f"write_conll copies one file, in UTF-8 or a one-byte charset, and {source} is not that.")
    layout = find_layout(file, text := joined([tidied(original)]))
    place = None if tags_column is None else _replaced_place(file, layout, tags_column)
    rows, edits = _Rows(), []
    for stretch in find_stretches(file, text, layout):
        rows.add(stretch)
        edits.append(_edits(stretch, place))
    lines, starts, ends, is_word = map(np.concatenate, zip(*edits, strict=True))
    new = _checked(file, tags, rows, lines[is_word])
    line_ends = _line_ends(original)[lines]
    gap = b"" if place is not None else b"\t" if layout.is_tabbed else b" "
    content = _spliced(original, line_ends + starts, line_ends + ends, gap, new, is_word)
    storage, local = locate(path)
    with (
        written_whole(local) if storage.local else nullcontext(local) as target,
        OpenFile(storage.fs, os.fspath(target), "wb", compression="infer") as copy,
    ):
        copy.write(content)


def _replaced_place(file: File, layout: Layout, tags_column: Column) -> int:
    place = place_of(file, layout, "tags_column", tags_column)
    # In any other file, the words may be in any column.
    is_known = layout.names or layout.is_numbered or layout.with_bio or layout.width == 1
    if is_known and place % layout.width in (words_place(file, layout), *[0] * layout.is_numbered):
        raise InputError(f"In {file}, tags_column={tags_column!r} holds the words or their numbers.")
    return place


def _edits(stretch: Stretch, place: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the lines that get a tag, where the bytes that it replaces start and end, and which lines are words.

    The bytes are counted back from each line's end, so they hold whatever line ends and BOMs the file has.
    """
    lines, is_word = stretch.words, np.ones(len(stretch.words), bool)
    if place is None:  # conlleval wants as many columns on the line of -DOCSTART- as on a word's.
        markers = stretch.matching(stretch.markers, r"-DOCSTART-\s+\S")
        places = lines.searchsorted(markers)
        lines, is_word = np.insert(lines, places, markers), np.insert(is_word, places, False)
    line_ends = stretch.cells.line_ends[lines]
    starts, ends = (stretch.spans(lines, -1)[1], line_ends) if place is None else stretch.spans(lines, place)
    return stretch.lines_above + lines, starts - line_ends, ends - line_ends, is_word


def _checked(file: File, tags: Sequence[Sequence[str]], rows: _Rows, lines: np.ndarray) -> pa.Array:
    """Return the tags of all the words, whose `lines` are given, if they fit the file's sentences or its documents."""
    sentences, documents = rows.offsets(False), rows.offsets(True)
    offsets, tags = documents if len(tags) == len(documents) - 1 else sentences, list(tags)
    if len(tags) != len(offsets) - 1:
        raise InputError(
            f"There are tags for {len(tags):,} rows, but {file} has {len(sentences) - 1:,} sentences in "
            f"{len(documents) - 1:,} documents."
        )
    with suppress(pa.ArrowException):
        names = pa.array(tags, pa.list_(pa.large_string())).flatten()
        fits = str not in set(map(type, tags)) and np.array_equal(offsets_of(list(map(len, tags))), offsets)
        if fits and all(map(_is_name, pc.unique(names).to_pylist())):
            return names
    sizes = np.diff(offsets)
    row = next(
        row
        for row, own in enumerate(tags)
        if isinstance(own, str) or len(own) != sizes[row] or not all(map(_is_name, own))
    )
    raise InputError(
        f"{file}, line {lines[offsets[row]] + 1}: row {row} needs {sizes[row]:,} tags, each a string with no white "
        f"space, and has {len(tags[row]):,}: {tags[row]!r:.80}."
    )


def _is_name(tag: object) -> bool:
    return str(tag).split() == [tag]


def _line_ends(text: bytes) -> np.ndarray:
    """Return where each line ends, before its LF, CRLF or CR."""
    data = np.frombuffer(text.replace(b"\r\n", b"\n ").replace(b"\r", b"\n") if b"\r" in text else text, np.uint8)
    return np.append(np.flatnonzero(data == ord("\n")), len(text))


def _spliced(
    text: bytes, starts: np.ndarray, ends: np.ndarray, gap: bytes, tags: pa.Array, is_word: np.ndarray
) -> bytes:
    """Return `text` with `gap` and a tag in place of the bytes from each start to its end. Other lines get O."""
    kept = between(text, np.append(0, ends[:-1]), starts)
    tags = tags.take(pa.array(np.cumsum(is_word) - 1, mask=~is_word)).fill_null("O") if not is_word.all() else tags
    edited = pc.binary_join_element_wise(kept, tags, pa.scalar(gap, kept.type))
    return edited.buffers()[2][: pc.sum(pc.binary_length(edited)).as_py()].to_pybytes() + text[ends[-1] :]
