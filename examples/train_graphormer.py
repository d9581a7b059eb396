"""Train a small Graphormer to predict one number a graph, under default TrainingArguments.

Give it a JSON Lines file in the Hub's graph layout, or a CSV file of SMILES, such as ESOL's. SMILES need rdkit, and
ogb or torch_geometric. With no arguments it learns to count the leaves of random trees.
"""

import argparse
import random

import torch
from datasets import Dataset, load_dataset
from torch import nn
from torch.utils.data import DataLoader, random_split
from transformers import Trainer, TrainingArguments, set_seed

import hf_batching as hb


class Graphormer(nn.Module):
    """A Transformer over nodes, whose attention is biased by distance and by the edges along the path."""

    def __init__(self, node_columns, edge_columns, mean, width=256, heads=8, layers=3):
        super().__init__()
        self.mean = mean
        self.node = nn.Embedding(512 * node_columns + 2, width, padding_idx=0)
        self.in_degree, self.out_degree = (nn.Embedding(514, width, padding_idx=0) for _ in range(2))
        self.distance = nn.Embedding(512, heads, padding_idx=0)
        self.edge = nn.Embedding(512 * edge_columns + 3, heads, padding_idx=0)
        self.graph_token = nn.Parameter(torch.zeros(1, 1, width))
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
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
        shares = self.head(hidden).squeeze(2)
        predictions = self.mean + shares[:, 0] + (shares[:, 1:] * (in_degree > 0)).sum(1)
        loss = {} if labels is None else {"loss": (predictions - labels).square().mean()}
        return {**loss, "predictions": predictions}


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


def molecules(path, smiles_column, label_column, library):
    """A Dataset of OGB's graphs, or a plain list of PyTorch Geometric's Data objects."""
    table = load_dataset("csv", data_files=path, split="train")[:]
    rows = zip(map(str.strip, table[smiles_column]), map(float, table[label_column]), strict=True)
    if library == "ogb":
        from ogb.utils import smiles2graph

        return Dataset.from_list([smiles2graph(smiles) | {"y": y} for smiles, y in rows])
    from torch_geometric.utils import from_smiles

    return [from_smiles(smiles).update({"y": torch.tensor([y])}) for smiles, y in rows]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graphs", nargs="?")
parser.add_argument("--library", choices=["ogb", "pyg"], default="ogb", help="what turns SMILES into graphs")
parser.add_argument("--smiles-column", default="smiles")
parser.add_argument("--label-column", default="measured log solubility in mols per litre", help="of the CSV file")
parser.add_argument("--out", default="runs/graphormer")
args = parser.parse_args()
set_seed(0)

if not args.graphs:
    graphs = Dataset.from_list([random_tree() for _ in range(600)])
elif args.graphs.endswith(".csv"):
    graphs = molecules(args.graphs, args.smiles_column, args.label_column, args.library)
else:
    graphs = load_dataset("json", data_files=args.graphs, split="train")
train, test = random_split(hb.DatasetView(graphs) if isinstance(graphs, Dataset) else graphs, [0.8, 0.2])
collator = hb.DataCollatorForGraphormer()
sample = collator([train[row] for row in range(min(len(train), 200))])
mean = torch.cat([batch.labels for batch in DataLoader(train, 32, collate_fn=collator)]).float().mean().item()

model = Graphormer(sample.x.shape[-1], sample.edge_input.shape[-1], mean)
trainer = Trainer(model, TrainingArguments(args.out), data_collator=collator, train_dataset=train)
trainer.train()
guesses, truth, _ = trainer.predict(test)
errors = [((guess - truth) ** 2).mean() ** 0.5 for guess in (guesses, mean)]
print("Held-out RMSE: {:.3f}. Predicting the mean gives {:.3f}.".format(*errors))
