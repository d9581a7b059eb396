"""CSV and TSV files, with one document a row."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hf_batching.core.errors import InputError
from hf_batching.core.files import MAX_LINE_BYTES, File
from hf_batching.corpus.columns import find_column
from hf_batching.corpus.reading.entries import Entry

_SEPARATORS = ",;\t|"
_TOP_LINES = 100  # These decide where the header is, and how cells are quoted.
_QUOTED = re.compile(r'"([^"]|"")*"')


def read_csv(file: File, lines: Iterable[str], column: str) -> Iterator[Entry]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    top = list(islice(lines, _TOP_LINES))
    if not "".join(top).strip():
        return
    number, separator, header = _find_header(file, top, column)
    place = header.index(find_column(header, column, str(file)))
    above = number
    bare = separator == "\t" and _has_bare_quotes(top[above:], header)
    body = (line + "\n" for line in chain(top[above:], lines))
    rows = csv.reader(body, delimiter=separator, quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL, strict=True)
    try:
        for cells in rows:
            if separator == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("a quote runs on into the next row")
            if "".join(cells).strip() or (cells == [""] and len(header) == 1):
                if len(cells) <= place or "".join(cells[len(header) :]).strip():
                    raise InputError(
                        f"{file}, line {number + 1}: {len(cells)} cells under a header of {len(header)}. "
                        f"Text that holds {separator!r} or a line break needs double quotes around it."
                    )
                yield f"line {number + 1}", cells[place]
            number = above + rows.line_num
    except csv.Error as error:
        raise InputError(
            f"{file}, line {number + 1}: broken CSV ({error}). "
            'A cell that starts with " must end with one, and a " inside it is written "".'
        ) from None


def _find_header(file: File, top: list[str], column: str) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells. It is the first line, or else has only titles above it."""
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


def _has_bare_quotes(lines: list[str], header: list[str]) -> bool:
    """Whether tab-separated `lines` are whole rows, with a quote that no spreadsheet would have written."""
    rows = [line.split("\t") for line in lines if line.strip()]
    whole = len(header) > 1 and all(len(cells) == len(header) for cells in rows)
    return whole and any('"' in cell and not _QUOTED.fullmatch(cell) for cells in rows for cell in cells)
