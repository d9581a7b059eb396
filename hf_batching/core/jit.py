"""The one Numba wrapper, and the random numbers that kernels draw.

Kernels check no bounds, so callers validate first. None is parallel: Numba's threads kill forked
DataLoader workers.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba import types

F = TypeVar("F", bound=Callable[..., Any])


def _array(dtype: Any, rank: int = 1, *, readonly: bool = False) -> Any:
    return types.Array(dtype, rank, "C", readonly=readonly)


# Inputs are declared read-only, so that Arrow's buffers and NumPy's share one compiled signature.
Bytes = Annotated[np.ndarray, _array(types.uint8, readonly=True)]
Ints = Annotated[np.ndarray, _array(types.int32, readonly=True)]
Longs = Annotated[np.ndarray, _array(types.int64, readonly=True)]
Longs2 = Annotated[np.ndarray, _array(types.int64, 2, readonly=True)]
OutBytes = Annotated[np.ndarray, _array(types.uint8)]
OutInts = Annotated[np.ndarray, _array(types.int32)]
OutLongs = Annotated[np.ndarray, _array(types.int64)]
OutLongs2 = Annotated[np.ndarray, _array(types.int64, 2)]
OutFloats = Annotated[np.ndarray, _array(types.float32)]
Random = Annotated[np.ndarray, _array(types.uint64)]

# With Python's error model a division may raise, and Numba then counts references to arrays in the inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def kernel(function: F) -> F:
    """Compile `function` at import for its annotated types, so that forked workers inherit it."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no folder in which it may write its cache.
        compiled = numba.njit(**_OPTIONS)(function)
    compiled.compile(signature)
    compiled.disable_compile()
    return cast(F, compiled)


def helper(function: F) -> F:
    """Mark a function that only kernels call."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))


def random_state(*keys: int) -> np.ndarray:
    """A generator state for `draw`. NumPy's generators may change between releases; SplitMix64 won't."""
    state = 0
    for key in keys:
        state = (state + int(key) + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return np.array([state], np.uint64)


@helper
def draw(state: np.ndarray) -> int:
    """31 random bits."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z >> np.uint64(33))  # type: ignore[return-value]


@helper
def below(state: np.ndarray, bound: int) -> int:
    return (draw(state) * bound) >> 31


@helper
def uniform(state: np.ndarray) -> float:
    return draw(state) / 2147483648.0


@kernel
def permutation(state: Random, size: int) -> np.ndarray:
    order = np.empty(size, np.int64)
    for i in range(size):
        j = below(state, i + 1)
        order[i] = order[j]
        order[j] = i
    return order
