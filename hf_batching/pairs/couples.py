"""Coupling blocks whose B halves could be exchanged unnoticed.

Blocks are coupled first, and only then does chance decide which couples exchange. So whatever the
matching does to a block, it does to true and false pairs alike.
"""

import numpy as np

from hf_batching.core.jit import Bytes, Ints, Longs, OutLongs, OutLongs2, Random, below, helper, kernel, permutation
from hf_batching.pairs.blocks import DOCUMENT, END, INSIDE, SENTENCE, SOURCE, SPLIT, START, WORD

_APART = 8  # Blocks between partners from the same text.
_TRIES = 24  # Offers looked at for one split, which keeps the time linear on repeated text.
_STAY = -1


def couple(
    ids: np.ndarray, edges: np.ndarray, blocks: np.ndarray, room: int, whole: bool, state: np.ndarray
) -> np.ndarray:
    """Couples of block numbers, in random order. With `whole` (sentences), it may move splits in `blocks`."""
    partners = np.full(len(blocks), -1, np.int64)
    order = permutation(state, len(blocks))
    sizes = np.bincount(blocks[:, SOURCE], blocks[:, END] - blocks[:, START])
    books = (sizes > sizes.sum() / 4).view(np.uint8)

    def match(move: int, same_end: bool = False, slack: int = 0, apart: int = _APART) -> int:
        free = order[partners[order] < 0]
        _match(ids, edges, blocks, books, free, partners, room, move, same_end, slack, apart, state)
        return int((partners >= 0).sum())

    coupled = match(_STAY, same_end=True)
    if whole:
        match(SENTENCE, same_end=True)
        match(SENTENCE)
        match(SENTENCE, slack=2 + room // 32)
        coupled = match(WORD)
    # In a very small pool, enough false pairs matter more than well hidden ones.
    for apart in (_APART, _APART // 2, 2, 1):
        if 2 * coupled < len(blocks):
            coupled = match(_STAY, slack=room, apart=apart)
        if 2 * coupled < len(blocks) and whole:
            coupled = match(INSIDE, apart=apart)
    firsts = np.flatnonzero(partners > np.arange(len(blocks)))
    firsts = firsts[permutation(state, len(firsts))]
    return np.stack([firsts, partners[firsts]], axis=1)


@helper
def _repeats(ids: np.ndarray, one: int, other: int, size: int) -> bool:
    same = 0
    while same < size and ids[one + same] == ids[other + same]:
        same += 1
    return same == size


@helper
def _can_exchange(ids: np.ndarray, blocks: np.ndarray, i: int, cut_i: int, j: int, cut_j: int, room: int) -> bool:
    a_i, a_j = cut_i - blocks[i, START], cut_j - blocks[j, START]
    b_i, b_j = blocks[i, END] - cut_i, blocks[j, END] - cut_j
    if a_i + b_j > room or a_j + b_i > room:
        return False
    # Where one A ends as the other does, or one B starts as the other does, the new pair may be true text.
    a, b = min(a_i, a_j), min(b_i, b_j)
    return not _repeats(ids, cut_i - a, cut_j - a, a) and not _repeats(ids, cut_i, cut_j, b)


@kernel
def _match(
    ids: Ints,
    edges: Bytes,
    blocks: OutLongs2,
    books: Bytes,
    free: Longs,
    partners: OutLongs,
    room: int,
    move: int,
    same_end: bool,
    slack: int,
    apart: int,
    state: Random,
) -> None:
    """One round. Each free block takes a waiting offer or leaves its own.

    A block offers its present split or, unless `move` is _STAY, every boundary of that kind. Offers match
    where their B halves start alike, end alike (if `same_end`) and are within `slack` of the same length.
    """
    capacity, longest = 0, 0
    for i in free:
        capacity += 1 if move == _STAY else blocks[i, END] - blocks[i, START]
        longest = max(longest, blocks[i, END] - blocks[i, START])
    heads = np.full((longest + 1, 6), -1, np.int64)
    offers = np.empty((capacity, 3), np.int64)  # Block, split, and the next offer in the list.
    count = 0
    for i in free:
        start, end = blocks[i, START], blocks[i, END]
        ending = 0 if not same_end else 2 if edges[end] == DOCUMENT else 1 if edges[end] == SENTENCE else 0
        inner = end - start - 1
        turn = blocks[i, SPLIT] - start - 1 if move != WORD else below(state, inner)
        own = count
        for step in range(1 if move == _STAY else inner):
            cut = start + 1 + (turn + step) % inner
            if move <= INSIDE or edges[cut] == move or (move == SENTENCE and cut == blocks[i, SPLIT]):
                offers[count, 0], offers[count, 1] = i, cut
                count += 1
        for trial in range((2 * slack + 1) * (count - own)):
            reach, cut = trial // (count - own), offers[own + trial % (count - own), 1]
            length = end - cut + (reach // 2 + 1 if reach % 2 else -(reach // 2))
            if not 0 < length <= longest:
                continue
            kind = 2 * ending + (edges[cut] == SENTENCE and move != INSIDE)
            while heads[length, kind] >= 0 and partners[offers[heads[length, kind], 0]] >= 0:
                heads[length, kind] = offers[heads[length, kind], 2]
            offer, tries = heads[length, kind], 0
            while offer >= 0 and tries < _TRIES and partners[i] < 0:
                j = offers[offer, 0]
                tries += 1
                distant = blocks[i, SOURCE] != blocks[j, SOURCE] or (
                    books[blocks[i, SOURCE]] != 0 and abs(i - j) >= apart
                )
                if partners[j] < 0 and distant and _can_exchange(ids, blocks, i, cut, j, offers[offer, 1], room):
                    partners[i], partners[j] = j, i
                    blocks[i, SPLIT], blocks[j, SPLIT] = cut, offers[offer, 1]
                offer = offers[offer, 2]
            if partners[i] >= 0:
                count = own
                break
        for offer in range(own, count):
            cut = offers[offer, 1]
            kind = 2 * ending + (edges[cut] == SENTENCE and move != INSIDE)
            offers[offer, 2], heads[end - cut, kind] = heads[end - cut, kind], offer
