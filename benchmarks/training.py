"""Whole training steps with AdamW, as real tokens a second. Each trainer runs in a process of its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertForPreTraining,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import hf_batching as hb
from benchmarks.harness import BERT, Result, data

SMALL = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
CASES = [("4 × 256", SMALL, 32, 128), ("4 × 256", SMALL, 8, 512), ("base", {}, 8, 128)]
WARM_UP, STEPS = 2, 10


class Clock(TrainerCallback):
    def __init__(self):
        self.marks = []

    def on_step_end(self, args, state, control, **_):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.marks.append((time.perf_counter(), state.num_input_tokens_seen))


def train(who, pairs, tokenizer, sizes, rows, block_size):
    """Seconds for 1,000 real tokens, and the peak memory in MB."""
    args = TrainingArguments(
        "out",
        max_steps=WARM_UP + STEPS,
        per_device_train_batch_size=rows,
        train_sampling_strategy="group_by_length" if who == "grouped" else "random",
        include_num_input_tokens_seen="non_padding",
        dataloader_pin_memory=torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
    )
    model, clock = BertForPreTraining(BertConfig(**sizes)), Clock()
    if who in ("stock", "grouped"):
        trainer = Trainer(model, args, DataCollatorForLanguageModeling(tokenizer), pairs, callbacks=[clock])
    else:
        budget = rows * block_size if who == "budget" else None
        trainer = hb.MaskedLMTrainer(model, args, None, pairs, None, tokenizer, callbacks=[clock], budget=budget)
    if who == "grouped":
        # Grouping sorts runs of 50 batches, longest first. Every fifth batch of a run is a fair sample of it.
        order = list(trainer.get_train_dataloader().batch_sampler)
        chosen = [row for batch in [*order[:WARM_UP], *order[52:100:5]] for row in batch]
        trainer.train_dataset, args.train_sampling_strategy = pairs.select(chosen), "sequential"
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    (start, before), (end, after) = clock.marks[WARM_UP - 1], clock.marks[-1]
    on_gpu = torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_available() else None
    return 1000 * (end - start) / (after - before), on_gpu or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def run():
    tokenizer, documents = (
        AutoTokenizer.from_pretrained(BERT),
        hb.read_documents(data("text/wikipedia-en/articles.jsonl")),
    )
    for model, sizes, rows, block_size in CASES:
        pairs, found = hb.build_pairs(documents, tokenizer, block_size=block_size), {}
        for who in ("stock", "grouped", "budget", "no budget"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found[who] = process.submit(train, who, pairs, tokenizer, sizes, rows, block_size).result()
        work = f"Training BERT {model}, {rows} × {block_size}"
        print(f"{work}:", "; ".join(f"{who} {1000 / s:,.0f} tokens/s, {mb:,.0f} MB" for who, (s, mb) in found.items()))
        yield Result(work, "Trainer", found["budget"][0], found["stock"][0])
        yield Result(work, "Trainer with length grouping", found["budget"][0], found["grouped"][0])
        yield Result(f"{work}, no budget", "Trainer", found["no budget"][0], found["stock"][0])
