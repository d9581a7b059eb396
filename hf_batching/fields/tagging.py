"""This module turns words and tags into a token classifier's batch, and its logits back into tags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from hf_batching.core.batch import Batch
from hf_batching.core.encoded_dataset import (
    TOKENIZERS,
    VOCABULARIES,
    Encoded,
    as_length,
    encode_dataset,
    require_meanings,
)
from hf_batching.core.padding import IGNORED, attention_mask, pad
from hf_batching.core.ragged import Ragged, ranges
from hf_batching.core.rows import MOST_TOKEN_TYPES, Rows
from hf_batching.core.view import AnyRows, DatasetView
from hf_batching.fields.columns import ColumnReader
from hf_batching.fields.predictions import Predictions, TaggerOutput, join_windows, window_of
from hf_batching.fields.tags import TagNames, TagsField, in_order
from hf_batching.fields.words import WordsField
from hf_batching.kernels.jit import load_kernels_before_fork

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

# These columns tell `decode` each word's first piece, and how many words were dropped.
STARTS, CUT = "word_starts", "words_cut"

_ROWS_AT_A_TIME = 1024


@dataclass(eq=False)
class DataCollatorForTagging:
    """This collator turns words and their tags into the flat Batch that AutoModelForTokenClassification takes.

    Each tag is on its word's first piece, and -100 elsewhere. Rows with no tags give no labels.

    Args:
        tokenizer: The model's fast tokenizer.
        tags: The tags as a list in the order of their ids, a model's `label2id` or `id2label`, or a dataset's
            ClassLabel. With a mapping, the rows need tag names, or a ClassLabel column in `encode` or a DatasetView.
        words_column: The column of words, as lists or as strings separated by spaces.
        tags_column: The column with a tag or its id for each word, or None for batches without labels.
        max_length: The maximum number of pieces in a row. The words past it are dropped. Without it, a row that
            exceeds the tokenizer's `model_max_length` is an error.

    >>> collate = DataCollatorForTagging(tokenizer, ["ADJ", "NOUN"])
    >>> collate([{"words": ["unbelievable", "cats"], "tags": ["ADJ", "NOUN"]}]).labels.tolist()
    [[-100, 0, -100, -100, 1, -100]]
    """

    tokenizer: PreTrainedTokenizerBase = field(repr=False)
    tags: TagNames
    _: KW_ONLY
    words_column: str = "words"
    tags_column: str | None = "tags"
    max_length: int | None = None

    def __post_init__(self) -> None:
        load_kernels_before_fork()
        self._words = WordsField(self.tokenizer, max_length=self.max_length)
        self._tags = TagsField(self.tags, words=self.words_column)
        fields: dict[Any, Any] = {self.words_column: self._words, self.tags_column: self._tags}
        self._fields = {column: each for column, each in fields.items() if column is not None}
        self.tags = self._names = in_order(self.tags)
        self._size, self._pad = len(self.tokenizer), self.tokenizer.pad_token_id

    @property
    def id2label(self) -> dict[int, str]:
        """Return the tags by id, for a model's config."""
        return dict(enumerate(self._names))

    @property
    def label2id(self) -> dict[str, int]:
        """Return the ids by tag, for a model's config."""
        return {tag: index for index, tag in enumerate(self._names)}

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """Collate raw rows, or rows from `encode`.

        Args:
            examples: The rows of one batch, as mappings or from a DatasetView.

        Returns:
            A Batch of `input_ids`, `attention_mask` and, if the rows have tags, `labels`. Each is int64 [rows, pieces].
        """
        rows = Rows(examples)
        require_meanings(rows, self._meanings)
        if self._is_encoded(rows):
            arrays = self._padded(rows)
        else:
            columns = self._encoded(rows)
            flat, (offsets,), _ = columns["input_ids"]
            ids = pad(flat, offsets, self._pad)
            arrays = {"input_ids": ids, "attention_mask": attention_mask(np.diff(offsets), ids.shape[1])}
            if "labels" in columns:
                arrays["labels"] = pad(columns["labels"].values, offsets, IGNORED)
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()})

    def _padded(self, rows: Rows) -> dict[str, np.ndarray]:
        """Pad rows of ids, whether from `encode` or tokenized for transformers' own collator."""
        if STARTS not in rows:  # The other columns of our own are by word, and are the user's business.
            rows.refuse_model_inputs()
        ids, lengths = rows.padded("input_ids", self._pad, self._size)
        arrays = {"input_ids": ids, "attention_mask": attention_mask(lengths, ids.shape[1])}
        others = {"attention_mask": (0, 2), "token_type_ids": (0, MOST_TOKEN_TYPES)}
        if self.tags_column is not None:
            others["labels" if "labels" in rows or STARTS in rows else "label"] = IGNORED, len(self.tags)
        for name in filter(rows.__contains__, others):
            arrays["labels" if name == "label" else name], counts = rows.padded(name, *others[name])
            if counts.tobytes() != lengths.tobytes():
                raise rows.error(int((counts != lengths).argmax()), name, "its length is not that of 'input_ids'")
        return arrays

    @overload
    def encode(self, dataset: "DatasetDict | dict[str, AnyRows]") -> "DatasetDict": ...
    @overload
    def encode(self, dataset: AnyRows) -> "Dataset": ...
    def encode(self, dataset: "AnyRows | DatasetDict | dict[str, AnyRows]") -> "Dataset | DatasetDict":
        """Tokenize the words once, so that this collator then only pads.

        Args:
            dataset: A Dataset, a DatasetView, a list of rows, or a dict of splits.

        Returns:
            A Dataset in memory, or a DatasetDict, with `input_ids`, `labels` and `length` in place of the words and the
            tags. Two more columns, `word_starts` and `words_cut`, serve `decode`.
        """
        replaced = [*self._fields, "labels", "attention_mask", "token_type_ids"]  # Any others' pieces are not ours.
        return encode_dataset(dataset, self._encoded, replaced, self._meanings)

    def _meanings(self) -> dict[str, Any]:
        return {
            VOCABULARIES: {"labels": self.tags},
            TOKENIZERS: {"input_ids": (self._words._identity, self.max_length)},
        }

    def _is_encoded(self, rows: Rows) -> bool:
        return "input_ids" in rows and self.words_column not in rows

    def _encoded(self, rows: Rows) -> Encoded:
        if self._is_encoded(rows):
            names = ["input_ids", STARTS, *["labels"] * ("labels" in rows)]
            return {name: rows.integers(name, 1) for name in names} | {CUT: rows.integers(CUT, 0)}
        rows.require(self.words_column, "give the words' column as words_column")
        reader = ColumnReader(rows, self._fields)
        [words], (counts, kept) = reader.words(self.words_column, self._words), reader.counts(self.words_column)
        ids, offsets, starts, firsts = self._words.layout.lay_out([words])
        places = starts[ranges(firsts[1::3], kept)]
        columns = {"input_ids": Ragged(ids, (offsets,))}
        if self.tags_column is not None and self.tags_column in rows:
            columns["labels"] = Ragged(np.full(len(ids), IGNORED), (offsets,))
            columns["labels"].values[places] = reader.tags(self.tags_column, self._tags).values
        columns[STARTS] = Ragged(places - offsets[:-1].repeat(kept), words.offsets[:1])
        columns[CUT] = Ragged(counts - kept, ())
        return columns | as_length(np.diff(offsets))

    def decode(self, predictions: TaggerOutput, dataset: AnyRows) -> list[list[str]]:
        """Turn a model's predictions into one tag for each word.

        Args:
            predictions: What `Trainer.predict(dataset)` gave, or its logits of shape [rows, pieces, tags], or their
                argmax, or a list of each row's logits of shape [pieces, tags]. They must be in the dataset's order.
            dataset: The rows that were predicted, raw or encoded. If they are from `split_windows`, each word's tag is
                that of the window in which it has the most context.

        Returns:
            A list of tags for each original row.
        """
        found, windows = Predictions(predictions, len(dataset), len(self.tags)), []
        for first, rows in _slices(dataset):
            require_meanings(rows, self._meanings)
            columns = self._encoded(rows)
            [offsets] = columns["input_ids"].offsets
            starts, (bounds,), _ = columns[STARTS]
            for at, window in enumerate(window_of(rows, first, np.diff(bounds))):
                own = starts[bounds[at] : bounds[at + 1]]
                if cut := columns[CUT].values[at]:
                    problem = (
                        f"max_length cut it to {len(own)} of its {len(own) + cut} words. To tag all, use split_windows"
                    )
                    raise rows.error(at, self.words_column, problem)
                best = found.best(first + at, own, offsets[at + 1] - offsets[at])
                windows.append((window, [self._names[index] for index in best]))
        return join_windows(windows)


def _slices(dataset: AnyRows) -> Iterator[tuple[int, Rows]]:
    """Yield a dataset's rows a slice at a time, each slice with the number of its first row."""
    from datasets import Dataset

    dataset = DatasetView(dataset) if isinstance(dataset, Dataset) else dataset
    for first in range(0, len(dataset), _ROWS_AT_A_TIME):
        end = min(first + _ROWS_AT_A_TIME, len(dataset))
        yield first, Rows([dataset[at] for at in range(first, end)], may_be_pruned=False)
