"""This module chooses the settings that the options leave open. docs/training.md gives the reasons."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import HfArgumentParser, TrainingArguments

from hf_batching.adapt.options import Options
from hf_batching.adapt.output import work_folder
from hf_batching.errors import InputError
from hf_batching.masking.mask import USUAL_RATE
from hf_batching.training.sampler import BudgetBatchSampler

_HELD_OUT_BYTES, _HELD_OUT_DOCUMENTS, _MOST_HELD_OUT = 400_000, 20, 0.1
_CPU_BUDGET, _GPU_BUDGET = 4096, 16384
_STEPS_AN_EPOCH = 100  # A small corpus gets a smaller budget, for about this many.
_BYTES_A_WEIGHT, _BYTES_AN_ACTIVATION = 20, 80  # The latter for each token, layer and hidden unit.
_MOST_STEPS_UNSAVED = 1000

ADAPTING = {"num_train_epochs": 3, "learning_rate": 5e-5, "warmup_steps": 0.06, "weight_decay": 0.01}
AFRESH = {"num_train_epochs": 10, "warmup_steps": 0.1, "weight_decay": 0.01, "adam_beta2": 0.98}
AFRESH_RATES = (0.4, 0.15)
_STEPS_AFRESH, _LEAST_BUDGET_AFRESH = 5000, 1024  # A short run learns more from many small steps.
_RATE_TIMES_WIDTH = 0.256  # Afresh, the learning rate is this over the hidden size.


@dataclass(frozen=True)
class Choices:
    args: Any
    budget: int
    rates: tuple[float, float]
    steps: int
    tokens: int  # In all the steps, about.


def share_to_hold_out(documents: int, size: int) -> float:
    share = min(max(_HELD_OUT_BYTES / max(size, 1), _HELD_OUT_DOCUMENTS / documents), _MOST_HELD_OUT)
    return float(f"{share:.2g}")


@contextmanager
def refusing_arguments(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise InputError(f"The training arguments are refused: {error}") from None


def arguments(options: Options, ours: dict[str, Any]) -> Any:
    """Return the TrainingArguments. Flags go before the user's file, and that before `ours`."""
    has_gpu = torch.accelerator.is_available() and not options.config.get("use_cpu")
    has_bf16 = has_gpu and torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    fixed = {
        "output_dir": str(work_folder(options.out)),
        "use_cpu": not has_gpu,
        "bf16": has_bf16 and not options.config.get("fp16"),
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
    last |= (
        {"save_strategy": "steps"} if options.config.get("save_strategy") == "best" else {}
    )  # The best is kept anyway.
    with refusing_arguments(ValueError, TypeError, ImportError):
        return HfArgumentParser(TrainingArguments).parse_dict(fixed | ours | options.trainer_config | last)[0]


def choose(options: Options, model: Any, lengths: np.ndarray, held_out_tokens: int) -> Choices:
    """`lengths` are those of the training rows."""
    ours: dict[str, Any] = dict(ADAPTING)
    if options.from_scratch:
        ours = AFRESH | {"learning_rate": float(f"{_RATE_TIMES_WIDTH / model.config.hidden_size:.2g}")}
    args = arguments(options, ours)
    budget = _budget(options, args, model, lengths)
    batches = len(BudgetBatchSampler(lengths, budget, world_size=args.world_size, devices=max(args.n_gpu, 1)))
    an_epoch = math.ceil(batches / args.gradient_accumulation_steps)
    steps = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * an_epoch)
    tokens = int(lengths.sum() * steps / an_epoch)
    # Scoring a token costs a third of training on one, so these take about a tenth of the time.
    scorings = min(max(tokens // (3 * held_out_tokens), 2), 10)
    interval = min(math.ceil(steps / scorings), _MOST_STEPS_UNSAVED)
    ours |= _saving(options.config, interval) | {"logging_steps": min(max(steps // 100, 1), 20)}
    rates = options.rates() or (AFRESH_RATES if options.from_scratch else (USUAL_RATE, USUAL_RATE))
    return Choices(arguments(options, ours), budget, rates, steps, tokens)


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


def _budget(options: Options, args: Any, model: Any, lengths: np.ndarray) -> int:
    longest = int(lengths.max())
    if options.budget is not None:
        if options.budget < longest:
            raise InputError(f"--budget {options.budget} is less than a row of {longest} tokens. Lower --block-size.")
        return options.budget
    if "per_device_train_batch_size" in options.config:
        return args.per_device_train_batch_size * longest
    most: float = _CPU_BUDGET
    if args.device.type == "cuda":
        free = (
            0.8 * torch.cuda.get_device_properties(args.device).total_memory - _BYTES_A_WEIGHT * model.num_parameters()
        )
        a_token = (
            _BYTES_AN_ACTIVATION * model.config.hidden_size * model.config.num_hidden_layers
            + 4 * model.config.vocab_size
        )
        most = min(_GPU_BUDGET, free / a_token)
    tokens = lengths.sum() / args.world_size
    most = min(most, tokens / _STEPS_AN_EPOCH)
    if options.from_scratch and args.max_steps <= 0:
        most = min(most, max(tokens * args.num_train_epochs / _STEPS_AFRESH, _LEAST_BUDGET_AFRESH))
    return max(2 ** int(math.log2(max(most, 1))), longest)
