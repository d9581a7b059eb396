"""This module reads Parquet and Arrow files, which hold one document per row."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from hf_batching.corpus import limits
from hf_batching.corpus.columns import find_column
from hf_batching.corpus.readers.byte_ranges import ByteRange
from hf_batching.errors import InputError
from hf_batching.io.files import File

_MOST_ROWS = 4096  # No batch has more. Sizes are known only on average, and huge rows may follow empty ones.


def read_parquet(byte_range: ByteRange, stream: io.BufferedReader, column: str) -> Iterator[pa.Array]:
    """Yield the column of the row groups that begin in the byte range, a batch at a time."""
    file, start, stop = byte_range
    with file.seekable(stream) as source:
        parquet = pq.ParquetFile(
            source, buffer_size=limits.CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        name = find_column(parquet.schema_arrow.names, column, str(file))
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            offset = group.column(0).data_page_offset
            if group.num_rows and start <= offset and (stop is None or offset < stop):
                stored = group.total_byte_size // group.num_rows
                # A dictionary may make the stored size small, so batches start at one row and follow what they find.
                for batch in parquet.iter_batches(1, [number], [name], use_threads=False):
                    parquet.reader.set_batch_size(min(_rows(max(stored, batch.nbytes // len(batch))), 8 * len(batch)))
                    yield batch[0]


def read_arrow(byte_range: ByteRange, stream: io.BufferedReader, column: str) -> Iterator[pa.Array]:
    if byte_range.start:
        return
    file, has_footer = byte_range.file, stream.peek().startswith(b"ARROW1")
    with file.seekable(stream) as source:
        batches: Iterable[pa.RecordBatch]
        if has_footer:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        name = find_column(reader.schema.names, column, str(file))
        for values in (batch[name] for batch in batches):
            step = _rows(values.nbytes // max(len(values), 1))
            yield from (values[at : at + step] for at in range(0, len(values), step))


def checked(file: File, columns: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Pass the columns on, and refuse strings that aren't UTF-8. Neither format's reader checks that."""
    rows = 0
    for column in columns:
        if not _is_valid(column):
            rows += next(row for row in range(len(column)) if not _is_valid(pa.concat_arrays([column[row : row + 1]])))
            raise InputError(f"{file}, row {rows}: the text is not UTF-8.")
        rows += len(column)
        yield column


def _is_valid(column: pa.Array) -> bool:
    with suppress(pa.ArrowInvalid):
        column.validate(full=True)
        return True
    return False


def _rows(size: int) -> int:
    """Return how many rows of `size` bytes to take at a time."""
    return min(max(limits.CHUNK_BYTES // max(size, 1), 1), _MOST_ROWS)
