"""This module holds what scores are judged by: the rows, a model that only guesses, and the noise in a change."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from hf_batching.builders.numbered import DOCUMENT
from hf_batching.core.encoded_dataset import whole_table, with_columns
from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import offsets_of, to_arrow
from hf_batching.core.view import DatasetView
from hf_batching.corpus.tables import selected
from hf_batching.errors import InputError
from hf_batching.holdout.seen_runs import RUN_TOKENS, find_seen_tokens, ids_of
from hf_batching.holdout.split import draw_values
from hf_batching.masking.collator import DataCollatorForPreTraining
from hf_batching.objectives.labels import PAIR_LABELS
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.tokenization.token_flags import SPECIAL
from hf_batching.training.sizes import column_sizes

_COUNTED_ROWS = 50_000
_ROWS_A_BATCH = 256
_FEWEST_SCORED = 200  # A run is refused if most held-out tokens were seen in training, and fewer than this are left.
_PROTECTED = "special_tokens_mask"  # The collator never masks the tokens that this column marks.
_FEWEST_CLUSTERS = 5  # With fewer, their spread says too little about the error.


def rows_to_score(rows: Dataset, most_tokens: float = math.inf) -> Dataset:
    """Return an even sample of at most `most_tokens`, sorted by length so that batches have little padding."""
    lengths = column_sizes(rows, ["length"])
    scored = np.arange(0, len(lengths), int(lengths.sum() // most_tokens) + 1)
    return selected(rows, scored[np.argsort(lengths[scored], kind="stable")])


def without_seen_text(
    held_out: Dataset, training: Dataset, tokenizer: PreTrainedTokenizerBase
) -> tuple[Dataset, float]:
    """Return the rows with the tokens that `training` also has kept from masking, and the share of such tokens.

    A row that has no other token is dropped. If too little is left to score, this raises.
    """
    columns = whole_table(held_out, held_out.column_names)
    ids, is_special = ids_of(pa.table(columns)), BulkTokenizer.of(tokenizer).flags & SPECIAL > 0
    is_scored = ~is_special.take(ids.values, mode="clip")
    if _PROTECTED in columns:
        is_scored &= pc.list_flatten(columns.pop(_PROTECTED)).to_numpy() == 0
    total = int(is_scored.sum())
    is_scored &= ~find_seen_tokens(ids, training, is_special)
    left = int(is_scored.sum())
    if left < min(_FEWEST_SCORED, total / 2):
        raise InputError(
            f"Only {left:,} of the {total:,} held-out tokens can be scored. The others are in runs of {RUN_TOKENS} "
            "tokens or more that the training text also has, such as a signature or a form. Remove the repeated "
            "text, or hold out more with --hold-out or --validation."
        )
    rows = with_columns(held_out, columns, {_PROTECTED: to_arrow((~is_scored).view(np.int8), *ids.offsets)})
    rows.info.description = held_out.info.description
    return selected(rows, np.flatnonzero(np.diff(offsets_of(is_scored)[ids.offsets[0]]))), 1 - left / max(total, 1)


def guessing_scores(training: Dataset, held_out: Dataset, collator: DataCollatorForPreTraining) -> dict[str, float]:
    """Score a model that knows only how often each token comes in training, on the masks that the real one gets."""
    counts = np.ones(len(collator.tokenizer))
    for table in (
        training.shard(len(training) // _COUNTED_ROWS + 1, 0, contiguous=False).with_format("arrow").iter(4096)
    ):
        counts += np.bincount(pc.list_flatten(table["input_ids"]).to_numpy(), minlength=len(counts))
    counts[BulkTokenizer.of(collator.tokenizer).flags & SPECIAL > 0] = 1  # They are never masked.
    view = DatasetView(held_out)
    batches = (range(at, min(at + _ROWS_A_BATCH, len(view))) for at in range(0, len(view), _ROWS_A_BATCH))
    labels = np.concatenate([collator.for_scoring(view.__getitems__(rows)).labels.numpy().ravel() for rows in batches])
    targets = labels[labels != IGNORED]
    loss = float(-np.log(counts[targets] / counts.sum()).mean())
    scores = {"loss": loss, "perplexity": math.exp(loss), "masked_accuracy": float((targets == counts.argmax()).mean())}
    has_pairs = any(name in held_out.column_names for name in PAIR_LABELS)
    return scores | ({"loss": loss + math.log(2), "pair_accuracy": 0.5} if has_pairs else {})


def clusters_of(rows: Dataset, documents: Dataset, group_column: str | None = None) -> np.ndarray:
    """Return a value for each row from `build_numbered`. Those of a document, its copies or its group share one."""
    return draw_values(documents, group_column)[rows[DOCUMENT][:]]


def change_in_loss(before: torch.Tensor, after: torch.Tensor, clusters: np.ndarray) -> tuple[float, float]:
    """Return the change and its standard error, from two models' `row_scores` [rows, 2, 3] on the same masks.

    Rows of one document change alike, so they are not independent samples. `clusters` [rows] gives such rows one
    value, and the error is the jackknife's, which leaves out one cluster at a time.
    """
    numbers, places = np.unique(clusters, return_inverse=True)
    by_row = torch.stack([before[..., 0], after[..., 1] - before[..., 1]], dim=-1).double()
    by_cluster = by_row.new_zeros(len(numbers), *by_row.shape[1:]).index_add(0, torch.from_numpy(places), by_row)

    def change(sums: torch.Tensor) -> torch.Tensor:
        """Divide each head's change by its number of labels, and add up the heads."""
        return (sums[..., 1] / sums[..., 0].clamp(min=1)).sum(-1)

    total = by_cluster.sum(0)
    variance = (len(numbers) - 1) * change(total - by_cluster).var(correction=0)
    return float(change(total)), math.sqrt(variance)


class Change(NamedTuple):
    """This is a change in the loss, and its noise."""

    loss: float
    standard_error: float | None  # One row gives none.
    error_is_lower_bound: bool

    def __str__(self) -> str:
        if self.standard_error is None:
            return f"{self.loss:+.3f}, on too little text for a standard error"
        bound = "at least " if self.error_is_lower_bound else ""
        verdict = ", which is within the noise" if abs(self.loss) <= 2 * self.standard_error else ""
        return f"{self.loss:+.3f}, with a standard error of {bound}{self.standard_error:.3f}{verdict}"


def measure_change(before: torch.Tensor, after: torch.Tensor, clusters: np.ndarray | None) -> Change:
    """The error by row is a lower bound, and is all that is known with no `clusters` or too few."""
    change, error = change_in_loss(before, after, np.arange(len(before)))
    if clusters is None or _effective_number(clusters, before[..., 0].sum(1).numpy()) < _FEWEST_CLUSTERS:
        return Change(change, error if len(before) > 1 else None, True)
    return Change(change, max(error, change_in_loss(before, after, clusters)[1]), False)


def _effective_number(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Return Kish's count, under which one long document and many scraps are about one. Both arguments are [rows]."""
    sizes = np.bincount(np.unique(clusters, return_inverse=True)[1], labels)
    return float(sizes.sum() ** 2 / max(np.square(sizes).sum(), 1))
