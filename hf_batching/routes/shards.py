"""The shard route: files to a folder, a few pools at a time."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain, tee
from typing import NamedTuple

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.corpus.holdout import SIDES, Side, draw_lots, require_both_sides
from hf_batching.corpus.parts import Parts, pools
from hf_batching.corpus.reading.reader import Reader
from hf_batching.corpus.reading.spans import Span, cut_files
from hf_batching.corpus.reading.survey import Survey
from hf_batching.objectives.objective import Figures
from hf_batching.routes.engines import Engine
from hf_batching.routes.planning import (
    POOLS_A_SHARD,
    Assignment,
    Measures,
    Planner,
    in_shards,
    in_tasks,
    measure,
    read_assignment,
)
from hf_batching.routes.recipe import Recipe
from hf_batching.routes.tally import Tally
from hf_batching.store.folder import WORK, Folder
from hf_batching.store.guard import Guard, Refusal
from hf_batching.store.record import Record
from hf_batching.store.shard import Shard
from hf_batching.store.writing import Writer, writing


@dataclass(frozen=True)
class Job:
    """What the driver and all workers share."""

    reader: Reader
    recipe: Recipe
    folder: Folder
    split: str = "train"
    hold_out: float | None = None

    @property
    def splits(self) -> tuple[str, ...]:
        """The smaller side goes first, so that an empty one is found early."""
        return (self.split,) if self.hold_out is None else SIDES[::-1]

    def side(self, split: str) -> Side | None:
        return None if self.hold_out is None else Side(split, self.hold_out)


@dataclass
class Outcome:
    records: dict[str, Record] = field(default_factory=dict)
    survey: Survey = field(default_factory=Survey)
    kept: int = 0  # Shards that an earlier run had written.
    dropped: list[str] = field(default_factory=list)  # Splits.


def build_folder(
    files: list[File], job: Job, engine: Engine, overwrite: bool = False, advance: Callable[[int], object] = int
) -> Outcome:
    """Build, or go on building. `advance` is told the bytes of text in each finished shard."""
    outcome, built = Outcome(), {}
    with writing(job.folder) as writer:
        guard = Guard(job.folder, job.splits, job.recipe.schema, job.recipe.encoder.identity, overwrite)
        try:
            with engine.running(job):
                for split in job.splits:
                    outcome.survey = Survey()
                    results = _run(files, job, split, engine, writer, outcome.survey)
                    built[split] = _gather(files, job, split, guard, results, advance)
        except Refusal:
            writer.discard()
            raise
        writer.commit(type(job.recipe.objective), built, guard.kept)
    outcome.records = {split: record for split, (record, _) in built.items()}
    outcome.kept = sum(1 for _, shards in built.values() for shard in shards if shard.kept)
    outcome.dropped = guard.dropped
    return outcome


class _Built(NamedTuple):
    shard: Shard
    size: int  # Bytes of text.


def _run(files: list[File], job: Job, split: str, engine: Engine, writer: Writer, survey: Survey) -> Iterator[_Built]:
    """A split's shards, in order."""
    if not engine.has_workers:  # Then there is no one to plan for, and reading once is enough.
        parts, side = job.reader.read_files(files, survey), job.side(split)
        for number, own in enumerate(in_shards(pools(parts if side is None else side.filter(parts)))):
            yield _build_shard(job, split, number, own, writer.earlier(split, number))
        return

    def with_earlier(assignment: Assignment) -> tuple[str, Assignment, list[list[str]]]:
        numbers = (number for number, _ in enumerate(in_shards(assignment.pools), assignment.first_shard))
        return split, assignment, [writer.earlier(split, number) for number in numbers]

    tasks, again = tee(in_tasks(cut_files(files)))
    measures = engine.map(_measure, ((split, spans) for spans in tasks))
    assignments = Planner(engine.workers, survey).assign(zip(again, measures, strict=True))
    yield from chain.from_iterable(engine.map(_build_assignment, map(with_earlier, assignments)))
    job.reader.conclude(survey)


def _gather(
    files: list[File], job: Job, split: str, guard: Guard, results: Iterable[_Built], advance: Callable[[int], object]
) -> tuple[Record, list[Shard]]:
    """A split's record and its shards that have rows, unless the corpus or the folder refuses them."""
    objective, shards = job.recipe.objective, []
    tally = Tally(objective)
    for shard, size in results:
        with Refusal.catching():
            for figures in shard.figures:
                tally.add(figures)
        if any(map(objective.number_of_rows, shard.figures)):
            guard.check_shard(split, shard)
            shards.append(shard._replace(figures=[]))
        advance(size)
    with Refusal.catching():
        if job.hold_out is not None and not shards:
            require_both_sides(map(draw_lots, job.reader.read_files(files)), job.hold_out)
        figures = tally.close()
    guard.check_split(split, shards)
    reading = asdict(job.reader) | {"hold_out": job.hold_out}
    return job.recipe.record(figures, **{name: value for name, value in reading.items() if value is not None}), shards


# What workers do.


def _measure(job: Job, task: tuple[str, list[Span]]) -> Measures:
    split, spans = task
    folder = job.folder
    if folder.storage.local and not folder.fs.exists(f"{folder.root}/{WORK}"):
        raise InputError(f"A worker can't see {folder.root}. Input and output must be on a shared file system.")
    return measure(job.reader, job.side(split), spans)


def _build_assignment(job: Job, task: tuple[str, Assignment, list[list[str]]]) -> list[_Built]:
    split, assignment, earlier = task
    shards = enumerate(in_shards(read_assignment(job.reader, job.side(split), assignment)))
    return [_build_shard(job, split, assignment.first_shard + at, own, earlier[at]) for at, own in shards]


def _build_shard(job: Job, split: str, number: int, own: list[Parts], earlier: list[str]) -> _Built:
    recipe, size = job.recipe, sum(int(pool.sizes.sum()) for pool in own)
    origin = _origin(recipe, own)
    shard = job.folder.keep(number, origin, earlier)
    if shard is None:
        first, figures = number * POOLS_A_SHARD, [Figures() for _ in own]
        tables = (rows for at, pool in enumerate(own) for rows in recipe.build(pool, first + at, figures[at]))
        shard = job.folder.stage(split, number, origin, tables, recipe.schema, figures)
    return _Built(shard, size)


def _origin(recipe: Recipe, own: list[Parts]) -> str:
    """A hash of all that a shard's rows are made from, whoever read the text and in whatever tables."""
    digest = hashlib.sha256(recipe.key.encode())
    for pool in own:
        offsets, text = pool.text()
        kind = pool.kind.value if len(text) else "empty"
        for content in (f"{kind} {len(pool)}".encode(), pool.opens.tobytes(), offsets.tobytes(), text):
            digest.update(content)
    return digest.hexdigest()[:16]
