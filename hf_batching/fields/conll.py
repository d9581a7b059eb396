"""This module reads files with a word on each line, such as CoNLL-2003 and CoNLL-U, and copies them with new tags."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict
from fsspec.core import OpenFile

from hf_batching.errors import InputError
from hf_batching.fields.conll_lines import (
    TAG_NAME,
    WORD_NAME,
    Layout,
    Line,
    cells_of,
    find_layout,
    find_rows,
    holds_ids,
    require_no_header,
)
from hf_batching.io.files import File
from hf_batching.io.lines import read_lines
from hf_batching.io.listing import find_files, refuse_overlap
from hf_batching.io.storage import locate
from hf_batching.io.whole_files import written_whole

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
        texts = list(read_lines(file, "Name its charset with encoding=.", encoding))
        layout = find_layout(texts)
        sentences = find_rows(file, texts, layout, by_document=False)
        places = _places(file, layout, sentences, words_column, tags_column)
        rows = find_rows(file, texts, layout, by_document=True) if documents else sentences
        columns = {name: [[line.cells[at] for line in row] for row in rows] for name, at in places.items()}
        tables.append(pa.table({name: pa.array(column, pa.list_(pa.string())) for name, column in columns.items()}))
        if tables[-1].schema != tables[0].schema:
            raise InputError(f"Some files have tags and some have none, from {file} on. Read them apart.")
    return Dataset(pa.concat_tables(tables))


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
        lines = [line.decode(errors="surrogateescape") for line in stream.read().splitlines(keepends=True)]
    if others or "\0" in "".join(lines[:2]):
        raise InputError(f"write_conll copies one file, in UTF-8 or a one-byte charset, and {source} is not that.")
    texts = [line.rstrip("\r\n").removeprefix("\ufeff") for line in lines]
    layout = find_layout(texts)
    rows, documents = (find_rows(file, texts, layout, by_document) for by_document in (False, True))
    new = _tags_by_line(file, documents if len(tags) == len(documents) else rows, len(documents), tags)
    if tags_column is None:
        # conlleval wants as many columns on this line as on a word's.
        new |= {number: "O" for number, text in enumerate(texts, 1) if re.match(r"-DOCSTART-\s+\S", text)}
        place = None
    else:
        place = _place_of(file, layout, rows, "tags_column", tags_column)
        is_known = layout.names or layout.is_numbered or layout.with_bio  # Otherwise the words may be in any column.
        if is_known and place % layout.width in (_usual_words(layout), *[0] * layout.is_numbered):
            raise InputError(f"In {file}, tags_column={tags_column!r} holds the words or their numbers.")
    for number, tag in new.items():
        text = texts[number - 1]
        lines[number - 1] = lines[number - 1].replace(text, _with_tag(text, tag, place, layout), 1)
    content, (storage, local) = "".join(lines).encode(errors="surrogateescape"), locate(path)
    with (
        written_whole(local) if storage.local else nullcontext(local) as target,
        OpenFile(storage.fs, os.fspath(target), "wb", compression="infer") as copy,
    ):
        copy.write(content)


def _with_tag(text: str, tag: str, place: int | None, layout: Layout) -> str:
    """Return a line with the `tag` in the column at that `place`, or in a new one."""
    text = "\t".join(cells_of(text, layout)) if layout.is_tabbed else text.rstrip(" \t")
    if place is None:
        return text + ("\t" if layout.is_tabbed else " ") + tag
    start, end = list(re.finditer(r"(?<![^\t])[^\t]*" if layout.is_tabbed else r"[^ \t]+", text))[place].span()
    return text[:start] + tag + text[end:]


def _tags_by_line(file: File, rows: list[list[Line]], documents: int, tags: Sequence[Sequence[str]]) -> dict[int, str]:
    if len(tags) != len(rows):
        raise InputError(
            f"There are tags for {len(tags):,} rows, but {file} has {len(rows):,} sentences in {documents:,} documents."
        )
    for number, (row, own) in enumerate(zip(rows, tags, strict=True)):
        if isinstance(own, str) or len(own) != len(row) or any(str(tag).split() != [tag] for tag in own):
            raise InputError(
                f"{file}, line {row[0].number}: row {number} needs {len(row):,} tags, each a name with no white space, "
                f"and has {len(own):,}: {own!r:.80}."
            )
    return {line.number: tag for row, own in zip(rows, tags, strict=True) for line, tag in zip(row, own, strict=True)}


def _places(
    file: File, layout: Layout, sentences: list[list[Line]], words_column: Column, tags_column: Column
) -> dict[str, int]:
    """Return the column of the words and, if the file has one, that of the tags."""
    lines = [line for sentence in sentences for line in sentence]
    if not lines:
        raise InputError(f"{file} is empty.")
    if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for _, cells in lines for cell in cells):
        raise InputError(f"{file}: every cell is in quotes. Words are read as written, so save the file without.")
    if layout.width == 1 and all(re.search(".[,;]", " ".join(cells)) for _, cells in lines):
        raise InputError(f"{file}, line {lines[0].number}: the columns must be separated by tabs or spaces.")
    # OntoNotes has a column for each verb of a sentence. That is safe only where no column is left to a default.
    for sentence in sentences:
        widths = [layout.width] if None in (words_column, tags_column) else [len(cells) for _, cells in sentence]
        _require_width(file, sentence, Counter(widths).most_common(1)[0][0])
    require_no_header(file, lines, layout)
    words = (
        _usual_words(layout)
        if words_column is None
        else _place_of(file, layout, sentences, "words_column", words_column)
    )
    if words_column is None and layout.width > 2 and holds_ids(sentences, words):
        raise InputError(f"{file}: column {words} holds ids, and not words. Give words_column and tags_column.")
    others = [
        at for at in range(layout.is_numbered, layout.width) if at not in (words % layout.width, layout.sentence_column)
    ]
    if tags_column is None and not others:
        return {"words": words}
    tags = _usual_tags(layout, others) if tags_column is None else tags_column
    return {"words": words, "tags": _place_of(file, layout, sentences, "tags_column", tags)}


def _names(layout: Layout) -> list[str]:
    usual = {(10, True): _CONLL_U, (4, False): _CONLL_2003}.get((layout.width, layout.is_numbered), [])
    return [name.lower().removesuffix("_tags") for name in layout.names[: layout.width]] or usual


def _place_of(file: File, layout: Layout, rows: list[list[Line]], argument: str, wanted: Column) -> int:
    """Return the number of a column that each line of the `rows` has."""
    names, narrowest = _names(layout), min((line for row in rows for line in row), key=lambda line: len(line.cells))
    width, name = len(narrowest.cells), str(wanted).lower().removesuffix("_tags")
    place = names.index(name) if isinstance(wanted, str) and name in names else wanted
    if isinstance(place, int) and -width <= place < width:
        return place
    if isinstance(place, int) and -layout.width <= place < layout.width:
        _require_width(file, [narrowest], layout.width)
    named = f", or one of {', '.join(names)}" if names else ""
    raise InputError(
        f"{file}, line {narrowest.number}: {width} columns. As {argument}, give a number from 0 to {width - 1}{named}."
    )


def _usual_words(layout: Layout) -> int:
    has_tags_first = layout.width > 1 and 0 in layout.with_bio and 1 not in layout.with_bio  # The MIT corpora have.
    is_second = layout.is_numbered or has_tags_first or layout.sentence_column == 0
    named = (at for at, name in enumerate(_names(layout) if layout.names else []) if WORD_NAME.fullmatch(name))
    return next(named, int(is_second))


def _usual_tags(layout: Layout, others: list[int]) -> int | None:
    """Choose among the `others`, the columns that could hold tags. Return None if the user must."""
    names = _names(layout)
    if 0 < len(layout.names) < layout.width:  # `write_conll` has added a column.
        return others[-1]
    if "upos" in names:
        return names.index("upos")
    if (
        (len(others) == 1 and "form" not in names)
        or not (layout.names or layout.is_numbered)
        or (names and TAG_NAME.fullmatch(names[-1]))
    ):
        return others[-1]
    # Nested entities have a column for each level, and the outermost comes first.
    with_bio = [at for at in others if at in layout.with_bio]
    return with_bio[0] if with_bio and (layout.names or with_bio == others) else None


def _require_width(file: File, lines: list[Line], width: int) -> None:
    for number, cells in lines:
        if len(cells) != width:
            raise InputError(
                f"{file}, line {number}: {len(cells)} columns, where the other lines have {width}: {cells!r:.80}. "
                "Columns are separated by tabs or spaces."
            )
