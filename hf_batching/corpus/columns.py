"""A column of documents, as text or as ids, to parts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import is_list, list_offsets, offsets_of
from hf_batching.corpus import limits
from hf_batching.corpus.parts import Kind, Parts, find_cuts

_BYTES_A_TOKEN = 4  # For ids whose text is unknown.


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


def text_parts(column: pa.Array | pa.ChunkedArray, name: str) -> Parts:
    """The parts of a column of documents, each a string or a list of sentences. Strings aren't copied."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.cast(_widened(column.type)).combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = Kind.TEXT
    if is_list(column.type) and is_text(column.type.value_type):
        kind = Kind.SENTENCES
        sentences = column.flatten().cast(pa.large_string()).fill_null("")
        sentences = pc.replace_substring_regex(sentences, r"\r\n|[\r\n]", " ")
        lists = pa.LargeListArray.from_arrays(list_offsets(column), sentences)
        column = pc.binary_join(lists, pa.scalar("\n", pa.large_string()))
    elif not is_text(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, not strings or lists of strings.")
    column = column.cast(pa.large_string())
    if column.null_count:
        column = column.fill_null("")
    _, starts, data = column.buffers()
    offsets = np.frombuffer(starts, np.int64)[column.offset : column.offset + len(column) + 1]
    long = np.flatnonzero(np.diff(offsets) > limits.LONG_BYTES)
    cuts = [offsets[row] + at for row in long for at in find_cuts(data[offsets[row] : offsets[row + 1]])]
    offsets, opens = _with_cuts(offsets, cuts)
    if cuts:
        column = pa.LargeStringArray.from_buffers(len(opens), pa.py_buffer(offsets), data)
    return Parts.of(kind, column, opens, np.diff(offsets))


def _widened(kind: pa.DataType) -> pa.DataType:
    return pa.large_string() if is_text(kind) else kind  # Chunks may hold over 2 GB between them.


def token_parts(documents: pa.Table) -> Parts:
    """The parts of tokenized documents: those of their text where `tokenize_documents` noted them."""
    column = documents["input_ids"].combine_chunks()
    rows, sentences = list_offsets(column), column.flatten()
    bounds, opens, sizes = _noted_parts(documents, rows) or _estimated_parts(sentences, rows)
    return Parts.of(Kind.IDS, pa.LargeListArray.from_arrays(bounds, sentences), opens, sizes)


def _noted_parts(documents: pa.Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    if not {"part_sentences", "part_bytes"} <= set(documents.column_names):
        return None
    counts = documents["part_sentences"].combine_chunks()
    firsts, bounds = list_offsets(counts), offsets_of(counts.flatten().to_numpy())
    if not (np.array_equal(bounds[firsts], rows) and np.diff(firsts).all()):
        return None  # The ids were edited since.
    sizes = pc.list_flatten(documents["part_bytes"]).to_numpy()
    opens = np.zeros(len(sizes), bool)
    opens[firsts[:-1]] = True
    return bounds, opens, sizes


def _estimated_parts(sentences: pa.Array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends = list_offsets(sentences) * _BYTES_A_TOKEN
    cuts = []
    for row in np.flatnonzero(np.diff(ends[rows]) > limits.LONG_BYTES):
        at, end = rows[row], rows[row + 1]
        while ends[end] - ends[at] > limits.LONG_BYTES:
            at = ends.searchsorted(ends[at] + limits.PART_BYTES)
            if ends[end] - ends[at] > limits.PART_BYTES // 4:
                cuts.append(at)
    bounds, opens = _with_cuts(rows, cuts)
    return bounds, opens, np.diff(ends[bounds])


def _with_cuts(documents: np.ndarray, cuts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of parts, and which of them open a document."""
    places, opens = documents.searchsorted(cuts), np.ones(len(documents) - 1, bool)
    return np.insert(documents, places, cuts), np.insert(opens, places, False)
