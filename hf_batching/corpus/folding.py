"""Hashes of text that white space, letter case and the composition of accents don't change.

The hash is a polynomial of the folded characters. Whatever one character folds to, be it nothing or "ss", appending
it is one multiplication and one addition, so a table holds those two numbers for each character.
"""

import unicodedata
from functools import cache

import numpy as np

from hf_batching.core.jit import FNV_PRIME, GOLDEN, Bytes, Longs, Longs2, helper, kernel
from hf_batching.core.memory import address_of
from hf_batching.corpus.texts import Texts, read_character

FACTOR, TERM, LENGTH = range(3)  # The columns of the table.
NEVER = 1.0  # The lot of an empty text.

_ENOUGH = 100_000  # Folded characters. A long document's first part has these, wherever it was cut.


@cache
def folding_table() -> np.ndarray:
    """A row for each character up to U+FFFF. Later ones are left as they are."""
    table = np.stack([np.full(0x10000, FNV_PRIME), np.arange(0x10000) + 1, np.ones(0x10000, np.int64)], axis=1)
    for code in range(0x10000):
        character = chr(code)
        folded = unicodedata.normalize("NFD", character.upper().casefold()).strip().strip("\ufeff")
        if folded != character:
            term = sum((ord(each) + 1) * FNV_PRIME**power for power, each in enumerate(reversed(folded)))
            table[code] = np.array([FNV_PRIME ** len(folded) % 2**64, term % 2**64, len(folded)], np.uint64).view(
                np.int64
            )
    return table


@helper
def mixed(key: int) -> int:
    """48 well-spread bits."""
    key = (key ^ key >> 29) * GOLDEN
    key = (key ^ key >> 32) * GOLDEN
    return key >> 16 & 2**48 - 1


def lots_of(texts: Texts) -> np.ndarray:
    """A number from 0 to 1 for each text."""
    return _lots(*texts, folding_table())


@kernel
def _lots(data: Bytes, offsets: Longs, table: Longs2) -> np.ndarray:
    lots, text = np.empty(len(offsets) - 1), address_of(data)
    for number in range(len(lots)):
        at, key, length = offsets[number], 0, 0
        while at < offsets[number + 1] and length < _ENOUGH:
            code, size = read_character(text + at)
            if code > 0xFFFF:
                key, length = key * FNV_PRIME + code + 1, length + 1
            else:
                key, length = key * table[code, FACTOR] + table[code, TERM], length + table[code, LENGTH]
            at += size
        lots[number] = mixed(key) / 2**48 if length else NEVER
    return lots
