"""Measures of a pair dataset that look only at its rows and at the corpus, whoever built it."""

from array import array
from bisect import bisect_left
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
        self.text = "".join(map(as_text, sentences))
        self.counts = count_ids(self.text)
        offsets = [0, *accumulate(map(len, sentences))]
        numbers = (number for number, document in enumerate(documents) for _ in document)
        self.ends, self.document_at = set(offsets), dict(zip(offsets[:-1], numbers, strict=True))
        self.starts = sorted((self.text[start : start + _SORTED], start) for start in self.document_at)
        self.find = cache(self.find)  # A piece of a repeated notice is looked for in every copy, so only once.

    def find(self, half):
        """A document in which the string `half` is a run of whole sentences, or None."""
        for place in range(bisect_left(self.starts, (half[:_SORTED],)), len(self.starts)):
            beginning, start = self.starts[place]
            if not beginning.startswith(half[:_SORTED]):
                break
            if start + len(half) in self.ends and self.text.startswith(half, start):
                return self.document_at[start]
        return None


def as_text(ids):
    return array("I", ids).tobytes().decode("utf-32-le", "surrogatepass")


def count_ids(text):
    return np.bincount(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32))


def as_pairs(rows, separator):
    """A and B of each row, as strings."""
    return [halves(as_text(row), chr(separator)) for row in rows]


def whole_sentences(pairs, corpus):
    """The share of the pairs in which both halves are runs of whole sentences."""
    return np.mean([corpus.find(a) is not None and corpus.find(b) is not None for a, b in pairs])


def length_auc(first, second, labels, groups):
    """How well boosted trees guess each label from lengths, when trained on other groups' pairs."""
    first, second = np.asarray(first), np.asarray(second)
    features = np.stack([first, second, first + second, first - second], axis=1)
    model = HistGradientBoostingClassifier(max_iter=60, early_stopping=False, random_state=0)
    scores = cross_val_predict(model, features, labels, groups=groups, cv=GroupKFold(3), method="predict_proba")
    return roc_auc_score(labels, scores[:, 1])


def measure(rows, labels, corpus, separator, block_size):
    pairs = as_pairs(rows, separator)
    documents = [corpus.find(a) for a, _ in pairs]
    # A pair whose A can't be placed, being no run of sentences, is a group by itself.
    groups = [-1 - number if document is None else document for number, document in enumerate(documents)]
    used = count_ids("".join(chain.from_iterable(pairs)))
    return {
        "pairs": len(rows),
        "true": 1 - np.mean(labels),
        "auc": length_auc([len(a) for a, _ in pairs], [len(b) for _, b in pairs], labels, groups),
        "tokens used": used.sum() / corpus.counts.sum(),
        "same counts": np.array_equal(used, corpus.counts),
        "whole sentences": whole_sentences(pairs, corpus),
        "fill": np.mean([len(row) for row in rows]) / block_size,
    }
