"""This module reads a tokenizer's template: the special tokens that it puts around one text or two."""

from typing import TYPE_CHECKING

from hf_batching.core.tokenizer import frame
from hf_batching.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TEXT = -1  # A text stands in a slot with this value.


def read_template(tokenizer: "PreTrainedTokenizerBase", texts: int) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Return the slots of a row with one or two texts, and their token types.

    A slot is a special token's id or TEXT. The types are None for one text, and for a model that takes none.
    """
    framed = frame(tokenizer, *["x"] * texts)
    slots = tuple(
        index if special else TEXT for index, special in zip(framed.ids, framed.special_tokens_mask, strict=True)
    )
    if texts == 1:
        return slots, None
    if slots.count(TEXT) != texts or slots[slots.index(TEXT) + 1] == TEXT:
        raise InputError(
            "The tokenizer has no pair template: it puts no separator between two texts. "
            "Use one made for pairs, such as BERT's, RoBERTa's or XLM-R's."
        )
    typed = any(framed.type_ids) or "token_type_ids" in tokenizer.model_input_names
    return slots, tuple(framed.type_ids) if typed else None
