"""This module decides what a build or a save may do to the splits that its folder holds already.

Without `overwrite`, a split may be written again only if it comes out the same. Shards are named for what they were
made from, so the first one that differs settles it. Even with `overwrite`, the same goes for a training split that was
written together with a split that stays, such as validation, since other training text may hold that split's text.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from hf_batching.errors import InputError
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
        """`new` has the splits to be written, with their metadata as far as that is known beforehand."""
        self.folder, splits = folder, folder.splits(replacing=new if overwrite else ())
        self.kept = {name: split for name, split in splits.items() if name not in new}
        self._held_out = [name for name, split in self.kept.items() if split.written_with_train]
        if self._held_out:
            splits |= folder.splits(replacing=set(new) - {"train"})
        self._origins = {name: _origins(splits[name]) for name in new if name in splits}
        for name, split in self.kept.items():
            self._require_alike(name, split, columns, new.values())

    def checked(self, split: str, shards: Iterable[Shard], first: int = 0) -> Iterator[Shard]:
        """Yield a split's shards, numbered from `first`, and check each as soon as it is there."""
        for number, shard in enumerate(shards, first):
            if split in self._origins and (number, shard.origin) not in self._origins[split]:
                raise self._refusal(split)
            yield shard._replace(number=number, stats=[])

    def check_count(self, split: str, shards: list[Shard]) -> None:
        if split in self._origins and len(shards) != len(self._origins[split]):
            raise self._refusal(split)

    def _refusal(self, split: str) -> Refusal:
        if split == "train" and self._held_out:
            return Refusal(
                f"The split {self._held_out[0]!r} in {self.folder.root} was written with other training rows, and "
                f"these may hold its text. Replace all at once, with "
                f"--hold-out (in Python, a DatasetDict) and {_OVERWRITE}, "
                "or choose another folder."
            )
        return Refusal(
            f"{self.folder.root} holds a finished split {split!r} from other text, other settings or another release. "
            f"Give {_OVERWRITE} to replace it, --split NAME (split=) to add a split, or another folder."
        )

    def _require_alike(self, name: str, split: Split, columns: list[str], new: Iterable[Metadata]) -> None:
        # If no shard is intact, the split's own build will have to repair it.
        shard = next(filter(None, (self.folder.intact(*each) for each in split.shards.items())), None)
        hashes = {metadata.tokenizer.get("hash") for metadata in (split.metadata, *new)} - {None}
        if (shard is not None and shard.schema_arrow.names != columns) or len(hashes) > 1:
            raise InputError(
                f"{self.folder.root} holds the split {name!r}, which has another tokenizer or objective, or other "
                "columns. All splits must have the same. Choose another folder."
            )


def _origins(split: Split) -> set[tuple[int, str]]:
    return {(int(name["number"]), name["origin"]) for name in map(PATH.fullmatch, split.shards) if name}
