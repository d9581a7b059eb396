"""This module finds the sizes of a dataset's rows, from its columns or its metadata."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, IterableDataset
from transformers import DataCollator

from hf_batching.core.encoded_dataset import LENGTH
from hf_batching.core.ragged import is_list
from hf_batching.core.rows import as_mapping
from hf_batching.core.view import DatasetView
from hf_batching.errors import InputError
from hf_batching.store.metadata import Metadata
from hf_batching.training.trainer_internals import AnyDataset

_SAME = {"x": "node_feat", "node_feat": "x"}  # PyTorch Geometric and OGB name the same column differently.


class NoSizes(InputError):
    """No column gives the rows' sizes."""


def metadata_behind(dataset: AnyDataset) -> list[Metadata]:
    """Return the metadata of a Dataset or a stream, also where a view or a torch Subset wraps it."""
    while not isinstance(dataset, Dataset | IterableDataset) and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return Metadata.all_of(dataset) if isinstance(dataset, Dataset | IterableDataset) else []


def block_size_of(dataset: AnyDataset) -> int | None:
    """Return the most tokens that a row may have, if the dataset's metadata says."""
    sizes = [metadata.settings.get("block_size", 0) for metadata in metadata_behind(dataset)]
    return max(sizes) if sizes and all(sizes) else None


def column_sizes(dataset: AnyDataset, names: list[str]) -> np.ndarray:
    """Return sizes [rows] from the first of the columns that exists: its numbers, or the lengths of its lists."""
    dataset = DatasetView(dataset) if isinstance(dataset, Dataset) else dataset
    stored: Dataset = dataset.dataset if isinstance(dataset, DatasetView) else dataset
    in_arrow = isinstance(stored, Dataset) and stored.format["type"] != "custom"
    columns = cast(DatasetView, dataset).column_names if in_arrow else list(_row(dataset[0]))
    name = next((each for name in names for each in (name, _SAME.get(name)) if each in columns), None)
    if name is None:
        raise NoSizes(f"No column {names[0]!r} gives the rows' sizes; there are {columns}. Pass sizes=.")
    if isinstance(_row(dataset[0]).get(name), str):
        raise NoSizes(f"Column {name!r} holds strings. Use collator.encode(dataset), which adds their lengths.")
    if not in_arrow:
        values = (_row(dataset[row])[name] for row in range(len(dataset)))
        return np.array([len(value) if isinstance(value, list) or np.ndim(value) else value for value in values])
    chunks = (table[name] for table in stored.select_columns(name).with_format("arrow").iter(10_000))
    return np.concatenate([(pc.list_value_length(c) if is_list(c.type) else c).to_numpy() for c in chunks])


def collated_sizes(dataset: AnyDataset, names: list[str], collator: DataCollator) -> np.ndarray:
    """Return sizes [rows] as `column_sizes` does, but where the column is text, have the collator count its ids."""
    dataset = DatasetView(dataset) if isinstance(dataset, Dataset) else dataset
    columns = _row(dataset[0])
    name = next((name for name in names if name in columns), None)
    values = (_row(dataset[row])[name] for row in range(len(dataset))) if name else ()
    value = next((value for value in values if not isinstance(value, list) or value), None)
    is_text = isinstance(value[0] if isinstance(value, list) else value, str) or (name is None and names[0] == LENGTH)
    if is_text and hasattr(collator, "encode") and isinstance(dataset, DatasetView | list):
        return column_sizes(collator.encode(dataset), [LENGTH])
    return column_sizes(dataset, names)


def _row(example: Any) -> Mapping[str, Any]:
    row = as_mapping(example)
    return row | {"num_nodes": example.num_nodes} if row is not example and hasattr(example, "num_nodes") else row
