"""This module reads WikiExtractor's files. Each article stands between <doc ...> and </doc>, under its title."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.corpus.readers.plain_text import without_blank_ends
from hf_batching.corpus.readers.records import Record
from hf_batching.errors import InputError
from hf_batching.io.files import File

_OPENING = re.compile(r'<doc id="')
_TITLE = re.compile(r' title="(.*)">\s*$')
# Older versions escape nothing, so `html.unescape` would take the "&copy" in a URL for a sign.
_ESCAPES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&#x27;": "'", "&amp;": "&"}


def opens_article(line: str) -> bool:
    return _OPENING.match(line) is not None


def read_articles(file: File, lines: Iterable[str]) -> Iterator[Record]:
    """Yield each article's text, still escaped, and without the title."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if opens_article(line):
            title = _TITLE.search(line)
            text = without_blank_ends("\n".join(_body(file, numbered, number)))
            first, _, rest = text.partition("\n")
            is_titled = title and _unescaped(first).strip() == _unescaped(title[1]).strip()
            yield f"line {number}", without_blank_ends(rest) if is_titled else text
        elif line.strip():
            raise InputError(f"{file}, line {number}: text outside <doc>. For plain text, give format='text'.")


def _body(file: File, numbered: Iterator[tuple[int, str]], opened: int) -> Iterator[str]:
    for _, line in numbered:
        if line.startswith("<"):
            if line.rstrip() == "</doc>":
                return
            if opens_article(line):
                break
        yield line
    raise InputError(f"{file}, line {opened}: this <doc> has no </doc>. Was the file cut short?")


def unescape(texts: pa.Array) -> pa.Array:
    texts = texts.cast(pa.large_string())
    for escape, character in _ESCAPES.items():
        texts = pc.replace_substring(texts, escape, character)
    return texts


def _unescaped(text: str) -> str:
    return unescape(pa.array([text]))[0].as_py() if "&" in text else text
