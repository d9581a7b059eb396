"""Workers read files in byte ranges, which are planned from the listing alone.

A large file is cut at even byte offsets, unread. A range then holds the documents that *begin* in it, so its reader
moves both bounds on to the next document. Two neighbours find the same document there, so each is read exactly once. A
file that can't be read from the middle belongs to its first range.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from hf_batching.corpus import limits
from hf_batching.io.files import File
from hf_batching.io.lines import BUFFER_BYTES, whole_lines

_POOLS_A_TASK = 4
_FILE_COST = 256  # Each file counts for this many more bytes, so that empty files fill a task too.
_STEP = 2**14  # This many bytes are read at a time past a range's end.
_LINE = re.compile(rb"(.*)\n?")


class ByteRange(NamedTuple):
    file: File
    start: int = 0
    stop: int | None = None  # None stands for the file's end.


def plan_tasks(files: list[File]) -> Iterator[list[ByteRange]]:
    """Yield tasks of about four pools of stored bytes each. Small files go together, and no task is a mere scrap."""
    full, scrap = _POOLS_A_TASK * limits.POOL_BYTES, limits.POOL_BYTES // 2
    sizes = [(full if file.size is None else file.size) + _FILE_COST for file in files]
    task: list[ByteRange] = []
    room, left = full, sum(sizes)
    for file, size in zip(files, sizes, strict=True):
        start, left = 0, left - size
        while size - start > max(room, 0) + scrap and file.size is not None and file.has_ranges:
            yield [*task, ByteRange(file, start, start + room)]
            task, start, room = [], start + room, full
        task.append(ByteRange(file, start))
        room -= size - start
        if not left or (room <= 0 and left >= scrap):
            yield task
            task, room = [], full


def has_byte_lines(encoding: str) -> bool:
    """Return whether each line can be found and decoded by itself."""
    return codecs.lookup(encoding).name.startswith(("utf-8", "ascii", "iso8859", "cp125"))


def read_byte_range(
    byte_range: ByteRange, stream: io.BufferedReader, encoding: str, begins: Callable[[str], bool] | None
) -> Iterator[bytes]:
    """Yield the range's text, in UTF-8 buffers of whole lines.

    `begins` says whether a line may be a range's first, and is None where none may.
    """
    file, start, stop = byte_range
    if begins is None or not has_byte_lines(encoding):
        if not start:
            yield from whole_lines(file, iter(partial(stream.read, BUFFER_BYTES), b""), encoding)
        return
    has_begun = not start
    for buffer in whole_lines(file, _own_lines(stream, start, stop), encoding):
        if has_begun:
            yield buffer
        elif (at := _first_beginning(buffer, begins)) is not None:
            has_begun = True
            yield buffer[at:]
    if has_begun and stop is not None:
        for buffer in whole_lines(file, iter(partial(stream.read, _STEP), b""), encoding):
            at = _first_beginning(buffer, begins)
            if at != 0:
                yield buffer[:at]
            if at is not None:
                return


def _own_lines(stream: io.BufferedReader, start: int, stop: int | None) -> Iterator[bytes]:
    """Yield the bytes of the lines that start in the range."""
    at, data = start, b"\n"
    if start:
        stream.seek(at := start - 1)
        while (stop is None or at < stop) and (data := stream.readline(_STEP)):
            at += len(data)
            if data.endswith(b"\n"):
                break
        if stop is not None and at >= stop:
            return
    while (stop is None or at < stop) and (data := stream.read(min(BUFFER_BYTES, (stop or at + BUFFER_BYTES) - at))):
        at += len(data)
        yield data
    while data and not data.endswith(b"\n") and (data := stream.readline(BUFFER_BYTES)):
        yield data


def _first_beginning(buffer: bytes, begins: Callable[[str], bool]) -> int | None:
    return next((line.start() for line in _LINE.finditer(buffer) if line[0] and begins(line[1].decode())), None)
