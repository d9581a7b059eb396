"""DataCollatorForFields and DataCollatorForTagging."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import snapshot_download

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError, RowError
from hf_batching.core.padding import IGNORED
from hf_batching.core.rows import Rows
from hf_batching.fields.pooling import word_starts
from hf_batching.fields.saving import FILE, TOKENIZERS, load_fields, save_fields
from hf_batching.fields.tags import TagsField
from hf_batching.fields.text import TextField
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.words import WordsField


@dataclass(eq=False)
class DataCollatorForFields:
    """Turns each column that has a field into one entry of a Batch, and leaves the other columns out.

    A field is any callable from a column's list of values to a tensor or a Batch. It is a target if it has
    `is_target = True`.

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
        for column, each in self.fields.items():
            counts = []
            if isinstance(each, TagsField) and each.words is not None:
                counts.append(_apply(getattr(self.fields.get(each.words), "count_words", _count), rows, each.words))
            outputs[column] = _apply(each, rows, column, *counts)
        targets = [column for column, each in self.fields.items() if getattr(each, "is_target", False)]
        return Batch(outputs, target_fields=targets, batch_size=len(rows))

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


def _apply(function: Callable[..., Any], rows: Rows, column: str, *more: Any) -> Any:
    try:
        return function(rows.values(column), *more)
    except RowError as error:
        raise rows.error(error.row, column, error.problem) from None


def _may_cut(each: Any) -> bool:
    return bool(each.max_length if isinstance(each, WordsField) else isinstance(each, TextField) and each.fix_length)


def _count(values: Sequence[Any]) -> tuple[list[int], list[int]]:
    counts = [len(as_list(row, value, split_at_spaces, object)) for row, value in enumerate(values)]
    return counts, counts


@dataclass(eq=False)
class DataCollatorForTagging:
    """Words and their tags to the flat Batch that AutoModelForTokenClassification takes.

    Each tag stands on its word's first piece, and -100 elsewhere. With `tags_column=None` there are no labels.

    >>> collate = DataCollatorForTagging(tokenizer, ["ADJ", "NOUN"])
    >>> collate([{"words": ["unbelievable", "cats"], "tags": ["ADJ", "NOUN"]}]).labels.tolist()
    [[-100, 0, -100, -100, 1, -100]]
    """

    tokenizer: Any = field(repr=False)
    tags: Sequence[str]
    _: KW_ONLY
    words_column: str = "words"
    tags_column: str | None = "tags"
    max_length: int | None = None

    def __post_init__(self) -> None:
        fields: dict[str, Any] = {self.words_column: WordsField(self.tokenizer, max_length=self.max_length)}
        if self.tags_column is not None:
            fields[self.tags_column] = TagsField(self.tags, words=self.words_column)
        self._collate = DataCollatorForFields(fields)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        words, tags = self._collate(examples).unpack()
        batch = Batch({name: words[name] for name in ("input_ids", "attention_mask")})
        if tags is not None:
            starts, real = word_starts(words)
            batch.labels = torch.full_like(words.input_ids, IGNORED)
            batch.labels[real.nonzero()[:, 0], starts[real]] = tags[real]
        return batch
