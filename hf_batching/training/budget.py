"""BudgetTrainerMixin: training on batches by budget."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from accelerate.data_loader import prepare_data_loader
from datasets import Dataset
from torch.utils.data import DataLoader

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import is_list
from hf_batching.core.view import DatasetView
from hf_batching.training.sampler import BudgetBatchSampler

_KEPT = ("collate_fn", "num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "worker_init_fn")


class BudgetTrainerMixin:
    """Put it before a Trainer class, and training batches follow `budget` and not a batch size.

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

    def __init__(self, *args: Any, budget: float, sizes: Any = None, power: float = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.budget, self.sizes, self.power = budget, sizes, power

    def get_train_dataloader(self: Any) -> Any:
        args, dataset = self.args, self.train_dataset
        if not hasattr(dataset, "__len__"):
            raise InputError("Batching by budget needs a train_dataset with a length, not a stream.")
        if getattr(self.accelerator.parallelism_config, "non_data_parallel_size", 1) > 1:
            raise InputError("Batching by budget gives each process its own rows, so it needs plain data parallelism.")
        if (strategy := args.train_sampling_strategy) not in ("random", "sequential"):
            raise InputError(f"Batching by budget groups by size already: drop train_sampling_strategy={strategy!r}.")
        sizes = self.sizes
        if sizes is None or isinstance(sizes, str):
            sizes = _column_sizes(dataset, [sizes] if sizes else [args.length_column_name, "input_ids"])
        if len(sizes) != len(dataset):
            raise InputError(f"There are {len(sizes)} sizes for {len(dataset)} rows.")
        seed = args.seed if args.data_seed is None else args.data_seed
        where = {"rank": args.process_index, "world_size": args.world_size}
        sampler = BudgetBatchSampler(
            sizes, self.budget, power=self.power, shuffle=strategy == "random", seed=seed, **where
        )
        usual = super().get_train_dataloader()  # type: ignore[misc]  # It has Trainer's columns and options.
        options = {name: getattr(usual, name) for name in (*_KEPT, "multiprocessing_context")}
        loader = DataLoader(usual.dataset, batch_sampler=sampler, **options)
        # As for one process: the sampler has its rank already, and sharding it again would lose rows.
        placing = {"put_on_device": True, "dispatch_batches": False, "non_blocking": self.accelerator.non_blocking}
        return prepare_data_loader(loader, args.device, num_processes=1, process_index=0, **placing)


def _column_sizes(dataset: Any, names: list[str]) -> Any:
    stored = dataset.dataset if isinstance(dataset, DatasetView) else dataset
    in_arrow = isinstance(stored, Dataset) and stored.format["type"] != "custom"
    columns = stored.column_names if in_arrow else list(dataset[0])
    name = next((name for name in names if name in columns), None)
    if name is None:
        raise InputError(f"No column {names[0]!r} gives the rows' sizes; there are {columns}. Pass sizes=.")
    if isinstance(dataset[0].get(name), str):
        raise InputError(f"Column {name!r} holds strings. Pass sizes=, with each row's number of tokens.")
    if not in_arrow:
        return [
            len(value) if np.ndim(value) else value for value in (dataset[row][name] for row in range(len(dataset)))
        ]
    chunks = (table[name] for table in stored.select_columns(name).with_format("arrow").iter(10_000))
    return np.concatenate([(pc.list_value_length(c) if is_list(c.type) else c).to_numpy() for c in chunks])
