"""This module holds every way in which one tokenizer is told from another.

- `identity_hash` says what ids mean. It is stored with rows and encoded datasets, so it does not depend on how the
  tokenizers library writes its files.
- `content_hash` says that a build would give the same rows. It covers the whole file, and is a cache key.
- `copy_name` adds the settings that change no id but are saved. It names the cached copy of a tokenizer.

Those take seconds to compute for a large vocabulary. So `remembered` keeps a result until `_state`, which is quick to
read, shows that the tokenizer was changed in place. All three hashes are stored, and their values must not change.
"""

import hashlib
import json
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from hf_batching.core.tokenizer import frame, is_fast, named_ids, special_ids

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

T = TypeVar("T")

# Tokenizers with one vocabulary but other rules for case, accents, digits or spaces differ on this.
PROBE = "The Café's  ﬁrst ``naïve'' e-mail: 12345, unbelievably_long… 中文。Привет ＡＢ e\u0301\t😀"

_MODEL_SETTINGS = (
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "max_input_chars_per_word",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
)
_SAVED_SETTINGS = (
    "special_tokens_map",
    "model_max_length",
    "model_input_names",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
    "chat_template",
)


def identity_hash(description: dict[str, Any], probe_ids: list[int]) -> str:
    """Hash the vocabulary, merges and added tokens that `describe` gave, and the tokenizer's ids for `PROBE`."""
    model = description["model"]
    vocab = model["vocab"]
    pieces = [piece for piece, _ in vocab] if isinstance(vocab, list) else sorted(vocab, key=vocab.get)
    added = [(token["id"], token["content"]) for token in description["added_tokens"]]
    return hashlib.sha256(json.dumps([pieces, model.get("merges"), added, probe_ids]).encode()).hexdigest()[:16]


def content_hash(tokenizer: "PreTrainedTokenizerBase", file: str | None, identity: str, flags: np.ndarray) -> str:
    """Hash a tokenizer's file and its flags, of shape [ids]. A Python tokenizer has no file, so its state stands in."""
    rules = repr((identity, _state(tokenizer))) if file is None else file
    return hashlib.sha256(rules.encode() + flags.tobytes()).hexdigest()


def copy_name(tokenizer: "PreTrainedTokenizerBase", content: str) -> str:
    """Hash what `save_pretrained` writes. `content` is the hash of the parts that decide the ids."""
    settings = [getattr(tokenizer, name) for name in _SAVED_SETTINGS]
    kinds = type(tokenizer).__name__, frame(tokenizer, "x", "x")
    return hashlib.sha256(repr((content, kinds, settings)).encode()).hexdigest()[:16]


def _state(tokenizer: "PreTrainedTokenizerBase") -> tuple[object, ...]:
    """Return what changes when a tokenizer is changed in place, and is quick to read."""
    if is_fast(tokenizer):
        backend = tokenizer.backend_tokenizer
        size = backend.get_vocab_size(with_added_tokens=False)
        settings = [getattr(backend.model, name, None) for name in _MODEL_SETTINGS]
        steps = [step and step.__getstate__() for step in (backend.normalizer, backend.pre_tokenizer)]
        rules = [settings, steps, [backend.id_to_token(index) for index in range(size - 1, 0, -(size // 256 + 1))]]
    else:
        plain = {name: value for name, value in tokenizer.init_kwargs.items() if isinstance(value, bool | int)}
        rules = [[len(tokenizer)], sorted(plain.items())]
    return (
        rules,
        repr(tokenizer.added_tokens_decoder),
        special_ids(tokenizer),
        named_ids(tokenizer),
        tokenizer.unk_token_id,
    )


def remembered(read: Callable[..., T]) -> Callable[..., T]:
    """Wrap a function of a tokenizer, so that it runs again only if the tokenizer or an option has changed."""
    known: WeakKeyDictionary[object, tuple[object, T]] = WeakKeyDictionary()

    @wraps(read)
    def recall(tokenizer: "PreTrainedTokenizerBase", *options: object) -> T:
        state = _state(tokenizer), options
        if known.get(tokenizer, (None,))[0] != state:
            known[tokenizer] = state, read(tokenizer, *options)
        return known[tokenizer][1]

    return recall
