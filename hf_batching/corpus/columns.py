"""This module turns a column of documents, as text or as ids, into chunks and back."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.core.ragged import is_list, list_offsets, offsets_of
from hf_batching.corpus import limits
from hf_batching.corpus.chunks import BARE_END, SPACED_END, Chunks, Kind, find_cuts
from hf_batching.corpus.texts import Texts
from hf_batching.errors import InputError

GIVEN = "sentences_given"  # This column marks tokenized documents whose sentences were the user's.

_BYTES_A_TOKEN = 4  # This is assumed for ids whose text is unknown.


class NoColumn(InputError):
    """Its one argument says which column is absent. A caller that has no `text_column` gives other advice."""

    def __str__(self) -> str:
        return f"{self.args[0]} Choose one with --text-column (in Python, text_column=)."


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def is_tokenized(schema: pa.Schema) -> bool:
    kind = schema.field("input_ids").type if "input_ids" in schema.names else pa.null()
    return is_list(kind) and is_list(kind.value_type) and pa.types.is_integer(kind.value_type.value_type)


def require_column_name(name: object) -> None:
    if not isinstance(name, str):
        raise InputError(f"text_column names one column, not {name!r:.60}. To use several, join them first with map.")


def find_column(names: list[str], wanted: str, where: str) -> str:
    """Return `wanted`, or the one name that differs from it only in case or in spaces around it."""
    require_column_name(wanted)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) != 1:
        raise NoColumn(f"{where}: no column {wanted!r}. The columns are {names!r:.300}.")
    return alike[0]


def text_chunks(column: pa.Array | pa.ChunkedArray, name: str) -> Chunks:
    """Return the chunks of a column of documents, each a string or a list of sentences. Strings aren't copied."""
    if isinstance(column, pa.ChunkedArray):
        return Chunks.join([text_chunks(array, name) for array in column.chunks or [pa.array([], column.type)]])
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        kind, texts = Kind.TEXT, Texts.of(_binary(column))
    elif is_list(column.type) and is_text(column.type.value_type):
        kind, texts = Kind.SENTENCES, _joined(column)
    else:
        raise InputError(f"Column {name!r} holds {column.type}, not strings or lists of strings.")
    data, offsets = texts
    long = np.flatnonzero(np.diff(offsets) > limits.LONG_BYTES)
    cuts = [offsets[row] + at for row in long for at in find_cuts(data[offsets[row] : offsets[row + 1]])]
    offsets, opens = _with_cuts(offsets, cuts)
    return Chunks.of(kind, Texts(data, offsets).binary(), opens, np.diff(offsets))


def _binary(strings: pa.Array) -> pa.Array:
    strings = strings.cast(pa.large_binary())
    return strings.fill_null(b"") if strings.null_count else strings


def _joined(documents: pa.Array) -> Texts:
    """Join each list of sentences into one text. A space is due between two unless one brings its own."""
    lists = pa.LargeListArray.from_arrays(list_offsets(documents), _binary(documents.flatten()))
    data, offsets = Texts.of(pc.binary_join(lists, pa.scalar(SPACED_END, pa.large_binary())))
    ends, data = np.flatnonzero(data == SPACED_END[0]), data.copy()
    is_space = np.isin(np.arange(256), list(b" \t\r\n" + SPACED_END))
    before, after = data[ends - 1], data.take(ends + 1, mode="clip")
    bare = (is_space[before] & (before != SPACED_END[0])) | is_space[after]
    data[ends[bare | np.isin(ends, offsets) | np.isin(ends + 1, offsets)]] = BARE_END[0]
    return Texts(data, offsets)


def whole_documents(chunks: Chunks) -> pa.Array:
    """Return the column of which `text_chunks` would make these chunks."""
    data, offsets = Texts.of(chunks.content)
    documents = Texts(data, offsets[np.append(chunks.opens, True)]).binary()
    if chunks.kind is Kind.TEXT:
        return documents.view(pa.large_string()).cast(pa.string())  # The type that load_dataset gives.
    sentences = pc.split_pattern(pc.replace_substring(documents, BARE_END, SPACED_END), SPACED_END)
    return sentences.cast(pa.list_(pa.string()))


def token_chunks(documents: pa.Table) -> Chunks:
    """Return the chunks of tokenized documents. They are those of the text if `tokenize_documents` stored them."""
    column = documents["input_ids"].combine_chunks()
    rows, sentences = list_offsets(column), column.flatten()
    bounds, opens, sizes = _stored_chunks(documents, rows) or _estimated_chunks(sentences, rows)
    ours = Kind.SENTENCE_IDS if GIVEN in documents.column_names else Kind.TEXT_IDS
    kind = ours if "part_sentences" in documents.column_names else Kind.IDS
    return Chunks.of(kind, pa.LargeListArray.from_arrays(bounds, sentences), opens, sizes)


def _stored_chunks(documents: pa.Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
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


def _estimated_chunks(sentences: pa.Array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends = list_offsets(sentences) * _BYTES_A_TOKEN
    cuts = []
    for row in np.flatnonzero(np.diff(ends[rows]) > limits.LONG_BYTES):
        at, end = rows[row], rows[row + 1]
        while ends[end] - ends[at] > limits.LONG_BYTES:
            at = ends.searchsorted(ends[at] + limits.CHUNK_BYTES)
            if ends[end] - ends[at] > limits.CHUNK_BYTES // 4:
                cuts.append(at)
    bounds, opens = _with_cuts(rows, cuts)
    return bounds, opens, np.diff(ends[bounds])


def _with_cuts(documents: np.ndarray, cuts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the chunks' offsets [chunks + 1], and which of them open a document, as bool [chunks]."""
    places, opens = documents.searchsorted(cuts), np.ones(len(documents) - 1, bool)
    if not cuts:
        return documents, opens
    return np.insert(documents, places, cuts), np.insert(opens, places, False)
