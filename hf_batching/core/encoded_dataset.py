"""This module encodes a dataset once, so that in every epoch its collator only pads."""

import hashlib
import json
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hf_batching.core.description import read_description, to_description
from hf_batching.core.ragged import Ragged, to_arrow
from hf_batching.core.rows import Rows
from hf_batching.core.view import AnyRows, DatasetView
from hf_batching.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

LENGTH = "length"

Encoded = dict[str, Ragged]

# An encoded dataset's description holds, for each column of ids, a hash of what decides their meaning. Columns from a
# vocabulary of their own stand under the first key, and columns from a fast tokenizer under the second. The third
# has the settings by which the text was cut.
VOCABULARIES, TOKENIZERS, SETTINGS = "hf_batching_ids", "hf_batching_tokenizers", "hf_batching_settings"
Meanings = Callable[[], dict[str, dict[str, Any]]]  # It gives what is hashed, by key and by column.

_ROWS_AT_A_TIME = 4096


def encode_dataset(
    dataset: "AnyRows | Mapping[str, AnyRows]",
    encode: Callable[[Rows], Encoded],
    read: Collection[str],
    meanings: Meanings,
) -> "Dataset | DatasetDict":
    """Return a Dataset in memory, with the columns that `encode` gives in place of those that it has `read`."""
    from datasets import Dataset, DatasetDict

    if isinstance(dataset, Mapping) and all(isinstance(split, Dataset | DatasetView) for split in dataset.values()):
        return DatasetDict({name: encode_dataset(split, encode, read, meanings) for name, split in dataset.items()})
    if not isinstance(dataset, Dataset | DatasetView | list):
        raise TypeError(
            f"encode takes a Dataset, its splits or a list of rows, not a {type(dataset).__name__}. Columns become a "
            "Dataset by Dataset.from_dict or from_pandas. Give a stream's raw rows to the collator."
        )
    view = DatasetView(Dataset.from_list(dataset) if isinstance(dataset, list) else dataset)
    if view.dataset.format["type"] == "custom":  # The columns that stay must be the transform's too.
        view = DatasetView(Dataset.from_list(list(view.dataset)))
    if not len(view):
        raise InputError("The dataset has no rows to encode.")
    require_meanings(Rows([view[0]]), meanings)
    slices = (range(at, min(at + _ROWS_AT_A_TIME, len(view))) for at in range(0, len(view), _ROWS_AT_A_TIME))
    tables = [_table(encode(Rows(view.__getitems__(rows)))) for rows in slices]
    new = pa.concat_tables(tables, promote_options="permissive")
    is_taken = LENGTH in new.column_names and LENGTH in view.column_names
    if is_taken and whole_table(view.dataset, [LENGTH])[LENGTH].to_pylist() != new[LENGTH].to_pylist():
        raise InputError(f"encode adds the column {LENGTH!r}, and the rows have another by that name. Rename theirs.")
    kept = [name for name in view.column_names if name not in (*read, *new.column_names)]
    encoded = with_columns(
        view.dataset, whole_table(view.dataset, kept), dict(zip(new.column_names, new.columns, strict=True))
    )
    encoded.info.description = to_description(_digests(meanings, new.column_names))
    return encoded


def require_meanings(rows: Rows, meanings: Meanings) -> None:
    """Refuse ids that were encoded under another vocabulary. Only a view tells, and each is checked once."""
    view = rows.view
    if view is None or view.checked_for == meanings:
        return
    stored = read_description(view.dataset)
    for key, digests in _digests(meanings, view.column_names).items() if stored else ():
        for name, digest in digests.items():
            if any(each.get(key, {}).get(name, digest) != digest for each in stored):
                raise InputError(
                    f"The column {name!r} was encoded with another vocabulary or other settings than this collator's, "
                    "so its ids mean something else. Encode the original rows with this collator."
                )
    view.checked_for = meanings


def _digests(meanings: Meanings, names: list[str]) -> dict[str, dict[str, str]]:
    return {
        key: {name: _digest(meaning) for name, meaning in columns.items() if name in names}
        for key, columns in meanings().items()
    }


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning, default=str).encode()).hexdigest()[:16]


def _table(columns: Encoded) -> pa.Table:
    narrow = {
        name: ids.values.astype(np.int32) if ids.offsets and ids.values.dtype.kind == "i" else ids.values
        for name, ids in columns.items()
    }
    return pa.table({name: to_arrow(narrow[name], *ids.offsets) for name, ids in columns.items()})


def whole_table(dataset: "Dataset", names: list[str]) -> dict[str, pa.ChunkedArray]:
    """Return some columns, in the order of the dataset's rows."""
    table = dataset.select_columns(names).with_format("arrow")[:] if names else None
    return {name: table[name] for name in names}  # type: ignore[index]


def with_columns(dataset: "Dataset", kept: dict[str, pa.ChunkedArray], new: dict[str, pa.Array]) -> "Dataset":
    """Return a Dataset of the `kept` columns, with the features that they have in `dataset`, and the `new` ones."""
    from datasets import Dataset, DatasetInfo, Features

    table = pa.table(kept | new)
    features = Features.from_arrow_schema(table.schema)
    features.update({name: dataset.features[name] for name in kept})
    # Hashing the rows, or what made them, would take longer than making them.
    return Dataset(table, DatasetInfo(features=features), dataset.split, fingerprint=uuid.uuid4().hex[:16])


def as_length(lengths: np.ndarray) -> Encoded:
    """Return the rows' lengths, of shape [rows], as the int32 column that a budget reads."""
    return {LENGTH: Ragged(lengths.astype(np.int32), ())}
