"""This module reads files with a word on each line, in CoNLL-2003's columns or as CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.errors import InputError
from hf_batching.fields.values import split_at_spaces
from hf_batching.io.files import File
from hf_batching.io.lines import read_lines
from hf_batching.io.listing import find_files

_CONLL_U = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_2003 = ("word", "pos", "chunk", "ner")
_NUMBER = re.compile(r"\d+([-.]\d+)?")  # A range such as 3-4 and an empty node such as 8.1 are no words.
_COMMENT = re.compile(r"# (id |newpar\b)|# ?[\w.\[\]-]+ ?= ")
_DOCUMENT = re.compile(r"-DOCSTART-|# ?newdoc( id\b|\s*$)")
_HEADER = re.compile(r"(word|token|form)s? (\S+ )*(\w+_)?(tag|label|ner|pos)s?", re.IGNORECASE)
_BIO = re.compile(r"O|[BIES]-.+")

_Line = tuple[int, list[str]]  # A line is its number and its cells.


def read_conll(source: Any, *, tags_column: str | int | None = None, documents: bool = False) -> Any:
    """Read words and their tags from CoNLL files, with every word as written.

    Args:
        source: A path, a glob, a folder, a list of those, or a dict of them by split.
        tags_column: The tags' column, by its number from 0 or by a name such as "xpos" or "chunk". By default it is
            CoNLL-U's UPOS, or else the last column.
        documents: Whether a row is a document and not a sentence. A document starts at `-DOCSTART-` or `# newdoc`, and
            with each file.

    Returns:
        A Dataset, or a DatasetDict for a dict, whose columns `words` and `tags` hold lists of strings. A file of words
        alone gives no `tags`.

    >>> from pathlib import Path
    >>> _ = Path("train.txt").write_text("to TO B-PP O\\nParis NNP B-NP B-LOC\\n")
    >>> read_conll("train.txt")[0]
    {'words': ['to', 'Paris'], 'tags': ['O', 'B-LOC']}
    """
    if isinstance(source, Mapping):
        options: dict[str, Any] = {"tags_column": tags_column, "documents": documents}
        return DatasetDict({name: read_conll(files, **options) for name, files in source.items()})
    tables: list[pa.Table] = []
    for file in find_files(source):
        tables.append(_read(file, tags_column, documents))
        if tables[-1].schema != tables[0].schema:
            raise InputError(f"Some files have tags and some have none, from {file} on. Read them apart.")
    return Dataset(pa.concat_tables(tables))


def _read(file: File, tags_column: str | int | None, documents: bool) -> pa.Table:
    sentences = list(_sentences(file))
    if sentences and _HEADER.fullmatch(" ".join(sentences[0][1][0][1])):
        del sentences[0][1][0]
    sentences = [
        (opens or number == 0, own) for number, (opens, own) in enumerate(each for each in sentences if each[1])
    ]
    lines = [line for _, own in sentences for line in own]
    if not lines:
        raise InputError(f"{file} is empty.")
    [(width, _)] = Counter(len(cells) for _, cells in lines).most_common(1)
    for number, cells in (line for line in lines if len(line[1]) != width):
        raise InputError(
            f"{file}, line {number}: {len(cells)} columns, where the other lines have {width}: {cells!r:.80}."
        )
    is_numbered = all(_NUMBER.fullmatch(cells[0]) for _, cells in lines) and (
        width > 2 or (width == 2 and _count_from_one(sentences))
    )
    if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for _, cells in lines for cell in cells):
        raise InputError(f"{file}: every cell is in quotes. Words are read as written, so save the file without.")
    if width == 1 and all("," in cells[0][1:] or ";" in cells[0][1:] for _, cells in lines):
        raise InputError(f"{file}, line {lines[0][0]}: the columns must be separated by tabs or spaces.")
    places = {"words": int(is_numbered), "tags": _place_of_tags(file, tags_column, width, is_numbered)}
    if width == 2 and tags_column is None and _holds_bio(lines, 0) and not _holds_bio(lines, 1):
        places = {"words": 1, "tags": 0}  # The MIT movie and restaurant corpora put tags first.
    rows: list[list[list[str]]] = []
    for opens, own in sentences:
        rows += [[]] if opens or not documents else []
        rows[-1] += [cells for _, cells in own if not is_numbered or cells[0].isdecimal()]
    columns = {name: [[cells[at] for cells in row] for row in rows] for name, at in places.items() if at is not None}
    return pa.table({name: pa.array(column, pa.list_(pa.string())) for name, column in columns.items()})


def _sentences(file: File) -> Iterator[tuple[bool, list[_Line]]]:
    """Yield, for each sentence, whether it opens a document, and its lines."""
    opens, lines = True, list(read_lines(file))
    filled = [line.strip() for line in lines if line.strip() and not _COMMENT.match(line)]
    is_tabbed = sum("\t" in line for line in filled) > len(filled) / 8
    held: list[_Line] = []
    for number, line in enumerate([*lines, ""], 1):
        # A word may be # itself, or start with one. Between tabs a comment has none, and between spaces it has a key.
        is_comment = not held and line.startswith("#") and ((is_tabbed and "\t" not in line) or _COMMENT.match(line))
        if (is_start := bool(_DOCUMENT.match(line))) or not line.strip(" \t"):
            if held:
                yield opens, held
            opens, held = is_start or (opens and not held), []
        elif not is_comment:
            held.append((number, line.rstrip(" \t").split("\t") if is_tabbed else split_at_spaces(line)))


def _holds_bio(lines: list[_Line], column: int) -> bool:
    return all(_BIO.fullmatch(cells[column]) for _, cells in lines)


def _count_from_one(sentences: list[tuple[bool, list[_Line]]]) -> bool:
    return all(re.match(r"[01]\b", own[0][1][0]) for _, own in sentences)


def _place_of_tags(file: File, wanted: str | int | None, width: int, is_numbered: bool) -> int | None:
    names = {(10, True): _CONLL_U, (4, False): _CONLL_2003}.get((width, is_numbered), ())
    if isinstance(wanted, str) and (name := wanted.lower().removesuffix("_tags")) in names:
        return names.index(name)
    if isinstance(wanted, int) and -width <= wanted < width:
        return wanted
    if wanted is None and names is _CONLL_U:
        return names.index("upos")
    if wanted is None and (not is_numbered or width <= 3):
        return -1 if width > 1 + is_numbered else None
    named = f", or one of {', '.join(names)}" if names else ""
    raise InputError(f"{file} has {width} columns. As tags_column, give a number from 0 to {width - 1}{named}.")
