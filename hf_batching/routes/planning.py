"""Planning shards without reading the text.

Pools are cut by the sizes of all the parts before them, so no worker can know its pools from its own files. Hence two
rounds, which overlap. First workers *measure* spans of the files, and send back only their parts' sizes. From those
the driver cuts pools, by the rule that every route uses. Then it sends workers *assignments*: which spans to read
again, how many parts to skip, and how many go into each pool.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import offsets_of
from hf_batching.corpus import limits
from hf_batching.corpus.holdout import Side
from hf_batching.corpus.parts import Parts, pools
from hf_batching.corpus.reading.reader import Reader, tables
from hf_batching.corpus.reading.spans import Span, joined
from hf_batching.corpus.reading.survey import Survey

POOLS_A_SHARD = 4
_SPANS_A_TASK = 2000
_MOST_SHARERS = 8  # Of one span. Each must read past the shares before its own.
_SIZES_A_TABLE = 50_000


class Measures(NamedTuple):
    counts: np.ndarray  # How many parts each span has.
    sizes: np.ndarray  # Of all their parts.
    survey: Survey


class Assignment(NamedTuple):
    first_shard: int
    spans: list[Span]
    skipped: int  # Parts of the first span that are earlier shards'.
    pools: list[tuple[int, int]]  # Each one's number of parts, and of bytes.


def in_shards(pools: Iterable[Any]) -> Iterator[list[Any]]:
    pools = iter(pools)
    return iter(lambda: list(islice(pools, POOLS_A_SHARD)), [])


def in_tasks(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Spans to measure, about two shards' worth at a time."""
    task, size = [], 0
    for span in spans:
        task.append(span)
        size += span.size
        if size >= 2 * POOLS_A_SHARD * limits.POOL_BYTES or len(task) == _SPANS_A_TASK:
            yield task
            task, size = [], 0
    if task:
        yield task


# What workers do.


def measure(reader: Reader, side: Side | None, spans: list[Span]) -> Measures:
    survey, counts, sizes = Survey(), [], [np.empty(0, np.int32)]
    for span in spans:
        parts = reader.span_parts(span, survey)
        if side is None:
            sizes.append(np.fromiter((len(text) for text, _, _ in parts), np.int32))
        else:
            sizes.append(
                np.concatenate([sizes[0], *(table.sizes for table in side.filter(tables(parts)))], dtype=np.int32)
            )
        counts.append(len(sizes[-1]))
    return Measures(np.array(counts), np.concatenate(sizes), survey)


def read_assignment(reader: Reader, side: Side | None, assignment: Assignment) -> Iterator[Parts]:
    """The assignment's pools."""
    read = reader.read_spans(joined(assignment.spans), Survey())
    read = read if side is None else side.filter(read)
    skipped = assignment.skipped
    held: list[Parts] = []
    for count, size in assignment.pools:
        missing = count - sum(len(table) for table in held)
        while missing > 0 and (table := next(read, None)) is not None:
            table, skipped = table[skipped:], max(skipped - len(table), 0)
            if len(table):
                held.append(table)
                missing -= len(table)
        parts = Parts.join(held) if missing <= 0 else None
        if parts is None or parts.sizes[:count].sum() != size:
            raise InputError(f"{assignment.spans[0].file} or a file after it changed during the build. Run it again.")
        yield parts[:count]
        held = [parts[count:]]


# What the driver does.


@dataclass(frozen=True)
class _Sizes:
    """A table of parts, of which only the sizes are known."""

    sizes: np.ndarray

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        return cls(np.concatenate([table.sizes for table in tables], dtype=np.int64))

    def __getitem__(self, span: slice) -> Self:
        return type(self)(self.sizes[span])


class _Measured(NamedTuple):
    """A task's spans, with the running number of parts and of bytes at each one's start and at the end."""

    spans: list[Span]
    parts: np.ndarray
    bytes: np.ndarray


class Planner:
    def __init__(self, workers: int, survey: Survey) -> None:
        self.sharers, self.survey = min(workers, _MOST_SHARERS), survey
        self._measured: deque[_Measured] = deque()  # Only those that no assignment has passed.

    def assign(self, measured: Iterable[tuple[list[Span], Measures]]) -> Iterator[Assignment]:
        """As a rule, one for each shard. The shards of one long span are shared out in a few long runs."""
        first_shard, start, run = 0, 0, []
        for shard in in_shards(pools(self._sizes(measured))):
            run += [(len(pool.sizes), int(pool.sizes.sum())) for pool in shard]
            task, at = self._locate(start)
            end = start + sum(count for count, _ in run)
            share = (task.bytes[at + 1] - task.bytes[at]) / self.sharers
            if end >= task.parts[at + 1] or sum(size for _, size in run) >= share:
                yield self._assignment(first_shard, start, end, run)
                first_shard, start, run = first_shard + len(run) // POOLS_A_SHARD, end, []
        assert not run  # The last shard ends with the last span.

    def _sizes(self, measured: Iterable[tuple[list[Span], Measures]]) -> Iterator[_Sizes]:
        total = 0
        for spans, (counts, sizes, survey) in measured:
            self.survey.add(survey)
            parts = offsets_of(counts)
            self._measured.append(_Measured(spans, total + parts, offsets_of(sizes)[parts]))
            total += len(sizes)
            for at in range(0, len(sizes), _SIZES_A_TABLE):
                yield _Sizes(sizes[at : at + _SIZES_A_TABLE])

    def _locate(self, part: int) -> tuple[_Measured, int]:
        """The task that holds a part, and its span there. Earlier tasks are forgotten."""
        while self._measured[0].parts[-1] <= part:
            self._measured.popleft()
        return self._measured[0], int(self._measured[0].parts.searchsorted(part, side="right")) - 1

    def _assignment(self, first_shard: int, start: int, end: int, run: list[tuple[int, int]]) -> Assignment:
        first, at = self._locate(start)
        spans = []
        for task in self._measured:
            spans += task.spans[at if task is first else 0 : int(task.parts.searchsorted(end))]
        return Assignment(first_shard, spans, start - int(first.parts[at]), run)
