"""Guard: what a build may do to the splits that its folder holds already.

Without `overwrite`, a split may be built again only if it comes out the same. Shards are named for what they were
made from, so the first one that differs settles it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from hf_batching.core.errors import InputError
from hf_batching.store.folder import Folder, Split
from hf_batching.store.shard import PATH, Shard


class Refusal(InputError):
    """The same run could never finish, so what it has staged is of no use."""

    @classmethod
    @contextmanager
    def catching(cls) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise cls(str(error)) from None


class Guard:
    def __init__(self, folder: Folder, names: Sequence[str], schema: pa.Schema, identity: str, overwrite: bool) -> None:
        """`names` are the splits to be built, with rows of `schema` from the tokenizer of the hash `identity`."""
        self.folder, splits = folder, folder.splits(replacing=names if overwrite else ())
        self.kept = {name: split for name, split in splits.items() if name not in names}
        self.dropped = []
        # Documents that were held out of the old training split may be in the new one.
        held_out = "validation" in self.kept and "hold_out" in self.kept["validation"].record.settings
        if overwrite and "train" in names and held_out:
            self.dropped.append("validation")
            del self.kept["validation"]
        for name, split in self.kept.items():
            self._require_alike(name, split, schema, identity)
        self._origins = {} if overwrite else {name: _origins(splits[name]) for name in names if name in splits}

    def check_shard(self, split: str, shard: Shard) -> None:
        if split in self._origins and (shard.number, shard.origin) not in self._origins[split]:
            raise self._refusal(split)

    def check_split(self, split: str, shards: list[Shard]) -> None:
        if split in self._origins and len(shards) != len(self._origins[split]):
            raise self._refusal(split)

    def _refusal(self, split: str) -> Refusal:
        return Refusal(
            f"{self.folder.root} holds a finished split {split!r} from other text, other settings or another release. "
            "Give --overwrite to replace it, --split NAME to add a split, or another --out."
        )

    def _require_alike(self, name: str, split: Split, schema: pa.Schema, identity: str) -> None:
        columns = schema.names  # If no shard can be read, the split's own build will have to mend it.
        for path in split.shards:
            with suppress(InputError), self.folder.open(path) as file:
                columns = pq.read_schema(file).names
                break
        if columns != schema.names or split.record.tokenizer.get("hash", identity) != identity:
            raise InputError(
                f"{self.folder.root} holds the split {name!r}, which has another tokenizer or objective. "
                "All splits must have the same. Choose another --out."
            )


def _origins(split: Split) -> set[tuple[int, str]]:
    return {(int(name["number"]), name["origin"]) for name in map(PATH.fullmatch, split.shards) if name}
