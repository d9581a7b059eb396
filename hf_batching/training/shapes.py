"""This module gives batches few shapes, since each new one costs a GPU time and memory, and makes trial batches."""

from collections.abc import Mapping

import numpy as np
import torch
from transformers import PreTrainedModel

from hf_batching.core.padding import IGNORED
from hf_batching.masking.collator import PLACES
from hf_batching.objectives.labels import PAIR_LABELS

_PLACES_MULTIPLE = 32


def padded_widths(lengths: np.ndarray | int, widest: int) -> np.ndarray:
    """Round lengths up to one of four widths in each doubling."""
    step = 2 ** np.maximum(np.frexp(lengths - 1)[1] - 3, 2)
    return np.minimum(lengths + -lengths % step, widest)


def trial_batch(model: PreTrainedModel, rows: int, width: int, rate: float = 0.5) -> dict[str, torch.Tensor]:
    """Return a made-up batch on the model's device, with some padding, and with labels at the given `rate`."""
    places = torch.arange(width, device=model.device).repeat(rows, 1)
    ids = (places + model.config.vocab_size // 2) % model.config.vocab_size
    batch = {"input_ids": ids, "attention_mask": (places < width - 1).long()}
    batch["labels"] = ids.masked_fill(places >= rate * width, IGNORED)
    return batch | dict.fromkeys(PAIR_LABELS, torch.zeros_like(ids[:, 0]))


def widened(batch: Mapping[str, torch.Tensor], width: int, pad_id: int) -> dict[str, torch.Tensor]:
    more, fills = width - batch["labels"].shape[1], {"input_ids": pad_id, "labels": IGNORED}
    return {
        name: values if values.dim() == 1 else torch.nn.functional.pad(values, (0, more), value=fills.get(name, 0))
        for name, values in batch.items()
        if name != PLACES
    }


def with_places(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Add the places of the labels, and a few without any, so that the head too sees few shapes.

    On a GPU this would wait for their number, so a step calls it before its slices are moved there.
    """
    is_ignored = batch["labels"].flatten() == IGNORED
    count = max(int((~is_ignored).sum()), 1)
    return batch | {PLACES: is_ignored.int().argsort(stable=True)[: count + -count % _PLACES_MULTIPLE]}
