"""This module defines Rows, through which every collator reads columns and reports a bad row."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.padding import IGNORED, are_labels, pad, padded_width
from hf_batching.core.ragged import Ragged, from_rows, plain
from hf_batching.core.view import DatasetView, Row
from hf_batching.errors import InputError

MOST_TOKEN_TYPES = 256

# Stock collators pass these on to a model. Ours don't, and a model would run without them and never fail.
_MODEL_INPUTS = {"position_ids", "global_attention_mask", "langs", "lang_ids", "bbox", "entity_ids", "inputs_embeds"}
_MODEL_INPUTS |= {"decoder_input_ids", "decoder_attention_mask"}
_MODEL_INPUTS |= {"segment_ids", "input_mask", "next_sentence_labels"}  # These are the names in Google's BERT.


class Rows:
    """A Rows holds the rows of one batch, from a DatasetView or as plain mappings.

    `may_be_pruned` is False where the caller knows that Trainer can't have dropped a column.
    """

    def __init__(self, rows: Sequence[Mapping[str, Any]], *, may_be_pruned: bool = True) -> None:
        is_viewed = type(rows) is list and len(rows) > 0 and type(rows[0]) is Row
        if not is_viewed and (isinstance(rows, Mapping) or not len(rows) or not isinstance(rows[0], Mapping)):
            raise InputError("A collator takes a list of one or more rows, each a mapping of columns.")
        self._rows: Sequence[Any] = rows
        self.view, self._may_be_pruned = None, may_be_pruned
        if type(first := rows[0]) is Row:
            view = first.view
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
        """Return the columns that any row has."""
        return self.view.column_names if self.view is not None else list(dict.fromkeys(chain.from_iterable(self._rows)))

    def first(self, name: str) -> Any:
        """Return a column's first value that is not null."""
        return plain(next((value for row in self._rows if (value := row.get(name)) is not None), None))

    def named(self, name: str) -> list[Any]:
        """Return a column's values, with the ids of a ClassLabel as their names. Only a view knows those."""
        if self.view is not None:
            return list(map(_named, self.values(name), repeat(self.class_names(name))))
        names = (_class_names(row.view, name) if isinstance(row, Row) else None for row in self._rows)
        return list(map(_named, self.values(name), names))

    def class_names(self, name: str) -> list[str] | None:
        """Return what the ids of a ClassLabel column, or of lists of them, stand for."""
        return _class_names(self._rows[0].view, name) if isinstance(self._rows[0], Row) else None

    def holds_integers(self, name: str, depth: int) -> bool:
        """Return whether a column holds whole numbers, in lists `depth` deep."""
        self.require(name)
        if self.view is not None:
            column = self.view._column(name)
            return column.addresses is not None and len(column.widths) == depth + 1 and column.dtype.kind in "iu"
        members: Iterable[Any] = (row.get(name) for row in self._rows)
        for _ in range(depth):
            members = chain.from_iterable(each if isinstance(each, list) else _listed(each) for each in members)
        return type(plain(next(iter(members), None))) is int

    def require(self, name: str, advice: str = "") -> None:
        """Raise if no row has the column. `advice` is a clause that names the argument which chooses the column."""
        if name in self:
            return
        message = f"The rows have no column {name!r}, only {self.names}{advice and ': '}{advice}."
        message += "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, map(str, self.names), 1))
        if self._may_be_pruned and isinstance(self._rows[0], dict):  # Trainer leaves other mappings alone.
            message += (
                " If these rows came through Trainer, it drops the columns that the model's forward() doesn't name: "
                "wrap the dataset in hf_batching.DatasetView or, for a stream or list, set remove_unused_columns=False."
            )
        raise InputError(message)

    def refuse_model_inputs(self) -> None:
        """Raise if tokenized rows hold an input for the model that the batch would lack."""
        if lost := _MODEL_INPUTS.intersection(self.names):
            raise InputError(
                f"This collator can't pass the column {min(lost)!r} on to the model. Remove it, or use a collator of "
                "transformers."
            )

    def values(self, name: str) -> list[Any]:
        """Return a column as Python values, with None where a row lacks it."""
        self.require(name)
        if self.view is not None and name not in self.view._decoded:
            return self.view._column(name).values(self._positions)
        return [row.get(name) for row in self._rows]

    def typed(self, name: str, kinds: Any, expected: str) -> list[Any]:
        """Return a column of Python values, with arrays and tuples as lists. Each must be an instance of `kinds`."""
        values = self.values(name)
        for row, value in enumerate(values):
            if not isinstance(value, kinds):
                values[row] = value = list(value) if isinstance(value, tuple) else plain(value)
                if not isinstance(value, kinds):
                    raise self.error(row, name, f"expected {expected}, not {value!r:.80}")
        return values

    def ragged(self, name: str) -> Ragged:
        """Return a column of numbers, or of nested lists of them."""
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
        """Return a column of whole numbers in lists `depth` deep, with none missing. Pass `column` if it is read."""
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

    def padded(self, name: str, fill: int, size: int, multiple: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return a column of ids as int64 [rows, width], and the rows' lengths as int64 [rows].

        Each id must be from 0 to under `size`, or equal `fill`. The width is rounded up to a `multiple`.
        """
        if self.view is not None and name in self.view.column_names and (stored := self.view._column(name)).holds_ids:
            matrix, lengths, least, greatest = stored.padded(self._positions, fill, multiple)
            if greatest < size and (least >= 0 or (least == fill and are_labels(matrix))):
                return matrix, lengths
        column = self.integers(name, 1)
        ids, (offsets,), _ = column
        self.require_ids(name, column, size, fill, "target ids" if fill == IGNORED else "ids")
        return pad(ids, offsets, fill, padded_width(offsets, multiple)), np.diff(offsets)

    def require_ids(self, name: str, column: Ragged, size: int, allowed: int, noun: str = "ids") -> None:
        """Raise unless each value is from 0 to under `size`, or is the one negative number that is `allowed`."""
        ids = column.values
        self.refuse(name, column, (ids >= size) | ((ids < 0) & (ids != allowed)), f"is not among the {size} {noun}")

    def refuse(self, name: str, column: Ragged, bad: np.ndarray, why: str) -> None:
        """Raise for the first value of `column` that is marked in `bad`, if there is one."""
        if bad.any():
            at = int(bad.argmax())
            raise self.error(column.row_of(at), name, f"{column.values[at]} {why}")

    def error(self, row: int, name: str, problem: str) -> InputError:
        """Return an error that names the column, and the row by its place in the dataset if that is known."""
        source = self._rows[row]
        where = f"{source.index} of the dataset" if isinstance(source, Row) else f"{row} of the batch"
        return InputError(f"Row {where}, column {name!r}: {problem}.")


def as_mapping(example: Any, label_column: str = "y") -> Any:
    """Return a row from a mapping, from PyTorch Geometric's Data, or from OGB's pair of a graph and its label."""
    if isinstance(example, tuple) and len(example) == 2 and isinstance(example[0], Mapping):
        # OGB writes None for features that none of a dataset's graphs has.
        graph = {name: value for name, value in example[0].items() if value is not None}
        return graph | {label_column: example[1]}
    return example.to_dict() if hasattr(example, "to_dict") else example


def _class_names(view: DatasetView, name: str) -> list[str] | None:
    feature = view.features.get(name)
    return getattr(feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature), "names", None)


def _named(value: Any, names: list[str] | None) -> Any:
    if names is not None and isinstance(value, list):
        return [_named(each, names) for each in value]
    return names[value] if names is not None and isinstance(value, int) and 0 <= value < len(names) else value


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value := plain(value), list | tuple) else [None]


def _is_numeric(values: list[Any]) -> bool:
    try:
        from_rows(values)
    except (TypeError, OverflowError, pa.ArrowException):
        return False
    return True
