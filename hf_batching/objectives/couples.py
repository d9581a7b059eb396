"""This module couples passages whose B halves could be exchanged unnoticed.

A false pair is one passage's A with another passage's B. If any B that fits would do, false pairs would be shorter
than true ones, which fill their passages, and a model could tell them apart by counting. So each passage first gets
a partner whose B is as long as its own, and starts and ends at the same kinds of break. Exchanging those two
changes no length. Only afterwards does chance decide which couples exchange, so whatever the matching does to a
passage, it does to true and false pairs alike.

Matching is a market. Passages come in random order. Each looks for a waiting *offer*, a middle of another passage with
a B like its own, and if it finds none leaves offers of its own. Say passage 1 has halves of 40 and 25 tokens: it
finds nothing under 25, and leaves an offer there. Passage 2, of 70 and 25, finds that offer, and they are a couple.
Passages left over go into further rounds on easier terms: they may move their middle to any sentence end, then B may
differ a little in length, and at last the middle may move to a word.
"""

from typing import NamedTuple

import numpy as np

from hf_batching.kernels.jit import Bytes, Ints, Longs, OutLongs, OutLongs2, Random, below, helper, kernel, permutation
from hf_batching.objectives.halves import END, MIDDLE, ORIGIN, START
from hf_batching.objectives.tokens import DOCUMENT, INSIDE, SENTENCE, WORD

_APART = 8  # Partners from the same document are at least this many passages apart.
_BOOK_SHARE = 1 / 4  # A document with more of the pool than this is a book, and may pair with itself.
_TRIES = 24  # A middle looks at no more offers than this, which keeps the time linear.
_STAY = -1  # In place of a kind of break, it says that the middle doesn't move.
_NONE = -1  # It stands for no partner, or the end of a list of offers.
_PASSAGE, _CUT, _NEXT = range(3)  # These are the columns of the table of offers.
_SHAPES = 6  # A B half starts in one of two ways, and ends in one of three.


class _Terms(NamedTuple):
    """These terms say what one round allows."""

    move: int  # A middle may move to this kind of break.
    same_end: bool = False  # Both B halves must end alike.
    slack: int = 0  # Their lengths may differ by this much.
    apart: int = _APART


def couple(
    ids: np.ndarray,
    breaks: np.ndarray,
    passages: np.ndarray,
    room: int,
    movable: bool,
    state: np.ndarray,
    exact: bool = False,
) -> np.ndarray:
    """Return couples of passage numbers, int64 [couples, 2], in random order.

    If middles are `movable`, some change in `passages`, int64 [passages, 4]. With `exact`, a passage stays single
    rather than take a B of another length.
    """
    partners = np.full(len(passages), _NONE, np.int64)
    order = permutation(state, len(passages))
    sizes = np.bincount(passages[:, ORIGIN], passages[:, END] - passages[:, START])
    books = (sizes > sizes.sum() * _BOOK_SHARE).view(np.uint8)

    def match(terms: _Terms) -> None:
        free = order[partners[order] == _NONE]
        _match(ids, breaks, passages, books, free, partners, room, state, *terms)

    def too_few() -> bool:
        return not exact and 2 * int(np.count_nonzero(partners != _NONE)) < len(passages)

    match(_Terms(_STAY, same_end=True))
    if movable:
        match(_Terms(SENTENCE, same_end=True))
        match(_Terms(SENTENCE))
        if not exact:
            match(_Terms(SENTENCE, slack=2 + room // 32))
        match(_Terms(WORD))
    # In a very small pool, enough false pairs matter more than well hidden ones.
    for apart in (_APART, _APART // 2, 2, 1):
        if too_few():
            match(_Terms(_STAY, slack=room, apart=apart))
        if too_few() and movable:
            match(_Terms(INSIDE, apart=apart))
    firsts = np.flatnonzero(partners > np.arange(len(passages)))
    firsts = firsts[permutation(state, len(firsts))]
    return np.stack([firsts, partners[firsts]], axis=1)


@helper
def _repeats(ids: np.ndarray, one: int, other: int, size: int) -> bool:
    same = 0
    while same < size and ids[one + same] == ids[other + same]:
        same += 1
    return same == size


@helper
def _can_exchange(ids: np.ndarray, passages: np.ndarray, i: int, cut_i: int, j: int, cut_j: int, room: int) -> bool:
    a_i, a_j = cut_i - passages[i, START], cut_j - passages[j, START]
    b_i, b_j = passages[i, END] - cut_i, passages[j, END] - cut_j
    if a_i + b_j > room or a_j + b_i > room:
        return False
    # Where one A ends as the other does, or one B starts as the other does, the new pair may be true text.
    a, b = min(a_i, a_j), min(b_i, b_j)
    return not _repeats(ids, cut_i - a, cut_j - a, a) and not _repeats(ids, cut_i, cut_j, b)


@helper
def _are_distant(passages: np.ndarray, books: np.ndarray, i: int, j: int, apart: int) -> bool:
    if passages[i, ORIGIN] != passages[j, ORIGIN]:
        return True
    return books[passages[i, ORIGIN]] != 0 and abs(i - j) >= apart


@helper
def _shape(breaks: np.ndarray, cut: int, end: int, move: int, same_end: bool) -> int:
    """Return a number under _SHAPES, the same for B halves that start and end alike as far as this round cares."""
    starting = 1 if breaks[cut] == SENTENCE and move != INSIDE else 0
    ending = 0
    if same_end and breaks[end] == SENTENCE:
        ending = 1
    elif same_end and breaks[end] == DOCUMENT:
        ending = 2
    return 2 * ending + starting


@helper
def _list_cuts(breaks: np.ndarray, passage: np.ndarray, move: int, cuts: np.ndarray, state: np.ndarray) -> int:
    """Put in `cuts` the middles that a passage would take, its favourite first, and return their number."""
    if move == _STAY:
        cuts[0] = passage[MIDDLE]
        return 1
    first, inner = passage[START] + 1, passage[END] - passage[START] - 1
    turn = below(state, inner) if move == WORD else passage[MIDDLE] - first
    count = 0
    for step in range(inner):
        cut = first + (turn + step) % inner
        if move == INSIDE or breaks[cut] == move or (move == SENTENCE and cut == passage[MIDDLE]):
            cuts[count] = cut
            count += 1
    return count


@kernel
def _match(
    ids: Ints,
    breaks: Bytes,
    passages: OutLongs2,
    books: Bytes,
    free: Longs,
    partners: OutLongs,
    room: int,
    state: Random,
    move: int,  # This and the rest are the round's _Terms.
    same_end: bool,
    slack: int,
    apart: int,
) -> None:
    """Run one round, in which each free passage takes a waiting offer or leaves its own."""
    capacity, longest = 0, 0
    for i in free:
        capacity += 1 if move == _STAY else passages[i, END] - passages[i, START]
        longest = max(longest, passages[i, END] - passages[i, START])
    newest = np.full((longest + 1, _SHAPES), _NONE, np.int64)  # Each length and shape of B has a list of offers.
    offers, cuts = np.empty((capacity, 3), np.int64), np.empty(longest, np.int64)
    offered = 0
    for i in free:
        end, choices = passages[i, END], _list_cuts(breaks, passages[i], move, cuts, state)
        for trial in range((2 * slack + 1) * choices):
            reach, cut = trial // choices, cuts[trial % choices]
            length = end - cut + (reach // 2 + 1 if reach % 2 else -(reach // 2))  # It is off by 0, 1, -1, 2, -2, ...
            if not 0 < length <= longest:
                continue
            shape = _shape(breaks, cut, end, move, same_end)
            offer = newest[length, shape]
            while offer != _NONE and partners[offers[offer, _PASSAGE]] != _NONE:
                offer = offers[offer, _NEXT]
            newest[length, shape] = offer  # Those before it have lapsed.
            for _ in range(_TRIES):
                if offer == _NONE:
                    break
                j, their_cut = offers[offer, _PASSAGE], offers[offer, _CUT]
                suitable = partners[j] == _NONE and _are_distant(passages, books, i, j, apart)
                if suitable and _can_exchange(ids, passages, i, cut, j, their_cut, room):
                    partners[i], partners[j] = j, i
                    passages[i, MIDDLE], passages[j, MIDDLE] = cut, their_cut
                    break
                offer = offers[offer, _NEXT]
            if partners[i] != _NONE:
                break
        if partners[i] == _NONE:
            for cut in cuts[:choices]:
                shape = _shape(breaks, cut, end, move, same_end)
                offers[offered, _PASSAGE], offers[offered, _CUT] = i, cut
                offers[offered, _NEXT], newest[end - cut, shape] = newest[end - cut, shape], offered
                offered += 1
