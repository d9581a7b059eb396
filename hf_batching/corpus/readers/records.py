"""This module gathers the records of files that hold one document per row into Arrow columns."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from hf_batching.corpus import limits
from hf_batching.errors import InputError
from hf_batching.io.files import File

Record = tuple[str, Any]  # A record is a place in the file, such as "line 3", and the document there.

_MOST_ROWS = 50_000


def columns_of(file: File, records: Iterable[Record], column: str) -> Iterator[pa.Array]:
    """Check the records one by one, and yield their documents in arrays of about a chunk's size."""
    values: list[Any] = []
    size = 0
    forms: dict[type, str] = {}
    for where, value in records:
        sentences = value if isinstance(value, list) else [value]
        if not all(isinstance(sentence, str | None) for sentence in sentences):
            raise InputError(f"{file}, {where}: {column!r} is {value!r:.60}, not a string or a list of strings.")
        try:
            size += sum(len(sentence.encode()) for sentence in sentences if sentence)
        except UnicodeEncodeError:
            raise InputError(f"{file}, {where}: the text holds half of a surrogate pair.") from None
        if value and type(value) not in forms:
            forms[type(value)] = f"{file}, {where}"
            if len(forms) > 1:
                raise two_forms(forms[str], forms[list])
        values.append(value or None)
        if size >= limits.CHUNK_BYTES or len(values) == _MOST_ROWS:
            yield pa.array(values)
            values, size = [], 0
    if values:
        yield pa.array(values)


def two_forms(text: str, sentences: str) -> InputError:
    return InputError(f"{text} has plain text, but {sentences} a list of sentences. Use one form.")
