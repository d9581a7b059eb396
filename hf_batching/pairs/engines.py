"""Files to a folder of pairs, shard by shard: in this process, in several, or on Ray.

The driver reads the files and hands out shards of text, a few at a time. Workers write the Parquet.
"""

import hashlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from hf_batching.core.errors import InputError, import_extra
from hf_batching.core.files import File
from hf_batching.corpus.parts import pack, pools, unpack
from hf_batching.corpus.reader import Reader
from hf_batching.pairs.card import Record
from hf_batching.pairs.figures import Figures
from hf_batching.pairs.folder import Folder
from hf_batching.pairs.pairer import Pairer

POOLS_A_SHARD = 4
_ENOUGH_TO_JUDGE = 1_000_000  # Documents after which a corpus of lone sentences is refused, unread to its end.


@dataclass(frozen=True)
class Shard:
    name: str
    first: int  # The number of its first pool.
    pools: list[pa.Buffer]  # Packed.
    size: int


@dataclass(frozen=True)
class Job:
    pairer: Pairer
    folder: Folder

    def __call__(self, shard: Shard) -> tuple[Shard, Figures]:
        tables = map(unpack, shard.pools)
        pairs = chain.from_iterable(self.pairer.passes(pool, i) for i, pool in enumerate(tables, shard.first))
        if self.folder.local and not self.folder.is_being_written():
            raise InputError(f"A worker can't see {self.folder.root}. The output must be on a shared file system.")
        figures = self.folder.write_shard(shard.name, pairs, self.pairer.schema)
        return Shard(shard.name, shard.first, [], shard.size), figures


Engine = Callable[[Job, Iterable[Shard]], Iterator[tuple[Shard, Figures]]]


def build_folder(
    files: list[File],
    reader: Reader,
    pairer: Pairer,
    name: str,
    folder: Folder,
    engine: Engine,
    advance: Callable[[int], None],
) -> tuple[Figures, int]:
    """Build, or go on building. Returns the figures, and how many shards an earlier run had written."""
    total, kept, filled = Figures(), 0, []

    def note(shard: Shard, figures: Figures) -> None:
        nonlocal total
        total += figures
        if figures.pairs:
            filled.append((shard.first, shard.name))
        advance(shard.size)
        if total.documents >= _ENOUGH_TO_JUDGE:
            total.check_documents(pairer.settings.break_mode)

    def missing() -> Iterator[Shard]:
        nonlocal kept
        for shard in _shards(reader.read_files(files), pairer):
            if (figures := folder.written(shard.name)) is None:
                yield shard
            else:
                kept += 1
                note(shard, figures)

    with folder.writing():
        with closing(engine(Job(pairer, folder), missing())) as results:  # type: ignore[type-var]
            for shard, figures in results:
                note(shard, figures)
        try:
            total.check(pairer.settings.break_mode)
        except ValueError:
            folder.discard_shards()
            raise
        folder.commit([shard for _, shard in sorted(filled)], {"train": Record.of(pairer, name, total, asdict(reader))})
    return total, kept


def _shards(parts: Iterable[pa.Table], pairer: Pairer) -> Iterator[Shard]:
    recipe = repr((pairer.encoder.file, pairer.template, pairer.settings, pairer.algorithm))
    seed = hashlib.sha256(recipe.encode())
    packed = ((pack(pool), int(pool["size"].to_numpy().sum())) for pool in pools(parts))
    index = 0
    while group := list(islice(packed, POOLS_A_SHARD)):
        digest = seed.copy()
        for buffer, _ in group:
            digest.update(buffer)
        name = Folder.shard_name("train", index, digest.hexdigest())
        yield Shard(name, index * POOLS_A_SHARD, [buffer for buffer, _ in group], sum(size for _, size in group))
        index += 1


def on_this_machine(num_proc: int | None) -> Engine:
    def run(job: Job, shards: Iterable[Shard]) -> Iterator[tuple[Shard, Figures]]:
        if (num_proc or 1) == 1:
            yield from map(job, shards)
            return
        assert num_proc is not None
        with ProcessPoolExecutor(num_proc, initializer=_start_worker, initargs=(job,)) as executor:
            running: set[Any] = set()
            try:
                for shard in shards:
                    running.add(executor.submit(_work, shard))
                    if len(running) > num_proc:
                        done, running = wait(running, return_when=FIRST_COMPLETED)
                        yield from (future.result() for future in done)
                yield from (future.result() for future in running)
            except BrokenExecutor:
                raise ChildProcessError("A worker was killed. Run the same command to go on.") from None

    return run


def on_ray(address: str) -> Engine:
    ray = import_extra("ray", "ray")

    def run(job: Job, shards: Iterable[Shard]) -> Iterator[tuple[Shard, Figures]]:
        with ray.init(address, logging_level="ERROR"):
            # A shard is written whole or not at all, so Ray may run it again after losing a worker.
            task, shared, running = ray.remote(num_cpus=1, max_retries=10)(_ray_work), ray.put(job), []
            try:
                for shard in shards:
                    running.append(task.remote(shared, shard))
                    while len(running) > ray.cluster_resources().get("CPU", 1):
                        done, running = ray.wait(running)
                        yield from ray.get(done)
                yield from map(ray.get, running)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise ConnectionError(f"Ray gave up: {error} Run the same command to go on.") from None

    return run


def _ray_work(job: Job, shard: Shard) -> tuple[Shard, Figures]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return job(shard)


_job: Job


def _start_worker(job: Job) -> None:
    global _job
    _job = job
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    def die_with_parent() -> None:  # An orphan would hold the folder's lock for ever.
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _work(shard: Shard) -> tuple[Shard, Figures]:
    return _job(shard)
