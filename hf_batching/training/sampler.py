"""BudgetBatchSampler makes batches of rows of similar size, as many as a budget allows.

Rows are sorted by size, largest first, so a batch's first row decides how many rows it holds. The number of batches
then depends on the sizes alone, and every rank can work it out by itself. An epoch shuffles the rows of equal size and
the order of the batches, and halves the fullest batches until their number divides among the ranks.
"""

import heapq
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch

from hf_batching.errors import InputError, require_integer
from hf_batching.kernels.jit import Longs, kernel, permutation, random_state

Sizes = Sequence[float] | np.ndarray

_EXACT = 512  # Sizes up to this are not rounded.


class BudgetBatchSampler(torch.utils.data.Sampler[list[int]]):
    """Yield lists of row numbers in which rows × (largest size) ** `power` is at most `budget`.

    Across ranks each row comes once an epoch, and every rank has the same number of batches, in every epoch. Each pass
    over it is a new epoch, unless `set_epoch` says which. Give it to a DataLoader as `batch_sampler`.

    Args:
        sizes: One number for each row, such as its tokens or its nodes. A list, an array or a Dataset's column works.
        budget: The maximum cost of a batch on one device. A row that is over it by itself is an error.
        power: How a row's cost grows with its size: 1 for tokens, and 2 for graphs. With 0 the budget is a number of
            rows, which are still grouped by size.
        shuffle: Whether each epoch has other batches, in random order. Otherwise the largest rows come first.
        seed: The seed of the shuffling, which must be the same on every rank.
        rank: The number of this process, from 0.
        world_size: The number of processes.
        devices: The number of devices over which this process divides each batch. Each has the budget.
        sampler: A DistributedSampler whose rank and world size replace those above. Lightning passes its own.

    >>> list(BudgetBatchSampler([2, 9, 3, 8, 2], budget=18, shuffle=False))
    [[1, 3], [2, 0, 4]]
    """

    def __init__(
        self,
        sizes: Sizes,
        budget: float,
        *,
        power: float = 1,
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        devices: int = 1,
        sampler: torch.utils.data.DistributedSampler[int] | None = None,
    ) -> None:
        self._tell_lightning(sizes, budget, power=power, shuffle=shuffle, seed=seed, devices=devices)
        if isinstance(sampler, torch.utils.data.DistributedSampler):
            rank, world_size = sampler.rank, sampler.num_replicas
        for name, value, least in [
            ("seed", seed, 0),
            ("world_size", world_size, 1),
            ("rank", rank, 0),
            ("devices", devices, 1),
        ]:
            require_integer(name, value, least)
        if rank >= world_size or not power >= 0 or not 1 <= budget < np.inf:
            raise InputError(
                f"Expected rank < world_size, power >= 0 and a finite budget of at least 1, "
                f"not {rank=}, {world_size=}, {power=} and {budget=}."
            )
        sizes = np.asarray(sizes[:] if hasattr(sizes, "__getitem__") else list(sizes))  # A Dataset's column is lazy.
        if sizes.ndim != 1 or not len(sizes) or sizes.dtype.kind not in "iuf":
            raise InputError("sizes must hold one number for each row, and at least one.")
        if not (sizes >= 0).all():
            row = int(np.argmin(sizes >= 0))
            raise InputError(f"Row {row} has the size {sizes[row]}.")
        largest = int(sizes.argmax())
        if float(sizes[largest]) ** power > budget:
            raise InputError(
                f"Row {largest} has the size {sizes[largest]}, which at {power=} is over the budget of {budget}."
            )
        # Large sizes seldom tie, and ties are what an epoch shuffles. So they are rounded up, by under 2%.
        self._exact = sizes if shuffle and sizes[largest] > _EXACT else None
        if self._exact is not None:
            fractions, exponents = np.frexp(sizes.astype(np.float64))
            rounded = np.where(sizes > _EXACT, np.ldexp(np.ceil(fractions * 128) / 128, exponents), sizes)
            sizes = np.minimum(rounded, sizes[largest])
        distinct, counts = np.unique(sizes, return_counts=True)
        fits = devices * (budget // np.maximum(distinct, 1).astype(np.float64) ** power)
        fits = np.minimum(fits, len(sizes)).astype(np.int64)
        # A key is a row's place among the sizes, largest first. NumPy sorts small integers in linear time.
        self._keys = (len(distinct) - 1 - distinct.searchsorted(sizes)).astype(np.min_scalar_type(len(distinct)))
        # For each row in that order, this says how many rows a batch that it leads may hold.
        self._fits = fits[::-1].repeat(counts[::-1])
        self._steps = -(-(len(_starts(self._fits, len(sizes))) - 1) // world_size)
        if self._steps * world_size > len(sizes):
            raise InputError(f"{len(sizes)} rows can't make {self._steps} batches for each of {world_size} ranks.")
        self.shuffle, self.seed, self.rank, self.world_size = shuffle, seed, rank, world_size
        self.epoch = self._done = self._resume_at = 0
        self._is_told = False  # It turns True once `set_epoch` is called.
        self._has_begun = False  # It turns True once this epoch has begun.

    def _tell_lightning(self, *args: Any, **kwargs: Any) -> None:
        """Save the arguments under the names from which Lightning re-creates a batch sampler on several ranks."""
        saved = {"args": args, "arg_names": ("sizes", "budget"), "kwargs": kwargs, "default_kwargs": {"sampler": None}}
        vars(self).update({f"__pl_saved_{name}": value for name, value in saved.items()})

    @property
    def sampler(self) -> Self:
        """Return this object, since Lightning calls `set_epoch` on a batch sampler's `sampler` and not on itself."""
        return self

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[int]]:
        self.epoch += self._has_begun and not self._is_told
        self._done, self._resume_at, self._has_begun = self._resume_at, 0, True
        state, count = random_state(self.seed, self.epoch), self._steps * self.world_size
        rows = permutation(state, len(self._keys)) if self.shuffle else np.arange(len(self._keys))
        rows = rows[np.argsort(self._keys[rows], kind="stable")]
        # Ties are shuffled. A shorter first batch moves the other bounds too, if that costs no further step.
        spared = int(permutation(state, int(self._fits[0]))[0]) if self.shuffle else 0
        while len(starts := _starts(self._fits, int(self._fits[0]) - spared)) - 1 > count:
            spared //= 2
        starts = _halved(starts, count)
        order = permutation(state, count) if self.shuffle else np.arange(count)
        for batch in order[self.rank :: self.world_size][self._done :].tolist():
            self._done += 1
            own = rows[starts[batch] : starts[batch + 1]]  # The largest comes first, as packing sequences needs.
            yield (own if self._exact is None else own[np.argsort(self._exact[own])[::-1]]).tolist()

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. From then on, a pass no longer moves on to the next epoch by itself.

        Args:
            epoch: The number of the epoch, which must be the same on every rank.
        """
        self._is_told = True
        if epoch != self.epoch:
            self.epoch, self._done, self._resume_at = epoch, 0, 0

    def state_dict(self) -> dict[str, int]:
        """Save the sampler's place.

        Returns:
            A dict for `load_state_dict`, with the `epoch`, the number of its `batches` that have been handed out, and a
            hash of the sizes and settings under `recipe`.
        """
        return {"epoch": self.epoch, "batches": self._done, "recipe": self._stamp()}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Make the next pass resume from a saved place.

        Args:
            state: The result of `state_dict`. One from a sampler with other sizes or settings is refused.
        """
        if state["recipe"] != self._stamp():
            raise InputError("The state comes from a sampler with other sizes, budget, seed or world_size.")
        self.epoch, self._done, self._resume_at = state["epoch"], state["batches"], state["batches"]
        self._has_begun = False

    def _stamp(self) -> int:
        settings = repr((bool(self.shuffle), int(self.seed), int(self.world_size))).encode()
        return zlib.crc32(self._fits.data, zlib.crc32(self._keys.data, zlib.crc32(settings)))


@kernel
def _starts(fits: Longs, first: int) -> np.ndarray:
    """Return the batches' offsets, int64 [batches + 1], when the first has at most `first` rows."""
    starts = [0, min(first, fits[0])]
    while starts[-1] < len(fits):
        starts.append(min(starts[-1] + fits[starts[-1]], len(fits)))
    return np.array(starts)


def _halved(starts: np.ndarray, count: int) -> np.ndarray:
    """Halve the batches with the most rows until there are `count`."""
    sizes, missing = np.diff(starts), count - len(starts) + 1
    if not missing:
        return starts
    heap = [(-int(sizes[at]), int(starts[at])) for at in np.argsort(-sizes, kind="stable")[:missing]]
    cuts = []
    for _ in range(missing):
        size, start = heapq.heappop(heap)
        half = -size // 2
        cuts.append(start + half)
        heapq.heappush(heap, (-half, start))
        heapq.heappush(heap, (size + half, start + half))
    return np.sort(np.append(starts, cuts))
