"""A Storage is an fsspec file system that is safe to use after a fork, and that never lists from memory.

fsspec's `exists`, `isfile`, `isdir`, `walk` and `glob` take any failure for "nothing there", so nothing here uses them.
Only FileNotFoundError means that a file is absent.
"""

import os
import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import fsspec
from fsspec.asyn import reset_lock
from fsspec.implementations.local import LocalFileSystem

from hf_batching.errors import InputError

_MARKERS = ("/", "_$folder$")  # An object store's key that ends so stands for a folder.
_STAMPS = ("ETag", "etag", "blob_id", "CRC", "mtime", "last_modified", "created")
_OBJECT_STORES = {"s3", "gs", "abfs", "oss"}  # They have keys, and no folders.
_SILENT_SECONDS = 300  # A web server may send nothing for this long. A whole download may take any time.
_CACHES = re.compile(r"^((file|simple|block)cache::)+")  # Their copies go stale unnoticed, so they are ignored.

if hasattr(os, "register_at_fork"):  # Under datasets 3.6, fsspec would wait for a thread that only the parent has.
    os.register_at_fork(after_in_child=reset_lock)


class Storage:
    def __init__(self, fs: fsspec.AbstractFileSystem, web: bool = False) -> None:
        self._fs, self._process = fs, os.getpid()
        self.local = isinstance(fs, LocalFileSystem)
        self.is_flat = not _OBJECT_STORES.isdisjoint([fs.protocol] if isinstance(fs.protocol, str) else fs.protocol)
        self.web = web  # A web server has no folders, and may serve no ranges.

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._fs, self.web)

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if self._process != os.getpid():  # An async file system's connections belong to the process that made it.
            self._fs, self._process = pickle.loads(pickle.dumps(self._fs)), os.getpid()
        return self._fs

    def forget_listings(self) -> None:
        self.fs.invalidate_cache()  # S3's cached listings never expire.

    def info(self, path: str) -> dict[str, Any] | None:
        """Return the details of a file or a folder, or None if there is none."""
        self.forget_listings()
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.info(path)
        return None

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""
        self.forget_listings()
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(path)
        return None

    def entries(self, folder: str) -> dict[str, dict[str, Any]]:
        """Return the details of each file and folder in `folder` itself, by path."""
        self.forget_listings()
        with suppress(FileNotFoundError, NotADirectoryError):
            found = {info["name"].rstrip("/"): info for info in self.fs.ls(folder, detail=True)}
            return {path: info for path, info in found.items() if path != folder}
        return {}

    def list(self, folder: str) -> dict[str, dict[str, Any]]:
        """Return the details of each file below `folder`, by path."""
        self.forget_listings()
        found = self.fs.find(folder, detail=True) if self.is_flat else dict(sorted(self._walk(folder)))
        folders = {folder, *(path.rpartition("/")[0] for path in found)}  # Some tools leave an empty key for each.
        return {path: info for path, info in found.items() if path not in folders and self.is_file(path)}

    def _walk(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for path, info in self.entries(folder).items():
            yield from self._walk(path) if info["type"] == "directory" else [(path, info)]

    def make_folder(self, folder: str) -> None:
        if not self.is_flat:  # There it would try to create the bucket.
            self.fs.makedirs(folder, exist_ok=True)

    def stamp(self, info: dict[str, Any]) -> tuple[str, str] | None:
        """Return the one of a file's details that must change with its content, or None if it has no such detail."""
        # A web server's date is only to the second, and may be left out. Its ETag is the one sure sign.
        for name in filter(info.get, _STAMPS[:1] if self.web else _STAMPS):
            return name, str(info[name].timestamp() if isinstance(info[name], datetime) else info[name]).strip('"')
        return None

    def has_changed(self, path: str, size: int | None, stamp: Any) -> bool:
        if self.local:
            return local_version(os.stat(path)) != (size, stamp)
        self.forget_listings()
        info = self.fs.info(path)
        now = self.stamp(info)  # A listing may show other details than this does, and those can't be compared.
        return info.get("size") != size or bool(now and stamp and now[0] == stamp[0] and now != stamp)

    @staticmethod
    def is_file(key: str) -> bool:
        return not key.endswith(_MARKERS)


def local_version(stat: os.stat_result) -> tuple[int, Any]:
    return stat.st_size, (stat.st_mtime_ns, stat.st_ctime_ns)


def locate(name: str | os.PathLike[str]) -> tuple[Storage, str]:
    """Return the storage of a path or URL, and the path within it."""
    name = _CACHES.sub("", os.fspath(name))
    if not name:
        raise InputError("A path is empty.")
    if "://" not in name:  # fsspec would take a path with "::" in it for a chain of file systems.
        return Storage(LocalFileSystem()), LocalFileSystem._strip_protocol(name)
    web = name.startswith(("http://", "https://"))
    options = _web_options(name) if web else {}
    try:
        fs, path = fsspec.core.url_to_fs(name, **options)
    except (ValueError, ImportError) as error:
        raise InputError(f"Can't open {name:.200}: {error}") from None
    web = web or path.startswith(("http://", "https://"))
    return Storage(fs, web), path if web else path.rstrip("/") or path


def _web_options(url: str) -> dict[str, Any]:
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    # A signed URL must go out as it is written.
    return {"client_kwargs": {"trust_env": True, "timeout": timeout}, "encoded": url.isascii() and " " not in url}
