"""Whole training steps with AdamW, as real tokens a second. Each trainer runs in a process of its own.

On a GPU it trains in bf16, on larger batches.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import hf_batching as hb
from benchmarks.harness import BERT, MODERNBERT, XLMR, Result, data

HAS_GPU = torch.cuda.is_available()
SMALL = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
ROWS, BLOCK = (32, 512) if HAS_GPU else (8, 128)
CASES = [  # The model, the changes to its config, and the rows in a step.
    ("BERT 4 × 256", BERT, SMALL, 4 * ROWS),
    ("BERT base", BERT, {}, ROWS),
    ("XLM-R base", XLMR, {}, ROWS),
    ("ModernBERT base", MODERNBERT, {"sparse_prediction": True}, ROWS),
]
WARM_UP, STEPS = (10, 20) if HAS_GPU else (2, 10)


class Clock(TrainerCallback):
    def __init__(self):
        self.marks = []

    def on_step_end(self, args, state, control, **_):
        if HAS_GPU:
            torch.cuda.synchronize()
        self.marks.append((time.perf_counter(), state.num_input_tokens_seen))


def train(is_ours, dataset, name, changes, rows):
    """Seconds for 1,000 real tokens, and the peak memory in MB."""
    args = TrainingArguments(
        "out",
        max_steps=WARM_UP + STEPS,
        per_device_train_batch_size=rows,
        train_sampling_strategy="random" if is_ours else "group_by_length",
        include_num_input_tokens_seen="non_padding",
        bf16=HAS_GPU,
        dataloader_pin_memory=HAS_GPU,
        dataloader_num_workers=2 if HAS_GPU and not is_ours else 0,  # The stock collator needs them to keep a GPU busy.
        save_strategy="no",
        disable_tqdm=True,
    )
    kind = AutoModelForPreTraining if name == BERT else AutoModelForMaskedLM
    model, clock = kind.from_config(AutoConfig.from_pretrained(name, **changes), dtype=torch.float32), Clock()
    tokenizer = AutoTokenizer.from_pretrained(name)
    if is_ours:
        trainer = hb.MaskedLMTrainer(
            model, args, None, dataset, None, tokenizer, callbacks=[clock], budget=rows * BLOCK
        )
    else:
        trainer = Trainer(model, args, DataCollatorForLanguageModeling(tokenizer), dataset, callbacks=[clock])
        # Grouping sorts runs of up to 50 batches, longest first. So the batches are drawn from the whole epoch.
        order = [batch for batch in trainer.get_train_dataloader().batch_sampler if len(batch) == rows]
        picked = torch.randperm(len(order), generator=torch.Generator().manual_seed(0))[: WARM_UP + STEPS].tolist()
        trainer.train_dataset = dataset.select([row for batch in picked for row in order[batch]])
        args.train_sampling_strategy = "sequential"
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    (start, before), (end, after) = clock.marks[WARM_UP - 1], clock.marks[-1]
    peak = (
        torch.cuda.max_memory_allocated() / 1e6 if HAS_GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    )
    return 1000 * (end - start) / (after - before), peak


def run():
    documents = hb.read_documents(data("text/wikipedia-en/articles.jsonl"))
    for title, name, changes, rows in CASES:
        build, found = hb.build_pairs if name == BERT else hb.build_blocks, []
        dataset = build(documents, AutoTokenizer.from_pretrained(name), block_size=BLOCK)
        for is_ours in (True, False):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found.append(process.submit(train, is_ours, dataset, name, changes, rows).result())
        stats = "; ".join(f"{1000 / seconds:,.0f} tokens/s, {peak:,.0f} MB" for seconds, peak in found)
        print(f"{title}, {rows} × {BLOCK}, ours and Trainer: {stats}", flush=True)
        beside = "Trainer with length grouping" + " and sparse_prediction" * ("sparse_prediction" in changes)
        yield Result(f"Training {title}", beside, found[0][0], found[1][0])
