"""This module defines DataCollatorForFields, which turns any columns into a Batch."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np
from huggingface_hub import snapshot_download

from hf_batching.core.batch import Batch
from hf_batching.core.encoded_dataset import (
    LENGTH,
    SETTINGS,
    TOKENIZERS,
    VOCABULARIES,
    Encoded,
    as_length,
    encode_dataset,
    require_meanings,
)
from hf_batching.core.models import add_decoder_inputs, require_vocabularies
from hf_batching.core.padding import IGNORED, attention_mask, pad
from hf_batching.core.ragged import Ragged, from_rows, lengths_of
from hf_batching.core.rows import Rows
from hf_batching.core.view import AnyRows
from hf_batching.errors import InputError
from hf_batching.fields.columns import ENCODED, ColumnReader
from hf_batching.fields.label import LabelField
from hf_batching.fields.saving import FILE, TOKENIZER_FOLDER, load_fields, save_fields
from hf_batching.fields.tags import TagsField
from hf_batching.fields.text import TextField
from hf_batching.fields.words import WordsField
from hf_batching.io.whole_files import staged_for
from hf_batching.kernels.jit import load_kernels_before_fork

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from transformers import PreTrainedModel

_KINDS: dict[Any, type] = {kind.__call__: kind for kind in (TextField, WordsField, TagsField, LabelField)}
_VOCABULARY_NAMES: dict[Any, str] = {TextField: "vocab", TagsField: "tags", LabelField: "vocab"}
# These decide the ids that `encode` stores. The other settings only shape a batch.
_SETTINGS: dict[Any, list[str]] = {
    TextField: ["tokenize", "lower", "init_token", "eos_token", "fix_length"],
    WordsField: ["max_length", "pair", "split_markers"],
    TagsField: ["words", "gaps"],
    LabelField: ["dtype"],
}


@dataclass(eq=False)
class DataCollatorForFields:
    """This collator turns each column that has a field into one entry of a Batch, and ignores the others.

    A field is any callable from a column's list of values to a tensor or a Batch. It is a target if it has `is_target =
    True`, and rows that lack a target's column give a batch without it.

    Args:
        fields: The field of each column, by the column's name.
        model: A sequence-to-sequence model. With it a batch that has `labels` also has `decoder_input_ids`, without
            which label smoothing fails. It isn't saved.

    >>> from hf_batching import LabelField, TextField
    >>> collate = DataCollatorForFields({"text": TextField().build_vocab(["a b"]), "score": LabelField()})
    >>> collate([{"text": "b a", "score": 0.5, "id": 7}]).unpack()
    (tensor([[3, 2]]), tensor([0.5000]))
    """

    fields: Mapping[str, Callable[..., Any]]
    _: KW_ONLY
    model: "PreTrainedModel | None" = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        load_kernels_before_fork()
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
        if self.model is not None:
            source, target = (self.fields.get(name) for name in ("input_ids", "labels"))
            if (
                not isinstance(target, TextField)
                or not (target.eos_token and target.batch_first)
                or target.include_lengths
            ):
                raise InputError(
                    "With model=, the target's column must be called 'labels', and the source's 'input_ids'. The "
                    "target needs a TextField that has an eos_token, is batch first, and gives no lengths."
                )
            end = target.vocab.get(target.eos_token)
            require_vocabularies(self.model, len(getattr(source, "vocab", ())), len(target.vocab), end)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """Collate raw rows, or rows from `encode`.

        Args:
            examples: The rows of one batch, as mappings or from a DatasetView.

        Returns:
            A Batch with each field's result under its column's name. A TextField for `input_ids` adds `attention_mask`.
        """
        reader, outputs = ColumnReader(Rows(examples), self.fields), {}
        require_meanings(reader.rows, self._meanings)
        present = self._present(reader.rows)
        for column, each in present.items():
            outputs.update(self._entries(reader, column, each))
        targets = [column for column, each in present.items() if getattr(each, "is_target", False)]
        time_first = [column for column, each in present.items() if not getattr(each, "batch_first", True)]
        if "input_ids" in time_first and "attention_mask" in outputs.keys() - self.fields:
            time_first.append("attention_mask")
        pad_ids = {column: _pad_id(column, each) for column, each in present.items() if isinstance(each, TextField)}
        batch = Batch(
            outputs, target_fields=targets, time_first=time_first, pad_ids=pad_ids, batch_size=len(reader.rows)
        )
        if self.model is None or "labels" not in present:
            return batch
        return add_decoder_inputs(batch, self.model, present["labels"].pad_id)

    @overload
    def encode(self, dataset: "DatasetDict | dict[str, AnyRows]") -> "DatasetDict": ...
    @overload
    def encode(self, dataset: AnyRows) -> "Dataset": ...
    def encode(self, dataset: "AnyRows | DatasetDict | dict[str, AnyRows]") -> "Dataset | DatasetDict":
        """Turn the fields' columns into ids once, so that this collator then only pads.

        A field of your own keeps its column as it is.

        Args:
            dataset: A Dataset, a DatasetView, a list of rows, or a dict of splits.

        Returns:
            A Dataset in memory, or a DatasetDict. Its new column `length` is the number of ids in the row's longest
            text.
        """
        return encode_dataset(dataset, self._encoded, (), self._meanings)

    def _meanings(self) -> dict[str, Any]:
        fields = [(column, each, _kind(each)) for column, each in self.fields.items()]
        return {
            VOCABULARIES: {
                column: getattr(each, _VOCABULARY_NAMES[kind])
                for column, each, kind in fields
                if kind in _VOCABULARY_NAMES
            },
            SETTINGS: {
                column: [_setting(getattr(each, name)) for name in _SETTINGS[kind]]
                for column, each, kind in fields
                if kind
            },
            TOKENIZERS: {
                column: cast(WordsField, each)._identity for column, each, kind in fields if kind is WordsField
            },
        }

    def _present(self, rows: Rows) -> Mapping[str, Any]:
        """Return the fields whose columns the rows have. Rows to predict on lack targets, but inputs are required."""
        present = {column: each for column, each in self.fields.items() if column in rows}
        for column, each in self.fields.items():
            is_target = column == "labels" or getattr(each, "is_target", False)
            if column not in present and not (is_target and present):  # A batch needs at least one column.
                target = ", or is_target=True if the model predicts it" * (
                    isinstance(each, TextField) and not is_target
                )
                rows.require(column, f"give its field the column's name in `fields`{target}")
        return present

    def _entries(self, reader: ColumnReader, column: str, each: Any) -> dict[str, Any]:
        kind = _kind(each)
        if kind is TextField:
            return self._text_entries(reader, column, each)
        if kind is WordsField:
            return {column: each.pad(reader.words(column, each))}
        if kind is TagsField:
            return {column: each.pad(reader.tags(column, each))}
        values = reader.labels(column, each) if isinstance(each, LabelField) else reader.rows.values(column)
        return {column: reader.apply(column, each, values)}

    def _text_entries(self, reader: ColumnReader, column: str, field: TextField) -> dict[str, Any]:
        """Pad the column, and give `input_ids` a mask, as Hugging Face's models expect."""
        fill = _pad_id(column, field)
        if reader.rows.holds_integers(column, 1):
            padded, counts = reader.rows.padded(column, fill, len(field.vocab))
        else:
            flat, (offsets,), _ = reader.text(column, field)
            padded, counts = pad(flat, offsets, fill), np.diff(offsets)
        ids, lengths = reader.apply(column, field.tensors, padded, counts, fill)
        entries = {column: (ids, lengths) if field.include_lengths else ids}
        if column == "input_ids" and "attention_mask" not in self.fields:
            entries["attention_mask"], _ = field.tensors(attention_mask(counts, padded.shape[1]), counts, 0)
        return entries

    def _encoded(self, rows: Rows) -> Encoded:
        reader, columns, lengths = ColumnReader(rows, self.fields), {}, []
        for column, each in self._present(rows).items():
            kind = _kind(each)
            if kind is TextField:
                columns[column] = reader.text(column, each)
                lengths.append(lengths_of(columns[column]))
            elif kind is WordsField:
                if each.pair in self.fields:
                    raise InputError(
                        f"The column {each.pair!r} has two fields, and can hold the ids of only one. Copy it."
                    )
                texts = reader.words(column, each)
                columns.update(zip((column, each.pair), texts, strict=False))
                lengths.append(sum(map(lengths_of, texts)) + each.layout.specials)
            elif kind is TagsField:
                ids = reader.tags(column, each)
                columns[column] = ids if each.has_names else ids._replace(values=each.integer_tags(ids.values))
            elif kind is LabelField:
                columns[column] = _encoded_labels(reader, column, each)
        if not lengths and any(map(_needs_names, self.fields.values())):
            columns[ENCODED] = Ragged(np.ones(len(rows), np.int32), ())
        return columns | (as_length(np.max(lengths, axis=0)) if lengths and LENGTH not in self.fields else {})

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write fields.json and each WordsField's tokenizer.

        Args:
            folder: The folder to write to, which is made if necessary. It may be a model's.
        """
        with staged_for(folder) as scratch:
            save_fields(self.fields, scratch)

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, custom: Mapping[str, Callable[..., object]] | None = None
    ) -> Self:
        """Load what `save_pretrained` wrote.

        Args:
            name: A folder, or a repository on the Hub.
            custom: Each field or `tokenize` function of your own, by column, since no code is saved.

        Returns:
            A collator with the saved fields and vocabularies.
        """
        if not os.path.isdir(name):
            if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
                raise FileNotFoundError(f"{name}: no such folder.")
            name = snapshot_download(os.fspath(name), allow_patterns=[FILE, f"{TOKENIZER_FOLDER}/*"])
        return cls(load_fields(Path(name), custom or {}))


def _kind(field: object) -> type | None:
    """Return the class of ours that a field is, or None if its `__call__` is the user's own."""
    return _KINDS.get(type(field).__call__)


def _setting(value: object) -> object:
    """Return a setting as it is hashed. Nothing tells one function of the user's from another."""
    return "custom" if callable(value) and value not in (str.split, list) else value


def _pad_id(column: str, field: TextField) -> int:
    """Hugging Face's models expect `labels` to be padded with -100."""
    return IGNORED if column == "labels" else field.pad_id


def _encoded_labels(reader: ColumnReader, column: str, field: LabelField) -> Ragged:
    labels = reader.apply(column, field, reader.labels(column, field))
    are_floats = labels.is_floating_point() or (
        field.takes_ids and labels.dim() > 1
    )  # As integers, they'd pass for ids.
    labels = (labels.double() if are_floats else labels.long()).numpy()
    if labels.ndim > 1:
        return from_rows(list(labels))
    if field.numbers_integers:  # An id would be taken for a class, so the class itself is stored.
        classes = {index: int(label) for label, index in field.vocab.items()}
        labels = np.array([classes.get(index, index) for index in labels.tolist()], np.int64)
    return Ragged(labels, ())


def _needs_names(each: object) -> bool:
    return not each.takes_ids if isinstance(each, TagsField) else isinstance(each, LabelField) and each.needs_names


def _may_cut(each: object) -> bool:
    return bool(each.max_length if isinstance(each, WordsField) else isinstance(each, TextField) and each.fix_length)
