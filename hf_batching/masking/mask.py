"""Masking is a pure function of the rows, a key for each, and a rate."""

from typing import NamedTuple

import numpy as np

from hf_batching.errors import InputError
from hf_batching.kernels.hashing import hashes
from hf_batching.kernels.jit import Bools, Ints, Longs, Random, below, kernel, random_state, uniform
from hf_batching.masking.choose import choose

USUAL_RATE = 0.15


class Masking(NamedTuple):
    """These are the settings of masking, except the rate. The defaults are BERT's."""

    flags: np.ndarray  # This is uint8 [vocabulary]: see tokenization/token_flags.py.
    ordinary: np.ndarray  # These int32 ids may stand in for a token.
    mask_id: int
    whole_words: bool = False
    span_length: float | None = None
    masked: float = 0.8  # This share of the chosen words or spans becomes the mask token.
    randomized: float = 0.1  # This share becomes ordinary tokens. The rest stay.


class Masked(NamedTuple):
    ids: np.ndarray  # The model is shown this int32 [tokens].
    places: np.ndarray  # This int32 [chosen] holds the chosen places among the ids.
    targets: np.ndarray  # This int32 [chosen] holds the ids that stood there.
    offsets: np.ndarray  # This int64 [rows + 1] holds the rows' offsets among the places.


def mask(
    ids: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
    rate: float,
    how: Masking,
    protected: np.ndarray | None = None,
) -> Masked:
    """Mask `ids`, int32 [tokens], whose rows have `offsets`, int64 [rows + 1], and 64-bit `keys` [rows].

    Like special tokens, those that are `protected`, bool [tokens], are never chosen.
    """
    candidates = ids if protected is None else np.where(protected, np.int32(how.mask_id), ids)
    states = keys.astype(np.uint64)
    choosing = float(rate), bool(how.whole_words), float(how.span_length or 0)
    places, bounds, leads = choose(candidates, offsets, how.flags, *choosing, states)
    if not len(places):
        raise InputError("The batch holds only special tokens, so its loss would be NaN. Drop empty texts.")
    shares = float(how.masked), float(how.randomized)
    return Masked(
        _corrupt(ids, places, bounds, leads, how.ordinary, how.mask_id, *shares, states), places, ids[places], bounds
    )


def keys_by_place(rows: int, *key: int) -> np.ndarray:
    """Return keys, uint64 [rows], under which even equal rows get masks of their own."""
    return random_state(*key) + np.arange(rows, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)


def keys_by_content(ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return keys, int64 [rows], under which a row gets the same mask in any batch."""
    return hashes(ids, offsets[:-1], offsets[1:])


@kernel
def _corrupt(
    ids: Ints,
    places: Ints,
    bounds: Longs,
    leads: Bools,
    ordinary: Ints,
    mask_id: int,
    masked: float,
    randomized: float,
    states: Random,
) -> np.ndarray:
    shown = np.empty(len(ids) + 1, np.int32)
    for at in range(len(ids)):
        shown[at] = ids[at]
    fate, spare = 0.0, np.uint64(len(ids))
    for row in range(len(states)):
        state = states[row : row + 1]
        for i in range(bounds[row], bounds[row + 1]):
            if leads[i]:  # A whole word or span has one fate, or some of its pieces would give the rest away.
                fate = uniform(state)
            place = np.uint64(places[i])
            # Each outcome is written, to the place or to a spare one, as a branch would mispredict.
            shown[place if fate < masked + randomized else spare] = ordinary[np.uint64(below(state, len(ordinary)))]
            shown[place if fate < masked else spare] = mask_id
    return shown[:-1]
