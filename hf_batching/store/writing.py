"""Writing a folder so that, killed at any step, it loads as the old dataset or as the new one.

Shards gather in a hidden folder. When all are there, they move to a folder named for the build, which no card names
yet. Then one write of the card switches over, and only after that is anything old removed.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hf_batching.core.errors import InputError
from hf_batching.objectives.objective import Objective
from hf_batching.store.card import FORMAT_VERSION, UNFINISHED, unfinished_card, write_card
from hf_batching.store.folder import CARD, NEXT_RECORD, RECORD, TOKENIZER, WORK, Folder, Split, text_hash
from hf_batching.store.record import Record
from hf_batching.store.shard import PATH, Shard
from hf_batching.store.tokenizers import shelved

_LOCK = f"{WORK}/lock"


def require_writable(folder: Folder) -> None:
    if "hf://" in folder.name:
        raise InputError(
            "Writing straight to the Hub would take several commits for each shard. Build into a local folder, "
            "then run: hf upload NAME FOLDER --repo-type dataset"
        )
    if folder.storage.web or folder.fs.isfile(folder.root):
        raise InputError(f"{folder.root} is a file. Choose a new or an empty folder.")


@contextmanager
def writing(folder: Folder) -> Iterator["Writer"]:
    """Hold the folder for one build. If that fails before its first shard, no trace is left."""
    require_writable(folder)
    existed = folder.fs.exists(folder.root)
    _refuse_foreign_files(folder)
    folder.fs.makedirs(f"{folder.root}/{WORK}", exist_ok=True)
    with ExitStack() as stack:
        if folder.storage.local:
            lock = FileLock(f"{folder.root}/{_LOCK}", timeout=0)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another build is writing to {folder.root}. Wait for it, or stop it.") from None
            stack.callback(_tidy, folder, existed)  # After the release: on NFS and Windows, an open file can't go.
            stack.callback(lock.release)
            _remove_partial_files(folder)
        try:
            yield Writer(folder)
        except BaseException:
            with suppress(OSError):
                if UNFINISHED in (folder.text(CARD) or "") and not any(map(PATH.fullmatch, folder.files())):
                    folder.remove([CARD])
            raise


class Writer:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        if (record := folder.switched_record()) is not None:
            self._settle(record)
        if folder.text(CARD) is None and folder.record() is None:
            folder.put(CARD, unfinished_card().encode())
        self.earlier: dict[tuple[str, str], list[str]] = {}  # Where earlier runs left shards, by split and origin.
        for name in filter(None, map(PATH.fullmatch, reversed(folder.files()))):  # Those in use before staged ones.
            self.earlier.setdefault((name["split"], name["origin"]), []).append(name[0])

    def discard(self) -> None:
        """Drop what this run has staged, and nothing that another has."""
        others = {path for paths in self.earlier.values() for path in paths}
        self.folder.remove(path for path in self.folder.files(f"{WORK}/data") if path not in others)

    def commit(
        self, objective: type[Objective], built: Mapping[str, tuple[Record, list[Shard]]], kept: Mapping[str, Split]
    ) -> None:
        """Make the splits that were `built`, and those that are `kept`, the folder's whole content."""
        folder = self.folder
        _refuse_foreign_files(folder)
        present = set(folder.files())
        for shard in (shard for _, shards in built.values() for shard in shards if shard.path not in present):
            raise InputError(f"{shard.path} is gone from {folder.root}. Is another build writing there?")
        splits = {
            **kept,
            **{name: Split(record, self._place(name, shards)) for name, (record, shards) in built.items()},
        }
        splits = dict(sorted(splits.items(), key=lambda item: (item[0] != "train", item[0])))
        entries = {name: split.record.to_dict() | {"shards": split.shards} for name, split in splits.items()}
        content_hash = text_hash(json.dumps(entries))
        records, globs = {n: s.record for n, s in splits.items()}, {n: s.glob for n, s in splits.items()}
        card = write_card(objective, records, globs, content_hash)
        record = {
            "format_version": FORMAT_VERSION,
            "content_hash": content_hash,
            "card_hash": text_hash(card),
            "tokenizer_files": self._stage_tokenizer(splits),
            "splits": entries,
        }
        is_first = folder.record() is None
        folder.put(NEXT_RECORD, (json.dumps(record, indent=2) + "\n").encode())
        if is_first:  # No old dataset needs an old tokenizer, so the new one can be there before the switch.
            self._move_tokenizer(record)
        folder.put(CARD, card.encode())
        self._settle(record)
        folder.remove(path for name in built for path in folder.files(f"{WORK}/data/{name}"))
        _remove_partial_files(folder)

    def _place(self, split: str, shards: list[Shard]) -> dict[str, str | None]:
        build = text_hash(" ".join(shard.stem for shard in shards))[:16]
        for shard in shards:
            if shard.path != shard.path_in(split, build):  # One that the old dataset has must stay there too.
                self.folder.move(shard.path, shard.path_in(split, build), copy=not shard.path.startswith(WORK))
        return {shard.path_in(split, build): shard.hash for shard in shards}

    def _stage_tokenizer(self, splits: dict[str, Split]) -> list[str]:
        records = [split.record for split in splits.values()]
        copy = next(filter(None, map(shelved, records)), None)
        if copy is None:  # The folder's own stays, if it is the right one.
            before = self.folder.record() or {"splits": {}}
            hashes = {split["tokenizer"].get("hash") for split in before["splits"].values()} - {None}
            return before.get("tokenizer_files", []) if hashes & {r.tokenizer.get("hash") for r in records} else []
        files = {f"{TOKENIZER}/{p.relative_to(copy).as_posix()}": p for p in sorted(copy.rglob("*")) if p.is_file()}
        for name, path in files.items():
            self.folder.put(f"{WORK}/{name}", path.read_bytes())
        return list(files)

    def _move_tokenizer(self, record: dict[str, Any]) -> None:
        for path in self.folder.files(f"{WORK}/{TOKENIZER}"):
            if (name := path.removeprefix(f"{WORK}/")) in record["tokenizer_files"]:
                self.folder.move(path, name)
            else:
                self.folder.remove([path])

    def _settle(self, record: dict[str, Any]) -> None:
        """The steps after the switch. They can be taken again, by the next build, if this one is stopped."""
        folder = self.folder
        self._move_tokenizer(record)
        in_use = {path for split in record["splits"].values() for path in split["shards"]}
        in_use.update(record["tokenizer_files"])
        old_tokenizer = set(folder.files(TOKENIZER)) & set((folder.json(RECORD) or {}).get("tokenizer_files", []))
        old = [*filter(PATH.fullmatch, folder.files("data")), *sorted(old_tokenizer)]
        folder.remove(path for path in old if path not in in_use)
        folder.move(NEXT_RECORD, RECORD)


def _remove_partial_files(folder: Folder) -> None:
    """What a killed run or worker was writing."""
    folder.remove(path for path in folder.files(WORK) if path.endswith(".partial"))


def _refuse_foreign_files(folder: Folder) -> None:
    card, record = folder.text(CARD), folder.record()
    unfinished = UNFINISHED in (card or "")
    if record and card is not None and not unfinished and text_hash(card) != record.get("card_hash"):
        raise InputError(f"{folder.root}/{CARD} has been edited, and would be overwritten. Move it away first.")
    ours = {CARD, RECORD}
    for each in filter(None, (folder.json(RECORD), folder.json(NEXT_RECORD))):
        ours.update(each.get("tokenizer_files", []))
    for path in folder.files():
        # Hidden files, such as a clone's .git, are neither touched nor loaded.
        if not path.startswith(".") and not ((record or unfinished) and (path in ours or PATH.fullmatch(path))):
            raise InputError(
                f"{folder.root} holds {path}, which hf_batching didn't write, so nothing was overwritten. "
                "Choose a new or an empty folder."
            )


def _tidy(folder: Folder, existed: bool) -> None:
    """Remove the lock and the empty folders of ours, from a local folder."""
    with suppress(OSError):
        Path(folder.root, _LOCK).unlink(missing_ok=True)
    tops = [os.path.join(folder.root, name) for name in (WORK, "data", TOKENIZER)]
    for path in [path for top in tops for path, _, _ in os.walk(top, topdown=False)] + (
        [] if existed else [folder.root]
    ):
        with suppress(OSError):
            os.rmdir(path)
