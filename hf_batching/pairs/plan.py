"""A plan: which tokens make each half of each pair. It depends on the pool, the settings and the seed."""

from typing import NamedTuple

import numpy as np

from hf_batching.core.jit import Ints, Longs2, kernel, permutation
from hf_batching.pairs.blocks import END, SPLIT, START, cut_documents, cut_stream, find_edges
from hf_batching.pairs.couples import couple
from hf_batching.pairs.settings import Settings


class Tokens(NamedTuple):
    """A pool's ids, with the offsets of its sentences and of its documents among them."""

    ids: np.ndarray
    sentences: np.ndarray
    documents: np.ndarray


class Plan(NamedTuple):
    halves: np.ndarray  # For each pair: the start and end of A, and of B.
    labels: np.ndarray  # 0 where B follows A.


def plan_pairs(tokens: Tokens, flags: np.ndarray, settings: Settings, room: int, state: np.ndarray) -> Plan:
    whole = settings.break_mode == "doc"
    if whole:
        edges = find_edges(tokens.ids, flags, tokens.sentences, tokens.documents, room)
        even = settings.objective == "sop"
        blocks = cut_documents(edges, tokens.documents, room, float(settings.short_seq_prob), even, state)
    else:
        edges, blocks = np.zeros(len(tokens.ids) + 1, np.uint8), cut_stream(len(tokens.ids), room)
    if settings.objective == "nsp":
        couples = couple(tokens.ids, edges, blocks, room, whole, state)
        lengths = blocks[couples[:, 0], END] - blocks[couples[:, 0], SPLIT]
        false = couples[_spread(lengths, _share(len(blocks), 4, state), state)]
        halves = np.ascontiguousarray(blocks[:, [START, SPLIT, SPLIT, END]])
        halves[false, 2:] = halves[false[:, ::-1], 2:]
    else:
        halves = np.ascontiguousarray(blocks[:, [START, SPLIT, SPLIT, END]])
        order = permutation(state, len(blocks))
        false = order[_differ(tokens.ids, halves)[order]][: _share(len(blocks), 2, state)]
        halves[false] = halves[false][:, [2, 3, 0, 1]]
    labels = np.zeros(len(blocks), np.int64)
    labels[false] = 1
    order = permutation(state, len(blocks))
    return Plan(halves[order], labels[order])


def _share(count: int, parts: int, state: np.ndarray) -> int:
    """`count / parts`, rounded at random."""
    return (count + int(permutation(state, parts)[0])) // parts


def _spread(lengths: np.ndarray, count: int, state: np.ndarray) -> np.ndarray:
    """`count` of the couples, which come in random order, taken at even steps through their B lengths.

    Partners share their label and their length, so plain chance would leave rare lengths lopsided.
    """
    order = np.argsort(lengths, kind="stable")
    if count >= len(order):
        return order
    return order[(np.arange(count) * len(order) + permutation(state, len(order))[0]) // max(count, 1)]


@kernel
def _differ(ids: Ints, halves: Longs2) -> np.ndarray:
    """Whether swapping the halves changes the text. Where it doesn't, the label must stay 0."""
    differ = np.zeros(len(halves), np.bool_)
    for i in range(len(halves)):
        start, split, end = halves[i, 0], halves[i, 1], halves[i, 3]
        for at in range(end - start):
            if ids[start + at] != ids[start + (split - start + at) % (end - start)]:
                differ[i] = True
                break
    return differ
