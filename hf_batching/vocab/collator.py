"""This module defines DataCollatorForInflection, which turns lemmas, features and forms into padded batches."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.encoded_dataset import (
    SETTINGS,
    VOCABULARIES,
    Encoded,
    as_length,
    encode_dataset,
    require_meanings,
)
from hf_batching.core.models import add_decoder_inputs, require_vocabularies
from hf_batching.core.padding import IGNORED, check_multiple, pad, padded_width
from hf_batching.core.ragged import from_rows, lengths_of
from hf_batching.core.rows import Rows
from hf_batching.core.view import AnyRows
from hf_batching.errors import InputError
from hf_batching.kernels.jit import Longs2, OutLongs2, kernel, load_kernels_before_fork
from hf_batching.vocab.tokenization_vocab_file import VocabFileTokenizer, refuse_misnamed_features

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from transformers import PreTrainedModel

_Padded = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]  # These are source ids, token types and labels.


@dataclass(eq=False)
class DataCollatorForInflection:
    """This collator pads raw rows (`lemma`, `features`, `form`) or tokenized ones (`input_ids`, `labels`).

    Labels are padded with -100. An empty form is unknown, and a batch with no form has no labels.

    Args:
        tokenizer: A VocabFileTokenizer.
        pad_to_multiple_of: A number to whose multiple the widths are rounded up, or None.
        model: The model. With it the batch has `decoder_input_ids`, without which label smoothing goes wrong.

    >>> from hf_batching import VocabFileTokenizer
    >>> rows = [{"lemma": "see", "form": "saw", "features": "V;PST"},
    ...         {"lemma": "go", "form": "goes", "features": "V;3;SG"}]
    >>> DataCollatorForInflection(VocabFileTokenizer.from_dataset(rows))(rows).labels.tolist()
    [[4, 8, 9, 2, -100], [6, 7, 5, 4, 2]]
    """

    tokenizer: VocabFileTokenizer = field(repr=False)
    _: KW_ONLY
    pad_to_multiple_of: int | None = None
    model: "PreTrainedModel | None" = field(default=None, repr=False)

    def __post_init__(self) -> None:
        load_kernels_before_fork()
        check_multiple(self.pad_to_multiple_of)
        require_vocabularies(
            self.model, len(self.tokenizer), self.tokenizer.target_vocab_size, self.tokenizer.eos_token_id
        )
        self._pad, self._end = self.tokenizer.pad_token_id, self.tokenizer.eos_token_id

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """Collate raw, tokenized or encoded rows.

        Args:
            examples: The rows of one batch, as mappings or from a DatasetView.

        Returns:
            A Batch of int64 tensors. `input_ids`, `attention_mask` and any `token_type_ids` have the shape [rows,
            source width], and `labels` and `decoder_input_ids` [rows, target width].
        """
        rows = Rows(examples)
        require_meanings(rows, self._meanings)
        ids, types, labels = self._tokenized(rows) if "input_ids" in rows else self._raw(rows)
        tensors = {
            "input_ids": torch.from_numpy(ids),
            "attention_mask": torch.from_numpy(_attention_mask(ids, self._pad)),
        }
        if types is not None:
            tensors["token_type_ids"] = torch.from_numpy(types)
        if labels is None or not _blank_unknown(labels, self._pad, self._end):
            return Batch(tensors)
        tensors["labels"] = torch.from_numpy(labels)
        return Batch(tensors) if self.model is None else add_decoder_inputs(Batch(tensors), self.model, self._pad)

    @overload
    def encode(self, dataset: "DatasetDict | dict[str, AnyRows]") -> "DatasetDict": ...
    @overload
    def encode(self, dataset: AnyRows) -> "Dataset": ...
    def encode(self, dataset: "AnyRows | DatasetDict | dict[str, AnyRows]") -> "Dataset | DatasetDict":
        """Tokenize the rows once, so that this collator then only pads.

        Args:
            dataset: A Dataset, a DatasetView, a list of rows, or a dict of splits.

        Returns:
            A Dataset in memory, or a DatasetDict, with `input_ids`, `labels` and `length` in place of lemmas, features
            and forms. `length` is that of the source or the target, whichever is longer.
        """
        return encode_dataset(dataset, self._with_lengths, ("lemma", "features", "form"), self._meanings)

    def _meanings(self) -> dict[str, Any]:
        targets = self.tokenizer.convert_target_ids_to_tokens(list(range(self.tokenizer.target_vocab_size)))
        separators = [getattr(self.tokenizer, f"{side}_separator") for side in ("source", "feature", "target")]
        return {
            VOCABULARIES: {"input_ids": sorted(self.tokenizer.get_vocab().items()), "labels": targets},
            SETTINGS: {"input_ids": separators[:2], "labels": separators[2]},
        }

    def _tokenized(self, rows: Rows) -> _Padded:
        sources, targets, multiple = len(self.tokenizer), self.tokenizer.target_vocab_size, self.pad_to_multiple_of or 1
        rows.refuse_model_inputs()
        ids = rows.padded("input_ids", self._pad, sources, multiple)[0]
        labels = "label" if "labels" not in rows and "label" in rows and rows.holds_integers("label", 1) else "labels"
        if "attention_mask" in rows:  # The batch's mask goes by the ids.
            ids[rows.padded("attention_mask", 0, 2, multiple)[0] == 0] = self._pad
        return (
            ids,
            rows.padded("token_type_ids", 0, 2, multiple)[0] if "token_type_ids" in rows else None,
            rows.padded(labels, IGNORED, targets, multiple)[0] if labels in rows else None,
        )

    def _raw(self, rows: Rows) -> _Padded:
        padded = {
            name: pad(values, offsets, self._pad, padded_width(offsets, self.pad_to_multiple_of))
            for name, (values, (offsets,), _) in self._encoded(rows).items()
        }
        return padded["input_ids"], padded.get("token_type_ids"), padded.get("labels")

    def _encoded(self, rows: Rows) -> Encoded:
        rows.require("lemma", "rename the source's column to 'lemma'")
        lemmas = rows.typed("lemma", str, "a string")
        if "features" not in rows:
            try:
                refuse_misnamed_features({name: rows.first(name) for name in rows.names})
            except ValueError as error:
                raise InputError(str(error)) from None
        features = rows.typed("features", str | list | None, "a string or a list") if "features" in rows else None
        forms = [form or "" for form in rows.typed("form", str | None, "a string")] if "form" in rows else None
        encoded = self.tokenizer(lemmas, features, forms, return_attention_mask=False)
        return {name: from_rows(ids) for name, ids in encoded.items()}

    def _with_lengths(self, rows: Rows) -> Encoded:
        columns = self._encoded(rows)
        return columns | as_length(np.max(list(map(lengths_of, columns.values())), axis=0))


@kernel
def _attention_mask(ids: Longs2, padding: int) -> np.ndarray:
    """Return the attention mask. It goes by the ids, since the rows may have come padded."""
    mask = np.empty(ids.shape, np.int64)
    for row in range(len(ids)):
        for at in range(ids.shape[1]):
            mask[row, at] = ids[row, at] != padding
    return mask


@kernel
def _blank_unknown(labels: OutLongs2, padding: int, end: int) -> bool:
    """Put -100 in place of padding, and of all of an empty form, which is unknown. Return whether any is known."""
    any_known = False
    for row in range(len(labels)):
        is_known = False
        for label in labels[row]:
            is_known |= label != padding and label != end and label != IGNORED
        for at in range(labels.shape[1]):
            if not is_known or labels[row, at] == padding:
                labels[row, at] = IGNORED
        any_known |= is_known
    return any_known
