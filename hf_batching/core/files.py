"""Opening and decoding users' files. Every reader goes through here."""

import io
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa

from hf_batching.core.errors import InputError
from hf_batching.core.storage import Storage

MAX_LINE_BYTES = 64 * 2**20

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar"}
_HEAD_BYTES = 2**16
_REMOTE_BLOCK = 2**21  # s3fs would fetch 50 MB for a file's first line.


class File(NamedTuple):
    storage: Storage
    path: str
    named: bool = True  # The user named this very file, rather than a folder or a glob that holds it.
    size: int | None = None
    stamp: Any = None  # It changes when the content does. None where the storage can't promise that.
    head: bytes | None = None  # The first bytes, unpacked, once `with_head` has read them.

    def __str__(self) -> str:
        return self.path.partition("?")[0] if self.storage.web else self.path  # A query may hold a secret.

    @property
    def suffixes(self) -> tuple[str, str | None]:
        """The format's suffix in lower case, and the compression. The number that `split` adds is passed over."""
        stem, suffix = os.path.splitext((urlsplit(self.path).path if self.storage.web else self.path).lower())
        codec = _CODECS.get(suffix)
        if codec is not None:
            stem, suffix = os.path.splitext(stem)
        return os.path.splitext(stem)[1] if suffix[1:].isdigit() else suffix, codec

    @property
    def has_ranges(self) -> bool:
        """Whether it can be read from the middle."""
        return not self.storage.web and self.suffixes[1] is None

    def with_head(self) -> "File":
        with self.open() as stream:
            return self._replace(head=stream.read(_HEAD_BYTES))

    @contextmanager
    def open(self, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """A stream of the unpacked bytes. It can seek if the file `has_ranges` and there is no `stop`."""
        suffix, codec = self.suffixes
        if suffix in _ARCHIVES:
            raise InputError(f"{self} is an archive. Unpack it and pass the folder.")
        try:
            if self.head is not None and len(self.head) < _HEAD_BYTES:  # It is the whole file.
                yield io.BytesIO(self.head[start:stop])
                return
            with ExitStack() as stack:
                stream = stack.enter_context(self._open_stored())
                if start:
                    stream.seek(start)
                if self.storage.web or stop is not None:
                    stream = io.BufferedReader(_Onward(stream, None if stop is None else stop - start), _HEAD_BYTES)
                if codec is not None:
                    unpack = lzma.LZMAFile if codec == "xz" else partial(pa.CompressedInputStream, compression=codec)
                    stream = stack.enter_context(unpack(stream))
                yield stream
        except (OSError, EOFError, lzma.LZMAError, zlib.error, pa.ArrowInvalid) as error:
            raise InputError(f"{self} can't be read. It may be gone, damaged, cut short or a pipe: {error}") from None

    def _open_stored(self) -> Any:
        if self.storage.local:
            return open(self.path, "rb")
        return self.storage.fs.open(self.path, "rb", block_size=0 if self.storage.web else _REMOTE_BLOCK)

    @contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """For a format that is read from its end. If need be, the file is copied to the local disk first."""
        with self.open() as stream:
            if self.has_ranges:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy

    @contextmanager
    def open_text(self, encoding: str, start: int = 0, stop: int | None = None) -> Iterator[io.TextIOWrapper]:
        with self.open(start, stop) as stream, io.TextIOWrapper(stream, encoding) as text:
            yield text

    def lines(self, encoding: str = "utf-8-sig", start: int = 0, stop: int | None = None) -> Iterator[str]:
        """Each line without its ending, which may be LF, CRLF or CR."""
        number = 0
        with self.open_text(encoding, start, stop) as text:
            read = text.readline
            try:
                while line := read(MAX_LINE_BYTES + 1):
                    number += 1
                    line = line.removesuffix("\n")
                    if len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES:
                        raise InputError(f"{self}, line {number}: longer than the limit of 64 MB a line.")
                    if number == 1 and not start and "\0" in line:
                        raise UnicodeError
                    yield line.removeprefix("\ufeff")  # Files joined by `cat` have one in the middle.
            except UnicodeError as error:
                raise EncodingError.of(error, self, number, encoding) from None


class _Onward(io.RawIOBase):
    """A stream's next `limit` bytes, or all the rest, with no seeking."""

    def __init__(self, stream: Any, limit: int | None) -> None:
        self.stream, self.limit = stream, limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = len(buffer) if self.limit is None else min(len(buffer), self.limit)
        try:
            data = self.stream.read(size)
        except Exception as error:  # aiohttp's errors, for one, are no OSError.
            raise OSError(type(error).__name__) from error
        buffer[: len(data)] = data
        if self.limit is not None:
            self.limit -= len(data)
        return len(data)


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
