"""The shard route: files to a folder. This is the driver, which reads no text. It gives out tasks, and commits."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hf_batching.build.split_tasks import Stash, build_share, first_reading, scan_share, second_reading, shares
from hf_batching.build.stats import RunningStats
from hf_batching.build.tasks import Built, Job, build_task
from hf_batching.build.workers import Workers
from hf_batching.corpus.readers.byte_ranges import plan_tasks
from hf_batching.corpus.readers.reader import ReadStats
from hf_batching.holdout.near_duplicates import Index, Sample
from hf_batching.holdout.sides import SIDES, joined_sides, saved_settings, side_settings
from hf_batching.holdout.split import name_hold_out, require_both_sides
from hf_batching.io.files import File
from hf_batching.objectives.objective import Stats
from hf_batching.store.metadata import Metadata
from hf_batching.store.overwriting import OverwriteCheck, Refusal
from hf_batching.store.shard import Shard
from hf_batching.store.writing import writing


@dataclass
class Outcome:
    all_metadata: dict[str, Metadata] = field(default_factory=dict)
    seen: ReadStats = field(default_factory=ReadStats)
    kept: int = 0  # Shards that an earlier run had written.
    dropped: list[str] = field(default_factory=list)  # Splits.


def build_folder(
    files: list[File], job: Job, workers: Workers, overwrite: bool = False, advance: Callable[[int], object] = int
) -> Outcome:
    """Build, or go on building. `advance` is told the bytes of text in each finished shard."""
    job.reader.require_options_apply(files)
    job = replace(job, noted=saved_settings(files))
    metadata = job.recipe.metadata(Stats(), **job.noted)
    planned = (
        {job.split: metadata}
        if job.hold_out is None
        else {"train": metadata, "validation": job.recipe.metadata(Stats())}
    )
    with writing(job.folder) as writer:
        guard = OverwriteCheck(job.folder, planned, job.recipe.schema.names, overwrite)
        writer.require_tokenizer(planned.values())
        driver = _Driver(files, replace(job, earlier=writer.earlier), workers, guard, advance)
        built = driver.build_all() if job.hold_out is None else driver.build_sides(job.hold_out)
        writer.commit(type(job.recipe.objective), built, guard.kept)
    kept = sum(shard.kept for _, shards in built.values() for shard in shards)
    return Outcome({split: metadata for split, (metadata, _) in built.items()}, driver.seen, kept, guard.dropped)


@dataclass
class _Driver:
    files: list[File]
    job: Job
    workers: Workers
    guard: OverwriteCheck
    advance: Callable[[int], object]
    seen: ReadStats = field(default_factory=ReadStats)
    stashes: list[Stash] = field(default_factory=list)

    def build_all(self) -> dict[str, tuple[Metadata, list[Shard]]]:
        split, running = self.job.split, RunningStats(self.job.recipe.objective)
        with self.workers.running(self.job):
            results = self.workers.map(build_task, enumerate(plan_tasks(self.files)))
            shards = list(self.guard.checked(split, self._shards(results, running)))
        with Refusal.catching():
            self.job.reader.conclude(self.seen)
        return {split: self._close(split, shards, running)}

    def build_sides(self, share: float) -> dict[str, tuple[Metadata, list[Shard]]]:
        job, workers, tasks = self.job, self.workers, list(plan_tasks(self.files))
        running = {side: RunningStats(job.recipe.objective) for side in SIDES}
        with workers.running(job):
            results = workers.map(first_reading, ((*task, len(tasks) == 1) for task in enumerate(tasks)))
            shards = {
                "train": list(self.guard.checked("train", self._shards(results, running["train"]))),
                "validation": [],
            }
        sample = Sample.join([stash.sample for stash in self.stashes])
        is_whole = not running["train"].stats
        with Refusal.catching():
            job.reader.conclude(self.seen)
            if len(sample.lots) in (0, self.seen["documents"]):  # A side is empty. This finds out what share would do.
                require_both_sides(map(job.draw_lots, job.reader.read_files(self.files)), share)
        index = Index(sample)
        with workers.running(replace(job, index=index)):
            hits = workers.map(second_reading, tasks)
            moved = index.find_moved(sample, hits, lambda new: workers.map(scan_share, shares(self.stashes, new)))
            with Refusal.catching():
                name = name_hold_out(sample, moved)
            rests = {
                "train": enumerate(shares(self.stashes, moved, others=True), 0 if is_whole else len(tasks)),
                "validation": enumerate(shares(self.stashes, ~moved)),
            }
            for side, rest in rests.items():
                results = workers.map(build_share, ((side, *task) for task in rest))
                shards[side] += list(self.guard.checked(side, self._shards(results, running[side]), len(shards[side])))
        settings = {side: side_settings(side, share, name, int(moved.sum())) for side in SIDES}
        return {side: self._close(side, shards[side], running[side], **settings[side]) for side in SIDES}

    def _shards(self, results: Iterable[Built | Stash | ReadStats], running: RunningStats) -> Iterator[Shard]:
        """The shards that have rows. All else that workers report is noted."""
        for result in results:
            if isinstance(result, Stash):
                self.stashes.append(result)
            elif not isinstance(result, Built):
                self.seen.update(result)
            else:
                with Refusal.catching():
                    for stats in result.shard.stats:
                        running.add(stats)
                self.advance(result.size)
                if any(map(running.objective.number_of_rows, result.shard.stats)):
                    yield result.shard

    def _close(
        self, split: str, shards: list[Shard], running: RunningStats, **settings: Any
    ) -> tuple[Metadata, list[Shard]]:
        with Refusal.catching("" if self.job.hold_out is None else f"In the split {split!r}: "):
            stats = running.close()
        settings = self.job.noted | settings | joined_sides([self.job.noted, settings])
        self.guard.check_count(split, shards)
        return self.job.recipe.metadata(stats, **asdict(self.job.reader), **settings), shards
