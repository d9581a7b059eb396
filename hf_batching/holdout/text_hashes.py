"""Hashes of text that white space, letter case and the composition of accents don't change.

The hash is a polynomial of the folded characters. Whatever one character folds to, be it nothing or "ss", appending
it is one multiplication and one addition, so a table holds those two numbers for each character.
"""

import unicodedata
from functools import cache

import numpy as np

from hf_batching.corpus.texts import Texts, read_character
from hf_batching.kernels.jit import FNV_PRIME, GOLDEN, Bytes, Longs, Longs2, helper, kernel
from hf_batching.kernels.memory import address_of
from hf_batching.tokenization.token_flags import UNSPACED

NEVER = 1.0  # The lot of an empty text.
GRAM = 5  # Words.

_FACTOR, _TERM, _LENGTH, _ROLE = range(4)  # The columns of the table.
_INSIDE, _LAST, _BETWEEN = range(3)  # A character's role: it is inside a word, ends its word, or is in none.
_ENOUGH = 100_000  # Folded characters. A long document's first part has these, wherever it was cut.


def lots_of(texts: Texts, salt: int) -> np.ndarray:
    """A number from 0 to 1 for each text. Another `salt` gives other numbers."""
    return _lots(*texts, _table(), salt)


def grams_of(texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each run of five words, and the texts' offsets among them. A shorter text is one run."""
    return _grams(*texts, _table())


@cache
def _table() -> np.ndarray:
    """A row for each character up to U+FFFF, and one for all later ones, which aren't folded."""
    table = np.tile([FNV_PRIME, 0, 1, _INSIDE], (0x10001, 1))
    for code in range(0x10000):
        character = chr(code)
        folded = unicodedata.normalize("NFD", character.upper().casefold()).strip().strip("\ufeff")
        if folded != character:
            term = sum((ord(each) + 1) * FNV_PRIME**power for power, each in enumerate(reversed(folded))) - code - 1
            row = [FNV_PRIME ** len(folded) % 2**64, term % 2**64, len(folded)]
            table[code, :_ROLE] = np.array(row, np.uint64).view(np.int64)
        if unicodedata.category(character)[0] not in "LMN":
            table[code, _ROLE] = _BETWEEN
        elif UNSPACED.match(character) and code % (2 if code > 0x2E00 else 5) == 0 and folded == character:
            table[code, _ROLE] = _LAST  # With no spaces to go by, so many make words of about the usual length.
    return table


@helper
def _mixed(key: int) -> int:
    """52 well-spread bits."""
    key = (key ^ key >> 29) * GOLDEN
    key = (key ^ key >> 32) * GOLDEN
    return key >> 12 & 2**52 - 1


@kernel
def _lots(data: Bytes, offsets: Longs, table: Longs2, salt: int) -> np.ndarray:
    lots, text = np.empty(len(offsets) - 1), address_of(data)
    for number in range(len(lots)):
        at, key, length = offsets[number], 0, 0
        while at < offsets[number + 1] and length < _ENOUGH:
            code, size = read_character(text + at)
            row = min(code, 0x10000)
            key = key * table[row, _FACTOR] + table[row, _TERM] + code + 1
            at, length = at + size, length + table[row, _LENGTH]
        lots[number] = _mixed(key + salt * GOLDEN) / 2**52 if length else NEVER
    return lots


@kernel
def _grams(data: Bytes, offsets: Longs, table: Longs2) -> tuple[np.ndarray, np.ndarray]:
    """It lists a text's words, and then writes the runs over them."""
    grams, bounds = np.empty(len(data) // 2 + len(offsets) + 1, np.int64), np.zeros(len(offsets), np.int64)
    text = address_of(data)
    for number in range(len(offsets) - 1):
        first = count = bounds[number]
        at, word = offsets[number], 0
        while at < offsets[number + 1]:
            code, size = read_character(text + at)
            row = min(code, 0x10000)
            role, longer = table[row, _ROLE], word * table[row, _FACTOR] + table[row, _TERM] + code + 1
            word = word if role == _BETWEEN else longer
            grams[count] = word  # Written at every character, as a branch would mispredict.
            count += 1 if (role != _INSIDE) & (word != 0) else 0
            at, word = at + size, word if role == _INSIDE else 0
        grams[count] = word
        count += 1 if word != 0 else 0
        bounds[number + 1] = max(count - GRAM + 1, min(first + 1, count))
        for start in range(first, bounds[number + 1]):
            key = 0
            for place in range(start, min(start + GRAM, count)):
                key = (key + grams[place]) * GOLDEN
            grams[start] = _mixed(key)
    return grams[: bounds[-1]], bounds
