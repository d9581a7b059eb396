"""Train a small Graphormer to predict numbers or classes for each graph, and predict for new molecules.

Give it a JSON Lines file in the Hub's graph layout, or a CSV file of SMILES, such as ESOL's or Tox21's. A graph may
have several labels, of which some may be missing. SMILES need rdkit, and ogb or torch_geometric. ROC-AUC needs
scikit-learn. With no arguments it learns to count the leaves of random trees.

    python train_graphormer.py tox21.csv --label-column 'NR-*' 'SR-*' --classify --out tox21
    python train_graphormer.py --predict new.csv --out tox21
"""

import argparse
import csv
import json
import random
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset, load_dataset
from safetensors.torch import load_model
from torch import nn
from torch.utils.data import DataLoader, random_split
from transformers import Trainer, TrainingArguments, set_seed

import hf_batching as hb


class Graphormer(nn.Module):
    """A Transformer over nodes, whose attention is biased by distance and by the edges along the path.

    It has one output for each of the tasks' `means`. To `classify`, those are the shares of ones, and it gives logits.
    """

    def __init__(self, node_columns, edge_columns, means, classify=False, width=256, heads=8, layers=3):
        super().__init__()
        self.classify = classify
        self.register_buffer("start", torch.tensor(means).logit(1e-3) if classify else torch.tensor(means))
        self.node = nn.Embedding(512 * node_columns + 2, width, padding_idx=0)
        self.in_degree, self.out_degree = (nn.Embedding(514, width, padding_idx=0) for _ in range(2))
        self.distance = nn.Embedding(512, heads, padding_idx=0)
        self.edge = nn.Embedding(512 * edge_columns + 3, heads, padding_idx=0)
        self.graph_token = nn.Parameter(torch.zeros(1, 1, width))
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(means)))
        with torch.no_grad():
            for table in (self.node, self.in_degree, self.out_degree, self.edge, self.head[1]):
                table.weight *= 0.02
            # Each head starts with its own liking for near nodes.
            self.distance.weight[:] = -torch.arange(512)[:, None] * 2.0 ** (1 - torch.arange(heads))

    def forward(self, x, in_degree, out_degree, spatial_pos, edge_input, attn_bias, attn_edge_type, labels=None):
        nodes = self.node(x).sum(2) + self.in_degree(in_degree) + self.out_degree(out_degree)
        hidden = torch.cat([self.graph_token.expand(len(x), 1, -1), nodes], dim=1)
        pairs = self.distance(spatial_pos) + self.edge(edge_input).mean(4).sum(3)
        bias = attn_bias[:, None] + nn.functional.pad(pairs.permute(0, 3, 1, 2), (1, 0, 1, 0))
        for layer in self.layers:
            hidden = layer(hidden, bias)
        shares = self.head(hidden)
        predictions = self.start + shares[:, 0] + (shares[:, 1:] * (in_degree > 0)[..., None]).sum(1)
        if labels is None:
            return {"predictions": predictions}
        labels = by_task(labels)
        known = ~labels.isnan()
        loss = nn.functional.binary_cross_entropy_with_logits if self.classify else nn.functional.mse_loss
        total = loss(predictions[known], labels[known], reduction="sum")
        return {"loss": total / known.sum().clamp(min=1), "predictions": predictions}


def by_task(labels):
    """Return labels as float [graphs, tasks], with NaN for those that are missing. Among integers those are -100."""
    labels = torch.as_tensor(labels).reshape(len(labels), -1)
    return labels if labels.is_floating_point() else labels.float().masked_fill(labels == -100, torch.nan)


class Layer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.project, self.merge = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
            nn.Linear(width, width),
        )
        self.feed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, hidden, bias):
        query, key, value = self.project(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        hidden = hidden + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden + self.feed(hidden)


def random_tree():
    size = random.randint(3, 20)
    children, parents = list(range(1, size)), [random.randrange(child) for child in range(1, size)]
    leaves = sum((children + parents).count(node) == 1 for node in range(size))
    return {"num_nodes": size, "edge_index": [children + parents, parents + children], "y": [float(leaves)]}


def read_table(path, smiles_column):
    with open(path, encoding="utf-8-sig", newline="") as file:
        table = csv.DictReader(file)
        if smiles_column not in table.fieldnames:
            raise SystemExit(f"{path} has no column {smiles_column!r}, only {table.fieldnames}. Give --smiles-column.")
        return list(table)


def to_graph(smiles, library, labels=None):
    """Return OGB's dict or PyTorch Geometric's Data, or None if rdkit can't parse the SMILES."""
    from rdkit import Chem

    if not smiles.strip() or Chem.MolFromSmiles(smiles.strip()) is None:
        return None
    if library == "ogb":
        from ogb.utils import smiles2graph

        return smiles2graph(smiles.strip()) | ({} if labels is None else {"y": labels})
    from torch_geometric.utils import from_smiles

    return from_smiles(smiles.strip()).update({} if labels is None else {"y": torch.tensor([labels])})


def read_molecules(path, smiles_column, patterns, library):
    """Return the graphs, and the names of the label columns. An empty cell is a missing label."""
    rows = read_table(path, smiles_column)
    found = {
        pattern: [name for name in rows[0] if name == pattern or fnmatchcase(name, pattern)] for pattern in patterns
    }
    if unmatched := [pattern for pattern, names in found.items() if not names]:
        raise SystemExit(f"{path} has no column {unmatched[0]!r}, only {list(rows[0])}. Give --label-column.")
    tasks = [name for name in rows[0] if any(name in names for names in found.values())]
    graphs = [
        to_graph(row[smiles_column], library, [float(row[task].strip() or "nan") for task in tasks]) for row in rows
    ]
    parsed = [graph for graph in graphs if graph is not None]
    print(f"Read {len(parsed):,} molecules, and skipped {len(graphs) - len(parsed):,} that rdkit can't parse.")
    return Dataset.from_list(parsed) if library == "ogb" else parsed, tasks


def read_graphs(args):
    """Return the graphs, and the tasks' names if the file has any."""
    if not args.graphs:
        return Dataset.from_list([random_tree() for _ in range(600)]), None
    if args.graphs.endswith(".csv"):
        return read_molecules(args.graphs, args.smiles_column, args.label_column, args.library)
    return load_dataset("json", data_files=args.graphs, split="train"), None


def roc_aucs(logits, labels):
    """Score each task that has both classes among its known labels."""
    from sklearn.metrics import roc_auc_score

    tasks = [
        (truth[~np.isnan(truth)], guess[~np.isnan(truth)]) for truth, guess in zip(labels.T, logits.T, strict=True)
    ]
    return [roc_auc_score(truth, guess) for truth, guess in tasks if len(set(truth)) == 2]


def train(args):
    graphs, tasks = read_graphs(args)
    training, test = random_split(hb.DatasetView(graphs) if isinstance(graphs, Dataset) else graphs, [0.8, 0.2])
    collator = hb.DataCollatorForGraphormer()
    sample = collator([training[row] for row in range(min(len(training), 200))])
    labels = torch.cat([by_task(batch.labels) for batch in DataLoader(training, 32, collate_fn=collator)])
    if args.classify and not set(labels[~labels.isnan()].tolist()) <= {0, 1}:
        raise SystemExit("--classify needs labels that are 0 or 1. Give each class a column of its own.")
    means = labels.nanmean(0).nan_to_num().tolist()
    config = {
        "node_columns": sample.x.shape[-1],
        "edge_columns": sample.edge_input.shape[-1],
        "means": means,
        "classify": args.classify,
    }

    settings = TrainingArguments(args.out, num_train_epochs=args.epochs)
    trainer = Trainer(Graphormer(**config), settings, data_collator=collator, train_dataset=training)
    trainer.train()
    trainer.save_model()
    tasks = tasks or [f"task {number}" for number in range(len(means))]
    Path(args.out, "graphormer.json").write_text(
        json.dumps({"config": config, "tasks": tasks, "library": args.library})
    )

    guesses, truth, _ = trainer.predict(test)
    truth = by_task(truth).numpy()
    if args.classify:
        scores = roc_aucs(guesses, truth)
        print(f"{len(scores)} of {len(tasks)} tasks have both classes among the held-out molecules.", end=" ")
        print(f"Their mean ROC-AUC is {np.mean(scores):.3f}." if scores else "")
    else:
        errors = [np.nanmean((guess - truth) ** 2) ** 0.5 for guess in (guesses, np.array(means))]
        print("Held-out RMSE: {:.3f}. Predicting the mean gives {:.3f}.".format(*errors))


def predict_smiles(folder, molecules):
    """Return a dict for each SMILES, with each task's value or probability. It is empty if rdkit can't parse one."""
    saved = json.loads(Path(folder, "graphormer.json").read_text())
    model, collator = Graphormer(**saved["config"]).eval(), hb.DataCollatorForGraphormer()
    load_model(model, Path(folder, "model.safetensors"))
    graphs = [to_graph(smiles, saved["library"]) for smiles in molecules]  # OGB and PyG number features differently.
    with torch.no_grad():
        batches = DataLoader([graph for graph in graphs if graph is not None], 32, collate_fn=collator)
        outputs = (model(**batch)["predictions"] for batch in batches)
        found = iter([row for output in outputs for row in (output.sigmoid() if model.classify else output).tolist()])
    return [{} if graph is None else dict(zip(saved["tasks"], next(found), strict=True)) for graph in graphs]


def predict(folder, path, smiles_column):
    """Copy a CSV file into the model's folder, with one more column for each task."""
    rows = read_table(path, smiles_column)
    for row, found in zip(rows, predict_smiles(folder, [row[smiles_column] for row in rows]), strict=True):
        row |= {f"predicted {task}": value for task, value in found.items()}
    with open(Path(folder, "predictions.csv"), "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    print(f"The predictions are in {file.name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="?")
    parser.add_argument("--library", choices=["ogb", "pyg"], default="ogb", help="what turns SMILES into graphs")
    parser.add_argument("--smiles-column", default="smiles")
    parser.add_argument(
        "--label-column",
        nargs="+",
        action="extend",
        help="the CSV file's label columns, by name or by a pattern such as 'NR-*'; by default ESOL's",
    )
    parser.add_argument("--classify", action="store_true", help="each label is 0 or 1")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--predict", metavar="FILE.csv", help="predict for these SMILES with the model in --out")
    parser.add_argument("--out", default="runs/graphormer")
    args = parser.parse_args()
    args.label_column = args.label_column or ["measured log solubility in mols per litre"]
    set_seed(0)
    if args.graphs or not args.predict:
        train(args)
    if args.predict:
        predict(args.out, args.predict, args.smiles_column)


if __name__ == "__main__":
    main()
