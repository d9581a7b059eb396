"""This module trains on the same batches on any machine, and computes each in as many slices as memory demands.

Every rank takes the whole batch and masks it alike, which is cheap, and then computes only its own rows. A step's loss
is one mean over its masked tokens, so neither the ranks nor the slices change the gradient.
"""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from hf_batching.core.padding import IGNORED
from hf_batching.errors import InputError
from hf_batching.masking.collator import PLACES
from hf_batching.objectives.labels import PAIR_LABELS
from hf_batching.training.heads import bare
from hf_batching.training.loader import without_labels
from hf_batching.training.masked_lm_trainer import MaskedLMTrainer

_MOST_ON_A_CPU = 4096  # A slice has at most this many tokens there, since running out of memory kills the process.
_PLACES_MULTIPLE = 32


def padded_widths(lengths: Any, widest: int) -> Any:
    """Round lengths up to one of four widths in each doubling, since each new shape costs a GPU time and memory."""
    step = 2 ** np.maximum(np.frexp(lengths - 1)[1] - 3, 2)
    return np.minimum(lengths + -lengths % step, widest)


def trial_batch(model: Any, rows: int, width: int, rate: float = 0.5) -> dict[str, torch.Tensor]:
    """Return a made-up batch on the model's device, with some padding, and with labels at the given `rate`."""
    places = torch.arange(width, device=model.device).repeat(rows, 1)
    ids = (places + model.config.vocab_size // 2) % model.config.vocab_size
    batch = {"input_ids": ids, "attention_mask": (places < width - 1).long()}
    batch["labels"] = ids.masked_fill(places >= rate * width, IGNORED)
    return batch | dict.fromkeys(PAIR_LABELS, torch.zeros_like(ids[:, 0]))


class SlicingTrainer(MaskedLMTrainer):
    """This trainer's budget is that of all the ranks together. No row may have more than `widest` tokens."""

    def __init__(self, *more: Any, widest: int, **options: Any) -> None:
        self.widest, self.slice_tokens = widest, options["budget"]
        super().__init__(*more, **options)

    @property
    def _training_rank(self) -> tuple[int, int]:
        return 0, 1

    @property
    def _evaluation_budget(self) -> float:
        return self.slice_tokens

    def _as_padded(self, sizes: Any) -> Any:
        return padded_widths(sizes, self.widest)

    def find_slice(self) -> None:
        """Try this rank's part of the largest batch, and halve it until it fits. Call it once training has begun."""
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:  # No rank can run a sharded model by itself.
            return
        most = min(self.slice_tokens, _MOST_ON_A_CPU * self.args.world_size if self.args.use_cpu else math.inf)
        rows = math.ceil(most / self.widest / self.args.world_size)
        while rows and not self._fits(rows):
            clear_device_cache()
            rows = math.ceil(rows / 2) if rows > 1 else 0
        self.slice_tokens = min(gather_object([rows])) * self.widest
        if not self.slice_tokens:
            raise InputError(
                f"One row of {self.widest:,} tokens doesn't fit in memory. Lower --block-size, or add "
                "`activation_checkpointing: true` to --config."
            )

    def _fits(self, rows: int) -> bool:
        model = bare(self.model).train()
        copies = 1 if self.optimizer.state else 3  # These stand in for earlier slices' gradients, and Adam's state.
        try:
            _reserved = [torch.empty_like(weight) for weight in model.parameters() for _ in range(copies)]
            self.compute_loss(model, trial_batch(model, rows, self.widest, max(self.mask_schedule or [0.5]))).backward()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return False
        finally:
            model.zero_grad()
        return True

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """Compute this rank's rows of a batch, slice by slice. The ranks' gradients are joined after the last."""
        rank, ranks, batch = self.args.process_index, self.args.world_size, self._widened(inputs)
        own = {name: values[rank::ranks] for name, values in batch.items()}
        if not len(own["labels"]):  # It must still take part in the step.
            own = without_labels({name: values[:1] for name, values in batch.items()})
        rows, width = own["labels"].shape
        slices, loss = math.ceil(rows / (self.slice_tokens // width)), 0
        for number in range(slices):
            part = _with_places({name: values[number::slices].contiguous() for name, values in own.items()})
            with self.accelerator.no_sync(model) if number < slices - 1 else nullcontext():
                loss += super().training_step(model, part, num_items_in_batch / ranks)
        return loss

    def prediction_step(self, model: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        return super().prediction_step(model, _with_places(self._widened(inputs)), *more, **options)

    def _widened(self, batch: Any) -> dict[str, torch.Tensor]:
        width, fills = batch["labels"].shape[1], {"input_ids": self.processing_class.pad_token_id, "labels": IGNORED}
        more = int(self._as_padded(width)) - width
        return {
            name: values if values.dim() == 1 else torch.nn.functional.pad(values, (0, more), value=fills.get(name, 0))
            for name, values in batch.items()
            if name != PLACES
        }


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)


def _with_places(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Add the places of the labels, and a few without any, so that the head too sees few shapes."""
    is_ignored = batch["labels"].flatten() == IGNORED
    count = max(int((~is_ignored).sum()), 1)
    return batch | {PLACES: is_ignored.int().argsort(stable=True)[: count + -count % _PLACES_MULTIPLE]}
