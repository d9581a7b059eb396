"""This module holds `hold_out`, which splits a Dataset or a stream of documents for training and validation."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

from hf_batching.corpus.chunks import Chunks, in_turn
from hf_batching.corpus.columns import find_column, is_text, text_chunks
from hf_batching.corpus.tables import features_of, selected, tables_of
from hf_batching.errors import InputError, require_integer
from hf_batching.holdout.draw import SPLITS, document_hashes, require_fair_draw, require_share
from hf_batching.holdout.near_duplicates import Hits, Index, Sample
from hf_batching.holdout.text_hashes import EMPTY

_LOGGER = logging.getLogger(__name__)
_JUDGED_IN_A_STREAM = 2000  # A stream's draw is judged by this many documents, since it may have no end.


class HoldOut(NamedTuple):
    documents: DatasetDict | IterableDatasetDict  # It has the documents of each split, by name.
    moved: int = 0  # This many were drawn, and went to training.
    left_out: int = 0  # This many near duplicates are in neither split.


@overload
def hold_out(
    documents: Dataset, share: float = ..., *, text_column: str = ..., group_column: str | None = ..., seed: int = ...
) -> DatasetDict: ...
@overload
def hold_out(  # type: ignore[overload-cannot-match]  # Our mypy skips datasets, so its classes all look alike.
    documents: IterableDataset,
    share: float = ...,
    *,
    text_column: str = ...,
    group_column: str | None = ...,
    seed: int = ...,
) -> IterableDatasetDict: ...
def hold_out(
    documents: Dataset | IterableDataset,
    share: float = 0.01,
    *,
    text_column: str = "text",
    group_column: str | None = None,
    seed: int = 0,
) -> DatasetDict | IterableDatasetDict:
    """Split documents into "train" and "validation", so that the validation text is unseen in training.

    A hash of each document's text decides, so copies stay in one split. A drawn document with a near duplicate in
    training goes there too or, if it has a group, is left out of both splits, and a warning counts those. The largest
    go back to training while validation has over twice its share of the text. A stream can't look ahead, so it is
    only drawn.

    Args:
        documents: A Dataset or a stream with one document per row, before it is tokenized or built.
        share: Each document's chance of being drawn for validation.
        text_column: The column that holds the documents.
        group_column: A column such as a patient's id. Documents with one value in it stay in one split.
        seed: Another seed gives an independent draw. To divide a split again, give another seed than it came from.

    Returns:
        A DatasetDict, or for a stream an IterableDatasetDict, with all the columns and in the documents' order.

    >>> documents = Dataset.from_dict({"text": [f"Document {number}." for number in range(100)]})
    >>> hold_out(documents, 0.1).num_rows
    {'train': 87, 'validation': 13}
    """
    splits, _, left_out = split_documents(documents, share, text_column, group_column, seed)
    if left_out:
        _LOGGER.warning(f"{left_out:,} held-out documents have a near duplicate in training, and are in neither split.")
    return splits


def split_documents(
    documents: Dataset | IterableDataset,
    share: float,
    text_column: str = "text",
    group_column: str | None = None,
    seed: int = 0,
) -> HoldOut:
    """Do the work of `hold_out`, and count what became of the drawn documents."""
    require_share(share)
    require_integer("seed", seed, 0)
    text, deciding = _columns(documents, text_column, group_column)
    draw = partial(_hash_values, are_groups=group_column is not None, seed=int(seed))
    batches = draw(tables_of(documents, pa.schema([deciding])))
    if isinstance(documents, IterableDataset):
        require_fair_draw(batches, share, _JUDGED_IN_A_STREAM)
        keep = partial(documents.with_format(None).filter, input_columns=deciding.name, batched=True)
        return HoldOut(
            IterableDatasetDict({name: keep(partial(_is_in, name, share, deciding, draw)) for name in SPLITS})
        )
    hash_values = np.concatenate(list(batches))
    require_fair_draw([hash_values], share)
    is_drawn = hash_values < share
    training, drawn = (selected(documents, np.flatnonzero(rows)) for rows in (~is_drawn, is_drawn))
    sample = _sample_of(drawn, text, hash_values[is_drawn])
    index = Index(sample.ngrams)

    def scan_drawn(which: np.ndarray) -> list[Hits]:
        return [index.scan(_chunks_of(selected(drawn, np.flatnonzero(which)), text))]

    hits = index.join([index.scan(_chunks_of(training, text))])
    moved, left_out = index.settle(sample, hits, scan_drawn, share, grouped=group_column is not None)
    numbers = np.flatnonzero(is_drawn)
    rows = np.union1d(np.flatnonzero(~is_drawn), numbers[moved]), numbers[~(moved | left_out)]
    splits = DatasetDict({name: selected(documents, own) for name, own in zip(SPLITS, rows, strict=True)})
    return HoldOut(splits, int(moved.sum()), int(left_out.sum()))


def without_near_duplicates(validation: Dataset, training: Dataset) -> Dataset:
    """Return the `validation` documents that have no near duplicate in `training`. Both are from `read_documents`."""
    own, theirs = (documents.features.arrow_schema.field("text") for documents in (validation, training))
    sample = _sample_of(validation, own, np.zeros(len(validation)))
    index = Index(sample.ngrams)
    hits = index.join([index.scan(_chunks_of(training, theirs))])
    return selected(validation, np.flatnonzero(~index.duplicates(sample, hits, hits.counts)))


def draw_values(documents: Dataset, group_column: str | None = None) -> np.ndarray:
    """Return the value by which each document is drawn. Copies share one, as do the documents of a group."""
    deciding = pa.schema([_columns(documents, "text", group_column)[1]])
    return np.concatenate(list(_hash_values(tables_of(documents, deciding), group_column is not None, seed=0)))


def _columns(
    documents: Dataset | IterableDataset, text_column: str, group_column: str | None
) -> tuple[pa.Field, pa.Field]:
    """Return the column of the text, and the one whose hash decides."""
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        raise InputError(f"These documents have the splits {list(documents)} already. Pass one of them.")
    schema = features_of(documents).arrow_schema
    if "input_ids" in schema.names and text_column not in schema.names:
        raise InputError("hold_out needs the text. Call it on the documents, before they are tokenized or built.")
    text = schema.field(find_column(schema.names, text_column, "The dataset"))
    if group_column is not None and group_column not in schema.names:
        raise InputError(f"The dataset has no column {group_column!r} to group by. The columns are {schema.names}.")
    return text, text if group_column is None else schema.field(group_column)


def _hash_values(tables: Iterable[pa.Table], are_groups: bool, seed: int) -> Iterator[np.ndarray]:
    """Yield the hash values of the rows of each table, which has only the deciding column."""
    rows = 0
    for table in tables:
        name, column = table.column_names[0], table[0]
        hash_values = document_hashes(text_chunks(_as_text(column) if are_groups else column, name), seed, are_groups)
        if are_groups and (hash_values == EMPTY).any():
            raise InputError(f"Row {rows + hash_values.argmax()}, column {name!r}: the group is missing.")
        rows += len(hash_values)
        yield hash_values


def _as_text(groups: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """NaN, which is unequal to itself, is pandas' missing value."""
    kind = groups.type
    if is_text(kind) or pa.types.is_integer(kind):
        return groups.cast(pa.large_string())
    return pa.array(
        [None if group is None or group != group else str(group) for group in groups.to_pylist()], pa.large_string()
    )


def _is_in(
    split: str,
    share: float,
    column: pa.Field,
    draw: Callable[[list[pa.Table]], Iterator[np.ndarray]],
    values: list[Any],
) -> list[bool]:
    [hash_values] = draw([pa.table([values], pa.schema([column]))])
    return ((hash_values < share) == (split == "validation")).tolist()


def _chunks_of(documents: Dataset, text: pa.Field) -> Iterator[Chunks]:
    return (text_chunks(table[0], text.name) for table in tables_of(documents, pa.schema([text])))


def _sample_of(documents: Dataset, text: pa.Field, hash_values: np.ndarray) -> Sample:
    own_values = in_turn(hash_values)
    return Sample.join([Sample.of(chunks, own_values(chunks)) for chunks in _chunks_of(documents, text)])
