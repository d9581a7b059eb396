"""This module lets one process at a time write to an output folder, whether of rows or of a model."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_batching.errors import InputError
from hf_batching.store.folder import WORK, Folder, text_hash

_LOCK = f"{WORK}/lock"


@contextmanager
def locked(folder: Folder, wait: bool, *subfolders: str) -> Iterator[None]:
    """One lock keeps out this machine's other processes. Another, in a local folder, those that share its disk.

    Afterwards the hidden work folder and the `subfolders` are removed if they are empty.
    """
    is_local = folder.storage.local
    place = os.path.realpath(folder.root) if is_local else folder.fs.unstrip_protocol(folder.root)
    name = text_hash(f"{Path.home()} {place}")  # Users can't open each other's locks.
    try:
        with ExitStack() as stack:
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), f"hf_batching-{name}.lock"), -1 if wait else 0))
            if is_local:
                existed, lock = folder.storage.info(folder.root) is not None, FileLock(f"{folder.root}/{_LOCK}")
                lock.acquire(-1 if wait else 0)
                # Only the holder tidies, and after the release: on NFS and Windows, an open file can't go.
                stack.callback(_tidy, folder, existed, subfolders)
                stack.callback(lock.release)
            folder.storage.make_folder(f"{folder.root}/{WORK}")
            yield
    except Timeout:
        raise InputError(f"Another build or run is writing to {folder.root}. Wait for it, or stop it.") from None


def _tidy(folder: Folder, existed: bool, subfolders: tuple[str, ...]) -> None:
    """Remove the lock and the empty folders of ours, from a local folder."""
    with suppress(OSError):
        Path(folder.root, _LOCK).unlink(missing_ok=True)
    tops = [os.path.join(folder.root, name) for name in (WORK, *subfolders)]
    for path in [path for top in tops for path, _, _ in os.walk(top, topdown=False)] + (
        [] if existed else [folder.root]
    ):
        with suppress(OSError):
            os.rmdir(path)
