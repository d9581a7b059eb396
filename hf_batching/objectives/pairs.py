"""Two objectives have rows of two halves and a label: next sentence, and sentence order."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hf_batching.errors import InputError, require_choice, require_probability
from hf_batching.kernels.jit import Ints, Longs2, kernel, permutation
from hf_batching.objectives.balance import balance, size_classes, swap_changes
from hf_batching.objectives.couples import couple
from hf_batching.objectives.halves import END, MIDDLE, START, cut_stream, cut_stretches, mark_fragments
from hf_batching.objectives.labels import FALSE, NEXT_SENTENCE, SENTENCE_ORDER, TRUE
from hf_batching.objectives.objective import Objective, RowPlan, Stats
from hf_batching.objectives.repeats import find_stretches
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import INSIDE, Tokens

_SHORT_SENTENCE = 128  # A sentence of fewer tokens is short.
_MOST_SHORT = 0.9  # This share of the documents may be one short sentence.
_FEW_DOCUMENTS = 100  # A corpus with fewer documents is not held to that share.

_Labelled = tuple[np.ndarray, np.ndarray]  # These are the halves' bounds, int64 [pairs, 4], and the labels [pairs].


@dataclass(frozen=True, kw_only=True)
class Pairs(Objective):
    noun = "pair"
    texts = 2
    least_room = 4  # With less, a text of odd length can't always be cut into pairs that use each token once.
    label_names = ("true (label 0)", "false (label 1)")

    short_seq_prob: float = 0.1

    def __post_init__(self) -> None:
        require_probability("short_seq_prob", self.short_seq_prob)
        super().__post_init__()

    @property
    def by_document(self) -> bool:
        return self.break_mode == "doc"

    def plan(self, tokens: Tokens, template: Template, state: np.ndarray) -> RowPlan:
        ids, room = tokens.ids, self.room(template)
        if self.by_document:
            breaks = tokens.breaks()
            mark_fragments(breaks, tokens.sentences, room)
            ordinary, repeated = find_stretches(ids, breaks, tokens.documents, room)
            halves, labels = self.pair_stretches(ids, breaks, ordinary, repeated, room, state)
        else:
            halves, labels = self.pair_passages(ids, cut_stream(len(ids), room), room, state)
        order = permutation(state, len(halves))
        return RowPlan(ids, halves[order], labels[order])

    @abstractmethod
    def pair_stretches(
        self,
        ids: np.ndarray,
        breaks: np.ndarray,
        ordinary: np.ndarray,
        repeated: np.ndarray,
        room: int,
        state: np.ndarray,
    ) -> _Labelled:
        """Make pairs of whole sentences, of which half are false. repeats.py explains the two kinds of stretch."""

    @abstractmethod
    def pair_passages(self, ids: np.ndarray, passages: np.ndarray, room: int, state: np.ndarray) -> _Labelled:
        """Make pairs, of which half are false, from passages whose middles are settled."""

    def count_corpus(self, tokens: Tokens) -> Stats:
        stats, sizes = super().count_corpus(tokens), np.diff(tokens.documents)
        lone = (sizes == 1) & self.by_document  # These make no pair, and are skipped.
        short = (
            (np.diff(tokens.sentences.searchsorted(tokens.documents)) == 1) & (sizes > 1) & (sizes < _SHORT_SENTENCE)
        )
        skipped = int(np.count_nonzero(lone))
        stats["documents"] -= int(np.count_nonzero(tokens.of_own_documents(lone)))
        stats["sentences"] = len(tokens.sentences) - 1 - skipped
        stats["tokens"] -= skipped
        stats["one_token_documents"] = skipped
        stats["one_sentence_documents"] = int(np.count_nonzero(tokens.of_own_documents(short)))
        return stats

    @classmethod
    def count_rows(cls, rows: pa.Table) -> Stats:
        stats = super().count_rows(rows)
        stats["true_pairs"] = int(np.count_nonzero(rows[cls.label].to_numpy() == TRUE))
        return stats

    @classmethod
    def summary(cls, stats: Stats, block_size: int | None) -> dict[str, str]:
        return super().summary(stats, block_size) | {"true pairs": f"{stats['true_pairs'] / stats['pairs']:.1%}"}

    @classmethod
    def skipped(cls, stats: Stats) -> str:
        return f"{stats['empty_documents']:,} empty and {stats['one_token_documents']:,} one-token documents"

    def suits(self, stats: Stats) -> bool:
        short, documents = _short_documents(stats)
        return super().suits(stats) and (not self.by_document or short <= _MOST_SHORT * documents)

    def check(self, stats: Stats) -> None:
        super().check(stats)
        short, documents = _short_documents(stats)
        if documents >= _FEW_DOCUMENTS:
            raise InputError(
                f"{short:,} of {documents:,} documents are one short sentence, so hardly any sentence has a "
                "next one. The usual causes are a blank line after each sentence, or one sentence per row. "
                "In plain text, group the sentences with --boundary file or a title pattern. For rows, load them "
                "as a Dataset and group them with read_documents(rows, boundary=...). If the sentences really are "
                "unrelated, train on blocks: build_blocks, or hf-batching blocks."
            )


@dataclass(frozen=True, kw_only=True)
class NextSentence(Pairs):
    """A false pair has another passage's B. Only repeated text that finds no partner has its halves swapped."""

    name = "nsp"
    label = NEXT_SENTENCE

    def pair_stretches(
        self,
        ids: np.ndarray,
        breaks: np.ndarray,
        ordinary: np.ndarray,
        repeated: np.ndarray,
        room: int,
        state: np.ndarray,
    ) -> _Labelled:
        passages = cut_stretches(breaks, ordinary, room, float(self.short_seq_prob), False, state)
        found = [_exchange_half(passages, couple(ids, breaks, passages, room, True, state), state)]
        if len(repeated):
            passages = cut_stretches(breaks, repeated, room, float(self.short_seq_prob), False, state)
            couples = couple(ids, breaks, passages, room, True, state, exact=True)
            singles = np.delete(passages, couples.ravel(), axis=0)
            balance(ids, breaks, singles, state)
            found.append(_exchange_half(passages[couples.ravel()], np.arange(couples.size).reshape(-1, 2), state))
            found.append(_swap_half(ids, singles, state))
        halves, labels = map(np.concatenate, zip(*found, strict=True))
        return halves, labels

    def pair_passages(self, ids: np.ndarray, passages: np.ndarray, room: int, state: np.ndarray) -> _Labelled:
        breaks = np.full(len(ids) + 1, INSIDE, np.uint8)
        return _exchange_half(passages, couple(ids, breaks, passages, room, False, state), state)

    def count_plan(self, plan: RowPlan) -> Stats:
        return Stats(swapped_pairs=int(np.count_nonzero(plan.bounds[:, 3] == plan.bounds[:, 0])))

    @classmethod
    def summary(cls, stats: Stats, block_size: int | None) -> dict[str, str]:
        swaps = {"swapped pairs": f"{stats['swapped_pairs']:,} false ones, which had no partner"}
        return super().summary(stats, block_size) | (swaps if stats["swapped_pairs"] else {})


@dataclass(frozen=True, kw_only=True)
class SentenceOrder(Pairs):
    """A false pair has its halves swapped."""

    name = "sop"
    label = SENTENCE_ORDER

    def pair_stretches(
        self,
        ids: np.ndarray,
        breaks: np.ndarray,
        ordinary: np.ndarray,
        repeated: np.ndarray,
        room: int,
        state: np.ndarray,
    ) -> _Labelled:
        passages = cut_stretches(
            breaks, np.concatenate([repeated, ordinary]), room, float(self.short_seq_prob), True, state
        )
        balance(ids, breaks, passages, state)
        return _swap_half(ids, passages, state)

    def pair_passages(self, ids: np.ndarray, passages: np.ndarray, room: int, state: np.ndarray) -> _Labelled:
        return _swap_half(ids, passages, state)


def pairs_named(objective: str) -> type[Pairs]:
    kinds: dict[str, type[Pairs]] = {NextSentence.name: NextSentence, SentenceOrder.name: SentenceOrder}
    require_choice("objective", objective, tuple(kinds))
    return kinds[objective]


def _short_documents(stats: Stats) -> tuple[int, int]:
    """Return how many documents are one short sentence, and how many there are in all."""
    lone = stats["one_token_documents"]
    return stats["one_sentence_documents"] + lone, stats["documents"] + lone


def _halves(passages: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(passages[:, [START, MIDDLE, MIDDLE, END]])


def _labels(count: int, false: np.ndarray) -> np.ndarray:
    labels = np.full(count, TRUE, np.int64)
    labels[false] = FALSE
    return labels


def _exchange_half(passages: np.ndarray, couples: np.ndarray, state: np.ndarray) -> _Labelled:
    lengths = passages[couples[:, 0], END] - passages[couples[:, 0], MIDDLE]
    false = couples[_spread(lengths, _rounded_quotient(len(passages), 4, state), state)]  # Each makes two false pairs.
    halves = _halves(passages)
    halves[false, 2:] = halves[false[:, ::-1], 2:]
    return halves, _labels(len(passages), false)


def _swap_half(ids: np.ndarray, passages: np.ndarray, state: np.ndarray) -> _Labelled:
    halves, order = _halves(passages), permutation(state, len(passages))
    order = order[_differ(ids, halves)[order]]
    a, b = size_classes(halves[order, 1::2] - halves[order, ::2]).T
    false = order[_spread(a << 32 | b, _rounded_quotient(len(passages), 2, state), state)]
    halves[false] = np.roll(halves[false], 2, axis=1)
    return halves, _labels(len(passages), false)


def _rounded_quotient(count: int, divisor: int, state: np.ndarray) -> int:
    """Return `count / divisor`, rounded at random."""
    return (count + int(permutation(state, divisor)[0])) // divisor


def _spread(lengths: np.ndarray, count: int, state: np.ndarray) -> np.ndarray:
    """Pick `count` of some couples or passages, which come in random order, at even steps through their lengths.

    Plain chance would leave some lengths with more of one label.
    """
    order = np.argsort(lengths, kind="stable")
    if count >= len(order):
        return order
    return order[(np.arange(count) * len(order) + permutation(state, len(order))[0]) // max(count, 1)]


@kernel
def _differ(ids: Ints, halves: Longs2) -> np.ndarray:
    differ = np.empty(len(halves), np.bool_)
    for i in range(len(halves)):
        differ[i] = swap_changes(ids, halves[i, 0], halves[i, 1], halves[i, 3])
    return differ
