"""Layout: one or two texts of words among a tokenizer's special tokens, and where each word starts."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError
from hf_batching.core.padding import attention_mask, pad
from hf_batching.core.ragged import offsets_of
from hf_batching.core.tokenizer import frame

Words = list[list[int]]  # The pieces of each word. Here a special token is a word too.


@dataclass(frozen=True)
class Layout:
    gaps: list[Words]  # The special tokens before, between and after the texts.
    types: list[int] | None  # The token type of each gap's tokens and of each text, in order. None if none are due.
    own: tuple[int, int]  # How many special tokens a text's bounds include, before and after it.

    @classmethod
    def of(cls, tokenizer: Any, texts: int) -> Self:
        single, framed = frame(tokenizer, "x"), frame(tokenizer, *["x"] * texts)
        gaps: list[Words] = [[]]
        for index, special in zip(framed.ids, framed.special_tokens_mask, strict=True):
            if special:
                gaps[-1].append([index])
            else:
                gaps.append([])
        before = single.special_tokens_mask.index(0)
        own = before, len(single.ids) - before - 1
        if texts > 1 and len(gaps[1]) < max(*own, 1):
            raise InputError("The tokenizer has no pair template: it puts no separator between two texts.")
        typed = texts > 1 and (any(framed.type_ids) or "token_type_ids" in tokenizer.model_input_names)
        return cls(gaps, framed.type_ids if typed else None, own)

    @property
    def texts(self) -> int:
        return len(self.gaps) - 1

    @property
    def specials(self) -> int:
        return sum(map(len, self.gaps))

    def batch(self, rows: list[tuple[Words, ...]], fill: int) -> Batch:
        # A row is a run of stretches: gap, text, gap, and for a pair another text and gap.
        stretches = [each for texts in rows for each in (*chain(*zip(self.gaps, texts, strict=False)), self.gaps[-1])]
        words = list(chain.from_iterable(stretches))
        starts = offsets_of(list(map(len, words)))  # Of each word, among all the pieces.
        firsts = offsets_of(list(map(len, stretches)))  # Of each stretch, among all the words.
        step = 2 * self.texts + 1
        offsets = starts[firsts[::step]]
        ids = pad(np.fromiter(chain.from_iterable(words), np.int64, starts[-1]), offsets, fill)
        arrays = {
            "input_ids": ids,
            "attention_mask": attention_mask(offsets, ids.shape[1]),
            "lengths": np.diff(offsets),
        }
        if self.types is not None:
            arrays["token_type_ids"] = pad(self._types(np.diff(starts[firsts]).reshape(-1, step)), offsets, 0)
        bounds = [
            self._bounds(starts, firsts[at::step], firsts[at + 1 :: step], offsets[:-1], ids.shape[1])
            for at in range(1, step, 2)
        ]
        batch, *pair = (
            Batch({name: torch.from_numpy(array) for name, array in each.items()})
            for each in (arrays | bounds[0], *bounds[1:])
        )
        if pair:
            batch.pair = pair[0]
        return batch

    def _types(self, sizes: np.ndarray) -> np.ndarray:
        """Each piece's token type, from the number of pieces in each stretch of each row."""
        is_text = np.array([*chain(*([False] * len(gap) + [True] for gap in self.gaps))][:-1])
        counts = np.ones((len(sizes), len(is_text)), np.int64)
        counts[:, is_text] = sizes[:, 1::2]
        return np.tile(np.array(self.types), len(sizes)).repeat(counts.ravel())

    def _bounds(
        self, starts: np.ndarray, first: np.ndarray, end: np.ndarray, rows: np.ndarray, width: int
    ) -> dict[str, np.ndarray]:
        """For one text, whose words in each row run from `first` to `end`. `rows` are where the rows' pieces start."""
        counts = end - first + sum(self.own)
        offsets = offsets_of(counts)
        words = np.arange(offsets[-1]) + (first - self.own[0] - offsets[:-1]).repeat(counts)
        places = np.arange(width) + rows[:, None]
        return {
            "bounds": pad(starts[words] - rows.repeat(counts), offsets, -1),
            "bounds_lengths": counts,
            "strict_masks": (places >= starts[first, None]) & (places < starts[end, None]),
            "number_of_tokens": end - first,
        }
