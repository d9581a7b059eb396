"""This module keeps a dataset's test files from being read along with its training files."""

import os
import re
from collections import Counter

from datasets.data_files import SPLIT_KEYWORDS

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.listing import Paths, find_files, fixed_start
from hf_batching.io.storage import locate

_SPLITS = {keyword: str(split) for split, keywords in SPLIT_KEYWORDS.items() for keyword in keywords}
_ANY_SPLIT = re.compile("|".join(_SPLITS))
_SHARD = re.compile(r"\d+-of-\d+(-[0-9a-f]{16})?")
_HUB_SHARD = re.compile(r"/data/(\w+)-\d{5}-of-\d{5}")  # On the Hub, such a file may be of a split with any name.


def find_split(sources: Paths) -> list[File]:
    """Return the files of one split, and refuse folders and globs whose files name different splits.

    Only the path below the source counts. A file that the user has named is read whatever it is called.
    """
    names = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    files = find_files(names)
    roots = sorted({fixed_start(locate(name)[1]) for name in names}, key=len, reverse=True)
    below = {
        file.path.removeprefix(next((root for root in roots if file.path.startswith(f"{root}/")), "")).lower(): file
        for file in files
        if not file.named
    }
    splits, examples = _named_splits({name for path in below for name in path.split("/")}), dict[str, File]()
    for path, file in below.items():
        found = [splits[name] for name in path.split("/") if name in splits] or _HUB_SHARD.findall(path)
        if found:
            examples.setdefault(found[0], file)
    if len(examples) > 1:
        named = " and ".join(f"{file} is of {split!r}" for split, file in examples.items())
        raise InputError(
            f"The files are of different splits: {named}. Give one split's files. "
            "To read several as one, name each file."
        )
    return files


def _named_splits(names: set[str]) -> dict[str, str]:
    """Return the split of each of the names that has one.

    Such a name is the split's word, shard numbers and suffixes aside, or differs from another name by that word alone.
    """
    words = {name: tuple(_words(name)) for name in names if _ANY_SPLIT.search(name)}
    places = [(name, own, at) for name, own in words.items() for at, word in enumerate(own) if word in _SPLITS]
    around = Counter((own[:at], own[at + 1 :]) for own, at in {place[1:] for place in places})
    return {
        name: _SPLITS[own[at]]
        for name, own, at in places
        if _words(name.partition(".")[0]) == [own[at]] or around[own[:at], own[at + 1 :]] > 1
    }


def _words(name: str) -> list[str]:
    return re.findall(r"[^-._ 0-9]+", _SHARD.sub("", name))
