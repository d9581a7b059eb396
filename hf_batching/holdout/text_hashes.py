"""This module hashes text so that white space, letter case and the composition of accents make no difference.
Nor do digits, in a text of five words or more. A shorter text, or one that is made of codes, is told apart by them.
The hash of a whole text decides the draw, so it never changes. N-grams also ignore the letters of a code.

The hash is a polynomial of the normalized characters. Whatever one character is normalized to, whether nothing or "ss",
appending it is one multiplication and one addition, so a table holds those two numbers for each character.
"""

import unicodedata
from functools import cache

import numpy as np

from hf_batching.corpus.texts import Texts, read_character
from hf_batching.kernels.jit import FNV_PRIME, GOLDEN, Bytes, Longs, Longs2, helper, kernel
from hf_batching.kernels.memory import address_of
from hf_batching.tokenization.token_flags import UNSPACED

EMPTY = 1.0  # This is the hash value of an empty text, which no share draws.
NGRAM_WORDS = 5

_FACTOR, _TERM, _LENGTH, _ROLE, _KIND = range(5)  # These are the columns of the table.
_INSIDE, _LAST, _BETWEEN = range(3)  # A character is inside a word, ends its word, or is in none.
_LETTER, _DIGIT = 1, 2  # These are the kinds of character in a word.
_SPACE, _HYPHEN = map(ord, " -")
_ROWS = 0x10001  # Each half of the table has this many.
_ENOUGH = 100_000  # A long document's first chunk has this many normalized characters, wherever it was cut.


def hash_values_of(texts: Texts, seed: int, are_keys: bool) -> np.ndarray:
    """Return a float64 from 0 to 1 for each text. Another `seed` gives independent numbers. Keys keep their digits."""
    return _hash_values(*texts, _table(), seed % 2**63, are_keys)


def ngrams_of(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Return the int64 hash of each run of five words [n-grams], and the texts' offsets among them [texts + 1].

    A text of fewer words is one n-gram. A word that holds a digit is skipped, with all that hyphens join to it,
    in a text of five words or more. So it is in a shorter text with codes, such as a UUID, and as many other words.
    """
    return _ngrams(*texts, _table())


@cache
def _table() -> np.ndarray:
    """Make a row for each character up to U+FFFF, and one for all later ones, which aren't normalized.

    A second half of the table repeats the first, but appending a digit does nothing there.
    """
    table = np.tile([FNV_PRIME, 0, 1, _INSIDE, _LETTER], (_ROWS, 1))
    for code in range(0x10000):
        character = chr(code)
        normalized = unicodedata.normalize("NFD", character.upper().casefold()).strip().strip("\ufeff")
        if normalized != character:
            term = sum((ord(each) + 1) * FNV_PRIME**power for power, each in enumerate(reversed(normalized))) - code - 1
            row = [FNV_PRIME ** len(normalized) % 2**64, term % 2**64, len(normalized)]
            table[code, :_ROLE] = np.array(row, np.uint64).view(np.int64)
        if unicodedata.category(character)[0] not in "LMN":
            table[code, _ROLE:] = _BETWEEN, 0
        elif character.isdecimal():
            table[code, _KIND] = _DIGIT
        elif UNSPACED.match(character) and code % (2 if code > 0x2E00 else 5) == 0 and normalized == character:
            table[code, _ROLE] = _LAST  # With no spaces to go by, so many make words of about the usual length.
    digits, blind = np.flatnonzero(table[:, _KIND] == _DIGIT), table.copy()
    blind[digits, _FACTOR], blind[digits, _TERM] = 1, -digits - 1
    return np.concatenate([table, blind])


@helper
def _first_row(at: int, stop: int, table: np.ndarray) -> int:
    """Return where the table's half for the text between two addresses starts.

    Words and numbers count toward the five, but not codes such as "B12", and one of them must be a word.
    """
    count = kinds = met = 0
    while at < stop:
        code, size = read_character(at)
        at, kinds = at + size, kinds | table[min(code, 0x10000), _KIND]
        if table[min(code, 0x10000), _ROLE] != _INSIDE or at == stop:
            if kinds in (_LETTER, _DIGIT):
                count, met = count + 1, met | kinds
            if count >= NGRAM_WORDS and met & _LETTER:
                return _ROWS
            kinds = 0
    return 0


@helper
def _mixed(key: int) -> int:
    """Return 52 well-spread bits."""
    key = (key ^ key >> 29) * GOLDEN
    key = (key ^ key >> 32) * GOLDEN
    return key >> 12 & 2**52 - 1


@kernel
def _hash_values(data: Bytes, offsets: Longs, table: Longs2, seed: int, are_keys: bool) -> np.ndarray:
    hash_values, text = np.empty(len(offsets) - 1), address_of(data)
    for number in range(len(hash_values)):
        at, key, length = offsets[number], 0, 0
        half = 0 if are_keys else _first_row(text + at, text + offsets[number + 1], table)
        while at < offsets[number + 1] and length < _ENOUGH:
            code, size = read_character(text + at)
            row = half + min(code, 0x10000)
            key = key * table[row, _FACTOR] + table[row, _TERM] + code + 1
            at, length = at + size, length + table[row, _LENGTH]
        hash_values[number] = _mixed(key + seed * GOLDEN) / 2**52 if length else EMPTY
    return hash_values


@helper
def _list_words(at: int, stop: int, table: np.ndarray, with_digits: bool, words: np.ndarray) -> tuple[int, int]:
    """Write the hashes of the words between two addresses. Return their number, and that of the codes among all."""
    count = joined = codes = kinds = word = 0  # The words from number `joined` on have hyphens between them.
    while at <= stop:
        code, size = read_character(at) if at < stop else (_SPACE, 1)
        row, at = min(code, 0x10000), at + size
        role, longer = table[row, _ROLE], word * table[row, _FACTOR] + table[row, _TERM] + code + 1
        word, kinds = word if role == _BETWEEN else longer, kinds | table[row, _KIND]
        words[count] = word  # It is written at every character, as a branch would mispredict.
        count += 1 if (role != _INSIDE) & (word != 0) else 0
        ends = (role != _INSIDE) & (code != _HYPHEN)
        if ends & (kinds >= _DIGIT):
            codes, count = codes + (kinds & _LETTER), count if with_digits else joined
        word, joined, kinds = word if role == _INSIDE else 0, count if ends else joined, 0 if ends else kinds
    return count, codes


@kernel
def _ngrams(data: Bytes, offsets: Longs, table: Longs2) -> tuple[np.ndarray, np.ndarray]:
    """It lists a text's words, and then writes the n-grams over them."""
    ngrams, bounds = np.empty(len(data) // 2 + len(offsets) + 1, np.int64), np.zeros(len(offsets), np.int64)
    text = address_of(data)
    for number in range(len(offsets) - 1):
        first, start, stop = bounds[number], text + offsets[number], text + offsets[number + 1]
        words, codes = _list_words(start, stop, table, False, ngrams[first:])
        if not (words and (0 < codes <= words or _first_row(start, stop, table))):
            words, _ = _list_words(start, stop, table, True, ngrams[first:])
        count = first + words
        bounds[number + 1] = max(count - NGRAM_WORDS + 1, min(first + 1, count))
        for at in range(first, bounds[number + 1]):
            key = 0
            for place in range(at, min(at + NGRAM_WORDS, count)):
                key = (key + ngrams[place]) * GOLDEN
            ngrams[at] = _mixed(key)
    return ngrams[: bounds[-1]], bounds
