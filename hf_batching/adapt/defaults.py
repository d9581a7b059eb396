"""This module chooses the settings that the options leave open. docs/benchmarks.md gives the reasons."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedConfig, TrainingArguments

from hf_batching.adapt.config import OURS
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import work_folder
from hf_batching.errors import InputError
from hf_batching.training.sampler import BudgetBatchSampler
from hf_batching.training.shapes import padded_widths

_HELD_OUT_BYTES, _HELD_OUT_DOCUMENTS, _MOST_HELD_OUT = 400_000, 20, 0.1
_MOST_STEPS_UNSAVED = 1000
_LEAST_BUDGET, _MOST_BUDGET = 1024, 16384


class Defaults(NamedTuple):
    arguments: dict[str, Any]  # These are fields of TrainingArguments.
    rates: tuple[float, float]  # The first step masks at the one, and the last at the other.
    steps_a_run: int  # The budget is lowered as far as `_LEAST_BUDGET`, for about this many steps,
    steps_an_epoch: int  # and for a small corpus further, for about this many.


ADAPTING = Defaults({"num_train_epochs": 3, "warmup_steps": 0.06, "adam_beta1": 0.7}, (0.4, 0.2), 1000, 25)
FROM_SCRATCH = Defaults({"num_train_epochs": 10, "warmup_steps": 0.1, "adam_beta2": 0.98}, (0.4, 0.15), 5000, 100)


@dataclass(frozen=True)
class Choices:
    arguments: dict[str, Any]  # These are the fields of TrainingArguments that had to wait for the rows.
    total_budget: int  # A batch has at most this many tokens, on all devices together.
    counts_rows: bool  # Every row counts as the widest, so that each batch has the same number.
    rates: tuple[float, float]
    embedding_factor: float  # The token embeddings' learning rate is this many times the layers'.
    widest: int  # No row has more tokens.
    steps: int
    tokens: int  # All the steps have about this many.


def share_to_hold_out(documents: int, size: int) -> float:
    share = min(max(_HELD_OUT_BYTES / max(size, 1), _HELD_OUT_DOCUMENTS / documents), _MOST_HELD_OUT)
    return float(f"{share:.2g}")


@contextmanager
def refusing_arguments(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(f"The training arguments are refused: {error}") from None


def arguments(options: Options, only_plans: bool = False) -> TrainingArguments:
    """Return the TrainingArguments. Flags go before the user's file, and that before our defaults.

    A process that `only_plans` leaves the GPUs to the ranks that it starts.
    """
    has_gpu = torch.accelerator.is_available() and not options.config.get("use_cpu")
    ours = (FROM_SCRATCH if options.from_scratch else ADAPTING).arguments | {
        "output_dir": str(work_folder(options.out)),
        "use_cpu": not has_gpu,
        "weight_decay": 0.01,
        "dataloader_pin_memory": has_gpu and torch.cuda.is_available(),
        "disable_tqdm": True,
        "eval_strategy": "steps",
        "save_total_limit": 2,
    }
    with refusing_arguments(ValueError, TypeError, ImportError):
        args = TrainingArguments(
            **ours | _given(options) | ({"use_cpu": True, "ddp_backend": None} if only_plans else {})
        )
    if "codecarbon" in args.report_to:
        raise InputError("report_to can't have codecarbon, whose file would be removed with the run's work folder.")
    return args


def _given(options: Options) -> dict[str, Any]:
    """Return the fields of TrainingArguments that the user has set, and that Trainer is to act on."""
    given = {name: value for name, value in options.config.items() if name not in OURS}
    if given.get("save_strategy") == "best":  # The best weights are kept anyway, and a stopped run needs the last.
        del given["save_strategy"]
    flags = {
        "max_steps": -1 if options.epochs else options.steps,
        "num_train_epochs": options.epochs,
        "learning_rate": options.learning_rate,
    }
    return given | {name: value for name, value in flags.items() if value is not None}


def choose(
    options: Options,
    args: TrainingArguments,
    config: PreTrainedConfig,
    lengths: np.ndarray,
    scored: np.ndarray,
    devices: int,
) -> Choices:
    """Choose from the model's `config` and the lengths of the rows to train on and to score.

    The number of `devices` counts only where the user has given a batch size for each.
    """
    defaults, given = FROM_SCRATCH if options.from_scratch else ADAPTING, _given(options)
    rate, embedding_factor = _learning_rates(config, options.from_scratch)
    if "adam" not in args.optim.value:  # The higher rate is safe only with Adam's epsilon.
        embedding_factor = 1
    widest = int(max(lengths.max(), scored.max()))
    counts_rows = options.budget is None and "per_device_train_batch_size" in given
    if counts_rows:
        budget, sizes = args.per_device_train_batch_size * devices * widest, np.full_like(lengths, widest)
    else:
        budget, sizes = _budget(options, args, defaults, int(lengths.sum()), widest), padded_widths(lengths, widest)
    an_epoch = math.ceil(len(BudgetBatchSampler(sizes, budget)) / args.gradient_accumulation_steps)
    steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * an_epoch)
    tokens = int(lengths.sum() * steps / an_epoch)
    # Scoring a token costs a third of training on one, so these take about a tenth of the time.
    scorings = min(max(tokens // (3 * int(scored.sum())), 2), 10)
    interval = min(math.ceil(steps / scorings), _MOST_STEPS_UNSAVED)
    chosen = {
        "learning_rate": float(f"{rate:.2g}"),
        "warmup_steps": args.warmup_steps if steps > 1 else 0,  # A warm-up's first step has a rate of 0.
        "eval_steps": interval,
        "save_steps": interval,
        "logging_steps": min(max(steps // 100, 1), 20),
    }
    left_open = {name: value for name, value in chosen.items() if name not in given}
    rates = options.rates() or defaults.rates
    return Choices(left_open, budget, counts_rows, rates, embedding_factor, widest, steps, tokens)


def _learning_rates(config: PreTrainedConfig, from_scratch: bool) -> tuple[float, float]:
    """Return the learning rate, and the factor by which that of the token embeddings is higher."""
    if from_scratch:
        return 0.256 / config.hidden_size, 1
    layers, width = getattr(config, "num_hidden_layers", 0), config.hidden_size
    size = max(width, 512) / 768 * max(layers / 6, 1)  # This is 1 for DistilBERT.
    return 1e-4 / math.sqrt(size), max(layers / 3, 1536 / max(width, 128), 5)


def _budget(options: Options, args: TrainingArguments, defaults: Defaults, tokens: int, widest: int) -> int:
    if options.budget is not None:
        if options.budget < widest:
            raise InputError(f"--budget {options.budget} is less than a row of {widest} tokens. Lower --block-size.")
        return options.budget
    for_the_run = max(tokens * args.num_train_epochs / defaults.steps_a_run, _LEAST_BUDGET)
    most = min(for_the_run, tokens / defaults.steps_an_epoch, _MOST_BUDGET)
    return max(2 ** int(math.log2(max(most, 1))), widest)
