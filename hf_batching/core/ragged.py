"""This module holds ragged data as values plus offsets, and makes it from Arrow or from plain rows."""

from array import array as typed_array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Ragged(NamedTuple):
    """A Ragged holds nested lists of numbers.

    `values` has the shape [values]. `offsets` has one int64 array for each level, outermost first, of shape [lists + 1]
    and starting at 0. A null list is empty. A null number is 0, and is marked in `missing`, which is bool [values].
    """

    values: np.ndarray
    offsets: tuple[np.ndarray, ...]
    missing: np.ndarray | None = None

    def row_of(self, position: int, level: int | None = None) -> int:
        """Return the row that holds the value at `position`, or the list at `position` of `level`."""
        for offsets in reversed(self.offsets[:level]):
            position = int(np.searchsorted(offsets, position, side="right")) - 1
        return position


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the running sum of n lengths, from 0, as int64 [n + 1]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def lengths_of(column: Ragged) -> np.ndarray:
    """Return how many numbers each row has, however deep they lie, as int64 [rows]."""
    bounds = column.offsets[0] if column.offsets else np.arange(len(column.values) + 1)
    for offsets in column.offsets[1:]:
        bounds = offsets[bounds]
    return np.diff(bounds)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `counts[i]` consecutive numbers from each `starts[i]`, joined as int64 [sum of counts]."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(counts)


def list_offsets(lists: pa.Array) -> np.ndarray:
    """Return the offsets of Arrow lists as int64 [lists + 1], from 0, with a null list as empty."""
    lengths = pc.list_value_length(lists)
    return offsets_of((lengths.fill_null(0) if lengths.null_count else lengths).to_numpy())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def from_arrow(array: pa.Array) -> Ragged:
    """Convert an Arrow array of numbers, or of nested lists of them. Any other type is a TypeError."""
    offsets = []
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    while is_list(array.type):
        offsets.append(list_offsets(array))
        array = array.flatten()
    if pa.types.is_null(array.type) or pa.types.is_boolean(array.type):
        array = array.cast(pa.float64() if pa.types.is_null(array.type) else pa.int64())
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        raise TypeError(f"it holds {array.type} values")
    if array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return Ragged(array.fill_null(0).to_numpy(), tuple(offsets), missing)
    return Ragged(array.to_numpy(), tuple(offsets))


def from_rows(rows: Sequence[Any]) -> Ragged:
    """Convert rows that are each a number, a list, an array or a tensor."""
    if all(type(row) is list for row in rows):
        integers = typed_array("q")  # It is several times faster than Arrow's inference, and takes only integers.
        with suppress(TypeError):
            for row in rows:
                integers.fromlist(row)
            return Ragged(np.frombuffer(integers, np.int64), (offsets_of(list(map(len, rows))),))
    elif all(hasattr(row, "ndim") for row in rows):
        arrays = [np.asarray(row) for row in rows]
        if all(array.ndim == arrays[0].ndim and array.dtype.kind in "iuf" for array in arrays):
            shapes = np.array([array.shape for array in arrays], np.int64)
            counts = np.ones(len(arrays), np.int64)
            offsets = []
            for lengths in shapes.T:
                offsets.append(offsets_of(np.repeat(lengths, counts)))
                counts = counts * lengths
            filled = [array.ravel() for array in arrays if array.size]  # `np.array([])` is float.
            return Ragged(np.concatenate(filled) if filled else np.empty(0, np.int64), tuple(offsets))
    return from_arrow(pa.array([plain(row) for row in rows]))


def plain(value: Any) -> Any:
    """Return `value` with its arrays and tensors as Python lists and numbers."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "tolist"):
        return [plain(member) for member in value]
    return value


def to_arrow(values: np.ndarray | pa.Array, *offsets: np.ndarray) -> pa.Array:
    """Return nested Arrow lists over `values`, without copying them. Offsets go outermost first."""
    array = values if isinstance(values, pa.Array) else pa.array(values)
    for level in reversed(offsets):
        array = pa.ListArray.from_arrays(pa.array(level, pa.int32()), array)
    return array
