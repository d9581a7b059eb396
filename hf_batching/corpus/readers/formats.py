"""This module tells a file's format from its name and its first bytes."""

import os
import re

from hf_batching.errors import InputError
from hf_batching.io.files import File

FORMATS = ("text", "json", "csv", "parquet", "arrow", "wikiextractor")
COLUMNAR = ("parquet", "arrow")

_BY_SUFFIX = {
    **dict.fromkeys([".jsonl", ".jsonlines", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather"], "arrow"),
}
_BY_SIGNATURE = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_BY_FIRST_LINE = {re.compile(r'(\[\s*)?\{\s*"'): "json", re.compile(r'<doc id="'): "wikiextractor"}
# The releases of WikiExtractor that escape their text also write "revid", which other Wikipedia corpora lack.
_WIKI_JSON = re.compile(r'\{"id": "\d+", "revid": "\d+", "url": "')
_NOT_TEXT = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"PK\x03\x04", b"\x1f\x8b")


def format_of(file: File, head: bytes, chosen: str | None, encoding: str) -> str:
    """Return one of FORMATS. `head` is the file's first bytes, and `chosen` is the format that the user gave."""
    found = chosen or _BY_SUFFIX.get(file.suffixes[0])
    found = found or next((name for mark, name in _BY_SIGNATURE.items() if head.startswith(mark)), None)
    if found not in COLUMNAR and head.startswith(_NOT_TEXT):
        glob = os.path.join(os.path.dirname(str(file)), "*.txt")
        raise InputError(f"{file} is not a text file. Choose the files with a glob, such as '{glob}'.")
    start = opening_text(head, encoding)
    if chosen is None and found in (None, "json") and _WIKI_JSON.match(start):
        return "wikiextractor"
    return found or next((name for pattern, name in _BY_FIRST_LINE.items() if pattern.match(start)), "text")


def opening_text(head: bytes, encoding: str) -> str:
    """Return a file's first characters that are not white space."""
    return head[:4096].decode(encoding, "replace").lstrip("\ufeff \t\r\n")
