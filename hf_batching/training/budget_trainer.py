"""BudgetTrainerMixin trains on batches by budget, with a loss that is one mean for each step."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers.trainer_pt_utils import find_batch_size

from hf_batching.core.batch import Batch
from hf_batching.core.nested import tensors_in
from hf_batching.core.padding import IGNORED
from hf_batching.training.budget_loaders import BudgetBatching
from hf_batching.training.loss import step_counts
from hf_batching.training.trainer_internals import StepOutputs, divide_next_loss, shifts_labels


class BudgetTrainerMixin(BudgetBatching):
    """Put it before a Trainer class, and batches follow `budget` and not a batch size.

    A step's loss is one mean over all its labels, however they are spread over micro-batches and ranks. The labels
    are the values in `labels`, or else in the batch's targets, or else in Trainer's `label_names`, without those that
    are -100 or, where the batch has `pad_ids`, padding.

    Args:
        *args: The Trainer class's own arguments.
        budget: The limit on rows × (largest size) ** `power`, in a batch on one device. With None the batches
            are Trainer's.
        sizes: One number for each training row, or the name of a column of numbers or lists. By default it is the
            column `length`, or else `input_ids`.
        power: How a row's cost grows with its size: 1 for tokens, and 2 for graphs. With 0 the budget is a number of
            rows, which are still grouped by size.
        **kwargs: The Trainer class's own keyword arguments.

    >>> import torch
    >>> from transformers import Trainer, TrainingArguments
    >>> class BudgetTrainer(BudgetTrainerMixin, Trainer): ...
    >>> rows = [{"input_ids": [0] * size} for size in (2, 9, 3, 8, 2)]
    >>> trainer = BudgetTrainer(torch.nn.Linear(1, 1), TrainingArguments("out"), train_dataset=rows, budget=18)
    >>> len(trainer.get_train_dataloader())
    2
    """

    # The loss of a micro-batch is its mean, which is then weighted by the micro-batch's share of the step's labels.
    loss_is_scaled_for_ga = False

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor | None]:
        """Take one step's micro-batches, and count their labels.

        Args:
            epoch_iterator: The iterator over the epoch's batches.
            num_batches: How many micro-batches to take.
            device: The device of training.

        Returns:
            The micro-batches, and the step's number of labels as a mean over the ranks, or None if no batch is left.
        """
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        return batches, step_counts(list(map(self._count, batches)), self.accelerator) if batches else None

    def training_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: torch.Tensor | int | None = None
    ) -> torch.Tensor:
        """Run one micro-batch forward and backward, weighted by its share of the step's labels.

        Args:
            model: The model, as Trainer has wrapped it.
            inputs: The micro-batch.
            num_items_in_batch: The count from `get_batch_samples`. With None the micro-batch is a whole step.

        Returns:
            The weighted loss, detached.
        """
        share = 1.0 if num_items_in_batch is None else float(self._count(inputs).clamp(min=1) / num_items_in_batch)
        divide_next_loss(self, 1 / share)
        return super().training_step(model, inputs, self.count_for_trainer([inputs]))

    def prediction_step(self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> StepOutputs:
        """Evaluate one batch as Trainer does, but repeat its loss for each row, since batches differ in size.

        Args:
            model: The model, as Trainer has wrapped it.
            inputs: The batch.
            *args: The other arguments of Trainer's method.
            **kwargs: The other keyword arguments of Trainer's method.

        Returns:
            The loss [rows], the logits and the labels. Each may be None.
        """
        rows = _rows(inputs)
        loss, logits, labels = super().prediction_step(model, inputs, *args, **kwargs)
        return None if loss is None else loss.repeat(rows), logits, labels

    def count_for_trainer(self, batches: list[Any]) -> torch.Tensor | None:
        """Count the labels by which a `compute_loss_func` divides.

        Args:
            batches: The micro-batches that Trainer asks about.

        Returns:
            One micro-batch's count, times the number of devices where Trainer multiplies the loss by that. It is None
            for several micro-batches, or without a `compute_loss_func`.
        """
        if self.compute_loss_func is None or len(batches) != 1:
            return None
        devices = self.args.world_size * self._devices if self.args.average_tokens_across_devices else 1
        return self._count(batches[0]).clamp(min=1) * devices

    def _count(self, batch: Batch | Mapping[str, Any]) -> torch.Tensor:
        """Count what a micro-batch's loss is a mean of: labels, or else rows."""
        fields = batch if isinstance(batch, Mapping) else {}
        # Beside `labels`, a target such as `decoder_input_ids` is not what the loss is a mean of.
        names = [name for name in ("shift_labels", "labels") if name in fields][:1]
        names = names or getattr(batch, "target_fields", None) or self.label_names
        start = int(names == ["labels"] and shifts_labels(self))
        pad_ids = batch.pad_ids if isinstance(batch, Batch) else {}
        masks = [mask for name in names for mask in _label_masks(fields.get(name), pad_ids.get(name))]
        counts = [mask[..., start:].sum() for mask in masks]
        return torch.stack(counts).sum() if counts else torch.tensor(_rows(batch))


def _label_masks(target: object, pad_id: int | None) -> list[torch.Tensor]:
    """Return a mask of the labels in each of a target's tensors. Padded ids may be followed by their lengths."""
    tensors = [torch.atleast_1d(each) for each in tensors_in(target)]
    if pad_id is None:
        return [each != IGNORED for each in tensors]
    return [(ids != pad_id) & (ids != IGNORED) for ids in tensors[:1]]


def _rows(batch: Batch | Mapping[str, Any]) -> int:
    return batch.batch_size if isinstance(batch, Batch) else find_batch_size(batch) or 1
