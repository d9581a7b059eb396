"""DataCollatorForTagging: words and tags to a token classifier's batch, and its logits back to tags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError
from hf_batching.core.padding import IGNORED
from hf_batching.core.rows import Rows
from hf_batching.fields.collator import DataCollatorForFields, apply
from hf_batching.fields.pooling import word_starts
from hf_batching.fields.tags import TagsField
from hf_batching.fields.windows import CONTEXT, NUMBERS, ROW
from hf_batching.fields.words import WordsField

_ROWS_AT_A_TIME = 256


@dataclass(eq=False)
class DataCollatorForTagging:
    """Words and their tags to the flat Batch that AutoModelForTokenClassification takes.

    Each tag stands on its word's first piece, and -100 elsewhere. Rows with no tags give no labels.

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

    def decode(self, predictions: Any, dataset: Any) -> list[list[str]]:
        """One tag for each word of each original row, from what `Trainer.predict(dataset)` gave, or its logits.

        If `dataset` is from `split_windows`, each word's tag is that of the window in which it has the most context.
        """
        ids = self._tag_ids(getattr(predictions, "predictions", predictions), len(dataset))
        decoded: dict[int, dict[int, str]] = {}
        for at, (starts, row, numbers) in enumerate(self._words(dataset)):
            if starts and starts[-1] >= ids.shape[1]:
                raise InputError(f"Row {at} has more pieces than the predictions. Are they of another dataset?")
            tags = zip(numbers or range(len(starts)), ids[at, starts].tolist(), strict=True)
            found = {number: self.tags[index] for number, index in tags if number != CONTEXT}
            decoded.setdefault(at if row is None else row, {}).update(found)
        for row, found in decoded.items():
            if len(found) != max(found, default=-1) + 1:
                raise InputError(f"Some windows of the original row {row} are missing.")
        return [[found[number] for number in range(len(found))] for _, found in sorted(decoded.items())]

    def _tag_ids(self, predictions: Any, rows: int) -> np.ndarray:
        predictions = predictions[0] if isinstance(predictions, tuple) else predictions  # Hidden states may follow.
        found = (
            predictions.detach().cpu().float().numpy()
            if isinstance(predictions, torch.Tensor)
            else np.asarray(predictions)
        )
        are_logits = found.ndim == 3 and found.shape[2] == len(self.tags)
        if len(found) != rows or not (are_logits or found.ndim == 2):
            raise InputError(f"Expected logits for {rows} rows and {len(self.tags)} tags, not the shape {found.shape}.")
        return found.argmax(2) if are_logits else found.astype(np.int64)

    def _words(self, dataset: Any) -> Iterator[tuple[list[int], int | None, list[int] | None]]:
        """For each row: where its words start and, for a window, its original row and its words' numbers."""
        field, examples = self._collate.fields[self.words_column], (dataset[at] for at in range(len(dataset)))
        assert isinstance(field, WordsField)
        while chunk := list(islice(examples, _ROWS_AT_A_TIME)):
            rows = Rows(chunk)
            counts, kept = apply(field.count_words, rows, self.words_column)
            if counts != kept:
                row = next(row for row in range(len(rows)) if counts[row] != kept[row])
                problem = f"max_length cut it to {kept[row]} of its {counts[row]} words. To tag all, use split_windows"
                raise rows.error(row, self.words_column, problem)
            starts, _ = word_starts(apply(field, rows, self.words_column))
            windows = [
                rows.typed(name, int | list, "numbers") if ROW in rows else [None] * len(rows)
                for name in (ROW, NUMBERS)
            ]
            yield from zip(
                (row[:count] for row, count in zip(starts.tolist(), counts, strict=True)), *windows, strict=True
            )
