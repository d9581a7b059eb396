"""BudgetBatching: the part of a Trainer that makes batches follow a budget."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc
from accelerate.data_loader import prepare_data_loader
from datasets import Dataset, IterableDataset
from torch.utils.data import DataLoader

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import is_list
from hf_batching.core.view import DatasetView
from hf_batching.store.record import Record
from hf_batching.training.sampler import BudgetBatchSampler

_KEPT = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "worker_init_fn",
    "multiprocessing_context",
    "in_order",
)


class BudgetBatching:
    """It goes before a Trainer class. With `budget=None` it changes nothing."""

    def __init__(self, *args: Any, budget: float | None, sizes: Any = None, power: float = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.budget, self.sizes, self.power = budget, sizes, power

    def get_train_dataloader(self: Any) -> Any:
        usual = super().get_train_dataloader()  # type: ignore[misc]  # It has Trainer's columns and options.
        if self.budget is None:
            return usual
        args = self.args
        require_data_parallelism(self, "Batching by budget")
        if args.auto_find_batch_size:
            raise InputError("A budget sets the batch sizes: drop auto_find_batch_size, and lower the budget.")
        if (strategy := args.train_sampling_strategy) not in ("random", "sequential"):
            raise InputError(f"Batching by budget groups by size already: drop train_sampling_strategy={strategy!r}.")
        sampler = BudgetBatchSampler(
            self._training_sizes(),
            self.budget,
            power=self.power,
            shuffle=strategy == "random",
            seed=data_seed(args),
            rank=args.process_index,
            world_size=args.world_size,
            devices=max(args.n_gpu, 1),
        )
        loader = DataLoader(usual.dataset, batch_sampler=sampler, **{name: getattr(usual, name) for name in _KEPT})
        # As for one process: the sampler has its rank already, and sharding it again would lose rows.
        placing = {"put_on_device": True, "dispatch_batches": False, "non_blocking": self.accelerator.non_blocking}
        return prepare_data_loader(loader, args.device, num_processes=1, process_index=0, **placing)

    def _training_sizes(self: Any) -> Any:
        dataset = self.train_dataset
        if not hasattr(dataset, "__len__"):
            raise InputError("Batching by budget needs a train_dataset with a length, not a stream.")
        sizes = self._sizes_by_column(dataset) if isinstance(self.sizes, str | None) else self.sizes
        if len(sizes) != len(dataset):
            raise InputError(f"There are {len(sizes)} sizes for {len(dataset)} rows.")
        return sizes

    def _sizes_by_column(self: Any, dataset: Any) -> np.ndarray:
        names = [self.sizes] if self.sizes else [self.args.length_column_name, "input_ids"]
        return self._as_padded(_column_sizes(dataset, names))

    def _as_padded(self: Any, sizes: Any) -> np.ndarray:
        sizes = np.asarray(sizes)
        return sizes + -sizes % (getattr(self.data_collator, "pad_to_multiple_of", None) or 1)

    def _largest(self: Any, dataset: Any) -> float | None:
        """The size of the largest row to evaluate. Where that can't be known, the training rows stand in."""
        if hasattr(dataset, "__len__") and isinstance(self.sizes, str | None):
            with suppress(InputError):
                return float(self._sizes_by_column(dataset).max())
        block_sizes = [record.settings.get("block_size") for record in records_behind(dataset)]
        if self.sizes is None and block_sizes and all(block_sizes):
            return float(self._as_padded(block_sizes).max())
        return float(np.max(self._training_sizes()[:])) if hasattr(self.train_dataset, "__len__") else None

    def _get_dataloader(self: Any, dataset: Any, description: str, batch_size: int, **options: Any) -> Any:
        """Predictions keep their order and ranks their equal steps, so in evaluation every batch holds as many rows
        as the budget allows of the largest."""
        drop_last = self.args.dataloader_drop_last
        if (
            self.budget is not None
            and not options.get("is_training")
            and (largest := self._largest(dataset)) is not None
        ):
            rows = int(self.budget // max(largest, 1) ** self.power)
            rows = min(rows, len(dataset)) if hasattr(dataset, "__len__") else rows
            batch_size, drop_last = max(rows, 1) * max(self.args.n_gpu, 1), False
        with changed(self.args, dataloader_drop_last=drop_last):
            return super()._get_dataloader(dataset, description, batch_size, **options)  # type: ignore[misc]

    def evaluation_loop(self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        rows = self.args.per_device_eval_batch_size  # Trainer weighs the batches' losses by it.
        if self.budget is not None:
            rows = dataloader.total_batch_size // self.args.world_size // max(self.args.n_gpu, 1)
        with changed(self.args, per_device_eval_batch_size=rows):
            return super().evaluation_loop(dataloader, *args, **kwargs)  # type: ignore[misc]


@contextmanager
def changed(target: Any, **values: Any) -> Iterator[None]:
    """Give some attributes other values, for a while."""
    before = {name: getattr(target, name) for name in values}
    vars(target).update(values)
    try:
        yield
    finally:
        vars(target).update(before)


def records_behind(dataset: Any) -> list[Record]:
    """The records of a Dataset or a stream, also where a view or a torch Subset wraps it."""
    while not isinstance(dataset, Dataset | IterableDataset) and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return Record.all_of(dataset) if isinstance(dataset, Dataset | IterableDataset) else []


def data_seed(args: Any) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def require_data_parallelism(trainer: Any, what: str) -> None:
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        raise InputError(f"{what} gives each process its own rows, so it needs plain data parallelism.")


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
