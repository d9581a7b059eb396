"""BudgetTrainerMixin: training on batches by budget, with a loss that is one mean for each step."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers.trainer_pt_utils import find_batch_size

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED
from hf_batching.training.batching import BudgetBatching, changed


class BudgetTrainerMixin(BudgetBatching):
    """Put it before a Trainer class, and batches follow `budget` and not a batch size.

    `sizes` is one number a row, or the name of a column of numbers or lists. By default it is the column
    `length`, or else `input_ids`. `budget` and `power` are BudgetBatchSampler's, for each device.

    >>> import torch
    >>> from transformers import Trainer, TrainingArguments
    >>> class BudgetTrainer(BudgetTrainerMixin, Trainer): ...
    >>> rows = [{"input_ids": [0] * size} for size in (2, 9, 3, 8, 2)]
    >>> trainer = BudgetTrainer(torch.nn.Linear(1, 1), TrainingArguments("out"), train_dataset=rows, budget=18)
    >>> len(trainer.get_train_dataloader())
    2
    """

    # Trainer tells a model how many labels the whole step has, and trusts it to divide by that. Many models take the
    # number and ignore it. So here a model is told its own micro-batch's number: then it returns that micro-batch's
    # mean either way, and we weigh the mean by the micro-batch's share of the step.
    loss_is_scaled_for_ga = False

    def get_batch_samples(self: Any, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[Any, Any]:
        """The step's micro-batches, and the mean over ranks of their labels."""
        with changed(self.args, average_tokens_across_devices=False):
            batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)  # type: ignore[misc]
        if not batches:  # A stream has run out, perhaps on this rank alone.
            return batches, None
        total = torch.tensor(float(sum(self._count_labels(batch)[0] for batch in batches)), device=device)
        return batches, float(self.accelerator.reduce(total, "mean"))

    def training_step(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        count, told = self._count_labels(inputs)
        divisor = 1.0 if not num_items_in_batch else num_items_in_batch / max(count, 1)
        self.current_gradient_accumulation_steps = divisor  # Trainer divides the loss by this.
        with changed(self.args, average_tokens_across_devices=False):
            return super().training_step(model, inputs, told)  # type: ignore[misc]

    def prediction_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with changed(self.args, average_tokens_across_devices=False):
            return super().prediction_step(*args, **kwargs)  # type: ignore[misc]

    def _count_labels(self: Any, batch: Any) -> tuple[float, Any]:
        """What a micro-batch's loss is a mean of, labels or else rows, and what Trainer would tell the model."""
        with changed(self.args, average_tokens_across_devices=False):
            _, told = super().get_batch_samples(iter([batch]), 1, self.args.device)  # type: ignore[misc]
        if told is not None:
            return float(told.sum()), told.clamp(min=1)
        labels = batch.get("labels") if isinstance(batch, Mapping) else None
        if isinstance(labels, torch.Tensor):
            return float((labels != IGNORED).sum()), None
        return batch.batch_size if isinstance(batch, Batch) else find_batch_size(batch) or 1, None
