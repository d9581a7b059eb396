"""Reading a Dataset, a stream or their splits as Arrow tables."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from hf_batching.core.errors import InputError
from hf_batching.corpus import limits

STREAM_ROWS = 100


def each_split(documents: Any, change: Callable[[Any], Any]) -> Any:
    """`change` applied to a Dataset or a stream, or to each of its splits."""
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        return type(documents)({name: change(split) for name, split in documents.items()})
    return change(documents)


def features_of(documents: Any) -> Features:
    """The columns of a Dataset or a stream, or an error for anything else."""
    if not isinstance(documents, Dataset | IterableDataset):
        kind = type(documents).__name__
        raise TypeError(f"Expected a Dataset of documents, not a {kind}. For files, call read_documents.")
    if isinstance(documents, Dataset) and len(documents):
        return documents.features
    if isinstance(documents, IterableDataset):
        if documents.features is not None:
            return documents.features
        for first in documents.with_format(None).iter(STREAM_ROWS):
            kinds = {field.name: field.type for field in pa.table(first).schema}
            return Features.from_arrow_schema(
                pa.schema({n: pa.string() if k == pa.null() else k for n, k in kinds.items()})
            )
    raise InputError("The dataset holds no documents.")


def rows_a_pool(documents: Dataset) -> int:
    """About how many rows hold a pool's worth of data."""
    return min(max(limits.POOL_BYTES * documents.data.num_rows // (documents.data.nbytes + 1), 1), 10_000)


def tables_of(documents: Any, schema: pa.Schema) -> Iterator[pa.Table]:
    """The columns of `schema`, a batch of rows at a time."""
    if isinstance(documents, Dataset):
        return documents.select_columns(schema.names).with_format("arrow").iter(rows_a_pool(documents))
    # A stream's own Arrow format guesses each row's types apart, and fails at a null. And `iter`, unlike plain
    # iteration, reads the whole of a stream in a DataLoader worker too.
    return (pa.table(batch, schema) for batch in documents.with_format(None).iter(STREAM_ROWS))
