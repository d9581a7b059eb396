"""This module finds text that a pool repeats many times, such as a notice or a footer.

Its sentences have the same lengths in every copy, and copies can't exchange halves. Left among ordinary text, its
lengths would give the label away. So it is cut out into passages of its own.
"""

import numpy as np

from hf_batching.kernels.hashing import hashes
from hf_batching.kernels.jit import (
    Bools,
    Longs,
    OutBytes,
    helper,
    kernel,
)
from hf_batching.objectives.tokens import DOCUMENT, FRAGMENT

# A sentence is repeated if it has _LEAST_COPIES copies, or its whole document has _LEAST_DOCUMENTS, and it also stands
# in about _LEAST_SHARE of the pool's rows.
_LEAST_COPIES = 16
_LEAST_DOCUMENTS = 3
_LEAST_SHARE = 0.01
_LEAST_RUN = 8  # A run of fewer tokens inside a document, such as a heading, stays where it is.
_PAIR = 2  # A pair needs this many tokens.


def find_stretches(
    ids: np.ndarray, breaks: np.ndarray, documents: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ordinary and the repeated stretches, as int64 [stretches, 3]: start, end and document's number.

    In `breaks`, the ends of stretches become ends of documents.
    """
    sentences = np.flatnonzero(breaks >= FRAGMENT)
    often = _LEAST_SHARE * (len(ids) / room + len(documents) / 2)
    repeated = _copies(ids, sentences) >= max(_LEAST_COPIES, often)
    owners = documents.searchsorted(sentences[:-1], side="right") - 1
    repeated |= (_copies(ids, documents) >= max(_LEAST_DOCUMENTS, often))[owners]
    stretches, are_repeated = _stretches(breaks, sentences, repeated, documents)
    return stretches[~are_repeated], stretches[are_repeated]


def _copies(ids: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    _, which, copies = np.unique(hashes(ids, bounds[:-1], bounds[1:]), return_inverse=True, return_counts=True)
    return copies[which]


@helper
def _set_row(stretches: np.ndarray, row: int, start: int, end: int, document: int) -> None:
    """Assigning a whole row would take seconds to compile."""
    stretches[row, 0], stretches[row, 1], stretches[row, 2] = start, end, document


@kernel
def _stretches(breaks: OutBytes, sentences: Longs, repeated: Bools, documents: Longs) -> tuple[np.ndarray, np.ndarray]:
    most = 2 * len(sentences) + len(documents)
    stretches, are_repeated = np.empty((most, 3), np.int64), np.zeros(most, np.bool_)
    count = i = 0
    for document in range(len(documents) - 1):
        first, last = documents[document], documents[document + 1]
        done = first
        while sentences[i] < last:
            if not repeated[i]:
                i += 1
                continue
            start = sentences[i]
            while sentences[i] < last and repeated[i]:
                i += 1
            end = sentences[i]
            if end - start < (_PAIR if start == first or end == last else _LEAST_RUN):
                continue
            # One token can't stand alone, so it goes with the run beside it.
            start, end = done if start - done < _PAIR else start, last if last - end < _PAIR else end
            _set_row(stretches, count, done, start, document)
            _set_row(stretches, count + 1, start, end, document)
            are_repeated[count + 1] = True
            breaks[start] = breaks[end] = DOCUMENT
            count, done = count + 2, end
        _set_row(stretches, count, done, last, document)
        count += 1
    return stretches[:count], are_repeated[:count]
