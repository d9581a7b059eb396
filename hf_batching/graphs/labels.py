"""Graphs' labels: one for each task, and never one for each node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import Ragged, lengths_of
from hf_batching.core.rows import Rows

DEFAULT = "y"

_USUAL_NAMES = (DEFAULT, "labels", "label")


def find_labels(rows: Rows, name: str) -> str | None:
    """The column. Only the default may be absent: one that the user named is wanted."""
    if name == DEFAULT:
        return next((usual for usual in _USUAL_NAMES if usual in rows), None)
    rows.require(name, "give the labels' column as label_column")
    return name


def read_labels(rows: Rows, name: str, sizes: np.ndarray, examples: Sequence[Any]) -> np.ndarray:
    """`sizes` are the graphs' numbers of nodes, and `examples` the objects that the rows were made from."""
    column = rows.ragged(name)
    if column.missing is None and len(column.values) == len(rows) and all(map(_all_single, column.offsets)):
        return column.values.astype(np.int64 if column.values.dtype.kind in "iu" else np.float32)
    counts = lengths_of(column)
    if column.offsets and sizes.max() > 1 and np.array_equal(np.diff(column.offsets[0]), sizes):
        _refuse_node_labels(rows, name, column, sizes, examples[0])
    present = counts > 0  # A null or empty row lacks all its labels.
    tasks = max(int(counts[present.argmax()]), 1)
    if (wrong := present & (counts != tasks)).any():
        row = int(wrong.argmax())
        raise rows.error(row, name, f"{counts[row]} labels, where other rows have {tasks}")
    dtype, gap = (np.int64, IGNORED) if tasks == 1 and column.values.dtype.kind in "iu" else (np.float32, np.nan)
    values = column.values.astype(dtype)
    if column.missing is not None:
        values[column.missing] = gap
    labels = np.full((len(rows), tasks), gap, dtype)
    labels[present] = values.reshape(-1, tasks)
    return labels.reshape(-1) if tasks == 1 else labels


def _all_single(offsets: np.ndarray) -> bool:
    return offsets.tolist() == list(range(len(offsets)))


def _refuse_node_labels(rows: Rows, name: str, column: Ragged, sizes: np.ndarray, example: Any) -> None:
    """Each graph has as many labels as nodes. Among graphs of one size, that may be chance: they may be tasks."""
    is_sure = len(column.offsets) > 1 or sizes.min() < sizes.max() or hasattr(example, "is_node_attr")
    if not is_sure and rows.view is not None:
        counts = pc.unique(pc.list_value_length(rows.view.dataset.data.column(name))).to_pylist()
        is_sure = len(set(counts) - {0, None}) > 1
    if is_sure:
        problem = "it has a label for each node, and this collator takes labels of whole graphs"
        raise rows.error(int(sizes.argmax()), name, f"{problem}. If they are tasks, give them the shape [1, T]")
