"""This module defines TextField, which turns strings into the ids of a counted vocabulary."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, starmap
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from hf_batching.core.padding import IGNORED, pad
from hf_batching.core.ragged import Ragged, offsets_of, plain
from hf_batching.errors import InputError, RowError, require_integer
from hf_batching.fields.values import Numbers, Text, as_list, by_count, in_slices, numbered
from hf_batching.fields.vectors import load_vectors

UNK, PAD = "<unk>", "<pad>"


@dataclass(eq=False, kw_only=True)
class TextField:
    """A TextField turns strings or token lists into padded ids, the same ids as torchtext 0.6's `Field` gave.

    `vocab` maps tokens to ids, in order: `<unk>`, `<pad>`, the init and end tokens, then the words.

    Args:
        tokenize: A function from a string to its tokens. A list of tokens is taken as it is.
        lower: Whether to put the tokens in lower case.
        init_token: A token to put before each row, or None.
        eos_token: A token to put after each row, or None.
        fix_length: The width to which every row is cut or padded, those two tokens included. By default it is the
            longest row's.
        include_lengths: Whether to return the rows' lengths with the ids.
        batch_first: Whether rows are the first axis, and not the second.
        is_target: Whether the model predicts this text, so that rows to predict on may lack it.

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
        self.restore({}, 0, 1)
        self._head, self._tail = ([] if token is None else [token] for token in (self.init_token, self.eos_token))
        self._room = None
        if self.fix_length is not None:
            require_integer("fix_length", self.fix_length, len(self._head + self._tail) + 1)
            self._room = self.fix_length - len(self._head + self._tail)

    @property
    def vocab(self) -> dict[str, int]:
        """Return the ids by token. You may assign such a mapping, or a list of tokens, with the specials anywhere."""
        return self._vocab

    @vocab.setter
    def vocab(self, vocab: Mapping[str, int] | Sequence[str]) -> None:
        if not isinstance(vocab, Mapping | list | tuple):
            raise InputError(
                f"A vocabulary maps tokens to ids, or lists them. For torchtext's, pass its itos, not {vocab!r:.60}."
            )
        ids = dict(vocab) if isinstance(vocab, Mapping) else {token: index for index, token in enumerate(vocab)}
        if sorted(ids.values()) != list(range(len(vocab))):
            raise InputError(
                f"A vocabulary of {len(vocab):,} tokens must have each id from 0 to {len(vocab) - 1:,} once."
            )
        if lacking := [token for token in (UNK, PAD, *self._head, *self._tail) if token not in ids]:
            raise InputError(f"The vocabulary lacks the special tokens {lacking}.")
        self.restore({token: int(ids[token]) for token in sorted(ids, key=ids.__getitem__)}, ids[UNK], ids[PAD])

    def restore(self, vocab: dict[str, int], unk_id: int, pad_id: int) -> None:
        """Take a saved vocabulary as it is, with no checks.

        Args:
            vocab: The ids by token.
            unk_id: The id of unknown tokens.
            pad_id: The id of padding.
        """
        self._vocab, self.unk_id, self.pad_id = vocab, int(unk_id), int(pad_id)

    def build_vocab(self, *columns: Iterable[Text], min_freq: int = 1, max_size: int | None = None) -> Self:
        """Count the tokens in one pass, and number them in `vocab` by falling count.

        Args:
            *columns: One or more columns of strings or token lists.
            min_freq: How often a word must occur to get an id.
            max_size: The maximum number of words to keep, the specials apart, or None for all.

        Returns:
            This field.
        """
        if max_size is not None:
            require_integer("max_size", max_size, 0)
        counts = Counter[str]()
        for first, values in in_slices(columns):
            counts.update(self._counted(first, values))
        specials = dict.fromkeys([UNK, PAD, *self._head, *self._tail])
        words = [word for word in by_count(counts) if counts[word] >= min_freq and word not in specials]
        self.vocab = {token: index for index, token in enumerate([*specials, *words[:max_size]])}
        return self

    def _counted(self, first: int, values: list[Any]) -> Counter[str]:
        """Count the tokens of the rows from number `first` on. Under `str.split`, Arrow counts the distinct words."""
        if self.tokenize is not str.split or set(map(type, values)) != {str}:
            return Counter(chain.from_iterable(starmap(self._tokens, enumerate(values, first))))
        words = pc.value_counts(pc.ascii_split_whitespace(pa.array(values, pa.large_string())).flatten())
        counts = Counter[str]()
        for word, count in zip(*(column.to_pylist() for column in words.flatten()), strict=True):
            for token in (word.lower() if self.lower else word).split():  # Python knows more kinds of white space.
                counts[token] += count
        return counts

    def decode(self, ids: Numbers) -> list[list[str]]:
        """Turn ids back into tokens.

        Args:
            ids: Rows of ids as a tensor, an array or lists, laid out as this field gives them.

        Returns:
            The tokens of each row. Padding and -100 are left out, and so is all that follows the end token. An id past
            the vocabulary, which a model with one size for both languages can generate, gives `<unk>`.
        """
        self._require_vocab()
        rows = plain(ids[0] if self.include_lengths and isinstance(ids, tuple) else ids)
        if not isinstance(rows, list | tuple) or not all(isinstance(row, list | tuple) for row in rows):
            one = "[ids]" if self.batch_first else "ids[:, None]"
            raise InputError(f"decode takes rows of ids, not {rows!r:.60}. For one row, pass {one}.")
        tokens = {index: token for token, index in self.vocab.items()}
        decoded = []
        for row, indices in enumerate(map(plain, rows if self.batch_first else zip(*rows, strict=True))):
            kept = [index for index in indices if index not in (self.pad_id, IGNORED)]
            if not all(isinstance(index, int) and index >= 0 for index in kept):
                raise RowError(row, f"{indices!r:.60} are not all ids. For logits, pass their argmax")
            decoded.append(self._ended([tokens.get(index, tokens[self.unk_id]) for index in kept]))
        return decoded

    def _ended(self, tokens: list[str]) -> list[str]:
        """A row's first token never ends it, since BART's decoder starts from the end token."""
        return tokens[: tokens.index(self._tail[0], 1) + 1] if self.eos_token in tokens[1:] else tokens

    def load_vectors(self, path: str | os.PathLike[str]) -> torch.Tensor:
        """Read the vocabulary's word vectors, and log how many were found.

        Args:
            path: A GloVe, word2vec or fastText text file.

        Returns:
            A float32 tensor of shape [ids, width], with zeros for the tokens that the file lacks.
        """
        self._require_vocab()
        return load_vectors(path, self.vocab)

    def _require_vocab(self) -> None:
        if not self.vocab:
            raise InputError("The TextField has no vocabulary yet: call build_vocab(values).")

    def __call__(self, values: Sequence[Text]) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        """Tokenize the values, and pad their ids.

        Args:
            values: For each row, a string or a list of tokens.

        Returns:
            The ids as int64 [rows, width], or [width, rows] without `batch_first`. With `include_lengths`, it is a
            tuple of those and the lengths, as int64 [rows].
        """
        ids, _ = self.ids(values)
        padded, lengths = self.tensors(
            pad(ids.values, ids.offsets[0], self.pad_id), np.diff(ids.offsets[0]), self.pad_id
        )
        return (padded, lengths) if self.include_lengths else padded

    @property
    def specials(self) -> int:
        """Return how many init and end tokens each row gets."""
        return len(self._head + self._tail)

    def ids(self, values: Sequence[Any]) -> tuple[Ragged, np.ndarray]:
        """Tokenize the values, without padding.

        Args:
            values: For each row, a string or a list of tokens.

        Returns:
            The int64 ids by row, with the init and end tokens, and how many words each row had before `fix_length` cut
            it, as int64 [rows].
        """
        self._require_vocab()
        if self.tokenize is str.split and not isinstance(values, str) and set(map(type, values)) == {str}:
            rows = list(map(str.split, map(str.lower, values) if self.lower else values))  # This is faster.
        else:
            rows = [self._tokens(row, value) for row, value in numbered(values)]
        counts = np.fromiter(map(len, rows), np.int64, len(rows))
        if self._room is not None:
            rows = [tokens[: self._room] for tokens in rows]
        offsets = offsets_of(np.minimum(counts, self._room or counts) + self.specials)
        ids, is_word = np.empty(offsets[-1], np.int64), np.ones(offsets[-1], bool)
        for token, places in ((self.init_token, offsets[:-1]), (self.eos_token, offsets[1:] - 1)):
            if token is not None:
                ids[places], is_word[places] = self.vocab[token], False
        ids[is_word] = np.fromiter(map(self.vocab.get, chain.from_iterable(rows), repeat(self.unk_id)), np.int64)
        return Ragged(ids, (offsets,)), counts

    def tensors(self, ids: np.ndarray, lengths: np.ndarray, fill: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Bring padded ids to this field's width and order of axes.

        Args:
            ids: The padded ids, as int64 [rows, width].
            lengths: The rows' lengths, as int64 [rows].
            fill: The id with which the rows are padded.

        Returns:
            The ids and the lengths, as tensors.
        """
        if self.fix_length is not None:
            if ids.shape[1] > self.fix_length:
                raise RowError(int(lengths.argmax()), f"{ids.shape[1]} ids are more than fix_length={self.fix_length}")
            ids = np.concatenate([ids, np.full((len(ids), self.fix_length - ids.shape[1]), fill)], axis=1)
        return torch.from_numpy(ids if self.batch_first else np.ascontiguousarray(ids.T)), torch.from_numpy(lengths)

    def _tokens(self, row: int, value: Text) -> list[str]:
        tokens = as_list(row, value.rstrip("\n") if isinstance(value, str) else value, self.tokenize)
        try:
            "".join(tokens)  # This is the quickest check that all are strings.
        except TypeError:
            raise RowError(
                row, f"tokenize must give strings, which the field numbers itself, not {tokens!r:.60}"
            ) from None
        return list(map(str.lower, tokens)) if self.lower else tokens
