"""This module runs a trained model over rows, and returns their forms."""

from collections.abc import Mapping
from typing import Any

from datasets import Dataset

from hf_batching.core.view import DatasetView
from hf_batching.errors import InputError
from hf_batching.vocab.collator import DataCollatorForInflection

_ROWS_AT_A_TIME = 64
_EXTRA_SYMBOLS = 128  # By default a form may be this much longer than the longest source of its batch.


def inflect(model: Any, tokenizer: Any, rows: Any, **generate_options: Any) -> list[str]:
    """Generate each row's form, in batches on the model's device. The model never sees the rows' own forms.

    Args:
        model: A sequence-to-sequence model. It runs in evaluation mode, and is left in the mode that it had.
        tokenizer: The model's VocabFileTokenizer.
        rows: A Dataset, a DatasetView or a list of rows, raw or encoded, with or without forms.
        **generate_options: The options of `model.generate`, such as `num_beams`. Unless they give a length, a form may
            be 128 symbols longer than its source, as far as the model has positions.

    Returns:
        One form for each row, in the rows' order. Where a row has several sequences, it is the first.

    >>> from transformers import T5Config, T5ForConditionalGeneration
    >>> from hf_batching import VocabFileTokenizer
    >>> tokenizer = VocabFileTokenizer.from_dataset([{"lemma": "see", "form": "saw"}])
    >>> config = T5Config(vocab_size=8, d_model=8, d_ff=8, num_layers=1, eos_token_id=2, decoder_start_token_id=1)
    >>> len(inflect(T5ForConditionalGeneration(config), tokenizer, [{"lemma": "sew"}], max_new_tokens=5))
    1
    """
    if isinstance(rows, Mapping):
        raise InputError("inflect takes a Dataset or a list of rows. Of a DatasetDict, pass one split.")
    rows = DatasetView(rows) if isinstance(rows, Dataset) else rows
    collate, forms = DataCollatorForInflection(tokenizer), []
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            batch = collate([rows[at] for at in range(first, min(first + _ROWS_AT_A_TIME, len(rows)))])
            inputs = {name: batch[name].to(model.device) for name in batch.input_fields}
            options = _default_length(model.config, batch.input_ids.shape[1], generate_options) | generate_options
            ids = model.generate(**inputs, **options | {"return_dict_in_generate": False})
            forms += tokenizer.batch_decode(ids[:: len(ids) // batch.batch_size], skip_special_tokens=True)
    finally:
        for module, mode in modes.items():
            module.training = mode
    return forms


def _default_length(config: Any, source_width: int, options: dict[str, Any]) -> dict[str, int]:
    """Return the option that limits a form's length, or none where the caller has given one."""
    given = options.get("generation_config")
    if any(options.get(name) or getattr(given, name, None) for name in ("max_length", "max_new_tokens")):
        return {}
    length = source_width + _EXTRA_SYMBOLS
    return {
        "max_new_tokens": min(length, getattr(getattr(config, "decoder", config), "max_position_embeddings", length))
    }
