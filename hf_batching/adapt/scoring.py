"""This module holds what scores are judged by: the rows, a model that only guesses, and the noise in a change."""

import math
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from hf_batching.core.padding import IGNORED
from hf_batching.core.view import DatasetView
from hf_batching.corpus.tables import selected
from hf_batching.masking.collator import DataCollatorForPreTraining
from hf_batching.objectives.labels import PAIR_LABELS
from hf_batching.training.sizes import column_sizes

_COUNTED_ROWS = 50_000
_ROWS_A_BATCH = 256


def rows_to_score(rows: Any, most_tokens: float = math.inf) -> Any:
    """Return an even sample of at most `most_tokens`, sorted by length so that batches have little padding."""
    lengths = column_sizes(rows, ["length"])
    scored = np.arange(0, len(lengths), int(lengths.sum() // most_tokens) + 1)
    return selected(rows, scored[np.argsort(lengths[scored], kind="stable")])


def guessing_scores(training: Any, held_out: Any, collator: DataCollatorForPreTraining) -> dict[str, float]:
    """Score a model that knows only how often each token comes in training, on the masks that the real one gets."""
    counts = np.ones(len(collator.tokenizer))
    for table in (
        training.shard(len(training) // _COUNTED_ROWS + 1, 0, contiguous=False).with_format("arrow").iter(4096)
    ):
        counts += np.bincount(pc.list_flatten(table["input_ids"]).to_numpy(), minlength=len(counts))
    counts[collator.tokenizer.all_special_ids] = 1  # They are never masked.
    view = DatasetView(held_out)
    batches = (range(at, min(at + _ROWS_A_BATCH, len(view))) for at in range(0, len(view), _ROWS_A_BATCH))
    labels = np.concatenate([collator.for_scoring(view.__getitems__(rows)).labels.numpy().ravel() for rows in batches])
    targets = labels[labels != IGNORED]
    loss = float(-np.log(counts[targets] / counts.sum()).mean())
    scores = {"loss": loss, "perplexity": math.exp(loss), "masked_accuracy": float((targets == counts.argmax()).mean())}
    has_pairs = any(name in held_out.column_names for name in PAIR_LABELS)
    return scores | ({"loss": loss + math.log(2), "pair_accuracy": 0.5} if has_pairs else {})


def change_in_loss(before: torch.Tensor, after: torch.Tensor) -> tuple[float, float]:
    """Return the change and its standard error, from two models' `row_scores` [rows, 2, 3] on the same masks.

    Each head's loss is a ratio of two sums over rows. So a row's part in the error is how far its own change is from
    what its number of labels would give it.
    """
    counts, changes = before[..., 0].double(), (after[..., 1] - before[..., 1]).double()
    totals, rows = counts.sum(0).clamp(min=1), len(counts)
    means = changes.sum(0) / totals
    residuals = ((changes - means * counts) / totals).sum(1)
    return float(means.sum()), math.sqrt(residuals.square().sum() * rows / (rows - 1)) if rows > 1 else math.inf


def describe_change(before: torch.Tensor, after: torch.Tensor) -> str:
    change, error = change_in_loss(before, after)
    verdict = ", which is within the noise" if abs(change) <= 2 * error else ""
    return f"{change:+.3f}, with a standard error of {error:.3f}{verdict}"
