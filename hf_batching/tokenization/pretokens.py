"""This module finds where text can be cut into pre-tokens without changing the ids of WordPiece or SentencePiece.

A pre-token is text that can be tokenized apart from its neighbours, usually a word. Where the cuts are proven, each
distinct pre-token need be tokenized only once. A tokenizer finds its added tokens before it cuts the text into words,
so no pre-token may end where one of them could continue.
"""

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

# Each character up to U+FFFF has these flags.
SPACE = 1  # A pre-token ends before this character, if a BEFORE_SPACE one precedes it.
BEFORE_SPACE = 2  # A pre-token ends after this character, if a SPACE follows it.
ALONE = 4  # A pre-token ends before and after this character.
DROPPED = 8  # At a pre-token's start it gives no token, and is skipped.

# These look at one character or grapheme at a time, and a space starts a new grapheme except after PREPEND.
_LOCAL = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Precompiled"}
_KEEP_WHITE_SPACE = {"Lowercase", "NFC", "NFD"}  # These also neither make nor drop any.
_SQUEEZES = {" {2,}", r"\s{2,}|[\n\r\t]"}
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
PREPEND = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E]


class PretokenRules(NamedTuple):
    table: np.ndarray  # This uint8 [65536] holds each character's flags.
    added: list[str]  # Text can spell these added tokens. They are written as the tokenizer looks for them.


def find_pretoken_rules(description: dict[str, Any], normalize: Callable[[str], str]) -> PretokenRules | None:
    """Return a tokenizer's rules for cutting, or None if no cut is proven.

    `description` is that of `literal`, in which text spells no special token.
    """
    normalizers = steps(description["normalizer"], "normalizers")
    first, *later = steps(description["pre_tokenizer"], "pretokenizers") or [{"type": None}]
    tokens = [token for token in description["added_tokens"] if not token["special"]]
    added = [normalize(token["content"]) if token["normalized"] else token["content"] for token in tokens]
    table = _words().copy()
    if first["type"] == "Metaspace":
        # It cuts before each space. DeBERTa-v3 first squeezes runs of white space, which lie within one pre-token.
        if not (first["split"] and first["prepend_scheme"] == "always" and not later):
            return None
        if not _leaves_single_spaces(normalizers, normalize) or any(t["normalized"] or t["rstrip"] for t in tokens):
            return None
        table[ord(" ")] = SPACE
    elif (
        first["type"] in _DROP_SPACES
        and all(step["type"] == "Metaspace" and step["prepend_scheme"] == "always" for step in later)
        and all(step["type"] in _LOCAL or _replaces_within_words(step) for step in normalizers)
    ):
        table[[ord(mark) for mark in " \t\r\n" if normalize(f"a{mark}a")[1:-1].isspace()]] = SPACE
        if not any(text.split() != [text] for text in added):
            table[table == SPACE] |= DROPPED
            if maps_graphemes(description):
                table[ord(" ")] &= SPACE
            table |= BEFORE_SPACE
            table[PREPEND] = 0
    else:
        return None
    if any(not text.strip() for text, token in zip(added, tokens, strict=True) if token["normalized"]):
        return None  # A normalizer that drops characters may join the white space of two pre-tokens.
    # In a phrase such as "new york", a space may follow any character that is normalized to "w" or to nothing.
    # And where the table makes a space of a pre-token's end, stripping that would take the white space before it too.
    ends = {mark for text in added for mark in re.findall(r"(\S)\s", text)}
    if ends or (first["type"] == "Metaspace" and maps_graphemes(description)):
        table[[code for code in _codes() if {chr(code), normalize(chr(code))[-1:]} & {"", " ", *ends}]] &= (
            0xFF ^ BEFORE_SPACE
        )
    is_bert = first["type"] == "BertPreTokenizer" and all(step["type"] == "BertNormalizer" for step in normalizers)
    if is_bert and not later and not any(token["single_word"] for token in tokens):
        table[_alone(any(step["handle_chinese_chars"] for step in normalizers), added, normalize)] |= ALONE
    return PretokenRules(table, added)


def maps_graphemes(description: dict[str, Any]) -> bool:
    """Return whether SentencePiece's table normalizes text that still has its combining marks.

    It maps a grapheme of under six bytes as a whole, and a longer one character by character. A space begins the
    grapheme of any marks that follow it, so a word must keep its space. Tabs and line breaks join nothing.
    """
    kinds = [step["type"] for step in steps(description["normalizer"], "normalizers")]
    return "Precompiled" in kinds and "StripAccents" not in kinds[: kinds.index("Precompiled")]


def _alone(chinese: bool, added: list[str], normalize: Callable[[str], str]) -> list[int]:
    """Return the characters that BERT makes words of their own, less those that would cut an added token."""
    alone = [*_punctuation(), *(range(0x4E00, 0xA000) if chinese else [])]
    if any(text != text.strip() for text in added):  # Its space could be one that is put around a Chinese character.
        alone = _punctuation()
    if spelled := {mark for text in added for mark in text}:
        return [code for code in alone if spelled.isdisjoint(chr(code) + normalize(chr(code)).strip())]
    return alone


def _leaves_single_spaces(normalizers: list[dict[str, Any]], normalize: Callable[[str], str]) -> bool:
    """Return whether normalizing leaves the same white space between two pre-tokens as before the second alone."""
    kinds = [step["type"] for step in normalizers]
    if not all(
        step["type"] in _KEEP_WHITE_SPACE | {"Precompiled"} or _tidies_white_space(step) for step in normalizers
    ):
        return False
    if "Precompiled" not in kinds:
        return True
    # SentencePiece's table turns some characters into spaces. At a pre-token's end they are stripped, and in the whole
    # text squeezed, which comes to the same as long as they are plain spaces.
    tidied = kinds[kinds.index("Precompiled") + 1 :] == ["Strip", "Replace"]
    return tidied and not re.search(r"[^\S ]", normalize(" ".join(chr(code) for code in _codes() if _words()[code])))


def _tidies_white_space(step: dict[str, Any]) -> bool:
    if step["type"] == "Replace":
        return step["pattern"].get("Regex") in _SQUEEZES and step["content"] == " "
    return step["type"] == "Strip" and not step["strip_left"]


def steps(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    if component["type"] == "Sequence":
        return [step for member in component[key] for step in steps(member, key)]
    return [component]


def _replaces_within_words(step: dict[str, Any]) -> bool:
    pattern = step["pattern"].get("String") if step["type"] == "Replace" else None
    return pattern is not None and pattern.split() == [pattern]


def _codes() -> list[int]:
    return [*range(0xD800), *range(0xE000, 0x10000)]


@cache
def _words() -> np.ndarray:
    table = np.full(0x10000, BEFORE_SPACE, np.uint8)
    table[[code for code in range(0x3001) if chr(code).isspace()] + PREPEND + [0x180E]] = 0
    return table


@cache
def _punctuation() -> list[int]:
    """Return what has been punctuation since Unicode 3.2, and so is for every release of tokenizers."""
    marks = (chr(code) for code in (*range(0x3100), *range(0xFE00, 0x10000)))
    old = (mark for mark in marks if unicodedata.ucd_3_2_0.category(mark)[0] == "P")
    return [ord(mark) for mark in (*string.punctuation, *old) if mark < "\x80" or unicodedata.category(mark)[0] == "P"]
