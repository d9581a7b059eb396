"""This module finds the documents that were drawn for validation but have a near duplicate in training.

A document has one if most of its n-grams of five words also stand in the training split. The drawn documents are few,
so a sample of each one's n-grams is indexed, and the training split is scanned once against that. An n-gram that most
of the training split holds is of a footer or the like, and counts neither way. A document that moves to training may
be the near duplicate of another, so those that move are scanned in their turn.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.chunks import Chunks
from hf_batching.errors import InputError
from hf_batching.holdout.text_hashes import NGRAM_WORDS, ngrams_of
from hf_batching.kernels.jit import Bytes, Longs, OutLongs, kernel

_SAMPLED = 128  # This many n-grams of each chunk are indexed.
_COMMON_SHARE, _COMMON_LEAST = 0.6, 3  # A footer stands in over this share of the chunks, and in this many.
_MOST_DUPLICATED = 0.01  # This share of a group's text may be duplicated, as when each of its authors says "Thanks".
_FILTER_BITS = 32  # The Bloom filter has this many for each n-gram of the index.


class Sample(NamedTuple):
    """A sample of the n-grams of the documents that were drawn."""

    hash_values: np.ndarray  # float64 [documents]. Documents with one value stay together.
    opens: np.ndarray  # bool [chunks]. It marks each document's first chunk.
    sizes: np.ndarray  # int64 [chunks]. It counts each chunk's sampled n-grams.
    ngrams: np.ndarray  # int64 [sum of the sizes].

    @classmethod
    def of(cls, chunks: Chunks, hash_values: np.ndarray) -> Self:
        ngrams, offsets = ngrams_of(chunks.plain_texts())
        counts = np.diff(offsets)
        sizes = np.minimum(counts, _SAMPLED)
        chunk = np.arange(len(sizes)).repeat(sizes)
        places = offsets[chunk] + (np.arange(len(chunk)) - offsets_of(sizes)[chunk]) * counts[chunk] // sizes[chunk]
        return cls(hash_values, chunks.opens, sizes, ngrams[places])

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> Self:
        empty = np.empty(0), np.empty(0, bool), np.empty(0, np.int64), np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip(empty, *samples, strict=True)))


class Hits(NamedTuple):
    """The indexed n-grams that a scan has met."""

    chunks: int  # The scan has read this many chunks that have words.
    places: np.ndarray  # int64 [met]. These are the n-grams' places in the index.
    counts: np.ndarray  # int64 [met]. This many chunks hold each.


class Index:
    """The distinct n-grams of a sample, in order, against which other text is scanned."""

    def __init__(self, sample: Sample) -> None:
        self.ngrams = np.append(np.unique(sample.ngrams), 2**62)  # The last is no n-gram, and ends every search.
        # One bit turns most n-grams away, and is far more often in the processor's cache than the list is.
        self.filter = np.zeros(2 ** (len(self.ngrams) * _FILTER_BITS // 8).bit_length(), np.uint8)
        np.bitwise_or.at(
            self.filter, self.ngrams >> 3 & len(self.filter) - 1, (1 << (self.ngrams & 7)).astype(np.uint8)
        )

    def scan(self, tables: Iterable[Chunks]) -> Hits:
        counts, last, total = np.zeros(len(self.ngrams), np.int64), np.zeros(len(self.ngrams), np.int64), 0
        for chunks in tables:
            ngrams, offsets = ngrams_of(chunks.plain_texts())
            total = _count(ngrams, offsets, self.filter, self.ngrams, total, counts, last)
        places = np.flatnonzero(counts)
        return Hits(total, places, counts[places])

    def find_moved(
        self, sample: Sample, training: Hits, scan_drawn: Callable[[np.ndarray], Iterable[Hits]]
    ) -> np.ndarray:
        """Mark the drawn documents that go to training. `scan_drawn` scans those that a mask picks."""
        places, documents = self.ngrams.searchsorted(sample.ngrams), len(sample.hash_values)
        owners = (np.cumsum(sample.opens) - 1).repeat(sample.sizes)
        total, counts = training.chunks, np.zeros(len(self.ngrams), np.int64)
        counts[training.places] = training.counts
        telling = ~_in_footer(sample, ((counts > _COMMON_SHARE * total) & (counts >= _COMMON_LEAST))[places])
        moved, sampled = np.zeros(documents, bool), np.bincount(owners[telling], minlength=documents)
        groups = np.unique(sample.hash_values, return_inverse=True)[1]
        while True:
            shared = np.bincount(owners[telling & (counts[places] > 0)], minlength=documents)
            duplicated = np.bincount(groups, sampled * (2 * shared > sampled))
            new = (duplicated > _MOST_DUPLICATED * np.bincount(groups, sampled))[groups] & ~moved
            if not new.any():
                return moved
            moved |= new
            if moved.all():
                raise InputError(
                    f"Each of the {len(moved):,} documents drawn for validation has a near duplicate in training, or "
                    "is in a group with some that have. Remove the duplicates, or hold out a larger share. To let "
                    "them stay where they are drawn, give hold_out documents.to_iterable_dataset()."
                )
            hits = self.join(scan_drawn(new))
            counts[hits.places] += hits.counts

    def join(self, scans: Iterable[Hits]) -> Hits:
        total, counts = 0, np.zeros(len(self.ngrams), np.int64)
        for hits in scans:
            total += hits.chunks
            counts[hits.places] += hits.counts
        return Hits(total, np.arange(len(counts)), counts)


def _in_footer(sample: Sample, common: np.ndarray) -> np.ndarray:
    """Mark the `common` n-grams and, in chunks that are sampled whole, those that overlap one."""
    chunk, found = np.arange(len(sample.sizes)).repeat(sample.sizes), common.copy()
    is_whole = sample.sizes[chunk] < _SAMPLED
    for distance in range(1, NGRAM_WORDS):
        beside = (chunk[distance:] == chunk[:-distance]) & is_whole[distance:]
        found[distance:] |= common[:-distance] & beside
        found[:-distance] |= common[distance:] & beside
    return found


@kernel
def _count(
    ngrams: Longs, offsets: Longs, bits: Bytes, index: Longs, total: int, counts: OutLongs, last: OutLongs
) -> int:
    """Add the chunks that hold each n-gram to `counts`. They are numbered on from `total`, and the last is returned."""
    for chunk in range(len(offsets) - 1):
        total += 1 if offsets[chunk + 1] > offsets[chunk] else 0
        for ngram in ngrams[offsets[chunk] : offsets[chunk + 1]]:
            if bits[ngram >> 3 & len(bits) - 1] >> (ngram & 7) & 1:
                place, size = 0, len(index)
                while size > 1:
                    place += size // 2 if index[place + size // 2] <= ngram else 0
                    size -= size // 2
                if index[place] == ngram and last[place] != total:
                    counts[place] += 1
                    last[place] = total
    return total
