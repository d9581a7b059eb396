"""DataCollatorForTagging: words and tags to a token classifier's batch, and its logits back to tags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError
from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import plain
from hf_batching.core.rows import Rows
from hf_batching.fields.collator import DataCollatorForFields, apply
from hf_batching.fields.pooling import word_starts
from hf_batching.fields.tags import TagsField
from hf_batching.fields.windows import CONTEXT, NUMBERS, ROW, TOTAL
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
        labels = getattr(predictions, "label_ids", None)
        decoded: dict[int, list[Any]] = {}
        for at, (starts, row, total, numbers) in enumerate(self._windows(dataset)):
            labelled = np.flatnonzero(labels[at] != IGNORED).tolist() if isinstance(labels, np.ndarray) else []
            if max(starts, default=0) >= len(ids[at]) or not set(labelled) <= set(starts):
                raise InputError(
                    f"The predictions don't fit row {at}. They must be of this dataset and in its order, which "
                    "train_sampling_strategy='group_by_length' changes."
                )
            tags = decoded.setdefault(row, [None] * total)
            for number, index in zip(numbers, ids[at][starts].tolist(), strict=True):
                if number == CONTEXT:
                    continue
                if len(tags) != total or tags[number] is not None:
                    raise InputError(f"Two rows are the original row {row}. Join datasets before splitting windows.")
                tags[number] = self.tags[index]
        for row in (row for row, tags in decoded.items() if None in tags):
            raise InputError(f"Some windows of the original row {row} are missing.")
        return [tags for _, tags in sorted(decoded.items())]

    def _tag_ids(self, predictions: Any, rows: int) -> list[np.ndarray]:
        """For each row, the best tag at each piece."""
        predictions = predictions[0] if isinstance(predictions, tuple) else predictions  # Hidden states may follow.
        # Under `eval_do_concat_batches=False` there is one array for each batch.
        in_batches = isinstance(predictions, list) and all(np.ndim(each) == 3 for each in predictions)
        ids: list[np.ndarray] = []
        for batch in predictions if in_batches else [predictions]:
            found = batch.detach().cpu().float().numpy() if isinstance(batch, torch.Tensor) else np.asarray(batch)
            if found.ndim == 2:
                ids += list(found.astype(np.int64))
            elif found.ndim == 3 and found.shape[2] == len(self.tags):
                ids += list(found.argmax(2))
        if len(ids) != rows:
            raise InputError(f"Expected logits for {rows} rows and {len(self.tags)} tags, not the shape {found.shape}.")
        return ids

    def _windows(self, dataset: Any) -> Iterator[tuple[list[int], int, int, Sequence[int]]]:
        """For each row: where its words start, its original row, how many words that has, and its words' numbers."""
        field = self._collate.fields[self.words_column]
        assert isinstance(field, WordsField)
        for first in range(0, len(dataset), _ROWS_AT_A_TIME):
            chunk = [dataset[at] for at in range(first, min(first + _ROWS_AT_A_TIME, len(dataset)))]
            rows = Rows(chunk)
            counts, kept = apply(field.count_words, rows, self.words_column)
            starts = word_starts(apply(field, rows, self.words_column))[0].tolist()
            for at, (row, count) in enumerate(zip(chunk, counts, strict=True)):
                if kept[at] != count:
                    problem = f"max_length cut it to {kept[at]} of its {count} words. To tag all, use split_windows"
                    raise rows.error(at, self.words_column, problem)
                if ROW in row:
                    yield starts[at][:count], int(row[ROW]), int(row[TOTAL]), plain(row[NUMBERS])
                else:
                    yield starts[at][:count], first + at, count, range(count)
