"""Loading a tokenizer by name, and checking that it can mask."""

import os
from typing import Any

from hf_batching.core.errors import InputError


def load_tokenizer(tokenizer: Any) -> Any:
    """A name on the Hub or a folder is loaded, with no remote code. An object passes through."""
    if not isinstance(tokenizer, str | os.PathLike):
        return tokenizer
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(os.fspath(tokenizer), trust_remote_code=False)
    except Exception as error:  # A damaged folder raises all kinds, and tokenizers a bare Exception.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Can't load the tokenizer {os.fspath(tokenizer)!r}: {cause}") from None


def require_mask_token(tokenizer: Any) -> None:
    if tokenizer.mask_token_id is None:
        raise InputError("The tokenizer has no mask token. Use one made for masked language models, such as BERT's.")
