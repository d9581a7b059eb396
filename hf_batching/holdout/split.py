"""Holding documents out.

Each document draws a *lot* from a hash of its text, so copies fall on one side and order changes nothing. Those with a
lot under the share are *drawn* for validation, and stay there unless they have a twin in training: see twins.py.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

from hf_batching.corpus.chunks import Chunks, chosen, in_turn
from hf_batching.corpus.columns import find_column, is_text, text_chunks
from hf_batching.corpus.tables import features_of, selected, tables_of
from hf_batching.errors import InputError
from hf_batching.holdout.near_duplicates import Hits, Index, Sample
from hf_batching.holdout.sides import SIDES, note_of, noted_settings, salt_of, side_settings
from hf_batching.holdout.text_hashes import NEVER, lots_of


def hold_out(documents: Any, share: float = 0.01, *, text_column: str = "text", group_column: str | None = None) -> Any:
    """Split a Dataset or a stream of documents into "train" and "validation", which gets about `share` of them.

    Copies stay on one side, and so do documents with one value in `group_column`, such as a patient's. A document
    with a near copy in training goes there too, except in a stream, which can't look ahead.

    >>> documents = Dataset.from_dict({"text": [f"Document {number}." for number in range(100)]})
    >>> hold_out(documents, 0.1).num_rows
    {'train': 87, 'validation': 13}
    """
    require_share(share)
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        raise InputError(f"These documents have the splits {list(documents)} already. Pass one of them.")
    schema = features_of(documents).arrow_schema
    if "input_ids" in schema.names and text_column not in schema.names:
        raise InputError("hold_out goes by the text. Call it on the documents, before they are tokenized or built.")
    text = schema.field(find_column(schema.names, text_column, "The dataset"))
    if group_column is not None and group_column not in schema.names:
        raise InputError(f"The dataset has no column {group_column!r} to group by. The columns are {schema.names}.")
    deciding = text if group_column is None else schema.field(group_column)
    draw = partial(_lots, are_groups=group_column is not None, salt=salt_of(noted_settings(documents)))
    lots = draw(tables_of(documents, pa.schema([deciding])))
    if isinstance(documents, IterableDataset):
        require_both_sides(lots, share)
        keep = partial(documents.with_format(None).filter, input_columns=deciding.name, batched=True)
        sides = {side: keep(partial(_is_on, side, share, deciding, draw)) for side in SIDES}
        name, moved = _name((share, group_column, noted_settings(documents))), 0
    else:
        sides, name, moved = _divide(documents, text, np.concatenate(list(lots)), share)
    for side, own in sides.items():
        note = note_of(side_settings(side, share, name, moved))
        own.info.description = "\n\n".join(filter(None, [own.info.description, note]))
    return IterableDatasetDict(sides) if isinstance(documents, IterableDataset) else DatasetDict(sides)


def _lots(tables: Iterable[pa.Table], are_groups: bool, salt: int) -> Iterator[np.ndarray]:
    """Of each row of tables with one column."""
    rows = 0
    for table in tables:
        name, column = table.column_names[0], table[0]
        lots = draw_lots(text_chunks(_as_text(column) if are_groups else column, name), salt)
        if are_groups and (lots == NEVER).any():
            raise InputError(f"Row {rows + lots.argmax()}, column {name!r}: the group is missing.")
        rows += len(lots)
        yield lots


def _as_text(groups: pa.ChunkedArray) -> Any:
    kind = groups.type
    if is_text(kind) or pa.types.is_integer(kind):
        return groups.cast(pa.large_string())
    return pa.array([None if group is None else str(group) for group in groups.to_pylist()], pa.large_string())


def _is_on(side: str, share: float, column: pa.Field, draw: Any, values: list[Any]) -> list[bool]:
    [lots] = draw([pa.table([values], pa.schema([column]))])
    return ((lots < share) == (side == "validation")).tolist()


def _divide(documents: Dataset, text: pa.Field, lots: np.ndarray, share: float) -> tuple[dict[str, Any], str, int]:
    """The sides, the hold-out's name, and how many documents moved."""
    require_both_sides([lots], share)
    is_drawn = lots < share
    drawn = np.flatnonzero(is_drawn)

    def chunks_of(dataset: Dataset) -> Iterator[Chunks]:
        return (text_chunks(table[0], text.name) for table in tables_of(dataset, pa.schema([text])))

    def scan_drawn(which: np.ndarray) -> list[Hits]:
        return [index.scan(chunks_of(selected(documents, drawn[which])))]

    own_lots = in_turn(lots[drawn])
    sample = Sample.join([Sample.of(chunks, own_lots(chunks)) for chunks in chunks_of(selected(documents, drawn))])
    index = Index(sample)
    moved = index.find_moved(sample, [index.scan(chosen(chunks_of(documents), in_turn(~is_drawn)))], scan_drawn)
    name, is_drawn[drawn[moved]] = name_hold_out(sample, moved), False
    rows = np.flatnonzero(~is_drawn), np.flatnonzero(is_drawn)
    return {side: selected(documents, own) for side, own in zip(SIDES, rows, strict=True)}, name, int(moved.sum())


def name_hold_out(sample: Sample, moved: np.ndarray) -> str:
    """A hash of the documents that are held out. It refuses a hold-out that has none left."""
    if moved.all():
        raise InputError(
            f"Each of the {len(moved):,} documents drawn for validation has a near copy in training, or is in a group "
            "with some that have. Remove the copies, or hold out a larger share. To let near copies stay where they "
            "are drawn, give hold_out documents.to_iterable_dataset()."
        )
    return _name(np.sort(sample.lots[~moved]).tolist())


def _name(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def require_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, such as 0.01, not {share!r}.")


def draw_lots(chunks: Chunks, salt: int) -> np.ndarray:
    """A number from 0 to 1 for each document that opens in `chunks`, from the text of its first part."""
    return lots_of(chunks.plain_texts(), salt)[chunks.opens]


def require_both_sides(lots: Iterable[np.ndarray], share: float) -> None:
    """It reads only as far as it takes to find a document for each side."""
    least, greatest = math.inf, -math.inf
    for drawn in lots:
        drawn = drawn[drawn != NEVER]
        least, greatest = drawn.min(initial=least), drawn.max(initial=greatest)
        if least < share <= greatest:
            return
    if not least < greatest:
        raise InputError(
            "Holding out needs two different documents or more. For one long text, set a boundary, such as 'line'."
        )
    for digits in range(2, 17):  # Each bound is rounded inward, to as few digits as keep it between the two.
        low, high = math.floor(least * 10**digits + 1) / 10**digits, math.floor(greatest * 10**digits) / 10**digits
        if low <= high and least * 10**digits >= 10:
            break
    if share <= least:
        raise InputError(f"A share of {share} holds out no document. The smallest share that would do is {low}.")
    raise InputError(f"A share of {share} leaves no document to train on. Shares from {low} to {high} would do.")
