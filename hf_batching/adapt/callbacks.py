"""The callbacks of a run: its start, its progress bar, and its stop at a loss that is no number."""

import math
from collections.abc import Callable
from typing import Any

from rich.progress import Progress
from transformers import TrainerCallback

from hf_batching.errors import InputError


class AtStart(TrainerCallback):
    """For what must wait until Trainer has accepted all its arguments, such as removing an earlier model."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.action()


class Watcher(TrainerCallback):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.task = self.progress.add_task("", total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.progress.update(self.task, completed=state.global_step)
        control.should_log |= control.should_save  # So that the loss is looked at first.

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Trainer forgets its best checkpoint once an unsaved step has scored better."""
        control.should_save |= args.load_best_model_at_end and state.global_step > 0

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if not all(math.isfinite(logs.get(name, 0)) for name in ("loss", "eval_loss")):
            advice = "Drop fp16 from --config, or give" if args.fp16 else "Give"
            raise InputError(
                f"The loss became NaN or infinite by step {state.global_step:,}. {advice} a --learning-rate of a third "
                f"of {args.learning_rate:g} or less, with --overwrite."
            )
        if "loss" in logs:
            self.progress.update(self.task, description=f"loss {logs['loss']:.3f}")
        if "eval_loss" in logs and state.is_world_process_zero:
            self.progress.console.print(f"step {state.global_step:,}: held-out loss {logs['eval_loss']:.3f}")
