"""This module reads CSV and TSV files, which hold one document a row."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hf_batching.corpus.columns import find_column
from hf_batching.corpus.readers.records import Record
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import MAX_LINE_BYTES

_SEPARATORS = ",;\t|"
_TOP_LINES = 100  # The header is among these.
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)("(?=\t|\Z)|\Z)')  # It matches a quoted cell, closed or still open.


def read_csv(file: File, lines: Iterable[str], column: str) -> Iterator[Record]:
    top = list(islice(lines, _TOP_LINES))
    if not "".join(top).strip():
        return
    number, separator, header = _find_header(file, top, column)
    place, above = header.index(find_column(header, column, str(file))), number
    last_named = max((at for at, name in enumerate(header) if name.strip()), default=place)
    body = chain(top[above:], lines)
    try:
        for cells, read in _tabbed_rows(body, len(header)) if separator == "\t" else _rows(body, separator):
            if "".join(cells).strip() or (cells == [""] and len(header) == 1):
                if len(cells) <= max(place, last_named) or "".join(cells[len(header) :]).strip():
                    raise InputError(
                        f"{file}, line {number + 1}: {len(cells)} cells under a header of {len(header)}. "
                        f"Each row needs all its cells, and text that holds {separator!r} or a line break needs double "
                        "quotes around it."
                    )
                yield f"line {number + 1}", cells[place]
            number = above + read
    except csv.Error as error:
        raise InputError(
            f"{file}, line {number + 1}: broken CSV ({error}). "
            'A cell that starts with " must end with one, and a " inside it is written "".'
        ) from None


def _rows(lines: Iterator[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells, and how many lines have been read."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    rows = csv.reader((line + "\n" for line in lines), delimiter=separator, strict=True)
    return ((cells, rows.line_num) for cells in rows)


def _tabbed_rows(lines: Iterator[str], width: int) -> Iterator[tuple[list[str], int]]:
    """Yield each tab-separated row's cells, and how many lines have been read.

    Some tools quote such cells and others never do, so a cell is taken for quoted only if all of it is written as a
    spreadsheet would write it. Any other quote is text. A row of several lines is refused if each of them has the
    header's `width` by itself, since they could as well be rows with stray quotes.
    """
    ahead: deque[str] = deque()  # These lines were read in search of a closing quote.
    read = 0
    while (rest := ahead.popleft() if ahead else next(lines, None)) is not None:
        read += 1
        if '"' not in rest:
            yield rest.split("\t") if rest else [], read
            continue
        cells, spanned = [], [rest]
        while rest is not None:
            text, more = _with_closing_lines(rest, ahead, lines)
            if (quoted := _QUOTED.match(text)) and quoted[2]:
                spanned += [ahead.popleft() for _ in range(more)]
                cell, after = quoted[1].replace('""', '"'), text[quoted.end() :]
                rest = after[1:] if after else None
            else:
                cell, tab, after = rest.partition("\t")
                rest = after if tab else None
            cells.append(cell)
        if len(spanned) > 1 and width > 1 and all(line.count("\t") == width - 1 for line in spanned if line.strip()):
            raise csv.Error("a quote runs on into lines that could be rows too; save the file with commas")
        read += len(spanned) - 1
        yield cells, read


def _with_closing_lines(rest: str, ahead: deque[str], lines: Iterator[str]) -> tuple[str, int]:
    """Extend the `rest` of a line that opens a quote up to a line that may close it, and count the lines added."""
    found, size = [rest], 0
    while size < MAX_LINE_BYTES and (quoted := _QUOTED.match(rest if len(found) == 1 else f'"{found[-1]}')):
        if len(ahead) < len(found) and not quoted[2]:
            ahead.extend(islice(lines, 1))
        if quoted[2] or len(ahead) < len(found):
            break
        found.append(ahead[len(found) - 1])
        size += len(found[-1]) + 1
    return "\n".join(found), len(found) - 1


def _find_header(file: File, top: list[str], column: str) -> tuple[int, str, list[str]]:
    """Return the header's line number, separator and cells. It is the first line, or has only titles above it."""
    separators = ("\t" if file.suffixes[0] == ".tsv" else ",") + _SEPARATORS
    first, wanted = None, column.strip().casefold()
    for number, line in enumerate(top, 1):
        readings = [(number, mark, next(csv.reader([line], delimiter=mark), [])) for mark in separators]
        readings.sort(key=lambda reading: -len(reading[2]))
        for reading in readings:
            if wanted in (cell.strip().casefold() for cell in reading[2]):
                return reading
        filled = sum(bool(cell.strip()) for cell in readings[0][2])
        if filled > 1 and not line.startswith("#"):
            return readings[0]
        first = first or (readings[0] if filled else None)
    return first or readings[0]
