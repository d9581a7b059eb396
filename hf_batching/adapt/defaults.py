"""This module chooses the settings that the options leave open. docs/training.md gives the reasons."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import HfArgumentParser, TrainingArguments

from hf_batching.adapt.options import Options
from hf_batching.adapt.output import work_folder
from hf_batching.errors import InputError
from hf_batching.training.sampler import BudgetBatchSampler
from hf_batching.training.slicing import padded_widths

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
    args: Any
    budget: int
    rates: tuple[float, float]
    embedding_factor: float  # The token embeddings' learning rate is this many times that of `args`.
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
    except kinds as error:
        raise InputError(f"The training arguments are refused: {error}") from None


def arguments(options: Options, ours: dict[str, Any], interval: int = _MOST_STEPS_UNSAVED) -> Any:
    """Return the TrainingArguments. Flags go before the user's file, and that before `ours`.

    Unless the file says otherwise, the model is scored and saved every `interval` steps.
    """
    has_gpu = torch.accelerator.is_available() and not options.config.get("use_cpu")
    fixed = {
        "output_dir": str(work_folder(options.out)),
        "use_cpu": not has_gpu,
        "weight_decay": 0.01,
        "dataloader_pin_memory": has_gpu and torch.cuda.is_available(),
        "ddp_timeout": 86_400,  # The other ranks wait while the first builds the rows.
        "disable_tqdm": True,
        "logging_nan_inf_filter": False,
    }
    flags: dict[str, Any] = {
        "max_steps": options.steps,
        "num_train_epochs": options.epochs,
        "learning_rate": options.learning_rate,
    }
    last = {name: value for name, value in flags.items() if value is not None}
    last |= {"max_steps": -1} if options.epochs else {}
    if options.config.get("save_strategy") == "best":  # The best model is kept anyway.
        last["save_strategy"] = "steps"
    with refusing_arguments(ValueError, TypeError, ImportError):
        fixed |= _saving(options.config, interval)
        return HfArgumentParser(TrainingArguments).parse_dict(fixed | ours | options.trainer_config | last)[0]


def choose(
    options: Options, config: Any, lengths: np.ndarray, scored: np.ndarray, for_device: dict[str, Any]
) -> Choices:
    """Choose from the model's `config` and the lengths of the rows to train on and to score.

    `for_device` has the TrainingArguments that depend on the machine. No other choice does.
    """
    defaults = FROM_SCRATCH if options.from_scratch else ADAPTING
    rate, embedding_factor = _learning_rates(config, options.from_scratch)
    ours = defaults.arguments | for_device | {"learning_rate": float(f"{rate:.2g}")}
    args, widest = arguments(options, ours), int(max(lengths.max(), scored.max()))
    budget = _budget(options, args, defaults, int(lengths.sum()), widest)
    an_epoch = math.ceil(
        len(BudgetBatchSampler(padded_widths(lengths, widest), budget)) / args.gradient_accumulation_steps
    )
    steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * an_epoch)
    tokens = int(lengths.sum() * steps / an_epoch)
    # Scoring a token costs a third of training on one, so these take about a tenth of the time.
    scorings = min(max(tokens // (3 * int(scored.sum())), 2), 10)
    interval = min(math.ceil(steps / scorings), _MOST_STEPS_UNSAVED)
    ours["logging_steps"] = min(max(steps // 100, 1), 20)
    rates = options.rates() or defaults.rates
    return Choices(arguments(options, ours, interval), budget, rates, embedding_factor, widest, steps, tokens)


def _learning_rates(config: Any, from_scratch: bool) -> tuple[float, float]:
    """Return the learning rate, and the factor by which that of the token embeddings is higher."""
    if from_scratch:
        return 0.256 / config.hidden_size, 1
    layers = getattr(config, "num_hidden_layers", 0)
    size = config.hidden_size / 768 * max(layers / 6, 1)  # This is 1 for DistilBERT.
    return 1e-4 / math.sqrt(size), max(layers / 3, 3)


def _saving(config: dict[str, Any], interval: int) -> dict[str, Any]:
    """Scoring and saving go together, so that the best model can be kept. The user's file may set either."""
    strategy = config.get("eval_strategy") or config.get("save_strategy") or "steps"
    strategy = strategy if strategy in ("steps", "epoch") else "steps"
    every = config.get("eval_steps") or config.get("save_steps") or interval
    ours: dict[str, Any] = {
        "eval_strategy": strategy,
        "save_strategy": strategy,
        "eval_steps": every,
        "save_steps": every,
    }
    both = ours | {name: value for name, value in config.items() if value and value != "best"}
    keeps_best = (
        both["eval_strategy"] == both["save_strategy"] == strategy and not both["save_steps"] % both["eval_steps"]
    )
    return ours | {"save_total_limit": 2, "load_best_model_at_end": keeps_best}


def _budget(options: Options, args: Any, defaults: Defaults, tokens: int, widest: int) -> int:
    if options.budget is not None:
        if options.budget < widest:
            raise InputError(f"--budget {options.budget} is less than a row of {widest} tokens. Lower --block-size.")
        return options.budget
    if "per_device_train_batch_size" in options.config:
        return args.per_device_train_batch_size * args.world_size * widest
    for_the_run = max(tokens * args.num_train_epochs / defaults.steps_a_run, _LEAST_BUDGET)
    most = min(for_the_run, tokens / defaults.steps_an_epoch, _MOST_BUDGET)
    return max(2 ** int(math.log2(max(most, 1))), widest)
