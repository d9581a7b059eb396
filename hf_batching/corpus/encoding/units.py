"""Where text can be cut into units, such as words, without changing a tokenizer's ids.

Where that is proven, each distinct unit need be tokenized only once.
"""

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hf_batching.core.jit import helper
from hf_batching.corpus.encoding.added import Added

# Flags for each character up to U+FFFF.
BEFORE_SPACE = 1  # A unit may end here if a space follows. The space goes with the next unit.
ALONE = 2  # A unit ends before and after this character.
LETTER, AFTER_LETTER = 4, 8  # A unit ends between a character with the first and one with the second.

# These look at one character or grapheme at a time, and a space starts a new grapheme except after _PREPEND.
_LOCAL = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Precompiled"}
_KEEP_WHITE_SPACE = {"Lowercase", "NFC", "NFD"}  # These also neither make nor drop any.
_SQUEEZES = {" {2,}", r"\s{2,}|[\n\r\t]"}
_PREPEND = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E]
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


def cut_table(
    description: dict[str, Any], added: list[Added], normalize: Callable[[str], str]
) -> tuple[np.ndarray, bool]:
    """The flags for a tokenizer, and whether they are proven to leave its ids unchanged."""
    normalizers = _steps(description["normalizer"], "normalizers")
    first, *later = _steps(description["pre_tokenizer"], "pretokenizers") or [{"type": None}]
    keeps_white_space = all(step["type"] in _KEEP_WHITE_SPACE for step in normalizers)
    table = _spaces().copy()
    if first["type"] == "ByteLevel":
        # Its pattern lets a space in only at a match's start or in a run of white space.
        proven = first["use_regex"] and keeps_white_space and not later
        if not first["add_prefix_space"]:  # It also ends a match between a letter or a digit and punctuation.
            spelled = {mark for token in added for mark in token.text}
            table[list((string.ascii_letters + string.digits).encode())] |= LETTER
            table[[ord(mark) for mark in string.punctuation if mark not in spelled]] |= AFTER_LETTER
    elif first["type"] == "Metaspace":
        # It cuts before each space. DeBERTa-v3 first squeezes runs of white space, which lie within one unit.
        proven = (
            first["split"]
            and first["prepend_scheme"] == "always"
            and not later
            and _leaves_single_spaces(normalizers, normalize)
            and not any(token.normalized for token in added)
        )
    else:
        proven = (
            first["type"] in _DROP_SPACES
            and all(step["type"] == "Metaspace" and step["prepend_scheme"] == "always" for step in later)
            and all(step["type"] in _LOCAL or _replaces_within_words(step) for step in normalizers)
        )
    if first["type"] == "BertPreTokenizer" and all(step["type"] == "BertNormalizer" for step in normalizers):
        alone = _punctuation()
        if any(step["handle_chinese_chars"] for step in normalizers):
            alone = [*alone, *range(0x4E00, 0xA000)]
        if spelled := {mark for token in added for mark in token.text}:  # These must not cut an added token.
            alone = [code for code in alone if spelled.isdisjoint(chr(code) + normalize(chr(code)).strip())]
        table[alone] |= ALONE
        proven = proven and not later
    return table, bool(proven) and all(_stays_in_reach(token, keeps_white_space) for token in added)


def _stays_in_reach(token: Added, keeps_white_space: bool) -> bool:
    """Whether each match of the token lies within a unit, or begins in one that added.py finds doubtful."""
    if "\n" in token.text:  # Units are tokenized many at a time, with line breaks between them.
        return token.text == "\n" and not token.rstrip
    # A normalizer that drops characters may join the white space of two units.
    return keeps_white_space or not token.normalized or not token.text.isspace()


def _leaves_single_spaces(steps: list[dict[str, Any]], normalize: Callable[[str], str]) -> bool:
    """Whether normalizing leaves the same white space between two units as before the second alone."""
    kinds = [step["type"] for step in steps]
    if not all(
        kind in _KEEP_WHITE_SPACE | {"Precompiled"} or _tidies_white_space(step)
        for kind, step in zip(kinds, steps, strict=True)
    ):
        return False
    if "Precompiled" not in kinds:
        return True
    # SentencePiece's table turns some characters into spaces. At a unit's end they are stripped, and in the whole
    # text squeezed, which comes to the same as long as they are plain spaces.
    marks = (chr(code) for code in np.flatnonzero(_spaces()) if not 0xD800 <= code < 0xE000)
    tidied = kinds[kinds.index("Precompiled") + 1 :] == ["Strip", "Replace"]
    return tidied and not re.search(r"[^\S ]", normalize(" ".join(marks)))


def _tidies_white_space(step: dict[str, Any]) -> bool:
    if step["type"] == "Replace":
        return step["pattern"].get("Regex") in _SQUEEZES and step["content"] == " "
    return step["type"] == "Strip" and not step["strip_left"]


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
