"""This module defines WordsField, which turns words into subword pieces with the bounds of each word."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from typing import ClassVar

import numpy as np
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from hf_batching.core.batch import Batch
from hf_batching.core.fingerprints import PROBE, identity_hash, remembered
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.tokenizer import describe, is_fast, literal, named_ids, special_ids
from hf_batching.errors import InputError, RowError, require_integer
from hf_batching.fields.values import Text, as_list, numbered, split_at_spaces
from hf_batching.fields.word_layout import Layout, Words

_MOST_WORDS = 200_000  # Past this, the words seen so far are forgotten.


@dataclass(eq=False)
class WordsField:
    """A WordsField turns words into a nested Batch of pieces, and says where each word starts.

    Every word gets a piece, the unknown token if necessary.

    Args:
        tokenizer: A fast tokenizer with a padding token.
        max_length: The maximum number of pieces in a row, which is then cut between words. Without it, a row that
            exceeds the tokenizer's `model_max_length` is an error.
        pair: The column of a second text, which is tokenized in the same row and has its bounds under `.pair`.
        split_markers: Whether special tokens of your own, such as [DRUG], are taken for ordinary text.

    >>> words = WordsField(tokenizer)(["unbelievable cats", "hi"])
    >>> words.lengths.tolist(), words.bounds.tolist(), words.number_of_tokens.tolist()
    ([6, 3], [[0, 1, 4, 5], [0, 1, 2, -1]], [2, 1])
    """

    tokenizer: PreTrainedTokenizerBase = field(repr=False)
    _: KW_ONLY
    max_length: int | None = None
    pair: str | None = None
    split_markers: bool = False
    is_target: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not is_fast(self.tokenizer):
            raise InputError(f"Words need a fast tokenizer, and {type(self.tokenizer).__name__} is a Python one.")
        self._backend, self._identity = _backend_of(self.tokenizer, self.split_markers)
        if self.tokenizer.pad_token_id is None:
            raise InputError("The tokenizer has no padding token. Set one, as in tokenizer.pad_token = '<pad>'.")
        self._pad, self._unknown = self.tokenizer.pad_token_id, self.tokenizer.unk_token_id
        self.layout = Layout.of(self.tokenizer, 1 if self.pair is None else 2)
        if self.max_length is not None:
            require_integer("max_length", self.max_length, self.layout.specials + self.layout.texts)
        # Byte-level BPE needs a word's leading space. Other tokenizers drop it, or add their own.
        alone, after, both = self._tokenize(["a", "b", "a b"])
        self._space = "" if alone + after == both else " "
        self._pieces: dict[str, list[int]] = {}

    def count_pieces(self, values: Sequence[Text]) -> list[list[int]]:
        """Count the pieces of each word, whatever `max_length` is.

        Args:
            values: For each row, a list of words, or a string of them separated by spaces.

        Returns:
            A list of counts for each row.
        """
        return [list(map(len, words)) for words in self._split(values)]

    def __call__(self, values: Sequence[Text], pairs: Sequence[Text] | None = None) -> Batch:
        """Tokenize the words, and pad them.

        Args:
            values: For each row, a list of words, or a string of them separated by spaces.
            pairs: The second text's values, if and only if the field has `pair`.

        Returns:
            A Batch. `input_ids`, `attention_mask` and `strict_masks`, which marks the text's own pieces, have the shape
            [rows, pieces]. `bounds` holds where each word or special token starts, padded with -1. `lengths`,
            `bounds_lengths` and `number_of_tokens` count each row's pieces, bounds and words. `strict_masks` is bool,
            and the others are int64. A pair adds `.pair`, and `token_type_ids` if the model takes them.
        """
        return self.pad([pieces for pieces, _ in self.ids(values, pairs)])

    def ids(self, values: Sequence[Text], pairs: Sequence[Text] | None = None) -> list[tuple[Ragged, np.ndarray]]:
        """Tokenize the words, without special tokens or padding.

        Args:
            values: For each row, a list of words, or a string of them separated by spaces.
            pairs: The second text's values, if and only if the field has `pair`.

        Returns:
            For each text, the int64 pieces that are kept, by row and by word, and how many words each row had, as int64
            [rows].
        """
        rows = self._texts(values, pairs)
        kept = [self._cut(row, texts) for row, texts in enumerate(rows)]
        found = []
        for text in range(self.layout.texts):
            words = [word for texts in kept for word in texts[text]]
            offsets = offsets_of([len(texts[text]) for texts in kept]), offsets_of(list(map(len, words)))
            pieces = np.fromiter(chain.from_iterable(words), np.int64, offsets[1][-1])
            found.append((Ragged(pieces, offsets), np.array([len(texts[text]) for texts in rows], np.int64)))
        return found

    def pad(self, texts: list[Ragged]) -> Batch:
        """Add the special tokens, and pad.

        Args:
            texts: Each text's pieces, as `ids` gives them.

        Returns:
            The Batch that calling the field gives.
        """
        return self.layout.batch(texts, self._pad)

    def _texts(self, values: Sequence[Text], pairs: Sequence[Text] | None) -> list[tuple[Words, ...]]:
        if (pairs is None) != (self.pair is None):
            raise InputError("A WordsField takes the values of a second text if, and only if, it has pair=.")
        return list(zip(*(self._split(column) for column in (values, pairs) if column is not None), strict=True))

    def _split(self, values: Sequence[Text]) -> list[Words]:
        """Return the pieces of each word of each value."""
        rows = [as_list(row, value, split_at_spaces) for row, value in numbered(values)]
        if len(self._pieces) > _MOST_WORDS:
            self._pieces = {}
        known = self._pieces
        new = list({word for words in rows for word in words if word not in known})
        for word, ids in zip(new, self._tokenize([word and self._space + word for word in new]), strict=True):
            if not ids and self._unknown is None:
                row = next(row for row, words in enumerate(rows) if word in words)
                raise RowError(row, f"the word {word!r} gives no piece, and the tokenizer has no unknown token")
            known[word] = ids or [self._unknown]
        return [[known[word] for word in words] for words in rows]

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        self._backend.encode_special_tokens = True  # Pickling loses it.
        return [each.ids for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _cut(self, row: int, texts: tuple[Words, ...]) -> tuple[Words, ...]:
        """Return the texts within `max_length`. The longer loses its last word until they fit."""
        lengths, kept = [sum(map(len, words)) for words in texts], list(map(len, texts))
        while self.max_length is not None and sum(lengths) + self.layout.specials > self.max_length:
            text = lengths.index(max(lengths))
            kept[text] -= 1
            lengths[text] -= len(texts[text][kept[text]])
            if not kept[text]:
                pieces = len(texts[text][0])
                raise RowError(row, f"its first word has {pieces} pieces, too many for max_length={self.max_length}")
        if (length := sum(lengths) + self.layout.specials) > (limit := self.tokenizer.model_max_length):
            windows = "Keep every word with split_windows, or give" if self.pair is None else "Give"
            raise RowError(row, f"{length} pieces, and the model takes {limit}. {windows} max_length={limit} to cut it")
        return tuple(words[:count] for words, count in zip(texts, kept, strict=True))


@remembered
def _backend_of(tokenizer: PreTrainedTokenizerBase, split_markers: bool) -> tuple[Tokenizer, str]:
    """Return a backend in which no word spells a special token, and the tokenizer's identity."""
    description, hidden = describe(tokenizer), special_ids(tokenizer) if split_markers else named_ids(tokenizer)
    backend = Tokenizer.from_str(literal(description, hidden))
    return backend, identity_hash(description, backend.encode(PROBE, add_special_tokens=False).ids)
