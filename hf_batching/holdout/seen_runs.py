"""This module finds the held-out tokens that lie in a long run of tokens that the training rows also have.

A model learns a signature or a disclaimer by heart, so its loss there says nothing about new text. The held-out runs
are indexed, and the training rows are read once, a table at a time.
"""

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_batching.core.ragged import Ragged, from_arrow, ranges
from hf_batching.corpus.tables import StoredTables
from hf_batching.holdout.near_duplicates import Index
from hf_batching.kernels.hashing import hashes

RUN_TOKENS = 12  # Ordinary prose shares under 1% of its tokens in runs this long, and 1 to 6% in runs of 8.


def find_seen_tokens(held_out: Ragged, training: Dataset, is_special: np.ndarray) -> np.ndarray:
    """Mark the `held_out` ids that lie in a run of RUN_TOKENS that a training row has too, as bool [ids].

    `is_special` is bool [vocabulary]. Special tokens are skipped, so a run continues from one half of a pair into the
    other.
    """
    keys, starts, places = _runs(held_out, is_special)
    index = Index(keys)
    counts = index.count(_runs(ids_of(table), is_special)[0] for table in StoredTables(training, ["input_ids"]))
    seen_starts = starts[counts[index.ngrams.searchsorted(keys)] > 0]
    is_seen = np.zeros(len(held_out.values), bool)
    for step in range(RUN_TOKENS):
        is_seen[places[seen_starts + step]] = True
    return is_seen


def ids_of(rows: pa.Table) -> Ragged:
    return from_arrow(rows["input_ids"].combine_chunks())


def _runs(rows: Ragged, is_special: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each run's 62-bit hash, its start among the ordinary tokens, and those tokens' places among the ids."""
    places = np.flatnonzero(~is_special.take(rows.values, mode="clip"))
    bounds = places.searchsorted(rows.offsets[0])
    starts = ranges(bounds[:-1], np.maximum(np.diff(bounds) - RUN_TOKENS + 1, 0))
    keys = hashes(rows.values[places].astype(np.int32, copy=False), starts, starts + RUN_TOKENS)
    return keys & 2**62 - 1, starts, places
