"""This module reads what a tokenizer's pieces spell, and what that says about where words start."""

import json
import re
import unicodedata
from typing import Any

import numpy as np

from hf_batching.kernels.jit import helper

SPECIAL = 1  # It is a special token, other than the unknown one.
UNKNOWN = 2
STARTS = 4  # It starts a word wherever it stands.
CLOSES = 8  # The piece after it starts a word, unless that one is GLUED.
GLUED = 16  # It starts inside a character, or with a combining mark.
TAIL = 32  # It holds nothing but the rest of a character.

# These scripts are written without spaces: Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]"
)
# Their characters begin with these bytes in UTF-8. A piece may end before its character does.
_UNSPACED_BYTES = re.compile(rb"[\xe3-\xe9]|\xe0[\xb8-\xbf]|\xe1[\x80\x81\x9e\x9f]|\xef[\xbc\xbd]|\xf0[\xa0-\xbf]")
_CHARACTERS = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as U+0100 onward.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_TO_BYTES = {256 + place: byte for place, byte in enumerate(_UNPRINTABLE)}


def read_pieces(
    description: dict[str, Any], specials: list[int], unknown: int | None
) -> tuple[np.ndarray, list[bytes]]:
    """Return each id's flags, as uint8 [vocabulary], and its spelling. An id that no token has counts as special.

    A spelling has no mark such as "##", and has a space for "▁". A special token spells nothing.
    """
    model = description["model"]
    vocab = model["vocab"]
    pieces = {i: p[0] for i, p in enumerate(vocab)} if isinstance(vocab, list) else {i: p for p, i in vocab.items()}
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
    byte_level = "ByteLevel" in json.dumps([description["pre_tokenizer"], description["decoder"]])
    marks_starts = not (prefix or suffix) and (byte_level or any(p[:1] in "▁ " for p in pieces.values()))
    added = {token["id"]: token["content"] for token in description["added_tokens"]}
    size = max([*pieces, *added]) + 1
    table, spellings = [SPECIAL | STARTS | CLOSES] * size, [b""] * size
    for index, piece in pieces.items():
        flags = 0
        if prefix and piece.startswith(prefix) and piece != prefix:
            piece = piece[len(prefix) :]
        elif not (marks_starts or suffix):
            flags |= STARTS
        if suffix and piece.endswith(suffix):
            piece, flags = piece[: -len(suffix)], flags | CLOSES
        if byte_level:
            spelling = piece.translate(_TO_BYTES).encode("latin-1", "replace")
        elif model.get("byte_fallback") and (byte := _BYTE_PIECE.fullmatch(piece)):
            spelling = bytes.fromhex(byte[1])
        else:
            spelling = piece.replace("▁", " ").encode()
        table[index], spellings[index] = flags | _flags_of_bytes(spelling), spelling
    for index, content in added.items():
        table[index], spellings[index] = table[index] if index in pieces else STARTS, content.encode()
    for index in specials:
        table[index], spellings[index] = SPECIAL | STARTS | CLOSES, b""
    if unknown is not None:
        table[unknown] = UNKNOWN if marks_starts else UNKNOWN | STARTS
    return np.array(table, np.uint8), spellings


def _flags_of_bytes(piece: bytes) -> int:
    if piece.isascii():
        return STARTS if piece[:1].isspace() else 0
    characters = _CHARACTERS.findall(piece)
    if not characters:
        return GLUED | TAIL
    flags = CLOSES if _is_unspaced(characters[-1]) else 0
    first = characters[0].decode(errors="ignore")
    if not piece.startswith(characters[0]) or (first and unicodedata.category(first[0])[0] == "M"):
        return flags | GLUED
    return flags | STARTS if first.isspace() or _is_unspaced(characters[0]) else flags


def _is_unspaced(character: bytes) -> bool:
    text = character.decode(errors="ignore")
    return bool(UNSPACED.match(text) if text else _UNSPACED_BYTES.match(character))


@helper
def step_word(flags: int, closed: bool) -> tuple[bool, bool]:
    """Return whether a piece starts a word, and whether its word is closed after it."""
    starts = flags & STARTS != 0 or (closed and flags & GLUED == 0)
    return starts, closed if flags & TAIL else flags & CLOSES != 0
