"""Tokens: a pool of ids, as an objective sees it."""

from typing import NamedTuple

import numpy as np

from hf_batching.kernels.jit import Bytes, Ints, Longs, kernel
from hf_batching.tokenization.token_flags import step_word

# What lies between two tokens, from the worst place to cut to the best.
INSIDE, WORD, FRAGMENT, SENTENCE, DOCUMENT = range(5)  # A fragment is a share of a sentence that is too long.


class Tokens(NamedTuple):
    ids: np.ndarray
    sentences: np.ndarray  # Offsets among the ids. No sentence is empty.
    documents: np.ndarray  # Likewise, but a document may be.
    flags: np.ndarray  # For each id of the vocabulary: see tokenization/token_flags.py.
    continued: bool = False  # The first document began in the pool before.
    end_flags: np.ndarray | None = None  # Where `sentences` weren't looked for: see tokenization/sentence_ends.py.

    def breaks(self) -> np.ndarray:
        """For each token, and for the end, the kind of break just before it."""
        return _find_breaks(self.ids, self.flags, self.sentences, self.documents)

    def of_own_documents(self, values: np.ndarray) -> np.ndarray:
        """Of one value a document, those of the documents that this pool counts: the ones that begin in it."""
        return values[1:] if self.continued else values


@kernel
def _find_breaks(ids: Ints, flags: Bytes, sentences: Longs, documents: Longs) -> np.ndarray:
    breaks = np.empty(len(ids) + 1, np.uint8)
    closed = False
    for at in range(len(ids)):
        starts, closed = step_word(flags[ids[at]], closed)
        breaks[at] = WORD if starts else INSIDE
    for at in sentences:
        breaks[at] = SENTENCE
    for at in documents:
        breaks[at] = DOCUMENT
    return breaks
