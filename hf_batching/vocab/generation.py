"""This module runs a trained model over rows, and returns their forms."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from datasets import Dataset

from hf_batching.core.models import evaluating, require_vocabularies
from hf_batching.core.view import AnyRows, DatasetView, require_indexed_rows
from hf_batching.errors import InputError, RowError
from hf_batching.vocab.collator import DataCollatorForInflection
from hf_batching.vocab.tokenization_vocab_file import VocabFileTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

_ROWS_AT_A_TIME = 64
_MORE_THAN_FORMS = ("return_dict_in_generate", "output_")
_LIMITS = ("max_length", "max_new_tokens", "max_time")
_EXTRA_SYMBOLS = 128  # By default a form may be this much longer than the longest source of its batch.


def inflect(
    model: "PreTrainedModel", tokenizer: VocabFileTokenizer, rows: AnyRows, **generate_options: Any
) -> list[str] | list[list[str]]:
    """Generate each row's form, in batches on the model's device. The model never sees the rows' own forms.

    Args:
        model: A sequence-to-sequence model. It runs in evaluation mode, and is left in the mode that it had.
        tokenizer: The model's VocabFileTokenizer.
        rows: A Dataset, a DatasetView or a list of rows, raw or encoded, with or without forms.
        **generate_options: The options of `model.generate`, such as `num_beams`. Unless they give a length, a form may
            be 128 symbols longer than its source, as far as the model has positions, and a warning names a form that
            reaches that limit. The lengths in the model's generation config are ignored. Options that ask for more than
            forms, or that hold one batch's tensors, are refused.

    Returns:
        One form for each row, in the rows' order. Under `num_return_sequences`, each row has a list of forms.

    >>> from transformers import T5Config, T5ForConditionalGeneration
    >>> from hf_batching import VocabFileTokenizer
    >>> tokenizer = VocabFileTokenizer.from_dataset([{"lemma": "see", "form": "saw"}])
    >>> config = T5Config(vocab_size=8, d_model=8, d_ff=8, num_layers=1, eos_token_id=2, decoder_start_token_id=1)
    >>> len(inflect(T5ForConditionalGeneration(config), tokenizer, [{"lemma": "sew"}], max_new_tokens=5))
    1
    """
    require_indexed_rows(rows, "inflect")
    for name, value in generate_options.items():
        if isinstance(value, torch.Tensor) or (value and name.startswith(_MORE_THAN_FORMS)):
            raise InputError(f"inflect makes its own batches and returns only forms, so it takes no {name}.")
    end = (
        None
        if {"eos_token_id", "decoder_start_token_id", "generation_config"} & generate_options.keys()
        else tokenizer.eos_token_id
    )
    require_vocabularies(model, len(tokenizer), tokenizer.target_vocab_size, end)
    rows = DatasetView(rows) if isinstance(rows, Dataset) else rows
    collate, forms = DataCollatorForInflection(tokenizer), list[Any]()
    limits, cut = _given_limits(generate_options), list[int]()
    has_length = limits["max_length"] or limits["max_new_tokens"]
    with evaluating(model):
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            batch = collate([rows[at] for at in range(first, min(first + _ROWS_AT_A_TIME, len(rows)))])
            width, longest = batch.input_ids.shape[1], int(batch.attention_mask.sum(1).argmax())
            if width > (most := _positions(model.config, "encoder")):
                raise RowError(first + longest, f"its source has {width:,} symbols, and the model takes {most:,}")
            inputs = {name: batch[name].to(model.device) for name in batch.input_fields}
            room = min(width + _EXTRA_SYMBOLS, _positions(model.config, "decoder"))
            options = generate_options | limits | ({} if has_length else {"max_new_tokens": room})
            if allowed := generate_options.get("prefix_allowed_tokens_fn"):
                options["prefix_allowed_tokens_fn"] = partial(_by_row, allowed, first)
            ids = model.generate(**inputs, **options | {"return_dict_in_generate": False})
            found, each = tokenizer.batch_decode(ids, skip_special_tokens=True), len(ids) // batch.batch_size
            if not has_length and ids.shape[1] > room:  # The last id may be an end token that was forced.
                is_open = (ids[:, 1:room] != tokenizer.eos_token_id).all(1)
                cut += (first + is_open.nonzero()[:, 0] // each).tolist()
            forms += found if each == 1 else [found[at : at + each] for at in range(0, len(found), each)]
    if cut:
        warnings.warn(
            f"The model reached the length limit in {len(set(cut)):,} of {len(rows):,} rows, first in row {cut[0]}, so "
            "those forms may be cut. If the model has more positions, raise the limit with max_new_tokens=.",
            stacklevel=2,
        )
    return forms


def _by_row(allowed: Callable[[int, torch.Tensor], list[int]], first: int, place: int, ids: torch.Tensor) -> list[int]:
    """Give the user's function the row's number among all the rows, and not its `place` in the batch."""
    return allowed(first + place, ids)


def _positions(config: "PreTrainedConfig", side: str) -> float:
    return getattr(getattr(config, side, config), "max_position_embeddings", math.inf)


def _given_limits(options: dict[str, Any]) -> dict[str, Any]:
    """Return the limits on a form that the caller has set, with None for the others, which overrides the model's own.

    Those may be nobody's choice: Seq2SeqTrainer's evaluation writes `max_length=20` into the model's generation config.
    """
    config = options.get("generation_config")
    return {name: options.get(name) or getattr(config, name, None) for name in _LIMITS}
