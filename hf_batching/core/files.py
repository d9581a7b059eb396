"""Finding, opening and decoding users' files. Every reader goes through here."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import fsspec
import pyarrow as pa

from hf_batching.core.errors import InputError

MAX_LINE_BYTES = 64 * 2**20

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
_ABOUT = re.compile(r"(README|LICEN[CS]E)(\.md|\.txt|\.rst)?")
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar"}


@dataclass(frozen=True, slots=True)
class File:
    fs: Any
    path: str
    named: bool  # The user named this very file, rather than a folder or a glob that holds it.

    def __str__(self) -> str:
        return self.path

    @property
    def suffixes(self) -> tuple[str, str | None]:
        """The format's suffix in lower case, and the compression."""
        stem, suffix = os.path.splitext(self.path.lower())
        return (os.path.splitext(stem)[1], _CODECS[suffix]) if suffix in _CODECS else (suffix, None)

    @contextmanager
    def open(self) -> Iterator[Any]:
        suffix, codec = self.suffixes
        if suffix in _ARCHIVES:
            raise InputError(f"{self} is an archive. Unpack it and pass the folder.")
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.fs.open(self.path, "rb"))
                if codec is not None:
                    unpack = lzma.LZMAFile if codec == "xz" else partial(pa.CompressedInputStream, compression=codec)
                    stream = stack.enter_context(unpack(stream))
                yield stream
        except (OSError, EOFError, lzma.LZMAError, zlib.error, pa.ArrowInvalid) as error:
            raise InputError(f"{self} can't be read. It may be damaged, cut short or a pipe: {error}") from None

    def lines(self, encoding: str = "utf-8-sig") -> Iterator[str]:
        """Each line without its ending, which may be LF, CRLF or CR."""
        number = 0
        with self.open() as stream, io.TextIOWrapper(stream, encoding) as text:
            read = text.readline
            try:
                while line := read(MAX_LINE_BYTES + 1):
                    number += 1
                    line = line.removesuffix("\n")
                    if len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES:
                        raise InputError(f"{self}, line {number}: longer than the limit of 64 MB a line.")
                    if number == 1 and "\0" in line:
                        raise UnicodeError
                    yield line.removeprefix("\ufeff")  # Files joined by `cat` have one in the middle.
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    number += 1 + error.object.count(b"\n", 0, error.start)
                raise EncodingError(self, max(number, 1), encoding) from None


class EncodingError(InputError):
    def __str__(self) -> str:
        return f"{self.problem} Name its encoding with --encoding (in Python, encoding=), such as cp1252."

    @property
    def problem(self) -> str:
        file, line, encoding = self.args
        return f"{file}, line {line}: not {encoding.removesuffix('-sig')} text."


def locate(name: str | os.PathLike[str]) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    try:
        return fsspec.core.url_to_fs(os.fspath(name))
    except (ValueError, ImportError) as error:
        raise InputError(f"Can't open {os.fspath(name)}: {error}") from None


def find_files(source: Paths) -> list[File]:
    """The files behind paths, URLs, globs and folders, each once. Hidden files, a README and a licence are found
    only by name."""
    found: dict[tuple[Any, str], File] = {}
    for given in [source] if isinstance(source, str | os.PathLike) else source:
        name = os.fspath(given)
        fs, path = locate(name)
        if fs.isfile(path):
            files = [File(fs, path, True)]
        elif fs.isdir(path):
            files = _visible(fs, path, _walk(fs, path))
        else:
            root = os.path.dirname(path.translate(dict.fromkeys(b"?[", "*")).partition("*")[0])
            hits = [below for hit in fs.glob(path) for below in (_walk(fs, hit) if fs.isdir(hit) else [hit])]
            if not hits:
                raise FileNotFoundError(f"{name}: no such file or folder.")
            files = _visible(fs, root, hits)
        if not files:
            raise InputError(f"{name} holds no files.")
        for file in files:
            found.setdefault((fs, file.path), file)
    if not found:
        raise InputError("No file was given.")
    return list(found.values())


def _walk(fs: Any, folder: str) -> list[str]:
    # `fs.find` would hold the details of every file at once, and passes over linked folders.
    if "file" in fs.protocol:
        tree = os.walk(folder, followlinks=True, onerror=_raise)
        return [f"{root}/{name}" for root, _, names in tree for name in names]
    return fs.find(folder)


def _raise(error: OSError) -> None:
    raise error


def _visible(fs: Any, root: str, paths: list[str]) -> list[File]:
    def hidden(path: str) -> bool:
        return _ABOUT.fullmatch(os.path.basename(path)) is not None or any(
            part.startswith(".") for part in PurePosixPath(path[len(root) :]).parts
        )

    return [File(fs, path, False) for path in sorted(paths) if not hidden(path)]
