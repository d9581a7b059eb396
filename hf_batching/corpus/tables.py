"""This module reads a Dataset, a stream or their splits as Arrow tables."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher

from hf_batching.core.ragged import offsets_of
from hf_batching.core.view import stored_columns
from hf_batching.corpus import limits
from hf_batching.errors import InputError

DatasetT = TypeVar("DatasetT", bound=Dataset | DatasetDict | IterableDataset | IterableDatasetDict)

STREAM_ROWS = 100


def each_split(documents: DatasetT, change: Callable[[Any], Dataset | IterableDataset]) -> DatasetT:
    """Apply `change` to a Dataset or a stream, or to each of its splits."""
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        return type(documents)({name: change(split) for name, split in documents.items()})
    return change(documents)


def features_of(documents: Dataset | IterableDataset) -> Features:
    """Return the columns of a Dataset or a stream, and refuse anything else."""
    if not isinstance(documents, Dataset | IterableDataset):
        raise TypeError(
            "`documents` takes a Dataset or an IterableDataset with one document per row, such as read_documents or "
            f"load_dataset gives, not a {type(documents).__name__}."
        )
    if isinstance(documents, Dataset) and len(documents):
        return Features({name: documents.features[name] for name in stored_columns(documents)})
    if isinstance(documents, IterableDataset):
        if documents.features is not None:
            return documents.features
        for first in documents.with_format(None).iter(STREAM_ROWS):
            kinds = {field.name: field.type for field in pa.table(first).schema}
            return Features.from_arrow_schema(
                pa.schema({n: pa.string() if k == pa.null() else k for n, k in kinds.items()})
            )
    raise InputError("The dataset holds no documents.")


def selected(documents: Dataset, rows: np.ndarray) -> Dataset:
    """Return the `rows`, given by number. Plain `select` would pickle them, one by one, for a fingerprint."""
    fingerprint = Hasher.hash((documents._fingerprint, rows.tobytes()))
    return documents.select(rows.tolist(), new_fingerprint=fingerprint)


def rows_a_pool(documents: Dataset) -> int:
    """Say about how many rows hold a pool's worth of data."""
    return min(max(limits.POOL_BYTES * documents.data.num_rows // (documents.data.nbytes + 1), 1), 50_000)


def tables_of(documents: Dataset | IterableDataset, schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield the columns of `schema`, a batch of rows at a time."""
    if isinstance(documents, Dataset):
        return iter(StoredTables(documents, schema.names))
    # A stream's own Arrow format guesses each row's types apart, and fails at a null. And `iter`, unlike plain
    # iteration, reads the whole of a stream in a DataLoader worker too. A stream keeps its place in itself, and
    # `shuffle` runs ten of our readers at once, so each reads the copy that `shard` makes.
    return (pa.table(batch, schema) for batch in documents.shard(1, 0).with_format(None).iter(STREAM_ROWS))


class StoredTables:
    """This class gives some columns of a Dataset as numbered tables of about a pool each.

    After `select` or `shuffle`, a Dataset's own `iter` would gather its rows one by one.
    """

    def __init__(self, documents: Dataset, names: list[str]) -> None:
        self.documents, self.names, self.step = documents, names, rows_a_pool(documents)

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.table, range(math.ceil(len(self.documents) / self.step)))

    @cached_property
    def _batches(self) -> tuple[list[pa.RecordBatch], np.ndarray]:
        """Arrow's `take` on the whole table would first join all of these."""
        batches = self.documents.data.table.select(self.names).to_batches()
        return batches, offsets_of([len(batch) for batch in batches])

    def table(self, number: int) -> pa.Table:
        order, at = self.documents._indices, number * self.step
        if order is None:
            return self.documents.data.fast_slice(at, self.step).select(self.names)
        batches, starts = self._batches
        rows = order.column(0).slice(at, self.step).to_numpy().astype(np.int64)
        ranks = np.argsort(rows, kind="stable")
        rows = rows[ranks]
        bounds = rows.searchsorted(starts)
        used = np.flatnonzero(np.diff(bounds))
        taken = pa.Table.from_batches(batches[n].take(rows[bounds[n] : bounds[n + 1]] - starts[n]) for n in used)
        return taken if (np.diff(ranks) == 1).all() else taken.take(np.argsort(ranks))
