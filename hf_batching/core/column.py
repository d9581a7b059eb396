"""This module gathers scattered rows of one Arrow column, whatever its number of chunks."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.ragged import Ragged, from_arrow, offsets_of
from hf_batching.kernels.jit import Longs, Longs2, helper, kernel
from hf_batching.kernels.memory import address_of, copy, load

_FEW_ROWS = 24  # Where a chunk gives fewer rows than this, reading them one by one is faster.


class Column:
    """A Column reads only the rows asked for, and reads lists of numbers in one compiled pass over its buffers.

    Arrow's `take` first joins all chunks, which reads a whole memory-mapped file. Each method takes `rows`, the rows'
    int64 positions in the column, of shape [rows].
    """

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.chunks = [chunk for chunk in column.chunks if len(chunk)]  # They keep the buffers alive.
        self.starts = offsets_of([len(chunk) for chunk in self.chunks])
        kind, widths = column.type, []
        while pa.types.is_list(kind) or pa.types.is_large_list(kind):
            widths.append(4 if pa.types.is_list(kind) else 8)
            kind = kind.value_type
        self.addresses = None
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self.dtype = pa.array([], kind).to_numpy().dtype
            self.widths = np.array([*widths, self.dtype.itemsize], np.int64)
            addresses = [_addresses(chunk, self.widths.tolist()) for chunk in self.chunks]
            if addresses and None not in addresses:
                self.addresses = np.array(addresses, np.int64)
        self.holds_ids = self.addresses is not None and len(widths) == 1 and kind in (pa.int32(), pa.int64())

    def padded(self, rows: np.ndarray, fill: int, multiple: int) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Return the ids as int64 [rows, width], their lengths as int64 [rows], and the least and the greatest id.

        The column must be one that `holds_ids`.
        """
        return _gather_padded(self.addresses, self.widths, self.starts, rows, fill, multiple)  # type: ignore[arg-type]

    def ragged(self, rows: np.ndarray) -> Ragged:
        if self.addresses is None:
            return from_arrow(pa.concat_arrays([chunk.slice(at, 1) for chunk, at in self._locate(rows)]))
        values, offsets = _gather(self.addresses, self.widths, self.starts, rows)
        return Ragged(values.view(self.dtype), tuple(offsets))

    def values(self, rows: np.ndarray) -> list[Any]:
        """Return the rows as Python values."""
        if len(rows) > _FEW_ROWS * len(self.chunks) or (len(rows) > _FEW_ROWS and rows[-1] - rows[0] == len(rows) - 1):
            order = np.argsort(rows)
            bounds, values = rows[order].searchsorted(self.starts), np.empty(len(rows), object)
            for chunk in np.flatnonzero(np.diff(bounds)).tolist():
                own = order[bounds[chunk] : bounds[chunk + 1]]
                values[own] = np.fromiter(self.chunks[chunk].take(rows[own] - self.starts[chunk]).to_pylist(), object)
            return values.tolist()
        return [chunk[at].as_py() for chunk, at in self._locate(rows)]

    def _locate(self, rows: np.ndarray) -> list[tuple[pa.Array, int]]:
        chunks = self.starts.searchsorted(rows, side="right") - 1
        places = zip(chunks.tolist(), (rows - self.starts[chunks]).tolist(), strict=True)
        return [(self.chunks[chunk], at) for chunk, at in places]


def _addresses(array: pa.Array, widths: list[int]) -> list[int] | None:
    """Return where each level's offsets start, and then where the values do, or None for a chunk with nulls."""
    found = []
    for width in widths:
        if array.null_count:
            return None
        buffer = array.buffers()[1]
        found.append(0 if buffer is None else buffer.address + array.offset * width)
        array = getattr(array, "values", None)
    return found


@helper
def _offset(address: int, width: int, index: int) -> int:
    if width == 4:
        return load(address + 4 * index, np.int32(0))
    return load(address + 8 * index, np.int64(0))


@helper
def _chunk_of(starts: np.ndarray, row: int) -> int:
    chunk, above = 0, len(starts) - 1
    while above - chunk > 1:
        middle = (chunk + above) // 2
        if starts[middle] <= row:
            chunk = middle
        else:
            above = middle
    return chunk


@kernel
def _gather_padded(
    addresses: Longs2, widths: Longs, starts: Longs, rows: Longs, fill: int, multiple: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    sources, lengths = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    longest = least = greatest = 0
    for i in range(len(rows)):
        chunk = _chunk_of(starts, rows[i])
        first = _offset(addresses[chunk, 0], widths[0], rows[i] - starts[chunk])
        lengths[i] = _offset(addresses[chunk, 0], widths[0], rows[i] - starts[chunk] + 1) - first
        sources[i], longest = addresses[chunk, 1] + first * widths[1], max(longest, lengths[i])
    matrix = np.empty((len(rows), longest + -longest % multiple), np.int64)
    for i in range(len(rows)):
        for at in range(lengths[i]):
            matrix[i, at] = value = _offset(sources[i], widths[1], at)
            least, greatest = min(least, value), max(greatest, value)
        for at in range(lengths[i], matrix.shape[1]):
            matrix[i, at] = fill
    return matrix, lengths, least, greatest


@kernel
def _gather(addresses: Longs2, widths: Longs, starts: Longs, rows: Longs) -> tuple[np.ndarray, list[Any]]:
    runs = np.empty((len(rows), 3), np.int64)  # It holds each row's chunk, and its range at the current level.
    for i in range(len(rows)):
        chunk = _chunk_of(starts, rows[i])
        runs[i, 0] = chunk
        runs[i, 1] = rows[i] - starts[chunk]
        runs[i, 2] = runs[i, 1] + 1
    count, levels = len(rows), []
    for level in range(len(widths) - 1):
        offsets = np.empty(count + 1, np.int64)
        offsets[0] = at = count = 0
        for i in range(len(rows)):
            if runs[i, 1] == runs[i, 2]:
                continue  # An empty child array may have no offsets to read.
            address = addresses[runs[i, 0], level]
            first = last = _offset(address, widths[level], runs[i, 1])
            for index in range(runs[i, 1], runs[i, 2]):
                last = _offset(address, widths[level], index + 1)
                at += 1
                offsets[at] = count + last - first
            count += last - first
            runs[i, 1], runs[i, 2] = first, last
        levels.append(offsets)
    width = widths[-1]
    values = np.empty(count * width, np.uint8)
    target = address_of(values)
    for i in range(len(rows)):
        size = (runs[i, 2] - runs[i, 1]) * width
        copy(target, addresses[runs[i, 0], -1] + runs[i, 1] * width, size)
        target += size
    return values, levels
