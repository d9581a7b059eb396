"""Lexicon: the ids of every unit seen so far, so that each is tokenized once."""

import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from hf_batching.core.jit import FNV_PRIME, Bytes, Ints, Longs, OutBytes, OutInts, OutLongs, OutLongs2, helper, kernel
from hf_batching.corpus.encoding.units import AFTER_LETTER, ALONE, BEFORE_SPACE, LETTER, read_character

Encode = Callable[[list[str]], tuple[np.ndarray, np.ndarray]]  # Texts to ids and offsets.

# Past either size the lexicon starts afresh, which keeps memory flat on any corpus.
_MOST_UNITS = 1_000_000
_MOST_BYTES = 16_000_000
_GOLDEN = -0x61C8864680B583EB  # 2**64 over the golden ratio: multiplying by it spreads keys over the slots.
_SPACE = ord(" ")


class Lexicon:
    def __init__(self, table: np.ndarray, encode: Encode, keeps_spaces: bool) -> None:
        self.table, self.encode, self.keeps_spaces = table, encode, keeps_spaces
        self.lock = threading.Lock()  # datasets reads shuffled and interleaved streams in threads.
        self._clear()

    def _clear(self) -> None:
        self.count = 0
        self.slots = np.zeros((2**16, 2), np.int64)  # A hash table of (key, unit + 1).
        self.text, self.text_ends = np.empty(0, np.uint8), np.zeros(1, np.int64)
        self.ids, self.id_ends = np.empty(0, np.int32), np.zeros(1, np.int64)

    def __call__(self, text: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids and their offsets for the UTF-8 sentences that `offsets` marks in `text`."""
        with self.lock:
            if self.count > _MOST_UNITS or len(self.text) > _MOST_BYTES:
                self._clear()
            try:
                return self._look_up(text, offsets)
            except BaseException:  # An interrupt may have left units without ids.
                self._clear()
                raise

    def _look_up(self, text: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known, size = self.count, int(offsets[-1] - offsets[0])
        store = np.empty(len(self.text) + size, np.uint8)
        store[: len(self.text)] = self.text
        ends = np.empty(known + size + 1, np.int64)
        ends[: known + 1] = self.text_ends
        units, unit_ends = np.empty(size, np.int32), np.zeros(len(offsets), np.int64)
        self.slots, self.count = _scan(
            text, offsets, self.table, self.keeps_spaces, self.slots, known, store, ends, units, unit_ends
        )
        self.text_ends = ends[: self.count + 1].copy()
        self.text = store[: self.text_ends[-1]].copy()
        if self.count > known:
            buffers = pa.py_buffer(self.text_ends[known:]), pa.py_buffer(self.text)
            ids, id_ends = self.encode(pa.LargeStringArray.from_buffers(self.count - known, *buffers).to_pylist())
            self.id_ends = np.concatenate([self.id_ends, id_ends[1:] + len(self.ids)])
            self.ids = np.concatenate([self.ids, ids])
        return _expand(units, unit_ends, self.ids, self.id_ends)


@helper
def _grown(slots: np.ndarray) -> np.ndarray:
    larger = np.zeros((2 * len(slots), 2), np.int64)
    for old in range(len(slots)):
        if slots[old, 1]:
            slot = (slots[old, 0] * _GOLDEN >> 32) & (len(larger) - 1)
            while larger[slot, 1]:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot, 0], larger[slot, 1] = slots[old, 0], slots[old, 1]
    return larger


@kernel
def _scan(
    text: Bytes,
    offsets: Longs,
    table: Bytes,
    keeps_spaces: bool,
    slots: OutLongs2,
    count: int,
    store: OutBytes,
    ends: OutLongs,
    units: OutInts,
    unit_ends: OutLongs,
) -> tuple[np.ndarray, int]:
    """Cut sentences into units and number them, adding the new ones to `slots` and `store`."""
    used = 0
    for sentence in range(len(offsets) - 1):
        at, stop = offsets[sentence], offsets[sentence + 1]
        while at < stop:
            if text[at] == _SPACE and not keeps_spaces:
                at += 1
                continue
            start = at
            flags, size = read_character(text, at, table)
            at += size
            while at < stop and not flags & ALONE:
                byte = text[np.uint64(at)]
                if byte == _SPACE and flags & BEFORE_SPACE:
                    break
                ending = ALONE | AFTER_LETTER if flags & LETTER else ALONE
                flags, size = (table[byte], 1) if byte < 128 else read_character(text, at, table)
                if flags & ending:
                    break
                at += size
            # A unit of up to 7 bytes is its own key. A longer one has a negative hash, and is compared.
            size, key = at - start, 1
            if size < 8:
                for i in range(start, at):
                    key = key << 8 | text[np.uint64(i)]
            else:
                for i in range(start, at):
                    key = (key ^ text[np.uint64(i)]) * FNV_PRIME
                key |= -(2**63)
            slot = (key * _GOLDEN >> 32) & (len(slots) - 1)
            while slots[slot, 1]:
                if slots[slot, 0] == key:
                    if size < 8:
                        break
                    same, first = 0, ends[slots[slot, 1] - 1]
                    if ends[slots[slot, 1]] - first == size:
                        while same < size and store[first + same] == text[start + same]:
                            same += 1
                    if same == size:
                        break
                slot = (slot + 1) & (len(slots) - 1)
            unit = slots[slot, 1] - 1
            if unit < 0:
                unit, count = count, count + 1
                slots[slot, 0], slots[slot, 1] = key, count
                for i in range(size):
                    store[ends[unit] + i] = text[start + i]
                ends[count] = ends[unit] + size
                if 2 * count > len(slots):
                    slots = _grown(slots)
            units[used] = unit
            used += 1
        unit_ends[sentence + 1] = used
    return slots, count


@kernel
def _expand(units: Ints, unit_ends: Longs, ids: Ints, id_ends: Longs) -> tuple[np.ndarray, np.ndarray]:
    total = 0
    for i in range(unit_ends[-1]):
        total += id_ends[units[i] + 1] - id_ends[units[i]]
    out, offsets = np.empty(total, np.int32), np.zeros(len(unit_ends), np.int64)
    at = 0
    for sentence in range(len(unit_ends) - 1):
        for i in range(unit_ends[sentence], unit_ends[sentence + 1]):
            for j in range(id_ends[units[i]], id_ends[units[i] + 1]):
                out[at] = ids[j]
                at += 1
        offsets[sentence + 1] = at
    return out, offsets
