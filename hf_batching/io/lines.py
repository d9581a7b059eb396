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
_CORPUS_ADVICE = (
    "If the file is in another charset, name that with --encoding (in Python, encoding=). "
    "If it is not text, choose the files with a glob."
)

# Bytes that can't be decoded become a NUL, so that one search finds the line of either fault in any charset.
codecs.register_error("hf_batching.nul", lambda error: ("\0", error.end))


def read_buffers(file: File, advice: str = "Save the file as UTF-8.", encoding: str = "utf-8-sig") -> Iterator[bytes]:
    """Yield a file as `whole_lines` does. `advice` follows the error for a file in another encoding."""
    with file.open() as stream:
        yield from whole_lines(file, iter(partial(stream.read, BUFFER_BYTES), b""), encoding, advice)


def joined(buffers: Iterable[bytes]) -> bytes:
    """Return the `buffers` as one text, in which the last line has a line break too."""
    texts = list(buffers)
    return b"".join(texts if texts and texts[-1].endswith(b"\n") else [*texts, b"\n"])


def lines_of(buffers: Iterable[bytes]) -> Iterator[str]:
    return chain.from_iterable(buffer.decode().removesuffix("\n").split("\n") for buffer in buffers)


def count_lines(buffer: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(buffer, np.uint8) == ord("\n"))) + (not buffer.endswith(b"\n"))


def whole_lines(
    file: File, data: Iterable[bytes], encoding: str, advice: str = _CORPUS_ADVICE, any_length: bool = False
) -> Iterator[bytes]:
    """Yield `data` as UTF-8 buffers, of which all but the last end with a line break.

    CRLF and CR become LF, and byte order marks are dropped. A NUL is refused, or UTF-16 would pass for UTF-8. So is a
    line over MAX_LINE_BYTES, unless `any_length` is set.
    """
    lines, held = 0, b""
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        data = map(str.encode, codecs.iterdecode(data, encoding, "hf_batching.nul"))
    try:
        for more in chain(data, [b""]):
            last = more.rfind(b"\n")  # A CR at the very end is held, since an LF may follow it.
            end = max(last, more.rfind(b"\r", last + 1, -1)) + 1
            is_cut = end or not more or held.endswith(b"\r")
            buffer, held = (tidied(held + memoryview(more)[:end]), more[end:]) if is_cut else (b"", held + more)
            if (fault := _first_fault(buffer)) >= 0:
                lines += buffer.count(b"\n", 0, fault)
                raise UnicodeError
            length = buffer.find(b"\n") if buffer else len(held) - held.endswith(b"\r")
            if length > MAX_LINE_BYTES and not any_length:
                raise InputError(f"{file}, line {lines + 1}: longer than the limit of 64 MB per line.")
            if buffer:
                yield buffer
                lines += count_lines(buffer)
    except UnicodeError:
        raise InputError(
            f"{file}, line {lines + 1}: not {encoding.removesuffix('-sig')} text. "
            f"It holds a NUL or invalid bytes. {advice}"
        ) from None


def tidied(buffer: bytes) -> bytes:
    """Turn CRLF and CR into LF, and drop byte order marks."""
    if b"\r" in buffer:
        buffer = buffer.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if BOM_UTF8[:1] in buffer:  # Files that were joined by `cat` have one in the middle.
        buffer = buffer.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
    return buffer


def _first_fault(buffer: bytes) -> int:
    """Return the offset of the first byte that is a NUL or not UTF-8, or -1 if there is none."""
    try:
        pa.Array.from_buffers(
            pa.large_string(), 1, [None, *map(pa.py_buffer, (np.array([0, len(buffer)]), buffer))]
        ).validate(full=True)
    except pa.ArrowInvalid:
        buffer = buffer.decode(errors="hf_batching.nul").encode()
    return buffer.find(b"\0")
