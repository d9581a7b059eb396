"""This module shows a run's progress, and stops it at a loss that is no number."""

import math
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from transformers import TrainerCallback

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

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.task = self.bar.add_task("", total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.update(self.task, completed=state.global_step)
        control.should_log |= control.should_save or control.should_evaluate  # The loss is looked at first.

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if not all(math.isfinite(logs.get(name, 0)) for name in ("loss", "eval_loss")):
            advice = "Put `fp16: false` in --config, or give" if args.fp16 else "Give"
            raise InputError(
                f"The loss became NaN or infinite by step {state.global_step:,}. {advice} a --learning-rate of a third "
                f"of {args.learning_rate:g} or less, with --overwrite."
            )
        if "loss" in logs:
            self.bar.update(self.task, description=f"loss {logs['loss']:.3f}")
        if "loss" in logs and self.prints_logs:
            self.say(state.global_step, f"training loss {logs['loss']:.3f}, learning rate {logs['learning_rate']:.3g}")
        if "eval_loss" in logs:
            self.say(state.global_step, f"held-out loss {logs['eval_loss']:.3f}")

    def say(self, step: int, news: str) -> None:
        self.console.print(f"step {step:,}: {news}")
