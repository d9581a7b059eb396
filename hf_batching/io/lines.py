"""This module turns a file's bytes into UTF-8, in buffers of whole lines."""

import codecs
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from hf_batching.errors import InputError
from hf_batching.io.files import File

MAX_LINE_BYTES = 64 * 2**20
BUFFER_BYTES = 2**21


def read_lines(file: File, advice: str = "Save the file as UTF-8.", encoding: str = "utf-8-sig") -> Iterator[str]:
    """Yield each line of a UTF-8 file without its ending. `advice` follows the error for any other encoding."""
    try:
        with file.open() as stream:
            yield from lines_of(whole_lines(file, iter(partial(stream.read, BUFFER_BYTES), b""), encoding))
    except EncodingError as error:
        raise InputError(f"{error.problem} {advice}") from None


def lines_of(buffers: Iterable[bytes]) -> Iterator[str]:
    return chain.from_iterable(buffer.decode().removesuffix("\n").split("\n") for buffer in buffers)


def count_lines(buffer: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(buffer, np.uint8) == ord("\n"))) + (not buffer.endswith(b"\n"))


def whole_lines(file: File, data: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Yield `data` as UTF-8 buffers, of which all but the last end with a line break.

    CRLF and CR become LF, and byte order marks are dropped.
    """
    lines, held = 0, b""
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        data = map(str.encode, codecs.iterdecode(data, encoding))
    try:
        for more in chain(data, [b""]):
            text = held + more
            if not lines and b"\0" in text.partition(b"\n")[0]:  # UTF-16 with no mark passes for UTF-8.
                raise UnicodeError
            end = (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1) if more else len(text)
            buffer, held = _tidied(text[:end]), text[end:]
            if (
                len(text) > MAX_LINE_BYTES
                and len((buffer or held.removesuffix(b"\r")).partition(b"\n")[0]) > MAX_LINE_BYTES
            ):
                raise InputError(f"{file}, line {lines + 1}: longer than the limit of 64 MB a line.")
            if buffer:
                yield buffer
                lines += count_lines(buffer)
    except UnicodeError as error:
        raise EncodingError.of(error, file, lines, encoding) from None


def _tidied(buffer: bytes) -> bytes:
    if b"\r" in buffer:
        buffer = buffer.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        pa.Array.from_buffers(
            pa.large_string(), 1, [None, *map(pa.py_buffer, (np.array([0, len(buffer)]), buffer))]
        ).validate(full=True)
    except pa.ArrowInvalid:
        buffer.decode()  # This is slower, but its error says where the bad byte is.
    if BOM_UTF8[:1] in buffer:  # Files that were joined by `cat` have one in the middle.
        buffer = buffer.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
    return buffer


class EncodingError(InputError):
    @classmethod
    def of(cls, error: UnicodeError, file: File, lines_read: int, encoding: str) -> "EncodingError":
        if isinstance(error, UnicodeDecodeError):
            lines_read += 1 + error.object.count(b"\n", 0, error.start)
        return cls(str(file), max(lines_read, 1), encoding)

    def __str__(self) -> str:
        return f"{self.problem} Name its encoding with --encoding (in Python, encoding=), such as cp1252."

    @property
    def problem(self) -> str:
        file, line, encoding = self.args
        return f"{file}, line {line}: not {encoding.removesuffix('-sig')} text."
