"""Measures of a pair dataset that look only at its rows and at the corpus, whoever built it."""

from collections import Counter, defaultdict
from itertools import chain

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict


def halves(row, separator):
    """A and B of a row in BERT's layout."""
    middle = row.index(separator)
    return row[1:middle], row[middle + 1 : -1]


class Corpus:
    """Documents as lists of sentences as lists of ids."""

    def __init__(self, documents):
        self.sentences = [tuple(sentence) for document in documents for sentence in document]
        self.document = [number for number, document in enumerate(documents) for _ in document]
        self.places = defaultdict(list)
        for place, sentence in enumerate(self.sentences):
            self.places[sentence].append(place)
        self.counts = Counter(chain.from_iterable(self.sentences))

    def find(self, half):
        """The document in which `half` is a run of whole sentences, or None."""
        half = tuple(half)
        for size in range(1, len(half) + 1):
            for first in self.places.get(half[:size], ()):
                place, at = first + 1, size
                while at < len(half) and place < len(self.sentences):
                    sentence = self.sentences[place]
                    if half[at : at + len(sentence)] != sentence:
                        break
                    place, at = place + 1, at + len(sentence)
                if at == len(half):
                    return self.document[first]
        return None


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
