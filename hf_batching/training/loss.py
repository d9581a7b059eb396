"""The loss is made of sums and counts for each micro-batch, and one division for the whole step."""

import math

import torch
from accelerate import Accelerator
from torch.nn.functional import cross_entropy

from hf_batching.core.padding import IGNORED
from hf_batching.errors import InputError
from hf_batching.training.heads import HeadOutputs


def step_counts(counts: list[torch.Tensor], accelerator: Accelerator) -> torch.Tensor:
    """Return what a step's sums are divided by, from its micro-batches' counts.

    The ranks' gradients are averaged, so it is a mean over the ranks.
    """
    total = torch.stack([count.to(accelerator.device) for count in counts]).sum(0).float()
    return accelerator.reduce(total, "sum").clamp(min=1) / accelerator.num_processes


def count_labels(labels: torch.Tensor, pair_labels: torch.Tensor | None) -> torch.Tensor:
    """Count the labels of tokens and those of pairs, as int64 [2]."""
    tokens = (labels != IGNORED).sum()
    return torch.stack([tokens, torch.zeros_like(tokens) if pair_labels is None else (pair_labels != IGNORED).sum()])


def sum_losses(found: HeadOutputs, smoothing: float) -> torch.Tensor:
    """Sum the loss over tokens and that over pairs, as float32 [2]."""
    tokens = cross_entropy(found.logits, found.labels, reduction="sum", label_smoothing=smoothing)
    if found.pair_logits is None or found.pair_labels is None:
        return torch.stack([tokens, torch.zeros_like(tokens)])
    return torch.stack([tokens, cross_entropy(found.pair_logits, found.pair_labels, reduction="sum")])


def score_rows(found: HeadOutputs, rows: int) -> torch.Tensor:
    """Score each row's tokens and its pair, as float32 [rows, 2, 3]: the labels, their loss, and the right ones."""
    scores = found.logits.new_zeros(rows, 2, 3)
    scores[:, 0].index_add_(0, found.rows, _score(found.logits, found.labels))
    if found.pair_logits is not None and found.pair_labels is not None:
        scores[:, 1] = _score(found.pair_logits, found.pair_labels)
    return scores


def mean_scores(rows: torch.Tensor) -> dict[str, float]:
    """Return the loss, the perplexity and the accuracies of all the rows, from what `score_rows` gave for them."""
    (tokens, loss, right), (pairs, pair_loss, right_pairs) = rows.double().sum(0).tolist()
    if not tokens:
        raise InputError("The evaluation saw no masked token.")
    scores = {"loss": loss / tokens, "perplexity": math.exp(min(loss / tokens, 700)), "masked_accuracy": right / tokens}
    return scores | ({"loss": loss / tokens + pair_loss / pairs, "pair_accuracy": right_pairs / pairs} if pairs else {})


def _score(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    columns = labels != IGNORED, cross_entropy(logits, labels, reduction="none"), logits.argmax(-1) == labels
    return torch.stack([column.float() for column in columns], dim=1)
