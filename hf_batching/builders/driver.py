"""This module leads a command's build from files to a folder. It gives out tasks and commits, and reads no text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from hf_batching.builders.stats import RunningStats
from hf_batching.builders.tasks import (
    Built,
    Job,
    build_ranges,
    build_spilled,
    build_undrawn,
    scan_spilled,
    scan_undrawn,
)
from hf_batching.builders.workers import Workers
from hf_batching.corpus.readers.byte_ranges import plan_tasks
from hf_batching.corpus.readers.reader import ReadStats
from hf_batching.holdout.draw import SPLITS, document_hashes, is_skewed, require_fair_draw
from hf_batching.holdout.near_duplicates import Index, Sample
from hf_batching.holdout.spill import SpillFile, select
from hf_batching.io.files import File
from hf_batching.objectives.objective import Stats
from hf_batching.store.metadata import Metadata
from hf_batching.store.overwriting import OverwriteCheck, Refusal
from hf_batching.store.shard import Shard
from hf_batching.store.writing import writing

_JUDGED = 1_000_000  # A doubtful draw is judged by this many documents.


@dataclass
class Outcome:
    metadata: dict[str, Metadata]  # It has an entry for each split that was built.
    read_stats: ReadStats
    kept: int  # An earlier run had written this many of the shards.


def build_folder(
    files: list[File], job: Job, workers: Workers, overwrite: bool = False, advance: Callable[[int], object] = int
) -> Outcome:
    """Build, or resume a build. `advance` is told the bytes of text in each finished shard."""
    job.reader.require_options_apply(files)
    planned = dict.fromkeys([job.split] if job.hold_out is None else SPLITS, job.recipe.metadata(Stats()))
    with writing(job.folder) as writer:
        check = OverwriteCheck(job.folder, planned, job.recipe.schema.names, overwrite)
        writer.require_tokenizer(planned.values())
        driver = _Driver(files, replace(job, earlier=writer.earlier), workers, check, advance)
        built = driver.build_one_split() if job.hold_out is None else driver.build_both_splits(job.hold_out)
        writer.commit(type(job.recipe.objective), built, check.kept)
    kept = sum(shard.kept for _, shards in built.values() for shard in shards)
    return Outcome({split: metadata for split, (metadata, _) in built.items()}, driver.read_stats, kept)


@dataclass
class _Driver:
    files: list[File]
    job: Job
    workers: Workers
    check: OverwriteCheck
    advance: Callable[[int], object]
    read_stats: ReadStats = field(default_factory=ReadStats)
    spills: list[SpillFile] = field(default_factory=list)

    def build_one_split(self) -> dict[str, tuple[Metadata, list[Shard]]]:
        split, running = self.job.split, RunningStats(self.job.recipe.objective)
        with self.workers.running(self.job):
            results = self.workers.map(build_ranges, enumerate(plan_tasks(self.files)))
            shards = list(self.check.checked(split, self._shards(results, running)))
        with Refusal.catching():
            self.job.reader.conclude(self.read_stats)
        return {split: self._close(split, shards, running)}

    def build_both_splits(self, share: float) -> dict[str, tuple[Metadata, list[Shard]]]:
        """Hold out `share`, in two readings of the files.

        The first builds the documents that aren't drawn, and spills the others. The second looks for their near
        duplicates. Then those that move are built as the end of the training split, and the rest as validation.
        """
        job, workers, tasks = self.job, self.workers, list(plan_tasks(self.files))
        running = {split: RunningStats(job.recipe.objective) for split in SPLITS}
        with workers.running(job):
            results = workers.map(build_undrawn, ((*task, len(tasks) == 1) for task in enumerate(tasks)))
            shards = {
                "train": list(self.check.checked("train", self._shards(results, running["train"]))),
                "validation": [],
            }
        sample = Sample.join([each for spill in self.spills for each in spill.samples])
        with Refusal.catching():
            job.reader.conclude(self.read_stats)
            self._require_fair_draw(sample.hash_values, share)
        index = Index(sample.ngrams)
        with workers.running(replace(job, index=index)):
            hits = index.join(workers.map(scan_undrawn, tasks))
            with Refusal.catching():
                moved = index.settle(
                    sample, hits, lambda new: workers.map(scan_spilled, select(self.spills, new)), share
                ).moved
            first_number = len(tasks) if running["train"].stats else 0
            rests = {
                "train": enumerate(select(self.spills, moved, others=True), first_number),
                "validation": enumerate(select(self.spills, ~moved)),
            }
            for split, rest in rests.items():
                results = workers.map(build_spilled, ((split, *task) for task in rest))
                shards[split] += self.check.checked(split, self._shards(results, running[split]), len(shards[split]))
        settings = {"hold_out": float(share), "moved_to_training": int(moved.sum())}
        return {split: self._close(split, shards[split], running[split], **settings) for split in SPLITS}

    def _require_fair_draw(self, drawn: np.ndarray, share: float) -> None:
        """Judge a draw that looks wrong. Copies may be the cause, and only reading the files again shows them."""
        documents = max(self.read_stats["documents"], len(drawn))
        if len(drawn) in (0, documents) or is_skewed(len(drawn), documents, share):
            require_fair_draw(map(document_hashes, self.job.reader.read_files(self.files)), share, _JUDGED)

    def _shards(self, results: Iterable[Built | SpillFile | ReadStats], running: RunningStats) -> Iterator[Shard]:
        """Yield the shards that have rows, and keep all else that the workers report."""
        for result in results:
            if isinstance(result, SpillFile):
                self.spills.append(result)
            elif not isinstance(result, Built):
                self.read_stats.update(result)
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
        self.check.check_count(split, shards)
        return self.job.recipe.metadata(stats, **asdict(self.job.reader), **settings), shards
