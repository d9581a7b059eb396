"""Pairs as an IterableDataset, built pool by pool as they are read."""

import copy
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
from datasets import DatasetInfo, Features, IterableDataset
from datasets.iterable_dataset import _BaseExamplesIterable

from hf_batching.core.errors import InputError
from hf_batching.core.jit import permutation, random_state
from hf_batching.corpus.parts import pools
from hf_batching.pairs.figures import Figures
from hf_batching.pairs.pairer import Pairer

_WIDEST_ROUND = 16  # Pools that a lane holds at once.


def stream_pairs(parts: Iterable[pa.Table], pairer: Pairer) -> IterableDataset:
    """`parts` is read again for each pass, so it can't be an iterator."""
    lane = _Lane(parts, pairer)
    return IterableDataset(lane, info=DatasetInfo(features=lane.features))


class _Lane(_BaseExamplesIterable):
    """One reader's share of the stream.

    `IterableDataset.from_generator` shares work only by files and resumes only by replaying, hence this subclass.
    Pools are cut over the whole stream, so every lane reads all of the text, but tokenizes only its own pools.
    They are dealt in rounds. Lanes that get the same pool, and all lanes in the last round, share its rows.
    """

    def __init__(self, parts: Iterable[pa.Table], pairer: Pairer) -> None:
        super().__init__()
        self.parts, self.pairer = parts, pairer
        self.lane, self.lanes = 0, 1
        self.shuffles: tuple[int, ...] = ()

    is_typed = True
    sleep_on_threads_shutdown = False
    num_shards = 20_160  # Any number of lanes works. datasets asks for shards, and likes a number with many divisors.

    @property
    def features(self) -> Features:
        return Features.from_arrow_schema(self.pairer.schema)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        return self._with(lane=self.lane + self.lanes * index, lanes=self.lanes * num_shards)

    def reshard_data_sources(self) -> Self:
        return self._with()

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        return self._with(shuffles=(*self.shuffles, int(copy.deepcopy(generator).integers(2**62))))

    def _with(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        twin.__dict__.update(changes, _state_dict=None)
        return twin

    def _init_state_dict(self) -> dict[str, int]:
        self._state_dict = {"pass": 0, "pool": 0, "row": 0, "recipe": self._recipe()}
        return self._state_dict

    def _recipe(self) -> int:
        """All on which a place in the stream depends, but for the documents. More passes may follow."""
        pairer = self.pairer
        settings = replace(pairer.settings, passes=1)
        return zlib.crc32(repr((pairer.encoder.identity, settings, pairer.algorithm, self.lane, self.lanes)).encode())

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        state = self._state_dict or self._init_state_dict()
        if state["recipe"] != self._recipe():
            raise InputError("The state comes from a stream with other settings, or from another rank or worker.")
        passes = self.pairer.settings.passes
        for number in count(state["pass"]) if passes is None else range(state["pass"], passes):
            for index, pairs in self._pass(number, state["pool"]):
                if index > state["pool"]:
                    state.update(pool=index, row=0)
                for batch in pairs.slice(state["row"]).to_batches(256):
                    for row in batch.to_pylist():
                        state["row"] += 1
                        yield f"{number}_{index}_{state['row']}", row
            state.update({"pass": number + 1, "pool": 0, "row": 0})

    def _pass(self, number: int, first: int) -> Iterator[tuple[int, pa.Table]]:
        """This lane's pairs in each pool from `first` on."""
        settings, seen, whole = self.pairer.settings, Figures(), True
        for index, pool, offset, step in self._deal(number):
            whole = whole and step == self.lanes
            if index < first:
                continue
            tokens, figures = self.pairer.tokenize(pool)
            if index == 0:
                figures.check_documents(settings.break_mode)
            pairs = self.pairer.pair(tokens, index, number)
            seen += figures + Figures(pairs=len(pairs))
            rows = np.arange(offset, len(pairs), step)
            if self.shuffles:
                rows = rows[permutation(random_state(*self.shuffles, index, number), len(rows))]
            yield index, pairs.take(rows)
        if not seen.pairs and not first and (whole or settings.passes is None):
            if not (seen.empty_documents or seen.one_token_documents):
                raise InputError("The stream holds no documents. It must give them anew each time it is read.")
            seen.check(settings.break_mode)

    def _deal(self, number: int) -> Iterator[tuple[int, pa.Table, int, int]]:
        """Each of this lane's pools with its index, and the offset and step of the lane's rows in it."""
        width = max(size for size in range(1, _WIDEST_ROUND + 1) if self.lanes % size == 0)
        lane = (self.lane + number) % self.lanes  # Turn by turn, so that no lane gets nothing for ever.
        numbered = enumerate(pools(self.parts))
        while len(dealt := list(islice(numbered, width))) == width:
            yield *dealt[lane % width], lane // width, self.lanes // width
        for index, pool in dealt:
            yield index, pool, lane, self.lanes
