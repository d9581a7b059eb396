"""Tokens is a pool of ids, as an objective sees it."""

from typing import NamedTuple

import numpy as np

from hf_batching.kernels.jit import Bytes, Ints, Longs, kernel
from hf_batching.tokenization.token_flags import step_word

# One of these breaks lies between any two tokens. They run from the worst place to cut to the best.
INSIDE, WORD, FRAGMENT, SENTENCE, DOCUMENT = range(5)  # A fragment is a piece of a sentence that is too long.


class Tokens(NamedTuple):
    ids: np.ndarray  # This is int32 [tokens].
    sentences: np.ndarray  # These are int64 [sentences + 1] offsets among the ids. No sentence is empty.
    documents: np.ndarray  # These are int64 [documents + 1] offsets among the ids. A document may be empty.
    flags: np.ndarray  # This is uint8 [vocabulary]: see tokenization/token_flags.py.
    continued: bool = False  # The first document began in the pool before.
    # This uint8 [vocabulary] is given where sentences weren't looked for: see tokenization/sentence_ends.py.
    end_flags: np.ndarray | None = None

    def breaks(self) -> np.ndarray:
        """Return the kind of break just before each token and before the end, as uint8 [tokens + 1]."""
        return _find_breaks(self.ids, self.flags, self.sentences, self.documents)

    def of_own_documents(self, values: np.ndarray) -> np.ndarray:
        """Keep the `values` [documents] of the documents that this pool counts, which are those that begin in it."""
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
