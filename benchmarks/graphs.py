"""A Dataset of graphs to batches of 32."""

import torch
from datasets import load_dataset
from torch.utils.data import DataLoader

import hf_batching as hb
from benchmarks.harness import Result, best, data, digest, in_turns, with_transformers4


def run():
    for name, target in [("ESOL", 30), ("BBBP", 100), ("Tox21", None), ("IMDB-BINARY", None)]:
        yield from measure(name, target)


def measure(name, target):
    graphs = load_dataset("json", data_files=str(data(f"graphs/{name.lower()}.jsonl.gz")), split="train")
    loader = DataLoader(hb.DatasetView(graphs), 32, collate_fn=hb.DataCollatorForGraphormer(convention="transformers"))
    shapes = [[(tensor.shape, tensor.dtype) for tensor in batch.values()] for batch in loader]

    def fill():
        all([torch.full(shape, 1, dtype=dtype) for shape, dtype in batch] for batch in shapes)

    work, (ours, filling) = f"Graph batch, {name}", in_turns([lambda: all(loader), fill], 20)
    if target:
        rows = DataLoader(graphs, 32, collate_fn=list)
        seconds, size, digests = with_transformers4("graphormer", list(rows), 3 if name == "ESOL" else 1)
        assert [digest({**batch, "labels": batch.labels.float()}) for batch in loader] == digests
        mine = max(sum(tensor.nbytes for tensor in batch.values()) for batch in loader)
        print(f"{name}: all batches equal 4.40.2's. The largest is {mine / 1e6:.0f} MB, and its {size / 1e6:.0f} MB")
        theirs = seconds + best(lambda: all(rows))
        yield Result(work, "transformers 4.40 collator", ours / len(rows), theirs / len(rows), target)
    yield Result(work, "only filling the output", ours / len(loader), filling / len(loader), 0.5)
