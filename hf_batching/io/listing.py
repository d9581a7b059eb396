"""Finding the files behind paths, URLs, globs and folders."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from operator import attrgetter
from pathlib import Path
from typing import Any

from fsspec.utils import glob_translate

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.storage import Storage, local_version, locate

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SAVED_SPLITS = "dataset_dict.json"  # What `save_to_disk` writes for a DatasetDict,
_SAVED_STATE = "state.json"  # and for a Dataset, beside its rows.
_SAVED_ROWS = re.compile(r"data-\d+-of-\d+\.arrow")
_ABOUT = {name + suffix for name in ("README", "LICENSE", "LICENCE") for suffix in ("", ".md", ".txt", ".rst")}


def find_files(source: Paths) -> list[File]:
    """Each file once, however many links lead to it. Hidden files, a README and a licence are found only by name."""
    found: dict[Any, File] = {}
    for given in [source] if isinstance(source, str | os.PathLike) else source:
        name = os.fspath(given)
        storage, path = locate(name)
        files = _Local(storage).find(path) if storage.local else _find_remote(storage, path)
        if files is None:
            raise FileNotFoundError(f"{name.partition('?')[0] if storage.web else name:.200}: no such file or folder.")
        if not files:
            raise InputError(f"{name} holds no files.")
        for key in _without_bookkeeping(files):
            found.setdefault(key, files[key])
    if not found:
        raise InputError("No file was given.")
    return list(found.values())


def saved_description(files: list[File]) -> str:
    """The descriptions of the Datasets whose rows, as `save_to_disk` wrote them, are among the files."""
    saved = (file for file in files if file.path.endswith(".arrow") and not file.storage.web)
    folders = {os.path.dirname(file.path): file.storage for file in saved if _SAVED_ROWS.search(file.path)}
    infos = (storage.read(f"{folder}/dataset_info.json") for folder, storage in folders.items())
    return "\n\n".join(json.loads(info).get("description", "") for info in infos if info)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _ABOUT


def _is_visible(path: str, pattern: str) -> bool:
    """Whether nothing is hidden in `path` from where the folder or glob `pattern` stops naming it."""
    return not any(map(_is_hidden, path[len(_fixed_start(pattern)) :].split("/")))


def _fixed_start(pattern: str) -> str:
    """The folders before the first wildcard."""
    return re.split(r"[*?[]", pattern + "/")[0].rpartition("/")[0]


class _Local:
    """Finds local files by their real paths. Links come last, so a file keeps its own name where it has one."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.files: dict[Any, File] = {}
        self.folders: set[str] = set()
        self.links: list[str] = []

    def find(self, path: str) -> dict[Any, File] | None:
        if os.path.isfile(path):
            self._add(path, os.path.realpath(path), os.stat(path), named=True)
            return self.files
        hits = [path] if os.path.isdir(path) else sorted(_local_glob(path))
        if not hits:
            return None
        self.links = sorted((hit for hit in hits if hit == path or _is_visible(hit, path)), key=_is_linked)
        for link in self.links:  # It grows on the way.
            real = os.path.realpath(link)
            if not os.path.isdir(link):
                self._add(link, real, os.stat(link))
            elif link == path or not _leads_up(link):
                self._walk(link, real)
        return self.files

    def _walk(self, folder: str, real: str) -> None:
        if real in self.folders:
            return
        self.folders.add(real)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            path = f"{folder}/{entry.name}"
            if entry.is_symlink():
                self.links.append(path)
            elif entry.is_dir():
                self._walk(path, real + os.sep + entry.name)
            else:
                self._add(path, real + os.sep + entry.name, entry.stat())

    def _add(self, path: str, real: str, stat: os.stat_result, named: bool = False) -> None:
        if real not in self.files:
            self.files[real] = File(self.storage, path, named, *local_version(stat))


def _local_glob(pattern: str) -> list[str]:
    """fsspec's glob doesn't go into linked folders, and the standard library's goes round their loops."""
    fixed = _fixed_start(pattern)
    hits = [fixed]
    for part in pattern[len(fixed) + 1 :].split("/"):
        folders = [hit for hit in hits if os.path.isdir(f"{hit}/")]
        if part == "**":
            hits = [below for folder in folders for below in _folders_below(folder, set())]
        else:
            hits = [
                f"{folder}/{name}" for folder in folders for name in os.listdir(f"{folder}/") if fnmatch(name, part)
            ]
            hits = [hit for hit in hits if not (os.path.islink(hit) and _leads_up(hit))]
    return hits


def _folders_below(folder: str, seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))
    yield folder
    with os.scandir(f"{folder}/") as listing:
        entries = sorted((entry for entry in listing if entry.is_dir()), key=lambda e: (e.is_symlink(), e.name))
    for path in (f"{folder}/{entry.name}" for entry in entries if not _is_hidden(entry.name)):
        if os.path.realpath(path) not in seen and not _leads_up(path):
            yield from _folders_below(path, seen)


def _is_linked(path: str) -> bool:
    return os.path.realpath(path) != os.path.abspath(path)


def _leads_up(link: str) -> bool:
    """A link to a folder above itself is a loop."""
    return Path(link).parent.resolve().is_relative_to(os.path.realpath(link))


def _find_remote(storage: Storage, path: str) -> dict[Any, File] | None:
    def file(path: str, info: dict[str, Any], named: bool) -> File:
        return File(storage, path, named, info.get("size"), storage.stamp(info))

    storage.forget_listings()
    fs = storage.fs
    try:
        info = fs.info(path)
    except FileNotFoundError as error:
        if storage.web:
            cause = getattr(error.__cause__, "status", None) or type(error.__cause__).__name__
            raise FileNotFoundError(f"{File(storage, path)} can't be fetched ({cause}).") from None
        info = {"type": "glob"}
    if storage.web and info.get("mimetype") == "text/html" and not File(storage, path).suffixes[0]:
        raise InputError(f"{File(storage, path)} is a web page. Give the URL of each file.")
    if info["type"] == "file" and not storage.web and not info.get("size") and storage.list(path):
        info = {"type": "directory"}
    if info["type"] == "file":
        return {(fs, path): file(path, info, True)}
    listed = storage.list(path) if info["type"] == "directory" else dict(_glob(storage, path))
    if not listed and info["type"] == "glob":
        return None
    return {(fs, hit): file(hit, info, False) for hit, info in listed.items() if _is_visible(hit, path)}


def _glob(storage: Storage, pattern: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The files that match, and those in folders that match."""
    fixed = _fixed_start(pattern)
    matches = re.compile(f"{glob_translate(pattern)}|{glob_translate(f'{pattern}/**')}").match
    for entry, info in storage.entries(fixed).items():
        if fnmatch(entry.rpartition("/")[2], pattern[len(fixed) :].lstrip("/").partition("/")[0]):
            found = storage.list(entry) if info["type"] == "directory" else {entry: info}
            yield from ((hit, info) for hit, info in found.items() if matches(hit) and storage.is_file(hit))


def _without_bookkeeping(files: dict[Any, File]) -> list[Any]:
    """The files' keys in the order of their paths. Of a folder that `save_to_disk` wrote, only the rows count."""
    keys = sorted(files, key=lambda key: files[key].path)
    state_files = [file.path for file in files.values() if file.path.endswith((_SAVED_STATE, SAVED_SPLITS))]
    if not state_files:
        return keys
    for folder, name in map(os.path.split, state_files):
        if name == SAVED_SPLITS:
            raise InputError(f"{folder} holds a DatasetDict, whose splits would be mixed. Name one split's folder.")
    rows = {key for key in keys if _SAVED_ROWS.fullmatch(os.path.basename(files[key].path))}
    saved = tuple(
        {os.path.dirname(files[key].path) + "/" for key in rows} & {n.removesuffix(_SAVED_STATE) for n in state_files}
    )
    return [key for key in keys if key in rows or not files[key].path.startswith(saved)]
