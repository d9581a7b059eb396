"""This module tells which lines of a CoNLL file are words, and which are comments, markers or a header.

It goes by the lines alone and takes no option, so that reading a file and writing its copy agree.
"""

import re
from typing import NamedTuple

from hf_batching.fields.values import split_at_spaces

WORD_NAME = re.compile(r"(word|token|form)s?", re.IGNORECASE)
TAG_NAME = re.compile(r"(\w+_)?(tag|label|ner|pos)s?", re.IGNORECASE)

_BIO = re.compile(r"O|[BIES]-.+")
_NUMBER = re.compile(r"\d+([-.]\d+)?")  # A range such as 3-4 and an empty node such as 8.1 are no words.
_KEYED = re.compile(r"# (id |newpar\b)|# ?[\w.:\[\]-]+ ?= ")
_BETWEEN_DOCUMENTS = re.compile(r"-DOCSTART-|# ?newdoc( id\b|\s*$)|#(begin|end) document\b")
_COLUMNS = re.compile(r"# ?global\.columns ?= ?(.*)")


class Line(NamedTuple):
    number: int  # The first line is 1.
    cells: list[str]


class Layout(NamedTuple):
    documents: list[list[list[Line]]]  # These are the words' lines, by document and by sentence.
    names: list[str]  # The file gives its columns these names, if any.
    is_tabbed: bool
    is_numbered: bool  # The first column counts the words.

    def rows(self, by_document: bool) -> list[list[Line]]:
        if by_document:
            return [[line for sentence in document for line in sentence] for document in self.documents]
        return [sentence for document in self.documents for sentence in document]


def find_layout(texts: list[str]) -> Layout:
    """Find the layout of a file's lines, which are given without their endings."""
    filled = [
        text for text in texts if text.strip(" \t") and not (_KEYED.match(text) or _BETWEEN_DOCUMENTS.match(text))
    ]
    plain = [text for text in filled if not text.startswith("#")]  # These can't be comments.
    is_tabbed = sum("\t" in text.strip("\t") for text in plain or filled) > len(plain or filled) / 8

    def cells_of(text: str) -> list[str]:
        return text.rstrip(" \t").split("\t") if is_tabbed else split_at_spaces(text)

    table = list(map(cells_of, plain))
    header = table.pop(0) if table and _is_header(table) else []
    widths, is_numbered = set(map(len, table)), _is_numbered(table)
    documents: list[list[list[Line]]] = [[[]]]
    for number, text in enumerate(texts, 1):
        sentence, cells = documents[-1][-1], cells_of(text)
        if _BETWEEN_DOCUMENTS.match(text):
            documents.append([[]])
        elif not text.strip(" \t"):
            documents[-1].append([])
        elif is_numbered:
            sentence += [Line(number, cells)] if cells[0].isdecimal() else []
        elif text.startswith("#"):
            # A word may be # itself, or start with one. Before a sentence, it must look like the file's other words.
            is_unlike = " " in cells[0] or len(cells) not in (widths or [len(cells)])
            sentence += [] if _KEYED.match(text) or (is_unlike and not sentence) else [Line(number, cells)]
        elif cells != header:
            sentence.append(Line(number, cells))
    names = next((found[1].split() for found in map(_COLUMNS.match, texts) if found), header)
    kept = ([sentence for sentence in document if sentence] for document in documents)
    return Layout([document for document in kept if document], names, is_tabbed, is_numbered)


def holds_bio(table: list[list[str]], column: int) -> bool:
    return all(column < len(cells) and _BIO.fullmatch(cells[column]) for cells in table)


def _is_header(table: list[list[str]]) -> bool:
    """Say whether the first line names the words' column, and has a name where the other lines have tags."""
    first, *rest = table
    return any(map(WORD_NAME.fullmatch, first)) and any(
        (rest and holds_bio(rest, at) and not _BIO.fullmatch(name))
        or (
            (TAG_NAME.fullmatch(name) or name.startswith("NE-"))
            and not any(cells[at : at + 1] == [name] for cells in rest)
        )
        for at, name in enumerate(first)
    )


def _is_numbered(table: list[list[str]]) -> bool:
    if not table or not all(len(cells) > 1 and _NUMBER.fullmatch(cells[0]) for cells in table):
        return False
    return len(table[0]) > 2 or bool(re.match(r"[01]\b", table[0][0]))
