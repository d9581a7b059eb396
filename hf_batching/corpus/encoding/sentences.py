"""Text to sentences. Each keeps the space before it, and a line break counts as one space."""

import re
from collections.abc import Iterator

import langcodes
from sentencex import segment

from hf_batching.core.errors import InputError

# sentencex takes time quadratic in a paragraph's length on Chinese and on text full of quotes.
_WINDOW = 4096


def base_language(code: str) -> str:
    """The code's language, without region or script. sentencex quietly splits as English for a code that it lacks."""
    base = re.split("[-_]", code.lower())[0]
    if not (re.fullmatch("[a-z]{2,3}", base) and langcodes.tag_is_valid(base)):
        raise InputError(f"language must be a code such as 'en', 'de' or 'zh', not {code!r}.")
    if len(base) > len(short := langcodes.Language.get(base).language or base):
        raise InputError(f"language must be a code of two letters where there is one: {short!r}, not {code!r}.")
    return base


def add_sentences(sentences: list[str], text: str, opens: bool, language: str | None) -> None:
    """Append the sentences of `text`. With no `language`, each line is one sentence already."""
    space = "" if opens else " "
    if "\r" in text:
        text = text.replace("\r", "\n")
    for line in text.split("\n"):
        line = line.strip()
        if not line:
            continue
        if language is None or (len(line) <= _WINDOW and len(found := segment(language, line)) < 2):
            sentences.append(space + line)
        else:
            start = 0
            for end in _ends(line, found) if len(line) <= _WINDOW else _ends_by_window(line, language):
                sentences.append(space + line[start:end])
                start, space = end, ""
            sentences.append(space + line[start:])
        space = " "


def _ends(line: str, found: list[str]) -> list[int]:
    """Where all but the last sentence end. sentencex may drop a separator, and then lengths don't add up."""
    ends, at = [], 0
    if "".join(found) == line:
        for sentence in found:
            if size := len(sentence.rstrip()):
                ends.append(at + size)
            at += len(sentence)
        return ends[:-1]
    for sentence in found:
        if (sentence := sentence.strip()) and (start := line.find(sentence, at)) >= 0:
            at = start + len(sentence)
            ends.append(at)
    return ends[:-1]


def _ends_by_window(line: str, language: str) -> Iterator[int]:
    start = 0
    while True:
        window = line[start : start + _WINDOW]
        ends = _ends(window, segment(language, window))
        yield from (start + end for end in ends)
        if start + _WINDOW >= len(line):
            return
        start += ends[-1] if ends else _WINDOW * 3 // 4
