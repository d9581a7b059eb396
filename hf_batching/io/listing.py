"""This module finds the files behind paths, URLs, globs and folders."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.storage import Storage, local_version, locate

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SAVED_SPLITS = "dataset_dict.json"  # `save_to_disk` writes this for a DatasetDict.
_SAVED_STATE = "state.json"  # It writes this for a Dataset, beside its rows.
_SAVED_ROWS = re.compile(r"data-\d+-of-\d+\.arrow")
# These files are about a folder, and no part of the corpus in it. Their names count in any letter case.
_ABOUT = {name + suffix for name in ("readme", "license", "licence") for suffix in ("", ".md", ".txt", ".rst")} | {
    "desktop.ini",
    "thumbs.db",
    "ehthumbs.db",
    "ehthumbs_vista.db",
    "icon\r",
}


def find_files(source: Paths) -> list[File]:
    """Return the files of each source in the order of their paths, each once, however many links lead to it.

    Hidden files and those about a folder, such as a README, are found only where they are named.
    """
    found: dict[Hashable, File] = {}
    for given in [source] if isinstance(source, str | os.PathLike) else source:
        name = os.fspath(given)
        storage, path = locate(name)
        files = _find(storage, path)
        if files is None:
            raise FileNotFoundError(f"{name.partition('?')[0] if storage.web else name:.200}: no such file or folder.")
        left_out = _ABOUT - {os.path.basename(path).lower()}  # A path or a glob that ends with such a name names it.
        files = {key: file for key, file in files.items() if os.path.basename(file.path).lower() not in left_out}
        if not files:
            raise InputError(f"{name} holds no files.")
        paths = {file.path for file in files.values()}
        if any(path.endswith(".idx") and f"{path[:-4]}.bin" in paths for path in paths):
            raise InputError(
                f"{name} holds binarized .bin and .idx files, and not text. In Python, read_fairseq and "
                "read_dictionary open fairseq's. For train, build rows from them and store them with save_pairs."
            )
        for key in _without_bookkeeping(files):
            found.setdefault(key, files[key])
    if not found:
        raise InputError("No file was given.")
    return list(found.values())


def refuse_overlap(sources: list[str], out: str, files: list[File] | None = None) -> None:
    """Raise InputError if the folder `out` lies within a source, or a source lies within it, also through links.

    A source that doesn't exist, such as a model's name on the Hub, overlaps nothing. A caller that has listed the
    sources passes their `files`. Otherwise they are listed here, but only if `out` exists and so could hold one.
    """
    storage, root = locate(out)
    outs = _spellings(storage, root)

    def is_comparable(other: Storage) -> bool:
        return type(other.fs) is type(storage.fs) and not other.web

    def refuse(name: str) -> None:
        raise InputError(f"The output {out} and the input {name} overlap. Choose an output outside the input.")

    places = {name: locate(name) for name in sources}
    paths = {name: path for name, (other, path) in places.items() if is_comparable(other)}
    around = {folder for path in outs for folder in (path, *path.parents)}
    for name, path in paths.items():
        if storage.local and not os.path.exists(fixed_start(path) or "/"):
            continue
        for source in _spellings(storage, path):
            if any(map(source.is_relative_to, outs)) or any(f == source or f.match(str(source)) for f in around):
                refuse(name)
    if storage.info(root) is None:
        return
    if files is None:
        files = [file for name in paths for file in (_find(*places[name]) or {}).values()]
    # Resolving a path is slow, so it is done once for each folder, and for those files that are links themselves.
    found = [file.path for file in files if is_comparable(file.storage)]
    found += [os.path.realpath(path) for path in found if storage.local and os.path.islink(path)]
    for folder, path in {os.path.dirname(path): path for path in found}.items():
        if any(spelling.is_relative_to(each) for spelling in _spellings(storage, folder) for each in outs):
            refuse(path)


def _spellings(storage: Storage, path: str) -> set[PurePosixPath]:
    """Return the absolute path as it is written and, on a local disk, with its links resolved too."""
    if not storage.local:
        return {PurePosixPath("/", path)}
    return {PurePosixPath("/", Path(absolute(path)).as_posix()) for absolute in (os.path.abspath, os.path.realpath)}


def _find(storage: Storage, path: str) -> dict[Hashable, File] | None:
    """Return the files at a path or a glob, each under a key that identifies it, or None if nothing is there."""
    return _find_local(storage, path) if storage.local else _find_remote(storage, path)


def _is_visible(path: str, pattern: str) -> bool:
    """Return whether nothing is hidden in `path` from where the folder or glob `pattern` stops naming it."""
    return "/." not in "/" + path[len(fixed_start(pattern)) :]


def fixed_start(pattern: str) -> str:
    """Return the folders before the first wildcard."""
    return re.split(r"[*?[]", pattern + "/")[0].rpartition("/")[0]


def _find_local(storage: Storage, path: str) -> dict[Hashable, File] | None:
    """Key the files by their real paths. Links are followed last, so a file keeps its own name where it has one."""
    if os.path.isfile(path):
        return {os.path.realpath(path): File(storage, path, True, *local_version(os.stat(path)))}
    hits = [path] if os.path.isdir(path) else sorted(_local_glob(path))
    if not hits:
        return None
    files: dict[Hashable, File] = {}
    seen: set[str] = set()
    queue = sorted((hit for hit in hits if hit == path or _is_visible(hit, path)), key=_is_linked)
    for start in queue:  # The links that a walk meets join the queue.
        real = os.path.realpath(start)
        if not os.path.isdir(start):
            files.setdefault(real, File(storage, start, False, *local_version(os.stat(start))))
        elif real not in seen and (start == path or not _leads_up(start)):
            for found, target, entry in _walk(start, real, seen):
                if entry.is_symlink():
                    queue.append(found)
                elif not entry.is_dir():
                    files.setdefault(target, File(storage, found, False, *local_version(entry.stat())))
    return files


def _walk(
    folder: str, real: str, seen: set[str], follow_links: bool = False
) -> Iterator[tuple[str, str, os.DirEntry[str]]]:
    """Yield the path, the real path and the entry of all that is visible below a local folder, depth first.

    `real` is the folder's real path. No folder is entered twice, since `seen` collects those paths. With
    `follow_links`, the walk also enters a folder's links, after its subfolders, unless they lead up into a loop.
    Without it, a link is yielded unresolved.
    """
    seen.add(real)
    with os.scandir(f"{folder}/") as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in sorted(entries, key=lambda entry: (follow_links and entry.is_symlink(), entry.name)):
        path, is_link = f"{folder}/{entry.name}", entry.is_symlink()
        target = os.path.realpath(path) if is_link and follow_links else real + os.sep + entry.name
        if not entry.is_dir(follow_symlinks=follow_links):
            yield path, target, entry
        elif target not in seen and not (is_link and _leads_up(path)):
            yield path, target, entry
            yield from _walk(path, target, seen, follow_links)


def _local_glob(pattern: str) -> list[str]:
    """Return the files and folders that match.

    fsspec's glob doesn't go into linked folders, and the standard library's goes round their loops.
    """
    fixed = fixed_start(pattern)
    hits = [fixed]
    for part in pattern[len(fixed) + 1 :].split("/"):
        folders = [hit for hit in hits if os.path.isdir(f"{hit}/")]
        if part == "**":
            walks = (_walk(folder, os.path.realpath(folder), set(), follow_links=True) for folder in folders)
            hits = folders + [path for walk in walks for path, _, entry in walk if entry.is_dir()]
        else:
            hits = [
                f"{folder}/{name}" for folder in folders for name in os.listdir(f"{folder}/") if fnmatch(name, part)
            ]
            hits = [hit for hit in hits if not (os.path.islink(hit) and _leads_up(hit))]
    return hits


def _is_linked(path: str) -> bool:
    return os.path.realpath(path) != os.path.abspath(path)


def _leads_up(link: str) -> bool:
    """Return whether the link leads to a folder above itself, which makes a loop."""
    return Path(link).parent.resolve().is_relative_to(os.path.realpath(link))


def _find_remote(storage: Storage, path: str) -> dict[Hashable, File] | None:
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
    listed = storage.list(path) if info["type"] == "directory" else dict(_remote_glob(storage, path))
    if not listed and info["type"] == "glob":
        return None
    return {(fs, hit): file(hit, info, False) for hit, info in listed.items() if _is_visible(hit, path)}


def _remote_glob(storage: Storage, pattern: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the files that match, and those in folders that match.

    It filters `Storage.list`, because an object store lists a whole tree in far fewer requests than a walk takes.
    """
    fixed = fixed_start(pattern)
    matches = re.compile(f"{glob_translate(pattern)}|{glob_translate(f'{pattern}/**')}").match
    for entry, info in storage.entries(fixed).items():
        if fnmatch(entry.rpartition("/")[2], pattern[len(fixed) :].lstrip("/").partition("/")[0]):
            found = storage.list(entry) if info["type"] == "directory" else {entry: info}
            yield from ((hit, info) for hit, info in found.items() if matches(hit) and storage.is_file(hit))


def _without_bookkeeping(files: dict[Hashable, File]) -> list[Hashable]:
    """Return the files' keys in the order of their paths. Of a folder from `save_to_disk`, only the rows count."""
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
