"""Rows in the Hub's graph layout to flat, checked arrays."""

from typing import NamedTuple

import numpy as np

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.rows import Rows

FEATURE_VALUES = 512  # Each feature column has this many ids.


class Graphs(NamedTuple):
    """All int64. Graph g has nodes `nodes[g]` to `nodes[g + 1]`, and edges likewise."""

    nodes: np.ndarray
    edges: np.ndarray
    ends: np.ndarray  # For each graph, the sources of its edges and then their targets.
    node_features: np.ndarray
    edge_features: np.ndarray


def read_graphs(rows: Rows, max_nodes: int) -> Graphs:
    counts = rows.integers("num_nodes", 0)
    rows.refuse("num_nodes", counts, counts.values < 1, "nodes are too few: a graph needs one")
    rows.refuse("num_nodes", counts, counts.values > max_nodes, f"nodes are more than max_nodes={max_nodes}")
    sizes = counts.values.astype(np.int64)
    ends, edge_counts = _edges(rows, sizes)
    features = _features(rows, "node_feat", sizes, "nodes"), _features(rows, "edge_attr", edge_counts, "edges")
    return Graphs(offsets_of(sizes), offsets_of(edge_counts), ends, *features)


def _edges(rows: Rows, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    column = rows.ragged("edge_index")
    if not column.offsets or not (column.offsets[0][1:] - column.offsets[0][:-1]).all():
        rows.typed("edge_index", list, "two lists, which are empty where there is no edge")  # Refuses a null.
    if len(column.offsets) == 1 and not len(column.values):  # Every graph has [] for "no edges".
        return np.empty(0, np.int64), np.zeros_like(sizes)
    column = rows.integers("edge_index", 2, column)
    outer, inner = column.offsets
    lists = outer[1:] - outer[:-1]
    if (wrong := (lists != 2) & (lists != 0)).any():
        row = int(wrong.argmax())
        problem = f"expected 2 lists, sources and targets, not {lists[row]}. If its shape is [E][2], transpose it"
        raise rows.error(row, "edge_index", problem)
    lengths = inner[1:] - inner[:-1]
    if (wrong := lengths[0::2] != lengths[1::2]).any():
        at = 2 * int(wrong.argmax())
        raise rows.error(column.row_of(at, 1), "edge_index", f"{lengths[at]} sources but {lengths[at + 1]} targets")
    bounds = inner[outer]
    totals, ends = bounds[1:] - bounds[:-1], column.values.astype(np.int64, copy=False)
    outside = (ends < 0) | (ends >= sizes.repeat(totals))
    rows.refuse("edge_index", column, outside, "is not a node id: those run from 0 to num_nodes - 1")
    return ends, totals // 2


def _features(rows: Rows, name: str, counts: np.ndarray, what: str) -> np.ndarray:
    column = rows.ragged(name) if name in rows else None
    if column is None or (not column.offsets and column.missing is not None and column.missing.all()):
        return np.ones((int(counts.sum()), 1), np.int64)
    if len(column.offsets) == 1:
        column = column._replace(offsets=(*column.offsets, np.arange(len(column.values) + 1)))
    column = rows.integers(name, 2, column)
    outer, inner = column.offsets
    if (wrong := outer[1:] - outer[:-1] != counts).any():
        row = int(wrong.argmax())
        raise rows.error(row, name, f"{outer[row + 1] - outer[row]} rows of features for {counts[row]} {what}")
    widths = inner[1:] - inner[:-1]
    width = int(widths[0]) if len(widths) else 1
    if (wrong := (widths != width) | (widths == 0)).any():
        at = int(wrong.argmax())
        raise rows.error(column.row_of(at, 1), name, f"{widths[at]} features in a row, where {width or 'some'} are due")
    values = column.values.astype(np.int64, copy=False)
    rows.refuse(name, column, values.view(np.uint64) >= FEATURE_VALUES, f"is not from 0 to {FEATURE_VALUES - 1}")
    return values.reshape(-1, width)


def read_labels(rows: Rows, name: str) -> np.ndarray:
    column: Ragged = rows.ragged(name)
    bounds = np.arange(len(rows) + 1)
    for offsets in column.offsets:
        bounds = offsets[bounds]
    counts = bounds[1:] - bounds[:-1]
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
