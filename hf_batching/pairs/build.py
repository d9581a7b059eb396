"""build_pairs: documents to a Dataset of sentence pairs."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from hf_batching.core.errors import InputError
from hf_batching.corpus.parts import pools
from hf_batching.corpus.tables import each_split
from hf_batching.pairs.card import Record
from hf_batching.pairs.figures import Figures
from hf_batching.pairs.pairer import Pairer
from hf_batching.pairs.settings import Settings
from hf_batching.pairs.source import Source
from hf_batching.pairs.stream import stream_pairs


def build_pairs(
    documents: Any,
    tokenizer: Any,
    *,
    block_size: int = 512,
    break_mode: str = "doc",
    objective: str = "nsp",
    short_seq_prob: float = 0.1,
    passes: int | None = 1,
    seed: int = 0,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> Any:
    """Sentence pairs for BERT-style pretraining, from raw or tokenized documents.

    Each pass uses every token exactly once, and in half of the pairs B follows A: those have label 0.
    A Dataset gives a Dataset, splits give splits, and a stream gives a stream, for which `passes=None`
    never ends. The rows depend on the documents, the settings and `seed` alone.

    >>> documents = Dataset.from_dict({"text": ["The cat sat. It ran."]})
    >>> row = build_pairs(documents, tokenizer, block_size=32)[0]
    >>> tokenizer.decode(row["input_ids"]), row["next_sentence_label"]
    ('[CLS] the cat sat. [SEP] it ran. [SEP]', 0)
    """
    settings = Settings(block_size, break_mode, objective, short_seq_prob, passes, seed, language)
    pairer = Pairer.of(tokenizer, settings)
    build = partial(_build, pairer, tokenizer.name_or_path, text_column, num_proc)
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        return each_split(documents, build)
    return build(documents)


def _build(pairer: Pairer, name: str, text_column: str, num_proc: int | None, documents: Any) -> Any:
    source = Source.of(documents, text_column, pairer.encoder.identity)
    if isinstance(documents, IterableDataset):
        return stream_pairs(source, pairer)
    if pairer.settings.passes is None:
        raise InputError("passes=None never ends, so it needs a stream: pass documents.to_iterable_dataset().")
    spans = _spans(source)
    # `map` cuts its batches by `num_proc`, so it runs over one stand-in row for each pool. Taking those
    # from the documents gives the result their cache folder.
    built = source.documents.select([0] * len(spans)).map(
        _PairPool(pairer, source, spans),
        batched=True,
        batch_size=1,
        with_indices=True,
        remove_columns=source.schema.names,
        features=Features.from_arrow_schema(pairer.schema.append(pa.field("figures", pa.string()))),
        num_proc=num_proc if num_proc and min(num_proc, len(spans)) > 1 else None,
        desc="Pairing pools",
    )
    notes = built.data.column("figures").drop_null().to_pylist()
    counted = [Figures(**json.loads(note)) for note in notes]
    figures = sum(counted, Figures())
    figures.check(pairer.settings.break_mode)
    pairs = built.remove_columns("figures").with_format(None)
    if len(pairs) > figures.pairs:
        pairs = pairs.select(np.flatnonzero(pc.is_valid(built.data.column("length")).to_numpy()))
    pairs.info.description = Record.of(pairer, name, figures).to_json()
    return pairs


def _spans(source: Source) -> tuple[tuple[int, int, int, int], ...]:
    """For each pool: its first and last row, how many parts of the first are earlier pools', and its parts."""
    spans = []
    row, taken = -1, 0
    for pool in pools(source):
        opens = np.flatnonzero(pool["opens"].to_numpy())
        first, skip = (row + 1, 0) if len(opens) and opens[0] == 0 else (row, taken)
        row += len(opens)
        taken = len(pool) - int(opens[-1]) if len(opens) else taken + len(pool)
        spans.append((first, row, skip, len(pool)))
    return tuple(spans)


@dataclass(frozen=True)
class _PairPool:
    pairer: Pairer
    source: Source
    spans: tuple[tuple[int, int, int, int], ...]

    def __call__(self, _: pa.Table, indices: list[int]) -> pa.Table:
        first, last, skip, count = self.spans[indices[0]]
        documents: Dataset = self.source.documents
        # The end rows go apart: they may be huge, and joining them to the others would copy them.
        bounds = sorted({first, min(first + 1, last), last, last + 1})
        parts = [self.source.parts(documents[a:b]) for a, b in pairwise(bounds)]
        pool = pa.concat_tables(parts).slice(skip, count)
        tables, counts = zip(*self.pairer.passes(pool, indices[0]), strict=True)
        pairs = pa.concat_tables(tables)
        # The figures ride on the pool's first row, so that the cache keeps them. With no pair, on a null row.
        if not len(pairs):
            pairs = pa.Table.from_pylist([{}], pairs.schema)
        note = pa.array([json.dumps(asdict(sum(counts, Figures())))])
        return pairs.append_column("figures", pa.concat_arrays([note, pa.nulls(len(pairs) - 1, pa.string())]))
