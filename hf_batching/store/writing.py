"""This module writes a folder so that, killed at any step, it loads as the old dataset or as the new one.

Shards gather in a hidden folder. When all are there, they move to a folder named for the build, which no card names
yet. Then one write of the card switches over, and only after that is anything old removed: what the old metadata
names, and what a run that was stopped on the way had listed as its own. A file that merely lies there is left alone.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hf_batching.errors import InputError
from hf_batching.objectives.objective import Objective
from hf_batching.store.card import FORMAT_VERSION, UNFINISHED, unfinished_card, write_card
from hf_batching.store.folder import (
    CARD,
    METADATA,
    NEXT_METADATA,
    TOKENIZER,
    WORK,
    Folder,
    Split,
    is_own_file,
    text_hash,
)
from hf_batching.store.locking import locked
from hf_batching.store.metadata import Metadata
from hf_batching.store.overwriting import Refusal
from hf_batching.store.shard import PATH, Shard
from hf_batching.store.tokenizer_cache import cached_tokenizer

_PLACED = f"{WORK}/placed"  # Here each commit lists the files that it is about to put in place.


def require_writable(folder: Folder) -> None:
    if "hf://" in folder.name:
        raise InputError(
            "Writing straight to the Hub would take several commits for each shard. Build into a local folder, "
            "then run: hf upload NAME FOLDER --repo-type dataset"
        )
    storage = folder.storage
    if storage.web or (not storage.is_flat and (storage.info(folder.root) or {}).get("type") == "file"):
        raise InputError(f"{folder.root} is a file. Choose a new or an empty folder.")


@contextmanager
def writing(folder: Folder, wait: bool = False) -> Iterator["Writer"]:
    """Hold the folder for one build. If that fails before its first shard, no trace is left."""
    require_writable(folder)
    with locked(folder, wait, "data", TOKENIZER):
        _remove_partial_files(folder)
        writer = None
        try:
            yield (writer := Writer(folder))
        except BaseException as error:
            with suppress(OSError):
                if writer is not None and isinstance(error, Refusal):
                    writer.discard()
                _remove_partial_files(folder)
                if UNFINISHED in (folder.text(CARD) or "") and not any(map(PATH.fullmatch, folder.files())):
                    folder.remove([CARD])
            raise


class Writer:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        _refuse_foreign_files(folder)
        if (metadata := folder.switched_metadata()) is not None:
            self._settle(metadata)
        if folder.text(CARD) is None and folder.metadata() is None:
            folder.put(CARD, unfinished_card().encode())
        self.earlier: dict[tuple[str, str], list[str]] = {}  # It lists earlier runs' shards by split and origin.
        for name in filter(None, map(PATH.fullmatch, reversed(folder.files()))):  # Staged shards come last.
            self.earlier.setdefault((name["split"], name["origin"]), []).append(name[0])

    def discard(self) -> None:
        """Drop what this run has staged, and nothing that another has."""
        others = {path for paths in self.earlier.values() for path in paths}
        self.folder.remove(path for path in self.folder.files(f"{WORK}/data") if path not in others)

    def commit(
        self, objective: type[Objective], built: Mapping[str, tuple[Metadata, list[Shard]]], kept: Mapping[str, Split]
    ) -> None:
        """Make the splits that were `built`, and those that are `kept`, the folder's whole content."""
        folder = self.folder
        _refuse_foreign_files(folder)
        present = set(folder.files())
        if gone := [shard.path for _, shards in built.values() for shard in shards if shard.path not in present]:
            raise InputError(f"{gone[0]} is gone from {folder.root}. Is another build writing there?")
        places = {name: _places(name, shards) for name, (_, shards) in built.items()}
        splits = dict(kept)
        for name, (own, _) in built.items():
            hashes: dict[str, str | None] = {path: shard.hash for path, shard in places[name].items()}
            splits[name] = Split(own, hashes, written_with_train=name != "train" and "train" in built)
        splits = dict(sorted(splits.items(), key=lambda item: (item[0] != "train", item[0])))
        entries = {name: split.to_dict() for name, split in splits.items()}
        content_hash = text_hash(json.dumps(entries))
        all_metadata, globs = {n: s.metadata for n, s in splits.items()}, {n: s.glob for n, s in splits.items()}
        card = write_card(objective, all_metadata, globs, content_hash)
        metadata = {
            "format_version": FORMAT_VERSION,
            "content_hash": content_hash,
            "card_hash": text_hash(card),
            "tokenizer_files": self._stage_tokenizer(splits),
            "splits": entries,
        }
        is_first = folder.metadata() is None
        folder.put(f"{_PLACED}/{content_hash}", json.dumps(folder.named_by(metadata)).encode())
        for path, shard in (place for own in places.values() for place in own.items()):
            if shard.path != path:  # One that the old dataset has must stay there too.
                folder.move(shard.path, path, copy=not shard.path.startswith(WORK))
        folder.put(NEXT_METADATA, (json.dumps(metadata, indent=2) + "\n").encode())
        if is_first:  # No old dataset needs an old tokenizer, so the new one can be there before the switch.
            self._move_tokenizer(metadata)
        folder.put(CARD, card.encode())
        self._settle(metadata)
        folder.remove(path for name in built for path in folder.files(f"{WORK}/data/{name}"))
        _remove_partial_files(folder)

    def require_tokenizer(self, all_metadata: Iterable[Metadata]) -> Path | list[str]:
        """Return the copy of the splits' tokenizer on this machine, or else its files in the folder."""
        known = [metadata for metadata in all_metadata if metadata.tokenizer]
        if not known:
            return []
        if (copy := next(filter(None, map(cached_tokenizer, known)), None)) is not None:
            return copy
        before = self.folder.metadata() or {"splits": {}}
        hashes = {split["tokenizer"].get("hash") for split in before["splits"].values()}
        if known[0].tokenizer["hash"] in hashes and before.get("tokenizer_files"):
            return before["tokenizer_files"]
        raise Refusal(
            "A folder needs its rows' tokenizer, and this machine's datasets cache has no copy of it. "
            "Give it to save_pairs as tokenizer=. If you have, check that the cache is writable."
        )

    def _stage_tokenizer(self, splits: dict[str, Split]) -> list[str]:
        copy = self.require_tokenizer(split.metadata for split in splits.values())
        if isinstance(copy, list):
            return copy
        files = {f"{TOKENIZER}/{p.relative_to(copy).as_posix()}": p for p in sorted(copy.rglob("*")) if p.is_file()}
        for name, path in files.items():
            self.folder.put(f"{WORK}/{name}", path.read_bytes())
        return list(files)

    def _move_tokenizer(self, metadata: dict[str, Any]) -> None:
        for path in self.folder.files(f"{WORK}/{TOKENIZER}"):
            if (name := path.removeprefix(f"{WORK}/")) in metadata["tokenizer_files"]:
                self.folder.move(path, name)
            else:
                self.folder.remove([path])

    def _settle(self, metadata: dict[str, Any]) -> None:
        """Take the steps after the switch. The next build can take them again, if this one is stopped."""
        folder = self.folder
        self._move_tokenizer(metadata)
        old, lists = folder.json(METADATA), folder.files(_PLACED)
        named = {*(folder.named_by(old) if old else []), *_placed(folder, lists)} - set(folder.named_by(metadata))
        folder.remove(sorted(filter(is_own_file, named)))
        folder.move(NEXT_METADATA, METADATA)
        folder.remove(lists)


def _places(split: str, shards: list[Shard]) -> dict[str, Shard]:
    build = text_hash(" ".join(shard.stem for shard in shards))[:16]
    return {shard.path_in(split, build): shard for shard in shards}


def _placed(folder: Folder, lists: Iterable[str]) -> set[str]:
    return {path for name in lists for path in json.loads(folder.text(name) or "[]")}


def _remove_partial_files(folder: Folder) -> None:
    """Remove what a killed run or worker was writing."""
    folder.remove(path for path in folder.files(WORK) if path.endswith(".partial"))


def _refuse_foreign_files(folder: Folder) -> None:
    card, metadata = folder.text(CARD), folder.metadata()
    unfinished = UNFINISHED in (card or "")
    if metadata and card is not None and not unfinished and text_hash(card) != metadata.get("card_hash"):
        raise InputError(f"{folder.root}/{CARD} has been edited, and would be overwritten. Move it away first.")
    ours = {CARD, METADATA, *_placed(folder, folder.files(_PLACED))}
    for each in filter(None, (folder.json(METADATA), folder.json(NEXT_METADATA))):
        ours.update(each.get("tokenizer_files", []))
    for path in folder.files():
        # Hidden files, such as a clone's .git, are neither touched nor loaded.
        if not path.startswith(".") and not ((metadata or unfinished) and (path in ours or PATH.fullmatch(path))):
            raise InputError(
                f"{folder.root} holds {path}, which hf_batching didn't write, so nothing was overwritten. "
                "Choose a new or an empty folder."
            )
