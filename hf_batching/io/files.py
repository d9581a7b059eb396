"""This module opens users' files and unpacks them. Every reader goes through it."""

import io
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa

from hf_batching.errors import InputError
from hf_batching.io.storage import Storage

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar"}
_GZIP = b"\x1f\x8b"  # A gzip file begins with these bytes.
_BUFFER = 2**15  # It serves a file's head and the odd line. Larger reads pass it by, so nothing is fetched twice.
_PACKED_BUFFER = 2**22  # Unpackers ask for a little at a time.


class File(NamedTuple):
    """A File holds what a listing said of one file, and can be opened in any process."""

    storage: Storage
    path: str
    named: bool = True  # The user named this very file, rather than a folder or a glob that holds it.
    size: int | None = None
    stamp: Any = None  # It changes when the content does. It is None where the storage can't promise that.

    def __str__(self) -> str:
        return self.path.partition("?")[0] if self.storage.web else self.path  # A query may hold a secret.

    @property
    def suffixes(self) -> tuple[str, str | None]:
        """Return the format's suffix in lower case, and the compression. A number that `split` added is ignored."""
        stem, suffix = os.path.splitext((urlsplit(self.path).path if self.storage.web else self.path).lower())
        codec = _CODECS.get(suffix)
        if codec is not None:
            stem, suffix = os.path.splitext(stem)
        return os.path.splitext(stem)[1] if suffix[1:].isdigit() else suffix, codec

    @property
    def has_ranges(self) -> bool:
        """Return whether the file can be read from the middle."""
        return not self.storage.web and self.suffixes[1] is None

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open a stream of the unpacked bytes. It can seek if the file `has_ranges`."""
        suffix, codec = self.suffixes
        if suffix in _ARCHIVES:
            raise InputError(f"{self} is an archive. Unpack it and pass the folder.")
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self._open_stored(_PACKED_BUFFER if codec else _BUFFER))
                if codec is not None:
                    stream = stack.enter_context(_unpacked(stream, codec))
                if codec == "gzip" and self.storage.web and stream.peek().startswith(_GZIP):
                    stream = stack.enter_context(_unpacked(stream, codec))  # The server has packed it once more.
                yield stream
        except (OSError, EOFError, lzma.LZMAError, zlib.error, pa.ArrowInvalid) as error:
            raise InputError(f"{self} can't be read. It may be gone, damaged, cut short or a pipe: {error}") from None

    def _open_stored(self, buffer: int) -> Any:
        if self.storage.local:
            return open(self.path, "rb", buffer)
        options: dict[str, Any] = {"block_size": 0} if self.storage.web else {"cache_type": "none"}
        if self.storage.web and self.suffixes[1] == "gzip":  # Many servers name the file's own packing as an encoding.
            options |= {"auto_decompress": False, "headers": {"Accept-Encoding": "gzip"}}
        return io.BufferedReader(_Raw(self.storage.fs.open(self.path, "rb", **options), not self.storage.web), buffer)

    @contextmanager
    def seekable(self, stream: io.BufferedReader) -> Iterator[BinaryIO]:
        """Make the open `stream` seekable, for a format that is read from its end. If necessary, copy it to disk."""
        if self.has_ranges:
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy

    def require_unchanged(self) -> None:
        """Refuse a file that is no longer as it was listed. A web server sends one version to the end."""
        if not self.storage.web:
            with suppress(FileNotFoundError):
                if not self.storage.has_changed(self.path, self.size, self.stamp):
                    return
            raise InputError(f"{self} changed while it was read. Run it again once nothing is writing to the file.")


def _unpacked(stream: BinaryIO, codec: str) -> io.BufferedReader:
    unpack = lzma.LZMAFile if codec == "xz" else partial(pa.CompressedInputStream, compression=codec)
    return io.BufferedReader(_Raw(unpack(stream), False), _BUFFER)


class _Raw(io.RawIOBase):
    """This wraps any stream so that the standard library can buffer it. It fills each request, as `peek` needs."""

    def __init__(self, stream: BinaryIO | lzma.LZMAFile, has_ranges: bool) -> None:
        self.stream, self.has_ranges = stream, has_ranges

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.has_ranges

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.stream.seek(offset, whence) if self.has_ranges else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        size = 0
        try:
            while size < len(buffer) and (data := self.stream.read(len(buffer) - size)):
                buffer[size : size + len(data)] = data
                size += len(data)
        except Exception as error:  # aiohttp's errors, for one, are not OSErrors.
            raise OSError(str(error) if isinstance(error, OSError) else type(error).__name__) from error
        return size

    def close(self) -> None:
        self.stream.close()
        super().close()
