"""This module holds the tasks that a command's workers run. They read byte ranges, build pools and write shards."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from hf_batching.builders.recipe import Recipe
from hf_batching.corpus.chunks import Chunks, chosen, pools
from hf_batching.corpus.readers.byte_ranges import ByteRange
from hf_batching.corpus.readers.reader import Reader, ReadStats
from hf_batching.corpus.texts import Texts
from hf_batching.errors import InputError
from hf_batching.holdout.draw import document_hashes
from hf_batching.holdout.near_duplicates import Hits, Index
from hf_batching.holdout.spill import Selection, SpillFile, read_selection
from hf_batching.objectives.objective import Stats
from hf_batching.store.folder import WORK, Folder
from hf_batching.store.shard import Shard

_MOST_POOLS = 6  # A shard has at most this many. A task has about four, unless its file can't be read from the middle.
_POOL_NUMBERS = 2**32  # Each task has a range of this many numbers for its pools.


@dataclass(frozen=True)
class Job:
    """A job is what the driver and all the workers have in common."""

    reader: Reader
    recipe: Recipe
    folder: Folder
    split: str = "train"
    hold_out: float | None = None
    earlier: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # It comes from `Writer.earlier`.
    index: Index | None = None  # It holds the n-grams of the documents that a hold-out has drawn.

    def require_shared_folder(self) -> None:
        folder = self.folder
        if folder.storage.local and folder.storage.info(f"{folder.root}/{WORK}") is None:
            raise InputError(f"A worker can't see {folder.root}. Input and output must be on a shared file system.")


class Built(NamedTuple):
    shard: Shard
    size: int  # The shard was made from this many bytes of text.


def build_ranges(job: Job, task: tuple[int, list[ByteRange]]) -> Iterator[Built | ReadStats]:
    """Build every document in the task's byte ranges."""
    number, byte_ranges = task
    job.require_shared_folder()
    yield from build_shards(job, job.split, number, job.reader.read(byte_ranges, read_stats := ReadStats()))
    yield read_stats


def build_undrawn(job: Job, task: tuple[int, list[ByteRange], bool]) -> Iterator[Built | ReadStats | SpillFile]:
    """Build the documents that a hold-out doesn't draw, and spill the others.

    A corpus of one pool is spilled whole, so that its rows are those of `hold_out` and a build on a Dataset.
    """
    assert job.hold_out is not None
    number, byte_ranges, is_only_task = task
    job.require_shared_folder()
    tables = pools(job.reader.read(byte_ranges, read_stats := ReadStats()))
    first, spill = list(islice(tables, 2)), SpillFile(job.folder.scratch())
    with job.folder.create(spill.path) as file:
        undrawn = spill.fill(file, chain(first, tables), job.hold_out, takes_all=is_only_task and len(first) == 1)
        yield from build_shards(job, "train", number, undrawn)
    yield from (spill, read_stats)


def scan_undrawn(job: Job, byte_ranges: list[ByteRange]) -> Iterator[Hits]:
    """Read the training documents again, and look for the drawn ones' n-grams in them."""
    assert job.index is not None
    tables = job.reader.read(byte_ranges, ReadStats())
    yield job.index.scan(chosen(tables, lambda chunks: document_hashes(chunks) >= job.hold_out))


def scan_spilled(job: Job, selection: Selection) -> Iterator[Hits]:
    assert job.index is not None
    yield job.index.scan(read_selection(selection, job.folder.open))


def build_spilled(job: Job, task: tuple[str, int, Selection]) -> Iterator[Built]:
    split, number, selection = task
    return build_shards(job, split, number, read_selection(selection, job.folder.open))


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
    """Hash the recipe and the text from which a shard's rows are made."""
    digest = hashlib.sha256(recipe.key.encode())
    for index, pool in own.items():
        texts = Texts.of(pool.content)
        digest.update(repr((index, pool.kind.value, len(pool), pool.before, pool.after)).encode())
        for content in (pool.opens, *texts):
            digest.update(content.data)
    return digest.hexdigest()[:16]
