"""This module loads a user's tokenizer, and reads its content apart from its settings."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenizers import Tokenizer, models

from hf_batching.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ROLES = ("cls", "sep", "mask", "pad", "unk", "bos", "eos")


def load_tokenizer(tokenizer: "PreTrainedTokenizerBase | str | os.PathLike[str]") -> "PreTrainedTokenizerBase":
    """Load a name on the Hub or a folder, with no remote code. An object passes through."""
    if not isinstance(tokenizer, str | os.PathLike):
        return tokenizer
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(os.fspath(tokenizer), trust_remote_code=False)
    except Exception as error:  # A damaged folder raises all kinds, and tokenizers a bare Exception.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Can't load the tokenizer {os.fspath(tokenizer)!r}: {cause}") from None


def save_tokenizer(tokenizer: "PreTrainedTokenizerBase", folder: str | os.PathLike[str]) -> None:
    """Save a tokenizer. A Python one keeps the vocabulary files that it was loaded from.

    BERTweet's writes its merges in a form that its own loader misreads, and would then give other ids.
    """
    names = {} if is_fast(tokenizer) else tokenizer.vocab_files_names
    sources = {name: Path(str(getattr(tokenizer, key, tokenizer.init_kwargs.get(key)))) for key, name in names.items()}
    contents = {name: source.read_bytes() for name, source in sources.items() if source.is_file()}
    tokenizer.save_pretrained(folder)
    for name, content in contents.items():
        Path(folder, name).write_bytes(content)


def is_fast(tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Return whether the tokenizers library runs this tokenizer. The others, such as ESM's, are written in Python."""
    if not hasattr(tokenizer, "added_tokens_decoder"):
        raise InputError(
            f"Expected a tokenizer such as AutoTokenizer.from_pretrained(...) gives, not a {type(tokenizer).__name__}."
        )
    return hasattr(tokenizer, "backend_tokenizer")


def special_ids(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """Return the ids of all special tokens, in order."""
    added = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
    return sorted({*tokenizer.all_special_ids, *added})


def named_ids(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """Return the ids of CLS, SEP, mask, pad, unknown, BOS, EOS and the template. Other special tokens are markers."""
    roles = (getattr(tokenizer, f"{role}_token_id") for role in _ROLES)
    framing = frame(tokenizer, "x", "x")
    added = (index for index, special in zip(framing.ids, framing.special_tokens_mask, strict=True) if special)
    return sorted({*roles, *added} - {None})


def describe(tokenizer: "PreTrainedTokenizerBase") -> dict[str, Any]:
    """Return the tokenizer's content, less every setting that could cut, pad or vary its ids."""
    description = json.loads(tokenizer.backend_tokenizer.to_str()) if is_fast(tokenizer) else _outline(tokenizer)
    if len(description["model"]["vocab"]) <= len(tokenizer.all_special_ids):
        raise InputError("The tokenizer has only special tokens. Was its vocabulary saved in that folder?")
    description.update(truncation=None, padding=None)
    if "dropout" in description["model"]:
        description["model"]["dropout"] = None
    return description


def _outline(tokenizer: "PreTrainedTokenizerBase") -> dict[str, Any]:
    """Return what a Python tokenizer shows of its content, in the shape of a fast one's file."""
    vocab = tokenizer.get_vocab()
    added = [{"id": index, "content": token.content} for index, token in tokenizer.added_tokens_decoder.items()]
    prefix = "##" if any(piece.startswith("##") for piece in vocab) else None
    model = {"type": type(tokenizer).__name__, "vocab": vocab, "continuing_subword_prefix": prefix}
    return {"model": model, "added_tokens": added, "normalizer": None, "pre_tokenizer": None, "decoder": None}


def literal(description: dict[str, Any], specials: list[int]) -> str:
    """Return a tokenizer file with the same ids, in which no text spells one of `specials`.

    Other added tokens stay whole. `split_special_tokens` isn't enough, because SentencePiece vocabularies also list
    `<s>` as a piece.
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


class Frame(NamedTuple):
    ids: list[int]
    special_tokens_mask: list[int]
    type_ids: list[int]


def frame(tokenizer: "PreTrainedTokenizerBase", *texts: str) -> Frame:
    """Return the tokenizer's special tokens around one or two texts, each of which becomes a single token."""
    if not is_fast(tokenizer):
        asked = {"return_special_tokens_mask": True, "return_token_type_ids": True}
        found = tokenizer.prepare_for_model(*([0] for _ in texts), **asked)
        typed = "token_type_ids" in tokenizer.model_input_names
        return Frame(found.input_ids, found.special_tokens_mask, [kind * typed for kind in found.token_type_ids])
    probe = Tokenizer(models.WordLevel({"x": 0}, unk_token="x"))
    if (processor := tokenizer.backend_tokenizer.post_processor) is not None:
        probe.post_processor = processor
    framed = probe.encode(*texts)
    return Frame(framed.ids, framed.special_tokens_mask, framed.type_ids)
