"""Calling the tokenizer: on whole sentences, or on many units at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress

import numpy as np
from tokenizers import AddedToken, Tokenizer

from hf_batching.core.ragged import from_arrow, offsets_of, to_arrow
from hf_batching.corpus.encoding.pieces import STARTS

DOUBTFUL = -1  # In place of the ids of a unit that can't be tokenized alone: see added.py.

_UNITS_A_CALL = 256
_CHARACTERS_A_CALL = 500_000  # tokenizers needs about 100 bytes for each.
_MARK = "\n"  # Text on either side of an added token is tokenized apart, and no sentence holds a line break.


@lru_cache(maxsize=2)
def load_backend(file: str, size: int) -> Tokenizer:
    """The tokenizer of `file`, whose ids are under `size`, with _MARK added."""
    backend = Tokenizer.from_str(file)
    backend.encode_special_tokens = True
    # A new token gets the next id by count. Where the ids have holes, that is a real token's, so use those up.
    taken = max([backend.get_vocab_size(with_added_tokens=False) - 1, *backend.get_added_tokens_decoder()])
    backend.add_tokens([AddedToken(f"\0 hole {hole} \0", normalized=False) for hole in range(taken + 1, size)])
    backend.add_tokens([AddedToken(_MARK, normalized=False)])
    return backend


def normalizer_of(backend: Tokenizer) -> Callable[[str], str]:
    return str if backend.normalizer is None else backend.normalizer.normalize_str


def encode_each(backend: Tokenizer, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ids of all the texts, and their offsets."""
    sizes = offsets_of([len(text) for text in texts])
    arrays, start = [np.empty(0, np.int32)], 0
    lengths: list[int] = []
    while start < len(texts):
        stop = int(sizes.searchsorted(sizes[start] + _CHARACTERS_A_CALL))
        rows = [row.ids for row in backend.encode_batch_fast(texts[start:stop], add_special_tokens=False)]
        arrays.append(np.fromiter(chain.from_iterable(rows), np.int32))
        lengths.extend(map(len, rows))
        start = stop
    return np.concatenate(arrays), offsets_of(lengths)


def take_rows(ids: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    taken = from_arrow(to_arrow(ids, offsets).take(rows))
    return taken.values, taken.offsets[0]


@dataclass(frozen=True)
class UnitEncoder:
    """Gives units their ids. One call for many units costs a third of a call for each."""

    file: str = field(repr=False)
    flags: bytes = field(repr=False)
    marks_words: bool  # A unit of ASCII letters and digits is one word, and only its first piece lacks "##".
    raw_doubt: str  # Patterns for doubtful units, before and after normalizing.
    normalized_doubt: str

    def __call__(self, units: list[str]) -> tuple[np.ndarray, np.ndarray]:
        backend = load_backend(self.file, len(self.flags))
        doubtful = self._find_doubtful(backend, units)
        plain = ~doubtful & np.array([self.marks_words and unit.isalnum() and unit.isascii() for unit in units])
        marked = ~doubtful & ~plain

        words = _encode_joined(backend, list(compress(units, plain)), " ")
        word_starts = np.flatnonzero(np.frombuffer(self.flags, np.uint8)[words] & STARTS)
        # Any other unit needs a mark at its start, at the price of a token.
        others = _encode_joined(backend, list(compress(units, marked)), _MARK)
        marks = others == backend.token_to_id(_MARK)
        other_starts = len(words) + np.flatnonzero(marks) - np.arange(np.count_nonzero(marks))
        ids = np.concatenate([words, others[~marks], np.array([DOUBTFUL], np.int32)])
        offsets = np.concatenate([word_starts, other_starts, [len(ids) - 1, len(ids)]])

        rows = np.full(len(units), len(offsets) - 2)
        rows[plain] = np.arange(len(word_starts))
        rows[marked] = len(word_starts) + np.arange(len(other_starts))
        return take_rows(ids, offsets, rows)

    def _find_doubtful(self, backend: Tokenizer, units: list[str]) -> np.ndarray:
        doubtful = np.zeros(len(units), bool)
        for pattern, prepare in ((self.raw_doubt, str), (self.normalized_doubt, normalizer_of(backend))):
            if pattern:
                doubtful |= np.fromiter(map(bool, map(re.compile(pattern).search, map(prepare, units))), bool)
        return doubtful


def _encode_joined(backend: Tokenizer, units: list[str], mark: str) -> np.ndarray:
    calls = [mark + mark.join(units[at : at + _UNITS_A_CALL]) for at in range(0, len(units), _UNITS_A_CALL)]
    return encode_each(backend, calls)[0]
