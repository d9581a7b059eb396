"""Whole training steps with AdamW, as tokens per second and as a share of the device's peak in matrix products.

It needs no download and no data: the models have random weights, and the rows random ids. Both sides run in the
device's fastest precision, with dropout off. Trainer is also timed with the model's default dropout. On a GPU the
batches are larger, and ours is also timed under torch.compile.
"""

import os
import time

import numpy as np
import torch
from datasets import Dataset
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    BertTokenizer,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from benchmarks.harness import Result, apart, best
from hf_batching.adapt.defaults import ADAPTING, Choices
from hf_batching.adapt.device import DTYPES, fastest_precision, prepare
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.masking.mask import USUAL_RATE

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]  # One GPU is timed.
HAS_GPU = torch.cuda.device_count() > 0
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
ROWS, BLOCK = 16 if HAS_GPU else 4, 512
WARM_UP, STEPS = (10, 20) if HAS_GPU else (2, 3)
WITH_DROPOUT = "Trainer, with its default dropout"
CASES = {
    "BERT base": ("bert", {}),
    "XLM-R base": ("xlm-roberta", {"vocab_size": 250_002, "max_position_embeddings": 514}),
    "ModernBERT base": ("modernbert", {}),
}


def now():
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Clock(TrainerCallback):
    def __init__(self):
        self.marks = []

    def on_step_end(self, args, state, control, **_):
        self.marks.append(now())


def peak():
    """Return the device's precision, and its operations a second in one large matrix product."""
    precision, size = fastest_precision(DEVICE), 8192 if HAS_GPU else 2048
    one, other = torch.randn(2, size, size, device=DEVICE, dtype=DTYPES[precision])
    return precision, 2 * size**3 / best(lambda: (one @ other, now()), 20)


def operations_a_token(model, rate):
    """Count what a forward and a backward pass need, with logits only for the masked tokens and full attention."""
    config = model.config
    layers = sum(each.weight.numel() for each in model.base_model.modules() if isinstance(each, torch.nn.Linear))
    attention = 2 * BLOCK * config.hidden_size * config.num_hidden_layers
    return 6 * (layers + attention + rate * config.hidden_size * (config.hidden_size + config.vocab_size))


def train(side, title):
    """Return the seconds for each token, and the operations."""
    (kind, changes), precision = CASES[title], fastest_precision(DEVICE)
    config = AutoConfig.for_model(kind, pad_token_id=0, **changes)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(1000))]
    tokenizer = BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})
    rows = Dataset.from_dict({"input_ids": np.random.default_rng(0).integers(5, 1000, (ROWS * 40, BLOCK))})
    settings = {"max_steps": WARM_UP + STEPS, "save_strategy": "no", "disable_tqdm": True, "use_cpu": not HAS_GPU}
    settings |= {name: name == precision for name in ("bf16", "fp16")} | {"dataloader_pin_memory": HAS_GPU}
    is_stock = side.startswith("Trainer")
    clock, rate = Clock(), USUAL_RATE if is_stock else sum(ADAPTING.rates) / 2
    if side != WITH_DROPOUT:
        config.update({name: 0.0 for name, value in vars(config).items() if "dropout" in name and value})
    if is_stock:
        config.sparse_prediction = True  # Only ModernBERT reads it.
        model = AutoModelForMaskedLM.from_config(config, dtype=torch.float32)
        # The stock collator needs workers to keep a GPU busy.
        args = TrainingArguments(
            "out", per_device_train_batch_size=ROWS, dataloader_num_workers=2 * HAS_GPU, **settings
        )
        trainer = Trainer(model, args, DataCollatorForLanguageModeling(tokenizer), rows, callbacks=[clock])
    else:
        model = AutoModelForMaskedLM.from_config(config, dtype=torch.float32)
        prepare(model, DEVICE, BLOCK, {})
        args = TrainingArguments("out", torch_compile=side == "ours, compiled", **settings)
        choices = Choices({}, ROWS * BLOCK, False, (rate, rate), 1, BLOCK, WARM_UP + STEPS, 0)
        trainer = CommandTrainer(model, args, None, rows, None, tokenizer, choices=choices)
        trainer.add_callback(clock)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return (clock.marks[-1] - clock.marks[WARM_UP - 1]) / (STEPS * ROWS * BLOCK), operations_a_token(model, rate)


def run():
    precision, most = apart(peak)
    print(f"{DEVICE.type}, {precision}: at most {most / 1e9:,.0f} GFLOP/s. Batches of {ROWS} × {BLOCK}.", flush=True)
    for title in CASES:
        seconds = {}
        # ModernBERT has no dropout by default.
        more = ["ours, compiled"] * HAS_GPU if title == "ModernBERT base" else [WITH_DROPOUT]
        for side in ("Trainer", "ours", *more):
            seconds[side], operations = apart(train, side, title)
            share = operations / seconds[side] / most
            print(f"{title}, {side}: {1 / seconds[side]:,.0f} tokens/s, {share:.0%} of the peak", flush=True)
        yield Result(
            f"Training {title}", "Trainer, both without dropout", 1000 * seconds["ours"], 1000 * seconds["Trainer"]
        )
