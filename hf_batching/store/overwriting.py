"""Guard: what a build or a save may do to the splits that its folder holds already.

Without `overwrite`, a split may be written again only if it comes out the same. Shards are named for what they were
made from, so the first one that differs settles it.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hf_batching.errors import InputError
from hf_batching.holdout.sides import SIDE_OF
from hf_batching.store.folder import Folder, Split
from hf_batching.store.metadata import Metadata
from hf_batching.store.shard import PATH, Shard

_OVERWRITE = "--overwrite (in Python, overwrite=True)"


class Refusal(InputError):
    """The same run could never finish, so what it has staged is of no use."""

    @classmethod
    @contextmanager
    def catching(cls, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise cls(f"{where}{error}") from None


class OverwriteCheck:
    def __init__(self, folder: Folder, new: Mapping[str, Metadata], columns: list[str], overwrite: bool) -> None:
        """`new` has the splits to be written, with their records as far as those are known beforehand."""
        self.folder, splits = folder, folder.splits(replacing=new if overwrite else ())
        self.kept = {name: split for name, split in splits.items() if name not in new}
        self._origins = {name: _origins(splits[name]) for name in new if name in splits}
        self.dropped = self._exposed(new, overwrite)
        for name in self.dropped:
            del self.kept[name]
        for name, split in self.kept.items():
            self._require_alike(name, split, columns, new.values())

    def checked(self, split: str, shards: Iterable[Shard], first: int = 0) -> Iterator[Shard]:
        """A split's shards, numbered from `first`. Each is checked as soon as it is there."""
        for number, shard in enumerate(shards, first):
            if split in self._origins and (number, shard.origin) not in self._origins[split]:
                raise self._refusal(split)
            yield shard._replace(number=number, stats=[])

    def check_count(self, split: str, shards: list[Shard]) -> None:
        if split in self._origins and len(shards) != len(self._origins[split]):
            raise self._refusal(split)

    def _refusal(self, split: str) -> Refusal:
        return Refusal(
            f"{self.folder.root} holds a finished split {split!r} from other text, other settings or another release. "
            f"Give {_OVERWRITE} to replace it, --split NAME (split=) to add a split, or another folder."
        )

    def _exposed(self, new: Mapping[str, Metadata], overwrite: bool) -> list[str]:
        """The kept splits whose held-out text may be in a new training split. They go with the old one."""
        training = new.get("train") or (self.kept["train"].metadata if "train" in self.kept else None)
        if training is not None and training.settings:  # Rows with no record can't be judged.
            others = {name: metadata for name, metadata in new.items() if name != "train" and name not in self._origins}
            for name in _not_held_out_of(training, others):
                raise InputError(
                    f"The split 'train' for {self.folder.root} is not the other side of the hold-out that gave "
                    f"{name!r}, so it may hold the same text. Take both from one hold-out, or choose another folder."
                )
        if "train" not in new or "train" in self._origins:
            return []
        exposed = _not_held_out_of(new["train"], {name: split.metadata for name, split in self.kept.items()})
        if exposed and not overwrite:
            raise InputError(
                f"The split {exposed[0]!r} in {self.folder.root} was held out of other training text, and may be in "
                f"this. Give {_OVERWRITE} to remove it, or choose another folder."
            )
        return exposed

    def _require_alike(self, name: str, split: Split, columns: list[str], new: Iterable[Metadata]) -> None:
        # If no shard is intact, the split's own build will have to mend it.
        shard = next(filter(None, (self.folder.intact(*each) for each in split.shards.items())), None)
        hashes = {metadata.tokenizer.get("hash") for metadata in (split.metadata, *new)} - {None}
        if (shard is not None and shard.schema_arrow.names != columns) or len(hashes) > 1:
            raise InputError(
                f"{self.folder.root} holds the split {name!r}, which has another tokenizer or objective, or other "
                "columns. All splits must have the same. Choose another folder."
            )


def _not_held_out_of(training: Metadata, others: Mapping[str, Metadata]) -> list[str]:
    """Those of `others` that are the validation side of some hold-out of which `training` isn't the training side."""
    clear, seen = (set(training.settings.get(key, [])) for key in SIDE_OF.values())

    def is_exposed(name: str, settings: Mapping[str, Any]) -> bool:
        if settings.keys().isdisjoint(SIDE_OF.values()):  # Release 0.2.0 gave hold-outs no names.
            return name == "validation" and "hold_out" in settings
        return not set(settings.get(SIDE_OF["validation"], [])) <= clear - seen

    return [name for name, metadata in others.items() if is_exposed(name, metadata.settings)]


def _origins(split: Split) -> set[tuple[int, str]]:
    return {(int(name["number"]), name["origin"]) for name in map(PATH.fullmatch, split.shards) if name}
