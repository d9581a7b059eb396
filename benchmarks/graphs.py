"""A Dataset of graphs to batches of 32."""

from datasets import load_dataset
from torch.utils.data import DataLoader

import hf_batching as hb
from benchmarks.harness import Result, data, digest, in_turns, with_transformers4


def run():
    for name, runs in [("ESOL", 10), ("BBBP", 2)]:
        yield from measure(name, runs)


def measure(name, runs):
    """Each side's shortest of `runs` passes over the data."""
    graphs = load_dataset("json", data_files=str(data(f"graphs/{name.lower()}.jsonl.gz")), split="train")
    loader = DataLoader(hb.DatasetView(graphs), 32, collate_fn=hb.DataCollatorForGraphormer(convention="transformers"))
    rows = DataLoader(graphs, 32, collate_fn=list)
    peer = with_transformers4("graphormer", list(rows), runs)
    assert [digest({**batch, "labels": batch.labels.float()}) for batch in loader] == peer["digests"]
    largest = max(sum(tensor.nbytes for tensor in batch.values()) for batch in loader)
    print(f"{name}: all batches equal 4.40.2's.")
    print(f"{name}: our largest batch is {largest / 1e6:.0f} MB, and its {peer['largest'] / 1e6:.0f} MB.")
    print(f"{name}: precomputing takes it {peer['preparing']:.2f} s and holds {peer['held'] / 1e6:,.0f} MB.")
    ours, reading = in_turns([lambda: all(loader), lambda: all(rows)], runs)
    for beside, theirs in [
        ("paths precomputed", peer["precomputed"]),
        ("paths on the fly", peer["on the fly"] + reading),
    ]:
        yield Result(f"Graph batch, {name}", f"transformers 4.40, {beside}", ours / len(rows), theirs / len(rows))
