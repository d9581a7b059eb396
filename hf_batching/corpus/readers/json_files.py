"""This module reads JSON Lines and JSON arrays, which hold one document per object."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json

from hf_batching.corpus.columns import find_column
from hf_batching.corpus.readers.records import Record
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import count_lines, whole_lines

MAX_ARRAY_BYTES = 256 * 2**20  # An array is read whole.

Gather = Callable[[File, Iterable[Record]], Iterator[pa.Array]]  # It checks records, and makes columns of them.


def read_json_lines(file: File, buffers: Iterable[bytes], column: str, gather: Gather) -> Iterator[pa.Array]:
    """Yield the documents as Arrow columns.

    Arrow reads a buffer in which each line has the column as a string. Python reads any other, and words the errors.
    """
    schema = pa.schema({column: pa.large_string()})
    parsing = pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    lines = 0
    for buffer in buffers:
        count, texts = count_lines(buffer), None
        with suppress(pa.ArrowInvalid):
            reading = pa.json.ReadOptions(use_threads=False, block_size=len(buffer) + 1)
            found = pa.json.read_json(pa.BufferReader(buffer), reading, parsing)[column].combine_chunks()
            found.validate(full=True)
            texts = found if len(found) == count and not found.null_count else None
        yield from (gather(file, _records(file, buffer.decode(), lines, column)) if texts is None else [texts])
        lines += count


def _records(file: File, buffer: str, above: int, column: str) -> Iterator[Record]:
    for number, line in enumerate(buffer.split("\n"), above + 1):
        if line and not line.isspace():
            advice = "JSON Lines has one whole object per line. For plain text, give format='text'."
            yield _record(file, f"line {number}", _parsed(file, line, number, advice), column)


def read_json_array(
    file: File, stream: io.BufferedReader, encoding: str, column: str, gather: Gather
) -> Iterator[pa.Array]:
    if (file.size or 0) > MAX_ARRAY_BYTES or len(data := stream.read(MAX_ARRAY_BYTES + 1)) > MAX_ARRAY_BYTES:
        raise InputError(f"{file}: a JSON array is over the limit of 256 MB. Save it as JSON Lines, which has none.")
    text = b"".join(whole_lines(file, [data], encoding, any_length=True)).decode()
    rows = _parsed(file, text, 1, "The file must be one array of objects, or one object per line.")
    return gather(file, (_record(file, f"row {number}", row, column) for number, row in enumerate(rows)))


def _parsed(file: File, text: str, first_line: int, advice: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}, column {error.colno}"
    except (ValueError, RecursionError) as error:
        line, cause = first_line, str(error)
    raise InputError(f"{file}, line {line}: broken JSON ({cause}). {advice}")


def _record(file: File, where: str, row: Any, column: str) -> Record:
    if not isinstance(row, dict):
        raise InputError(f"{file}, {where}: expected a JSON object with {column!r}, not {row!r:.60}.")
    return where, row[column if column in row else find_column(list(row), column, f"{file}, {where}")]
