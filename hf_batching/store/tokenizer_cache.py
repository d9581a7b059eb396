"""This module gets a build's tokenizer into its folder, and refuses another tokenizer.

Rows can't carry their tokenizer through `select` or `load_dataset`. So a build puts a copy in the datasets cache, and
its metadata names the copy. Where that cache can't be written, the copy goes to a temporary folder that lasts as long
as the process.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_batching.core.fingerprints import copy_name
from hf_batching.core.tokenizer import save_tokenizer
from hf_batching.errors import InputError
from hf_batching.store.metadata import Metadata
from hf_batching.store.shard import hash_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def cache_tokenizer(
    tokenizer: "PreTrainedTokenizerBase", identity: str, content: str, name: str | None = None
) -> dict[str, Any]:
    """Keep a copy of a tokenizer, and return what a build's metadata says of it.

    `identity` and `content` are its BulkTokenizer's `identity` and `key`, and `name` is its name on the Hub.
    """
    copy = copy_name(tokenizer, content)
    _write_once(copy, partial(save_tokenizer, tokenizer))
    return {"name": name, "hash": identity, "copy": copy}


def cache_tokenizer_files(files: dict[str, bytes]) -> str:
    """Keep a saved tokenizer's files, by their paths within its folder, and return the copy's name."""

    def write(folder: Path) -> None:
        for path, data in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)

    name = hash_of(repr([(path, hash_of(data)) for path, data in files.items()]).encode())[:16]
    _write_once(name, write)
    return name


def _write_once(name: str, write: Callable[[Path], object]) -> None:
    for cache in _cache_folders():
        # The disk may be full or read-only, or another process may be first. tokenizers raises a bare Exception.
        with suppress(Exception):
            if not (cache / name).exists():
                cache.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    write(Path(scratch, name))
                    Path(scratch, name).rename(cache / name)
            return


def cached_tokenizer(metadata: Metadata) -> Path | None:
    """Return the folder that holds the copy which the metadata names, if this machine has it."""
    name = str(metadata.tokenizer.get("copy"))
    copies = (cache / name for cache in _cache_folders() if re.fullmatch("[0-9a-f]{16}", name))
    return next(filter(os.path.isdir, copies), None)


def _cache_folders() -> Iterator[Path]:
    from datasets import config, fingerprint

    yield Path(config.HF_DATASETS_CACHE, "hf_batching", "tokenizers")
    yield Path(fingerprint.get_temporary_cache_files_directory(), "tokenizers")


def require_tokenizer(all_metadata: list[Metadata], identity: str) -> None:
    """Refuse rows that were built with a tokenizer of another content hash."""
    for metadata in all_metadata:
        if metadata.tokenizer.get("hash", identity) != identity:
            raise InputError(
                f"The rows were built with another tokenizer: its content hash is {metadata.tokenizer['hash']}, "
                f"and this one's is {identity}. Use that one, which a folder of rows holds under tokenizer/, or "
                "build again."
            )
