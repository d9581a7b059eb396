"""A Dataset of graphs to batches of 32."""

import torch
from datasets import load_dataset
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import hf_batching as hb
from benchmarks.harness import Result, data, digest, in_turns, with_transformers4


def run():
    for name, runs in [("ESOL", 10), ("BBBP", 2)]:
        yield from measure(name, runs)
    yield predicting()
    rows = [torch.ones(size, dtype=torch.long) for size in range(10, 42)]
    works = [lambda: [hb.pad_stack(rows) for _ in range(1000)], lambda: [pad_sequence(rows, True) for _ in range(1000)]]
    yield Result("pad_stack of 32 rows", "pad_sequence", *(seconds / 1000 for seconds in in_turns(works, 7)))


class Reader(torch.nn.Module):
    """One layer of attention, biased by distance."""

    def __init__(self):
        super().__init__()
        self.nodes, self.distances = torch.nn.Embedding(512 * 9, 64), torch.nn.Embedding(512, 1)

    def forward(self, x, spatial_pos, **_):
        hidden = self.nodes(x).sum(2)
        return {"logits": (((hidden @ hidden.mT + self.distances(spatial_pos)[..., 0]).softmax(-1) @ hidden)[:, 0])}


def predicting():
    """Tox21's largest molecule fills the budget alone. The plain loop takes 32 graphs at a time, whatever they cost."""

    class BudgetTrainer(hb.BudgetTrainerMixin, Trainer):
        pass

    graphs = load_dataset("json", data_files=str(data("graphs/tox21.jsonl.gz")), split="train").remove_columns("y")
    model, view, collator = Reader(), hb.DatasetView(graphs), hb.DataCollatorForGraphormer()
    args = TrainingArguments("out", disable_tqdm=True, dataloader_pin_memory=False)
    trainer = BudgetTrainer(model, args, collator, budget=32_768, sizes="num_nodes", power=2)

    @torch.no_grad()
    def loop():
        return torch.cat([model(**batch)["logits"] for batch in DataLoader(view, 32, collate_fn=collator)])

    return Result("Predicting Tox21 by budget", "a plain loop", *in_turns([lambda: trainer.predict(view), loop], 3))


def measure(name, runs):
    """Each side's shortest of `runs` passes over the data."""
    graphs = load_dataset("json", data_files=str(data(f"graphs/{name.lower()}.jsonl.gz")), split="train")
    loader = DataLoader(hb.DatasetView(graphs), 32, collate_fn=hb.DataCollatorForGraphormer(convention="transformers"))
    rows = DataLoader(graphs, 32, collate_fn=list)
    baseline = with_transformers4("graphormer", list(rows), runs)
    assert [digest({**batch, "labels": batch.labels.float()}) for batch in loader] == baseline["digests"]
    largest = max(sum(tensor.nbytes for tensor in batch.values()) for batch in loader)
    print(f"{name}: all batches equal 4.40.2's.")
    print(f"{name}: our largest batch is {largest / 1e6:.0f} MB, and its {baseline['largest'] / 1e6:.0f} MB.")
    print(f"{name}: precomputing takes it {baseline['preparing']:.2f} s and holds {baseline['held'] / 1e6:,.0f} MB.")
    ours, reading = in_turns([lambda: all(loader), lambda: all(rows)], runs)
    for beside, theirs in [
        ("paths precomputed", baseline["precomputed"]),
        ("paths on the fly", baseline["on the fly"] + reading),
    ]:
        yield Result(f"Graph batch, {name}", f"transformers 4.40, {beside}", ours / len(rows), theirs / len(rows))
