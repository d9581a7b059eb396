"""This module reads files with a word on each line, such as CoNLL-2003 and CoNLL-U, and copies them with new tags."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import fsspec
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.errors import InputError
from hf_batching.fields.conll_lines import TAG_NAME, WORD_NAME, Layout, Line, find_layout, holds_bio
from hf_batching.io.files import File
from hf_batching.io.lines import read_lines
from hf_batching.io.listing import find_files, refuse_overlap

_CONLL_U = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_CONLL_2003 = ["word", "pos", "chunk", "ner"]

Column = str | int | None


def read_conll(
    source: Any,
    *,
    tags_column: Column = None,
    documents: bool = False,
    words_column: Column = None,
    encoding: str = "utf-8-sig",
) -> Any:
    """Read words and their tags from CoNLL files, with every word as written.

    Args:
        source: A path, a glob, a folder, a list of those, or a dict of them by split.
        tags_column: The tags' column, by its number from 0, by a name in the file's header, or by a usual name such as
            "xpos" or "chunk". By default it is CoNLL-U's UPOS, or else as a rule the last column.
        documents: Whether a row is a document and not a sentence. A document starts at `-DOCSTART-`, `# newdoc` or
            `#begin document`, and with each file.
        words_column: The words' column, given in the same way. By default it is the first that doesn't count the words.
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
    for file in find_files(source):
        layout = find_layout(list(read_lines(file, "Name its charset with encoding=.", encoding)))
        rows, places = layout.rows(documents), _places(file, layout, words_column, tags_column)
        columns = {name: [[line.cells[at] for line in row] for row in rows] for name, at in places.items()}
        tables.append(pa.table({name: pa.array(column, pa.list_(pa.string())) for name, column in columns.items()}))
        if tables[-1].schema != tables[0].schema:
            raise InputError(f"Some files have tags and some have none, from {file} on. Read them apart.")
    return Dataset(pa.concat_tables(tables))


def write_conll(source: str | os.PathLike[str], tags: Sequence[Sequence[str]], path: str | os.PathLike[str]) -> None:
    """Copy a CoNLL file, with each word's new tag as one more column. Comments, ids and line ends stay as they are.

    Args:
        source: The one file that `read_conll` read. Its bytes are copied, so it may be in UTF-8 or a one-byte charset.
        tags: A list of tags for each of its sentences, or for each of its documents, as `decode` gives them.
        path: The file to write. Nothing is written if the tags don't fit.

    >>> from pathlib import Path
    >>> _ = Path("test.txt").write_text("# id = 7\\nto O\\nParis B-LOC\\n")
    >>> write_conll("test.txt", [["O", "B-PER"]], "predicted.txt")
    >>> Path("predicted.txt").read_text()
    '# id = 7\\nto O O\\nParis B-LOC B-PER\\n'
    """
    file, *others = find_files(source)
    refuse_overlap([os.fspath(source)], os.fspath(path))
    with file.open() as stream:
        lines = [line.decode(errors="surrogateescape") for line in stream.read().splitlines(keepends=True)]
    if others or "\0" in "".join(lines[:2]):
        raise InputError(f"write_conll copies one file, in UTF-8 or a one-byte charset, and {source} is not that.")
    texts = [line.rstrip("\r\n").removeprefix("\ufeff") for line in lines]
    layout = find_layout(texts)
    added = _tags_by_line(file, layout, tags)
    # conlleval wants as many columns on this line as on a word's.
    added |= {number: "O" for number, text in enumerate(texts, 1) if text.startswith("-DOCSTART-") and text.split()[1:]}
    for number, tag in added.items():
        line = lines[number - 1]
        separator = "\t" if layout.is_tabbed else " "
        lines[number - 1] = line.rstrip(" \t\r\n") + separator + tag + line[len(line.rstrip("\r\n")) :]
    with fsspec.open(os.fspath(path), "wb", compression="infer") as copy:
        copy.write("".join(lines).encode(errors="surrogateescape"))


def _tags_by_line(file: File, layout: Layout, tags: Sequence[Sequence[str]]) -> dict[int, str]:
    rows = layout.rows(by_document=len(tags) == len(layout.documents))
    if len(tags) != len(rows):
        raise InputError(
            f"There are tags for {len(tags):,} rows, but {file} has {len(rows):,} sentences in "
            f"{len(layout.documents):,} documents."
        )
    for number, (row, own) in enumerate(zip(rows, tags, strict=True)):
        if isinstance(own, str) or len(own) != len(row) or any(str(tag).split() != [tag] for tag in own):
            raise InputError(
                f"{file}, line {row[0].number}: row {number} needs {len(row):,} tags, each a name with no white space, "
                f"and has {len(own):,}: {own!r:.80}."
            )
    return {line.number: tag for row, own in zip(rows, tags, strict=True) for line, tag in zip(row, own, strict=True)}


def _places(file: File, layout: Layout, words_column: Column, tags_column: Column) -> dict[str, int]:
    """Return the column of the words and, if the file has one, that of the tags."""
    sentences = layout.rows(by_document=False)
    lines = [line for sentence in sentences for line in sentence]
    if not lines:
        raise InputError(f"{file} is empty.")
    # OntoNotes has a column for each verb of a sentence. That is safe only where no column is left to a default.
    for run in [lines] if None in (words_column, tags_column) else sentences:
        _require_one_width(file, run)
    table = [line.cells for line in lines]
    width = min(map(len, table))
    if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cells in table for cell in cells):
        raise InputError(f"{file}: every cell is in quotes. Words are read as written, so save the file without.")
    if width == 1 and all("," in cells[0][1:] or ";" in cells[0][1:] for cells in table):
        raise InputError(f"{file}, line {lines[0].number}: the columns must be separated by tabs or spaces.")
    usual = {(10, True): _CONLL_U, (4, False): _CONLL_2003}.get((width, layout.is_numbered), [])
    names = [name.lower().removesuffix("_tags") for name in layout.names[:width]] or usual

    def place_of(argument: str, wanted: Column) -> int:
        if isinstance(wanted, str) and (name := wanted.lower().removesuffix("_tags")) in names:
            return names.index(name)
        if isinstance(wanted, int) and -width <= wanted < width:
            return wanted
        named = f", or one of {', '.join(names)}" if names else ""
        raise InputError(f"{file} has {width} columns. As {argument}, give a number from 0 to {width - 1}{named}.")

    words = next((at for at, name in enumerate(names) if WORD_NAME.fullmatch(name)), int(layout.is_numbered))
    if words_column is not None:
        words = place_of("words_column", words_column)
    elif width == 2 and tags_column is None and holds_bio(table, 0) and not holds_bio(table, 1):
        words = 1  # The MIT movie and restaurant corpora put tags first.
    others = [at for at in range(layout.is_numbered, width) if at != words % width]
    if tags_column is None and not others:
        return {"words": words}
    tags = _usual_tags(layout, names, table, others) if tags_column is None else tags_column
    return {"words": words, "tags": place_of("tags_column", tags)}


def _usual_tags(layout: Layout, names: list[str], table: list[list[str]], others: list[int]) -> int | None:
    """Choose among the `others`, the columns that could hold tags. Return None if the user must."""
    if "upos" in names:
        return names.index("upos")
    if (
        (len(others) == 1 and "form" not in names)
        or not (layout.names or layout.is_numbered)
        or (names and TAG_NAME.fullmatch(names[-1]))
    ):
        return others[-1]
    # Nested entities have a column for each level, and the outermost comes first.
    with_bio = [at for at in others if holds_bio(table, at)]
    return with_bio[0] if with_bio and (layout.names or with_bio == others) else None


def _require_one_width(file: File, lines: list[Line]) -> None:
    [(width, _)] = Counter(len(line.cells) for line in lines).most_common(1)
    for number, cells in (line for line in lines if len(line.cells) != width):
        raise InputError(
            f"{file}, line {number}: {len(cells)} columns, where the other lines have {width}: {cells!r:.80}."
        )
