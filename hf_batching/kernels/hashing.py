"""This module hashes runs of token ids."""

import numpy as np

from hf_batching.kernels.jit import FNV_PRIME, Ints, Longs, helper, kernel


@helper
def hash_of(ids: np.ndarray) -> int:
    key = 1
    for token in ids:
        key = (key ^ token) * FNV_PRIME
    return key


@kernel
def hashes(ids: Ints, starts: Longs, ends: Longs) -> np.ndarray:
    """Return the int64 hash [runs] of each run `ids[start:end]`. `ids` is int32, and the bounds are int64 [runs]."""
    keys = np.empty(len(starts), np.int64)
    for i in range(len(keys)):
        keys[i] = hash_of(ids[starts[i] : ends[i]])
    return keys
