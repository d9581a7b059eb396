"""The objective whose rows are one run of text and no label: what RoBERTa and ModernBERT train on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_batching.core.errors import InputError
from hf_batching.core.jit import Bytes, Longs, kernel, permutation
from hf_batching.objectives.objective import Objective, Plan
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class Blocks(Objective):
    name = "blocks"
    noun = "block"
    texts = 1
    least_room = 2  # With less, a row could hold a separator and no text.

    def template(self, tokenizer: Any) -> Template:
        template = super().template(tokenizer)
        if self.break_mode == "none" and template.separator is None:
            raise InputError("break_mode='none' puts the tokenizer's sep_token between documents, and it has none.")
        return template

    def plan(self, tokens: Tokens, template: Template, state: np.ndarray) -> Plan:
        ids, room = tokens.ids, self.room(template)
        if self.break_mode == "doc":
            bounds = _fill_with_sentences(tokens.breaks(), tokens.documents, room)
        else:
            assert template.separator is not None
            ids = np.insert(ids, np.unique(tokens.documents)[1:-1], template.separator)
            bounds = np.append(np.arange(0, len(ids), room), len(ids))
        spans = np.stack([bounds[:-1], bounds[1:]], axis=1)
        return Plan(ids, spans[permutation(state, len(spans))])


@kernel
def _fill_with_sentences(breaks: Bytes, documents: Longs, room: int) -> np.ndarray:
    """Where blocks start, and the last ends. Each ends at the last break of the best kind that it has room for."""
    bounds = [0]
    for last in documents[1:]:
        while last - bounds[-1] > room:
            start = bounds[-1]
            end = start + room
            for cut in range(end - 1, start, -1):
                if breaks[cut] > breaks[end]:
                    end = cut
            bounds.append(end)
        if last > bounds[-1]:
            bounds.append(last)
    return np.array(bounds)
