"""This module cuts plain text into documents. It drops only the line breaks and blank lines between two of them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, pairwise

import pyarrow as pa

from hf_batching.corpus import limits
from hf_batching.corpus.chunks import Chunks, Kind, find_cut
from hf_batching.corpus.columns import text_chunks
from hf_batching.errors import InputError

MANY_LINES = 1000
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
    return _LINE_END.sub("", "\n" + text[: _filled_end(text)], count=1)


class Splitter:
    """A Splitter cuts text into documents, and holds no more than a chunk and a buffer at a time.

    A `boundary` of None cuts at blank lines, and counts the lines by which the corpus is then judged.
    """

    def __init__(self, boundary: str | None, unwrap: bool, delimiter: str | None) -> None:
        self.boundary, self.unwrap, self.delimiter = boundary, unwrap, (delimiter or "").strip()
        self.delimiter_line = re.compile(rf"\n[^\S\n]*{re.escape(self.delimiter)}[^\S\n]*(?![^\n])")
        try:
            self.pattern = None if boundary is None or boundary in KEYWORDS else re.compile(boundary)
        except re.error as error:
            raise self.refusal(f"is not a regular expression ({error})") from None

    def split(self, buffers: Iterable[str], stats: Counter[str]) -> Iterator[Chunks]:
        """Yield the chunks of the documents in `buffers` of whole lines, and count matches and lines in `stats`."""
        held, opens, lines = "", True, 0  # `held` is what has come so far of the last document's last chunk.
        is_file = self.boundary == "file"  # Such a document keeps the blank lines at the file's ends.
        for number, buffer in enumerate(_after_breaks(buffers, keeps_end=is_file)):
            more, *documents = self._divide(buffer, stats)
            if self.boundary is None:
                *ended, lines = lines + more.count("\n"), *(text.count("\n") + bool(text) for text in documents)
                _count_lines(ended, stats)
            if opens and not held:
                more = more[1:] if is_file and not number else _LINE_END.sub("", more, count=1)
            documents = [held + more, *documents]
            *done, held = map(unwrapped, documents) if self.unwrap else documents
            if done := list(filter(None, done)):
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
        _count_lines([lines], stats)
        if held:
            yield _chunk(held.encode(), opens)

    def _divide(self, buffer: str, stats: Counter[str]) -> list[str]:
        """Return the text that continues the document before, and then each document that begins in the buffer."""
        if not (self.delimiter and self.delimiter in buffer):
            return self._at_boundary(buffer, stats)
        first, *others = (text[: _filled_end(text)] for text in self.delimiter_line.split(buffer))
        documents = self._at_boundary(first, stats)
        for text in others:
            opening, *rest = self._at_boundary(text, stats)
            documents += [_LINE_END.sub("", opening, count=1), *rest]
        return documents

    def _at_boundary(self, buffer: str, stats: Counter[str]) -> list[str]:
        if self.pattern is None:
            if self.boundary == "line":
                return _LINE_END.split(buffer)[::2]
            return [buffer] if self.boundary == "file" else _BLANK_LINES.split(buffer)
        pieces = _LINE_END.split(buffer)
        starts = list(compress(range(2, len(pieces), 2), map(self.pattern.match, pieces[2::2])))
        stats["matches"] += len(starts)
        return ["".join(pieces[start : end - 1]) for start, end in pairwise([0, *starts, len(pieces) + 1])]

    def begins(self, line: str) -> bool:
        """Say whether reading may start at a line and give the same documents. Under "file" it never may."""
        if self.delimiter and line.strip() == self.delimiter:
            return True
        if self.pattern is not None:
            return bool(line.strip() and self.pattern.match(line))
        return self.boundary == "line" or not line.strip()

    def refusal(self, why: str) -> InputError:
        return InputError(
            f"The boundary {self.boundary!r} {why}. Give 'blank_line', 'line', 'file', "
            "or a regular expression for a line that starts a document. "
            f"With 'file', documents end only at lines that equal the delimiter, which is {self.delimiter!r}."
        )


def _after_breaks(buffers: Iterable[str], keeps_end: bool) -> Iterator[str]:
    """Yield the same lines, in buffers that begin with a line break and end with a line that isn't blank.

    With `keeps_end`, what follows the last such line comes last.
    """
    gap = "\n"
    for buffer in buffers:
        if end := _filled_end(buffer):
            yield gap + buffer[:end]
            gap = ""
        gap += buffer[end:]
    if keeps_end:
        yield gap


def _filled_end(text: str) -> int:
    """Return where the last line that isn't blank ends, or 0."""
    filled = len(text.rstrip())
    end = text.find("\n", filled)
    return filled and (len(text) if end < 0 else end)


def _count_lines(documents: list[int], stats: Counter[str]) -> None:
    """Count the lines of documents, given the number that each has."""
    stats.update(lines=sum(documents), lines_of_long_documents=sum(count for count in documents if count >= MANY_LINES))


def _chunk(text: bytes, opens: bool) -> Chunks:
    return Chunks.of(Kind.TEXT, pa.array([text], pa.large_binary()), [opens], [len(text)])
