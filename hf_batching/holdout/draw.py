"""This module draws documents for validation, and refuses a draw that can't be what was asked for.

Each document gets a hash value from 0 to 1, from its text and the seed. It is drawn if the value is under the share.
So copies fall in one split, and the order of the documents changes nothing.
"""

import math
from collections.abc import Iterable

import numpy as np

from hf_batching.corpus.chunks import Chunks
from hf_batching.errors import InputError
from hf_batching.holdout.text_hashes import EMPTY, hash_values_of

SPLITS = ("train", "validation")

_NEAR = 0.75  # A draw is near its share if neither is less than this times the other.
_CHANCE = 1e-6  # Fresh documents give a draw that is refused as skewed less often than this.


class SkewedDraw(InputError):
    """The draw is far from its share, and another seed would fix it."""


def require_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, such as 0.01, not {share!r}.")


def document_hashes(chunks: Chunks, seed: int = 0, are_keys: bool = False) -> np.ndarray:
    """Return the float64 hash value of each document that opens in `chunks`, from the text of its first chunk."""
    return hash_values_of(chunks.plain_texts(), seed, are_keys)[chunks.opens]


def is_skewed(drawn: int, documents: int, share: float) -> bool:
    """Say whether `drawn` of so many distinct `documents` is far from `share`, and by more than chance allows.

    Each is drawn independently, so Chernoff's bound on the binomial distribution limits the chance.
    """
    outcomes = (drawn, share * documents), (documents - drawn, (1 - share) * documents)
    surprise = sum(found * math.log(found / due) for found, due in outcomes if found)
    return surprise > -math.log(_CHANCE) and not _NEAR < drawn / (share * documents) < 1 / _NEAR


def require_fair_draw(batches: Iterable[np.ndarray], share: float, enough: int = 0) -> None:
    """Refuse hash values that leave a split empty, or of which far more or fewer than `share` are drawn.

    It stops reading `batches` once it has seen `enough` documents, and one for each split.
    """
    seen, documents, least, greatest = [np.empty(0)], 0, math.inf, -math.inf
    for hash_values in batches:
        seen.append(hash_values[hash_values != EMPTY])
        documents += len(seen[-1])
        least, greatest = seen[-1].min(initial=least), seen[-1].max(initial=greatest)
        if documents >= enough and least < share <= greatest:
            break
    distinct = np.unique(np.concatenate(seen))
    if len(distinct) < 2:
        raise InputError(
            "Holding out needs two different documents or more, and with groups two of those. For one long text, set a "
            "boundary, such as 'line'."
        )
    drawn = int(distinct.searchsorted(share))
    if is_skewed(drawn, len(distinct), share):
        raise SkewedDraw(
            f"A share of {share} draws {drawn:,} of {len(distinct):,} documents, where about "
            f"{share * len(distinct):,.0f} are due. If they are one split of an earlier hold-out, give Python's "
            "hold_out another seed than that one had. In the shell, build them whole, and add other text with "
            "--split validation."
        )
    if not 0 < drawn < len(distinct):
        raise _empty_split(share, least, greatest)


def _empty_split(share: float, least: float, greatest: float) -> InputError:
    for digits in range(2, 17):  # Each bound is rounded inward, to as few digits as keep it between the two.
        low, high = math.floor(least * 10**digits + 1) / 10**digits, math.floor(greatest * 10**digits) / 10**digits
        if low <= high and least * 10**digits >= 10:
            break
    if share <= least:
        problem = f"holds out no document. The smallest share that would do is {low}."
    else:
        problem = f"leaves no document to train on. Shares from {low} to {high} would do."
    return InputError(f"A share of {share} {problem}")
