"""This module writes a file whole or not at all. Every function that writes a file for the user goes through it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the file's own name. What is written there replaces the file if nothing fails."""
    target = Path(os.path.realpath(path))
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device, such as /dev/stdout, can't be replaced.
        yield Path(path)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        yield (scratch := Path(folder, Path(path).name))
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
