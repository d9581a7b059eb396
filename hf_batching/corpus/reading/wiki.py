"""WikiExtractor's files: articles between <doc ...> and </doc>, each with its title repeated on the first line."""

import re
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import unescape

from hf_batching.core.errors import InputError
from hf_batching.core.files import File

_OPENING = re.compile(r'<doc id="')
_TITLE = re.compile(r' title="(.*)">\s*$')
# Not `html.unescape`: older versions escape nothing, and it would take the "&copy" in a URL for a sign.
_QUOTES = {"&quot;": '"', "&#39;": "'", "&#x27;": "'"}


def opens_article(line: str) -> bool:
    return _OPENING.match(line) is not None


def read_articles(file: File, lines: Iterable[str]) -> Iterator[Iterator[str]]:
    """The lines of each article. Read each to its end before the next."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if opens_article(line):
            title = _TITLE.search(line)
            yield _body(file, numbered, number, _unescaped(title[1]).strip() if title else None)
        elif line.strip():
            raise InputError(f"{file}, line {number}: text outside <doc>. For plain text, give format='text'.")


def _body(file: File, numbered: Iterator[tuple[int, str]], opened: int, title: str | None) -> Iterator[str]:
    for _, line in numbered:
        if line.startswith("<"):
            if line.rstrip() == "</doc>":
                return
            if opens_article(line):
                break
        line = _unescaped(line)
        if title is not None and line.strip():
            is_title, title = line.strip() == title, None
            if is_title:
                continue
        yield line
    raise InputError(f"{file}, line {opened}: this <doc> has no </doc>. Was the file cut short?")


def _unescaped(text: str) -> str:
    return unescape(text, _QUOTES) if "&" in text else text
