"""This module checks a tagger's predictions against their rows, and joins windows into whole rows."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import plain
from hf_batching.core.rows import Rows
from hf_batching.errors import InputError
from hf_batching.fields.windows import CONTEXT, NUMBERS, ROW, TOTAL

if TYPE_CHECKING:
    from transformers.trainer_utils import EvalPrediction, PredictionOutput

TaggerOutput: TypeAlias = "PredictionOutput | EvalPrediction | np.ndarray | torch.Tensor | list[Any]"


class Predictions:
    """This class reads Trainer's output, logits of shape [rows, pieces, tags], ids of shape [rows, pieces], or a list
    of each row's.

    Two things give away another order than the dataset's: labels that stand at no word, and a row that is wider than
    its batch was.
    """

    def __init__(self, output: TaggerOutput, rows: int, tags: int) -> None:
        labels, logits = getattr(output, "label_ids", None), getattr(output, "predictions", output)
        self.labels = labels if isinstance(labels, np.ndarray) else None
        logits = logits[0] if isinstance(logits, tuple) else logits  # Hidden states may follow.
        self.ids: list[np.ndarray] = []
        # A list has one member for each row or, under `eval_do_concat_batches=False`, for each batch.
        for member in logits if isinstance(logits, list) and logits else [logits]:
            found = member.detach().cpu().float().numpy() if isinstance(member, torch.Tensor) else np.asarray(member)
            found = found[None] if member is not logits and found.ndim < 3 else found
            if found.ndim == 2:
                self.ids += list(found.astype(np.int64))
            elif found.ndim == 3 and found.shape[2] == tags:  # Trainer pads its batches to one width with -100.
                self.ids += list(np.where((found == IGNORED).all(2), IGNORED, found.argmax(2)))
        if len(self.ids) != rows:
            raise InputError(f"Expected logits for {rows} rows and {tags} tags, not the shape {found.shape}.")

    def best(self, row: int, starts: np.ndarray, length: int) -> list[int]:
        """Return the best tag's id for each word of a row of `length` pieces. `starts` are the words' first pieces."""
        ids = self.ids[row]
        labelled = [] if self.labels is None else np.flatnonzero(self.labels[row] != IGNORED).tolist()
        if length > len(ids) or (ids[starts] < 0).any() or not set(labelled) <= set(starts.tolist()):
            raise InputError(
                f"The predictions don't fit row {row}. They must be of this dataset and in its order, which "
                "train_sampling_strategy='group_by_length' changes. Predict with hf_batching.tag."
            )
        return ids[starts].tolist()


class Window(NamedTuple):
    """A window knows its original row, that row's total of words, and the numbers that its own words have there."""

    row: int
    total: int
    numbers: Sequence[int]


def window_of(rows: Rows, first: int, counts: np.ndarray) -> Iterable[Window]:
    """Return each row's Window. A row that is not a window is its own original.

    `first` is the first row's number in the dataset, and `counts` holds the rows' numbers of words, of shape [rows].
    """
    if ROW not in rows:
        return (Window(first + at, count, range(count)) for at, count in enumerate(counts.tolist()))
    return map(Window, *(map(plain, rows.values(name)) for name in (ROW, TOTAL, NUMBERS)))


def join_windows(windows: list[tuple[Window, list[str]]]) -> list[list[str]]:
    """Return the tags of each original row, from the windows and their tags."""
    joined: dict[int, list[Any]] = {}
    for (row, total, numbers), found in windows:
        tags = joined.get(row) or joined.setdefault(row, [None] * total)
        for number, tag in zip(numbers, found, strict=True):
            if number == CONTEXT:
                continue
            if len(tags) != total or tags[number] is not None:
                raise InputError(f"Two rows are the original row {row}. Join datasets before splitting windows.")
            tags[number] = tag
    if lacking := [row for row, tags in joined.items() if None in tags]:
        raise InputError(f"Some windows of the original row {lacking[0]} are missing.")
    return [tags for _, tags in sorted(joined.items())]
