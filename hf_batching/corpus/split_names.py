"""This module keeps a dataset's test files from being read along with its training files."""

import os
import re

from datasets.data_files import SPLIT_KEYWORDS

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.listing import Paths, fixed_start
from hf_batching.io.storage import locate

_SPLITS = {keyword: str(split) for split, keywords in SPLIT_KEYWORDS.items() for keyword in keywords}
# As in datasets, a split is a keyword in the name of a file or a folder, or what stands before a shard's number.
_NAMED = re.compile(rf"[-._ 0-9/]({'|'.join(_SPLITS)})[-._ 0-9/]|(?<=/data/)(\w+)-\d{{5}}-of-\d{{5}}")


def refuse_mixed_splits(sources: Paths, files: list[File]) -> None:
    """Refuse the files of folders and globs if datasets would take them for different splits.

    Only the path below the source counts. A file that the user has named is read whatever it is called.
    """
    names = [sources] if isinstance(sources, str | os.PathLike) else sources
    roots = sorted({fixed_start(locate(name)[1]) for name in names}, key=len, reverse=True)
    examples: dict[str, File] = {}
    for file in (file for file in files if not file.named):
        below = file.path.removeprefix(next((root for root in roots if file.path.startswith(f"{root}/")), ""))
        if name := _NAMED.search(below):
            examples.setdefault(_SPLITS.get(name[1] or name[2], name[2]), file)
    if len(examples) > 1:
        named = " and ".join(f"{file} for {split!r}" for split, file in examples.items())
        raise InputError(
            f"The files are of different splits: datasets would take {named}. Give one split's files. "
            "To read several as one, name each file."
        )
