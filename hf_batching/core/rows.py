"""Rows: the one way in which a collator reads columns and reports a bad row."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import Ragged, from_rows, plain
from hf_batching.core.view import Row


class Rows:
    """The rows of one batch, from a DatasetView or as plain mappings."""

    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if isinstance(rows, Mapping) or not len(rows) or not isinstance(rows[0], Mapping):
            raise InputError("A collator takes a list of one or more rows, each a mapping of columns.")
        self._rows: Sequence[Any] = rows
        self.view = None
        if isinstance(rows[0], Row):
            view = rows[0].view
            indices = [row.index for row in rows if type(row) is Row and row.view is view]
            if len(indices) == len(rows):
                self.view, self._positions = view, view._positions(indices)

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: str) -> bool:
        if self.view is not None:
            return name in self.view.column_names
        return any(name in row for row in self._rows)

    @property
    def names(self) -> list[str]:
        """The columns that any row has."""
        return self.view.column_names if self.view is not None else list(dict.fromkeys(chain.from_iterable(self._rows)))

    def first(self, name: str) -> Any:
        """A column's first value that is not null."""
        return plain(next((value for row in self._rows if (value := row.get(name)) is not None), None))

    def class_names(self, name: str) -> list[list[str] | None]:
        """For each row, what its ids in a ClassLabel column, or in lists of them, stand for. Only a view knows."""
        features = (row.view.dataset.features.get(name) if isinstance(row, Row) else None for row in self._rows)
        members = (each[0] if isinstance(each, list) else getattr(each, "feature", each) for each in features)
        return [getattr(each, "names", None) for each in members]

    def require(self, name: str) -> None:
        if name not in self:
            raise InputError(
                f"The rows have no column {name!r}, only {list(self._rows[0])}. Trainer drops columns that "
                "the model's forward() doesn't name: wrap the dataset in hf_batching.DatasetView or, for "
                "a stream or a list, set remove_unused_columns=False."
            )

    def values(self, name: str) -> list[Any]:
        """A column as Python values, with None where a row lacks it."""
        self.require(name)
        if self.view is not None and name not in self.view._decoded:
            return self.view._column(name).values(self._positions)
        return [row.get(name) for row in self._rows]

    def typed(self, name: str, kinds: Any, expected: str) -> list[Any]:
        """A column of Python values, with arrays and tuples as lists, each an instance of `kinds`."""
        values = self.values(name)
        for row, value in enumerate(values):
            if not isinstance(value, kinds):
                values[row] = value = list(value) if isinstance(value, tuple) else plain(value)
                if not isinstance(value, kinds):
                    raise self.error(row, name, f"expected {expected}, not {value!r:.80}")
        return values

    def ragged(self, name: str) -> Ragged:
        """A column of numbers, or of nested lists of them."""
        self.require(name)
        try:
            if self.view is not None:
                return self.view._column(name).ragged(self._positions)
            return from_rows(self.values(name))
        except (TypeError, OverflowError, pa.ArrowException):
            values = self.values(name)
            row = next(row for row in range(len(values)) if not _is_numeric(values[: row + 1]))
            problem = f"expected numbers, nested alike in every row, not {plain(values[row])!r:.80}"
            raise self.error(row, name, problem) from None

    def integers(self, name: str, depth: int, column: Ragged | None = None) -> Ragged:
        """A column of whole numbers in lists `depth` deep, with none missing. Pass `column` if it is read."""
        column = self.ragged(name) if column is None else column
        if len(column.offsets) != depth:
            shape = ("one integer", "a list of integers", "a list of lists of integers")[depth]
            raise self.error(0, name, f"expected {shape}, not {plain(self.values(name)[0])!r:.80}")
        values = column.values
        if column.missing is not None:
            raise self.error(column.row_of(int(column.missing.argmax())), name, "a value is missing")
        if values.dtype.kind == "f":
            self.refuse(name, column, (values != np.floor(values)) | (np.abs(values) > 2.0**62), "is not an integer")
            return Ragged(values.astype(np.int64), column.offsets)
        return column

    def refuse(self, name: str, column: Ragged, bad: np.ndarray, why: str) -> None:
        """Raise for the first value of `column` that is marked in `bad`, if there is one."""
        if bad.any():
            at = int(bad.argmax())
            raise self.error(column.row_of(at), name, f"{column.values[at]} {why}")

    def error(self, row: int, name: str, problem: str) -> InputError:
        source = self._rows[row]
        where = f"{source.index} of the dataset" if isinstance(source, Row) else f"{row} of the batch"
        return InputError(f"Row {where}, column {name!r}: {problem}.")


def _is_numeric(values: list[Any]) -> bool:
    try:
        from_rows(values)
    except (TypeError, OverflowError, pa.ArrowException):
        return False
    return True
