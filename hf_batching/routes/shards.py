"""The shard route: files to a folder. A worker reads its task's extents, builds their pools and writes the shards."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.corpus.holdout import SIDES, Side, draw_lots, require_both_sides
from hf_batching.corpus.parts import Parts, pools
from hf_batching.corpus.reading.extents import Extent, share_out
from hf_batching.corpus.reading.reader import Reader, Seen
from hf_batching.corpus.texts import Texts
from hf_batching.objectives.objective import Figures
from hf_batching.routes.recipe import Recipe
from hf_batching.routes.tally import Tally
from hf_batching.routes.workers import Workers
from hf_batching.store.folder import WORK, Folder
from hf_batching.store.guard import Guard, Refusal
from hf_batching.store.record import Record
from hf_batching.store.shard import Shard
from hf_batching.store.writing import writing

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

    @property
    def splits(self) -> tuple[str, ...]:
        """The smaller side goes first, so that an empty one is found early."""
        return (self.split,) if self.hold_out is None else SIDES[::-1]


@dataclass
class Outcome:
    records: dict[str, Record] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    kept: int = 0  # Shards that an earlier run had written.
    dropped: list[str] = field(default_factory=list)  # Splits.


class _Built(NamedTuple):
    shard: Shard
    size: int  # Bytes of text.


def build_folder(
    files: list[File], job: Job, workers: Workers, overwrite: bool = False, advance: Callable[[int], object] = int
) -> Outcome:
    """Build, or go on building. `advance` is told the bytes of text in each finished shard."""
    outcome, built = Outcome(), {}
    job.reader.require_options_apply(files)
    with writing(job.folder) as writer:
        guard = Guard(job.folder, job.splits, job.recipe.schema, job.recipe.encoder.identity, overwrite)
        try:
            with workers.running(replace(job, earlier=writer.earlier)):
                for split in job.splits:
                    outcome.seen = Seen()
                    results = workers.map(_build_task, ((split, *task) for task in enumerate(share_out(files))))
                    built[split] = _gather(files, job, split, guard, results, outcome.seen, advance)
        except Refusal:
            writer.discard()
            raise
        writer.commit(type(job.recipe.objective), built, guard.kept)
    outcome.records = {split: record for split, (record, _) in built.items()}
    outcome.kept = sum(1 for _, shards in built.values() for shard in shards if shard.kept)
    outcome.dropped = guard.dropped
    return outcome


def _gather(
    files: list[File],
    job: Job,
    split: str,
    guard: Guard,
    results: Iterable[_Built | Seen],
    seen: Seen,
    advance: Callable[[int], object],
) -> tuple[Record, list[Shard]]:
    """A split's record and its shards that have rows, unless the corpus or the folder refuses them."""
    objective, tally = job.recipe.objective, Tally(job.recipe.objective)
    shards: list[Shard] = []
    for result in results:
        if not isinstance(result, _Built):
            seen.update(result)
            continue
        with Refusal.catching():
            for figures in result.shard.figures:
                tally.add(figures)
        if any(map(objective.number_of_rows, result.shard.figures)):
            shards.append(result.shard._replace(number=len(shards), figures=[]))
            guard.check_shard(split, shards[-1])
        advance(result.size)
    with Refusal.catching():
        job.reader.conclude(seen)
        if job.hold_out is not None and not shards:
            require_both_sides(map(draw_lots, job.reader.read_files(files)), job.hold_out)
        figures = tally.close()
    guard.check_split(split, shards)
    return job.recipe.record(figures, **asdict(job.reader), hold_out=job.hold_out), shards


# What workers do.


def _build_task(job: Job, task: tuple[str, int, list[Extent]]) -> Iterator[_Built | Seen]:
    (split, number, extents), folder = task, job.folder
    if folder.storage.local and not folder.fs.exists(f"{folder.root}/{WORK}"):
        raise InputError(f"A worker can't see {folder.root}. Input and output must be on a shared file system.")
    parts = job.reader.read(extents, seen := Seen())
    parts = parts if job.hold_out is None else Side(split, job.hold_out).filter(parts)
    numbered = enumerate((pool.compact() for pool in pools(parts)), number * _POOL_NUMBERS)
    while own := dict(islice(numbered, _MOST_POOLS)):
        yield _build_shard(job, split, own)
    yield seen


def _build_shard(job: Job, split: str, own: dict[int, Parts]) -> _Built:
    recipe, origin = job.recipe, _origin(job.recipe, own)
    shard = job.folder.keep(job.earlier.get((split, origin), []))
    if shard is None:
        figures = {index: Figures() for index in own}
        tables = (rows for index, pool in own.items() for rows in recipe.build(pool, index, figures[index]))
        shard = job.folder.stage(split, origin, tables, recipe.schema, list(figures.values()))
    return _Built(shard, sum(int(pool.sizes.sum()) for pool in own.values()))


def _origin(recipe: Recipe, own: dict[int, Parts]) -> str:
    """A hash of all that a shard's rows are made from."""
    digest = hashlib.sha256(recipe.key.encode())
    for index, pool in own.items():
        texts = Texts.of(pool.content)
        digest.update(repr((index, pool.kind.value, len(pool), pool.before, pool.after)).encode())
        for content in (pool.opens, *texts):
            digest.update(content.data)
    return digest.hexdigest()[:16]
