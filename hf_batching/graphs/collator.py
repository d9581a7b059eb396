"""This module defines DataCollatorForGraphormer, which turns edge lists into Graphormer's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.padding import pad
from hf_batching.core.ragged import offsets_of
from hf_batching.errors import require_choice, require_integer
from hf_batching.graphs.inputs import FEATURE_VALUES, as_rows, read_graphs
from hf_batching.graphs.labels import DEFAULT, find_labels, read_labels
from hf_batching.graphs.paths import fill_distances, fill_edges, search
from hf_batching.kernels.jit import load_kernels_before_fork

if TYPE_CHECKING:
    from torch_geometric.data import Data

Graph: TypeAlias = "Mapping[str, Any] | tuple[Mapping[str, Any], np.ndarray] | Data"


class _Convention(NamedTuple):
    nodes: str
    edges: str
    node_shift: int
    nearer: int  # The bias is -inf from this many steps before `spatial_pos_max`.
    bias_padding: float


_CONVENTIONS = {
    "microsoft": _Convention("x", "edge_input", 2, 0, -np.inf),
    "transformers": _Convention("input_nodes", "input_edges", 3, 1, 0.0),
}


@dataclass(eq=False, kw_only=True)
class DataCollatorForGraphormer:
    """This collator turns graphs into Graphormer's inputs, and finds their shortest paths as it does so.

    Args:
        convention: The code that a checkpoint was trained with: "microsoft" or "transformers" (4.40).
        multi_hop_max_dist: The maximum number of edges that are kept of a path.
        spatial_pos_max: The distance from which two nodes don't attend to each other.
        max_nodes: The maximum number of nodes in a graph. A larger one is an error.
        label_column: The column of the graphs' labels. By default it is `y`, `labels` or `label`, and may be absent.

    >>> chain = {"num_nodes": 3, "edge_index": [[0, 1, 1, 2], [1, 0, 2, 1]], "edge_attr": [0, 0, 1, 1]}
    >>> batch = DataCollatorForGraphormer()([chain])
    >>> batch.spatial_pos[0, 0].tolist(), batch.in_degree[0].tolist(), batch.edge_input[0, 0, 2].tolist()
    ([1, 2, 3], [2, 3, 2], [[3], [4]])
    """

    convention: Literal["microsoft", "transformers"] = "microsoft"
    multi_hop_max_dist: int = 5
    spatial_pos_max: int = 20
    max_nodes: int = 512
    label_column: str = DEFAULT

    def __post_init__(self) -> None:
        load_kernels_before_fork()
        require_choice("convention", self.convention, tuple(_CONVENTIONS))
        for name in ("multi_hop_max_dist", "spatial_pos_max", "max_nodes"):
            require_integer(name, getattr(self, name), 1)

    def __call__(self, examples: Sequence[Graph]) -> Batch:
        """Collate graphs.

        Args:
            examples: Rows with `edge_index` and `num_nodes`, and optionally `node_feat`, `edge_attr` and labels. OGB's
                `edge_feat` and its pairs of a graph and a label work too, and so do PyTorch Geometric's `x` and `Data`.

        Returns:
            A Batch of B graphs of up to N nodes, with F node features, G edge features and D edges to a path. `x` [B,
            N, F], `attn_edge_type` [B, N, N, G], `edge_input` [B, N, N, D, G], `spatial_pos` [B, N, N], `in_degree` and
            `out_degree` [B, N] are int64. `attn_bias` is float32 [B, N + 1, N + 1], and `labels` has the shape [B] or
            [B, tasks]. Under "transformers", `x` is `input_nodes` and `edge_input` is `input_edges`.
        """
        rows, style = as_rows(examples, self.label_column), _CONVENTIONS[self.convention]
        name = find_labels(rows, self.label_column)
        nodes, edges, ends, node_features, edge_features = read_graphs(rows, self.max_nodes, name)
        sizes = nodes[1:] - nodes[:-1]
        labels = {} if name is None else {"labels": read_labels(rows, name)}
        count, width, squares = len(sizes), int(sizes.max()), offsets_of(sizes * sizes)

        columns = node_features.shape[1]
        node_ids = node_features + np.arange(style.node_shift, FEATURE_VALUES * columns, FEATURE_VALUES)
        x = pad(node_ids.ravel(), nodes * columns, 0).reshape(count, width, columns)
        in_degree, out_degree = np.zeros((count, width), np.int64), np.zeros((count, width), np.int64)
        links, routes, orders, greatest = search(nodes, edges, squares, ends, in_degree, out_degree)

        hops = min(max(greatest, 1), self.multi_hop_max_dist)
        edge_types = np.zeros((count, width, width, edge_features.shape[1]), np.int64)
        edge_input = np.zeros((count, width, width, hops, edge_features.shape[1]), np.int64)
        fill_edges(
            nodes, squares, edge_features, links, routes, orders, width, hops, edge_types.ravel(), edge_input.ravel()
        )

        spatial, bias = np.zeros((count, width, width), np.int64), np.zeros((count, width + 1, width + 1), np.float32)
        far = self.spatial_pos_max - style.nearer
        fill_distances(nodes, squares, routes, width, far, style.bias_padding, spatial.ravel(), bias.ravel())

        arrays: dict[str, np.ndarray]
        arrays = {style.nodes: x, "attn_edge_type": edge_types, style.edges: edge_input, "spatial_pos": spatial}
        arrays |= {"in_degree": in_degree, "out_degree": out_degree, "attn_bias": bias, **labels}
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()})
