"""Where text can be cut into units, such as words, without changing a tokenizer's ids.

Where that is proven, each distinct unit need be tokenized only once.
"""

import string
import unicodedata
from functools import cache
from typing import Any

import numpy as np

from hf_batching.core.jit import helper

# Flags for each character up to U+FFFF.
BEFORE_SPACE = 1  # A unit may end here if a space follows. The space goes with the next unit.
ALONE = 2  # A unit ends before and after this character.

# These look at one character or grapheme at a time, and a space starts a new grapheme except after _PREPEND.
_LOCAL = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Precompiled"}
_PREPEND = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E]
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


def cut_table(description: dict[str, Any], specials: list[int]) -> tuple[np.ndarray, bool]:
    """The flags for a tokenizer, and whether they are proven to leave its ids unchanged."""
    normalizers = _steps(description["normalizer"], "normalizers")
    first, *later = _steps(description["pre_tokenizer"], "pretokenizers") or [{"type": None}]
    added = [token for token in description["added_tokens"] if token["id"] not in specials]
    table = _spaces().copy()
    if first["type"] == "ByteLevel":
        # Its pattern lets a space in only at a match's start or in a run of white space.
        proven = first["use_regex"] and not normalizers and not later and not added
    else:
        proven = (
            first["type"] in _DROP_SPACES
            and all(step["type"] == "Metaspace" and step["prepend_scheme"] == "always" for step in later)
            and all(step["type"] in _LOCAL or _replaces_within_words(step) for step in normalizers)
            and all(token["content"].isascii() and token["content"].isalnum() for token in added)
        )
    if first["type"] == "BertPreTokenizer" and all(step["type"] == "BertNormalizer" for step in normalizers):
        alone = _punctuation()
        if any(step["handle_chinese_chars"] for step in normalizers):
            alone = [*alone, *range(0x4E00, 0xA000)]
        table[alone] |= ALONE
        proven = proven and not later and not any(token["single_word"] for token in added)
    return table, bool(proven)


def _steps(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    if component["type"] == "Sequence":
        return [step for member in component[key] for step in _steps(member, key)]
    return [component]


def _replaces_within_words(step: dict[str, Any]) -> bool:
    pattern = step["pattern"].get("String") if step["type"] == "Replace" else None
    return pattern is not None and pattern.split() == [pattern]


@cache
def _spaces() -> np.ndarray:
    table = np.full(0x10000, BEFORE_SPACE, np.uint8)
    table[[code for code in range(0x3001) if chr(code).isspace()] + _PREPEND + [0x180E]] = 0
    return table


@cache
def _punctuation() -> list[int]:
    """What has been punctuation since Unicode 3.2, and so is for every release of tokenizers."""
    marks = (chr(code) for code in (*range(0x3100), *range(0xFE00, 0x10000)))
    old = (mark for mark in marks if unicodedata.ucd_3_2_0.category(mark)[0] == "P")
    return [ord(mark) for mark in (*string.punctuation, *old) if mark < "\x80" or _is_punctuation(mark)]


def _is_punctuation(mark: str) -> bool:
    return unicodedata.category(mark)[0] == "P"


@helper
def read_character(text: np.ndarray, at: int, table: np.ndarray) -> tuple[int, int]:
    """The flags and the length of the UTF-8 character at `at`."""
    lead = np.int64(text[at])
    if lead < 0x80:
        return table[lead], 1
    if lead < 0xE0:
        return table[(lead & 0x1F) << 6 | text[at + 1] & 0x3F], 2
    if lead < 0xF0:
        return table[(lead & 0xF) << 12 | np.int64(text[at + 1] & 0x3F) << 6 | text[at + 2] & 0x3F], 3
    return np.uint8(0), 4  # type: ignore[return-value]
