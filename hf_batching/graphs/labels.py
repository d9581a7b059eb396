"""This module reads the labels of whole graphs, one for each task.

Every graph with labels must have the same number of them. The graphs' sizes play no part in that rule.
"""

import numpy as np

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import lengths_of
from hf_batching.core.rows import Rows

DEFAULT = "y"

_USUAL_NAMES = (DEFAULT, "labels", "label")
_RULE = "Labels are of whole graphs and not of nodes: each graph has the same T, in the shape [T] or [1][T]"


def find_labels(rows: Rows, name: str) -> str | None:
    """Return the labels' column. Only the default may be absent, since one that the user named is wanted."""
    if name == DEFAULT:
        return next((usual for usual in _USUAL_NAMES if usual in rows), None)
    rows.require(name, "give the labels' column as label_column")
    return name


def read_labels(rows: Rows, name: str) -> np.ndarray:
    """Return the labels, of shape [graphs] for one task and [graphs, tasks] for several.

    One task of integers is int64, with -100 for a missing label. All others are float32, with NaN.
    """
    column = rows.ragged(name)
    if rows.view is not None and len(column.offsets) == 1 and len(first_rows := rows.view._list_lengths(name)) > 1:
        tasks, other, *_ = first_rows
        raise Rows([rows.view[first_rows[other]]]).error(0, name, f"{other} labels, where others have {tasks}. {_RULE}")
    if column.missing is None and len(column.values) == len(rows) and all(map(_all_single, column.offsets)):
        return column.values.astype(np.int64 if column.values.dtype.kind in "iu" else np.float32)
    if len(column.offsets) > 1 and (lists := np.diff(column.offsets[0])).max() > 1:
        raise rows.error(int(lists.argmax()), name, f"{lists.max()} lists of labels. {_RULE}")
    counts = lengths_of(column)
    present = counts > 0  # A null or empty row lacks all its labels.
    tasks = max(int(counts[present.argmax()]), 1)
    if (wrong := present & (counts != tasks)).any():
        row = int(wrong.argmax())
        raise rows.error(row, name, f"{counts[row]} labels, where others have {tasks}. {_RULE}")
    dtype, gap = (np.int64, IGNORED) if tasks == 1 and column.values.dtype.kind in "iu" else (np.float32, np.nan)
    values = column.values.astype(dtype)
    if column.missing is not None:
        values[column.missing] = gap
    labels = np.full((len(rows), tasks), gap, dtype)
    labels[present] = values.reshape(-1, tasks)
    return labels.reshape(-1) if tasks == 1 else labels


def _all_single(offsets: np.ndarray) -> bool:
    return offsets.tolist() == list(range(len(offsets)))
