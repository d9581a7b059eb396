"""Blocks are rows of one run of text and no label, which is what RoBERTa and ModernBERT train on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hf_batching.errors import InputError
from hf_batching.kernels.jit import Bytes, Ints, Longs, helper, kernel, permutation
from hf_batching.objectives.objective import Objective, RowPlan
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import Tokens
from hf_batching.tokenization.sentence_ends import could_end, ends_before
from hf_batching.tokenization.token_flags import step_word

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True, kw_only=True)
class Blocks(Objective):
    name = "blocks"
    noun = "block"
    texts = 1
    needs_sentences = False
    least_room = 2  # With less, a row could hold a separator and no text.

    def template(self, tokenizer: "PreTrainedTokenizerBase") -> Template:
        template = super().template(tokenizer)
        if self.break_mode == "none" and template.separator is None:
            raise InputError("break_mode='none' puts the tokenizer's sep_token between documents, and it has none.")
        return template

    def plan(self, tokens: Tokens, template: Template, state: np.ndarray) -> RowPlan:
        ids, room = tokens.ids, self.room(template)
        if self.break_mode == "doc":
            end_flags = np.zeros_like(tokens.flags) if tokens.end_flags is None else tokens.end_flags
            bounds = _fill_with_sentences(ids, tokens.sentences, tokens.documents, end_flags, tokens.flags, room)
        else:
            assert template.separator is not None
            ids = np.insert(ids, np.unique(tokens.documents)[1:-1], template.separator)
            bounds = np.append(np.arange(0, len(ids), room), len(ids))
        texts = np.stack([bounds[:-1], bounds[1:]], axis=1)
        return RowPlan(ids, texts[permutation(state, len(texts))])


@helper
def _last_word(ids: np.ndarray, flags: np.ndarray, start: int, end: int) -> int:
    """Return where the last word starts after `start`, up to `end`, or `end` if none does."""
    cut, closed = end, False
    for at in range(start, end + 1):
        starts, closed = step_word(flags[ids[at]], closed)
        if starts and at > start:
            cut = at
    return cut


@kernel
def _fill_with_sentences(
    ids: Ints, sentences: Longs, documents: Longs, end_flags: Bytes, flags: Bytes, room: int
) -> np.ndarray:
    """Return the blocks' offsets [blocks + 1]. Each ends at the last sentence end that fits, or else at a word."""
    bounds = np.empty(len(ids) + 1, np.int64)
    bounds[0], count, sentence = 0, 0, 0
    for last in documents[1:]:
        while bounds[count] < last:
            start = bounds[count]
            end = min(start + room, last)
            if end < last:
                while sentences[sentence + 1] <= end:
                    sentence += 1
                cut, least = end, max(start, sentences[sentence])
                while cut > least:
                    if could_end(end_flags[ids[cut - 1]], end_flags[ids[cut]]) and ends_before(
                        ids, cut, start, end_flags, flags
                    ):
                        break
                    cut -= 1
                end = cut if cut > start else _last_word(ids, flags, start, end)
            count += 1
            bounds[count] = end
    return bounds[: count + 1]
