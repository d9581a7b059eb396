"""Loading a user's tokenizer, and reading its content apart from its settings."""

import json
import os
from typing import Any

from tokenizers import Encoding, Tokenizer, models

from hf_batching.core.errors import InputError

_ROLES = ("cls", "sep", "mask", "pad", "unk", "bos", "eos")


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


def backend_of(tokenizer: Any) -> Any:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise InputError(
            f"A fast tokenizer is needed, such as AutoTokenizer.from_pretrained(...) gives, "
            f"not a {type(tokenizer).__name__}."
        )
    return backend


def special_ids(tokenizer: Any) -> list[int]:
    added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
    return sorted({*tokenizer.all_special_ids, *added})


def named_ids(tokenizer: Any) -> list[int]:
    """The special tokens that have a role: CLS, SEP, mask, pad, unknown, BOS and EOS. The others are markers."""
    roles = (getattr(tokenizer, f"{role}_token_id") for role in _ROLES)
    framing = frame(tokenizer, "x", "x")
    added = (index for index, special in zip(framing.ids, framing.special_tokens_mask, strict=True) if special)
    return sorted({*roles, *added} - {None})


def describe(tokenizer: Any) -> dict[str, Any]:
    """The tokenizer's content, less every setting that could cut, pad or vary its ids."""
    description = json.loads(backend_of(tokenizer).to_str())
    if len(description["model"]["vocab"]) <= len(tokenizer.all_special_ids):
        raise InputError("The tokenizer has only special tokens. Was its vocabulary saved in that folder?")
    description.update(truncation=None, padding=None)
    if "dropout" in description["model"]:
        description["model"]["dropout"] = None
    return description


def literal(description: dict[str, Any], specials: list[int]) -> str:
    """A tokenizer file with the same ids, for which no text spells one of `specials`. Other added tokens stay whole.

    `split_special_tokens` isn't enough, because SentencePiece vocabularies also list `<s>` as a piece.
    """
    hidden = {index: f"\0 special {index} \0" for index in specials}
    model = dict(description["model"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [[hidden.get(i, piece), score] for i, (piece, score) in enumerate(model["vocab"])]
    else:
        names = {piece: hidden[index] for piece, index in model["vocab"].items() if index in hidden}
        model["vocab"] = {names.get(piece, piece): index for piece, index in model["vocab"].items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
        if "merges" in model:
            model["merges"] = [m for m in model["merges"] if names.keys().isdisjoint((*m, "".join(m)))]
    added = [
        {**token, "content": hidden[token["id"]], "normalized": False}
        if token["id"] in hidden
        else {**token, "special": False}
        for token in description["added_tokens"]
    ]
    return json.dumps({**description, "model": model, "added_tokens": added})


def frame(tokenizer: Any, *texts: str) -> Encoding:
    """The tokenizer's special tokens around one or two texts, each of which becomes a single token."""
    probe = Tokenizer(models.WordLevel({"x": 0}, unk_token="x"))
    if (processor := backend_of(tokenizer).post_processor) is not None:
        probe.post_processor = processor
    return probe.encode(*texts)
