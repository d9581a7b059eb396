"""Hashes of runs of ids."""

import numpy as np

from hf_batching.core.jit import FNV_PRIME, Ints, Longs, kernel


@kernel
def hashes(ids: Ints, starts: Longs, ends: Longs) -> np.ndarray:
    keys = np.empty(len(starts), np.int64)
    for i in range(len(keys)):
        key = 1
        for token in ids[starts[i] : ends[i]]:
            key = (key ^ token) * FNV_PRIME
        keys[i] = key
    return keys
