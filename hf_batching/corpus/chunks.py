"""Chunks and pools divide the work of a build, at bounds that are known before tokenizing.

A document is one *chunk*, or several where it is long. A *pool* is a run of about 4 MB of chunks, and rows are made
within a pool.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from hf_batching.corpus import limits
from hf_batching.corpus.texts import Texts

# These stand between the sentences of a list, where a space is due and where none is. UTF-8 uses neither byte.
SPACED_END, BARE_END = b"\xff", b"\xfe"
CONTEXT_BYTES = 512  # A chunk is tokenized with this much of each neighbour: see tokenization/chunk_boundaries.py.

_MARKS = (SPACED_END, BARE_END, *(mark.encode() for mark in ("\n", ". ", "。", " ", "\t", "\r", "\u3000", "\xa0")))


class Kind(Enum):
    TEXT = "text"
    SENTENCES = "sentences"  # The text has SPACED_END or BARE_END between its sentences.
    IDS = "ids"  # Each sentence is a list of ids, which the user has brought.
    SENTENCE_IDS = "ids of sentences"  # `tokenize_documents` has made a list of ids of each of the user's sentences.
    TEXT_IDS = "ids of text"  # Each sentence is a list of ids, and `tokenize_documents` found the sentences.


@dataclass(frozen=True, eq=False)
class Chunks:
    """This table has one row for each chunk, in the order of the documents."""

    kind: Kind
    content: pa.ChunkedArray  # It holds large_binary for text, and lists of lists of integers for ids.
    opens: np.ndarray  # This bool [chunks] says whether each chunk is its document's first.
    sizes: np.ndarray  # This int64 [chunks] counts the bytes of each chunk's text.
    before: str = ""  # This text precedes the first chunk, where that doesn't open its document.
    after: str = ""  # This text follows the last chunk, where its document continues.

    @classmethod
    def of(cls, kind: Kind, content: pa.Array, opens: ArrayLike, sizes: ArrayLike) -> Self:
        return cls(kind, pa.chunked_array([content]), np.asarray(opens, bool), np.asarray(sizes, np.int64))

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        kind = next((table.kind for table in tables if table.sizes.any()), tables[0].kind)
        content = pa.chunked_array([c for table in tables for c in table.content.chunks], tables[0].content.type)
        opens, sizes = (np.concatenate([getattr(table, name) for table in tables]) for name in ("opens", "sizes"))
        return cls(kind, content, opens, sizes, tables[0].before, tables[-1].after)

    @property
    def is_text(self) -> bool:
        return self.kind in (Kind.TEXT, Kind.SENTENCES)

    def __len__(self) -> int:
        return len(self.opens)

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(len(self))
        before, after = self.text_before(start), self.text_after(stop - 1)
        return type(self)(self.kind, self.content[rows], self.opens[rows], self.sizes[rows], before, after)

    def plain_texts(self) -> Texts:
        """Return each chunk's text, with a space between the sentences of a list."""
        data, offsets = Texts.of(self.content)
        return Texts(
            np.where(data >= BARE_END[0], np.uint8(32), data) if self.kind is Kind.SENTENCES else data, offsets
        )

    def start_of(self, chunk: int) -> str:
        return _readable(self.content[chunk].as_buffer()[:CONTEXT_BYTES])

    def end_of(self, chunk: int) -> str:
        return _readable(self.content[chunk].as_buffer()[-CONTEXT_BYTES:])

    def text_before(self, chunk: int) -> str:
        """Return the end of the chunk before this one, if both are of one document."""
        if chunk == 0:
            return self.before
        return self.end_of(chunk - 1) if self._continues(chunk) else ""

    def text_after(self, chunk: int) -> str:
        if chunk == len(self) - 1:
            return self.after
        return self.start_of(chunk + 1) if self._continues(chunk + 1) else ""

    def _continues(self, chunk: int) -> bool:
        return self.is_text and 0 < chunk < len(self) and not self.opens[chunk]

    def filter(self, kept: np.ndarray) -> Self:
        """Return the chunks that `kept`, bool [chunks], marks. It must keep or drop each document whole."""
        return type(self)(self.kind, self.content.filter(kept), self.opens[kept], self.sizes[kept])

    def compact(self) -> Self:
        """Return a copy in one buffer, which holds these chunks and not the tables that they were sliced from."""
        return replace(self, content=pa.chunked_array([pa.concat_arrays(self.content.chunks)]))


def _readable(text: np.ndarray | memoryview | pa.Buffer) -> str:
    return bytes(text).replace(SPACED_END, b" ").decode(errors="ignore")


def find_cut(text: np.ndarray | memoryview | pa.Buffer) -> int:
    """Return where the first chunk of UTF-8 `text` ends, at white space if it can. The text is over LONG_BYTES."""
    head = bytes(text[: limits.CHUNK_BYTES])
    for start in (limits.CHUNK_BYTES * 3 // 4, CONTEXT_BYTES):
        for mark in _MARKS:
            at = head.rfind(mark, start)
            if at >= 0 and (cut := len(head[: at + len(mark)].rstrip(b" \t\r\n" + SPACED_END + BARE_END))) >= start:
                return cut
    return max(at for at in range(len(head) - 4, len(head)) if head[at] & 0xC0 != 0x80)


def find_cuts(text: np.ndarray | memoryview | pa.Buffer) -> Iterator[int]:
    """Yield the byte offset at which each chunk but the last of a whole document ends."""
    at = 0
    while len(text) - at > limits.LONG_BYTES:
        at += find_cut(text[at:])
        yield at


def marked(tables: Iterable[Chunks], mark: Callable[[Chunks], np.ndarray]) -> Iterator[tuple[Chunks, np.ndarray]]:
    """Yield each table with an array [chunks] that gives each chunk the value of its document.

    `mark` returns one value for each document that opens in a table. A document keeps it in the tables that follow.
    """
    last = np.zeros(1, bool)
    for chunks in tables:
        values = np.concatenate([last, mark(chunks)])
        last = values[-1:]
        yield chunks, values[np.cumsum(chunks.opens)]


def chosen(tables: Iterable[Chunks], choose: Callable[[Chunks], np.ndarray]) -> Iterator[Chunks]:
    """Yield the chunks of some documents. `choose` returns a bool for each document that opens in a table."""
    return (chunks.filter(kept) for chunks, kept in marked(tables, choose) if kept.any())


def in_turn(values: np.ndarray) -> Callable[[Chunks], np.ndarray]:
    """Return a function for `marked` or `chosen` that hands out `values`, an array [documents], table by table."""
    done = 0

    def following(chunks: Chunks) -> np.ndarray:
        nonlocal done
        start, done = done, done + int(chunks.opens.sum())
        return values[start:done]

    return following


def pools(tables: Iterable[Chunks]) -> Iterator[Chunks]:
    """Regroup tables of chunks into pools. A rest of under half a pool joins the pool before it."""
    held: list[Chunks] = []
    total = 0
    for table in tables:
        held.append(table)
        total += int(table.sizes.sum()) + len(table)  # Empty documents fill a pool too.
        while total >= limits.POOL_BYTES * 3 // 2:
            joined = Chunks.join(held)
            ends = np.cumsum(joined.sizes + 1)
            count = int(ends.searchsorted(limits.POOL_BYTES)) + 1
            rest = total - int(ends[count - 1])
            held = [joined]
            if rest < limits.POOL_BYTES // 2:
                break
            yield joined[:count]
            held, total = [joined[count:]], rest
    if total:
        yield Chunks.join(held)
