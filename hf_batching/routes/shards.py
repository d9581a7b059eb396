"""The shard route: files to a folder, a few pools at a time."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import count, islice
from typing import NamedTuple

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.corpus.holdout import SIDES, Side, draw_lots, require_both_sides
from hf_batching.corpus.parts import Parts, pools
from hf_batching.corpus.reading.reader import Reader
from hf_batching.objectives.objective import Figures
from hf_batching.routes.engines import Engine
from hf_batching.routes.recipe import Recipe
from hf_batching.routes.tally import Tally
from hf_batching.store.folder import Folder
from hf_batching.store.record import Record
from hf_batching.store.tokenizers import shelved

POOLS_A_SHARD = 4


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    folder: Folder


class _Built(NamedTuple):
    name: str
    figures: list[Figures]  # Of each pool.
    size: int  # Bytes of text.
    kept: bool


def build_folder(
    files: list[File],
    reader: Reader,
    recipe: Recipe,
    folder: Folder,
    engine: Engine,
    advance: Callable[[int], None],
    share: float | None = None,
) -> tuple[dict[str, Record], int]:
    """Build, or go on building. Returns each split's record, and how many shards an earlier run had written."""
    objective, records, names, kept = recipe.objective, {}, [], 0
    if share is not None:
        require_both_sides(map(draw_lots, reader.read_files(files)), share)
    with folder.writing():
        with engine.running(_Job(recipe, folder)):
            for split in ["train"] if share is None else SIDES:
                tally, parts = Tally(objective), reader.read_files(files)
                parts = parts if share is None else Side(split, share).filter(parts)
                for built in engine.map(_build_shard, ((split, *shard) for shard in _shards(parts))):
                    for figures in built.figures:
                        tally.add(figures)
                    if any(map(objective.number_of_rows, built.figures)):
                        names.append(built.name)
                    kept += 1 if built.kept else 0
                    advance(built.size)
                try:
                    records[split] = recipe.record(tally.close(), **asdict(reader))
                except InputError:
                    folder.discard_shards()
                    raise
        folder.commit(type(objective), names, records, shelved(records["train"]))
    return records, kept


def _shards(parts: Iterable[Parts]) -> Iterator[tuple[int, list[Parts]]]:
    compact = (pool.compact() for pool in pools(parts))
    return zip(count(), iter(lambda: list(islice(compact, POOLS_A_SHARD)), []))


def _build_shard(job: _Job, shard: tuple[str, int, list[Parts]]) -> _Built:
    (split, index, own), recipe, folder = shard, job.recipe, job.folder
    digest = hashlib.sha256(recipe.key.encode())
    for pool in own:
        offsets, text = pool.text()
        for content in (pool.kind.value.encode(), pool.opens.tobytes(), offsets.tobytes(), text):
            digest.update(content)
    name, size = folder.shard_name(split, index, digest.hexdigest()), sum(int(pool.sizes.sum()) for pool in own)
    if folder.local and not folder.is_being_written():
        raise InputError(f"A worker can't see {folder.root}. The output must be on a shared file system.")
    if (figures := folder.written(name)) is not None:
        return _Built(name, figures, size, kept=True)
    figures = [Figures() for _ in own]
    first = index * POOLS_A_SHARD
    tables = (rows for at, pool in enumerate(own) for rows in recipe.build(pool, first + at, figures[at]))
    folder.write_shard(name, tables, recipe.schema, figures)
    return _Built(name, figures, size, kept=False)
