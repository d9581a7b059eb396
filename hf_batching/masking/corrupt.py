"""Corrupting the chosen tokens, and noting what they were."""

import numpy as np

from hf_batching.core.jit import Bools, Ints, Random, below, kernel, uniform
from hf_batching.core.padding import IGNORED


@kernel
def corrupt(
    ids: Ints, places: Ints, leads: Bools, ordinary: Ints, mask: int, masked: float, randomized: float, state: Random
) -> tuple[np.ndarray, np.ndarray]:
    """The ids that the model is shown, and the labels, both as long as `ids`.

    Of the chosen words, the share `masked` become `mask`, the share `randomized` `ordinary` tokens, and the rest stay.
    """
    shown, labels = np.empty(len(ids) + 1, np.int32), np.full(len(ids), IGNORED, np.int32)
    for at in range(len(ids)):
        shown[at] = ids[at]
    fate, spare = 0.0, np.uint64(len(ids))
    for i in range(len(places)):
        if leads[i]:  # One fate for a whole word, or some of its pieces would give the rest away.
            fate = uniform(state)
        place = np.uint64(places[i])
        labels[place] = ids[place]
        # Each outcome is written, to the place or to a spare one, as a branch would mispredict.
        shown[place if fate < masked + randomized else spare] = ordinary[np.uint64(below(state, len(ordinary)))]
        shown[place if fate < masked else spare] = mask
    return shown[:-1], labels
