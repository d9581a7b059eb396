"""This module moves middles until halves of (a, b) tokens come as often as halves of (b, a).

Only then do the lengths of a pair say nothing of whether its halves were swapped. Most passages have several sentence
ends to choose from, and halves.py evens the lengths out with those. But where documents are a short sentence and a
long one, or are copies, there is no choice. So like passages are counted, and of those in excess, half get the mirror
image of their middle, which is at a word. Passages are alike in three senses, from the narrowest: copies, passages
with the same lengths, and passages with lengths of the same classes.
"""

import numpy as np

from hf_batching.kernels.hashing import hashes
from hf_batching.kernels.jit import Bytes, Ints, Longs, OutLongs2, Random, below, helper, kernel, permutation
from hf_batching.objectives.halves import CLASSES_AN_OCTAVE, END, MIDDLE, START
from hf_batching.objectives.tokens import SENTENCE, WORD

_ROUNDS = 8
_TRIES = 8
_CHANCE = 2  # Among equal lengths, an excess of this many standard deviations is put down to chance.


def balance(ids: np.ndarray, breaks: np.ndarray, passages: np.ndarray, state: np.ndarray) -> None:
    """Move middles in `passages`, int64 [passages, 4], in place. `breaks` is uint8 [tokens + 1]."""
    texts = hashes(ids, passages[:, START].copy(), passages[:, END].copy())
    for _ in range(_ROUNDS):
        moves = 0
        for level in range(3):
            a, b = passages[:, MIDDLE] - passages[:, START], passages[:, END] - passages[:, MIDDLE]
            lengths, signs = np.stack([np.minimum(a, b), np.maximum(a, b)]), np.sign(a - b)
            exact, coarse = [2**32, 1] @ lengths, [2**32, 1] @ size_classes(lengths)
            kinds, chance = [(texts + lengths[0], 0), (exact, _CHANCE), (coarse, 0)][level]
            # Those that have no sentence end to lose move first, and then those whose very lengths are in excess.
            cost = 2 * (breaks[passages[:, MIDDLE]] >= SENTENCE) + (_excess(exact, signs)[0] <= 0)
            order = permutation(state, len(passages))
            order = order[np.argsort(cost[order], kind="stable")]
            moving = order[_half_of_excess(kinds[order], signs[order], chance)]
            if len(moving):
                _mirror(ids, breaks, passages, moving, state)
                moves += len(moving)
        if not moves:
            return


def size_classes(lengths: np.ndarray) -> np.ndarray:
    return (CLASSES_AN_OCTAVE * np.log2(lengths)).astype(np.int64)


def _excess(kinds: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each passage, the lead of those that lean its way within its kind, and the kind's size."""
    which = np.unique(kinds, return_inverse=True)[1]
    return np.bincount(which, signs)[which] * signs, np.bincount(which)[which]


def _half_of_excess(kinds: np.ndarray, signs: np.ndarray, chance: float) -> np.ndarray:
    """Return the places of the first passages of each kind whose mirror images would even it out."""
    excess, sizes = _excess(kinds, signs)
    places = np.flatnonzero(excess > chance * np.sqrt(sizes))
    places = places[np.argsort(kinds[places], kind="stable")]
    ranks = np.arange(len(places)) - kinds[places].searchsorted(kinds[places])
    return places[ranks < excess[places] // 2]


@helper
def swap_changes(ids: np.ndarray, start: int, middle: int, end: int) -> bool:
    """Return whether swapping the halves changes the text. Where it doesn't, the label must stay 0."""
    at, size = 0, end - start
    while at < size and ids[start + at] == ids[start + (middle - start + at) % size]:
        at += 1
    return at < size


@kernel
def _mirror(ids: Ints, breaks: Bytes, passages: OutLongs2, moving: Longs, state: Random) -> None:
    """Where a middle's mirror image is inside a word, take at random a middle that is at a word both ways."""
    for number in moving:
        start, end = passages[number, START], passages[number, END]
        inner, middle = end - start - 1, start + end - passages[number, MIDDLE]
        candidates, count = np.empty(inner, np.int64), 0
        for cut in range(start + 1, end):
            if breaks[cut] >= WORD and breaks[start + end - cut] >= WORD:
                candidates[count] = cut
                count += 1
        for _ in range(_TRIES):  # In one sentence many times over, some swaps would change nothing.
            if (breaks[middle] >= WORD or not count) and swap_changes(ids, start, middle, end):
                break
            middle = candidates[below(state, count)] if count else start + 1 + below(state, inner)
        passages[number, MIDDLE] = middle
