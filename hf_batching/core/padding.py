"""Padding ragged rows into tensors."""

import numpy as np

from hf_batching.core.errors import require_integer

IGNORED = -100  # The label that torch's losses pass over.


def check_multiple(pad_to_multiple_of: int | None) -> None:
    if pad_to_multiple_of is not None:
        require_integer("pad_to_multiple_of", pad_to_multiple_of, 1)


def padded_width(offsets: np.ndarray, multiple: int | None = None) -> int:
    longest = int((offsets[1:] - offsets[:-1]).max(initial=0))
    return longest + -longest % (multiple or 1)


def pad(values: np.ndarray, offsets: np.ndarray, fill: int, width: int | None = None) -> np.ndarray:
    """Rows of `values` as an int64 matrix, filled on the right to `width` or to the longest row."""
    width = padded_width(offsets) if width is None else width
    matrix = np.full((len(offsets) - 1, width), fill, np.int64)
    matrix[np.arange(width) < np.diff(offsets)[:, None]] = values
    return matrix
