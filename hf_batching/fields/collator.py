"""DataCollatorForFields: any columns to a Batch."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from huggingface_hub import snapshot_download

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError, RowError
from hf_batching.core.padding import IGNORED
from hf_batching.core.rows import Rows
from hf_batching.fields.label import LabelField
from hf_batching.fields.saving import FILE, TOKENIZERS, load_fields, save_fields
from hf_batching.fields.tags import TagsField
from hf_batching.fields.text import TextField
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.words import WordsField


@dataclass(eq=False)
class DataCollatorForFields:
    """Turns each column that has a field into one entry of a Batch, and leaves the other columns out.

    A field is any callable from a column's list of values to a tensor or a Batch. It is a target if it has
    `is_target = True`, and rows that lack a target's column give a batch without it.

    >>> from hf_batching import LabelField, TextField
    >>> collate = DataCollatorForFields({"text": TextField().build_vocab(["a b"]), "score": LabelField()})
    >>> collate([{"text": "b a", "score": 0.5, "id": 7}]).unpack()
    (tensor([[3, 2]]), tensor([0.5000]))
    """

    fields: Mapping[str, Callable[..., Any]]

    def __post_init__(self) -> None:
        self.fields = dict(self.fields)
        cut = [column for column, each in self.fields.items() if _may_cut(each)]
        for column, each in self.fields.items():
            if not callable(each) or isinstance(each, type):
                raise InputError(f"The field for {column!r} must be a callable such as TextField(), not {each!r}.")
            if cut and isinstance(each, TagsField) and each.words is None:
                raise InputError(
                    f"The field for {cut[0]!r} may cut it, so the TagsField for {column!r} must name the column whose "
                    f"words it tags, as in words={cut[0]!r}."
                )

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        rows, outputs = Rows(examples), {}
        # Rows to predict on have no targets. But a batch needs something, so then a missing column is an error.
        present = {
            column: each for column, each in self.fields.items() if column in rows or not _is_optional(column, each)
        }
        for column, each in (present or self.fields).items():
            outputs.update(self._entries(rows, column, each))
        targets = [column for column, each in present.items() if getattr(each, "is_target", False)]
        time_first = [column for column, each in present.items() if not getattr(each, "batch_first", True)]
        if "input_ids" in time_first and "attention_mask" in outputs.keys() - self.fields:
            time_first.append("attention_mask")
        return Batch(outputs, target_fields=targets, time_first=time_first, batch_size=len(rows))

    def _entries(self, rows: Rows, column: str, each: Any) -> dict[str, Any]:
        if isinstance(each, TextField) and column in ("input_ids", "labels"):
            return self._under_hugging_faces_name(rows, column, each)
        if isinstance(each, WordsField) and each.pair is not None:
            return {column: apply(each, rows, column, _second_texts(rows, each.pair))}
        if isinstance(each, TagsField):
            counts = None if each.words is None else self._count_words(rows, each.words)
            return {column: apply(lambda values: each(_named(rows, column, values), counts), rows, column)}
        if isinstance(each, LabelField) and each.vocab:
            return {column: apply(lambda values: each(_named(rows, column, values)), rows, column)}
        return {column: apply(each, rows, column)}

    def _under_hugging_faces_name(self, rows: Rows, column: str, field: TextField) -> dict[str, Any]:
        """Its models pass over labels of -100, and attend to padding unless there is a mask."""
        ids, lengths = apply(field.encode, rows, column, IGNORED)
        entries: dict[str, Any] = {column: ids}
        if column == "input_ids":
            entries[column] = ids.masked_fill(ids == IGNORED, field.pad_id)
            if "attention_mask" not in self.fields:
                entries["attention_mask"] = (ids != IGNORED).long()
        if field.include_lengths:
            entries[column] = entries[column], lengths
        return entries

    def _count_words(self, rows: Rows, column: str) -> tuple[list[int], list[int]]:
        """How many words each row has in `column`, and how many of them the field that encodes it keeps."""
        for first, each in self.fields.items():
            if isinstance(each, WordsField) and each.pair is not None:
                is_second = column == each.pair and column not in self.fields
                if column == first or is_second:
                    count = partial(each.count_words, text=1 if is_second else 0)
                    return apply(count, rows, first, _second_texts(rows, each.pair))
        return apply(getattr(self.fields.get(column), "count_words", _count), rows, column)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write fields.json and each WordsField's tokenizer. The folder may be a model's."""
        save_fields(self.fields, Path(folder))

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Self:
        """Load from a folder or the Hub. `custom` gives, by column, each field or `tokenize` of your own."""
        if not os.path.isdir(name):
            if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
                raise FileNotFoundError(f"{name}: no such folder.")
            name = snapshot_download(os.fspath(name), allow_patterns=[FILE, f"{TOKENIZERS}/*"])
        return cls(load_fields(Path(name), custom or {}))


def apply(function: Callable[..., Any], rows: Rows, column: str, *more: Any) -> Any:
    try:
        return function(rows.values(column), *more)
    except RowError as error:
        raise rows.error(error.row, column, error.problem) from None


def _is_optional(column: str, field: Any) -> bool:
    return column == "labels" or getattr(field, "is_target", False)


def _second_texts(rows: Rows, column: str) -> list[Any]:
    apply(_count, rows, column)  # So that a bad value is reported under its own column.
    return rows.values(column)


def _named(rows: Rows, column: str, values: list[Any]) -> list[Any]:
    """The ids of a ClassLabel column as their names, since its order need not be the field's."""

    def named(value: Any, names: list[str] | None) -> Any:
        if names is not None and isinstance(value, list):
            return [named(each, names) for each in value]
        return names[value] if names is not None and isinstance(value, int) and 0 <= value < len(names) else value

    return list(map(named, values, rows.class_names(column)))


def _may_cut(each: Any) -> bool:
    return bool(each.max_length if isinstance(each, WordsField) else isinstance(each, TextField) and each.fix_length)


def _count(values: Sequence[Any]) -> tuple[list[int], list[int]]:
    counts = [len(as_list(row, value, split_at_spaces, object)) for row, value in enumerate(values)]
    return counts, counts
