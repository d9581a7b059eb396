"""Bytes to text, in chunks of whole lines."""

import codecs
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from hf_batching.core.errors import InputError
from hf_batching.core.files import File

MAX_LINE_BYTES = 64 * 2**20
CHUNK_BYTES = 2**21


def read_lines(file: File, encoding: str = "utf-8-sig") -> Iterator[str]:
    """Each line without its ending."""
    with file.open() as stream:
        yield from lines_of(decode(file, iter(partial(stream.read, CHUNK_BYTES), b""), encoding))


def lines_of(chunks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(chunk.removesuffix("\n").split("\n") for chunk in chunks)


def decode(file: File, data: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Chunks that end with a line break, but for the last. CRLF and CR become LF, and no line begins with a BOM."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    lines, held = 0, ""
    for more in chain(data, [b""]):
        try:
            text = decoder.decode(more, final=not more)
            if not lines and "\0" in text.partition("\n")[0]:  # UTF-16 with no mark passes for UTF-8.
                raise UnicodeError
        except UnicodeError as error:
            raise EncodingError.of(error, file, lines, encoding) from None
        may_be_long = len(held) + len(text) > MAX_LINE_BYTES // 4
        if may_be_long and len((held + text).partition("\n")[0].encode()) > MAX_LINE_BYTES:
            raise InputError(f"{file}, line {lines + 1}: longer than the limit of 64 MB a line.")
        end = text.rfind("\n") + 1 if more else len(text)
        if more and not end:
            held += text
        elif chunk := held + text[:end]:
            held, lines = text[end:], lines + chunk.count("\n")
            # Files that were joined by `cat` have a BOM in the middle.
            yield chunk.removeprefix("\ufeff").replace("\n\ufeff", "\n") if "\ufeff" in chunk else chunk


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
