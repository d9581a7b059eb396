"""Lexicon: the engine for WordPiece and SentencePiece, which tokenizes each distinct unit once."""

import numpy as np

from hf_batching.core.jit import (
    FNV_PRIME,
    GOLDEN,
    Bytes,
    Ints,
    Longs,
    OutBytes,
    OutInts,
    OutLongs,
    OutLongs2,
    helper,
    kernel,
)
from hf_batching.corpus.encoding.engines import Ids
from hf_batching.corpus.encoding.units import ALONE, BEFORE_SPACE, DROPPED, SPACE
from hf_batching.corpus.encoding.words import Words
from hf_batching.corpus.texts import Texts, look_up, read_character

# Past either size the lexicon starts afresh, which keeps memory flat on any corpus.
_MOST_UNITS = 1_000_000
_MOST_BYTES = 16_000_000


class Lexicon:
    def __init__(self, table: np.ndarray, words: Words) -> None:
        self.table, self.words = table, words
        self.forget()

    def forget(self) -> None:
        self.count = 0
        self.slots = np.zeros((2**16, 2), np.int64)  # A hash table of (key, unit + 1).
        self.units, self.ids = Texts.of([]), Ids.of([])

    def between_units(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Whether a unit ends at each offset, so that the text may be cut there."""
        return _between_units(data, offsets, self.table)

    def __call__(self, texts: Texts) -> Ids:
        if self.count > _MOST_UNITS or len(self.units.data) > _MOST_BYTES:
            self.forget()
        try:
            return self._look_up(texts)
        except BaseException:  # An interrupt may have left units without ids.
            self.forget()
            raise

    def _look_up(self, texts: Texts) -> Ids:
        known, size, (stored, ends) = self.count, len(texts.data), self.units
        store = np.empty(len(stored) + size, np.uint8)
        store[: len(stored)] = stored
        store_ends = np.empty(known + size + 1, np.int64)
        store_ends[: known + 1] = ends
        units, unit_ends = np.empty(size, np.int32), np.zeros(len(texts.offsets), np.int64)
        self.slots, self.count = _scan(*texts, self.table, self.slots, known, store, store_ends, units, unit_ends)
        if self.count > known:
            ends = store_ends[: self.count + 1].copy()
            self.units = Texts(store[: ends[-1]].copy(), ends)
            new = self.words(Texts(self.units.data[ends[known] :], ends[known:] - ends[known]))
            self.ids = Ids.join([self.ids, new])
        return Ids(*_expand(units, unit_ends, *self.ids))


@helper
def _ends_unit(before: int, after: int) -> bool:
    return (before | after) & ALONE != 0 or (before & BEFORE_SPACE != 0 and after & SPACE != 0)


@helper
def _read(data: np.ndarray, at: int, table: np.ndarray) -> tuple[int, int]:
    """The flags and the length of the character at `at`."""
    byte = data[np.uint64(at)]
    if byte < 128:
        return table[byte], 1
    code, size = read_character(data, at)
    return look_up(table, code), size


@kernel
def _between_units(data: Bytes, offsets: Longs, table: Bytes) -> np.ndarray:
    kept = np.ones(len(offsets), np.bool_)
    for i in range(1, len(offsets) - 1):
        last = offsets[i] - 1
        while data[last] & 0xC0 == 0x80:
            last -= 1
        kept[i] = _ends_unit(_read(data, last, table)[0], _read(data, offsets[i], table)[0])
    return kept


@helper
def _grown(slots: np.ndarray) -> np.ndarray:
    larger = np.zeros((2 * len(slots), 2), np.int64)
    for old in range(len(slots)):
        if slots[old, 1]:
            slot = (slots[old, 0] * GOLDEN >> 32) & (len(larger) - 1)
            while larger[slot, 1]:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot, 0], larger[slot, 1] = slots[old, 0], slots[old, 1]
    return larger


@kernel
def _scan(
    data: Bytes,
    offsets: Longs,
    table: Bytes,
    slots: OutLongs2,
    count: int,
    store: OutBytes,
    ends: OutLongs,
    units: OutInts,
    unit_ends: OutLongs,
) -> tuple[np.ndarray, int]:
    """Cut texts into units and number them, adding the new ones to `slots` and `store`."""
    used = 0
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        while at < stop:
            start = at
            flags, size = _read(data, at, table)
            at += size
            if flags & DROPPED:
                continue
            while at < stop:
                following, size = _read(data, at, table)
                if _ends_unit(flags, following):
                    break
                flags, at = following, at + size
            # A unit of up to 7 bytes is its own key. A longer one has a negative hash, and is compared.
            size, key = at - start, 1
            if size < 8:
                for i in range(start, at):
                    key = key << 8 | data[np.uint64(i)]
            else:
                for i in range(start, at):
                    key = (key ^ data[np.uint64(i)]) * FNV_PRIME
                key |= -(2**63)
            slot = (key * GOLDEN >> 32) & (len(slots) - 1)
            while slots[slot, 1]:
                if slots[slot, 0] == key:
                    if size < 8:
                        break
                    same, first = 0, ends[slots[slot, 1] - 1]
                    if ends[slots[slot, 1]] - first == size:
                        while same < size and store[first + same] == data[start + same]:
                            same += 1
                    if same == size:
                        break
                slot = (slot + 1) & (len(slots) - 1)
            unit = slots[slot, 1] - 1
            if unit < 0:
                unit, count = count, count + 1
                slots[slot, 0], slots[slot, 1] = key, count
                for i in range(size):
                    store[ends[unit] + i] = data[start + i]
                ends[count] = ends[unit] + size
                if 2 * count > len(slots):
                    slots = _grown(slots)
            units[used] = unit
            used += 1
        unit_ends[text + 1] = used
    return slots, count


@kernel
def _expand(units: Ints, unit_ends: Longs, ids: Ints, id_ends: Longs) -> tuple[np.ndarray, np.ndarray]:
    total = 0
    for i in range(unit_ends[-1]):
        total += id_ends[units[i] + 1] - id_ends[units[i]]
    out, offsets = np.empty(total, np.int32), np.zeros(len(unit_ends), np.int64)
    at = 0
    for text in range(len(unit_ends) - 1):
        for i in range(unit_ends[text], unit_ends[text + 1]):
            for j in range(id_ends[units[i]], id_ends[units[i] + 1]):
                out[at] = ids[j]
                at += 1
        offsets[text + 1] = at
    return out, offsets
