"""DataCollatorForInflection: lemmas, features and forms to padded batches."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError
from hf_batching.core.padding import IGNORED, check_multiple, pad, padded_width
from hf_batching.core.ragged import Ragged, from_rows
from hf_batching.core.rows import Rows


@dataclass(eq=False)
class DataCollatorForInflection:
    """Pads raw rows (`lemma`, `features`, `form`) or tokenized ones (`input_ids`, `labels`) into a Batch.

    Labels are padded with -100. An empty form is unknown, and a batch with no form has no labels. Given the
    `model`, it adds `decoder_input_ids`, without which label smoothing goes wrong.

    >>> from hf_batching import VocabFileTokenizer
    >>> rows = [{"lemma": "see", "form": "saw", "features": "V;PST"},
    ...         {"lemma": "go", "form": "goes", "features": "V;3;SG"}]
    >>> DataCollatorForInflection(VocabFileTokenizer.from_dataset(rows))(rows).labels.tolist()
    [[4, 8, 9, 2, -100], [6, 7, 5, 4, 2]]
    """

    tokenizer: Any = field(repr=False)
    _: KW_ONLY
    pad_to_multiple_of: int | None = None
    model: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_multiple(self.pad_to_multiple_of)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        rows = Rows(examples)
        columns = self._tokenized(rows) if "input_ids" in rows else self._raw(rows)
        tensors = {}
        for name, (values, (offsets,), _) in columns.items():
            ids = torch.from_numpy(pad(values, offsets, 0, padded_width(offsets, self.pad_to_multiple_of)))
            real = ids != self.tokenizer.pad_token_id  # The rows may have come padded.
            if name == "labels":
                real &= ids != IGNORED
                real &= (real & (ids != self.tokenizer.eos_token_id)).any(1, keepdim=True)  # An empty form is unknown.
                if real.any():
                    tensors[name] = ids.masked_fill(~real, IGNORED)
            else:
                tensors[name] = ids
            if name == "input_ids":
                tensors["attention_mask"] = real.long()
        if self.model is not None and "labels" in tensors:
            tensors["decoder_input_ids"] = self._shifted(tensors["labels"])
        return Batch(tensors)

    def _shifted(self, labels: torch.Tensor) -> torch.Tensor:
        if hasattr(self.model, "prepare_decoder_input_ids_from_labels"):
            return self.model.prepare_decoder_input_ids_from_labels(labels=labels)
        start = getattr(getattr(self.model, "config", None), "decoder_start_token_id", None)
        if start is None:
            raise InputError("The model's config has no decoder_start_token_id. Set it to tokenizer.bos_token_id.")
        shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        return shifted.masked_fill(shifted == IGNORED, self.tokenizer.pad_token_id)

    def _tokenized(self, rows: Rows) -> dict[str, Ragged]:
        columns = {name: rows.integers(name, 1) for name in ("input_ids", "token_type_ids", "labels") if name in rows}
        sides = [("input_ids", "source", len(self.tokenizer)), ("labels", "target", self.tokenizer.target_vocab_size)]
        for name, side, size in sides:
            if name in columns:
                ids = columns[name].values
                outside = ((ids < 0) | (ids >= size)) & ((ids != IGNORED) | (name != "labels"))
                rows.refuse(name, columns[name], outside, f"is not among the {size} {side} ids")
        return columns

    def _raw(self, rows: Rows) -> dict[str, Ragged]:
        lemmas = rows.typed("lemma", str, "a string")
        features = rows.typed("features", str | list | None, "a string or a list") if "features" in rows else None
        forms = [form or "" for form in rows.typed("form", str | None, "a string")] if "form" in rows else None
        encoded = self.tokenizer(lemmas, features, forms, return_attention_mask=False)
        return {name: from_rows(ids) for name, ids in encoded.items()}
