"""This module stacks tensors of any rank, for graph features of the user's own."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any, cast

import numpy as np
import torch

from hf_batching.errors import InputError

Array = torch.Tensor | np.ndarray | Sequence[Any]

_WIDE = {torch.uint16, torch.uint32, torch.uint64}  # torch can't compute with these.
_SMALL = 512  # A row of up to this many numbers is small.


def pad_stack(arrays: Iterable[Array], *, fill: float = 0, shift: int = 0) -> torch.Tensor:
    """Pad every axis of some rows to the longest, and stack them.

    Args:
        arrays: Tensors, arrays or nested lists, all with the same number of axes.
        fill: The value of the padding.
        shift: A number that is added to every real value, and not to the padding.

    Returns:
        A tensor with the rows as a new first axis. Its dtype is the rows', widened where `fill` or `shift` needs it.

    >>> pad_stack([[[0, 1]], [[2], [3]]], shift=1).tolist()
    [[[1, 2], [0, 0]], [[3, 0], [4, 0]]]
    """
    arrays = list(arrays)
    if not arrays:
        raise InputError("There is nothing to stack.")
    if (joined := _joined(arrays)) is not None:
        return _spread(
            joined, [len(array) if type(array) is list else array.shape[0] for array in cast(Any, arrays)], fill, shift
        )
    # NumPy arrays are copied, since torch takes neither read-only nor reversed ones.
    tensors = [torch.as_tensor(array.copy() if isinstance(array, np.ndarray) else array) for array in arrays]
    filled = [tensor for tensor in tensors if tensor.numel()] or tensors  # `[]` has no rank or dtype of its own.
    rank = max(tensor.dim() for tensor in filled)
    for row, tensor in enumerate(tensors):
        if tensor.dim() != rank and tensor.numel():
            raise InputError(f"Row {row} has the shape {list(tensor.shape)}, but others have {rank} axes.")
    dtype = _dtype({tensor.dtype for tensor in filled}, fill, shift)
    shape = map(max, zip(*(tensor.shape for tensor in tensors if tensor.dim() == rank), strict=True))
    stack = torch.full((len(tensors), *shape), fill, dtype=dtype, device=filled[0].device)
    for row, tensor in enumerate(tensors):
        if tensor.numel():
            stack[row][tuple(map(slice, tensor.shape))] = tensor.to(dtype) + shift if shift else tensor
    return stack


def _dtype(given: set[torch.dtype], fill: float, shift: int) -> torch.dtype:
    dtype = reduce(torch.promote_types, (torch.int64 if each in _WIDE else each for each in given))
    if not dtype.is_floating_point and not float(fill).is_integer():
        return torch.get_default_dtype()
    return torch.promote_types(dtype, torch.int64) if shift or fill not in (0, 1) else dtype  # Either could overflow.


def _joined(arrays: list[Any]) -> torch.Tensor | None:
    """Join small rows of one kind that differ only in length, or return None. Copying each would cost more."""
    first = arrays[0]
    if len(set(map(type, arrays))) > 1:
        return None
    if type(first) is list:
        flat = list(chain.from_iterable(arrays))
        return torch.from_numpy(np.array(flat, np.int64)) if set(map(type, flat)) == {int} else None
    if (
        not getattr(first, "ndim", 0)
        or not 0 < math.prod(first.shape) <= _SMALL
        or len({each.dtype for each in arrays}) > 1
    ):
        return None
    with suppress(RuntimeError, ValueError):  # They differ in another axis, or in their device.
        return torch.cat(arrays) if isinstance(first, torch.Tensor) else torch.from_numpy(np.concatenate(arrays))
    return None


def _spread(joined: torch.Tensor, lengths: list[int], fill: float, shift: int) -> torch.Tensor:
    longest, joined = max(lengths), joined.to(_dtype({joined.dtype}, fill, shift))
    places = torch.from_numpy(np.flatnonzero(np.arange(longest) < np.array(lengths)[:, None])).to(joined.device)
    stack = joined.new_full((len(lengths) * longest, *joined.shape[1:]), fill)
    return stack.index_copy_(0, places, joined + shift if shift else joined).view(
        len(lengths), longest, *joined.shape[1:]
    )


def pad_attention_bias(biases: Iterable[Array]) -> torch.Tensor:
    """Pad square attention biases to one size, and stack them.

    Args:
        biases: Square tensors, arrays or nested lists.

    Returns:
        A float tensor of shape [rows, size, size]. Padded columns are -inf, and padded rows are 0 in the real columns,
        so that no softmax is NaN.

    >>> pad_attention_bias([torch.ones(1, 1), torch.ones(2, 2)])[0].tolist()
    [[1.0, -inf], [0.0, -inf]]
    """
    biases = list(biases)
    for row, bias in enumerate(biases):
        if len(shape := np.shape(bias)) != 2 or shape[0] != shape[1]:
            raise InputError(f"Row {row} has the shape {list(shape)}, but an attention bias is square.")
    stack = pad_stack(biases, fill=-torch.inf)
    for row, size in enumerate(map(len, biases)):
        stack[row, size:, :size] = 0
    return stack
