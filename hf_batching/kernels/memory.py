"""This module lets kernels read and copy memory by its address."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hf_batching.kernels.jit import helper


@intrinsic
def load(context: Any, address: Any, like: Any) -> Any:
    """Return the number of the type of `like` that lies at an address, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return like(types.int64, like), generate


@intrinsic
def copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@helper
def address_of(array: np.ndarray) -> int:
    """Return where an array's values start. The caller must keep the array alive."""
    return np.int64(array.ctypes.data)  # type: ignore[return-value]
