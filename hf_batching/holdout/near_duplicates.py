"""This module finds the documents that were drawn for validation but have a near duplicate in training.

There is one rule: a document is unseen only if it has text of its own, and most of that is new. Text is judged in
n-grams of five words. An n-gram that many training documents hold is boilerplate, and a document's own n-grams are
those that overlap no boilerplate. So a ticket is judged as it would be without its footer, and a form with a name
filled in has no text of its own.

The drawn documents are few, so a sample of each one's n-grams is indexed, and the training split is scanned once
against that. A document that moves to training may be the near duplicate of another, so it is scanned in its turn.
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
# Each is kept with the n-grams that start this many words away. The nearer two are the last that overlap it.
_AROUND = np.arange(-2, 3) * (NGRAM_WORDS - 1)
_BOILERPLATE_SHARE, _BOILERPLATE_LEAST = 0.01, 10  # Boilerplate stands in this share of the chunks, and in this many.
_LEAST_NEW = 0.02  # A document's own new n-grams must be over this share of all its n-grams.
_MOST_OVER = 2  # Validation has at most this many times its share of the text.
_FILTER_BITS = 32  # The Bloom filter has this many for each n-gram of the index.


class Sample(NamedTuple):
    """A sample of the n-grams of the documents that were drawn."""

    hash_values: np.ndarray  # float64 [documents]. Documents with one value stay together.
    opens: np.ndarray  # bool [chunks]. It marks each document's first chunk.
    text_bytes: np.ndarray  # int64 [chunks]. It holds the size of each chunk's text.
    sizes: np.ndarray  # int64 [chunks]. It counts each chunk's sampled n-grams.
    ngrams: np.ndarray  # int64 [sum of the sizes, 5]. Each stands amid those of `_AROUND`.

    @classmethod
    def of(cls, chunks: Chunks, hash_values: np.ndarray) -> Self:
        ngrams, offsets = ngrams_of(chunks.plain_texts())
        counts = np.diff(offsets)
        sizes = np.minimum(counts, _SAMPLED)
        chunk = np.arange(len(sizes)).repeat(sizes)
        first, count = offsets[chunk, None], counts[chunk, None]
        places = (np.arange(len(chunk)) - offsets_of(sizes)[chunk])[:, None] * count // sizes[chunk, None]
        around = np.clip(places + _AROUND, 0, count - 1)
        return cls(hash_values, chunks.opens, chunks.sizes, sizes, ngrams[first + around])

    @property
    def owners(self) -> np.ndarray:
        """Return the number of the document that each sampled n-gram is of."""
        return (np.cumsum(self.opens) - 1).repeat(self.sizes)

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> Self:
        empty = np.empty(0), np.empty(0, bool), *np.empty((2, 0), np.int64), np.empty((0, len(_AROUND)), np.int64)
        return cls(*map(np.concatenate, zip(empty, *samples, strict=True)))


class Hits(NamedTuple):
    """The indexed n-grams that a scan has met."""

    chunks: int  # The scan has read this many chunks that have words.
    text_bytes: int  # They hold this much text.
    places: np.ndarray  # int64 [met]. These are the n-grams' places in the index.
    counts: np.ndarray  # int64 [met]. This many chunks hold each.


class Fates(NamedTuple):
    """Each is bool [drawn documents]. A document that neither marks stays in validation."""

    moved: np.ndarray  # It goes to training, as a near duplicate or because validation would be too large.
    left_out: np.ndarray  # It is a near duplicate in a group that stays, and so is in neither split.


class Index:
    """The distinct hashes of some n-grams, in order, against which other text is scanned."""

    def __init__(self, ngrams: np.ndarray) -> None:
        self.ngrams = np.append(np.unique(ngrams), 2**62)  # The last is not an n-gram, and ends every search.
        # One bit turns most n-grams away, and is far more often in the processor's cache than the list is.
        self.filter = np.zeros(2 ** (len(self.ngrams) * _FILTER_BITS // 8).bit_length(), np.uint8)
        np.bitwise_or.at(
            self.filter, self.ngrams >> 3 & len(self.filter) - 1, (1 << (self.ngrams & 7)).astype(np.uint8)
        )

    def count(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Return how many of the `batches` of hashes hold each n-gram of the index."""
        counts, last = np.zeros((2, len(self.ngrams)), np.int64)
        for number, ngrams in enumerate(batches):
            _count(ngrams, np.array([0, len(ngrams)]), self.filter, self.ngrams, number, counts, last)
        return counts

    def scan(self, tables: Iterable[Chunks]) -> Hits:
        counts, last = np.zeros((2, len(self.ngrams)), np.int64)
        total = text_bytes = 0
        for chunks in tables:
            ngrams, offsets = ngrams_of(chunks.plain_texts())
            total = _count(ngrams, offsets, self.filter, self.ngrams, total, counts, last)
            text_bytes += int(chunks.sizes.sum())
        places = np.flatnonzero(counts)
        return Hits(total, text_bytes, places, counts[places])

    def duplicates(self, sample: Sample, training: Hits, counts: np.ndarray) -> np.ndarray:
        """Mark the sampled documents that fail the rule.

        `training` is from `join`, and shows the boilerplate. An n-gram is new if it has none of the `counts`.
        """
        least = max(_BOILERPLATE_SHARE * training.chunks, min(_BOILERPLATE_LEAST, training.chunks / 2), 3)
        places = self.ngrams.searchsorted(sample.ngrams)
        common = training.counts[places]
        # A header's end with a usual opening after it is common too, but far less so than the header beside it.
        is_boilerplate = common >= np.maximum(least, common.max(axis=1, keepdims=True) / 2)
        is_own = ~is_boilerplate[:, abs(_AROUND) < NGRAM_WORDS].any(axis=1)
        is_new = is_own & (counts[places[:, len(_AROUND) // 2]] == 0)
        sampled, own, new = (
            np.bincount(sample.owners, each, len(sample.hash_values)) for each in (None, is_own, is_new)
        )
        return (2 * new < own) | (new < _LEAST_NEW * sampled)

    def settle(
        self,
        sample: Sample,
        training: Hits,
        scan_drawn: Callable[[np.ndarray], Iterable[Hits]],
        share: float,
        grouped: bool = False,
    ) -> Fates:
        """Decide which of the drawn documents stay. `scan_drawn` scans those that a mask picks.

        A near duplicate goes to training with its copies. A `grouped` one can't, since that would divide its group.
        """
        groups = np.unique(sample.hash_values, return_inverse=True)[1]  # Copies are a group too.
        sizes = np.bincount(np.cumsum(sample.opens) - 1, sample.text_bytes)
        most = _MOST_OVER * share * (training.text_bytes + sizes.sum())
        moved, counts = np.zeros(len(groups), bool), training.counts.copy()
        while True:
            duplicated = self.duplicates(sample, training, counts) & ~moved
            if (moved | duplicated).all():
                raise InputError(
                    f"Each of the {len(moved):,} documents drawn for validation has a near duplicate in training. "
                    "Remove the duplicates, or hold out a larger share."
                )
            if duplicated.any() and not grouped:
                leaving = groups[duplicated]
            else:
                leaving = _largest_over(np.bincount(groups, sizes * ~(moved | duplicated)), most)
            if not len(leaving):
                return Fates(moved, duplicated)
            moved |= (new := np.isin(groups, leaving))
            counts += self.join(scan_drawn(new)).counts

    def join(self, scans: Iterable[Hits]) -> Hits:
        """Add up several scans. The result has a count for every n-gram of the index."""
        total, text_bytes, counts = 0, 0, np.zeros(len(self.ngrams), np.int64)
        for hits in scans:
            total, text_bytes = total + hits.chunks, text_bytes + hits.text_bytes
            counts[hits.places] += hits.counts
        return Hits(total, text_bytes, np.arange(len(counts)), counts)


def _largest_over(sizes: np.ndarray, most: float) -> np.ndarray:
    """Return the numbers of the largest `sizes`, without which the rest add up to at most `most`, or are only one."""
    order = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
    return order[max(np.cumsum(sizes[order]).searchsorted(most, side="right"), 1) :]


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
