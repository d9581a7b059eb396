"""Measures of a pair dataset that look only at its rows and at the corpus, whoever built it."""

from array import array
from bisect import bisect_left
from collections import Counter
from functools import cache
from itertools import accumulate, chain

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

_SORTED = 64  # The places where sentences start are sorted by this many ids.


def halves(row, separator):
    """A and B of a row in BERT's layout."""
    middle = row.index(separator)
    return row[1:middle], row[middle + 1 : -1]


class Corpus:
    """Documents as lists of sentences as lists of ids. They are searched as a string, with a character for each id."""

    def __init__(self, documents):
        sentences = [sentence for document in documents for sentence in document]
        self.counts = Counter(chain.from_iterable(sentences))
        self.text = as_text(chain.from_iterable(sentences))
        offsets = [0, *accumulate(map(len, sentences))]
        numbers = (number for number, document in enumerate(documents) for _ in document)
        self.ends, self.document_at = set(offsets), dict(zip(offsets[:-1], numbers, strict=True))
        self.starts = sorted((self.text[start : start + _SORTED], start) for start in self.document_at)
        self._search = cache(self._search)  # A piece of a repeated notice is looked for in every copy, so only once.

    def find(self, half):
        """A document in which the ids `half` are a run of whole sentences, or None."""
        return self._search(as_text(half))

    def _search(self, half):
        for place in range(bisect_left(self.starts, (half[:_SORTED],)), len(self.starts)):
            beginning, start = self.starts[place]
            if not beginning.startswith(half[:_SORTED]):
                break
            if start + len(half) in self.ends and self.text.startswith(half, start):
                return self.document_at[start]
        return None


def as_text(ids):
    return array("I", ids).tobytes().decode("utf-32-le", "surrogatepass")


def length_auc(first, second, labels, groups):
    """How well boosted trees guess each label from lengths, when trained on other groups' pairs."""
    first, second = np.asarray(first), np.asarray(second)
    features = np.stack([first, second, first + second, first - second], axis=1)
    model = HistGradientBoostingClassifier(max_iter=60, early_stopping=False, random_state=0)
    scores = cross_val_predict(model, features, labels, groups=groups, cv=GroupKFold(3), method="predict_proba")
    return roc_auc_score(labels, scores[:, 1])


def measure(rows, labels, corpus, separator, block_size):
    pairs = [halves(row, separator) for row in rows]
    found = [(corpus.find(a), corpus.find(b)) for a, b in pairs]
    # A pair whose A can't be placed, being no run of sentences, is a group by itself.
    groups = [-1 - number if a is None else a for number, (a, _) in enumerate(found)]
    used = Counter(chain.from_iterable(chain.from_iterable(pairs)))
    return {
        "pairs": len(rows),
        "true": 1 - np.mean(labels),
        "auc": length_auc([len(a) for a, _ in pairs], [len(b) for _, b in pairs], labels, groups),
        "tokens used": used.total() / corpus.counts.total(),
        "same counts": used == corpus.counts,
        "whole sentences": np.mean([None not in places for places in found]),
        "fill": np.mean([len(row) for row in rows]) / block_size,
    }
