"""Graphs as OGB and PyTorch Geometric make them."""

import sys

import pytest
import torch
from datasets import Dataset
from torch.utils.data import DataLoader

from hf_batching import DataCollatorForGraphormer, DatasetView
from tests.support import same

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SMILES = ["CCO", "C", "c1ccccc1O", "[Na+].[Cl-]"]
collate = DataCollatorForGraphormer()
PAIR = {"num_nodes": 3, "edge_index": [[0, 1], [1, 0]]}


def both(rows):
    return [rows, list(DatasetView(Dataset.from_list(rows)))]


def by_hand(graph, nodes, edges):
    lists = {"node_feat": graph[nodes].tolist(), "edge_attr": graph[edges].tolist()}
    return {"num_nodes": len(graph[nodes]), "edge_index": graph["edge_index"].tolist(), **lists}


def test_ogbs_graphs(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # With it, ogb asks the network for its newest version.
    from ogb.utils import smiles2graph

    graphs = list(map(smiles2graph, SMILES))
    expected = collate([by_hand(graph, "node_feat", "edge_feat") for graph in graphs])
    assert all(same(collate(rows), expected) for rows in both(graphs))
    assert expected.x[0, :3, 0].tolist() == [7, 7, 9] and expected.edge_input.shape[-1] == 3
    assert collate([(graph, [0.5]) for graph in graphs]).labels.tolist() == [0.5] * 4


def test_pytorch_geometrics_data():
    from torch_geometric.data import Data
    from torch_geometric.utils import from_smiles

    graphs = [from_smiles(smiles).update({"y": torch.tensor([[0.5, 1.0]])}) for smiles in SMILES]
    expected = collate([by_hand(graph, "x", "edge_attr") | {"y": [0.5, 1]} for graph in graphs])
    graphs[0].num_nodes = 3
    assert same(next(iter(DataLoader(graphs, 4, collate_fn=collate))), expected)
    assert expected.x[0, :3, 0].tolist() == [8, 8, 10]
    with pytest.raises(ValueError, match=r"column 'z'.*rename the column to 'node_feat'"):
        collate([Data(edge_index=graphs[0].edge_index, z=torch.tensor([6, 6, 8]), num_nodes=3)])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"x": [1, 2, 3], "node_feat": [1, 2, 3]}, "'x': it and 'node_feat' are two names"),
        ({"edge_attr": [1, 2], "edge_feat": [1, 2]}, "'edge_feat': it and 'edge_attr' are two names"),
        ({"atoms": [[6], [6], [8]]}, "'atoms': it has numbers for each node"),
        ({"x": [1, 2, 3], "edge_type": [0, 0]}, "'edge_type': it has numbers for each edge"),
        ({"x": [1, 2], "num_nodes": 2, "edge_type": [0, 0]}, "'edge_type': it has numbers for each edge"),
        ({"x": [1, 2]}, "'x': 2 rows of features for 3 nodes"),
    ],
)
def test_features_are_never_replaced_by_ones(more, message):
    for rows in both([PAIR | more]):
        with pytest.raises(ValueError, match=message):
            collate(rows)


def test_a_column_that_the_first_row_lacks_is_seen_too():
    with pytest.raises(ValueError, match="'edge_type': it has numbers"):
        collate([{"num_nodes": 1, "edge_index": [[], []]}, PAIR | {"edge_type": [0, 0]}])
    assert collate([(PAIR | {"edge_feat": None, "node_feat": None}, [1])]).x.tolist() == [[[3]] * 3]


def test_other_columns_are_left_alone():
    for more in ({"y": [1, 2, 3]}, {"names": list("abc"), "weight": 3}, {"x": [1, 1, 1], "pos": [[0.5]] * 3}):
        assert all(collate(rows).x.tolist() == [[[3]] * 3] for rows in both([PAIR | more]))


@pytest.mark.parametrize("other", [None, [[1], [2], [3]]])
def test_null_features_get_one_answer(other):
    for rows in both([PAIR | {"node_feat": None}, PAIR | {"node_feat": other}]):
        for batch in (rows, rows[:1]):
            with pytest.raises(ValueError, match=r"Row 0 .*'node_feat': 0 rows .* remove the column"):
                collate(batch)
