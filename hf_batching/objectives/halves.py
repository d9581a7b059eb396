"""This module cuts a pool into passages, and chooses the middle between each one's halves, whatever its label."""

import math

import numpy as np

from hf_batching.kernels.jit import Bytes, Longs, Longs2, OutBytes, Random, below, helper, kernel, uniform
from hf_batching.objectives.tokens import FRAGMENT, WORD

# These are the columns of a table of passages: three offsets among the ids, and the document's number.
START, MIDDLE, END, ORIGIN = range(4)
CLASSES_AN_OCTAVE = 3


@kernel
def mark_fragments(breaks: OutBytes, sentences: Longs, room: int) -> None:
    """Cut each sentence that is longer than `room` into near-equal fragments, at words where there are any."""
    for i in range(len(sentences) - 1):
        at, end = sentences[i], sentences[i + 1]
        while end - at > room:
            fragments = (end - at + room - 1) // room
            size = (end - at + fragments - 1) // fragments
            cut = at + size
            while breaks[cut] != WORD and cut > at + size // 2:
                cut -= 1
            at = cut if breaks[cut] == WORD else at + size
            breaks[at] = FRAGMENT


@helper
def _next_break(breaks: np.ndarray, at: int, last: int) -> int:
    """Return the first end of a sentence or fragment after `at`, in a document that ends at `last`."""
    at += 1
    while at < last and breaks[at] < FRAGMENT:
        at += 1
    return min(at, last)


@helper
def _passage_end(breaks: np.ndarray, start: int, last: int, room: int, target: int) -> int:
    # Take sentences up to the target, and two wherever two fit.
    end, count, before = _next_break(breaks, start, last), 1, start
    after = _next_break(breaks, end, last)
    while end < last and after - start <= (room if count == 1 else target):
        before, end, count = end, after, count + 1
        after = _next_break(breaks, end, last)
    # A sentence left alone in the next passage would have to be cut at a word: take it, or leave it company.
    if end < last and (after == last or _next_break(breaks, after, last) - end > room):
        if after - start <= room:
            end = after
        elif count > 2 and after - before <= room:
            end = before
    # No passage may hold just one token, neither this one nor the last.
    if end - start >= 2 and last - end != 1:
        return end
    if last - start <= room:
        return last
    end = min(start + room, last - 2)
    for cut in range(end, start + 1, -1):
        if breaks[cut] > breaks[end]:
            end = cut
    return end


@helper
def _size_class(size: int) -> int:
    return int(CLASSES_AN_OCTAVE * math.log2(size))


@helper
def _choose_middle(breaks: np.ndarray, start: int, end: int, seen: np.ndarray, state: np.ndarray) -> int:
    """Choose at random among the passage's best kind of break, and prefer those that even out `seen`."""
    kind = 0
    for at in range(start + 1, end):
        kind = max(kind, breaks[at])
    best, ties, middle = 0, 0, start
    for at in range(start + 1, end):
        if breaks[at] == kind:
            a, b = (_size_class(at - start), _size_class(end - at)) if len(seen) else (0, 0)
            excess = seen[a, b] - seen[b, a] if len(seen) else 0
            if ties == 0 or excess < best:
                best, ties = excess, 0
            if excess == best:
                ties += 1
                if below(state, ties) == 0:
                    middle = at
    if len(seen):
        seen[_size_class(middle - start), _size_class(end - middle)] += 1
    return middle


@kernel
def cut_stretches(breaks: Bytes, stretches: Longs2, room: int, short: float, even: bool, state: Random) -> np.ndarray:
    """Cut `stretches`, int64 [stretches, 3] from repeats.py, into passages of sentences, int64 [passages, 4].

    Filling favours a long first sentence and a short last one, which would betray swapped halves. With
    `even`, middles are chosen so that lengths (a, b) come about as often as (b, a).
    """
    classes = _size_class(room) + 1 if even else 0
    seen = np.zeros((classes, classes), np.int64)
    passages = np.empty((len(breaks) // 2, 4), np.int64)
    count = 0
    for stretch in range(len(stretches)):
        start, last, document = stretches[stretch, 0], stretches[stretch, 1], stretches[stretch, 2]
        while last - start >= 2:
            target = 2 + below(state, room - 1) if uniform(state) < short else room
            end = _passage_end(breaks, start, last, room, target)
            passages[count, START], passages[count, END], passages[count, ORIGIN] = start, end, document
            passages[count, MIDDLE] = _choose_middle(breaks, start, end, seen, state)
            count, start = count + 1, end
    return passages[:count]


def cut_stream(size: int, room: int) -> np.ndarray:
    """Cut `size` tokens, as one text, into passages of two equal halves, int64 [passages, 4]."""
    if size < 2:
        return np.empty((0, 4), np.int64)
    bounds = np.append(np.arange(0, size, room // 2 * 2), size)
    if size - bounds[-2] == 1:
        bounds[-2] = (bounds[-3] + size + 1) // 2
    starts, ends = bounds[:-1], bounds[1:]
    return np.stack([starts, (starts + ends + 1) // 2, ends, np.zeros_like(starts)], axis=1)
