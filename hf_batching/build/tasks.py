"""What a worker does for the shard route: it reads its task's extents, builds their pools and writes the shards."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hf_batching.build.recipe import Recipe
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.corpus.readers.byte_ranges import ByteRange
from hf_batching.corpus.readers.reader import Reader, ReadStats
from hf_batching.corpus.texts import Texts
from hf_batching.errors import InputError
from hf_batching.holdout.near_duplicates import Index
from hf_batching.holdout.sides import salt_of
from hf_batching.holdout.split import draw_lots
from hf_batching.objectives.objective import Stats
from hf_batching.store.folder import WORK, Folder
from hf_batching.store.shard import Shard

_MOST_POOLS = 6  # In a shard. A task has about four, unless its file is packed or can't be read from the middle.
_POOL_NUMBERS = 2**32  # For each task.


@dataclass(frozen=True)
class Job:
    """What the driver and all workers share."""

    reader: Reader
    recipe: Recipe
    folder: Folder
    split: str = "train"
    hold_out: float | None = None
    earlier: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # See `Writer`.
    noted: dict[str, Any] = field(default_factory=dict)  # Of an earlier hold-out, where the files are one of its sides.
    index: Index | None = None  # Of the documents that a hold-out has drawn.

    def draw_lots(self, chunks: Chunks) -> np.ndarray:
        return draw_lots(chunks, salt_of(self.noted))

    def require_shared_folder(self) -> None:
        folder = self.folder
        if folder.storage.local and folder.storage.info(f"{folder.root}/{WORK}") is None:
            raise InputError(f"A worker can't see {folder.root}. Input and output must be on a shared file system.")


class Built(NamedTuple):
    shard: Shard
    size: int  # Bytes of text.


def build_task(job: Job, task: tuple[int, list[ByteRange]]) -> Iterator[Built | ReadStats]:
    number, byte_ranges = task
    job.require_shared_folder()
    yield from build_shards(job, job.split, number, job.reader.read(byte_ranges, seen := ReadStats()))
    yield seen


def build_shards(job: Job, split: str, task: int, chunks: Iterable[Chunks]) -> Iterator[Built]:
    numbered = enumerate((pool.compact() for pool in pools(chunks)), task * _POOL_NUMBERS)
    while own := dict(islice(numbered, _MOST_POOLS)):
        yield _build_shard(job, split, own)


def _build_shard(job: Job, split: str, own: dict[int, Chunks]) -> Built:
    recipe, origin = job.recipe, _origin(job.recipe, own)
    shard = job.folder.keep(job.earlier.get((split, origin), []))
    if shard is None:
        stats = {index: Stats() for index in own}
        tables = (rows for index, pool in own.items() for rows in recipe.build(pool, index, stats[index]))
        shard = job.folder.stage(split, origin, tables, recipe.schema, list(stats.values()))
    return Built(shard, sum(int(pool.sizes.sum()) for pool in own.values()))


def _origin(recipe: Recipe, own: dict[int, Chunks]) -> str:
    """A hash of all that a shard's rows are made from."""
    digest = hashlib.sha256(recipe.key.encode())
    for index, pool in own.items():
        texts = Texts.of(pool.content)
        digest.update(repr((index, pool.kind.value, len(pool), pool.before, pool.after)).encode())
        for content in (pool.opens, *texts):
            digest.update(content.data)
    return digest.hexdigest()[:16]
