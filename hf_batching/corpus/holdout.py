"""Holding documents out by a hash of their content, so that copies fall on one side and order changes nothing."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import DatasetDict, IterableDataset, IterableDatasetDict

from hf_batching.core.errors import InputError
from hf_batching.corpus.columns import find_column, text_parts
from hf_batching.corpus.folding import NEVER, lots_of
from hf_batching.corpus.parts import Parts
from hf_batching.corpus.tables import features_of, selected, tables_of
from hf_batching.corpus.texts import Texts

SIDES = ("train", "validation")


def hold_out(documents: Any, share: float = 0.01, *, text_column: str = "text") -> Any:
    """Split a Dataset or a stream of documents into "train" and "validation", which gets about `share` of them.

    >>> from datasets import Dataset
    >>> documents = Dataset.from_dict({"text": [f"Document {number}." for number in range(100)]})
    >>> hold_out(documents, 0.1).num_rows
    {'train': 85, 'validation': 15}
    """
    require_share(share)
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        raise InputError(f"These documents have the splits {list(documents)} already. Pass one of them.")
    schema = features_of(documents).arrow_schema
    if "input_ids" in schema.names and text_column not in schema.names:
        raise InputError("hold_out goes by the text. Call it on the documents, before they are tokenized or built.")
    column = schema.field(find_column(schema.names, text_column, "The dataset"))
    tables = (text_parts(table.column(0), column.name) for table in tables_of(documents, pa.schema([column])))
    if isinstance(documents, IterableDataset):
        require_both_sides(map(draw_lots, tables), share)
        keep = partial(documents.with_format(None).filter, input_columns=column.name, batched=True)
        return IterableDatasetDict({name: keep(partial(_kept, Side(name, share), column)) for name in SIDES})
    lots = np.concatenate(list(map(draw_lots, tables)))
    require_both_sides([lots], share)
    return DatasetDict({name: selected(documents, np.flatnonzero(Side(name, share).holds(lots))) for name in SIDES})


def require_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, such as 0.01, not {share!r}.")


def draw_lots(parts: Parts) -> np.ndarray:
    """A number from 0 to 1 for each document that opens in `parts`, from the text of its first part."""
    return lots_of(Texts.of(parts.content))[parts.opens]


@dataclass(frozen=True)
class Side:
    name: str
    share: float

    def holds(self, lots: np.ndarray) -> np.ndarray:
        return lots < self.share if self.name == "validation" else lots >= self.share

    def filter(self, tables: Iterable[Parts]) -> Iterator[Parts]:
        """The parts of this side's documents."""
        before = False  # Whether the document that goes on from the table before is held.
        for parts in tables:
            kept = np.append(before, self.holds(draw_lots(parts)))[np.cumsum(parts.opens)]
            before = bool(kept[-1])
            if kept.any():
                yield parts.filter(kept)


def _kept(side: Side, column: pa.Field, documents: list[Any]) -> list[bool]:
    return side.holds(draw_lots(text_parts(pa.array(documents, column.type), column.name))).tolist()


def require_both_sides(lots: Iterable[np.ndarray], share: float) -> None:
    """It reads only as far as it takes to find a document for each side."""
    least, greatest = math.inf, -math.inf
    for drawn in lots:
        drawn = drawn[drawn != NEVER]
        least, greatest = drawn.min(initial=least), drawn.max(initial=greatest)
        if least < share <= greatest:
            return
    if not least < greatest:
        raise InputError("Holding out needs two different documents or more. For one long text, set a boundary.")
    for digits in range(2, 17):  # Each bound is rounded inward, to as few digits as keep it between the two.
        low, high = math.floor(least * 10**digits + 1) / 10**digits, math.floor(greatest * 10**digits) / 10**digits
        if low <= high and least * 10**digits >= 10:
            break
    if share <= least:
        raise InputError(f"A share of {share} holds out no document. The smallest share that would do is {low}.")
    raise InputError(f"A share of {share} leaves no document to train on. Shares from {low} to {high} would do.")
