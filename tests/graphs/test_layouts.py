"""Graphs as OGB and PyTorch Geometric make them."""

import gzip
import json
import sys

import numpy as np
import pytest
import torch
from datasets import Dataset
from torch.utils.data import DataLoader

from hf_batching import BudgetBatchSampler, DataCollatorForGraphormer, DatasetView
from tests.support import arguments, same, shared
from tests.training.support import BudgetTrainer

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


def test_labels_of_nodes_are_not_taken_for_tasks():
    rows = [PAIR | {"y": [0, 1, 0]}, PAIR | {"y": [1, 1, 0]}, PAIR | {"num_nodes": 2, "y": [0, 1]}]
    for batch in (rows, both(rows)[1][:2]):
        with pytest.raises(ValueError, match=r"Row 2 .*2 labels, where others have 3.*not of nodes"):
            collate(batch)
    with pytest.raises(ValueError, match=r"3 lists of labels.*not of nodes"):
        collate([PAIR | {"y": [[0], [1], [0]]}])
    assert collate(list(DatasetView(Dataset.from_list(rows).select([1, 0])))).labels.tolist() == [[1, 1, 0], [0, 1, 0]]


@pytest.mark.parametrize("layout", ["dataset", "dicts", "pyg"])
def test_tox21_has_12_tasks_also_in_batches_of_12_atoms(layout):
    from torch_geometric.data import Data

    with gzip.open(shared("graphs/tox21.jsonl.gz")) as file:
        graphs = rows = [json.loads(line) for line in file]
    sizes, labels = np.array([row["num_nodes"] for row in rows]), np.array([row["y"] for row in rows], np.float32)
    if layout == "dataset":
        graphs = DatasetView(Dataset.from_list(rows))
    elif layout == "pyg":
        names = {"x": "node_feat", "edge_index": "edge_index", "edge_attr": "edge_attr"}
        graphs = [
            Data(**{new: torch.tensor(row[old], dtype=torch.long) for new, old in names.items()}, y=torch.tensor(y))
            for row, y in zip(rows, labels, strict=True)
        ]
    batches = list(BudgetBatchSampler(sizes, 20_000, power=2))
    assert any((sizes[indices] == 12).all() for indices in batches) and sum(map(len, batches)) == len(rows)
    for indices in batches:
        np.testing.assert_array_equal(collate([graphs[row] for row in indices]).labels.numpy(), labels[indices])


def test_labels_under_other_names():
    assert all(
        collate(rows).labels.tolist() == [1] for name in ("labels", "label") for rows in both([PAIR | {name: 1}])
    )
    assert "labels" not in collate([PAIR | {"Y": 1, "target_id": 7, "scaffold_label": 2}])
    with pytest.raises(ValueError, match=r"no column 'score'.* as label_column\.$"):
        DataCollatorForGraphormer(label_column="score")(both([PAIR])[1])


def test_methane_keeps_the_width_of_its_edges(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)
    from ogb.utils import smiles2graph
    from torch_geometric.utils import from_smiles

    for rows in (*both(list(map(smiles2graph, ["C", "CC"]))), [from_smiles("C")]):
        batch = collate(rows[:1])
        assert batch.edge_input.shape[-1] == batch.attn_edge_type.shape[-1] == 3


@pytest.mark.parametrize("name", ["x", "num_nodes"])
def test_sizes_of_other_libraries_graphs(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "outdated", None)
    from ogb.utils import smiles2graph
    from torch_geometric.utils import from_smiles

    for graphs in (list(map(from_smiles, SMILES)), [(smiles2graph(smiles), [0.5]) for smiles in SMILES]):
        trainer = BudgetTrainer(torch.nn.Linear(1, 1), arguments(), collate, graphs, budget=49, sizes=name, power=2)
        assert sorted(batch.x.shape[:2] for batch in trainer.get_train_dataloader()) == [(1, 7), (3, 3)]


def test_node_labels_beside_the_graphs_own_are_not_replaced_by_ones():
    graph = {"num_nodes": 3, "edge_index": [[0], [1]], "label": [4, 5, 6], "y": 1}
    with pytest.raises(ValueError, match=r"'label'.*numbers for each node"):
        DataCollatorForGraphormer()([graph])
