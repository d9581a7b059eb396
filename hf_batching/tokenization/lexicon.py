"""The Lexicon is the engine for WordPiece and SentencePiece. It tokenizes each distinct pre-token once.

A text's ids are those of its pre-tokens in turn (see pretokens.py), and most pre-tokens of a corpus are repeats. So a
kernel cuts the text and numbers each pre-token through a hash table, the new ones go to subwords.py, and a second
kernel copies the ids of each number into place.
"""

import numpy as np

from hf_batching.corpus.texts import Texts, read_character
from hf_batching.kernels.jit import (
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
from hf_batching.kernels.memory import address_of, copy, load
from hf_batching.tokenization.engines import Ids
from hf_batching.tokenization.pretokens import ALONE, BEFORE_SPACE, DROPPED, SPACE
from hf_batching.tokenization.subwords import SubwordModel

# Past either size the lexicon starts over, which keeps memory flat on any corpus.
_MOST_PRETOKENS = 1_000_000
_MOST_BYTES = 16_000_000
_WINDOW = 2048  # The pre-tokens of this many bytes are found, and their slots fetched, before any is looked up.
_SHORT = 16  # A pre-token of up to this many bytes is its own key. A longer one is hashed, and then compared.
# These are the columns of the hash table. An entry is a pre-token's number << 32 | its size.
_HEAD, _REST, _ENTRY = range(3)


class Lexicon:
    def __init__(self, table: np.ndarray, subword_model: SubwordModel) -> None:
        self.table, self.subword_model = table, subword_model
        self.forget()

    def forget(self) -> None:
        self.count = 0
        self.slots = np.zeros((2**16, 3), np.int64)
        self.pretokens, self.ids = Texts.of([]), Ids.of([])

    def between_pretokens(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return, as bool [offsets], whether a pre-token ends at each byte offset, so that a cut is safe there."""
        return _between_pretokens(data, offsets, self.table)

    def __call__(self, texts: Texts) -> Ids:
        if self.count > _MOST_PRETOKENS or len(self.pretokens.data) > _MOST_BYTES:
            self.forget()
        try:
            return self._look_up(texts)
        except BaseException:  # An interrupt may have left pre-tokens without ids.
            self.forget()
            raise

    def _look_up(self, texts: Texts) -> Ids:
        known, size, (stored, ends) = self.count, len(texts.data), self.pretokens
        store = np.empty(len(stored) + size, np.uint8)
        store[: len(stored)] = stored
        store_ends = np.empty(known + size + 1, np.int64)
        store_ends[: known + 1] = ends
        pretokens, pretoken_ends = np.empty(size, np.int32), np.zeros(len(texts.offsets), np.int64)
        padded = np.concatenate([texts.data, np.zeros(_SHORT, np.uint8)])
        self.slots, self.count = _scan(
            padded, texts.offsets, self.table, self.slots, known, store, store_ends, pretokens, pretoken_ends
        )
        if self.count > known:
            ends = store_ends[: self.count + 1].copy()
            self.pretokens = Texts(store[: ends[-1]].copy(), ends)
            new = self.subword_model(Texts(self.pretokens.data[ends[known] :], ends[known:] - ends[known]))
            self.ids = Ids.join([self.ids, new])
        return Ids(
            *_expand(pretokens, pretoken_ends, np.append(self.ids.values, np.zeros(4, np.int32)), self.ids.offsets)
        )


@helper
def _ends_pretoken(before: int, after: int) -> bool:
    return ((before | after) & ALONE != 0) | ((before & BEFORE_SPACE != 0) & (after & SPACE != 0))


@helper
def _read(text: int, table: int) -> tuple[int, int]:
    """Return a character's flags and length. Arguments are addresses, since arrays would be reference-counted."""
    code, size = read_character(text)
    return load(table + min(code, 0xFFFF), np.uint8(0)), size


@kernel
def _between_pretokens(data: Bytes, offsets: Longs, table: Bytes) -> np.ndarray:
    kept, text, flags = np.ones(len(offsets), np.bool_), address_of(data), address_of(table)
    for i in range(1, len(offsets) - 1):
        last = offsets[i] - 1
        while data[last] & 0xC0 == 0x80:
            last -= 1
        kept[i] = _ends_pretoken(_read(text + last, flags)[0], _read(text + offsets[i], flags)[0])
    return kept


@helper
def _home(slots: int, head: int, rest: int) -> int:
    return (head ^ rest * FNV_PRIME) * GOLDEN >> 38 & (slots - 1) & 0x3FFFFFF  # The last mask rules out a negative.


@helper
def _grown(slots: np.ndarray) -> np.ndarray:
    larger = np.zeros((2 * len(slots), 3), np.int64)
    for old in range(len(slots)):
        if slots[old, _ENTRY]:
            slot = _home(len(larger), slots[old, _HEAD], slots[old, _REST])
            while larger[slot, _ENTRY]:
                slot = (slot + 1) & (len(larger) - 1)
            for column in range(3):
                larger[slot, column] = slots[old, column]
    return larger


@helper
def _find_pretokens(text: int, at: int, stop: int, table: int, starts: np.ndarray, ends: np.ndarray) -> tuple[int, int]:
    """Write the bounds of the pre-tokens in about a window from `at`. Return their number, and where to continue.

    Each place is written down and then kept or overwritten, as a branch at the end of each word would mispredict.
    """
    begun, ended, one = np.uint64(0), np.uint64(0), np.uint64(1)
    before, limit = ALONE | DROPPED, at + _WINDOW
    while at < stop:
        flags, size = _read(text + at, table)
        is_bound = np.uint64(_ends_pretoken(before, flags))
        if at >= limit and is_bound:
            break
        is_kept = np.uint64(flags & DROPPED == 0) | (one - is_bound)
        starts[begun], ends[ended] = at, at
        ended += is_bound & np.uint64(before & DROPPED == 0)
        begun += is_bound & is_kept
        before, at = flags & ~DROPPED if is_kept else flags | ALONE, at + size
    ends[ended] = at
    return np.int64(begun), at  # type: ignore[return-value]


@helper
def _first_bytes(address: int, size: int) -> int:
    """Return up to eight bytes as one number."""
    bits = 4 * min(max(size, 0), 8)
    return load(address, np.int64(0)) & ~(-1 << bits << bits)


@kernel
def _scan(
    data: Bytes,
    offsets: Longs,
    table: Bytes,
    slots: OutLongs2,
    count: int,
    store: OutBytes,
    store_ends: OutLongs,
    pretokens: OutInts,
    pretoken_ends: OutLongs,
) -> tuple[np.ndarray, int]:
    """Cut texts into pre-tokens and number them, adding the new ones to `slots` and `store`.

    `data` has bytes to spare at its end. The result is the hash table, which may have grown, and its count.
    """
    used, address = 0, address_of(data)
    starts, ends = np.empty(_WINDOW + 2, np.int64), np.empty(_WINDOW + 2, np.int64)
    heads, rests, seen = (
        np.empty(_WINDOW + 2, np.int64),
        np.empty(_WINDOW + 2, np.int64),
        np.empty(_WINDOW + 2, np.int64),
    )
    for text in range(len(offsets) - 1):
        at = offsets[text]
        while at < offsets[text + 1]:
            found, at = _find_pretokens(address, at, offsets[text + 1], address_of(table), starts, ends)
            for i in range(found):
                start, size = address + starts[i], ends[i] - starts[i]
                head, rest = _first_bytes(start, size), _first_bytes(start + 8, size - 8)
                for more in range(_SHORT, size, 8):
                    rest = (rest * GOLDEN >> 7) ^ _first_bytes(start + more, size - more)
                # Reading the slot now brings it into the processor's cache.
                heads[i], rests[i], seen[i] = head, rest, slots[_home(len(slots), head, rest), _ENTRY]
            for i in range(found):
                start, size, slot = starts[i], ends[i] - starts[i], _home(len(slots), heads[i], rests[i])
                while slots[slot, _ENTRY]:
                    entry = slots[slot, _ENTRY]
                    if (slots[slot, _HEAD] ^ heads[i]) | (slots[slot, _REST] ^ rests[i]) | (
                        entry & 0xFFFFFFFF ^ size
                    ) == 0:
                        same = _SHORT if size <= _SHORT else 0
                        while same < size and store[store_ends[entry >> 32] + same] == data[start + same]:
                            same += 1
                        if same >= size:
                            break
                    slot = (slot + 1) & (len(slots) - 1)
                pretoken = slots[slot, _ENTRY] >> 32
                if not slots[slot, _ENTRY]:
                    pretoken, count = count, count + 1
                    slots[slot, _HEAD], slots[slot, _REST], slots[slot, _ENTRY] = (
                        heads[i],
                        rests[i],
                        pretoken << 32 | size,
                    )
                    copy(address_of(store) + store_ends[pretoken], address + start, size)
                    store_ends[count] = store_ends[pretoken] + size
                pretokens[np.uint64(used + i)] = pretoken
            used += found
            if 3 * count > len(slots):
                slots = _grown(slots)
        pretoken_ends[text + 1] = used
    return slots, count


@kernel
def _expand(pretokens: Ints, pretoken_ends: Longs, ids: Ints, id_ends: Longs) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the numbered pre-tokens, and each text's offset among them.

    Four ids are copied whatever a pre-token's length, which spares a branch. So `ids` has four more at its end.
    """
    total = 0
    for i in range(pretoken_ends[-1]):
        total += id_ends[np.uint64(pretokens[i] + 1)] - id_ends[np.uint64(pretokens[i])]
    out, offsets = np.empty(total + 4, np.int32), np.zeros(len(pretoken_ends), np.int64)
    at, source, target = 0, address_of(ids), address_of(out)
    for text in range(len(pretoken_ends) - 1):
        for i in range(pretoken_ends[text], pretoken_ends[text + 1]):
            pretoken = pretokens[np.uint64(i)]
            first, size = id_ends[np.uint64(pretoken)], id_ends[np.uint64(pretoken + 1)] - id_ends[np.uint64(pretoken)]
            copy(target + 4 * at, source + 4 * first, 16)
            if size > 4:
                copy(target + 4 * at, source + 4 * first, 4 * size)
            at += size
        offsets[text + 1] = at
    return out[:total], offsets
