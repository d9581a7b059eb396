"""This module keeps drawn documents in files, for a build that can't hold its corpus in a Dataset.

Whether a drawn document stays in validation is known only once all the training text has been scanned. Until then it
lies in a spill file in the output folder, one for each task.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus import limits
from hf_batching.corpus.chunks import Chunks, Kind, chosen, in_turn, marked
from hf_batching.holdout.draw import document_hashes
from hf_batching.holdout.near_duplicates import Sample

_SCHEMA = pa.schema({"content": pa.large_binary(), "opens": pa.bool_(), "sizes": pa.int64()})
_POOLS_A_TASK = 4

Selection = list[tuple[str, np.ndarray]]  # It names spill files, each with a mask over its documents.


@dataclass
class SpillFile:
    path: str
    size: int = 0  # It holds this many bytes of text.
    drawn: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # It marks its documents that were drawn.
    samples: list[Sample] = field(default_factory=list)

    def fill(self, file: BinaryIO, tables: Iterable[Chunks], share: float, takes_all: bool) -> Iterator[Chunks]:
        """Write the drawn documents, or with `takes_all` every one, to the open `file`, and yield the others."""
        with pa.ipc.new_stream(file, _SCHEMA) as writer:
            for chunks, hash_values in marked(tables, document_hashes):
                is_drawn = hash_values < share
                is_spilled = is_drawn | takes_all
                if is_spilled.any():
                    own = chunks.filter(is_spilled)
                    batch = pa.record_batch([own.content.combine_chunks(), own.opens, own.sizes], _SCHEMA)
                    writer.write_batch(batch, {"kind": own.kind.value})
                    self.size += int(own.sizes.sum())
                    self.drawn = np.append(self.drawn, is_drawn[is_spilled & chunks.opens])
                    self.samples.append(Sample.of(chunks.filter(is_drawn), hash_values[is_drawn & chunks.opens]))
                if not is_spilled.all():
                    yield chunks.filter(~is_spilled)


def select(files: list[SpillFile], of_drawn: np.ndarray, others: bool = False) -> Iterator[Selection]:
    """Yield tasks for the drawn documents that `of_drawn` marks and, with `others`, for those that weren't drawn."""
    starts, selection, size = offsets_of([file.drawn.sum() for file in files]), [], 0
    for file, start in zip(files, starts, strict=False):
        taken = np.full(len(file.drawn), others)
        taken[file.drawn] = of_drawn[start : start + file.drawn.sum()]
        if taken.any():
            selection.append((file.path, taken))
            size += file.size
        if size >= _POOLS_A_TASK * limits.POOL_BYTES:
            yield selection
            selection, size = [], 0
    if selection:
        yield selection


def read_selection(
    selection: Selection, open_file: Callable[[str], AbstractContextManager[BinaryIO]]
) -> Iterator[Chunks]:
    for path, taken in selection:
        with open_file(path) as file:
            batches = pa.ipc.open_stream(file).iter_batches_with_custom_metadata()
            tables = (Chunks.of(Kind(metadata[b"kind"].decode()), *batch.columns) for batch, metadata in batches)
            yield from chosen(tables, in_turn(taken))
