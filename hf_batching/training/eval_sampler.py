"""OrderedBatches makes batches by budget that keep the rows' order, for evaluating and predicting."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from hf_batching.kernels.jit import Longs, kernel


class OrderedBatches:
    """Each step takes the next rows, as many for every rank as the budget allows of the largest among them.

    Trainer gathers the ranks' outputs, so those must have equal sizes. Rows that don't divide among the ranks get a
    last step of one row per rank, which is filled up with the first rows. accelerate then drops what filled it up.
    """

    # From the last step's batch size and `num_processes`, accelerate works out how many of its rows are real.
    batch_size = 1

    def __init__(
        self, sizes: np.ndarray, budget: float, power: float, rank: int, world_size: int, devices: int
    ) -> None:
        self.rows, self.rank, self.num_processes = len(sizes), rank, world_size
        turns = sizes[: len(sizes) // world_size * world_size].reshape(-1, world_size).max(axis=1)
        fits = devices * np.maximum(budget // np.maximum(turns, 1).astype(np.float64) ** power, 1)
        self.starts = _starts(np.minimum(fits, len(sizes)).astype(np.int64)).tolist()
        self.starts += [len(turns) + 1] * bool(len(sizes) % world_size)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[list[int]]:
        for start, end in pairwise(self.starts):
            first = start * self.num_processes + self.rank * (end - start)
            yield [row % self.rows for row in range(first, first + end - start)]


@kernel
def _starts(fits: Longs) -> np.ndarray:
    """Return the batches' offsets [batches + 1]. `fits` says for each member how many a batch with it may hold."""
    starts, count, most = np.zeros(len(fits) + 1, np.int64), 0, len(fits)
    for at in range(len(fits)):
        most = min(most, fits[at])
        if at - starts[count] >= most:
            count, most = count + 1, fits[at]
            starts[count] = at
    count += 1 if len(fits) else 0
    starts[count] = len(fits)
    return starts[: count + 1]
