"""This module finds the layout of a CoNLL file: its separator, its header, and what its columns hold.

What most of the first lines have in common settles it, so one odd line changes no other's meaning. No argument plays a
part, so reading a file and writing its copy agree.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from hf_batching.errors import InputError
from hf_batching.io.cells import Cells
from hf_batching.io.files import File

SAMPLE = 200  # This many lines settle the layout.
BIO = r"[BIOES]|[BILUMES]-.+"
NUMBER = r"\d+([-.]\d+)?"  # A range such as 3-4 and an empty node such as 8.1 are not words.
KEYED = r"# (id |newpar\b|[^:=\t\n]+:[ \t])|# ?[^ \t\n=]+ ?= "  # Comments such as `# id = 4` and `# file: 2` start so.

_WORD_NAME = re.compile(r"(word|token|form)s?|text|wort", re.IGNORECASE)
_TAG_NAME = re.compile(r"(\w+[_-])?(tag|label|ner?|[ux]?pos|chunk|class|entity|bio|iob)s?|ne-.+", re.IGNORECASE)
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)?", re.IGNORECASE)
_COLUMNS = re.compile(rb"^# ?global\.columns ?= ?(.*)", re.MULTILINE)
# The sample has lines that can't be comments. Where every word starts with #, it has those with no key.
_SAMPLED = [re.compile(rf"^(?!-DOCSTART-|{start})[ \t]*\S.*\n".encode(), re.MULTILINE) for start in ("#", KEYED)]
_USUAL_NAMES = {  # These go by the number of columns, and by whether the first counts the words.
    (10, True): ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"],
    (4, False): ["word", "pos", "chunk", "ner"],
}

Column = str | int | None


class Layout(NamedTuple):
    is_tabbed: bool
    header: list[str]  # This is the first line, if it names the columns.
    names: list[str]  # The header or `# global.columns` gives these, in lower case.
    width: int  # A word's line has this many columns.
    with_bio: list[int]  # These columns hold BIO tags.
    is_numbered: bool  # The first column counts the words.
    sentence_column: int | None  # A new value in this column starts a sentence.
    sample: list[list[str]]  # These are the cells of the first lines, without the header.
    first_line: int  # The sample, with its header, starts on this line.


def find_layout(file: File, text: bytes) -> Layout:
    """Find the layout of a file's `text`, which ends with a line break."""
    lines = next(filter(None, (list(islice(pattern.finditer(text), SAMPLE)) for pattern in _SAMPLED)), None)
    if lines is None:
        raise InputError(f"{file} is empty.")
    is_tabbed = _most(b"\t" in line[0].strip() for line in lines)
    cells = Cells(b"".join(line[0] for line in lines), is_tabbed)
    first = _row(cells, 0, cells.widths[0])
    header = first if _is_header(first) else []
    widths = cells.widths_under(len(header))
    sample = [row for line, width in enumerate(widths) if (row := _row(cells, line, width)) != header]
    [(width, _)] = Counter(map(len, sample or [first])).most_common(1)
    with_bio = [at for at in range(width) if _holds(sample, at, BIO)]
    declared = _COLUMNS.search(text, 0, lines[0].start())
    names = [_plain_name(name) for name in (declared[1].decode(errors="replace").split() if declared else header)]
    sentence_column = next((at for at, name in enumerate(header) if _SENTENCE_NAME.fullmatch(name.strip())), None)
    numbers = {row[0] for row in sample if row[0].isdecimal()} if _holds(sample, 0, NUMBER) else set()
    # Two columns may also be words that happen to be numbers, with their tags.
    is_numbered = sentence_column != 0 and (
        bool(numbers) if width > 2 else width == 2 and "1" in numbers and not with_bio
    )
    first_line = text.count(b"\n", 0, lines[0].start()) + 1
    return Layout(is_tabbed, header, names, width, with_bio, is_numbered, sentence_column, sample, first_line)


def _is_header(cells: list[str]) -> bool:
    return all(any(name.fullmatch(cell.strip()) for cell in cells) for name in (_WORD_NAME, _TAG_NAME))


def _row(cells: Cells, line: int, width: int) -> list[str]:
    *others, last = cells.row(line)[:width]
    return [*others, last.rstrip(" ")]


def _most(truths: Iterable[object]) -> bool:
    counts = Counter(map(bool, truths))
    return counts[True] > counts[False]


def _holds(sample: list[list[str]], column: int, pattern: str) -> bool:
    matches = re.compile(pattern).fullmatch
    return _most(column < len(row) and matches(row[column]) for row in sample)


def _plain_name(name: str) -> str:
    return name.strip().lower().removesuffix("_tags")


def require_plain_columns(file: File, layout: Layout) -> None:
    """Refuse a file that a spreadsheet has quoted or separated, or whose first line may be a header after all."""
    where, sample = f"{file}, line {layout.first_line}", layout.sample
    if sample and all(len(cell) > 2 and cell[0] == cell[-1] == '"' for row in sample for cell in row):
        raise InputError(f"{where}: every cell is in quotes. Words are read as written, so save the file without.")
    has_csv_header = not layout.header and _is_header(re.split("[,;]", " ".join(sample[0])))
    if has_csv_header or (layout.width == 1 and all(re.search(".[,;]", " ".join(row)) for row in sample)):
        raise InputError(
            f"{where}: the columns must be separated by tabs or spaces. Convert a CSV file with pandas' "
            "to_csv(sep='\\t', quoting=csv.QUOTE_NONE, index=False)."
        )
    if layout.header or layout.is_numbered or len(sample[0]) != layout.width:
        return
    for at, name in enumerate(first := sample[0]):
        below = {"".join(row[at : at + 1]) for row in sample[1:]}
        is_above_bio = below - {"O"} and all(re.fullmatch(BIO, tag) for tag in below) and not re.fullmatch(BIO, name)
        # In `word category` both are spelled alike, and in `word NOUN` they are not.
        is_beside_name = any(_WORD_NAME.fullmatch(cell) and cell.isupper() == name.isupper() for cell in first[:at])
        if is_above_bio or (is_beside_name and at == len(first) - 1 and name not in below):
            raise InputError(
                f"{where}: {name!r} is unlike the tags below it. If this line is a header, remove it, or call the "
                "columns word and tag."
            )


def words_place(file: File, layout: Layout, wanted: Column = None) -> int:
    """Return the number of the words' column: the `wanted` one, or else the default."""
    if wanted is not None:
        return place_of(file, layout, "words_column", wanted)
    has_tags_first = layout.width > 1 and 0 in layout.with_bio and 1 not in layout.with_bio  # The MIT corpora have.
    is_second = layout.is_numbered or has_tags_first or layout.sentence_column == 0
    return next((at for at, name in enumerate(layout.names) if _WORD_NAME.fullmatch(name)), int(is_second))


def tags_place(file: File, layout: Layout, words: int, wanted: Column) -> int | None:
    """Return the number of the tags' column: the `wanted` one, or else the default. Words alone have none."""
    if wanted is not None:
        return place_of(file, layout, "tags_column", wanted)
    names, taken = _names(layout), (words % layout.width, layout.sentence_column)
    others = [at for at in range(layout.is_numbered, layout.width) if at not in taken]
    with_bio = [at for at in others if at in layout.with_bio]
    if not others:
        return None
    if 0 < len(layout.names) < layout.width:  # `write_conll` has added a column.
        return others[-1]
    if "upos" in names:
        return names.index("upos")
    if len(with_bio) == 1:
        return with_bio[0]
    is_only_one = len(others) == 1 and "form" not in names
    if is_only_one or not (layout.names or layout.is_numbered) or (names and _TAG_NAME.fullmatch(names[-1])):
        return others[-1]
    if with_bio and (layout.names or with_bio == others):  # Of nested entities, the outermost come first.
        return with_bio[0]
    return place_of(file, layout, "tags_column", None)


def place_of(file: File, layout: Layout, argument: str, wanted: Column) -> int:
    """Return the number of the column that an `argument` names. A negative one counts from each line's end."""
    names, width = _names(layout), layout.width
    if isinstance(wanted, str) and _plain_name(wanted) in names:
        return names.index(_plain_name(wanted))
    if isinstance(wanted, int) and -width <= wanted < width:
        return wanted
    named = f", or one of {', '.join(names)}" if names else ""
    raise InputError(
        f"{file}, line {layout.first_line}: {width} columns. As {argument}, give a number from 0 to {width - 1}{named}."
    )


def _names(layout: Layout) -> list[str]:
    return layout.names[: layout.width] or _USUAL_NAMES.get((layout.width, layout.is_numbered), [])
