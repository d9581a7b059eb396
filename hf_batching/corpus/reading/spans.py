"""Spans: the shares of files that workers read.

A file is cut at even byte offsets, unread. A span then holds the documents that *begin* in its range, so its reader
moves both bounds on to the next document. A file that can't be read from the middle belongs to its first span.
"""

import codecs
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hf_batching.core.files import MAX_LINE_BYTES, File
from hf_batching.corpus import limits


class Span(NamedTuple):
    file: File
    start: int = 0
    stop: int | None = None  # None for the file's end.

    @property
    def size(self) -> int:
        return (self.stop or self.file.size or limits.POOL_BYTES) - self.start


def cut_files(files: Iterable[File]) -> Iterator[Span]:
    step = 2 * limits.POOL_BYTES
    for file in files:
        start = 0
        while file.size is not None and file.size - start > step and file.has_ranges:
            yield Span(file, start, start + step)
            start += step
        yield Span(file, start)


def joined(spans: Iterable[Span]) -> list[Span]:
    """Consecutive spans, with those of one file as one."""
    found: list[Span] = []
    for span in spans:
        if found and span.start and span.start == found[-1].stop:
            found[-1] = found[-1]._replace(stop=span.stop)
        else:
            found.append(span)
    return found


def has_byte_lines(encoding: str) -> bool:
    """Whether each line can be found and decoded by itself."""
    return codecs.lookup(encoding).name.startswith(("utf-8", "ascii", "iso8859", "cp125"))


def span_lines(span: Span, encoding: str, begins: Callable[[str], bool] | None) -> Iterator[str]:
    """The span's lines. `begins` says whether a line may be a span's first, and is None where none may."""
    file = span.file
    if begins is None or not has_byte_lines(encoding):
        return iter(()) if span.start else file.lines(encoding)
    start = _next_beginning(file, span.start, span.stop, encoding, begins) if span.start else 0
    if start is None:
        return iter(())
    stop = span.stop and _next_beginning(file, span.stop, None, encoding, begins)
    return file.lines(encoding, start, stop)


def _next_beginning(
    file: File, start: int, stop: int | None, encoding: str, begins: Callable[[str], bool]
) -> int | None:
    with file.open(start - 1, file.size) as stream:
        at, is_whole = start - 1, False
        while (stop is None or at < stop) and (line := stream.readline(MAX_LINE_BYTES)):
            text = line.decode(encoding, "replace").removeprefix("\ufeff")
            if is_whole and begins(text.partition("\r")[0].rstrip("\n")):
                return at
            at, is_whole = at + len(line), line.endswith(b"\n")
    return None
