"""This module cuts plain text into documents. It drops only the line breaks and blank lines between two of them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, pairwise
from typing import Any

import pyarrow as pa

from hf_batching.corpus import limits
from hf_batching.corpus.chunks import Chunks, Kind, find_cut
from hf_batching.corpus.columns import text_chunks
from hf_batching.errors import InputError

KEYWORDS = ("blank_line", "line", "file")

_BLANK_LINES = re.compile(r"\n\s*\n")
_LINE_END = re.compile(r"(\n(?:\s*\n)?)")  # It takes in the blank lines that follow.
_BREAK = re.compile(r"([\r\n]\s*)")
_ONE_BREAK = re.compile(r"(\r\n?|\n)[^\r\n]*")


def unwrapped(text: str) -> str:
    """Return `text` with each paragraph on one line."""
    pieces = _BREAK.split(text)
    for at in range(1, len(pieces), 2):
        if pieces[at + 1] and (line := pieces[at - 1].rstrip()) and _ONE_BREAK.fullmatch(pieces[at]):
            pieces[at - 1], pieces[at] = line, " "
    return "".join(pieces)


def without_blank_ends(text: str) -> str:
    """Return `text` from its first line that isn't blank to its last."""
    return "".join(_after_breaks([text])).removeprefix(_LINE_END.match("\n" + text)[0])  # type: ignore[index]


class Splitter:
    """A Splitter cuts text into documents at `boundary`, and holds no more than a chunk and a buffer at a time."""

    def __init__(self, boundary: str, unwrap: bool) -> None:
        self.boundary, self.unwrap = boundary, unwrap
        try:
            self.pattern = None if boundary in KEYWORDS else re.compile(boundary)
        except re.error as error:
            raise self.refusal(f"is not a regular expression ({error})") from None

    def split(self, buffers: Iterable[str], stats: Counter[str]) -> Iterator[Chunks]:
        """Yield the chunks of the documents in `buffers` of whole lines, and count the pattern's matches in `stats`."""
        held, opens = "", True  # `held` is what has come so far of the last document's last chunk.
        for buffer in buffers if self.boundary == "file" else _after_breaks(buffers):
            more, *documents = self._divide(buffer, stats)
            if opens and not held and self.boundary != "file":
                more = _LINE_END.sub("", more, count=1)
            documents = [held + more, *documents]
            *done, held = map(unwrapped, documents) if self.unwrap else documents
            if done := (done if done[:1] != [""] else done[1:]):
                chunks = text_chunks(pa.array(done, pa.large_string()), "text")
                chunks.opens[0], opens = opens, True
                yield chunks
            if len(held) * 4 > limits.LONG_BYTES:
                text = memoryview(held.encode())
                while len(text) > limits.LONG_BYTES:
                    cut = find_cut(text)
                    yield _chunk(bytes(text[:cut]), opens)
                    text, opens = text[cut:], False
                held = str(text, "utf-8")
        if held:
            yield _chunk(held.encode(), opens)

    def _divide(self, buffer: str, stats: Counter[str]) -> list[str]:
        """Return the text that continues the document before, and then each document that begins in the buffer."""
        if self.pattern is None:
            if self.boundary == "line":
                return _LINE_END.split(buffer)[::2]
            return [buffer] if self.boundary == "file" else _BLANK_LINES.split(buffer)
        pieces = _LINE_END.split(buffer)
        starts = list(compress(range(2, len(pieces), 2), map(self.pattern.match, pieces[2::2])))
        stats["matches"] += len(starts)
        return ["".join(pieces[start : end - 1]) for start, end in pairwise([0, *starts, len(pieces) + 1])]

    @property
    def begins(self) -> Callable[[str], Any] | None:
        """Return a test of whether reading may start at a line and give the same documents, or None if it never may."""
        if (pattern := self.pattern) is not None:
            return lambda line: line.strip() and pattern.match(line)
        return {"blank_line": lambda line: not line.strip(), "line": lambda line: True}.get(self.boundary)

    def refusal(self, why: str) -> InputError:
        return InputError(
            f"The boundary {self.boundary!r} {why}. Give 'blank_line', 'line', 'file', "
            "or a regular expression for a line that starts a document."
        )


def _after_breaks(buffers: Iterable[str]) -> Iterator[str]:
    """Yield the same lines, in buffers that begin with a line break and end with a line that isn't blank."""
    gap = "\n"
    for buffer in buffers:
        if not (filled := len(buffer.rstrip())):
            gap += buffer
            continue
        end = buffer.find("\n", filled)
        end = len(buffer) if end < 0 else end
        yield gap + buffer[:end]
        gap = buffer[end:]


def _chunk(text: bytes, opens: bool) -> Chunks:
    return Chunks.of(Kind.TEXT, pa.array([text], pa.large_binary()), [opens], [len(text)])
