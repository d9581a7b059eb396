"""A Dataset of graphs to batches of 32."""

import torch
from datasets import load_dataset
from torch.utils.data import DataLoader

import hf_batching as hb
from benchmarks.harness import Result, best, data, digest, with_transformers4


def run():
    for name, target in [("ESOL", 30), ("BBBP", 100), ("Tox21", None), ("IMDB-BINARY", None)]:
        yield from measure(name, target)


def measure(name, target):
    graphs = load_dataset("json", data_files=str(data(f"graphs/{name.lower()}.jsonl.gz")), split="train")
    loader = DataLoader(hb.DatasetView(graphs), 32, collate_fn=hb.DataCollatorForGraphormer(convention="transformers"))
    work, ours = f"Graph batch, {name}", best(lambda: all(loader), 7) / len(loader)
    if target:
        rows = DataLoader(graphs, 32, collate_fn=list)
        seconds, size, digests = with_transformers4("graphormer", list(rows), 2 if name == "ESOL" else 1)
        assert [digest({**batch, "labels": batch.labels.float()}) for batch in loader] == digests
        mine = max(sum(tensor.nbytes for tensor in batch.values()) for batch in loader)
        print(f"{name}: all batches equal 4.40.2's. The largest is {mine / 1e6:.0f} MB, and its {size / 1e6:.0f} MB")
        yield Result(work, "transformers 4.40 collator", ours, (seconds + best(lambda: all(rows))) / len(rows), target)
    shapes = [[(tensor.shape, tensor.dtype) for tensor in batch.values()] for batch in loader]
    fill = best(lambda: all([torch.full(shape, 1, dtype=dtype) for shape, dtype in batch] for batch in shapes), 7)
    yield Result(work, "only filling the output", ours, fill / len(loader), 0.5)
