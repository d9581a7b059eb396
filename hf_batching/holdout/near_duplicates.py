"""Finding the documents that were drawn for validation but have a twin, a near copy, in training.

A document has a twin if most of its runs of five words, its *grams*, also stand on the training side. The drawn
documents are few, so a sample of each one's grams is indexed, and the training side is scanned once against that.
A gram that most of the training side holds is of a footer or the like, and counts neither way. A document that moves
to training may be the twin of another, so those that move are scanned in their turn.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.chunks import Chunks
from hf_batching.holdout.text_hashes import GRAM, grams_of
from hf_batching.kernels.jit import Bytes, Longs, OutLongs, kernel

_SAMPLED = 128  # Grams of each part.
_COMMON_SHARE, _COMMON_LEAST = 0.6, 3  # A footer stands in over this share of the parts, and in this many.
_MOST_TWINS = 0.01  # The share of a group's text that may have twins, as when each of its authors says "Thanks".
_FILTER_BITS = 32  # For each gram of the index.


class Sample(NamedTuple):
    """Of the documents that were drawn."""

    lots: np.ndarray  # For each document. Those of one lot stay together.
    opens: np.ndarray  # For each part: whether it is its document's first,
    sizes: np.ndarray  # and how many grams it has here.
    grams: np.ndarray

    @classmethod
    def of(cls, chunks: Chunks, lots: np.ndarray) -> Self:
        grams, offsets = grams_of(chunks.plain_texts())
        counts = np.diff(offsets)
        sizes = np.minimum(counts, _SAMPLED)
        chunk = np.arange(len(sizes)).repeat(sizes)
        places = offsets[chunk] + (np.arange(len(chunk)) - offsets_of(sizes)[chunk]) * counts[chunk] // sizes[chunk]
        return cls(lots, chunks.opens, sizes, grams[places])

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> Self:
        empty = np.empty(0), np.empty(0, bool), np.empty(0, np.int64), np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip(empty, *samples, strict=True)))


class Hits(NamedTuple):
    """What a scan has found."""

    chunks: int  # How many it has read that have words.
    places: np.ndarray  # Of grams in the index,
    counts: np.ndarray  # and the number of parts that hold each.


class Index:
    def __init__(self, sample: Sample) -> None:
        self.grams = np.append(np.unique(sample.grams), 2**62)  # The last is no gram, and ends every search.
        # One bit turns most grams away, and is far more often in the processor's cache than the list is.
        self.filter = np.zeros(2 ** (len(self.grams) * _FILTER_BITS // 8).bit_length(), np.uint8)
        np.bitwise_or.at(self.filter, self.grams >> 3 & len(self.filter) - 1, (1 << (self.grams & 7)).astype(np.uint8))

    def scan(self, tables: Iterable[Chunks]) -> Hits:
        counts, last, total = np.zeros(len(self.grams), np.int64), np.zeros(len(self.grams), np.int64), 0
        for chunks in tables:
            grams, offsets = grams_of(chunks.plain_texts())
            total = _count(grams, offsets, self.filter, self.grams, total, counts, last)
        places = np.flatnonzero(counts)
        return Hits(total, places, counts[places])

    def find_moved(
        self, sample: Sample, training: Iterable[Hits], scan_drawn: Callable[[np.ndarray], Iterable[Hits]]
    ) -> np.ndarray:
        """Which of the drawn documents go to training. `scan_drawn` scans those that are marked for it."""
        places, documents = self.grams.searchsorted(sample.grams), len(sample.lots)
        owners = (np.cumsum(sample.opens) - 1).repeat(sample.sizes)
        total, counts = self._added(training)
        telling = ~_in_footer(sample, ((counts > _COMMON_SHARE * total) & (counts >= _COMMON_LEAST))[places])
        moved, sampled = np.zeros(documents, bool), np.bincount(owners[telling], minlength=documents)
        groups = np.unique(sample.lots, return_inverse=True)[1]
        while True:
            shared = np.bincount(owners[telling & (counts[places] > 0)], minlength=documents)
            with_twins = np.bincount(groups, sampled * (2 * shared > sampled))
            new = (with_twins > _MOST_TWINS * np.bincount(groups, sampled))[groups] & ~moved
            if not new.any():
                return moved
            moved |= new
            counts += self._added(scan_drawn(new))[1]

    def _added(self, scans: Iterable[Hits]) -> tuple[int, np.ndarray]:
        total, counts = 0, np.zeros(len(self.grams), np.int64)
        for hits in scans:
            total += hits.chunks
            counts[hits.places] += hits.counts
        return total, counts


def _in_footer(sample: Sample, common: np.ndarray) -> np.ndarray:
    """The `common` grams and, in parts that are sampled whole, those that share a word with one."""
    chunk, found = np.arange(len(sample.sizes)).repeat(sample.sizes), common.copy()
    is_whole = sample.sizes[chunk] < _SAMPLED
    for distance in range(1, GRAM):
        beside = (chunk[distance:] == chunk[:-distance]) & is_whole[distance:]
        found[distance:] |= common[:-distance] & beside
        found[:-distance] |= common[distance:] & beside
    return found


@kernel
def _count(
    grams: Longs, offsets: Longs, bits: Bytes, index: Longs, total: int, counts: OutLongs, last: OutLongs
) -> int:
    """Add the parts that hold each gram to `counts`. Parts are numbered on from `total`, and the last is returned."""
    for chunk in range(len(offsets) - 1):
        total += 1 if offsets[chunk + 1] > offsets[chunk] else 0
        for gram in grams[offsets[chunk] : offsets[chunk + 1]]:
            if bits[gram >> 3 & len(bits) - 1] >> (gram & 7) & 1:
                place, size = 0, len(index)
                while size > 1:
                    place += size // 2 if index[place + size // 2] <= gram else 0
                    size -= size // 2
                if index[place] == gram and last[place] != total:
                    counts[place] += 1
                    last[place] = total
    return total
