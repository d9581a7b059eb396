"""This module reads the ids of a batch's columns, whether those are still text or were encoded before."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import Ragged, plain
from hf_batching.core.rows import Rows
from hf_batching.errors import RowError
from hf_batching.fields.label import LabelField
from hf_batching.fields.tags import TagsField
from hf_batching.fields.text import TextField
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.windows import CONTEXT, NUMBERS
from hf_batching.fields.words import WordsField

# Where a collator has no text whose ids would show it, `encode` marks its rows with this column.
ENCODED = "is_encoded"


class ColumnReader:
    """This reader tokenizes each column of a batch once, though a TagsField asks for its number of words too."""

    def __init__(self, rows: Rows, fields: Mapping[str, Any]) -> None:
        self.rows, self.fields = rows, fields
        self._counts: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._words: dict[str, list[Ragged]] = {}

    def apply(self, column: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, and add the column and the dataset's row to its error about a row."""
        try:
            return function(*arguments)
        except RowError as error:
            raise self.rows.error(error.row, column, error.problem) from None

    def text(self, column: str, field: TextField) -> Ragged:
        counts = None
        if self.rows.holds_integers(column, 1):
            ids = self._checked(column, 1, len(field.vocab))
        else:
            ids, counts = self.apply(column, field.ids, self.rows.values(column))
        kept = np.diff(ids.offsets[0]) - field.specials
        self._counts[column] = kept if counts is None else counts, kept
        return ids

    def words(self, column: str, field: WordsField) -> list[Ragged]:
        """Return the pieces of the column, and of its pair if it has one, by row and by word."""
        if column not in self._words:
            names = [column] if field.pair is None else [column, field.pair]
            self.rows.require(names[-1], "give the second text's column as pair" if field.pair else "")
            if any(self.rows.holds_integers(name, 2) for name in names):
                texts = [self._checked(name, 2, len(field.tokenizer)) for name in names]
                found = [(pieces, np.diff(pieces.offsets[0])) for pieces in texts]
            else:
                for second in names[1:]:  # This reports a bad value under its own column.
                    self._count(second)
                found = self.apply(column, field.ids, *map(self.rows.values, names))
            for name, (pieces, counts) in zip(names, found, strict=True):
                if name == column or name not in self.fields:
                    self._counts[name] = counts, np.diff(pieces.offsets[0])
            self._words[column] = [pieces for pieces, _ in found]
        return self._words[column]

    def tags(self, column: str, field: TagsField) -> Ragged:
        counts = None
        if field.words is not None:
            self.rows.require(field.words, "give the tagged column as the TagsField's words")
            counts = self.counts(field.words)
        takes_ids = field.has_names and (field.takes_ids or self._is_encoded())
        if takes_ids and self.rows.holds_integers(column, 1) and self.rows.class_names(column) is None:
            ids = self._checked(column, 1, len(field.tags), IGNORED)
        else:
            ids = self.apply(column, field.ids, self.rows.named(column))
        if NUMBERS in self.rows and not field.gaps:  # A word that lies in two windows is trained on in one.
            numbers = self.rows.integers(NUMBERS, 1)
            if np.array_equal(numbers.offsets[0], ids.offsets[0]):
                ids = ids._replace(values=np.where(numbers.values == CONTEXT, IGNORED, ids.values))
        return self.apply(column, field.fitted, ids, counts)

    def labels(self, column: str, field: LabelField) -> list[Any]:
        """Return the values that a LabelField takes. A ClassLabel's ids are read by name, if the field knows names."""
        names = self.rows.class_names(column) or []
        by_name = field.vocab and (not field.numbers_integers or any(name in field.vocab for name in names))
        if field.needs_names and not names and not self._is_encoded():
            self._refuse_ids(column)
        return self.rows.named(column) if by_name else self.rows.values(column)

    def _refuse_ids(self, column: str) -> None:
        for row, value in enumerate(map(plain, self.rows.values(column))):
            if any(type(each) is int and each != IGNORED for each in (value if isinstance(value, list) else [value])):
                raise self.rows.error(
                    row,
                    column,
                    f"the label {value} has no name, and the field's classes say nothing of the rows' ids. If it is a "
                    "class's name, give it as a string. For a ClassLabel column, use the collator's encode or a "
                    "DatasetView, which read its names. If the ids are the model's already, give build_vocab "
                    "ClassLabel(names=...)",
                )

    def counts(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Return how many words each row has in `column`, and how many its field keeps, both as int64 [rows]."""
        if column not in self._counts:
            for first, each in self.fields.items():
                if isinstance(each, WordsField) and column in (first, each.pair):
                    self.words(first, each)
                elif isinstance(each, TextField) and column == first:
                    self.text(first, each)
        return self._counts.get(column) or (self._count(column),) * 2

    def _is_encoded(self) -> bool:
        """Return whether the rows are from `encode`, which leaves ids in place of each text."""
        return ENCODED in self.rows or any(
            self.rows.holds_integers(column, 1 if isinstance(each, TextField) else 2)
            for column, each in self.fields.items()
            if isinstance(each, TextField | WordsField) and column in self.rows
        )

    def _count(self, column: str) -> np.ndarray:
        def count(values: list[Any]) -> list[int]:
            return [len(as_list(row, value, split_at_spaces, object)) for row, value in enumerate(values)]

        return np.array(self.apply(column, count, self.rows.values(column)), np.int64)

    def _checked(self, column: str, depth: int, size: int, allowed: int = 0) -> Ragged:
        ids = self.rows.ragged(column)
        if not len(ids.values):  # Plain rows that are all empty don't show their depth.
            ids = Ragged(ids.values.astype(np.int64), (*ids.offsets, np.zeros(1, np.int64))[:depth])
        ids = self.rows.integers(column, depth, ids)
        self.rows.require_ids(column, ids, size, allowed)
        return ids
