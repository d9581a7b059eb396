"""Multi30k's raw strings to batches of 128 sentence pairs, and the budget sampler."""

import re
import sys

import numpy as np
import torch
from datasets import Dataset

import hf_batching as hb
from benchmarks.harness import Result, baseline_folder, best, data, in_turns


def run():
    sys.path.append(str(baseline_folder("torchtext")))
    from torchtext import data as old

    columns = {
        name: data(f"fields/multi30k/train.{name}").read_text(encoding="utf-8").splitlines() for name in ("de", "en")
    }
    rows = [{"de": de, "en": en} for de, en in zip(*columns.values(), strict=True)]
    batches = [rows[at : at + 128] for at in range(0, len(rows), 128)]
    for more, limits in [
        ({"fix_length": 12, "batch_first": False}, {"max_size": 500}),
        ({"batch_first": True}, {"min_freq": 2}),
    ]:
        options = {"lower": True, "init_token": "<s>", "eos_token": "</s>", "include_lengths": True, **more}
        options["tokenize"] = re.compile(r"\w+|\S").findall
        collate = hb.DataCollatorForFields(
            {name: hb.TextField(**options).build_vocab(columns[name], **limits) for name in columns}
        )
        fields = [(name, old.Field(**options)) for name in columns]
        dataset = old.Dataset([old.Example.fromlist(row.values(), fields) for row in rows], fields)
        for name, field in fields:
            field.build_vocab(dataset, **limits)
            assert field.vocab.itos == list(collate.fields[name].vocab)

        def theirs(batch, fields=fields, dataset=dataset):
            return old.Batch([old.Example.fromlist(row.values(), fields) for row in batch], dataset)

        for batch in batches:
            assert all(all(map(torch.equal, collate(batch)[name], getattr(theirs(batch), name))) for name in columns)
    print("Multi30k: vocabularies and all batches equal torchtext 0.6.0's")
    made = [dataset.examples[at : at + 128] for at in range(0, len(rows), 128)]
    view, shares = hb.DatasetView(collate.encode(table := Dataset.from_list(rows))), range(0, len(rows), 128)

    def epoch(view):
        return all(collate(view.__getitems__(range(at, min(at + 128, len(rows))))) for at in shares)

    works = [
        lambda: epoch(hb.DatasetView(collate.encode(table))),
        lambda: all(map(theirs, batches)),
        lambda: epoch(view),
        lambda: all(old.Batch(each, dataset) for each in made),
    ]
    times = [seconds / len(batches) for seconds in in_turns(works, 10)]
    yield Result("Text batch, first epoch", "torchtext 0.6, making its Examples", *times[:2])
    yield Result("Text batch, later epochs", "torchtext 0.6, with its Examples made", *times[2:])

    sizes = np.random.default_rng(0).integers(1, 513, 10_000_000)
    seconds = best(lambda: all(hb.BudgetBatchSampler(sizes, 4096)), 2)
    print(f"BudgetBatchSampler: {seconds:.1f} s to set up and run an epoch over ten million sizes")
    sizes = np.array([len(line.split()) for line in columns["en"]])
    padded = sum(len(batch) * sizes[batch].max() for batch in hb.BudgetBatchSampler(sizes, 4096))
    print(f"BudgetBatchSampler: {1 - sizes.sum() / padded:.1%} padding on Multi30k's English, at a budget of 4,096")
