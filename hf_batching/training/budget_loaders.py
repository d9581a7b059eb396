"""BudgetBatching is the part of a Trainer that makes batches follow a budget."""

from contextlib import suppress
from typing import Any, cast

import numpy as np
from accelerate.data_loader import DataLoaderShard, prepare_data_loader
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from hf_batching.errors import InputError
from hf_batching.training.eval_sampler import OrderedBatches
from hf_batching.training.sampler import BudgetBatchSampler, Sizes
from hf_batching.training.sizes import NoSizes, block_size_of, collated_sizes
from hf_batching.training.trainer_internals import AnyDataset, Hooks, MakeLoader, SameBatches, batch_sizes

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


class BudgetBatching(Hooks):
    """This mixin goes before a Trainer class. With `budget=None` the batches are Trainer's."""

    def __init__(
        self, *args: Any, budget: float | None, sizes: Sizes | str | None = None, power: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.budget, self.sizes, self.power = budget, sizes, power
        # This holds the mean rows per batch of the last loader for training (True), and of that for evaluation.
        self._mean_rows: dict[bool, float] = {}
        self._same_batches = SameBatches()
        self.add_callback(self._same_batches)
        # Dispatching joins the ranks' batches, which differ in width. A stored dataset gives the same rows without it.
        config = self.accelerator.dataloader_config
        if config.dispatch_batches and self.args.world_size > 1 and not _is_stored(self.train_dataset):
            raise InputError("Each rank reads its own shard of a stream, so drop dispatch_batches=True.")
        config.dispatch_batches = False

    def make_loader(self, dataset: AnyDataset, is_training: bool, usual: MakeLoader) -> DataLoaderShard:
        """Make a loader whose batches follow the budget, if there is one.

        Args:
            dataset: The rows to load.
            is_training: Whether they are for training. Rows for evaluation keep their order.
            usual: A function `usual(rows, batch_size=None)` that makes Trainer's own loader.

        Returns:
            A loader that puts this rank's batches on the device.
        """
        if is_training:
            self._save_batch_settings(dataset)
        if self.budget is None:
            return usual(dataset)
        require_data_parallelism(self, "Batching by budget")
        if not is_training and not _is_stored(dataset):
            largest = self._largest(dataset)
            return usual(dataset, largest and max(int(self.budget // largest**self.power), 1) * self._devices)
        sampler = self._training_sampler() if is_training else self._evaluation_sampler(dataset)
        loader = usual(dataset)  # It has Trainer's columns and options.
        if sampler is None:
            return loader
        self._mean_rows[is_training] = len(dataset) / len(sampler) / self.args.world_size
        loader = DataLoader(loader.dataset, batch_sampler=sampler, **{name: getattr(loader, name) for name in _KEPT})
        # It is prepared as for one process: the sampler has its rank, and sharding it again would lose rows.
        placing = {"put_on_device": True, "dispatch_batches": False, "non_blocking": self.accelerator.non_blocking}
        return prepare_data_loader(loader, self.args.device, num_processes=1, process_index=0, **placing)

    def _save_batch_settings(self, dataset: AnyDataset) -> None:
        args = self.args
        self._same_batches.settings = {
            "budget": self.budget and float(self.budget),
            "power": float(self.power),
            "the batch size": None if self.budget or args.auto_find_batch_size else args.per_device_train_batch_size,
            "gradient_accumulation_steps": args.gradient_accumulation_steps,
            "the number of devices": self._training_rank[1] * self._devices,
            "the data's seed": data_seed(args),
            "the number of rows": len(dataset) if _is_stored(dataset) else None,
        }

    @property
    def _devices(self) -> int:
        return max(self.args.n_gpu, 1)

    @property
    def _training_rank(self) -> tuple[int, int]:
        """Return this process's rank, and the number of ranks that get training batches of their own."""
        return self.args.process_index, self.args.world_size

    @property
    def _evaluation_budget(self) -> float:
        return cast(float, self.budget)

    def _training_sampler(self) -> BudgetBatchSampler:
        args = self.args
        if args.auto_find_batch_size:
            raise InputError("A budget sets the batch sizes: drop auto_find_batch_size, and lower the budget.")
        if (strategy := args.train_sampling_strategy) not in ("random", "sequential"):
            raise InputError(f"Batching by budget groups by size already: drop train_sampling_strategy={strategy!r}.")
        rank, ranks = self._training_rank
        order = {"shuffle": strategy == "random", "seed": data_seed(args), "rank": rank, "world_size": ranks}
        return BudgetBatchSampler(
            self._training_sizes(), cast(float, self.budget), power=self.power, devices=self._devices, **order
        )

    def _evaluation_sampler(self, dataset: AnyDataset) -> OrderedBatches | None:
        sizes = self._sizes_if_known(dataset)
        if sizes is None and (largest := self._largest(dataset)) is not None:
            sizes = np.full(len(dataset), largest)
        if sizes is None or not len(sizes):
            return None
        args = self.args
        return OrderedBatches(
            sizes, self._evaluation_budget, self.power, args.process_index, args.world_size, self._devices
        )

    def _training_sizes(self) -> Sizes:
        dataset = self.train_dataset
        if not hasattr(dataset, "__len__"):
            raise InputError("Batching by budget needs a train_dataset with a length, not a stream.")
        sizes = self._sizes_by_column(dataset) if isinstance(self.sizes, str | None) else self.sizes
        if len(sizes) != len(dataset):
            raise InputError(f"There are {len(sizes)} sizes for {len(dataset)} rows.")
        return sizes

    def _sizes_by_column(self, dataset: AnyDataset) -> np.ndarray:
        names = [str(self.sizes)] if self.sizes else [self.args.length_column_name, "input_ids"]
        return self._as_padded(collated_sizes(dataset, names, self.data_collator))

    def _sizes_if_known(self, dataset: AnyDataset) -> np.ndarray | None:
        if isinstance(self.sizes, str | None):
            with suppress(NoSizes):
                return self._sizes_by_column(dataset)
        return np.asarray(self.sizes[:]) if dataset is self.train_dataset and self.sizes is not None else None

    def _as_padded(self, sizes: Any) -> Any:
        return sizes + -sizes % (getattr(self.data_collator, "pad_to_multiple_of", None) or 1)

    def _largest(self, dataset: AnyDataset) -> float | None:
        """Return the most that a row of unknown size may have. Where no metadata says, the training rows stand in."""
        if self.sizes is None and (block_size := block_size_of(dataset)):
            return self._as_padded(block_size)
        return max(float(np.max(self._training_sizes()[:])), 1) if hasattr(self.train_dataset, "__len__") else None

    # In these methods, Trainer would take every batch to have its batch size.

    def get_total_train_batch_size(self, args: TrainingArguments) -> int:
        """Return the rows in a step over all ranks, for Trainer's `args`. Under a budget that is a mean."""
        if True not in self._mean_rows:
            return super().get_total_train_batch_size(args)
        return cast(int, self._mean_rows[True] * args.gradient_accumulation_steps * args.world_size)

    def create_model_card(self, *more: Any, **kwargs: Any) -> None:
        """Write Trainer's model card, from Trainer's arguments, with the mean rows per batch as the batch sizes."""
        given = {True: self.args.per_device_train_batch_size, False: self.args.per_device_eval_batch_size}
        means = {kind: max(round(rows / self._devices), 1) for kind, rows in self._mean_rows.items()}
        with batch_sizes(self.args, *(given | means).values()):
            super().create_model_card(*more, **kwargs)

    def evaluation_loop(self, *more: Any, **kwargs: Any) -> EvalLoopOutput:
        """Run Trainer's loop on its arguments and return its output, with each row's loss counted once.

        Trainer repeats a batch's loss by the batch size. Our `prediction_step` gives one for each row already.
        """
        with batch_sizes(self.args, self.args.per_device_train_batch_size, 1):
            return super().evaluation_loop(*more, **kwargs)


def _is_stored(dataset: AnyDataset) -> bool:
    return hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset)


def data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def require_data_parallelism(trainer: Trainer, what: str) -> None:
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        raise InputError(f"{what} gives each process its own rows, so it needs plain data parallelism.")
