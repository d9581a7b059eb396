"""The order in which rows were last collated, since Trainer may predict in another order and doesn't say.

A table holds, under a hash of each row's ids, the hash of the row that came before it. Its memory is shared with
forked DataLoader workers, and their notes need no order among themselves.
"""

import mmap
import os
from itertools import pairwise

import numpy as np
from torch.utils.data import get_worker_info

from hf_batching.kernels.hashing import hash_of
from hf_batching.kernels.jit import Longs, Longs2, OutLongs2, kernel

_SLOTS = 1 << 16  # A later row may take an earlier one's slot. Those that are left are enough to tell.
_NOTES = np.frombuffer(mmap.mmap(-1, 16 * (_SLOTS + 1)), np.int64).reshape(-1, 2)  # The last holds the latest hash.


def note_order(ids: np.ndarray, lengths: np.ndarray) -> None:
    """Of one padded batch. A lone row follows the batch before it, unless several processes take turns."""
    worker = get_worker_info()
    is_alone = (worker is None or worker.num_workers == 1) and os.environ.get("WORLD_SIZE", "1") == "1"
    _note(ids, lengths, is_alone and len(ids) == 1, _NOTES)


def were_reordered(keys: np.ndarray) -> bool:
    """Whether most of the rows with these hashes last came after another of them than the one that stands there."""
    noted, before = _NOTES[keys & (_SLOTS - 1)].T
    is_known = (noted == keys) & (before != keys) & np.isin(before, keys)
    neighbours = set(pairwise(keys.tolist()))
    found = set(zip(before[is_known].tolist(), keys[is_known].tolist(), strict=True))
    return len(found - neighbours) > len(found) / 2


@kernel
def _note(ids: Longs2, lengths: Longs, goes_on: bool, notes: OutLongs2) -> None:
    before = notes[_SLOTS, 0] if goes_on else 0
    for row in range(len(ids)):
        key = hash_of(ids[row, : lengths[row]])
        notes[key & (_SLOTS - 1), 0], notes[key & (_SLOTS - 1), 1] = key, before
        before = key
    notes[_SLOTS, 0] = before
