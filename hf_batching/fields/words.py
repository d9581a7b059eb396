"""WordsField: words to subword pieces, with the bounds of each word."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError, RowError, require_integer
from hf_batching.core.padding import pad
from hf_batching.core.ragged import offsets_of
from hf_batching.core.tokenizer import describe, frame, literal, named_ids, special_ids
from hf_batching.fields.values import as_list, numbered, split_at_spaces

_MOST_WORDS = 200_000  # Past this, the words seen so far are forgotten.


@dataclass(eq=False)
class WordsField:
    """Lists of words, or strings of them separated by spaces, to a nested Batch, for any fast tokenizer.

    Every word gets a piece, the unknown token if need be. A row that is too long for the model is an error,
    unless `max_length` cuts it between words.

    >>> words = WordsField(tokenizer)(["unbelievable cats", "hi"])
    >>> words.lengths.tolist(), words.bounds.tolist(), words.number_of_tokens.tolist()
    ([6, 3], [[0, 1, 4, 5], [0, 1, 2, -1]], [2, 1])
    """

    tokenizer: Any = field(repr=False)
    _: KW_ONLY
    max_length: int | None = None
    split_markers: bool = False  # Take special tokens of your own, such as [DRUG], for ordinary text.
    is_target: ClassVar[bool] = False

    def __post_init__(self) -> None:
        hidden = special_ids(self.tokenizer) if self.split_markers else named_ids(self.tokenizer)
        self._backend = Tokenizer.from_str(literal(describe(self.tokenizer), hidden))
        if self.tokenizer.pad_token_id is None:
            raise InputError("The tokenizer has no padding token. Set one, as in tokenizer.pad_token = '<pad>'.")
        self._pad, self._unknown = self.tokenizer.pad_token_id, self.tokenizer.unk_token_id
        single = frame(self.tokenizer, "x")
        at = single.special_tokens_mask.index(0)
        self._head, self._tail = [[index] for index in single.ids[:at]], [[index] for index in single.ids[at + 1 :]]
        if self.max_length is not None:
            require_integer("max_length", self.max_length, len(self._head + self._tail) + 1)
        # Byte-level BPE needs a word's leading space. Other tokenizers drop it, or add their own.
        alone, after, both = self._encode(["a", "b", "a b"])
        self._space = "" if alone + after == both else " "
        self._pieces: dict[str, list[int]] = {}

    def count_words(self, values: Sequence[Any]) -> tuple[list[int], list[int]]:
        """How many words each value has, and how many of them are kept."""
        rows = self._split(values)
        return list(map(len, rows)), [len(self._cut(row, pieces)) for row, pieces in enumerate(rows)]

    def __call__(self, values: Sequence[Any]) -> Batch:
        rows = [self._head + self._cut(row, pieces) + self._tail for row, pieces in enumerate(self._split(values))]
        units = list(chain.from_iterable(rows))  # Words and special tokens.
        starts, unit_offsets = offsets_of(list(map(len, units))), offsets_of(list(map(len, rows)))
        offsets, counts = starts[unit_offsets], np.diff(unit_offsets)
        ids = pad(np.fromiter(chain.from_iterable(units), np.int64, starts[-1]), offsets, self._pad)
        lengths, places = np.diff(offsets), np.arange(ids.shape[1])
        arrays = {
            "input_ids": ids,
            "attention_mask": (places < lengths[:, None]).astype(np.int64),
            "lengths": lengths,
            "bounds": pad(starts[:-1] - offsets[:-1].repeat(counts), unit_offsets, -1),
            "bounds_lengths": counts,
            "strict_masks": (places >= len(self._head)) & (places < lengths[:, None] - len(self._tail)),
            "number_of_tokens": counts - len(self._head + self._tail),
        }
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()})

    def _split(self, values: Sequence[Any]) -> list[list[list[int]]]:
        """The pieces of each word of each value."""
        rows = [as_list(row, value, split_at_spaces) for row, value in numbered(values)]
        if len(self._pieces) > _MOST_WORDS:
            self._pieces = {}
        known = self._pieces
        new = list({word for words in rows for word in words if word not in known})
        for word, ids in zip(new, self._encode([word and self._space + word for word in new]), strict=True):
            if not ids and self._unknown is None:
                row = next(row for row, words in enumerate(rows) if word in words)
                raise RowError(row, f"the word {word!r} gives no piece, and the tokenizer has no unknown token")
            known[word] = ids or [self._unknown]
        return [[known[word] for word in words] for words in rows]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        self._backend.encode_special_tokens = True  # Pickling loses it.
        return [each.ids for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _cut(self, row: int, words: list[list[int]]) -> list[list[int]]:
        specials = len(self._head + self._tail)
        length, kept = sum(map(len, words)) + specials, len(words)
        while self.max_length is not None and length > self.max_length:
            kept -= 1
            length -= len(words[kept])
        if words and not kept:
            raise RowError(row, f"its first word has {len(words[0])} pieces, too many for max_length={self.max_length}")
        if length > (limit := self.tokenizer.model_max_length):
            raise RowError(row, f"{length} pieces, and the model takes {limit}. Give max_length={limit} to cut it")
        return words[:kept]
