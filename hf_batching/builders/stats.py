"""This module adds up the stats of a build, and holds the one rule by which every route accepts or refuses a corpus.

Pools are added in order. The corpus is accepted at the first pool at which all so far suits the objective. If that
never comes, the objective has the last word, at the end or after a million documents. So the verdict depends on the
corpus's beginning alone, and a stream can give it before its first row, on every rank.
"""

import warnings

from hf_batching.objectives.objective import Objective, Stats

_ENOUGH_TO_JUDGE = 1_000_000  # This many documents settle it.
_MOST_UNKNOWN = 0.05


class RunningStats:
    """These are the stats of the pools so far, and the verdict on them."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.stats, self.accepted = objective, Stats(), False
        self.has_warned = False

    def add(self, pool: Stats) -> None:
        self.count(pool)
        self.accepted = self.accepted or self.objective.suits(self.stats)
        if self.stats["documents"] >= _ENOUGH_TO_JUDGE:
            self.close()

    def count(self, pool: Stats) -> None:
        """Add a pool with no verdict. It warns once, as soon as too many of all the tokens so far are unknown."""
        self.stats.update(pool)
        tokens, unknown = self.stats["tokens"], self.stats["unknown_tokens"]
        if unknown > _MOST_UNKNOWN * tokens and not self.has_warned:
            self.has_warned = True
            warnings.warn(
                f"{unknown / max(tokens, unknown):.0%} of the first {tokens:,} tokens are unknown to the tokenizer. "
                "Unless its vocabulary omits rare words on purpose, check that it suits the language and script.",
                stacklevel=1,
            )

    def close(self) -> Stats:
        """Return the stats, or raise if the corpus is refused."""
        if not self.accepted:
            self.objective.check(self.stats)
        return self.stats
