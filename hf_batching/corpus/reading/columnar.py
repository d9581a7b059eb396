"""Parquet and Arrow files, with one document a row."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_batching.corpus import limits
from hf_batching.corpus.columns import find_column
from hf_batching.corpus.reading.entries import Entry
from hf_batching.corpus.reading.spans import Span

_MOST_ROWS = 16  # At a time. Sizes are known only on average, and huge rows may follow empty ones.


def read_parquet(span: Span, column: str) -> Iterator[Entry]:
    """The row groups that begin in the span."""
    with span.file.open_seekable() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=limits.PART_BYTES, pre_buffer=False)
        name, first_row = find_column(parquet.schema_arrow.names, column, str(span.file)), 0
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            offset = group.column(0).data_page_offset
            if group.num_rows and span.start <= offset and (span.stop is None or offset < span.stop):
                options = {"row_groups": [number], "columns": [name], "use_threads": False}
                # A dictionary may make the stored size small, so the first row has a say too.
                size = max(group.total_byte_size // group.num_rows, next(parquet.iter_batches(1, **options)).nbytes)
                yield from _entries((batch[0] for batch in parquet.iter_batches(_rows(size), **options)), first_row)
            first_row += group.num_rows


def read_arrow(span: Span, column: str) -> Iterator[Entry]:
    if span.start:
        return
    file = span.file
    with file.open_seekable() as stream:
        source = pa.memory_map(file.path) if file.storage.local and file.has_ranges else stream
        batches: Iterable[Any]
        if (file.head or b"").startswith(b"ARROW1"):
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        name = find_column(reader.schema.names, column, str(file))
        yield from _entries((rows for batch in batches for rows in _slices(batch[name])), 0)


def _slices(values: pa.Array) -> Iterator[pa.Array]:
    step = _rows(values.nbytes // max(len(values), 1))
    return (values[at : at + step] for at in range(0, len(values), step))


def _rows(size: int) -> int:
    """How many rows of `size` bytes to take at a time."""
    return min(max(limits.PART_BYTES // max(size, 1), 1), _MOST_ROWS)


def _entries(arrays: Iterable[pa.Array], first_row: int) -> Iterator[Entry]:
    values = (value for array in arrays for value in array.to_pylist())
    return ((f"row {number}", value) for number, value in enumerate(values, first_row))
