"""This module seeds a collator that isn't ours. Ours is given a key, but others draw from the global generators."""

import copy
import random
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DataCollator, DataCollatorForLanguageModeling
from transformers.trainer_utils import RemoveColumnsCollator

from hf_batching.core.rows import Rows
from hf_batching.kernels.jit import random_state
from hf_batching.masking.collator import DataCollatorForPreTraining


class SeededCollator:
    """Its masks depend on the keys, the epoch and the batch's rows, and on nothing that a resume would lose."""

    def __init__(self, collator: DataCollator, columns: DataCollator, *keys: int) -> None:
        """`columns` is what Trainer made of the collator: itself, or a wrapper that first drops unused columns."""
        self.collator, self.columns, self.keys = collator, columns, keys
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # Persistent workers see it change.

    def __call__(self, examples: Sequence[Any]) -> Mapping[str, torch.Tensor]:
        collator, keys = self.collator, (*self.keys, int(self.epoch), _content(examples))
        # One with a seed would keep drawing from that, so the seed becomes one of the keys.
        if (
            isinstance(collator, DataCollatorForLanguageModeling | DataCollatorForPreTraining)
            and collator.seed is not None
        ):
            keys, collator = (*keys, collator.seed), copy.copy(collator)
            vars(collator).update(seed=None, generator=None)
        if isinstance(self.columns, RemoveColumnsCollator):
            collator = RemoveColumnsCollator(collator, self.columns.signature_columns)
        seed = int(random_state(*keys)[0])
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        torch.default_generator.manual_seed(seed % 2**63)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            return collator(examples)
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def _content(examples: Sequence[Any]) -> int:
    if isinstance(examples[0], Mapping) and "input_ids" in examples[0]:
        return zlib.crc32(Rows(examples).ragged("input_ids").values.astype(np.int64).data)
    return zlib.crc32(repr(examples).encode())
