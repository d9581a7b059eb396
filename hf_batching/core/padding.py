"""Padding ragged rows into matrices."""

import numpy as np

from hf_batching.errors import require_integer
from hf_batching.kernels.jit import Integers, Longs, Longs2, kernel

IGNORED = -100  # The label that torch's losses pass over.


def check_multiple(pad_to_multiple_of: int | None) -> None:
    if pad_to_multiple_of is not None:
        require_integer("pad_to_multiple_of", pad_to_multiple_of, 1)


def padded_width(offsets: np.ndarray, multiple: int | None = None) -> int:
    longest = _longest(offsets)
    return longest + -longest % (multiple or 1)


@kernel
def _longest(offsets: Longs) -> int:
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
    return longest


def pad(values: np.ndarray, offsets: np.ndarray, fill: int, width: int | None = None) -> np.ndarray:
    """Rows of `values` as an int64 matrix, filled on the right to `width` or to the longest row."""
    if values.dtype.kind != "i" or values.itemsize == 2:
        values = values.astype(np.int64)
    return _pad(values, offsets, fill, padded_width(offsets) if width is None else width)


@kernel
def attention_mask(lengths: Longs, width: int) -> np.ndarray:
    mask = np.empty((len(lengths), width), np.int64)
    for row in range(len(mask)):
        mask[row, : lengths[row]] = 1
        mask[row, lengths[row] :] = 0
    return mask


@kernel
def are_labels(matrix: Longs2) -> bool:
    """Whether the only negative number is the one that losses pass over."""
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
