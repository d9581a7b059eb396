"""These callbacks start a run, show its progress, keep its scores, and stop it at a loss that is no number."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress
from transformers import TrainerCallback

from hf_batching.adapt.output import step_of
from hf_batching.errors import InputError, writing_to


class AtStart(TrainerCallback):
    """This is for what must wait until Trainer has accepted all its arguments, such as dropping a stopped run."""

    def __init__(self, *actions: Callable[[], None]) -> None:
        self.actions = actions

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for action in self.actions:
            action()


class ScoreKeeper(TrainerCallback):
    """It keeps every evaluation's scores by row, so that they outlast a stop, and it says when to score and save.

    The last step is scored and not saved, since nothing goes on from it.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    def path(self, step: int) -> Path:
        return Path(self.trainer.args.output_dir, f"scores-{step}.pt")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step >= state.max_steps:
            control.should_evaluate, control.should_save = True, False
        control.should_log |= control.should_save or control.should_evaluate  # The loss is looked at first.

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            with writing_to(args.output_dir):
                torch.save(self.trainer.row_scores, self.path(state.global_step))
        # Trainer forgets its best checkpoint once an unsaved step has scored better.
        control.should_save |= args.load_best_model_at_end and 0 < state.global_step < state.max_steps

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step >= state.max_steps:
            control.should_evaluate = control.should_save = False
            if state.best_global_step == state.global_step:  # The best weights are those in memory.
                state.best_model_checkpoint = None

    def before_and_after(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the scores by row [rows, 2, 3] of the model that came in, and of the one that Trainer has kept."""
        state = self.trainer.state
        is_earlier = self.trainer.args.load_best_model_at_end and state.best_model_checkpoint
        kept = step_of(Path(state.best_model_checkpoint)) if is_earlier else state.global_step
        return torch.load(self.path(0)), torch.load(self.path(kept))


class Watcher(TrainerCallback):
    """It moves the progress bar, and stops a run whose loss is no number."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.task = self.progress.add_task("", total=state.max_steps, completed=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.progress.update(self.task, completed=state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if not all(math.isfinite(logs.get(name, 0)) for name in ("loss", "eval_loss")):
            advice = "Put `fp16: false` in --config, or give" if args.fp16 else "Give"
            raise InputError(
                f"The loss became NaN or infinite by step {state.global_step:,}. {advice} a --learning-rate of a third "
                f"of {args.learning_rate:g} or less, with --overwrite."
            )
        if "loss" in logs:
            self.progress.update(self.task, description=f"loss {logs['loss']:.3f}")
        if "eval_loss" in logs and state.is_world_process_zero:
            self.progress.console.print(f"step {state.global_step:,}: held-out loss {logs['eval_loss']:.3f}")
