"""This module builds the rows of a Dataset of documents, by one `datasets.map` over its pools.

The batches of a `map` over the documents would depend on `num_proc`, and could not divide a long document. So the
mapped Dataset has one row for each pool, which says where the pool lies. `map` gives the cache, the processes and the
progress bar.
"""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features
from datasets.fingerprint import Hasher

from hf_batching.builders.recipe import Recipe
from hf_batching.builders.stats import RunningStats
from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.cache import VERSION, map_cache_file
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.corpus.source import Source
from hf_batching.corpus.tables import StoredTables
from hf_batching.errors import InputError
from hf_batching.objectives.objective import Stats

# A cached `map` runs nothing, so each pool's stats travel with its first row, in this column.
_STATS = "pool_stats"


def build_dataset(source: Source, recipe: Recipe, num_proc: int | None) -> Dataset:
    if recipe.objective.passes is None:
        raise InputError("passes=None never ends, so it needs a stream: pass documents.to_iterable_dataset().")
    documents, builder = source.documents, _PoolBuilder(source, recipe)
    fingerprint = Hasher.hash((recipe.key, documents._fingerprint, source.text_column, _STATS, VERSION))
    bounds = Dataset(builder.find_pools(), fingerprint=fingerprint).with_format("arrow")
    processes = min(num_proc or 1, len(bounds))
    rows = bounds.map(
        builder,
        batched=True,
        batch_size=1,
        remove_columns=bounds.column_names,
        features=Features.from_arrow_schema(recipe.schema.append(pa.field(_STATS, pa.string()))),
        cache_file_name=map_cache_file(documents, fingerprint),
        writer_batch_size=2**31 - 1,  # Each pool is written as one batch.
        num_proc=processes if processes > 1 else None,
        new_fingerprint=fingerprint,
        desc=f"Building {recipe.objective.noun}s, pool by pool",
    )
    running = RunningStats(recipe.objective)
    for stats in rows.data[_STATS].drop_null().to_pylist():
        running.add(Stats(json.loads(stats)))
    rows.reset_format()
    rows.info.description = recipe.metadata(running.close()).description()
    if rows.data["length"].null_count:
        rows = rows.select(np.flatnonzero(rows.data["length"].is_valid()))
    return rows.remove_columns(_STATS)


class _PoolBuilder:
    """This is the function that `map` calls. It reads one pool's chunks from the documents, and returns their rows."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.source, self.recipe = source, recipe
        self.tables = StoredTables(source.documents, source.schema.names)
        self.last_table: tuple[int, Chunks] | None = None  # The next pool begins in this one, usually.

    def find_pools(self) -> pa.Table:
        """Return each pool's number, and where it starts and stops among all the chunks of the source."""
        lengths = []

        def measured() -> Iterator[Chunks]:
            for chunks in self.source:
                lengths.append(len(chunks))
                yield chunks

        starts = offsets_of([len(pool) for pool in pools(measured())])
        self.table_starts = offsets_of(lengths)
        return pa.table({"pool": np.arange(len(starts) - 1), "start": starts[:-1], "stop": starts[1:]})

    def __call__(self, bounds: pa.Table) -> pa.Table:
        [pool] = bounds.to_pylist()
        chunks = Chunks.join(list(self._slices(pool["start"], pool["stop"])))
        rows = pa.concat_tables(self.recipe.build(chunks, pool["pool"], stats := Stats()))
        if not len(rows):  # A row of nulls carries the stats of a pool whose documents were all skipped.
            rows = pa.Table.from_pylist([{}], rows.schema)
        column = pa.concat_arrays([pa.array([json.dumps(stats)]), pa.nulls(len(rows) - 1, pa.string())])
        return rows.append_column(_STATS, column)

    def _slices(self, start: int, stop: int) -> Iterator[Chunks]:
        starts = self.table_starts
        for number in range(starts.searchsorted(start, side="right") - 1, starts.searchsorted(stop)):
            if self.last_table is None or self.last_table[0] != number:
                self.last_table = number, self.source.chunks(self.tables.table(number))
            yield self.last_table[1][max(start - starts[number], 0) : stop - starts[number]]
