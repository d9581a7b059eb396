"""Encoding a dataset once, so that in every epoch its collator only pads."""

import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import Ragged, to_arrow
from hf_batching.core.rows import Rows
from hf_batching.core.view import DatasetView

LENGTH = "length"

Encoded = dict[str, Ragged]

_ROWS_AT_A_TIME = 4096


def encode_dataset(dataset: Any, encode: Callable[[Rows], Encoded], read: Collection[str]) -> Any:
    """A Dataset in memory, with the columns that `encode` gives in place of those that it has `read`."""
    from datasets import Dataset, DatasetDict

    if isinstance(dataset, Mapping):
        return DatasetDict({name: encode_dataset(split, encode, read) for name, split in dataset.items()})
    view = DatasetView(Dataset.from_list(dataset) if isinstance(dataset, list) else dataset)
    if not len(view):
        raise InputError("The dataset has no rows to encode.")
    shares = (range(at, min(at + _ROWS_AT_A_TIME, len(view))) for at in range(0, len(view), _ROWS_AT_A_TIME))
    tables = [_table(encode(Rows(view.__getitems__(rows)))) for rows in shares]
    new = pa.concat_tables(tables, promote_options="permissive")
    kept = [name for name in view.column_names if name not in (*read, *new.column_names)]
    return with_columns(
        view.dataset, whole_table(view.dataset, kept), dict(zip(new.column_names, new.columns, strict=True))
    )


def _table(columns: Encoded) -> pa.Table:
    narrow = {
        name: ids.values.astype(np.int32) if ids.offsets and ids.values.dtype.kind == "i" else ids.values
        for name, ids in columns.items()
    }
    return pa.table({name: to_arrow(narrow[name], *ids.offsets) for name, ids in columns.items()})


def whole_table(dataset: Any, names: list[str]) -> dict[str, pa.ChunkedArray]:
    """Some columns, in the order of the dataset's rows."""
    table = dataset.select_columns(names).with_format("arrow")[:] if names else None
    return {name: table[name] for name in names}  # type: ignore[index]


def with_columns(dataset: Any, kept: dict[str, Any], new: dict[str, Any]) -> Any:
    """A Dataset whose `kept` columns have the features that they have in `dataset`."""
    from datasets import Dataset, DatasetInfo, Features

    table = pa.table(kept | new)
    features = Features.from_arrow_schema(table.schema)
    features.update({name: dataset.features[name] for name in kept})
    # Hashing the rows, or what made them, would take longer than making them.
    return Dataset(table, DatasetInfo(features=features), dataset.split, fingerprint=uuid.uuid4().hex[:16])


def lengths_of(ids: Ragged) -> np.ndarray:
    """How many numbers each row has, however deep they lie."""
    bounds = ids.offsets[0]
    for offsets in ids.offsets[1:]:
        bounds = offsets[bounds]
    return np.diff(bounds)


def as_length(lengths: np.ndarray) -> Encoded:
    return {LENGTH: Ragged(lengths.astype(np.int32), ())}
