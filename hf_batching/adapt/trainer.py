"""This module holds the trainer of `hf-batching train`, which trains on the same batches on any machine.

Every rank takes the whole batch and masks it alike, which is cheap, and then computes only its own rows, in as many
slices as memory demands. A step's loss is one mean over its masked tokens, so neither changes the gradient.
"""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from transformers import PreTrainedModel, PrinterCallback

from hf_batching.adapt.defaults import Choices
from hf_batching.adapt.device import SAVE_MEMORY, autocast, is_out_of_memory
from hf_batching.core.batch import Batch
from hf_batching.errors import InputError
from hf_batching.training.heads import bare
from hf_batching.training.loader import without_labels
from hf_batching.training.masked_lm_trainer import MaskedLMTrainer
from hf_batching.training.sampler import Sizes
from hf_batching.training.shapes import padded_widths, trial_batch, widened, with_places
from hf_batching.training.trainer_internals import StepOutputs

# A slice has at most this many tokens on a CPU or MPS, where a lack of memory makes the machine swap or kill.
_MOST_IN_MAIN_MEMORY = 4096
_HEADROOM = 1.25  # A trial has this many times the rows of its slice, since other shapes fragment the memory.
_EMBEDDING_EPSILON = 0.2  # It is divided by the root of the number of the embeddings' weights.


class CommandTrainer(MaskedLMTrainer):
    def __init__(self, *more: Any, choices: Choices) -> None:
        self.choices, self.slice_tokens = choices, choices.total_budget
        super().__init__(*more, budget=choices.total_budget, mask_schedule=choices.rates)
        self.remove_callback(PrinterCallback)

    @property
    def _training_rank(self) -> tuple[int, int]:
        return 0, 1

    @property
    def _evaluation_budget(self) -> float:
        return self.slice_tokens

    def _as_padded(self, sizes: Any) -> np.ndarray:
        return padded_widths(sizes, self.choices.widest)

    def _training_sizes(self) -> Sizes:
        sizes = super()._training_sizes()
        return np.full_like(sizes, self.choices.widest) if self.choices.counts_rows else sizes

    def create_optimizer(self, model: PreTrainedModel | None = None) -> torch.optim.Optimizer:
        """Make Trainer's optimizer, with a higher rate and a larger epsilon for the token embeddings.

        A token's vector learns from the few places that hold the token, so it bears a rate at which the layers would
        forget much. Absent tokens get a tiny gradient through the output layer, which Adam would scale up to a full
        step. The epsilon is near an element of the clipped gradient, and so far above theirs.
        """
        if self.optimizer is not None or self.choices.embedding_factor == 1:
            return super().create_optimizer(model)
        optimizer, embeddings = super().create_optimizer(model), bare(self.model).get_input_embeddings().weight
        [group] = (group for group in optimizer.param_groups if any(each is embeddings for each in group["params"]))
        group["params"] = [weight for weight in group["params"] if weight is not embeddings]
        epsilon = max(_EMBEDDING_EPSILON / math.sqrt(embeddings.numel()), self.args.adam_epsilon)
        own = {"params": [embeddings], "lr": group["lr"] * self.choices.embedding_factor, "eps": epsilon}
        optimizer.add_param_group(group | own)
        return optimizer

    def find_slice(self, most_tokens: int | None) -> None:
        """Try this rank's part of the largest batch, or else `most_tokens`, and halve it until it fits."""
        widest = self.choices.widest
        if self.args.activation_checkpointing:
            self.model.activation_checkpointing_enable()
        most = min(
            most_tokens or math.inf, _MOST_IN_MAIN_MEMORY if self.args.device.type in ("cpu", "mps") else math.inf
        )
        rows = int(min(math.ceil(self.slice_tokens / widest / self.args.world_size), max(most / widest, 1)))
        while rows and not self._fits(math.ceil(rows * _HEADROOM) if rows > 1 else 1):
            clear_device_cache()
            rows = math.ceil(rows / 2) if rows > 1 else 0
        clear_device_cache()  # NCCL and cuBLAS allocate outside of torch's cache.
        self.slice_tokens = min(gather_object([rows])) * widest
        if not self.slice_tokens:
            raise InputError(f"One row of {widest:,} tokens doesn't fit in memory. {SAVE_MEMORY}")

    def _fits(self, rows: int) -> bool:
        model = self.model.train()
        try:
            # These stand in for earlier slices' gradients, for Adam's state, and for DDP's buckets.
            copies = 3 + (self.args.world_size > 1)
            _reserved = [torch.empty_like(weight) for weight in model.parameters() for _ in range(copies)]
            with self._autocast():
                loss = self.compute_loss(model, trial_batch(model, rows, self.choices.widest, max(self.choices.rates)))
            cast(torch.Tensor, loss).backward()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return False
        finally:
            model.zero_grad()
        return True

    def _placed(self, batch: Batch) -> Batch:
        """A whole batch stays on the CPU, where its slices are cut with no wait for the device."""
        return batch

    def training_step(self, model: PreTrainedModel, inputs: Batch, num_items_in_batch: torch.Tensor) -> torch.Tensor:
        """Compute this rank's rows of a batch, slice by slice. The ranks' gradients are joined after the last."""
        rank, ranks, batch = self.args.process_index, self.args.world_size, self._widened(inputs)
        own = {name: values[rank::ranks] for name, values in batch.items()}
        if not len(own["labels"]):  # It must still take part in the step.
            own = without_labels({name: values[:1] for name, values in batch.items()})
        rows, width = own["labels"].shape
        slices, loss = math.ceil(rows / (self.slice_tokens // width)), torch.zeros((), device=self.args.device)
        for number in range(slices):
            part = with_places({name: values[number::slices].contiguous() for name, values in own.items()})
            with self.accelerator.no_sync(model) if number < slices - 1 else nullcontext():
                loss += super().training_step(model, super()._placed(Batch(part)), num_items_in_batch / ranks)
        return loss

    def prediction_step(
        self, model: PreTrainedModel, inputs: Mapping[str, torch.Tensor], *more: Any, **options: Any
    ) -> StepOutputs:
        return super().prediction_step(model, with_places(self._widened(inputs)), *more, **options)

    def score(self) -> torch.Tensor:
        """Return the held-out rows' scores, as float32 [rows, 2, 3], outside of training.

        `evaluate` would log them as a step's, and would compile the model in a way that keeps DDP from wrapping it.
        """
        self._scores, model = [], self.model.eval()
        with self._autocast():
            for batch in self.get_eval_dataloader():
                self.prediction_step(model, batch, prediction_loss_only=True)
        return torch.cat(self._scores)

    def _autocast(self) -> torch.autocast:
        """accelerate 1.10's own context stays on after an exception."""
        return autocast(self.args.device, self.args.mixed_precision.replace("no", "fp32"))

    def _widened(self, batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return widened(batch, int(self._as_padded(batch["labels"].shape[1])), self.processing_class.pad_token_id)
