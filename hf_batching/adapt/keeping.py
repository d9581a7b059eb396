"""This module chooses which weights a run keeps: those of a step, or a blend of the old ones and the last."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.errors import writing_to
from hf_batching.io.whole_files import written_whole
from hf_batching.training.loss import mean_scores

BLENDS = (0.75, 0.5, 0.25)  # A blend goes this share of the way from the old weights to the new.

Weights = dict[str, torch.Tensor]


class Kept(NamedTuple):
    step: int
    blend: float  # This is 1 for a step's own weights.
    row_scores: torch.Tensor  # This is float32 [rows, 2, 3].
    weights: Weights


class Keeper(TrainerCallback):
    """It holds the best weights so far in a file on the first rank, so that they survive an interruption.

    The best are those with the best `score`. With None they are the last step's.
    """

    def __init__(self, trainer: CommandTrainer, path: Path, score: str | None) -> None:
        self.trainer, self.path, self.score = trainer, path, score
        self.best: torch.Tensor | None = None
        with suppress(Exception):  # The file is absent or damaged, and torch has no one class for that.
            self.best = self.kept().row_scores if trainer.args.process_index == 0 else None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        state.compute_steps(args, state.max_steps)  # Trainer would log and save at the checkpoint's intervals.

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step >= state.max_steps:  # The last step is scored and not saved: nothing resumes from it.
            control.should_evaluate, control.should_save = True, False

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step >= state.max_steps:
            control.should_evaluate = control.should_save = False

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.offer(self.trainer.row_scores)

    def offer(self, row_scores: torch.Tensor, blend: float = 1) -> None:
        """Keep the model's present weights, which have these scores, if they are the best so far."""
        if self.trainer.args.process_index == 0 and (self.best is None or self.prefers(row_scores, self.best)):
            with writing_to(self.path.parent), written_whole(self.path) as scratch:
                torch.save(
                    (self.trainer.state.global_step, blend, row_scores, self.trainer.model.state_dict()), scratch
                )
            self.best = row_scores

    def prefers(self, new: torch.Tensor, old: torch.Tensor) -> bool:
        """Say whether the model with the `new` scores by row is to be kept in place of that with the `old`."""
        if self.score is None:
            return True
        change = mean_scores(new)[self.score] - mean_scores(old)[self.score]
        return change > 0 if self.score.endswith("accuracy") else change < 0

    def kept(self) -> Kept:
        return Kept(*torch.load(self.path, map_location="cpu"))


def copy_weights(model: PreTrainedModel) -> Weights:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in model.named_parameters()}


def blends(model: PreTrainedModel, old: Weights) -> Iterator[float]:
    """Give the model each blend of the `old` weights and its present ones in turn, and yield the blend's share."""
    new = copy_weights(model)
    for share in BLENDS:
        for name, weight in model.named_parameters():
            weight.data.copy_(old[name].lerp(new[name], share))
        yield share
