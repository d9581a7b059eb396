"""Tokens and CPU time to one held-out loss, when a pretrained model is adapted, beside run_mlm.py's set-up.

Both sides get the same rows, and are scored on the same held-out rows with the same masks. The baseline makes one pass,
once with its defaults and once in its best precision at each of several learning rates. Ours is `hf-batching train`,
run whole for a growing share of a pass until it is as good, since a run that is stopped early hasn't lowered its
learning rate. The defaults were chosen on other texts than these.
"""

import time
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)

import hf_batching as hb
from benchmarks.harness import MODERNBERT, Result, apart, data
from hf_batching.adapt.defaults import arguments, choose
from hf_batching.adapt.device import fastest_precision
from hf_batching.adapt.evaluate import score
from hf_batching.adapt.model import load_checkpoint
from hf_batching.adapt.options import Options
from hf_batching.adapt.plan import Plan
from hf_batching.adapt.scoring import rows_to_score
from hf_batching.adapt.train import make_trainer
from hf_batching.training.loss import mean_scores

BLOCK, TOKENS_A_STEP = 128, 1024  # Those are run_mlm.py's eight rows.
SHARES = (0.1, 0.15, 0.25, 0.35, 0.5, 0.6, 0.8, 1)
QUIET = {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
CPU = torch.device("cpu")
HAS_BF16 = fastest_precision(CPU) == "bf16"


class Case(NamedTuple):
    model: str
    text: str
    reading: dict
    tokens: int  # A pass has this many.
    rates: tuple
    seeds: tuple = (42,)  # The runs at the baseline's best rate are means over these.


CASES = {
    "BERT-tiny": Case(
        "google/bert_uncased_L-2_H-128_A-2", "text/books/moby-dick.txt", {"unwrap": True}, 240_000, (1.5e-4, 3e-4, 6e-4)
    ),
    "DistilBERT": Case(
        "distilbert/distilbert-base-uncased", "fields/banking77/train.csv", {}, 80_000, (5e-5, 1e-4, 2e-4)
    ),
    # Its loss falls by less after a third of a pass than it differs between seeds.
    "ModernBERT": Case(
        MODERNBERT, "fields/multi30k/train.en", {"boundary": "line"}, 60_000, (1.25e-5, 2.5e-5, 5e-5), (42, 43, 44)
    ),
}


class Run(NamedTuple):
    loss: float
    general_loss: float
    tokens: int
    seconds: float


class Rows(NamedTuple):
    training: Dataset
    held_out: Dataset
    general: Dataset

    @classmethod
    def of(cls, case, tokenizer):
        def first(documents, tokens):
            rows = hb.build_blocks(documents, tokenizer, block_size=BLOCK)
            return rows.take(min(int(np.cumsum(rows["length"][:]).searchsorted(tokens)), len(rows)))

        splits = hb.hold_out(hb.read_documents(data(case.text), **case.reading), 0.2 if case.tokens < 200_000 else 0.1)
        general = first(hb.read_documents(data("text/wikipedia-en/wiki_14")), 10_000)
        return cls(first(splits["train"], case.tokens), rows_to_score(first(splits["validation"], 20_000)), general)


def finish(trainer, tokenizer, rows, tokens):
    """Train, save the model as "last", and score it."""
    trainer.remove_callback(PrinterCallback)
    start = time.process_time()
    trainer.train()
    seconds = time.process_time() - start
    trainer.model.save_pretrained("last")
    return Run(*losses("last", tokenizer, rows), tokens, seconds)


def losses(name, tokenizer, rows):
    model = load_checkpoint(name).model
    return [mean_scores(score(model, tokenizer, own))["loss"] for own in (rows.held_out, rows.general)]


def theirs(case, tokenizer, rows, seed, rate):
    """With no `rate` it has run_mlm.py's defaults. With one it has bf16 and, for ModernBERT, `sparse_prediction`."""
    lengths = rows.training["length"][:]
    settings = {"per_device_train_batch_size": round(TOKENS_A_STEP / np.mean(lengths)), "num_train_epochs": 1}
    settings |= {"train_sampling_strategy": "group_by_length", "use_cpu": True, "seed": seed}
    settings |= {"learning_rate": rate, "bf16": HAS_BF16} if rate else {}
    sparse = {"sparse_prediction": True} if rate and case.model == MODERNBERT else {}
    model = AutoModelForMaskedLM.from_pretrained(case.model, dtype=torch.float32, **sparse)
    args, collator = TrainingArguments("out", **settings, **QUIET), DataCollatorForLanguageModeling(tokenizer)
    return finish(Trainer(model, args, collator, rows.training), tokenizer, rows, sum(lengths))


def ours(case, tokenizer, rows, seed, rate, share):
    config = QUIET | {"use_cpu": True, "seed": seed}
    options = Options([], case.model, "out", epochs=share, learning_rate=rate, block_size=BLOCK, config=config)
    args, checkpoint, collator = (
        arguments(options),
        load_checkpoint(case.model),
        hb.DataCollatorForPreTraining(tokenizer),
    )
    lengths = (np.array(own["length"][:]) for own in rows[:2])
    choices = choose(options, args, checkpoint.model.config, *lengths, devices=1)
    plan = Plan(options, None, None, "blocks", tokenizer, collator, *rows[:2], None, {}, choices)
    trainer = make_trainer(plan, args, checkpoint)
    trainer.find_slice(None)
    run = finish(trainer, tokenizer, rows, choices.tokens)
    checkpoint.save("last", trainer.model.state_dict())
    return run


def compare(title, case):
    tokenizer = AutoTokenizer.from_pretrained(case.model)
    rows = Rows.of(case, tokenizer)
    print(f"{title}, before: {apart(losses, case.model, tokenizer, rows)}", flush=True)

    @cache
    def one(name, work, seed, *settings):
        run = apart(work, case, tokenizer, rows, seed, *settings)
        found = f"loss {run.loss:.4f}, general {run.general_loss:.4f}, {run.tokens:,} tokens, {run.seconds:.1f} s"
        print(f"{title}, {name}, seed {seed}: {found}", flush=True)
        return run

    def shown(name, work, *settings, seeds=case.seeds[:1]):
        return Run(*np.mean([one(name, work, seed, *settings) for seed in seeds], axis=0))

    def first_to_reach(target, shares, rate=None, **options):
        name = f"ours at {rate or 'its own rate'}"
        runs = (shown(f"{name}, {share} of a pass", ours, rate, share, **options) for share in shares)
        return next((run for run in runs if run.loss <= target.loss), None)

    rate = min(case.rates, key=lambda rate: shown(f"run_mlm.py at {rate}", theirs, rate).loss)
    best = shown(f"run_mlm.py at {rate}", theirs, rate, seeds=case.seeds)
    if run := first_to_reach(best, SHARES[2:], rate, seeds=case.seeds):
        yield Result(f"Time to a loss, {title}", "run_mlm.py at its best", run.seconds, best.seconds)
    usual = shown("run_mlm.py's defaults", theirs, None)
    if run := first_to_reach(usual, SHARES):
        yield Result(f"Time to a loss, {title}", "run_mlm.py's defaults", run.seconds, usual.seconds)


def run(*titles):
    if not HAS_BF16:
        print("This CPU has no bf16, so both sides run in fp32.")
    for title in titles or CASES:
        yield from compare(title, CASES[title])
