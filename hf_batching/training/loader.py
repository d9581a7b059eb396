"""TrainingLoader masks MaskedLMTrainer's batches at the moment when their step takes them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from accelerate import skip_first_batches
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import gather_object, reduce
from torch.utils.data import IterableDataset
from transformers import TrainingArguments

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED
from hf_batching.masking.collator import PLACES
from hf_batching.objectives.labels import PAIR_LABELS
from hf_batching.training.seeding import SeededCollator


@dataclass
class TrainingLoader:
    """Workers read ahead, and can't know the step. So they only read the rows, and this process masks them."""

    loader: DataLoaderShard
    finish: Callable[[Any, int], Batch]  # It makes a batch from a worker's item and its number within its step.
    step: Callable[[], int]
    args: TrainingArguments
    steps_to_skip: int = 0  # A resumed stream skips this many steps.
    epoch: int = 0
    passes_skipped: int = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["loader"], name) if "loader" in vars(self) else object.__getattribute__(self, name)

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def resumed(self, batches: int) -> "TrainingLoader":
        if hasattr(self.loader.dataset, "__len__"):
            return replace(self, loader=skip_first_batches(self.loader, batches))
        self.steps_to_skip = batches // self.args.gradient_accumulation_steps
        return self

    def __iter__(self) -> Iterator[Mapping[str, torch.Tensor]]:
        step, number = self.step(), 0
        for item, is_real in self._rest_of_pass():
            step, number = self.step(), number + 1 if step == self.step() else 1
            batch = self.finish(item, number)
            yield batch if is_real else without_labels(batch)

    def _rest_of_pass(self) -> Iterator[tuple[Any, bool]]:
        """Trainer takes a resumed stream to be in its first pass. Reading it again shows how many have gone by."""
        accumulation = self.args.gradient_accumulation_steps
        while True:
            items, wanted = self._pass(self.epoch + self.passes_skipped), self.steps_to_skip * accumulation
            skipped = sum(1 for _ in islice(items, wanted))
            self.steps_to_skip -= math.ceil(skipped / accumulation)
            if not self.steps_to_skip or not skipped:
                return items
            self.passes_skipped += 1

    def _pass(self, number: int) -> Iterator[tuple[Any, bool]]:
        self.loader.set_epoch(number)
        if isinstance(self.loader.collate_fn, SeededCollator):
            self.loader.collate_fn.epoch.fill_(number)
        if self.args.world_size > 1 and isinstance(self.loader.dataset, IterableDataset):
            return _evened(iter(self.loader), self.args.device)
        return ((item, True) for item in self.loader)


def _evened(items: Iterator[Any], device: torch.device) -> Iterator[tuple[Any, bool]]:
    """Yield each item and whether it is real. A rank whose shard has run out repeats a batch until all have."""
    item = next(items, None)
    filler = next((each for each in gather_object([item]) if each is not None), None)
    while reduce(torch.tensor(int(item is not None), device=device), "sum"):
        yield (filler, False) if item is None else (item, True)
        item = next(items, None)


def without_labels(batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    blank = {name: torch.full_like(batch[name], IGNORED) for name in ("labels", *PAIR_LABELS) if name in batch}
    return {name: value for name, value in batch.items() if name != PLACES} | blank
