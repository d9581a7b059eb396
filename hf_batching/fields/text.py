"""TextField: strings to ids from a counted vocabulary."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
import torch

from hf_batching.core.errors import InputError, require_integer
from hf_batching.core.padding import pad
from hf_batching.core.ragged import offsets_of
from hf_batching.fields.values import as_list, by_count, numbered

UNK, PAD = 0, 1


@dataclass(eq=False, kw_only=True)
class TextField:
    """Strings or token lists to padded ids, the same ids as torchtext 0.6's `Field` gave.

    `vocab` maps tokens to ids, in order: `<unk>`, `<pad>`, the init and end tokens, then the words.

    >>> field = TextField(lower=True, init_token="<s>", eos_token="</s>", include_lengths=True)
    >>> ids, lengths = field.build_vocab(["b a b c", "A"])(["b a b c", "A"])
    >>> ids.tolist(), lengths.tolist()
    ([[2, 5, 4, 5, 6, 3], [2, 4, 3, 1, 1, 1]], [6, 3])
    """

    tokenize: Callable[[str], Iterable[str]] = str.split
    lower: bool = False
    init_token: str | None = None
    eos_token: str | None = None
    fix_length: int | None = None
    include_lengths: bool = False
    batch_first: bool = True
    is_target: bool = False

    def __post_init__(self) -> None:
        if not callable(self.tokenize):
            raise InputError(f"tokenize must be a function from a string to its tokens, not {self.tokenize!r}.")
        self.vocab: dict[str, int] = {}
        self._head, self._tail = ([] if token is None else [token] for token in (self.init_token, self.eos_token))
        self._room = None
        if self.fix_length is not None:
            require_integer("fix_length", self.fix_length, len(self._head + self._tail) + 1)
            self._room = self.fix_length - len(self._head + self._tail)

    def build_vocab(self, values: Iterable[Any], min_freq: int = 1, max_size: int | None = None) -> Self:
        """Count `values` in one pass. `max_size` is the most words, the special tokens apart."""
        if max_size is not None:
            require_integer("max_size", max_size, 0)
        counts = Counter(chain.from_iterable(self._tokens(row, value) for row, value in numbered(values)))
        specials = dict.fromkeys(["<unk>", "<pad>", *self._head, *self._tail])
        words = [word for word in by_count(counts) if counts[word] >= min_freq and word not in specials]
        self.vocab = {token: index for index, token in enumerate([*specials, *words[:max_size]])}
        return self

    def count_words(self, values: Sequence[Any]) -> tuple[list[int], list[int]]:
        """How many words each value has, and how many of them are kept."""
        counts = [len(self._tokens(row, value)) for row, value in numbered(values)]
        return counts, [min(count, self._room or count) for count in counts]

    def __call__(self, values: Sequence[Any]) -> Any:
        if not self.vocab:
            raise InputError("The TextField has no vocabulary yet: call build_vocab(values).")
        if self.tokenize is str.split and not isinstance(values, str) and set(map(type, values)) == {str}:
            rows = list(map(str.split, map(str.lower, values) if self.lower else values))  # The same, but faster.
        else:
            rows = [self._tokens(row, value) for row, value in numbered(values)]
        if self._room is not None:
            rows = [tokens[: self._room] for tokens in rows]
        counts = np.fromiter(map(len, rows), np.int64, len(rows))
        lengths = counts + len(self._head + self._tail)
        flat = np.fromiter(map(self.vocab.get, chain.from_iterable(rows), repeat(UNK)), np.int64, counts.sum())
        ids = pad(flat, offsets_of(counts), PAD, self.fix_length or int(lengths.max(initial=0)))
        if self._head:
            ids[:, 1:] = ids[:, :-1]
            ids[:, :1] = self.vocab[self._head[0]]
        if self._tail:
            ids[np.arange(len(rows)), lengths - 1] = self.vocab[self._tail[0]]
        tensor = torch.from_numpy(ids if self.batch_first else np.ascontiguousarray(ids.T))
        return (tensor, torch.from_numpy(lengths)) if self.include_lengths else tensor

    def _tokens(self, row: int, value: Any) -> list[str]:
        tokens = as_list(row, value.rstrip("\n") if isinstance(value, str) else value, self.tokenize)
        return list(map(str.lower, tokens)) if self.lower else tokens
