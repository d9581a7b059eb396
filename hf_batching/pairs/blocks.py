"""Cutting a pool into blocks, and choosing where each splits into halves. Labels play no part in it.

The planner sees a pool as `edges`: for each token, and for the end, the kind of boundary just before it.
A block is a row of (start, split, end, document).
"""

import numpy as np

from hf_batching.core.jit import Bytes, Ints, Longs, Random, below, helper, kernel, uniform
from hf_batching.core.pieces import step_word

INSIDE, WORD, PIECE, SENTENCE, DOCUMENT = range(5)  # A PIECE is a share of a sentence that is too long.
START, SPLIT, END, SOURCE = range(4)


@kernel
def find_edges(ids: Ints, flags: Bytes, sentences: Longs, documents: Longs, room: int) -> np.ndarray:
    edges = np.empty(len(ids) + 1, np.uint8)
    closed = False
    for at in range(len(ids)):
        starts, closed = step_word(flags[ids[at]], closed)
        edges[at] = WORD if starts else INSIDE
    for i in range(len(sentences) - 1):
        at, end = sentences[i], sentences[i + 1]
        edges[at] = SENTENCE
        while end - at > room:
            pieces = (end - at + room - 1) // room
            size = (end - at + pieces - 1) // pieces
            cut = at + size
            while edges[cut] != WORD and cut > at + size // 2:
                cut -= 1
            at = cut if edges[cut] == WORD else at + size
            edges[at] = PIECE
    for at in documents:
        edges[at] = DOCUMENT
    return edges


@helper
def _next_edge(edges: np.ndarray, at: int, last: int) -> int:
    """The first end of a sentence or piece after `at`, in a document that ends at `last`."""
    at += 1
    while at < last and edges[at] < PIECE:
        at += 1
    return min(at, last)


@helper
def _block_end(edges: np.ndarray, start: int, last: int, room: int, target: int) -> int:
    # Take sentences up to the target, and two wherever two fit.
    end, count, before = _next_edge(edges, start, last), 1, start
    after = _next_edge(edges, end, last)
    while end < last and after - start <= (room if count == 1 else target):
        before, end, count = end, after, count + 1
        after = _next_edge(edges, end, last)
    # A sentence left alone in the next block would have to be split at a word: take it, or leave it company.
    if end < last and (after == last or _next_edge(edges, after, last) - end > room):
        if after - start <= room:
            end = after
        elif count > 2 and after - before <= room:
            end = before
    # No block may hold just one token, neither this one nor the last.
    if end - start >= 2 and last - end != 1:
        return end
    if last - start <= room:
        return last
    end = min(start + room, last - 2)
    for cut in range(end, start + 1, -1):
        if edges[cut] > edges[end]:
            end = cut
    return end


@helper
def _size_class(size: int) -> int:
    return int(3 * np.log2(size))


@helper
def _choose_split(edges: np.ndarray, start: int, end: int, seen: np.ndarray, state: np.ndarray) -> int:
    """At random among the best kind of boundary in the block, and first those that even out `seen`."""
    kind = 0
    for at in range(start + 1, end):
        kind = max(kind, edges[at])
    best, ties, split = 0, 0, start
    for at in range(start + 1, end):
        if edges[at] == kind:
            a, b = (_size_class(at - start), _size_class(end - at)) if len(seen) else (0, 0)
            excess = seen[a, b] - seen[b, a] if len(seen) else 0
            if ties == 0 or excess < best:
                best, ties = excess, 0
            ties += excess == best
            if excess == best and below(state, ties) == 0:
                split = at
    if len(seen):
        seen[_size_class(split - start), _size_class(end - split)] += 1
    return split


@kernel
def cut_documents(edges: Bytes, documents: Longs, room: int, short: float, even: bool, state: Random) -> np.ndarray:
    """Blocks of whole sentences.

    Filling favours a long first sentence and a short last one, which would betray swapped halves. With
    `even`, splits are chosen so that lengths (a, b) come about as often as (b, a).
    """
    classes = _size_class(room) + 1 if even else 0
    seen = np.zeros((classes, classes), np.int64)
    blocks = np.empty((len(edges) // 2, 4), np.int64)
    count = 0
    for document in range(len(documents) - 1):
        start, last = documents[document], documents[document + 1]
        while last - start >= 2:
            target = 2 + below(state, room - 1) if uniform(state) < short else room
            end = _block_end(edges, start, last, room, target)
            blocks[count, START], blocks[count, END], blocks[count, SOURCE] = start, end, document
            blocks[count, SPLIT] = _choose_split(edges, start, end, seen, state)
            count, start = count + 1, end
    return blocks[:count].copy()


def cut_stream(size: int, room: int) -> np.ndarray:
    """Blocks of two equal halves, over all the tokens as one text."""
    if size < 2:
        return np.empty((0, 4), np.int64)
    bounds = np.append(np.arange(0, size, room // 2 * 2), size)
    if size - bounds[-2] == 1:
        bounds[-2] = (bounds[-3] + size + 1) // 2
    starts, ends = bounds[:-1], bounds[1:]
    return np.stack([starts, (starts + ends + 1) // 2, ends, np.zeros_like(starts)], axis=1)
