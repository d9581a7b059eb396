import gzip
import json
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from torch.utils.data import DataLoader

from hf_batching import DataCollatorForGraphormer, DatasetView, pad_attention_bias, pad_stack
from tests.support import same, shared

collate = DataCollatorForGraphormer()


def chain(order, **more):
    steps = [edge for a, b in pairwise(order) for edge in ((a, b), (b, a))]
    return {"num_nodes": len(order), "edge_index": [[a for a, _ in steps], [b for _, b in steps]], **more}


def floyd_warshall(graph, hops):
    size = graph["num_nodes"]
    edges = dict(zip(zip(*graph["edge_index"], strict=True), graph["edge_attr"], strict=True))
    paths = {edge: list(edge) for edge in edges} | {(node, node): [node] for node in range(size)}
    for k, i, j in product(range(size), repeat=3):
        if (i, k) in paths and (k, j) in paths:
            through = paths[i, k] + paths[k, j][1:]
            if (i, j) not in paths or len(through) < len(paths[i, j]):
                paths[i, j] = through
    distance, types, inputs = (
        np.full((size, size), 510),
        np.zeros((size, size, 2), int),
        np.zeros((size, size, hops, 2), int),
    )
    for edge, features in edges.items():
        types[edge] = np.add(features, [2, 514])
    for pair, path in paths.items():
        distance[pair] = len(path) - 1
        for step, edge in enumerate(pairwise(path[: hops + 1])):
            inputs[pair][step] = types[edge] + 1
    return distance, types, inputs


@st.composite
def graphs(draw):
    """Directed or not, with loops and repeats, on top of a grid with shuffled ids, which is full of equal paths."""
    rows, columns = draw(st.integers(1, 4)), draw(st.integers(1, 4))
    size = rows * columns + draw(st.integers(0, 1))
    ids = draw(st.permutations(range(size)))
    grid = [(at, at + columns) for at in range((rows - 1) * columns)]
    grid += [(at, at + 1) for at in range(rows * columns) if (at + 1) % columns]
    edges = [(ids[a], ids[b]) for a, b in grid] * draw(st.booleans())
    edges += draw(st.lists(st.tuples(*[st.integers(0, size - 1)] * 2), min_size=1, max_size=8))
    edges += [(b, a) for a, b in edges] * draw(st.booleans())
    return {
        "num_nodes": size,
        "edge_index": [list(ends) for ends in zip(*edges, strict=True)],
        "edge_attr": [[number, 511 - number] for number in range(len(edges))],
        "node_feat": [[node, 0, 511] for node in range(size)],
    }


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(graphs(), min_size=1, max_size=3), st.integers(1, 7), st.integers(1, 5), st.booleans())
def test_against_floyd_warshall_and_scipy(rows, most, far, microsoft):
    convention = "microsoft" if microsoft else "transformers"
    batch = DataCollatorForGraphormer(convention=convention, multi_hop_max_dist=most, spatial_pos_max=far)(rows)
    distances, types, inputs = zip(*(floyd_warshall(graph, most) for graph in rows), strict=True)
    for distance, each in zip(distances, types, strict=True):
        assert (np.minimum(shortest_path(each[..., 0], unweighted=True), 510) == distance).all()
    biases = [np.pad(np.where(d >= far - (not microsoft), -np.inf, 0), (1, 0)).astype(np.float32) for d in distances]
    nodes = [np.add(graph["node_feat"], [0, 512, 1024]) for graph in rows]
    expected = {
        "x" if microsoft else "input_nodes": pad_stack(nodes, shift=2 if microsoft else 3),
        "attn_edge_type": pad_stack(types),
        "edge_input" if microsoft else "input_edges": pad_stack(inputs)[:, :, :, : max(1, *map(np.max, distances))],
        "spatial_pos": pad_stack(distances, shift=1),
        "in_degree": pad_stack([(each[..., 0] > 0).sum(0) for each in types], shift=1),
        "out_degree": pad_stack([(each[..., 0] > 0).sum(1) for each in types], shift=1),
        "attn_bias": (pad_attention_bias if microsoft else pad_stack)(biases),
    }
    assert same(batch, expected) and not batch.attn_bias.softmax(-1).isnan().any()


def test_a_path_through_node_0():
    batch = collate([chain([1, 0, 2], edge_attr=[0, 0, 1, 1])])
    assert batch.edge_input[0, 1, 2].tolist() == [[3], [4]] and batch.x.tolist() == [[[3]] * 3]


def test_more_than_510_nodes():
    batch = collate([chain(range(512))])
    assert batch.spatial_pos[0, 0].tolist() == [*range(1, 511), 511, 511]
    assert batch.edge_input[0, 0, 509].tolist() == [[4]] * 5 and not batch.edge_input[0, 0, 510:].any()
    star = collate([chain([0, 510, 511, 1]) | {"num_nodes": 512}])  # 510 is a node too, not only a distance.
    assert star.edge_input[0, 0, 511, :, 0].tolist() == [4, 4, 0, 0, 0]


@pytest.mark.parametrize("none", [[], [[], []]])
def test_single_atoms(none):
    atom = {"num_nodes": 1, "edge_index": none, "edge_attr": []}
    assert collate([atom, chain([0, 1], edge_attr=[[1, 2, 3]] * 2)]).edge_input.shape == (2, 2, 2, 1, 3)
    alone = collate([atom, atom])
    assert alone.edge_input.tolist() == [[[[[0]]]]] * 2 and alone.in_degree.tolist() == [[1]] * 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[0.5], None], torch.tensor([0.5, np.nan])),
        ([[1], [None]], torch.tensor([1, -100])),
        ([2, None], torch.tensor([2, -100])),
        ([0.5, 1], torch.tensor([0.5, 1])),
        ([[1, None], None], torch.tensor([[1, np.nan], [np.nan, np.nan]])),
    ],
)
def test_labels(values, expected):
    rows = [chain([0, 1], y=value) for value in values]
    for each in (rows, list(DatasetView(Dataset.from_list(rows)))):
        assert same({"labels": collate(each).labels}, {"labels": expected})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": [[0, 1, 1, -1], [1, 0, 2, 1]]}, "'edge_index': -1 is not a node id"),
        ({"edge_index": [[0, 1, 1, 3], [1, 0, 2, 1]]}, "'edge_index': 3 is not a node id"),
        ({"edge_index": [[0, 1], [1, 0], [1, 2], [2, 1]]}, r"'edge_index': .*not 4.*\[E\]\[2\]"),
        ({"edge_index": [[0, 1], [1]]}, "'edge_index': 2 sources but 1 targets"),
        ({"edge_index": None}, "'edge_index': .*not None"),
        ({"node_feat": [[0]] * 2}, "'node_feat': 2 rows of features for 3 nodes"),
        ({"node_feat": [[0, 0]] * 3}, "'node_feat': 2 features in a row, where 1"),
        ({"node_feat": [[0], [0], [512]]}, "'node_feat': 512 is not from 0 to 511"),
        ({"node_feat": [[0], [0], [0.5]]}, "'node_feat': 0.5 is not an integer"),
        ({"node_feat": [[0], [0], ["C"]]}, "'node_feat': .*'C'"),
        ({"edge_attr": [0, 0, 0, -1]}, "'edge_attr': -1 is not from 0 to 511"),
        ({"edge_attr": [0]}, "'edge_attr': 1 rows of features for 4 edges"),
        ({"num_nodes": 0}, "'num_nodes': 0 nodes"),
        ({"num_nodes": 513}, "'num_nodes': 513 nodes are more than max_nodes=512"),
        ({"y": [1, 2]}, "'y': 2 labels"),
    ],
)
def test_bad_rows(change, message):
    good = chain(range(3), node_feat=[[0]] * 3, edge_attr=[0] * 4, y=[1])
    with pytest.raises(ValueError, match=f"Row 1 of the batch, column {message}"):
        collate([good, good | change])


@pytest.mark.parametrize("name", ["esol", "bbbp", "tox21", "imdb-binary"])
def test_every_shared_graph_collates(name):
    with gzip.open(shared(f"graphs/{name}.jsonl.gz")) as file:
        rows = [json.loads(line) for line in file]
    dataset, nodes, labels = Dataset.from_list(rows), [], []
    for batch in DataLoader(DatasetView(dataset), 32, collate_fn=collate):
        nodes += (batch.in_degree > 0).sum(1).tolist()
        labels.append(batch.labels)
    assert nodes == [row["num_nodes"] for row in rows]
    assert torch.cat(labels).isnan().sum() == sum(row["y"].count(None) for row in rows)
    expected = collate(DatasetView(dataset).__getitems__(range(40)))
    for form in (None, "numpy", "torch"):
        assert same(collate(list(dataset.select(range(40)).with_format(form))), expected)
