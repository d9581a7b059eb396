"""This module holds `save_pairs`, which writes a Dataset of pairs or blocks to a folder."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict

from hf_batching.core.ragged import from_arrow
from hf_batching.core.view import stored_columns
from hf_batching.errors import InputError
from hf_batching.objectives.objective import Stats
from hf_batching.objectives.registry import objective_of
from hf_batching.store.folder import Folder, Split, require_split_name
from hf_batching.store.loading import checked_tables
from hf_batching.store.metadata import Metadata
from hf_batching.store.overwriting import OverwriteCheck
from hf_batching.store.shard import Shard
from hf_batching.store.tokenizer_cache import cache_tokenizer, require_tokenizer
from hf_batching.store.writing import Writer, writing
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SHARD_TOKENS = 25_000_000  # They take about 40 MB on disk.


def save_pairs(
    rows: Dataset | DatasetDict,
    folder: str | os.PathLike[str],
    *,
    split: str = "train",
    overwrite: bool = False,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
) -> None:
    """Write pairs or blocks to a folder, as Parquet shards with a card and their tokenizer.

    Args:
        rows: A Dataset or a DatasetDict, as `build_pairs`, `build_blocks` or `load_pairs` give.
        folder: A path or an fsspec URL. Its other splits stay.
        split: The name under which a Dataset is written. A DatasetDict brings its own names.
        overwrite: Whether a split that holds other rows may be replaced. A training split that was written together
            with other splits is replaced only together with them.
        tokenizer: The rows' tokenizer. It is needed only for rows that were built on another machine.

    >>> from hf_batching import build_pairs, load_pairs
    >>> pairs = build_pairs(Dataset.from_dict({"text": ["The cat sat. It ran."]}), tokenizer)
    >>> save_pairs(pairs, "pairs", split="test")
    >>> load_pairs("pairs").num_rows
    {'test': 1}
    """
    if isinstance(rows, DatasetDict) and split != "train":
        raise InputError(f"These rows have the splits {list(rows)} already, so they take no split=.")
    splits = {str(name): own for name, own in rows.items()} if isinstance(rows, DatasetDict) else {split: rows}
    splits = {name: _checked(name, dataset) for name, dataset in splits.items()}
    if len({str(dataset.features) for dataset in splits.values()}) != 1:
        raise InputError("There must be at least one split, and all with the same columns.")
    columns, target = next(iter(splits.values())).column_names, Folder(folder)
    objective, all_metadata = objective_of(columns), _metadata_by_split(splits, tokenizer)
    with writing(target, wait=True) as writer:  # Every rank of a training script may be saving the same rows.
        check, built = OverwriteCheck(target, all_metadata, columns, overwrite), {}
        writer.require_tokenizer(all_metadata.values())
        for name, metadata in all_metadata.items():
            shards = list(check.checked(name, _stage(writer, name, splits[name], metadata, counted := Stats())))
            check.check_count(name, shards)
            # The corpus's figures can't be counted from rows, and hold only if none was dropped or cut since the build.
            is_whole = all(metadata.stats[key] == count for key, count in counted.items() if key != "bytes")
            built[name] = replace(metadata, stats=Stats({**metadata.stats, **counted}) if is_whole else counted), shards
        writer.commit(objective, built, check.kept)


def _stage(writer: Writer, split: str, dataset: Dataset, metadata: Metadata, counted: Stats) -> Iterator[Shard]:
    folder, objective = writer.folder, objective_of(dataset.column_names)
    if (stored := _holding(folder, split, dataset, metadata)) is not None:
        counted.update({name: stored.metadata.stats[name] for name in objective.count_rows(next(_tables(dataset)))})
        yield from filter(None, (folder.keep([path]) for path in stored.shards))
        return
    for table in _tables(dataset):
        origin, stats = _origin(table, metadata), objective.count_rows(table)
        shard = folder.keep(writer.earlier.get((split, origin), []))
        counted.update(stats)
        yield shard or folder.stage(split, origin, [table], table.schema, [stats])


def _holding(folder: Folder, name: str, dataset: Dataset, metadata: Metadata) -> Split | None:
    """Return the folder's split if it has these very rows, whatever a command has named their shards."""
    with suppress(InputError, KeyError):  # A damaged folder is for `OverwriteCheck` to judge.
        split, rows, done = folder.splits()[name], dataset.with_format("arrow", columns=dataset.column_names), 0
        if split.metadata.tokenizer.get("hash") != metadata.tokenizer.get("hash") or None in split.shards.values():
            return None
        for table in checked_tables(folder, list(split.shards.items())):
            if done + len(table) > len(rows) or not table.equals(rows[done : done + len(table)]):
                return None
            done += len(table)
        return split if done == len(rows) else None
    return None


def _metadata_by_split(splits: dict[str, Dataset], tokenizer: "PreTrainedTokenizerBase | None") -> dict[str, Metadata]:
    all_metadata = {split: Metadata.of(dataset) for split, dataset in splits.items()}
    builds = [metadata for dataset in splits.values() for metadata in Metadata.all_of(dataset) if metadata.tokenizer]
    if tokenizer is not None:
        bulk_tokenizer = BulkTokenizer.of(tokenizer)
        require_tokenizer(builds, bulk_tokenizer.identity)
        described = cache_tokenizer(tokenizer, bulk_tokenizer.identity, bulk_tokenizer.key)
        return {split: replace(metadata, tokenizer=described) for split, metadata in all_metadata.items()}
    if len({metadata.tokenizer["hash"] for metadata in builds}) > 1:
        raise InputError("These rows were built with different tokenizers, so they can't share a folder.")
    return all_metadata


def _checked(split: str, dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"save_pairs takes a Dataset or a DatasetDict, not a {type(dataset).__name__}.")
    require_split_name(split)
    if not len(dataset):
        raise InputError(f"The split {split!r} holds no rows.")
    return dataset.select_columns(stored_columns(dataset))


def _tables(dataset: Dataset) -> Iterator[pa.Table]:
    """Yield a table for each shard. Their bounds depend on the rows alone, and not on how Arrow holds them."""
    held, tokens = [], 0
    for table in dataset.with_format("arrow", columns=dataset.column_names).iter(4096):
        held.append(table.combine_chunks().replace_schema_metadata())
        tokens += pc.sum(pc.list_value_length(table["input_ids"])).as_py() or 0
        if tokens >= _SHARD_TOKENS:
            yield pa.concat_tables(held)
            held, tokens = [], 0
    if held:
        yield pa.concat_tables(held)


def _origin(table: pa.Table, metadata: Metadata) -> str:
    digest = hashlib.sha256(repr((table.column_names, metadata.tokenizer.get("hash"))).encode())
    for column in (column for batch in table.to_batches() for column in batch.columns):
        try:
            values, offsets, missing = from_arrow(column)
            digest.update(b"".join(array.tobytes() for array in (values, *offsets, missing) if array is not None))
        except TypeError:  # It is a column of the user's own, which holds no numbers.
            digest.update(repr(column.to_pylist()).encode())
    return digest.hexdigest()[:16]
