"""Folder: writing a pair dataset so that it is complete or plainly not.

Shards gather in a hidden folder, which `load_dataset` doesn't see, and an earlier dataset stays whole until
all of them are there. A shard's name holds a hash of what it was made from, so a build that was stopped
finds the shards it can keep, and those of another build are never taken for its own.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from hf_batching.core.errors import InputError
from hf_batching.core.files import locate
from hf_batching.objectives.objective import Figures, Objective
from hf_batching.store.card import FORMAT_VERSION, UNFINISHED, unfinished_card, write_card
from hf_batching.store.record import Record

CARD, RECORD, WORK, TOKENIZER = "README.md", "hf_batching.json", ".unfinished", "tokenizer"

_SHARD = re.compile(r"data/[\w.]+/\d{4,}/\d{7,}-[0-9a-f]{16}\.parquet")
_ROW_GROUP = 4096


def _hash(text: str | None) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()[:32]


class Folder:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.fs, self.root = locate(folder)
        self.local = "file" in self.fs.protocol

    @staticmethod
    def shard_name(split: str, index: int, digest: str) -> str:
        return f"data/{split}/{index // 1000:04}/{index:07}-{digest[:16]}.parquet"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder for one build. If that fails before its first shard, no trace is left."""
        existed = self.fs.exists(self.root)
        if self.fs.isfile(self.root):
            raise InputError(f"{self.root} is a file. Choose a new or an empty folder.")
        self._refuse_foreign_files()
        self.fs.makedirs(f"{self.root}/{WORK}", exist_ok=True)
        with ExitStack() as stack:
            if self.local:
                try:
                    stack.enter_context(FileLock(f"{self.root}/{WORK}/lock", timeout=0))
                except Timeout:
                    raise InputError(f"Another build is writing to {self.root}. Wait for it, or stop it.") from None
                self._remove(*(name for name in self._files(WORK) if name.endswith(".partial")))  # Of a killed run.
            try:
                if not self.fs.exists(f"{self.root}/{CARD}"):
                    self._put(CARD, unfinished_card())
                yield
            except BaseException:
                with suppress(OSError):
                    if not any(name.endswith(".shard") or _SHARD.fullmatch(name) for name in self._files()):
                        self._remove(CARD, WORK, *(() if existed else ("",)))
                    elif not self._files(WORK + "/data") and self.fs.exists(f"{self.root}/{RECORD}"):
                        self._remove(WORK)
                raise

    def is_being_written(self) -> bool:
        return self.fs.exists(f"{self.root}/{WORK}")

    def write_shard(self, name: str, tables: Iterable[pa.Table], schema: pa.Schema, figures: list[Figures]) -> None:
        """Write a shard whole or not at all, with its figures in its footer."""
        # Parquet with the metadata of datasets 5 fails in datasets 3.6, so there is none.
        with (
            self._creating(self._staged(name)) as file,
            pq.ParquetWriter(file, schema.remove_metadata(), compression="zstd", write_statistics=False) as writer,
        ):
            for table in tables:
                if len(table):
                    writer.write_table(table, _ROW_GROUP)
            writer.add_key_value_metadata({"hf_batching": json.dumps(figures)})

    def written(self, name: str) -> list[Figures] | None:
        """The figures of a shard, if it is there already."""
        for path in (self._staged(name), name):
            with suppress(FileNotFoundError, pa.ArrowInvalid), self.fs.open(f"{self.root}/{path}") as file:
                return list(map(Figures, json.loads(pq.read_metadata(file).metadata[b"hf_batching"])))
        return None

    def discard_shards(self) -> None:
        """Drop what was written for a corpus that has been refused."""
        self._remove(f"{WORK}/data")

    def commit(
        self, objective: type[Objective], shards: list[str], records: dict[str, Record], tokenizer: Path | None
    ) -> None:
        """Make `shards` the folder's whole content. The card goes last: it is what makes the folder load."""
        self.fs.invalidate_cache()
        self._refuse_foreign_files()
        present = set(self._files())
        for name in shards:
            if present.isdisjoint((name, self._staged(name))):
                raise InputError(f"{name} is gone from {self.root}. Is another build writing there?")
        self._put(CARD, unfinished_card())
        self._remove(RECORD, TOKENIZER, *(name for name in present - set(shards) if _SHARD.fullmatch(name)))
        for name in shards:
            if self._staged(name) in present:
                self.fs.makedirs(os.path.dirname(f"{self.root}/{name}"), exist_ok=True)
                self.fs.mv(f"{self.root}/{self._staged(name)}", f"{self.root}/{name}")
        if tokenizer is not None:
            self.fs.put(str(tokenizer), f"{self.root}/{TOKENIZER}", recursive=True)
        content_hash = _hash("\n".join(shards))
        splits = {split: record.to_dict() for split, record in records.items()}
        card = write_card(objective, records, content_hash)
        record = {"format_version": FORMAT_VERSION, "content_hash": content_hash, "card_hash": _hash(card)}
        self._put(RECORD, json.dumps(record | {"splits": splits}, indent=2) + "\n")
        self._put(CARD, card)
        self._remove(WORK)

    def read(self) -> dict[str, tuple[Record, list[str]]]:
        """Each split's record and shards, for a complete folder."""
        if UNFINISHED in (self._card() or ""):
            raise InputError(f"The build in {self.root} is unfinished. Run the same command again.")
        if not self.fs.exists(f"{self.root}/{RECORD}"):
            raise InputError(f"{self.root} is not a folder of pairs: it has no {RECORD}.")
        record = self._record()
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.root} has format version {record['format_version']}. Upgrade hf_batching.")
        shards = {split: self._files(f"data/{split}") for split in record["splits"]}
        if _hash("\n".join(name for names in shards.values() for name in names)) != record["content_hash"]:
            raise InputError(f"{self.root} doesn't hold the shards that were written. Was it copied only in part?")
        return {
            split: (Record.from_dict(record["splits"][split]), [f"{self.root}/{name}" for name in names])
            for split, names in shards.items()
        }

    def _refuse_foreign_files(self) -> None:
        files, card = self._files(), self._card()
        unfinished = UNFINISHED in (card or "")
        ours = RECORD in files or unfinished
        if RECORD in files and card is not None and not unfinished and _hash(card) != self._record().get("card_hash"):
            raise InputError(f"{self.root}/{CARD} has been edited, and would be overwritten. Move it away first.")
        for name in files:
            # Hidden files, such as a clone's .git, are neither touched nor loaded.
            if not name.startswith(".") and not (
                ours and (name.split("/")[0] in (CARD, RECORD, TOKENIZER) or _SHARD.fullmatch(name))
            ):
                raise InputError(
                    f"{self.root} holds {name}, which hf_batching didn't write, so nothing was overwritten. "
                    "Choose a new or an empty folder."
                )

    def _record(self) -> dict[str, Any]:
        try:
            return json.loads(self.fs.cat_file(f"{self.root}/{RECORD}"))
        except ValueError as error:
            raise InputError(f"{self.root}/{RECORD} is damaged: {error}") from None

    def _card(self) -> str | None:
        path = f"{self.root}/{CARD}"
        return self.fs.cat_file(path).decode(errors="replace") if self.fs.isfile(path) else None

    def _files(self, below: str = "") -> list[str]:
        found = self.fs.find(f"{self.root}/{below}".rstrip("/"))
        return sorted(path[len(self.root) :].lstrip("/") for path in found)

    @staticmethod
    def _staged(name: str) -> str:
        return f"{WORK}/{name.removesuffix('.parquet')}.shard"

    @contextmanager
    def _creating(self, name: str) -> Iterator[Any]:
        scratch, path = f"{self.root}/{WORK}/{uuid.uuid4().hex}.partial", f"{self.root}/{name}"
        self.fs.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with self.fs.open(scratch, "wb") as file:
                yield file
            self.fs.mv(scratch, path)
        except BaseException:
            with suppress(OSError):
                self.fs.rm(scratch)
            raise

    def _put(self, name: str, text: str) -> None:
        with self._creating(name) as file:
            file.write(text.encode())

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.fs.rm(f"{self.root}/{name}", recursive=True)
