"""Entries: the rows of files that hold one document a row, and their parts."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.corpus.parts import Kind, find_cuts
from hf_batching.corpus.reading.plaintext import unwrapped
from hf_batching.corpus.reading.survey import Survey

Entry = tuple[str, Any]  # Where in the file, and the document.
Part = tuple[bytes, bool, Kind | None]  # UTF-8 text, whether it opens a document, and its kind unless it is empty.

EMPTY: Part = b"", True, None


def entry_parts(file: File, entries: Iterable[Entry], column: str, unwrap: bool, survey: Survey) -> Iterator[Part]:
    for where, value in entries:
        if not value and isinstance(value, str | list | None):
            yield EMPTY
            continue
        if isinstance(value, str):
            kind, value = Kind.TEXT, unwrapped(value) if unwrap else value
        elif isinstance(value, list) and all(isinstance(sentence, str | None) for sentence in value):
            kind, value = Kind.SENTENCES, "\n".join(map(_one_line, value))
        else:
            raise InputError(f"{file}, {where}: {column!r} is {value!r:.60}, not a string or a list of strings.")
        try:
            text = value.encode()
        except UnicodeEncodeError:
            raise InputError(f"{file}, {where}: the text holds half of a surrogate pair.") from None
        if kind not in survey.kinds:
            survey.note_kind(kind, f"{file}, {where}")
        for start, end in pairwise([0, *find_cuts(memoryview(text)), len(text)]):
            yield text[start:end], start == 0, kind


def _one_line(sentence: str | None) -> str:
    return (sentence or "").replace("\r\n", " ").replace("\n", " ").replace("\r", " ")
