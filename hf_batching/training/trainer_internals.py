"""This module holds all that touches Trainer's private names or its state. Each name has a test of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import is_compiled_module
from datasets import Dataset, IterableDataset
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_batching.core.batch import Batch
from hf_batching.core.tokenizer import is_fast, save_tokenizer
from hf_batching.core.view import DatasetView
from hf_batching.errors import InputError, writing_to

if TYPE_CHECKING:  # A mixin has no base class, but editors should know that its methods are a Trainer's.
    _Base: TypeAlias = Trainer
else:
    _Base = object

# Any other torch dataset counts as a sequence.
AnyDataset: TypeAlias = Dataset | IterableDataset | DatasetView | Sequence[Any]
MakeLoader: TypeAlias = Callable[..., DataLoaderShard]  # It takes the rows and, optionally, a batch size.
StepOutputs = tuple[torch.Tensor | None, Any, Any]  # These are the loss, the logits and the labels.


class Hooks(_Base):
    """This mixin goes before a Trainer class, and turns its private methods into ours."""

    def make_loader(self, dataset: AnyDataset, is_training: bool, usual: MakeLoader) -> DataLoaderShard:
        """`usual(rows, batch_size=None)` makes Trainer's own loader, with its columns, sampler and options."""
        return usual(dataset)

    def count_for_trainer(self, batches: list[Any]) -> torch.Tensor | None:
        """Trainer would count a step's labels, and then trust the model to divide by that. Many models don't."""
        return None

    def _get_dataloader(
        self,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Any = None,
        is_training: bool = False,
        dataloader_key: str | None = None,
    ) -> Any:
        stock = super()._get_dataloader

        def usual(rows: AnyDataset, size: int | None = None) -> DataLoaderShard:
            # The sampler gets the dataset itself, in which length grouping finds its column.
            make_sampler = sampler_fn and (lambda _: sampler_fn(dataset))
            with _uncompiled(self):
                return stock(rows, description, size or batch_size, make_sampler, is_training, dataloader_key)

        loader = self.make_loader(dataset, is_training, usual)
        if dataloader_key in getattr(self, "_eval_dataloaders", {}):  # Trainer keeps it for its persistent workers.
            self._eval_dataloaders[dataloader_key] = loader
        return loader

    def _get_num_items_in_batch(self, batch_samples: list[Batch], device: torch.device) -> torch.Tensor | None:
        return self.count_for_trainer(batch_samples)

    def _save_checkpoint(self, *more: Any, **kwargs: Any) -> None:
        """Checkpoints get the model's own names for its weights, which are the only ones that Trainer reads back.

        transformers would write the names that the weights came with, such as BERT's `LayerNorm.gamma`. A resume, or
        the loading of the best model, would then skip those weights.
        """
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        renamings, model._weight_conversions = getattr(model, "_weight_conversions", None), []
        try:
            with writing_to(self.args.output_dir):
                super()._save_checkpoint(*more, **kwargs)
        finally:
            model._weight_conversions = renamings

    def _save(self, output_dir: str | None = None, *more: Any, **kwargs: Any) -> None:
        with _uncompiled(self):
            super()._save(output_dir, *more, **kwargs)
        if hasattr(self.processing_class, "added_tokens_decoder") and not is_fast(self.processing_class):
            save_tokenizer(self.processing_class, output_dir or self.args.output_dir)

    def _load_from_checkpoint(self, *more: Any, **kwargs: Any) -> None:
        with _uncompiled(self):
            super()._load_from_checkpoint(*more, **kwargs)

    def _load_scaler(self, checkpoint: str | None) -> None:
        """Trainer would crash on the state of an fp16 run's scaler, where the run resumes in another precision."""
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def _load_best_model(self) -> None:
        with _uncompiled(self):
            super()._load_best_model()


@contextmanager
def _uncompiled(trainer: Trainer) -> Iterator[None]:
    """torch.compile's wrapper hides the model's arguments, by which Trainer picks columns.

    It also puts `_orig_mod.` before the name of each weight, so that `from_pretrained` would find none.
    """
    given = trainer.model
    trainer.model = given._orig_mod if is_compiled_module(given) else given
    try:
        yield
    finally:
        trainer.model = given


def divide_next_loss(trainer: Trainer, divisor: float) -> None:
    """Have `training_step` divide the loss by this, whoever's `compute_loss` has made it."""
    if not hasattr(trainer, "current_gradient_accumulation_steps"):  # Setting it would silently change nothing.
        raise RuntimeError("This release of transformers scales the loss in another way. Upgrade hf_batching.")
    trainer.current_gradient_accumulation_steps = divisor


def shifts_labels(trainer: Trainer) -> bool:
    """Return whether the model is causal, so that its loss leaves out each row's first label."""
    return bool(trainer._loss_shifts_labels)


@contextmanager
def batch_sizes(args: TrainingArguments, training: int, evaluation: int) -> Iterator[None]:
    """Set the batch sizes for a while, where Trainer reads them from its arguments and not from the batches."""
    before = args.per_device_train_batch_size, args.per_device_eval_batch_size
    args.per_device_train_batch_size, args.per_device_eval_batch_size = training, evaluation
    try:
        yield
    finally:
        args.per_device_train_batch_size, args.per_device_eval_batch_size = before


class SameBatches(TrainerCallback):
    """A resume skips a number of batches, whatever they now hold. So checkpoints save what their batches were."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        saved = state.stateful_callbacks.get("hf_batching", {}).get("args", self.settings)
        changes = [f"{name} was {saved.get(name)}" for name, now in self.settings.items() if saved.get(name) != now]
        if changes and not args.ignore_data_skip:
            raise InputError(
                f"The checkpoint was trained on other batches ({', '.join(changes)}), so resuming would skip or "
                "repeat rows. Resume with its settings: activation_checkpointing=True saves memory and keeps the "
                "batches. Or load its model and start a new run. ignore_data_skip=True accepts the other rows."
            )
        state.stateful_callbacks["hf_batching"] = {"args": self.settings}
