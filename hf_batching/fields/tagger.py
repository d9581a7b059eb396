"""This module runs a trained token classifier over rows of words, and returns their tags."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from datasets import Dataset

from hf_batching.core.batch import Batch
from hf_batching.core.models import config_of, evaluating, most_tokens
from hf_batching.core.rows import Rows
from hf_batching.core.view import AnyRows, DatasetView, require_indexed_rows
from hf_batching.errors import InputError
from hf_batching.fields.tagging import DataCollatorForTagging
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.windows import ROW, split_windows

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_PIECES_AT_A_TIME = 2048


def tag(model: "PreTrainedModel", collator: DataCollatorForTagging, rows: AnyRows) -> list[list[str]]:
    """Predict a tag for each word, in batches on the model's device. A long row is cut into overlapping windows.

    Args:
        model: A token classifier. It runs in evaluation mode, and is left in the mode that it had.
        collator: The model's DataCollatorForTagging. Its `max_length`, if it has one, is the size of the windows.
        rows: A Dataset, a DatasetView or a list of rows, with the collator's column of words. Any tags are ignored.

    Returns:
        A list of tags for each row, in the rows' order.

    >>> from transformers import BertConfig, BertForTokenClassification
    >>> model = BertForTokenClassification(BertConfig(vocab_size=len(tokenizer), hidden_size=12, num_hidden_layers=1))
    >>> [len(tags) for tags in tag(model, DataCollatorForTagging(tokenizer, ["O", "B-LOC"]), [{"words": ["hi"] * 900}])]
    [900]
    """
    _require_same_tags(model, collator.id2label)
    words = Dataset.from_dict({collator.words_column: _words(rows, collator.words_column)})
    if not len(words):
        return []
    size = min(most_tokens(model, collator.tokenizer), collator.max_length or np.iinfo(np.int32).max)
    names: dict[str, Any] = {"words_column": collator.words_column, "tags_column": None}
    windows = DatasetView(collator.encode(split_windows(words, collator.tokenizer, max_length=size, **names)))
    lengths, found = np.array(windows.dataset["length"][:]), [None] * len(windows)
    waiting, device = np.argsort(-lengths, kind="stable"), next(model.parameters()).device
    with evaluating(model):
        while len(waiting):
            own, waiting = np.split(waiting, [max(_PIECES_AT_A_TIME // max(lengths[waiting[0]], 1), 1)])
            best = _best_tags(model, collator(windows.__getitems__(own.tolist())).to(device), len(collator.tags))
            for window, ids in zip(own, best, strict=True):
                found[window] = ids
    return collator.decode(found, windows)


def _best_tags(model: "PreTrainedModel", batch: Batch, tags: int) -> np.ndarray:
    """Return the id of each piece's best tag, as int64 [rows, pieces]."""
    output = model(**batch)
    logits = output["logits"] if isinstance(output, Mapping) else output[0] if isinstance(output, tuple) else output
    if logits.shape != (due := (*batch.input_ids.shape, tags)):
        raise InputError(
            f"The model's logits have the shape {tuple(logits.shape)}, but rows, pieces and tags are {due}."
        )
    if logits[batch.attention_mask.bool()].isnan().any():
        raise InputError("The model's logits are NaN. Its training has diverged, or it overflows in half precision.")
    return logits.argmax(-1).cpu().numpy()


def _words(rows: AnyRows, column: str) -> list[list[str]]:
    require_indexed_rows(rows, "tag")
    if not len(rows):
        return []
    rows = DatasetView(rows) if isinstance(rows, Dataset) else rows
    read = Rows([rows[at] for at in range(len(rows))], may_be_pruned=False)
    if ROW in read:
        raise InputError("These rows are windows. tag cuts its own, so give it the original rows.")
    read.require(
        column, "give the rows before they are encoded, and their words' column as the collator's words_column"
    )
    return [as_list(row, value, split_at_spaces) for row, value in enumerate(read.values(column))]


def _require_same_tags(model: "PreTrainedModel", ours: dict[int, str]) -> None:
    """Refuse a collator that gives one of the model's tags another id."""
    theirs = getattr(config_of(model), "id2label", None) or {}
    if moved := [name for index, name in theirs.items() if name in ours.values() and ours.get(int(index)) != name]:
        raise InputError(f"The collator has another id for {moved[0]!r} than the model. Give it model.config.id2label.")
