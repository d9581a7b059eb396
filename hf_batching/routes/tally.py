"""Tally: the figures of a build, and the one rule by which every route accepts or refuses a corpus.

Pools are added in order. The corpus is accepted at the first pool at which all so far suits the objective. If that
never comes, the objective has the last word, at the end or after a million documents. So the verdict depends on the
corpus's beginning alone, and a stream can give it before its first row, on every rank.
"""

from hf_batching.objectives.objective import Figures, Objective

_ENOUGH_TO_JUDGE = 1_000_000  # Documents.


class Tally:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.figures, self.accepted = objective, Figures(), False

    def add(self, pool: Figures) -> None:
        self.figures.update(pool)
        self.accepted = self.accepted or self.objective.suits(self.figures)
        if self.figures["documents"] >= _ENOUGH_TO_JUDGE:
            self.close()

    def close(self) -> Figures:
        """The figures, or an error if the corpus is refused."""
        if not self.accepted:
            self.objective.check(self.figures)
        return self.figures
