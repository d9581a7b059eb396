"""This module pads ragged rows into matrices. Offsets are int64, of shape [rows + 1]."""

import numpy as np

from hf_batching.errors import require_integer
from hf_batching.kernels.jit import Integers, Longs, Longs2, kernel

IGNORED = -100  # torch's losses ignore this label.


def check_multiple(pad_to_multiple_of: int | None) -> None:
    if pad_to_multiple_of is not None:
        require_integer("pad_to_multiple_of", pad_to_multiple_of, 1)


def padded_width(offsets: np.ndarray, multiple: int | None = None) -> int:
    """Return the length of the longest row, rounded up to a `multiple`."""
    longest = _longest(offsets)
    return longest + -longest % (multiple or 1)


@kernel
def _longest(offsets: Longs) -> int:
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
    return longest


def pad(values: np.ndarray, offsets: np.ndarray, fill: int, width: int | None = None) -> np.ndarray:
    """Return the rows of `values` as int64 [rows, width], filled on the right to `width` or to the longest row."""
    if values.dtype.kind != "i" or values.itemsize == 2:
        values = values.astype(np.int64)
    return _pad(values, offsets, fill, padded_width(offsets) if width is None else width)


@kernel
def attention_mask(lengths: Longs, width: int) -> np.ndarray:
    """Return int64 [rows, width], with ones up to each of the int64 `lengths` and zeros after."""
    mask = np.empty((len(lengths), width), np.int64)
    for row in range(len(mask)):
        mask[row, : lengths[row]] = 1
        mask[row, lengths[row] :] = 0
    return mask


@kernel
def are_labels(matrix: Longs2) -> bool:
    """Return whether the only negative number is the one that losses ignore."""
    wrong = 0
    for row in range(len(matrix)):
        for label in matrix[row]:
            wrong += (label < 0) & (label != IGNORED)
    return wrong == 0


@kernel
def _pad(values: Integers, offsets: Longs, fill: int, width: int) -> np.ndarray:
    matrix = np.empty((len(offsets) - 1, width), np.int64)
    for row in range(len(matrix)):
        source, target = values[offsets[row] : offsets[row + 1]][:width], matrix[row]
        for at in range(len(source)):
            target[at] = source[at]
        target[len(source) :] = fill
    return matrix
