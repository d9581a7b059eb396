"""JSON Lines, and JSON arrays, with one document an object."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from hf_batching.core.errors import InputError
from hf_batching.core.files import EncodingError, File
from hf_batching.corpus.columns import find_column
from hf_batching.corpus.reading.entries import Entry

MAX_ARRAY_BYTES = 256 * 2**20  # An array is read whole.


def read_json_lines(file: File, lines: Iterable[str], column: str) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            advice = "JSON Lines has one whole object a line. For plain text, give format='text'."
            yield _entry(file, f"line {number}", _parsed(file, line, number, advice), column)


def read_json_array(file: File, encoding: str, column: str) -> Iterator[Entry]:
    too_long = InputError(f"{file}: a JSON array is over the limit of 256 MB. Save it as JSON Lines, which has none.")
    if (file.size or 0) > MAX_ARRAY_BYTES:
        raise too_long
    try:
        with file.open_text(encoding) as stream:
            text = stream.read(MAX_ARRAY_BYTES + 1)
    except UnicodeError as error:
        raise EncodingError.of(error, file, 0, encoding) from None
    if len(text) > MAX_ARRAY_BYTES:
        raise too_long
    rows = _parsed(file, text.removeprefix("\ufeff"), 1, "The file must be one array of objects, or one object a line.")
    del text
    for number, row in enumerate(rows):
        yield _entry(file, f"row {number}", row, column)


def _parsed(file: File, text: str, first_line: int, advice: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}, column {error.colno}"
    except (ValueError, RecursionError) as error:
        line, cause = first_line, str(error)
    raise InputError(f"{file}, line {line}: broken JSON ({cause}). {advice}")


def _entry(file: File, where: str, row: Any, column: str) -> Entry:
    if not isinstance(row, dict):
        raise InputError(f"{file}, {where}: expected a JSON object with {column!r}, not {row!r:.60}.")
    return where, row[column if column in row else find_column(list(row), column, f"{file}, {where}")]
