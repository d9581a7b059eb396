"""This engine runs byte-level BPE, such as RoBERTa's and ModernBERT's, on gigatoken wherever that is exact.

It differs from tokenizers in three ways. It finds all added tokens in one pass and before normalizing, so it is given
no normalizer, and no tokenizer whose added tokens could get in each other's way. It ignores `single_word`. And it
knows a later Unicode, so a text with a character that tokenizers doesn't know goes to tokenizers.
"""

import json
import unicodedata
from importlib.util import find_spec
from typing import Any

import numpy as np
from tokenizers import Regex, normalizers

from hf_batching.corpus.texts import Texts, read_character
from hf_batching.kernels.jit import Bytes, Longs, kernel
from hf_batching.kernels.memory import address_of
from hf_batching.tokenization.engines import Ids, Stock

_MOST_BYTES = 500_000_000  # gigatoken's cache of words has no bound, so after this much text it starts over.
_MOST_RARE = 8
_UNASKED, _ORDINARY, _COMPOSING, _UNASSIGNED = range(4)  # These are the kinds of character.
_FIRST_ODD = 0xCC  # This is the first byte of U+0300. All characters before it are ordinary.
_DROP_UNASSIGNED = normalizers.Replace(Regex(r"\p{Cn}"), "")
_kinds = np.zeros(0x110000, np.uint8)


def suits_gigatoken(description: dict[str, Any]) -> bool:
    """Return whether it is installed, and the tokenizer has the one shape on which tests hold it to tokenizers."""
    model, splitting = description["model"], description["pre_tokenizer"] or {}
    return (
        model["type"] == "BPE"
        and not any(model[name] for name in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"))
        and splitting.get("type") == "ByteLevel"
        and splitting["use_regex"]
        and description["normalizer"] in (None, {"type": "NFC"})
        and _keep_apart([token for token in description["added_tokens"] if not token["special"]])
        and find_spec("gigatoken") is not None
    )


def _keep_apart(tokens: list[dict[str, Any]]) -> bool:
    """Return whether one pass finds the added tokens that tokenizers finds in two: raw ones, then normalized ones."""
    raw = [token["content"] for token in tokens if not token["normalized"]]
    normal = [unicodedata.normalize("NFC", token["content"]) for token in tokens if token["normalized"]]
    firsts = {text[0] for text in raw}
    tails = {text[at:] for text in normal for at in range(len(text)) if text[at] in firsts}
    overlap = any(tail.startswith(text) or text.startswith(tail) for tail in tails for text in raw)
    strips = any(token["lstrip"] or token["rstrip"] for token in tokens)
    spaced = any(text != text.strip() for text in raw + normal)
    return not (overlap or (strips and spaced) or any(token["single_word"] for token in tokens))


class _Gigatoken:
    def __init__(self, description: dict[str, Any], tokens: list[dict[str, Any]]) -> None:
        self.file = json.dumps(description | {"normalizer": None, "added_tokens": tokens})
        self.forget()

    def forget(self) -> None:
        import gigatoken

        self.tokenizer, self.read = gigatoken.Tokenizer.from_json(self.file), 0
        self([b""])  # It sets itself up in its first call.

    def __call__(self, documents: list[bytes]) -> Ids:
        if self.read > _MOST_BYTES:
            self.forget()
        self.read += sum(map(len, documents))
        found = self.tokenizer.encode_batch(documents, parallel=False).layout
        return Ids(np.asarray(found.content.data).view(np.int32), np.asarray(found.offsets.data))


class ByteLevel:
    def __init__(self, stock: Stock, description: dict[str, Any]) -> None:
        self.stock, self.normalizer = stock, stock.backend.normalizer
        tokens = [token for token in description["added_tokens"] if not token["special"]]
        self.raw = [token["content"] for token in tokens if not token["normalized"]]
        if self.normalizer is not None:
            normalize = self.normalizer.normalize_str
            tokens = [t | {"content": normalize(t["content"])} if t["normalized"] else t for t in tokens]
        self.full = self.usual = _Gigatoken(description, tokens)
        # Looking for tokens with over three different first bytes doubles gigatoken's time. ModernBERT has runs of
        # spaces, and three kinds of token that text hardly ever holds. So most texts go without those.
        spaces = [token for token in tokens if token["content"].isspace()]
        self.rare = {token["content"][:7].encode() for token in tokens if token not in spaces}
        if spaces and len(self.rare) <= _MOST_RARE:
            self.usual = _Gigatoken(description, spaces)

    def forget(self) -> None:
        self.full.forget()
        self.usual.forget()

    def __call__(self, texts: Texts) -> Ids:
        documents, kinds = texts.binary().to_pylist(), _oddest(texts)
        is_usual = self.usual is not self.full
        for number in np.flatnonzero(kinds == _COMPOSING).tolist() if self.normalizer is not None else []:
            if not _is_composed(documents[number]):
                text = documents[number].decode()
                normal = self.normalizer.normalize_str(text)
                documents[number] = normal.encode()
                is_usual = is_usual and not any(start in documents[number] for start in self.rare)
                if any(token in text or token in normal for token in self.raw):
                    kinds[number] = _UNASSIGNED
        is_usual = is_usual and not _holds_any(texts.data, self.rare)
        ids = (self.usual if is_usual else self.full)(documents)
        return self.stock.retokenize(ids, texts, np.flatnonzero(kinds == _UNASSIGNED))


def _is_composed(document: bytes) -> bool:
    """Return whether the text is in NFC.

    An ASCII character joins nothing before it, so it matters only before another kind.
    """
    data = np.frombuffer(document, np.uint8)
    matters = data >= 0x80
    matters[:-1] |= matters[1:]
    return unicodedata.is_normalized("NFC", data[matters].tobytes().decode())


def _holds_any(data: np.ndarray, starts: set[bytes]) -> bool:
    firsts = {byte: np.flatnonzero(data == byte) for byte in {start[0] for start in starts}}
    for start in starts:
        places = firsts[start[0]]
        for at in range(1, len(start)):
            places = places[data.take(places + at, mode="clip") == start[at]]
        if len(places):
            return True
    return False


def _oddest(texts: Texts) -> np.ndarray:
    """Return the highest kind among each text's characters, as uint8 [texts]."""
    places = np.flatnonzero(texts.data >= _FIRST_ODD)
    codes = _codes(texts.data, places)
    for code in np.unique(codes[_kinds[codes] == _UNASKED]).tolist():
        _kinds[code] = _kind(chr(code))
    odd, kinds = np.flatnonzero(_kinds[codes] > _ORDINARY), np.zeros(len(texts.offsets) - 1, np.uint8)
    np.maximum.at(kinds, texts.offsets.searchsorted(places[odd], side="right") - 1, _kinds[codes[odd]])
    return kinds


def _kind(character: str) -> int:
    if not _DROP_UNASSIGNED.normalize_str(character):
        return _UNASSIGNED
    is_joining = unicodedata.category(character)[0] == "M" or "\u1160" < character < "\u1200"  # Hangul jamo join too.
    return _COMPOSING if is_joining or not unicodedata.is_normalized("NFC", character) else _ORDINARY


@kernel
def _codes(data: Bytes, places: Longs) -> np.ndarray:
    codes = np.empty(len(places), np.int32)
    for i in range(len(places)):
        codes[i] = read_character(address_of(data) + places[i])[0]
    return codes
