"""Files that hold one document a row: JSON Lines, CSV and Parquet."""

import csv
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_batching.core.errors import InputError
from hf_batching.core.files import MAX_LINE_BYTES, File
from hf_batching.corpus.parts import PART_BYTES, find_column

Record = tuple[str, Any]  # Where in the file, and the document.

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20  # How far down a header may stand.


def read_json_lines(file: File, column: str, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(file.lines(encoding), 1):
        if not line or line.isspace():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{file}, line {number}: broken JSON ({cause}). JSON Lines has one whole object a line."
            ) from None
        if not isinstance(row, dict):
            raise InputError(f"{file}, line {number}: expected one JSON object a line, not {line!r:.60}.")
        name = column if column in row else find_column(list(row), column, f"{file}, line {number}")
        yield f"line {number}", row[name]


def read_csv(file: File, column: str, encoding: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = file.lines(encoding)
    top = list(islice(lines, _TITLE_LINES))
    if not "".join(top).strip():
        return
    number, separator, header = _find_header(file, top, column)
    place = header.index(find_column(header, column, str(file)))
    above = number
    rows = csv.reader((line + "\n" for line in chain(top[above:], lines)), delimiter=separator, strict=True)
    try:
        for cells in rows:
            if "".join(cells).strip():
                if len(cells) <= place or "".join(cells[len(header) :]).strip():
                    raise InputError(
                        f"{file}, line {number + 1}: {len(cells)} cells under a header of {len(header)}. "
                        f"Text that holds {separator!r} or a line break needs double quotes around it."
                    )
                yield f"line {number + 1}", cells[place]
            number = above + rows.line_num
    except csv.Error as error:
        raise InputError(
            f"{file}, line {number + 1}: broken CSV ({error}). "
            'A cell that starts with " must end with one, and a " inside it is written "".'
        ) from None


def _find_header(file: File, top: list[str], column: str) -> tuple[int, str, list[str]]:
    """The line number, separator and cells of the line that names `column`, or else of the first."""
    separators = ("\t" if file.suffixes[0] == ".tsv" else ",") + _SEPARATORS
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator)))
        for number, line in enumerate(top, 1)
        for separator in separators
        if line.strip()
    ]
    wanted = column.strip().casefold()
    naming = [reading for reading in readings if wanted in (cell.strip().casefold() for cell in reading[2])]
    # The first such line, unless it holds that word alone: then it may be a title above the header.
    if naming and any(cell.strip().casefold() != wanted for cell in naming[0][2] if cell):
        naming = [reading for reading in naming if reading[0] == naming[0][0]]
    return max(naming or readings[: len(separators)], key=lambda reading: sum(map(bool, reading[2])))


def read_parquet(file: File, column: str, encoding: str) -> Iterator[Record]:
    with file.open() as stream:
        source = pa.BufferReader(stream.read()) if file.suffixes[1] else stream
        parquet = pq.ParquetFile(source, buffer_size=PART_BYTES, pre_buffer=False)
        name = find_column(parquet.schema_arrow.names, column, str(file))
        batches = parquet.iter_batches(64, columns=[name], use_threads=False)
        for number, value in enumerate(chain.from_iterable(batch[0].to_pylist() for batch in batches)):
            yield f"row {number}", value


READERS = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_lines,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".parquet": read_parquet,
}
