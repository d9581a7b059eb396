"""The Dataset route: `map` over a table that has one row for each pool.

A `map` over the documents themselves would cut its batches by `num_proc`, and the rows would depend on that.
"""

import json
import tempfile
import uuid
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from datasets import Dataset, Features
from datasets.fingerprint import Hasher, get_temporary_cache_files_directory

from hf_batching.core.errors import InputError
from hf_batching.corpus.parts import Parts, pools
from hf_batching.corpus.source import Source
from hf_batching.objectives.objective import Figures
from hf_batching.routes.recipe import Recipe
from hf_batching.routes.tally import Tally


def build_dataset(source: Source, recipe: Recipe, num_proc: int | None) -> Dataset:
    if recipe.objective.passes is None:
        raise InputError("passes=None never ends, so it needs a stream: pass documents.to_iterable_dataset().")
    table = _table_of_pools(source)
    fingerprint = Hasher.hash((recipe.key, source.documents._fingerprint))
    cache = _cache_file(source.documents, fingerprint)
    with tempfile.TemporaryDirectory() as scratch:
        # `map` hands back nothing but rows, so each pool leaves its figures in a note, which is cached with them.
        build = _BuildPool(recipe, source, cache.with_suffix(".figures") if cache else Path(scratch))
        build.notes.mkdir(parents=True, exist_ok=True)
        notes = [build.note(index) for index in range(len(table))]
        rows = table.with_format("arrow").map(
            build,
            batched=True,
            batch_size=1,
            remove_columns=table.column_names,
            features=Features.from_arrow_schema(recipe.schema),
            new_fingerprint=fingerprint,
            cache_file_name=cache and str(cache),
            load_from_cache_file=all(note.exists() for note in notes),
            num_proc=min(num_proc, len(table)) if num_proc and min(num_proc, len(table)) > 1 else None,
            desc=f"Building {recipe.objective.noun}s",
        )
        tally = Tally(recipe.objective)
        for note in notes:
            tally.add(Figures(json.loads(note.read_text())))
    rows = rows.with_format(None)
    rows.info.description = recipe.record(tally.close()).description()
    return rows


def _table_of_pools(source: Source) -> Dataset:
    """For each pool: its first and last document, how many parts of the first are earlier pools', and its parts."""
    table = []
    last, taken = -1, 0
    for index, pool in enumerate(pools(source)):
        opens = np.flatnonzero(pool.opens)
        first, skipped = (last + 1, 0) if pool.opens[0] else (last, taken)
        last += len(opens)
        taken = len(pool) - int(opens[-1]) if len(opens) else taken + len(pool)
        table.append({"index": index, "first": first, "last": last, "skipped": skipped, "parts": len(pool)})
    return Dataset.from_list(table)


def _cache_file(documents: Dataset, fingerprint: str) -> Path | None:
    """Where a `map` over the documents would keep its result: beside them, or like them in memory."""
    if not documents.cache_files:
        return None
    if not datasets.is_caching_enabled():
        return Path(get_temporary_cache_files_directory(), f"cache-{uuid.uuid4().hex}.arrow")
    return Path(documents.cache_files[0]["filename"]).with_name(f"cache-{fingerprint}.arrow")


@dataclass(frozen=True)
class _BuildPool:
    recipe: Recipe
    source: Source
    notes: Path

    def note(self, index: int) -> Path:
        return self.notes / f"{index}.json"

    def __call__(self, batch: pa.Table) -> pa.Table:
        [pool] = batch.to_pylist()
        first, last = pool["first"], pool["last"]
        # The end documents go apart: they may be huge, and joining them to the others would copy them.
        bounds = sorted({first, min(first + 1, last), last, last + 1})
        parts = Parts.join([self.source.parts(self.source.documents[a:b]) for a, b in pairwise(bounds)])
        figures = Figures()
        rows = pa.concat_tables(self.recipe.build(parts[pool["skipped"] :][: pool["parts"]], pool["index"], figures))
        written = self.notes / uuid.uuid4().hex  # Other ranks may be building the same rows, and reading the note.
        written.write_text(json.dumps(figures))
        written.replace(self.note(pool["index"]))
        return rows
