"""The shard route under a hold-out, which reads the files twice.

In the first reading, workers build the documents that were not drawn for validation, and put the drawn ones aside in
a *stash* in the output folder. The second reading looks for their twins. Then the stashes are built: the documents
that move as the end of the training split, and the rest as the validation split.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_batching.build.tasks import Built, Job, build_shards
from hf_batching.core.ragged import offsets_of
from hf_batching.corpus import limits
from hf_batching.corpus.chunks import Chunks, Kind, chosen, in_turn, marked, pools
from hf_batching.corpus.readers.byte_ranges import ByteRange
from hf_batching.corpus.readers.reader import ReadStats
from hf_batching.holdout.near_duplicates import Hits, Sample

_SCHEMA = pa.schema({"content": pa.large_binary(), "opens": pa.bool_(), "sizes": pa.int64()})
_POOLS_A_TASK = 4


class Stash(NamedTuple):
    path: str
    size: int  # Bytes of text.
    drawn: np.ndarray  # For each document.
    sample: Sample  # Of those that were drawn.


Share = list[tuple[str, np.ndarray]]  # A task: stashes, and which of each one's documents to take.


def first_reading(job: Job, task: tuple[int, list[ByteRange], bool]) -> Iterator[Built | ReadStats | Stash]:
    """A corpus of one pool is stashed whole, so that its rows are those of `hold_out` and a build on a Dataset."""
    number, byte_ranges, is_only_task = task
    job.require_shared_folder()
    tables = pools(job.reader.read(byte_ranges, seen := ReadStats()))
    first = list(islice(tables, 2))
    is_whole = is_only_task and len(first) == 1
    path, sizes, drawn, samples = job.folder.scratch(), [], [np.empty(0, bool)], []

    def for_training(stash: pa.ipc.RecordBatchStreamWriter) -> Iterator[Chunks]:
        for chunks, lots in marked(chain(first, tables), job.draw_lots):
            is_drawn = lots < job.hold_out
            is_stashed = is_drawn | is_whole
            if is_stashed.any():
                own = chunks.filter(is_stashed)
                batch = pa.record_batch([own.content.combine_chunks(), own.opens, own.sizes], _SCHEMA)
                stash.write_batch(batch, {"kind": own.kind.value})
                sizes.append(int(own.sizes.sum()))
                drawn.append(is_drawn[is_stashed & chunks.opens])
                samples.append(Sample.of(chunks.filter(is_drawn), lots[is_drawn & chunks.opens]))
            if not is_stashed.all():
                yield chunks.filter(~is_stashed)

    with job.folder.create(path) as file, pa.ipc.new_stream(file, _SCHEMA) as stash:
        yield from build_shards(job, "train", number, for_training(stash))
    yield from (Stash(path, sum(sizes), np.concatenate(drawn), Sample.join(samples)), seen)


def second_reading(job: Job, byte_ranges: list[ByteRange]) -> Iterator[Hits]:
    assert job.index is not None
    yield job.index.scan(
        chosen(job.reader.read(byte_ranges, ReadStats()), lambda chunks: job.draw_lots(chunks) >= job.hold_out)
    )


def shares(stashes: list[Stash], of_drawn: np.ndarray, others: bool = False) -> Iterator[Share]:
    """Tasks for the drawn documents that are marked and, with `others`, for those that weren't drawn."""
    starts, share, size = offsets_of([stash.drawn.sum() for stash in stashes]), [], 0
    for stash, start in zip(stashes, starts, strict=False):
        taken = np.full(len(stash.drawn), others)
        taken[stash.drawn] = of_drawn[start : start + stash.drawn.sum()]
        if taken.any():
            share.append((stash.path, taken))
            size += stash.size
        if size >= _POOLS_A_TASK * limits.POOL_BYTES:
            yield share
            share, size = [], 0
    if share:
        yield share


def scan_share(job: Job, share: Share) -> Iterator[Hits]:
    assert job.index is not None
    yield job.index.scan(_read(job, share))


def build_share(job: Job, task: tuple[str, int, Share]) -> Iterator[Built]:
    split, number, share = task
    return build_shards(job, split, number, _read(job, share))


def _read(job: Job, share: Share) -> Iterator[Chunks]:
    for path, taken in share:
        with job.folder.open(path) as file:
            yield from chosen(_chunks(pa.ipc.open_stream(file).iter_batches_with_custom_metadata()), in_turn(taken))


def _chunks(batches: Iterable[Any]) -> Iterator[Chunks]:
    for batch, metadata in batches:
        yield Chunks.of(Kind(metadata[b"kind"].decode()), *batch.columns)
