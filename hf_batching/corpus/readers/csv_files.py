"""This module reads CSV and TSV files, which hold one document per row.

pyarrow parses the rows. It would take a stray quote for the start of a quoted cell and merge the rows after it, so the
quotes are checked first. A cell is quoted only if all of it is, as a spreadsheet writes it. Any other quote at a cell's
start is an error or, between tabs, where many tools never quote, text.
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_batching.corpus.columns import find_column
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import MAX_LINE_BYTES, joined, read_buffers
from hf_batching.kernels.jit import Bytes, helper, kernel
from hf_batching.kernels.memory import address_of, load

_SEPARATORS = ",;\t|"
_TOP_LINES = 100  # The header is among these.
_BUFFERS, _BLOCK_BYTES = 4, 2**20  # pyarrow is three times as fast from its second block on, so it gets many at once.
_QUOTE, _BREAK = b'"\n'
_ONES = 0x0101010101010101


def read_csv(file: File, buffers: Iterator[bytes], column: str, encoding: str) -> Iterator[pa.Array]:
    """Yield the documents in `buffers` of whole lines, as Arrow columns."""
    text, is_last = joined(islice(buffers, _BUFFERS)), False
    if text.isspace():
        return
    top = list(islice(io.BytesIO(text), _TOP_LINES))
    above, separator, header = _find_header(file, top, column)
    place = header.index(find_column(header, column, str(file)))
    rows = _Rows(file, encoding, separator, header, place, done=sum(map(len, top[:above])))
    text = text[rows.done :]
    while not is_last:
        is_last = not (more := list(islice(buffers, _BUFFERS)))
        texts, size = rows.read(text or b"\n", is_last or len(text) > MAX_LINE_BYTES)
        text = joined([text[size:], *more])
        yield from filter(len, texts.chunks)


def _find_header(file: File, top: list[bytes], column: str) -> tuple[int, str, list[str]]:
    """Return the header's line number, separator and cells.

    It is the first line that names the column and has more filled cells than any above it, which are titles. If there
    is none, the widest line is returned, for the error to list.
    """
    separators = dict.fromkeys(("\t" if file.suffixes[0] == ".tsv" else ",") + _SEPARATORS)
    widest, most = (1, ",", list[str]()), 0
    for number, line in enumerate(top, 1):
        readings = sorted(((number, mark, _cells(line, mark)) for mark in separators), key=lambda each: -len(each[2]))
        for reading in readings:
            names = [cell.strip().casefold() for cell in reading[2]]
            if column.strip().casefold() in names and _filled(names) > most:
                return reading
        if (filled := _filled(readings[0][2])) > most:
            widest, most = readings[0] if most < 2 else widest, filled
    return widest


def _filled(cells: list[str]) -> int:
    """Count a line's filled cells. An empty first one counts too, since pandas writes that above its index."""
    return len([cell for cell in cells[1:] if cell.strip()]) + any(map(str.strip, cells))


def _cells(line: bytes, separator: str) -> list[str]:
    with suppress(pa.ArrowInvalid):  # The line is empty, or opens a quote.
        reading = pa.csv.ReadOptions(use_threads=False, block_size=len(line) + 1)
        return pa.csv.read_csv(pa.BufferReader(line), reading, pa.csv.ParseOptions(delimiter=separator)).column_names
    return []


@dataclass
class _Rows:
    """This reads the rows under a header, a stretch of lines at a time."""

    file: File
    encoding: str
    separator: str
    header: list[str]
    place: int  # The documents are in this column.
    done: int  # This many bytes have been read.

    def read(self, text: bytes, is_last: bool) -> tuple[pa.ChunkedArray, int]:
        """Return the documents of the whole rows in `text`, and how many bytes those rows have."""
        data = np.frombuffer(text, np.uint8)
        row_starts, strays = _find_rows(data, ord(self.separator), is_last)
        sizes, size = np.diff(row_starts), row_starts[-1]
        if self.separator == "\t":
            self._refuse_ambiguous(text, row_starts)
        elif len(strays):
            problem = 'broken CSV. A cell that starts with " must end with one, and a " inside it is written ""'
            raise self._error(strays[0], problem)
        if len(strays):  # No text holds a NUL, so one can hide each of these quotes from the parser.
            data = data.copy()
            data[strays] = 0
        rows = self._parse(pa.py_buffer(data[:size] if size else b"\n"), len(self.header), sizes.max(initial=0))
        for row in np.flatnonzero(rows["misfit"].to_numpy())[:1]:
            raise self._error(
                row_starts[:-1][sizes > 1][row],
                f"{rows['misfit'][row]} cells under a header of {len(self.header)}. Each row needs all its cells, and "
                f"text that holds {self.separator!r} or a line break needs double quotes around it",
            )
        self.done += size
        texts = rows["text"].drop_null()
        return pc.replace_substring(texts, "\0", '"') if len(strays) else texts, size

    def _parse(self, text: pa.Buffer, width: int, longest: int) -> pa.Table:
        """Parse rows as `_judge` describes them. Those of another `width` are set aside, and parsed by their own."""
        aside: dict[int, dict[int, str]] = defaultdict(dict)

        def set_aside(row: pa.csv.InvalidRow) -> str:
            aside[row.actual_columns][row.number - 1] = row.text
            return "skip"

        names = list(map(str, range(width)))
        table = pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(use_threads=False, block_size=max(longest + 1, _BLOCK_BYTES), column_names=names),
            pa.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=set_aside),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
        if not aside:
            return self._judge(table)
        others = [
            self._parse(pa.py_buffer("\n".join(own.values()).encode()), size, longest) for size, own in aside.items()
        ]
        numbers = list(chain(*aside.values()))
        order = np.append(np.delete(np.arange(len(table) + len(numbers)), numbers), numbers)
        return pa.concat_tables([self._judge(table), *others]).take(order.argsort())

    def _judge(self, table: pa.Table) -> pa.Table:
        """Return each row's `text`, which is null for a blank row, and its width as `misfit` if it doesn't fit.

        A row fits if it has a cell under each name, and nothing but blank cells past the header's end.
        """
        width, named = table.num_columns, max(at for at, name in enumerate(self.header) if name.strip())
        is_empty = np.array([pc.binary_length(column).to_numpy() == 0 for column in table.columns])
        is_filled = ~is_empty & ~np.array([pc.utf8_is_space(column).to_numpy() for column in table.columns])
        is_row = is_filled.any(0) | (is_empty[0] & (width == len(self.header) == 1))  # One column may hold "".
        is_misfit = is_row & ((width <= named) | is_filled[len(self.header) :].any(0))
        texts = table[min(self.place, width - 1)]
        return pa.table(
            {"text": texts if is_row.all() else pc.if_else(is_row, texts, None), "misfit": is_misfit * width}
        )

    def _refuse_ambiguous(self, text: bytes, row_starts: np.ndarray) -> None:
        """Refuse a row of several lines if each has the header's width, and so could be a row by itself."""
        lines_before = np.flatnonzero(np.frombuffer(text, np.uint8) == _BREAK).searchsorted(row_starts)
        for row in np.flatnonzero(np.diff(lines_before) > 1):
            lines = filter(bytes.strip, text[row_starts[row] : row_starts[row + 1]].split(b"\n"))
            if len(self.header) > 1 and all(line.count(b"\t") + 1 == len(self.header) for line in lines):
                problem = "a quote runs on into lines that could be rows too. Save the file with commas"
                raise self._error(row_starts[row], problem)

    def _error(self, offset: int, problem: str) -> InputError:
        """Return the error for the row at an `offset` in the present stretch. Only now are the lines counted."""
        line, left, buffers = 1, self.done + offset, read_buffers(self.file, encoding=self.encoding)
        while left > 0 and (buffer := next(buffers, b"")):
            line, left = line + buffer.count(b"\n", 0, left), left - len(buffer)
        return InputError(f"{self.file}, line {line}: {problem}.")


@helper
def _next_quote(data: np.ndarray, at: int) -> int:
    """Return the offset of the first quote from `at` on, or the size of `data`. It skips eight bytes at a time."""
    while at + 8 <= len(data):
        word = load(address_of(data) + at, np.int64(0)) ^ _QUOTE * _ONES
        if (word - _ONES) & ~word & -0x7F7F7F7F7F7F7F80:  # One of its bytes is zero.
            break
        at += 8
    while at < len(data) and data[at] != _QUOTE:
        at += 1
    return at


@kernel
def _find_rows(data: Bytes, separator: int, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the whole rows, as int64 [rows + 1], and of each quote that starts a cell but ends none.

    Unless the text `is_last`, a row with an open quote is not whole.
    """
    rows, strays, at = [0], [0] * 0, 0
    while at < len(data):
        if data[at] == _BREAK:
            rows.append(at + 1)
        elif data[at] == _QUOTE and (at == 0 or data[at - 1] == separator or data[at - 1] == _BREAK):
            end = _next_quote(data, at + 1)
            while end < len(data) and data[end + 1] == _QUOTE:
                end = _next_quote(data, end + 2)
            if end == len(data) and not is_last:
                break
            if end < len(data) and (data[end + 1] == separator or data[end + 1] == _BREAK):
                at = end
            else:
                strays.append(at)
        at += 1
    return np.array(rows), np.array(strays)
