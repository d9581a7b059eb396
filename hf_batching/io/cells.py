"""This module cuts lines of text into cells, for the formats that have no quoting."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TAB, _BREAK, _SPACE = b"\t\n "


def between(text: bytes, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Return the strings between byte offsets. Those ascend, and the strings don't overlap."""
    offsets = np.zeros(2 * len(starts) + 1, np.int64)
    offsets[1::2], offsets[2::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    with_gaps = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    return pc.take(with_gaps, np.arange(1, len(offsets), 2), boundscheck=False)


class Cells:
    """A Cells holds where each line and cell of a text lies, and copies only the cells that are asked for.

    The text ends with a line break. Cells end at each tab or, unless `at_tabs`, at each run of spaces and tabs. Where a
    method takes `lines`, those are ascending line numbers from 0, as int64.
    """

    def __init__(self, text: bytes, at_tabs: bool) -> None:
        self.text, self.data = text, np.frombuffer(text, np.uint8)
        is_break = self.data == _BREAK
        self.line_ends = np.flatnonzero(is_break)
        self.line_starts = np.append(0, self.line_ends[:-1] + 1)
        if at_tabs:
            self.ends = np.flatnonzero(is_break | (self.data == _TAB))
            self.starts = np.append(0, self.ends[:-1] + 1)
        else:
            edges = np.flatnonzero(np.diff(is_break | (self.data == _TAB) | (self.data == _SPACE), prepend=True))
            self.starts, self.ends = edges[::2], edges[1::2]
        self.firsts = self.starts.searchsorted(self.line_starts)  # This is the number of each line's first cell.
        self.counts = np.diff(self.firsts, append=len(self.starts))

        # These two leave out the spaces and tabs at a line's end, so a blank line has the width 0.
        self.filled_ends, self.widths = self.line_ends.copy(), self.counts.copy()
        padded = np.flatnonzero(self.data[self.line_ends - 1] <= _SPACE)
        trimmed = pc.ascii_rtrim(between(text, self.line_starts[padded], self.line_ends[padded]), " \t")
        self.filled_ends[padded] = self.line_starts[padded] + pc.binary_length(trimmed).to_numpy()
        self.widths[padded] = self.starts.searchsorted(self.filled_ends[padded]) - self.firsts[padded]

    def widths_under(self, names: int) -> np.ndarray:
        """Return the widths under a header of so many `names`, where empty cells at a line's end count too."""
        return np.where((self.widths > 1) & (self.widths < names) & (self.counts >= names), names, self.widths)

    def whole(self, lines: np.ndarray) -> pa.Array:
        """Return the text of the `lines`, without the spaces and tabs at their ends."""
        return between(self.text, self.line_starts[lines], self.filled_ends[lines])

    def spans(self, lines: np.ndarray, column: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where a cell of each of the `lines` starts and ends. Each line must have that column."""
        cells = self.firsts[lines] + column
        return self.starts[cells], self.ends[cells]

    def row(self, line: int) -> list[str]:
        """Return one line's cells as written."""
        cells = range(self.firsts[line], self.firsts[line] + self.counts[line])
        return [self.text[self.starts[cell] : self.ends[cell]].decode(errors="replace") for cell in cells]
