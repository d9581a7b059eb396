"""This module turns graphs in the layouts of the Hub, OGB and PyTorch Geometric into flat, checked arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hf_batching.core.ragged import Ragged, is_list, offsets_of
from hf_batching.core.rows import Rows, as_mapping
from hf_batching.errors import InputError
from hf_batching.graphs.checks import PROBLEMS, WRONG_COUNT, check_edges, check_features

FEATURE_VALUES = 512  # Each feature column has this many ids.

_NODE_NAMES, _EDGE_NAMES = ("node_feat", "x"), ("edge_attr", "edge_feat")
_NOT_FEATURES = ("num_nodes", "edge_index", *_NODE_NAMES, *_EDGE_NAMES)


class Graphs(NamedTuple):
    """These int64 arrays hold a batch of graphs.

    `nodes` and `edges` are offsets, of shape [graphs + 1]. `ends` has the shape [2 × edges], and holds each graph's
    sources and then its targets. The features have the shapes [nodes, F] and [edges, G].
    """

    nodes: np.ndarray
    edges: np.ndarray
    ends: np.ndarray
    node_features: np.ndarray
    edge_features: np.ndarray


def as_rows(examples: Sequence[Any], label_column: str) -> Rows:
    """Return Rows from mappings, from PyTorch Geometric's Data, or from OGB's pairs of a graph and its label."""
    if isinstance(examples, Mapping) or not len(examples) or isinstance(examples[0], Mapping):
        return Rows(examples)
    return Rows([as_mapping(example, label_column) for example in examples], may_be_pruned=False)


def read_graphs(rows: Rows, max_nodes: int, label_column: str | None) -> Graphs:
    node_name, edge_name = _one_name(rows, _NODE_NAMES), _one_name(rows, _EDGE_NAMES)
    nodes = None if node_name is None else rows.ragged(node_name)
    sizes = _sizes(rows, node_name, nodes, max_nodes)
    ends, edge_counts = _edges(rows, sizes)
    counts = {"node": sizes, "edge": edge_counts}
    if absent := [what for what, name in (("node", node_name), ("edge", edge_name)) if name is None]:
        _refuse_unknown_features(rows, absent, counts, label_column)
    node_features = _features(rows, node_name, nodes, sizes, "nodes")
    edge_features = _features(rows, edge_name, None, edge_counts, "edges")
    return Graphs(offsets_of(sizes), offsets_of(edge_counts), ends, node_features, edge_features)


def _one_name(rows: Rows, names: tuple[str, str]) -> str | None:
    """Return which of two names for one thing the rows have."""
    found = [name for name in names if name in rows]
    if len(found) > 1:
        row = next((row for row, value in enumerate(rows.values(found[1])) if value is not None), 0)
        raise rows.error(row, found[1], f"it and {found[0]!r} are two names for one thing. Keep one")
    return found[0] if found else None


def _sizes(rows: Rows, node_name: str | None, nodes: Ragged | None, max_nodes: int) -> np.ndarray:
    if nodes is not None and "num_nodes" not in rows:
        name, given = str(node_name), Ragged(_count_nodes(nodes), ())
    else:
        name, given = "num_nodes", rows.ragged("num_nodes")
        # PyTorch Geometric keeps the number only where it was set.
        if nodes is not None and given.missing is not None and not given.offsets:
            given = Ragged(np.where(given.missing, _count_nodes(nodes), given.values), ())
    counts = rows.integers(name, 0, given)
    if not 1 <= min(listed := counts.values.tolist()) <= max(listed) <= max_nodes:
        rows.refuse(name, counts, counts.values < 1, "nodes are too few: a graph needs one")
        rows.refuse(name, counts, counts.values > max_nodes, f"nodes are more than max_nodes={max_nodes}")
    return counts.values.astype(np.int64)


def _count_nodes(nodes: Ragged) -> np.ndarray:
    return np.diff(nodes.offsets[0]) if nodes.offsets else np.zeros(len(nodes.values), int)


def _refuse_unknown_features(
    rows: Rows, absent: list[str], counts: dict[str, np.ndarray], label_column: str | None
) -> None:
    """Before ones stand in for absent features, look for features under a name that we don't know."""
    for name in rows.names:
        if name in (*_NOT_FEATURES, label_column) or not isinstance(rows.first(name), list | tuple):
            continue
        try:
            lengths = np.diff(rows.ragged(name).offsets[0])
        except InputError:  # The column holds something else, such as strings.
            continue
        for what in absent:
            # Positions are the nodes' even in a batch that has as many edges.
            if lengths.any() and np.array_equal(lengths, counts[what]) and (name, what) != ("pos", "edge"):
                wanted = _NODE_NAMES[0] if what == "node" else _EDGE_NAMES[0]
                advice = f"If they are its features, rename the column to {wanted!r}. If not, remove it"
                raise rows.error(0, name, f"it has numbers for each {what}, and there is no {wanted!r}. {advice}")


def _edges(rows: Rows, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `ends` of Graphs, and each graph's number of edges."""
    column = rows.ragged("edge_index")
    if len(column.offsets) != 2 or len(column.offsets[1]) <= 2 * len(sizes):
        rows.typed("edge_index", list, "two lists, which are empty where there is no edge")  # This refuses a null.
    if len(column.offsets) == 1 and not len(column.values):  # Every graph has [] for "no edges".
        return np.empty(0, np.int64), np.zeros_like(sizes)
    column = rows.integers("edge_index", 2, column)
    ends, counts = column.values.astype(np.int64, copy=False), np.zeros(len(sizes), np.int64)
    outer, inner = column.offsets
    fault, row, *numbers = check_edges(outer, inner, ends, sizes, counts)
    if fault:
        raise rows.error(row, "edge_index", PROBLEMS[fault].format(*numbers))
    return ends, counts


def _features(rows: Rows, name: str | None, column: Ragged | None, counts: np.ndarray, what: str) -> np.ndarray:
    """Return one row of features for each node or edge, or ones if there are none. Pass `column` if it is read."""
    if name is None:
        return np.ones((int(counts.sum()), 1), np.int64)
    column = rows.ragged(name) if column is None else column
    if not column.offsets and column.missing is not None and column.missing.all():  # These read as Arrow's null lists.
        column = Ragged(np.empty(0, np.int64), (np.zeros(len(rows) + 1, np.int64),))
    if len(column.offsets) == 1:
        column = column._replace(offsets=(*column.offsets, np.arange(len(column.values) + 1)))
    column = rows.integers(name, 2, column)
    values, (outer, inner) = column.values.astype(np.int64, copy=False), column.offsets
    fault, row, *numbers = check_features(outer, inner, values, counts, FEATURE_VALUES)
    if fault:
        problem = PROBLEMS[fault].format(*numbers, what=what)
        if fault == WRONG_COUNT and rows.values(name)[row] is None:
            problem += f". If these {what} have none, remove the column"
        raise rows.error(row, name, problem)
    return values.reshape(-1, inner[1] if len(values) else _width_with_no_values(rows, name))


def _width_with_no_values(rows: Rows, name: str) -> int:
    """Return the number of features where a batch has no values, as for methane's edges.

    An array still has its shape, and a dataset has its other rows.
    """
    if rows.view is None:
        return next((value.shape[1] for value in rows.values(name) if getattr(value, "ndim", 0) == 2), 1) or 1
    members = (chunk.flatten() for chunk in rows.view.dataset.data.column(name).chunks if is_list(chunk.type))
    return next((len(each[0]) for each in members if len(each) and is_list(each.type)), 1)
