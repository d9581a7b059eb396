"""Parts and pools: the shares of work, whose bounds are known before tokenizing.

A document is one *part*, or several where it is long. A *pool* is a run of about 4 MB of parts, and rows
are made within a pool. Every route cuts by the rules here, which is why they all give the same rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from hf_batching.corpus import limits


class Kind(Enum):
    TEXT = "text"
    SENTENCES = "sentences"  # Text with exactly one sentence a line.
    IDS = "ids"  # One list of ids for each sentence.


@dataclass(frozen=True, eq=False)
class Parts:
    """A table of parts."""

    kind: Kind
    content: pa.ChunkedArray
    opens: np.ndarray  # Whether each is its document's first.
    sizes: np.ndarray  # Bytes of text.

    @classmethod
    def of(cls, kind: Kind, content: pa.Array, opens: Any, sizes: Any) -> Self:
        return cls(kind, pa.chunked_array([content]), np.asarray(opens, bool), np.asarray(sizes, np.int64))

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        kind = next((table.kind for table in tables if table.sizes.any()), tables[0].kind)
        content = pa.chunked_array([c for table in tables for c in table.content.chunks], tables[0].content.type)
        opens = np.concatenate([table.opens for table in tables])
        return cls(kind, content, opens, np.concatenate([table.sizes for table in tables]))

    def __len__(self) -> int:
        return len(self.opens)

    def __getitem__(self, span: slice) -> Self:
        return type(self)(self.kind, self.content[span], self.opens[span], self.sizes[span])

    def compact(self) -> Self:
        """A copy in one buffer, which holds these parts and not the tables that they were sliced from."""
        return self.of(self.kind, pa.concat_arrays(self.content.chunks), self.opens, self.sizes)

    def text(self) -> tuple[np.ndarray, pa.Buffer]:
        """The offsets and the UTF-8 bytes of parts that are text."""
        _, starts, data = self.compact().content.chunk(0).buffers()
        offsets = np.frombuffer(starts, np.int64)[: len(self) + 1]
        return offsets, data[: offsets[-1]]


def find_cut(text: Any) -> int:
    """Where to end the first part of UTF-8 `text`, which is longer than LONG_BYTES."""
    start = limits.PART_BYTES * 3 // 4
    window = bytes(text[start : limits.PART_BYTES])
    for mark in (b"\n", b". ", "。".encode(), b" "):
        if (at := window.rfind(mark)) >= 0:
            return start + at + len(mark)
    return start + max(at for at in range(len(window) - 4, len(window)) if not continues_character(window[at]))


def continues_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80


def find_cuts(text: Any) -> Iterator[int]:
    """Where each part but the last of a whole document ends."""
    at = 0
    while len(text) - at > limits.LONG_BYTES:
        at += find_cut(text[at:])
        yield at


class Sized(Protocol):
    """All that `pools` needs of a table of parts."""

    @property
    def sizes(self) -> np.ndarray: ...

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self: ...

    def __getitem__(self, span: slice) -> Self: ...


Table = TypeVar("Table", bound=Sized)


def pools(tables: Iterable[Table]) -> Iterator[Table]:
    """Regroup tables of parts into pools. A rest of under half a pool joins the pool before it."""
    held: list[Table] = []
    total = 0
    for table in tables:
        held.append(table)
        total += int(_weights(table).sum())
        while total >= limits.POOL_BYTES * 3 // 2:
            joined = table.join(held)
            ends = np.cumsum(_weights(joined))
            count = int(ends.searchsorted(limits.POOL_BYTES)) + 1
            rest = total - int(ends[count - 1])
            held = [joined]
            if rest < limits.POOL_BYTES // 2:
                break
            yield joined[:count]
            held, total = [joined[count:]], rest
    if total:
        yield held[0].join(held)


def _weights(table: Sized) -> np.ndarray:
    return table.sizes + 1  # Empty documents fill a pool too.
