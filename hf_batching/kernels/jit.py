"""This module holds the one Numba wrapper, and the random numbers that kernels draw.

Kernels check no bounds, so callers validate first. None is parallel: Numba's threads kill forked
DataLoader workers.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])


def _array(dtype: Any, rank: int = 1, *, readonly: bool = False) -> Any:
    return types.Array(dtype, rank, "C", readonly=readonly)


# Inputs are declared read-only, so that Arrow's buffers and NumPy's share one compiled signature.
Bytes = Annotated[np.ndarray, _array(types.uint8, readonly=True)]
Bools = Annotated[np.ndarray, _array(types.boolean, readonly=True)]
Ints = Annotated[np.ndarray, _array(types.int32, readonly=True)]
Longs = Annotated[np.ndarray, _array(types.int64, readonly=True)]
Longs2 = Annotated[np.ndarray, _array(types.int64, 2, readonly=True)]
Doubles = Annotated[np.ndarray, _array(types.float64, readonly=True)]
Integers = Annotated[np.ndarray, *(_array(kind, readonly=True) for kind in (types.int8, types.int32, types.int64))]
OutBytes = Annotated[np.ndarray, _array(types.uint8)]
OutInts = Annotated[np.ndarray, _array(types.int32)]
OutLongs = Annotated[np.ndarray, _array(types.int64)]
OutLongs2 = Annotated[np.ndarray, _array(types.int64, 2)]
OutFloats = Annotated[np.ndarray, _array(types.float32)]
Random = Annotated[np.ndarray, _array(types.uint64)]

FNV_PRIME = 0x100000001B3  # Kernels hash a run of values with it.
GOLDEN = -0x61C8864680B583EB  # Multiplying by 2**64 over the golden ratio spreads keys over a table's slots.

# With Python's error model a division may raise, and Numba then counts references to arrays in the inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (hf_batching\.\w+\.[\w.]+) import", re.MULTILINE)
_COLLATING = tuple(f"hf_batching.{package}." for package in ("kernels", "core", "masking", "graphs", "vocab", "fields"))
_for_collators: list[Callable[[], Any]] = []
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def kernel(function: F) -> F:
    """Compile `function` for its annotated types, or load it from the cache, when it is first called."""

    @cache
    def compiled() -> Any:
        return _compile(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    if function.__module__.startswith(_COLLATING):
        _for_collators.append(compiled)
    return cast(F, call)


def _compile(function: Any) -> Any:
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    choices = [[_SCALARS[hint]] if hint in _SCALARS else hint.__metadata__ for hint in hints.values()]
    # Numba's cache watches only the kernel's own file, but names its entries after the function.
    function.__qualname__ = f"{function.__name__}_{_stamp(function.__module__)}"
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no folder in which it may write its cache.
        compiled = numba.njit(**_OPTIONS)(function)
    with event.install_listener("numba:compile", _Notice()):
        for signature in product(*choices):
            with suppress(OSError):  # It is compiled, and only its cache could not be written.
                compiled.compile(signature)
    compiled.disable_compile()
    return compiled


class _Notice(event.Listener):
    is_given = False

    def on_start(self, _: Any) -> None:
        if not _Notice.is_given:
            _Notice.is_given = True
            print("hf_batching is compiling its loops. Later runs load them from a cache.", file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass


@cache
def load_kernels_before_fork() -> None:
    """Have the collators' kernels loaded before each fork.

    Collators call this. A DataLoader forks again in each epoch, and its workers would load the kernels each time.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lambda: [compiled() for compiled in _for_collators])


@cache
def _stamp(module: str) -> str:
    """Hash all that is compiled into a module's kernels: its source, and that of our modules which it imports."""
    source = _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    imported = [_stamp(name.decode()) for name in _IMPORT.findall(source)]
    return hashlib.sha256(source + repr((imported, numba.config.BOUNDSCHECK)).encode()).hexdigest()[:12]


def helper(function: F) -> F:
    """Mark a function that only kernels call."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def random_state(*keys: int) -> np.ndarray:
    """Return a state, uint64 [1], for `draw`. NumPy's generators may change between releases; SplitMix64 won't."""
    state = 0
    for key in keys:
        state = (state + int(key) + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return np.array([state], np.uint64)


@helper
def draw(state: np.ndarray) -> int:
    """Return 31 random bits, and advance the state."""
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
    """Return the numbers below `size` in random order, as int64 [size]."""
    order = np.empty(size, np.int64)
    for i in range(size):
        j = below(state, i + 1)
        order[i] = order[j]
        order[j] = i
    return order
