"""The two objectives whose rows are two halves and a label: next sentence, and sentence order."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from hf_batching.core.errors import InputError, require_choice, require_probability
from hf_batching.core.jit import Ints, Longs2, kernel, permutation
from hf_batching.objectives.couples import couple
from hf_batching.objectives.halves import END, SPLIT, START, cut_stream, cut_stretches, mark_fragments
from hf_batching.objectives.labels import FALSE, NEXT_SENTENCE, SENTENCE_ORDER, TRUE
from hf_batching.objectives.objective import Figures, Objective, Plan
from hf_batching.objectives.repeats import find_stretches, mirror_splits, swap_changes
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import INSIDE, Tokens

_SHORT_SENTENCE = 128  # Tokens.
_MOST_SHORT = 0.9  # The share of documents that may be one short sentence,
_FEW_DOCUMENTS = 100  # unless there are fewer than this.


@dataclass(frozen=True, kw_only=True)
class Pairs(Objective):
    noun = "pair"
    texts = 2
    least_room = 4  # With less, a text of odd length can't always be cut into pairs that use each token once.
    label_names = ("true (label 0)", "false (label 1)")
    mirrored: ClassVar[bool]  # Halves of lengths (a, b) must come as often as (b, a).

    short_seq_prob: float = 0.1

    def __post_init__(self) -> None:
        require_probability("short_seq_prob", self.short_seq_prob)
        super().__post_init__()

    @property
    def by_document(self) -> bool:
        return self.break_mode == "doc"

    def plan(self, tokens: Tokens, template: Template, state: np.ndarray) -> Plan:
        ids, room = tokens.ids, self.room(template)
        if self.by_document:
            halves, labels = self._plan_documents(tokens, room, state)
        else:
            breaks = np.full(len(ids) + 1, INSIDE, np.uint8)
            halves, labels = self.falsify(ids, breaks, cut_stream(len(ids), room), room, state)
        order = permutation(state, len(halves))
        return Plan(ids, halves[order], labels[order])

    def _plan_documents(self, tokens: Tokens, room: int, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, breaks, short = tokens.ids, tokens.breaks(), float(self.short_seq_prob)
        mark_fragments(breaks, tokens.sentences, room)
        ordinary, repeated = find_stretches(ids, breaks, tokens.documents, room)
        blocks = cut_stretches(breaks, ordinary, room, short, self.mirrored, state)
        halves, labels = self.falsify(ids, breaks, blocks, room, state)
        if not len(repeated):
            return halves, labels
        blocks = cut_stretches(breaks, repeated, room, short, False, state)
        mirror_splits(ids, breaks, blocks, state)
        more_halves, more_labels = _swap_half(ids, blocks, state)
        return np.concatenate([halves, more_halves]), np.concatenate([labels, more_labels])

    @abstractmethod
    def falsify(
        self, ids: np.ndarray, breaks: np.ndarray, blocks: np.ndarray, room: int, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each block's halves and label, after half of the blocks have been made false."""

    def count_corpus(self, tokens: Tokens) -> Figures:
        figures, sizes = super().count_corpus(tokens), np.diff(tokens.documents)
        lone = (sizes == 1) & self.by_document  # These make no pair, and are skipped.
        short = (
            (np.diff(tokens.sentences.searchsorted(tokens.documents)) == 1) & (sizes > 1) & (sizes < _SHORT_SENTENCE)
        )
        skipped = int(np.count_nonzero(lone))
        figures["documents"] -= int(np.count_nonzero(tokens.of_own_documents(lone)))
        figures["sentences"] = len(tokens.sentences) - 1 - skipped
        figures["tokens"] -= skipped
        figures["one_token_documents"] = skipped
        figures["one_sentence_documents"] = int(np.count_nonzero(tokens.of_own_documents(short)))
        return figures

    @classmethod
    def count_rows(cls, rows: pa.Table) -> Figures:
        figures = super().count_rows(rows)
        figures["true_pairs"] = int(np.count_nonzero(rows[cls.label].to_numpy() == TRUE))
        return figures

    @classmethod
    def summary(cls, figures: Figures, block_size: int | None) -> dict[str, str]:
        return super().summary(figures, block_size) | {"true pairs": f"{figures['true_pairs'] / figures['pairs']:.1%}"}

    @classmethod
    def skipped(cls, figures: Figures) -> str:
        return f"{figures['empty_documents']:,} empty and {figures['one_token_documents']:,} one-token documents"

    def suits(self, figures: Figures) -> bool:
        short, documents = _short_documents(figures)
        return super().suits(figures) and (not self.by_document or short <= _MOST_SHORT * documents)

    def check(self, figures: Figures) -> None:
        super().check(figures)
        short, documents = _short_documents(figures)
        if documents >= _FEW_DOCUMENTS:
            raise InputError(
                f"{short:,} of {documents:,} documents are one short sentence, so hardly any sentence has a "
                "next one. The usual causes are a blank line after each sentence, or one sentence a row. "
                "In plain text, group the sentences with --boundary file or a title pattern. For rows, load them "
                "as a Dataset and group them with read_documents(rows, boundary=...). If the sentences really are "
                "unrelated, train on blocks: build_blocks, or hf-batching blocks."
            )


@dataclass(frozen=True, kw_only=True)
class NextSentence(Pairs):
    """A false pair has another block's B."""

    name = "nsp"
    label = NEXT_SENTENCE
    mirrored = False

    def falsify(
        self, ids: np.ndarray, breaks: np.ndarray, blocks: np.ndarray, room: int, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        couples = couple(ids, breaks, blocks, room, self.by_document, state)
        lengths = blocks[couples[:, 0], END] - blocks[couples[:, 0], SPLIT]
        false = couples[_spread(lengths, _share(len(blocks), 4, state), state)]  # Each makes two false pairs.
        halves = _halves(blocks)
        halves[false, 2:] = halves[false[:, ::-1], 2:]
        return halves, _labels(len(blocks), false)


@dataclass(frozen=True, kw_only=True)
class SentenceOrder(Pairs):
    """A false pair has its halves swapped."""

    name = "sop"
    label = SENTENCE_ORDER
    mirrored = True

    def falsify(
        self, ids: np.ndarray, breaks: np.ndarray, blocks: np.ndarray, room: int, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _swap_half(ids, blocks, state)


def pairs_named(objective: str) -> type[Pairs]:
    kinds: dict[str, type[Pairs]] = {NextSentence.name: NextSentence, SentenceOrder.name: SentenceOrder}
    require_choice("objective", objective, tuple(kinds))
    return kinds[objective]


def _short_documents(figures: Figures) -> tuple[int, int]:
    """How many documents are one short sentence, and of how many."""
    lone = figures["one_token_documents"]
    return figures["one_sentence_documents"] + lone, figures["documents"] + lone


def _halves(blocks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(blocks[:, [START, SPLIT, SPLIT, END]])


def _labels(count: int, false: np.ndarray) -> np.ndarray:
    labels = np.full(count, TRUE, np.int64)
    labels[false] = FALSE
    return labels


def _swap_half(ids: np.ndarray, blocks: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    halves, order = _halves(blocks), permutation(state, len(blocks))
    false = order[_differ(ids, halves)[order]][: _share(len(blocks), 2, state)]
    halves[false] = np.roll(halves[false], 2, axis=1)
    return halves, _labels(len(blocks), false)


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
    differ = np.empty(len(halves), np.bool_)
    for i in range(len(halves)):
        differ[i] = swap_changes(ids, halves[i, 0], halves[i, 1], halves[i, 3])
    return differ
