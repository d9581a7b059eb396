"""Masks that depend on the seed, the epoch, the rank and the rows, and on nothing that a resume would lose."""

import copy
import random
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DataCollatorForLanguageModeling, TrainerCallback

from hf_batching.core.jit import random_state
from hf_batching.core.rows import Rows
from hf_batching.masking.collator import DataCollatorForPreTraining


class EpochCounter(TrainerCallback):
    """Trainer tells collators nothing of epochs. The count is in shared memory, for persistent workers."""

    def __init__(self) -> None:
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.epoch.fill_(int(state.epoch or 0))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.epoch += 1


class SeededCollator:
    """Runs a collator with the global generators seeded for that one batch, and then puts them back."""

    def __init__(self, collator: Any, *keys: Any) -> None:
        # A collator with a seed of its own would go on drawing from that, so the seed becomes one of the keys.
        if (
            isinstance(collator, DataCollatorForPreTraining | DataCollatorForLanguageModeling)
            and collator.seed is not None
        ):
            keys, collator = (*keys, collator.seed), copy.copy(collator)
            collator.seed = None
            vars(collator).update(generator=None)
        self.pad_to_multiple_of = getattr(collator, "pad_to_multiple_of", None)  # For the budget.
        self.collator, self.keys = collator, keys

    def __call__(self, examples: Sequence[Any]) -> Any:
        seed = int(random_state(*map(int, self.keys), _content(examples))[0])
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        torch.default_generator.manual_seed(seed % 2**63)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            return self.collator(examples)
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def _content(examples: Sequence[Any]) -> int:
    if isinstance(examples[0], Mapping) and "input_ids" in examples[0]:
        return zlib.crc32(Rows(examples).ragged("input_ids").values.astype(np.int64).data)
    return zlib.crc32(repr(examples).encode())
