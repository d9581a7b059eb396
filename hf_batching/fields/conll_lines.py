"""This module tells which lines of a CoNLL file are words, and which are comments, markers or a header.

The layout is settled from the start of the file, by what nearly all lines there have in common. Each line is then held
to it, so one odd line can be refused but changes no other's meaning. No option plays a part, so that reading a file and
writing its copy agree.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from hf_batching.errors import InputError
from hf_batching.fields.values import split_at_spaces

WORD_NAME = re.compile(r"(word|token|form)s?", re.IGNORECASE)
TAG_NAME = re.compile(r"(\w+_)?(tag|label|ner|pos)s?", re.IGNORECASE)

_SETTLING = 200  # So many lines of words settle the layout.
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)?", re.IGNORECASE)
_BIO = re.compile(r"[BIOES]|[BILUMES]-.+")
_NUMBER = re.compile(r"\d+([-.]\d+)?")  # A range such as 3-4 and an empty node such as 8.1 are no words.
_KEYED = re.compile(r"# (id |newpar\b|[\w.-]+: )|# ?[\w.:\[\]-]+ ?= ")
_BETWEEN_DOCUMENTS = re.compile(r"-DOCSTART-|# ?newdoc( id\b|\s*$)|#(begin|end) document\b|# (\w+:)?document_id =")
_COLUMNS = re.compile(r"# ?global\.columns ?= ?(.*)")


class Line(NamedTuple):
    number: int  # The first line is 1.
    cells: list[str]


class Layout(NamedTuple):
    is_tabbed: bool
    header: list[str]  # This is the first line, if it names the columns.
    names: list[str]  # The file gives its columns these names, if any.
    width: int  # A word's line has this many columns, as a rule.
    with_bio: list[int]  # These columns hold BIO tags.
    is_numbered: bool  # The first column counts the words.
    sentence_column: int | None  # A new value in this column starts a sentence.


def find_layout(texts: list[str]) -> Layout:
    """Find the layout of a file's lines, which are given without their endings."""
    filled = [
        text for text in texts if text.strip(" \t") and not (_KEYED.match(text) or _BETWEEN_DOCUMENTS.match(text))
    ]
    plain = [text for text in filled if not text.startswith("#")] or filled  # These can't be comments.
    is_tabbed = sum("\t" in text.strip("\t") for text in plain[:_SETTLING]) > len(plain[:_SETTLING]) / 8
    first, *table = [_cells(text, is_tabbed) for text in plain[:_SETTLING]] or [[]]
    header = first if _is_header(first, table, plain, is_tabbed) else []
    table = table if header and table else [first, *table]
    width = next(iter(Counter(map(len, table)).most_common(1)), (0,))[0]
    if width < len(header) and all(text.count("\t") >= len(header) - 1 for text in plain[1:3]):
        width = len(header)  # The last columns are mostly empty, as HIPE's is.
    with_bio = [at for at in range(width) if _holds(table, at, _BIO)]
    comments = texts[: texts.index(plain[0])] if plain else []
    names = next((found[1].split() for found in map(_COLUMNS.match, comments) if found), header)
    sentence_column = next((at for at, name in enumerate(header) if _SENTENCE_NAME.fullmatch(name)), None)
    # Two columns may also be words that happen to be numbers, with their tags.
    counts_up = width > 2 or (width == 2 and 1 not in with_bio and any(cells[0] in ("0", "1", "2") for cells in table))
    has_whole_numbers = any(cells[0].isdecimal() for cells in table if cells)
    is_numbered = sentence_column != 0 and counts_up and has_whole_numbers and _holds(table, 0, _NUMBER)
    return Layout(is_tabbed, header, names, width, with_bio, is_numbered, sentence_column)


def find_rows(file: object, texts: list[str], layout: Layout, by_document: bool) -> list[list[Line]]:
    """Return the words' lines of each sentence or document. The `file` is named in errors."""
    documents: list[list[list[Line]]] = [[[]]]
    sentence_id = None
    for number, text in enumerate(texts, 1):
        line = Line(number, cells_of(text, layout))
        if _BETWEEN_DOCUMENTS.match(text):
            documents.append([[]])
        elif not text.strip(" \t"):
            documents[-1].append([])
        elif _is_word(file, text, line, layout, documents[-1][-1]):
            own_id = "" if layout.sentence_column is None else "".join(line.cells[layout.sentence_column :][:1])
            if own_id not in ("", sentence_id):
                documents[-1].append([])
                sentence_id = own_id
            sentence = documents[-1][-1]
            if layout.is_numbered and sentence and int(line.cells[0]) <= int(sentence[-1].cells[0]):
                raise InputError(
                    f"{file}, line {number}: word {line.cells[0]} follows word {sentence[-1].cells[0]} with no blank "
                    "line between. If the first column numbers the sentences, add a header that calls it sentence_id."
                )
            sentence.append(line)
    rows = [[line for each in document for line in each] for document in documents] if by_document else None
    return list(filter(None, rows or (sentence for document in documents for sentence in document)))


def require_no_header(file: object, lines: list[Line], layout: Layout) -> None:
    """Refuse a first line that may name the columns.

    It has something else where all the other lines have BIO tags. Or it has a name for words beside a last cell that
    never comes again. In a short file a tag may well come once, so there a cell in capitals is taken for one.
    """
    number, first = lines[0]
    is_rare_tag = len(lines) <= _SETTLING and (first[-1].isupper() or _BIO.fullmatch(first[-1]) or layout.is_numbered)
    names_words = not is_rare_tag and any(map(WORD_NAME.fullmatch, first[:-1]))
    for at in [] if layout.header else range(len(first)):
        others = {"".join(cells[at : at + 1]) for _, cells in islice(lines, 1, None)}
        is_above_bio = not _BIO.fullmatch(first[at]) and others - {"O"} and all(map(_BIO.fullmatch, others))
        if is_above_bio or (names_words and at == len(first) - 1 and first[at] not in others):
            raise InputError(
                f"{file}, line {number}: {first[at]!r} is unlike the tags below it. If this line is a header, remove "
                "it, or call the columns word and tag."
            )


def holds_ids(sentences: list[list[Line]], column: int) -> bool:
    """Say whether a column has no words: it is the same throughout each sentence, or has numbers such as 1-2 alone."""
    values = [{cells[column] for _, cells in sentence} for sentence in sentences if len(sentence) > 1]
    return bool(values) and all(len(own) == 1 or all(map(_NUMBER.fullmatch, own)) for own in values)


def _is_word(file: object, text: str, line: Line, layout: Layout, sentence: list[Line]) -> bool:
    """Say whether a line that would be the next in the `sentence` holds a word."""
    first = line.cells[0]
    if line.cells == layout.header or _KEYED.match(text):
        return False
    if layout.is_numbered:
        if not (_NUMBER.fullmatch(first) or text.startswith("#")):
            raise InputError(f"{file}, line {line.number}: {first!r:.40} is no word's number, as the other lines have.")
        return first.isdecimal()
    # A word may be # itself, or start with one. Before a sentence, it must look like the file's other words.
    is_unlike = not sentence and len(line.cells) != layout.width
    return not (text.startswith("#") and (is_unlike or first.startswith("# ") or (" " in first and not sentence)))


def cells_of(text: str, layout: Layout) -> list[str]:
    """Return a line's cells. Empty ones at its end count only where a header names them."""
    cells = _cells(text, layout.is_tabbed)
    is_named = layout.is_tabbed and 1 < len(cells) < len(layout.header) <= text.count("\t") + 1
    return cells + [""] * (len(layout.header) - len(cells)) if is_named else cells


def _cells(text: str, is_tabbed: bool) -> list[str]:
    return text.rstrip(" \t").split("\t") if is_tabbed else split_at_spaces(text)


def _holds(table: Iterable[list[str]], column: int, pattern: re.Pattern[str]) -> bool:
    """Say whether a column's cells match, but for one or a tenth of them."""
    found = Counter(column < len(cells) and bool(pattern.fullmatch(cells[column])) for cells in table)
    return found[True] > found[False] and found[False] <= max(found.total() // 10, 1)


def _is_header(first: list[str], table: list[list[str]], plain: list[str], is_tabbed: bool) -> bool:
    """Say whether the first line has a name where the others have tags. That name is no tag anywhere in the file."""
    names_words = any(map(WORD_NAME.fullmatch, first))
    holds_data = any(_BIO.fullmatch(cell) or _NUMBER.fullmatch(cell) for cell in first)
    for at, name in enumerate(first):
        names_tags, is_above_bio = TAG_NAME.fullmatch(name) or name.startswith("NE-"), _holds(table, at, _BIO)
        is_in_place = not holds_data and (is_above_bio or 0 < at == len(first) - 1)
        if (names_tags and (names_words or is_in_place)) or (names_words and is_above_bio and not _BIO.fullmatch(name)):
            others = (_cells(text, is_tabbed) for text in plain if name in text)
            if not any(cells[at : at + 1] == [name] and cells != first for cells in others):
                return True
    return False
