"""This module writes files whole or not at all. All that the user gets as a local file goes through it."""

import os
import shutil
import sys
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
    """Yield a scratch path with the file's own name. What is written there replaces the file if nothing fails.

    A pipe, a device or an open descriptor such as /dev/stdout is written to, and never replaced.
    """
    path = Path(path)
    descriptor = _descriptor(path)
    if descriptor is None and (path.is_file() or not path.exists()):
        with staged_for(path.resolve().parent) as scratch:
            yield scratch / path.resolve().name
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, path.name)
        sys.stdout.flush()
        with open(path if descriptor is None else os.dup(descriptor), "wb") as target:
            target.write(Path(folder, path.name).read_bytes())


def _descriptor(path: Path) -> int | None:
    """Return the number of the open descriptor that `path` names or links to. Reopening it would empty its file."""
    if path.exists() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.exists() and path.is_symlink() else None
