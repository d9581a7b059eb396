"""Getting a build's tokenizer into its folder, and refusing another.

Rows can't carry their tokenizer through `select` or `load_dataset`. So a build puts a copy on a shelf in the
datasets cache, and the record says which.
"""

import hashlib
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_batching.core.errors import InputError
from hf_batching.core.tokenizer import frame
from hf_batching.store.record import Record

# What a saved tokenizer holds beside its content.
_SETTINGS = (
    "special_tokens_map",
    "model_max_length",
    "model_input_names",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
    "chat_template",
)


def shelve(tokenizer: Any, identity: str, content: str, name: str | None = None) -> dict[str, Any]:
    """Keep a copy of a tokenizer, and return what a record says of it. `name` is its name on the Hub."""
    return {"name": name, "hash": identity, "copy": _keep_copy(tokenizer, content)}


def _keep_copy(tokenizer: Any, content: str) -> str:
    """Keep a copy of a tokenizer whose ids `content` stands for, and return the copy's name."""
    settings = [getattr(tokenizer, name) for name in _SETTINGS]
    kinds = type(tokenizer).__name__, frame(tokenizer, "x", "x")
    name = hashlib.sha256(repr((content, kinds, settings)).encode()).hexdigest()[:16]
    copy = _shelf() / name
    if not copy.exists():
        with suppress(OSError):  # The cache may be read-only, or another process may have been first.
            copy.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
                tokenizer.save_pretrained(Path(scratch, name))
                Path(scratch, name).rename(copy)
    return name


def shelved(record: Record) -> Path | None:
    """The folder that holds the record's tokenizer, if this machine has it."""
    name = str(record.tokenizer.get("copy"))
    return _shelf() / name if re.fullmatch("[0-9a-f]{16}", name) and (_shelf() / name).exists() else None


def _shelf() -> Path:
    from datasets import config

    return Path(config.HF_DATASETS_CACHE, "hf_batching", "tokenizers")


def require_tokenizer(records: list[Record], identity: str) -> None:
    """Refuse rows that were built with a tokenizer of another content hash."""
    for record in records:
        if record.tokenizer.get("hash", identity) != identity:
            raise InputError(
                f"The rows were built with another tokenizer: its content hash is {record.tokenizer['hash']}, and this "
                f"one's is {identity}. Use that one, which a folder of rows holds under tokenizer/, or build again."
            )
