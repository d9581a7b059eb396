"""This module defines Template, which puts a tokenizer's special tokens around the texts of a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hf_batching.core.ragged import offsets_of
from hf_batching.core.template import TEXT, read_template
from hf_batching.kernels.jit import Ints, Longs, Longs2, kernel

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class Template:
    """A Template lays out one text or two. Its `repr` is hashed into shards' names, so it must not change."""

    slots: tuple[int, ...]  # Each is a special token's id, or TEXT.
    types: tuple[int, ...] | None  # These are the slots' token types, or None where the rows need none.
    separator: int | None = None  # This id stands between documents in one text.

    @classmethod
    def of(cls, tokenizer: "PreTrainedTokenizerBase", texts: int) -> Self:
        separator = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
        return cls(*read_template(tokenizer, texts), separator if texts == 1 else None)

    @property
    def specials(self) -> list[int]:
        return [slot for slot in self.slots if slot != TEXT]

    def fill(self, ids: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Return the rows' ids as int32 [tokens], token types as int8 [tokens] or None, and offsets as int64 [rows +
        1].

        `bounds` is int64 [rows, 2 × texts], and holds the start and the end of each text among the int32 `ids`.
        """
        slots = np.array(self.slots, np.int64)
        sizes = np.ones((len(bounds), len(slots)), np.int64)
        sizes[:, slots == TEXT] = bounds[:, 1::2] - bounds[:, 0::2]
        offsets = offsets_of(sizes.sum(axis=1))
        types = np.tile(np.array(self.types, np.int8), len(bounds)).repeat(sizes.ravel()) if self.types else None
        return _gather(ids, bounds, slots, int(offsets[-1])), types, offsets

    def find_texts(self, row: list[int]) -> list[tuple[int, int]]:
        """Return the start and the end of each text in a finished row."""
        bounds, at = [], 0
        for place, slot in enumerate(self.slots):
            end, later = at + 1, self.slots[place + 1 :]
            if slot == TEXT:
                end = row.index(later[0], at) if TEXT in later else len(row) - len(later)
                bounds.append((at, end))
            at = end
        return bounds


@kernel
def _gather(ids: Ints, bounds: Longs2, slots: Longs, size: int) -> np.ndarray:
    gathered, at = np.empty(size, np.int32), 0
    for row in range(len(bounds)):
        text = 0
        for slot in slots:
            if slot == TEXT:
                source = ids[bounds[row, 2 * text] : bounds[row, 2 * text + 1]]
                target = gathered[at : at + len(source)]
                for i in range(len(source)):
                    target[i] = source[i]
                at, text = at + len(source), text + 1
            else:
                gathered[at] = slot
                at += 1
    return gathered
