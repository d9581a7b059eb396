"""This module shows a run's progress, and stops it once the model holds NaN or infinite values."""

import math
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_batching.errors import InputError


class Watcher(TrainerCallback):
    """It moves the bar and prints the held-out losses. If the user's `config` sets the logging, it prints each log."""

    def __init__(self, config: dict[str, Any], is_first: bool) -> None:
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self.console = Console(stderr=True, highlight=False, quiet=not is_first)
        self.bar = Progress(
            "Training", *columns, console=self.console, disable=config.get("disable_tqdm", False), refresh_per_second=2
        )
        self.prints_logs = any(name.startswith("logging_") for name in config)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.task = self.bar.add_task("", total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.bar.update(self.task, completed=state.global_step)
        if control.should_save:
            _require_finite_weights(args, state, kwargs["model"])

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, float],
        **kwargs: Any,
    ) -> None:
        if "loss" in logs:
            if not math.isfinite(logs["loss"]):  # The step may have been skipped, as under fp16.
                _require_finite_weights(args, state, kwargs["model"])
            self.bar.update(self.task, description=f"loss {logs['loss']:.3f}")
        if "loss" in logs and self.prints_logs:
            self.say(state.global_step, f"training loss {logs['loss']:.3f}, learning rate {logs['learning_rate']:.3g}")
        if "eval_loss" in logs:
            self.show_score(args, state.global_step, logs["eval_loss"])

    def show_score(self, args: TrainingArguments, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise _divergence("held-out loss", args, step)
        self.say(step, f"held-out loss {loss:.3f}")

    def say(self, step: int, news: str) -> None:
        self.console.print(f"step {step:,}: {news}")


def _require_finite_weights(args: TrainingArguments, state: TrainerState, model: PreTrainedModel) -> None:
    if not torch.stack([weight.isfinite().all() for weight in model.parameters()]).all():
        raise _divergence("weights", args, state.global_step)


def _divergence(what: str, args: TrainingArguments, step: int) -> InputError:
    advice = "Put `fp16: false` in --config and run the same command. Or give" if args.fp16 else "Give"
    return InputError(
        f"The {what} became NaN or infinite by step {step:,}. {advice} a --learning-rate of a third of "
        f"{args.learning_rate:g} or less, with --overwrite."
    )
