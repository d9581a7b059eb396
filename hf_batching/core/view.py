"""This module defines DatasetView, a torch dataset whose rows point into Arrow's buffers."""

import operator
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow.compute as pc
import torch

from hf_batching.core.column import Column
from hf_batching.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset


class DatasetView(torch.utils.data.Dataset[Mapping[str, Any]]):
    """A DatasetView wraps a `datasets.Dataset`, so that collators read it without building Python lists.

    Its rows are mappings but not dicts, so Trainer leaves their columns alone. Shuffle, split and map the Dataset
    first, and wrap it last.

    Args:
        dataset: One Dataset, in any format and with any transform, or another view.

    >>> from datasets import Dataset
    >>> view = DatasetView(Dataset.from_dict({"ids": [[1, 2], [3]]}).select([1, 0]))
    >>> len(view), dict(view[0])
    (2, {'ids': [3]})
    """

    def __init__(self, dataset: "Dataset | DatasetView") -> None:
        from datasets import Dataset

        dataset = dataset.dataset if isinstance(dataset, DatasetView) else dataset
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"DatasetView takes one datasets.Dataset, not a {type(dataset).__name__}. "
                "For a DatasetDict, pass one split. Give a stream or a list to Trainer as it is."
            )
        # It is copied, so that a later `set_format` on the caller's dataset can't make this view stale.
        self.dataset: Dataset = dataset.with_format(**dataset.format)
        form, self.column_names = dataset.format, _shown(dataset)
        self.features = dataset.features
        self._transformed = form["type"] == "custom"
        self._decoded = {name for name in self.column_names if _needs_decoding(self.features[name])}
        self._formatted = form["type"] in ("numpy", "torch", "jax", "tensorflow")
        # The order left by `shuffle` and `select` has no public name, and `flatten_indices` copies all.
        order = dataset._indices
        self._order = None if order is None else order.column(0).to_numpy().astype(np.int64)
        self._columns: dict[str, Column] = {}
        self._lengths: dict[str, dict[int, int]] = {}
        self._length = len(dataset)
        self.checked_for: object = None  # `require_meanings` has last found the ids to agree with this.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Mapping[str, Any]]:
        if len(indices) and not -self._length <= min(indices) <= max(indices) < self._length:
            raise IndexError(f"Index {max(indices, key=abs)} is out of range for {self._length} rows.")
        if self._transformed:
            return [UserDict(row) for row in self.dataset.__getitems__(list(indices))]
        return list(map(Row, repeat(self), indices))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dataset,)  # Buffer addresses mean nothing in another process.

    def __repr__(self) -> str:
        return f"DatasetView({len(self)} rows of {self.column_names})"

    def _positions(self, indices: list[int]) -> np.ndarray:
        """Return where rows lie in the Arrow table, as int64 [rows]."""
        rows = np.array(indices, np.int64)
        if min(indices) < 0:
            rows %= self._length
        return rows if self._order is None else self._order[rows]

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self.dataset.data.column(name))
        return self._columns[name]

    def _list_lengths(self, name: str) -> dict[int, int]:
        """Return each length that a column's lists have, but 0, with the first row that has it."""
        if name not in self._lengths:
            lengths = pc.list_value_length(self.dataset.data.column(name)).fill_null(0).to_numpy()
            distinct, rows = np.unique(lengths if self._order is None else lengths[self._order], return_index=True)
            self._lengths[name] = {int(distinct[at]): int(rows[at]) for at in rows.argsort() if distinct[at]}
        return self._lengths[name]


AnyRows: TypeAlias = "Dataset | DatasetView | Sequence[Mapping[str, Any]]"


class Row(Mapping[str, Any]):
    """A Row is one row of a view. It reads a value only when asked for it."""

    __slots__ = ("index", "view")

    def __init__(self, view: "DatasetView", index: int) -> None:
        self.view = view
        self.index = index

    def __getitem__(self, name: str) -> Any:
        view = self.view
        if name not in view.column_names:
            raise KeyError(name)
        if view._formatted or name in view._decoded:
            return view.dataset[int(self.index)][name]
        return view._column(name).values(view._positions([self.index]))[0]

    def __contains__(self, name: object) -> bool:
        return name in self.view.column_names

    def __iter__(self) -> Iterator[str]:
        return iter(self.view.column_names)

    def __len__(self) -> int:
        return len(self.view.column_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserDict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


def require_indexed_rows(rows: object, caller: str) -> None:
    """Refuse what has no length, or would give a column or a split where a row's number is asked for."""
    if isinstance(rows, Mapping) or hasattr(rows, "columns") or not hasattr(rows, "__len__"):
        raise InputError(
            f"{caller} takes a Dataset or a list of rows. For a DatasetDict, pass one split. A DataFrame becomes a "
            "Dataset by Dataset.from_pandas."
        )


def stored_columns(dataset: "Dataset") -> list[str]:
    """Return the columns that a Dataset's rows show, for a caller that reads its Arrow table. Refuse a transform."""
    if dataset.format["type"] == "custom":
        raise InputError(
            "The dataset has a transform, and this reads the stored rows, which the transform hasn't changed. "
            "Apply it with dataset.with_format(None).map(transform, batched=True)."
        )
    return _shown(dataset)


def _shown(dataset: "Dataset") -> list[str]:
    form = dataset.format
    return [name for name in dataset.column_names if form["output_all_columns"] or name in form["columns"]]


def _needs_decoding(feature: object) -> bool:
    """Return whether a feature's Arrow storage is not its value, as for images and audio."""
    if isinstance(feature, dict | list):
        return any(map(_needs_decoding, feature.values() if isinstance(feature, dict) else feature))
    if hasattr(feature, "feature"):
        return _needs_decoding(feature.feature)
    return hasattr(feature, "decode_example")
