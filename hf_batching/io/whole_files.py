"""This module writes files whole or not at all. All that the user gets as a local file goes through it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged_for(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder. If nothing fails, the files written there replace their namesakes in `folder`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        for path in list(filter(Path.is_file, Path(scratch).rglob("*"))):
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                shutil.copymode(target, path)
            path.replace(target)


@contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the file's own name. What is written there replaces the file if nothing fails."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device, such as /dev/stdout, can't be replaced.
        yield Path(path)
        return
    target = Path(path).resolve()
    with staged_for(target.parent) as scratch:
        yield scratch / target.name
