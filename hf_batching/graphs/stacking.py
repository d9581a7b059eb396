"""Stacking tensors of any rank, for graph features of the user's own."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import torch

from hf_batching.core.errors import InputError


def pad_stack(arrays: Iterable[Any], *, fill: float = 0, shift: int = 0) -> torch.Tensor:
    """Add `shift` to each of some tensors, arrays or lists, pad every axis to the longest with `fill`, and stack.

    >>> pad_stack([[[0, 1]], [[2], [3]]], shift=1).tolist()
    [[[1, 2], [0, 0]], [[3, 0], [4, 0]]]
    """
    # NumPy arrays are copied, since torch takes neither read-only nor reversed ones.
    tensors = [torch.as_tensor(array.copy() if isinstance(array, np.ndarray) else array) for array in arrays]
    if not tensors:
        raise InputError("There is nothing to stack.")
    filled = [tensor for tensor in tensors if tensor.numel()] or tensors  # `[]` has no rank or dtype of its own.
    rank = max(tensor.dim() for tensor in filled)
    for row, tensor in enumerate(tensors):
        if tensor.dim() != rank and tensor.numel():
            raise InputError(f"Row {row} has the shape {list(tensor.shape)}, but others have {rank} axes.")
    wide = {torch.uint16, torch.uint32, torch.uint64}  # torch can't compute with these.
    dtype = reduce(torch.promote_types, (torch.int64 if tensor.dtype in wide else tensor.dtype for tensor in filled))
    if not dtype.is_floating_point and not float(fill).is_integer():
        dtype = torch.get_default_dtype()
    elif shift or fill not in (0, 1):  # Either could overflow a narrow integer.
        dtype = torch.promote_types(dtype, torch.int64)
    shape = map(max, zip(*(tensor.shape for tensor in tensors if tensor.dim() == rank), strict=True))
    stack = torch.full((len(tensors), *shape), fill, dtype=dtype, device=filled[0].device)
    for row, tensor in enumerate(tensors):
        if tensor.numel():
            stack[row][tuple(map(slice, tensor.shape))] = tensor.to(dtype) + shift if shift else tensor
    return stack


def pad_attention_bias(biases: Iterable[Any]) -> torch.Tensor:
    """Stack square biases. Padded columns are -inf, and padded rows 0 in the real columns, so no softmax is NaN.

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
