"""This module gives rows as an IterableDataset, and builds them pool by pool as they are read."""

import copy
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
from datasets import DatasetInfo, Features, IterableDataset
from datasets.iterable_dataset import _BaseExamplesIterable

from hf_batching.builders.recipe import Recipe
from hf_batching.builders.stats import RunningStats
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.errors import InputError
from hf_batching.kernels.jit import permutation, random_state
from hf_batching.objectives.objective import Stats

_WIDEST_ROUND = 16  # A reader holds at most this many pools at once.


def build_stream(chunks: Iterable[Chunks], recipe: Recipe) -> IterableDataset:
    """`chunks` is read again for each pass, so it can't be an iterator."""
    reader, metadata = _ReaderStream(chunks, recipe), recipe.metadata(Stats())
    return IterableDataset(reader, info=DatasetInfo(metadata.description(), features=reader.features))


class _ReaderStream(_BaseExamplesIterable):
    """This is the part of the stream that one reader gets, where a reader is a rank or a DataLoader worker.

    `IterableDataset.from_generator` divides work only by files and resumes only by replaying, hence this subclass.
    Pools are cut over the whole stream, so every reader reads all of the text, but tokenizes only its own pools.
    They are dealt in rounds. Readers that get the same pool, and all readers in the last round, divide its rows.
    """

    def __init__(self, chunks: Iterable[Chunks], recipe: Recipe) -> None:
        super().__init__()
        self.chunks, self.recipe = chunks, recipe
        self.reader, self.readers = 0, 1
        self.shuffles: tuple[int, ...] = ()

    is_typed = True
    sleep_on_threads_shutdown = False
    num_shards = 20_160  # Any number of readers works. datasets asks for shards, and likes a number with many divisors.

    @property
    def features(self) -> Features:
        return Features.from_arrow_schema(self.recipe.schema)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        if num_shards == self.num_shards:  # Each shard by itself would read the whole source.
            raise InputError(
                "Streams of rows that concatenate_datasets has joined can't be shuffled or divided among workers. "
                "Concatenate the streams of documents and build once, or mix the rows with interleave_datasets."
            )
        return self._with(reader=self.reader + self.readers * index, readers=self.readers * num_shards)

    def reshard_data_sources(self) -> Self:
        return self._with()

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        return self._with(shuffles=(*self.shuffles, int(copy.deepcopy(generator).integers(2**62))))

    def _with(self, **changes: Any) -> Self:
        clone = copy.copy(self)
        clone.__dict__.update(changes, _state_dict=None)
        return clone

    def _init_state_dict(self) -> dict[str, int]:
        self._state_dict = {"pass": 0, "pool": 0, "row": 0, "recipe": self._stamp()}
        return self._state_dict

    def _stamp(self) -> int:
        """Hash the settings that a saved place needs to stay valid. The number of passes may change."""
        recipe = replace(self.recipe, objective=replace(self.recipe.objective, passes=1))
        return zlib.crc32(repr((recipe.key, self.reader, self.readers)).encode())

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        state = self._state_dict or self._init_state_dict()
        if state["recipe"] != self._stamp():
            raise InputError("The state comes from a stream with other settings, or from another rank or worker.")
        passes = self.recipe.objective.passes
        for number in count(state["pass"]) if passes is None else range(state["pass"], passes):
            for index, rows in self._pass(number, state["pool"]):
                if index > state["pool"]:
                    state.update(pool=index, row=0)
                for batch in rows.slice(state["row"]).to_batches(256):
                    for row in batch.to_pylist():
                        state["row"] += 1
                        yield f"{number}_{index}_{state['row']}", row
            state.update({"pass": number + 1, "pool": 0, "row": 0})

    def _pass(self, number: int, first: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield this reader's rows in each pool from `first` on."""
        numbered = enumerate(pools(self.chunks))
        running = RunningStats(self.recipe.objective)
        beginning = self._judged(numbered, running) if number == 0 else list(islice(numbered, 1))
        if not beginning:
            raise InputError("The stream holds no documents. It must yield them again each time it is read.")
        for index, pool, offset, step in self._deal(chain(beginning, numbered), number):
            if index >= first:
                [rows] = self.recipe.build(pool, index, stats := Stats(), range(number, number + 1))
                if number == 0 and index >= len(beginning):
                    running.count(stats)
                own = np.arange(offset, len(rows), step)
                if self.shuffles:
                    own = own[permutation(random_state(*self.shuffles, index, number), len(own))]
                yield index, rows.take(own)

    def _judged(self, numbered: Iterator[tuple[int, Chunks]], running: RunningStats) -> list[tuple[int, Chunks]]:
        """Return the pools that it takes to accept the corpus, usually one. All readers judge by the same ones."""
        beginning = []
        for index, pool in numbered:
            rows = next(self.recipe.build(pool, index, stats := Stats()))
            beginning.append((index, pool if len(rows) else pool[:1].compact()))  # Millions of rows may be empty.
            running.add(stats)
            if running.accepted:
                break
        if beginning:
            running.close()
        return beginning

    def _deal(self, numbered: Iterator[tuple[int, Chunks]], number: int) -> Iterator[tuple[int, Chunks, int, int]]:
        """Yield this reader's pools in pass `number`, each with its index and the offset and step of its rows."""
        width = max(size for size in range(1, _WIDEST_ROUND + 1) if self.readers % size == 0)
        reader = (self.reader + number) % self.readers  # It rotates, so that none gets nothing for ever.
        while len(dealt := list(islice(numbered, width))) == width:
            yield *dealt[reader % width], reader // width, self.readers // width
        for index, pool in dealt:
            yield index, pool, reader, self.readers
