"""The Dataset route: rows in memory, or in one file beside the documents, where datasets keeps what `map` makes."""

import json
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import datasets
import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features
from datasets.fingerprint import Hasher, get_temporary_cache_files_directory
from datasets.table import InMemoryTable, MemoryMappedTable
from datasets.utils import tqdm

from hf_batching.build.recipe import Recipe
from hf_batching.build.stats import RunningStats
from hf_batching.build.workers import Workers
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.corpus.source import Source
from hf_batching.errors import InputError
from hf_batching.holdout.sides import noted_settings
from hf_batching.objectives.objective import Stats


def build_dataset(source: Source, recipe: Recipe, workers: Workers) -> Dataset:
    if recipe.objective.passes is None:
        raise InputError("passes=None never ends, so it needs a stream: pass documents.to_iterable_dataset().")
    fingerprint = Hasher.hash((recipe.key, source.documents._fingerprint, source.text_column))
    cache, running = _cache_file(source.documents, fingerprint), RunningStats(recipe.objective)
    tables = build_pools(_with_progress(source, f"Building {recipe.objective.noun}s"), recipe, workers, running)
    if cache is None:
        table = InMemoryTable(pa.concat_tables([recipe.schema.empty_table(), *tables]))
        stats = running.close()
    else:
        if cache.exists():
            running.count(_stored_figures(cache))
        else:
            _store(cache, recipe.schema, tables, running)
        table, stats = MemoryMappedTable.from_file(str(cache)), running.stats
    metadata = recipe.metadata(stats, **noted_settings(source.documents))
    info = DatasetInfo(metadata.description(), features=Features.from_arrow_schema(recipe.schema))
    return Dataset(table, info, fingerprint=fingerprint)


def build_pools(
    chunks: Iterable[Chunks], recipe: Recipe, workers: Workers, running: RunningStats
) -> Iterator[pa.Table]:
    """The rows of each pool, in order. The caller reads the parts, and must close the `running`."""
    with workers.running(recipe):
        # A slice would be pickled with all of the table that it was cut from.
        tasks = ((index, pool.compact()) for index, pool in enumerate(pools(chunks)))
        for rows, stats in workers.map(_build_pool, tasks):
            running.add(stats)
            yield rows


def _build_pool(recipe: Recipe, task: tuple[int, Chunks]) -> Iterator[tuple[pa.Table, Stats]]:
    index, pool = task
    yield pa.concat_tables(recipe.build(pool, index, stats := Stats())), stats


def _with_progress(source: Source, title: str) -> Iterator[Chunks]:
    with tqdm(total=len(source.documents), desc=title, unit=" documents") as progress:
        for chunks in source:
            yield chunks
            progress.update(int(chunks.opens.sum()))


def _cache_file(documents: Dataset, fingerprint: str) -> Path | None:
    """Where a `map` over the documents would keep its result: beside them, or like them in memory."""
    if not documents.cache_files:
        return None
    if not datasets.is_caching_enabled():
        return Path(get_temporary_cache_files_directory(), f"cache-{uuid.uuid4().hex}.arrow")
    return Path(documents.cache_files[0]["filename"]).with_name(f"cache-{fingerprint}.arrow")


def _store(cache: Path, schema: pa.Schema, tables: Iterable[pa.Table], running: RunningStats) -> None:
    """The figures go with a last batch that has no rows. Other ranks may be writing the same file."""
    scratch = cache.with_name(f"tmp{uuid.uuid4().hex}")
    try:
        with pa.OSFile(str(scratch), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for table in tables:
                writer.write_table(table)
            writer.write_batch(pa.RecordBatch.from_pylist([], schema), {"figures": json.dumps(running.close())})
        scratch.replace(cache)
    finally:
        scratch.unlink(missing_ok=True)


def _stored_figures(cache: Path) -> Stats:
    with pa.memory_map(str(cache)) as file:
        *_, last = pa.ipc.open_stream(file).iter_batches_with_custom_metadata()
        return Stats(json.loads(last.custom_metadata[b"figures"]))
