"""This module pools the vectors of pieces into vectors of words."""

from collections.abc import Mapping
from typing import Literal

import torch

from hf_batching.errors import InputError, require_choice


def word_starts(words: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return where each word starts, as int64 [rows, words], and which are words and not padding, as bool."""
    counts, bounds = words["number_of_tokens"], words["bounds"]
    # The width comes from the bounds and not from the counts, so that a slice of a batch keeps that of its tags.
    numbers = torch.arange(bounds.shape[1] - int(words["bounds_lengths"][0] - counts[0]), device=counts.device)
    first_piece = (words["strict_masks"].cumsum(1) == 0).sum(1, keepdim=True)
    specials = ((bounds >= 0) & (bounds < first_piece)).sum(1, keepdim=True)  # They precede the first word.
    real = numbers < counts[:, None]
    return bounds.gather(1, torch.where(real, specials + numbers, 0)), real


def pool_words(
    hidden: torch.Tensor, words: Mapping[str, torch.Tensor], *, how: Literal["first", "mean"] = "first"
) -> torch.Tensor:
    """Make one vector for each word from those of its pieces. Special tokens are left out.

    Args:
        hidden: An encoder's output, of shape [rows, pieces, features].
        words: The Batch that a WordsField gave for those rows, or its `.pair`.
        how: Whether a word takes its "first" piece or the "mean" of its pieces.

    Returns:
        A tensor of shape [rows, words, features] in the dtype of `hidden`, with zeros in the padding.

    >>> from hf_batching import WordsField
    >>> words = WordsField(tokenizer)(["unbelievable cats", "hi"])
    >>> pool_words(torch.arange(12.0).view(2, 6, 1), words, how="mean").squeeze(2).tolist()
    [[2.0, 4.0], [7.0, 0.0]]
    """
    require_choice("how", how, ("first", "mean"))
    strict = words["strict_masks"]
    if hidden.dim() != 3 or hidden.shape[:2] != strict.shape:
        raise InputError(f"hidden has the shape {list(hidden.shape)}, but the pieces have {list(strict.shape)}.")
    starts, real = word_starts(words)
    rows = torch.arange(len(hidden), device=hidden.device)[:, None]
    if how == "first":
        return hidden[rows, starts.clamp(0)].masked_fill(~real[..., None], 0)
    # Each piece gets its word's number, from 1. Special tokens and padding go to 0, which is dropped.
    owners = torch.zeros_like(strict, dtype=torch.long).scatter_add(1, starts.clamp(0), real.long()).cumsum(1) * strict
    exact = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
    sums = exact.new_zeros(len(hidden), real.shape[1] + 1, hidden.shape[2]).index_put((rows, owners), exact, True)
    sizes = owners.new_zeros(sums.shape[:2]).scatter_add(1, owners, torch.ones_like(owners))
    return (sums[:, 1:] / sizes[:, 1:, None].clamp(1)).to(hidden.dtype)
