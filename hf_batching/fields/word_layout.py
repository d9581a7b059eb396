"""This module lays out one or two texts of words among special tokens, and finds where each word starts."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from hf_batching.core.batch import Batch
from hf_batching.core.padding import attention_mask, pad
from hf_batching.core.ragged import Ragged, offsets_of, ranges
from hf_batching.core.template import TEXT, read_template
from hf_batching.errors import InputError

Words = list[list[int]]  # Each word is a list of pieces. Here a special token is a word too.


class Laid(NamedTuple):
    """A Laid holds rows as int64 arrays. A row's stretches are gap, text, gap, and for a pair another text and gap."""

    ids: np.ndarray  # The shape is [pieces].
    offsets: np.ndarray  # Each row starts at this piece. The shape is [rows + 1].
    starts: np.ndarray  # Each word starts at this piece. The shape is [words + 1].
    firsts: np.ndarray  # Each stretch starts at this word. The shape is [stretches + 1].


@dataclass(frozen=True)
class Layout:
    gaps: list[Words]  # These special tokens stand before, between and after the texts.
    types: tuple[int, ...] | None  # Each special token and each text has a token type, if the model takes them.
    own: tuple[int, int]  # A text's bounds include this many special tokens before and after it.

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, texts: int) -> Self:
        (single, _), (slots, types) = read_template(tokenizer, 1), read_template(tokenizer, texts)
        gaps: list[Words] = [[]]
        for slot in slots:
            if slot == TEXT:
                gaps.append([])
            else:
                gaps[-1].append([slot])
        own = single.index(TEXT), single[::-1].index(TEXT)
        if texts > 1 and len(gaps[1]) < max(own):
            raise InputError("The tokenizer puts too few special tokens between two texts to give each its bounds.")
        return cls(gaps, types, own)

    @property
    def texts(self) -> int:
        return len(self.gaps) - 1

    @property
    def specials(self) -> int:
        return sum(map(len, self.gaps))

    def lay_out(self, texts: list[Ragged]) -> Laid:
        """Put the special tokens around the `texts`, each of which holds pieces by row and by word."""
        gaps = [np.array(gap, np.int64).ravel() for gap in self.gaps]
        members: list[Any] = [member for pair in zip(gaps, texts, strict=False) for member in pair] + gaps[-1:]
        rows = len(texts[0].offsets[0]) - 1
        # All members' words go in one list. For each row and member, we keep its first word there and its count.
        sizes: list[np.ndarray] = []
        pieces, firsts, counts = [], [], []
        for member in members:
            before = sum(map(len, sizes))
            is_text = isinstance(member, Ragged)
            pieces.append(member.values if is_text else member)
            sizes.append(np.diff(member.offsets[1]) if is_text else np.ones(len(member), np.int64))
            firsts.append(before + (member.offsets[0][:-1] if is_text else np.zeros(rows, np.int64)))
            counts.append(np.diff(member.offsets[0]) if is_text else np.full(rows, len(member)))
        stretches, size = np.stack(counts, axis=1).ravel(), np.concatenate(sizes)
        words = ranges(np.stack(firsts, axis=1).ravel(), stretches)
        ids = np.concatenate(pieces)[ranges(offsets_of(size)[words], size[words])]
        starts, first_words = offsets_of(size[words]), offsets_of(stretches)
        return Laid(ids, starts[first_words[:: len(members)]], starts, first_words)

    def batch(self, texts: list[Ragged], fill: int) -> Batch:
        """Return the padded Batch that `WordsField.__call__` describes."""
        pieces, offsets, starts, firsts = self.lay_out(texts)
        step, ids, lengths = 2 * self.texts + 1, pad(pieces, offsets, fill), np.diff(offsets)
        arrays = {"input_ids": ids, "attention_mask": attention_mask(lengths, ids.shape[1]), "lengths": lengths}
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
        """Return each piece's token type, from the number of pieces in each stretch, of shape [rows, stretches]."""
        is_text = np.array([*chain(*([False] * len(gap) + [True] for gap in self.gaps))][:-1])
        counts = np.ones((len(sizes), len(is_text)), np.int64)
        counts[:, is_text] = sizes[:, 1::2]
        return np.tile(np.array(self.types), len(sizes)).repeat(counts.ravel())

    def _bounds(
        self, starts: np.ndarray, first: np.ndarray, end: np.ndarray, rows: np.ndarray, width: int
    ) -> dict[str, np.ndarray]:
        """Return the bounds of one text, whose words run from `first` to `end` in rows that start at pieces `rows`."""
        counts = end - first + sum(self.own)
        offsets = offsets_of(counts)
        words = ranges(first - self.own[0], counts)
        places = np.arange(width) + rows[:, None]
        return {
            "bounds": pad(starts[words] - rows.repeat(counts), offsets, -1),
            "bounds_lengths": counts,
            "strict_masks": (places >= starts[first, None]) & (places < starts[end, None]),
            "number_of_tokens": end - first,
        }
