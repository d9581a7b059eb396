"""save_pairs: a Dataset of pairs or blocks to a folder."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.core.errors import InputError
from hf_batching.corpus.encoding.encoder import Encoder
from hf_batching.objectives.objective import Figures
from hf_batching.objectives.registry import objective_of
from hf_batching.store.folder import Folder, require_split_name
from hf_batching.store.record import Record
from hf_batching.store.tokenizers import require_tokenizer, shelve, shelved
from hf_batching.store.writing import writing

_SHARD_BYTES = 128_000_000  # In memory. On disk it is about a third of that.


def save_pairs(pairs: Any, folder: str | os.PathLike[str], *, tokenizer: Any = None) -> None:
    """Write a Dataset or DatasetDict of pairs or blocks as Parquet shards and a card, for `load_dataset(folder)`.

    It replaces rows saved there before, and refuses a folder that holds anything else. The build's tokenizer is
    stored too. Give it as `tokenizer` for rows that were built on another machine.

    >>> from datasets import load_dataset
    >>> from hf_batching import build_pairs
    >>> save_pairs(build_pairs(Dataset.from_dict({"text": ["The cat sat. It ran."]}), tokenizer), "pairs")
    >>> load_dataset("pairs", split="train")["next_sentence_label"][0]
    0
    """
    splits = {str(name): rows for name, rows in pairs.items()} if isinstance(pairs, DatasetDict) else {"train": pairs}
    for split, dataset in splits.items():
        _check(split, dataset)
    if len({str(dataset.features) for dataset in splits.values()}) != 1:
        raise InputError("There must be at least one split, and all with the same columns.")
    objective, target = objective_of(next(iter(splits.values())).column_names), Folder(folder)
    records = _records(splits, tokenizer)
    built = {}
    with writing(target) as writer:
        for split, record in records.items():
            shards, counted = [], Figures()
            for number, table in enumerate(_shards(splits[split])):
                figures = objective.count_rows(table)
                shards.append(
                    target.stage(split, _digest(table), [table], table.schema, [figures])._replace(number=number)
                )
                counted.update(figures)
            # Rows may have been selected since the build, so what can be counted again is.
            built[split] = replace(record, figures=Figures({**record.figures, **counted})), shards
        writer.commit(objective, built, kept={})


def _records(splits: dict[str, Dataset], tokenizer: Any) -> dict[str, Record]:
    records = {split: Record.of(dataset) for split, dataset in splits.items()}
    builds = [record for dataset in splits.values() for record in Record.all_of(dataset) if record.tokenizer]
    if tokenizer is not None:
        encoder = Encoder.of(tokenizer)
        require_tokenizer(builds, encoder.identity)
        noted = shelve(tokenizer, encoder.identity, encoder.key)
        return {split: replace(record, tokenizer=noted) for split, record in records.items()}
    if len({record.tokenizer["hash"] for record in builds}) > 1:
        raise InputError("These rows were built with different tokenizers, so they can't share a folder.")
    if builds and not any(map(shelved, builds)):
        warnings.warn("The rows' tokenizer isn't on this machine, so it isn't stored. Pass tokenizer=.", stacklevel=3)
    return records


def _check(split: str, dataset: Any) -> None:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"save_pairs takes a Dataset or a DatasetDict, not a {type(dataset).__name__}.")
    require_split_name(split)
    if not len(dataset):
        raise InputError(f"The split {split!r} holds no rows.")


def _shards(dataset: Dataset) -> Iterator[pa.Table]:
    held, size = [], 0
    for table in dataset.with_format("arrow").iter(4096):
        held.append(table.combine_chunks().replace_schema_metadata())
        size += held[-1].nbytes
        if size >= _SHARD_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _digest(table: pa.Table) -> str:
    digest = hashlib.sha256(str(table.schema).encode())
    for batch in table.to_batches():
        digest.update(batch.serialize())
    return digest.hexdigest()[:16]
