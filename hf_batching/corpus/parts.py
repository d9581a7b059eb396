"""Parts and pools: the units of work, whose bounds are known before tokenizing.

A document is one *part*, or several where it is long. A *pool* is a run of about 4 MB of parts, and pairs
are made within a pool. Every route cuts by the rules here, which is why they all give the same rows.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import is_list, offsets_of

POOL_BYTES = 4_000_000
PART_BYTES = 1_000_000
LONG_BYTES = PART_BYTES * 3 // 2  # Only text longer than this is cut, so that no part is a scrap.
BYTES_PER_TOKEN = 4  # For ids whose text is unknown.

# A table of parts has one of the columns "text", "sentences" (text with exactly one sentence a line) and
# "input_ids", and beside it "opens" (the part is its document's first) and "size" (bytes of text).


def find_cut(text: Any) -> int:
    """Where to end the first part of UTF-8 `text`, which is longer than LONG_BYTES."""
    start = PART_BYTES * 3 // 4
    window = bytes(text[start:PART_BYTES])
    for mark in (b"\n", b". ", "。".encode(), b" "):
        if (at := window.rfind(mark)) >= 0:
            return start + at + len(mark)
    return start + max(at for at in range(len(window) - 4, len(window)) if window[at] & 0xC0 != 0x80)


def find_cuts(text: Any) -> Iterator[int]:
    """Where each part but the last of a whole document ends."""
    at = 0
    while len(text) - at > LONG_BYTES:
        at += find_cut(text[at:])
        yield at


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def is_tokenized(schema: pa.Schema) -> bool:
    kind = schema.field("input_ids").type if "input_ids" in schema.names else pa.null()
    return is_list(kind) and is_list(kind.value_type) and pa.types.is_integer(kind.value_type.value_type)


def find_column(names: list[str], wanted: str, where: str) -> str:
    """`wanted`, or the one name that differs from it only in case or in spaces around it."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) != 1:
        raise InputError(
            f"{where}: no column {wanted!r}. The columns are {names!r:.300}. "
            "Choose one with --text-column (in Python, text_column=)."
        )
    return alike[0]


def text_parts(column: pa.Array | pa.ChunkedArray, name: str) -> pa.Table:
    """The parts of a column of documents, each a string or a list of sentences. Strings aren't copied."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = "text"
    if is_list(column.type) and is_text(column.type.value_type):
        kind = "sentences"
        sentences = column.flatten().cast(pa.large_string()).fill_null("")
        sentences = pc.replace_substring_regex(sentences, r"\r\n|[\r\n]", " ")
        lists = pa.LargeListArray.from_arrays(_list_offsets(column), sentences)
        column = pc.binary_join(lists, pa.scalar("\n", pa.large_string()))
    elif not is_text(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, not strings or lists of strings.")
    column = column.cast(pa.large_string())
    if column.null_count:
        column = column.fill_null("")
    _, starts, data = column.buffers()
    offsets = np.frombuffer(starts, np.int64)[column.offset : column.offset + len(column) + 1]
    long = np.flatnonzero(np.diff(offsets) > LONG_BYTES)
    cuts = [offsets[row] + at for row in long for at in find_cuts(data[offsets[row] : offsets[row + 1]])]
    opens = np.ones(len(column), bool)
    if cuts:
        places = offsets.searchsorted(cuts)
        offsets, opens = np.insert(offsets, places, cuts), np.insert(opens, places, False)
        column = pa.LargeStringArray.from_buffers(len(opens), pa.py_buffer(offsets), data)
    return pa.table({kind: column, "opens": opens, "size": np.diff(offsets)})


def token_parts(documents: pa.Table) -> pa.Table:
    """The parts of tokenized documents: those of their text where `tokenize_documents` noted them."""
    column = documents["input_ids"].combine_chunks()
    rows = _list_offsets(column)
    sentences = column.flatten()
    bounds = None
    if {"part_sentences", "part_bytes"} <= set(documents.column_names):
        counts = documents["part_sentences"].combine_chunks()
        firsts, noted = _list_offsets(counts), offsets_of(counts.flatten().to_numpy())
        if np.array_equal(noted[firsts], rows) and np.diff(firsts).all():  # Else the ids were edited since.
            bounds, sizes = noted, pc.list_flatten(documents["part_bytes"]).to_numpy()
            opens = np.zeros(len(sizes), bool)
            opens[firsts[:-1]] = True
    if bounds is None:
        ends = _list_offsets(sentences) * BYTES_PER_TOKEN
        cuts = []
        for row in np.flatnonzero(np.diff(ends[rows]) > LONG_BYTES):
            at, end = rows[row], rows[row + 1]
            while ends[end] - ends[at] > LONG_BYTES:
                at = ends.searchsorted(ends[at] + PART_BYTES)
                if ends[end] - ends[at] > PART_BYTES // 4:
                    cuts.append(at)
        places = rows.searchsorted(cuts)
        bounds, opens = np.insert(rows, places, cuts), np.insert(np.ones(len(column), bool), places, False)
        sizes = np.diff(ends[bounds])
    parts = pa.LargeListArray.from_arrays(bounds, sentences)
    return pa.table({"input_ids": parts, "opens": opens, "size": sizes.astype(np.int64)})


def _list_offsets(lists: pa.Array) -> np.ndarray:
    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())


def pools(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup tables of parts into pools. A rest of under half a pool joins the pool before it."""
    held: list[pa.Table] = []
    total = 0
    for table in parts:
        held.append(table)
        total += int(_weights(table).sum())
        while total >= POOL_BYTES * 3 // 2:
            joined = _join(held)
            ends = np.cumsum(_weights(joined))
            count = int(ends.searchsorted(POOL_BYTES)) + 1
            held = [joined]
            if total - ends[count - 1] < POOL_BYTES // 2:
                break
            yield joined.slice(0, count)
            held, total = [joined.slice(count)], total - int(ends[count - 1])
    if total:
        yield _join(held)


def _weights(parts: pa.Table) -> np.ndarray:
    return parts["size"].to_numpy() + 1  # Empty documents fill a pool too.


def _join(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables([table for table in tables if len(table)], promote_options="permissive")


def pack(pool: pa.Table) -> pa.Buffer:
    """A pool for another process, in Arrow's stream format, which holds a slice and not its whole parent."""
    # A fresh copy, whose bytes depend on its content alone and not on how the reader cut its tables.
    pool = pa.table({name: pa.concat_arrays(pool[name].chunks) for name in pool.column_names})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, pool.schema) as writer:
        writer.write_table(pool)
    return sink.getvalue()


def unpack(packed: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()
