"""A hash of a tokenizer's content. It is stored with rows, so it can't depend on how tokenizers writes files."""

import hashlib
import json
from typing import Any

from tokenizers import Tokenizer

from hf_batching.core.tokenizer import describe, literal, named_ids

# Tokenizers with one vocabulary but other rules for case, accents, digits or spaces differ on this.
_PROBE = "The Café's  ﬁrst ``naïve'' e-mail: 12345, unbelievably_long… 中文。Привет ＡＢ e\u0301\t😀"


def identity(description: dict[str, Any], backend: Tokenizer) -> str:
    model = description["model"]
    vocab = model["vocab"]
    pieces = [piece for piece, _ in vocab] if isinstance(vocab, list) else sorted(vocab, key=vocab.get)
    added = [(token["id"], token["content"]) for token in description["added_tokens"]]
    probe = backend.encode(_PROBE, add_special_tokens=False).ids
    return hashlib.sha256(json.dumps([pieces, model.get("merges"), added, probe]).encode()).hexdigest()[:16]


def identity_of(tokenizer: Any) -> str:
    description = describe(tokenizer)
    return identity(description, Tokenizer.from_str(literal(description, named_ids(tokenizer))))
