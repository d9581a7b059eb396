"""This module holds `load_pairs`, which opens a folder of pairs or blocks as Datasets or streams."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, DatasetDict, DatasetInfo, Features, IterableDataset, IterableDatasetDict, NamedSplit

from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.cache import cached
from hf_batching.errors import InputError
from hf_batching.store.folder import TOKENIZER, Folder, Split, is_own_file
from hf_batching.store.metadata import Metadata
from hf_batching.store.tokenizer_cache import cache_tokenizer_files, cached_tokenizer, require_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ROWS_A_BATCH = 1024


@overload
def load_pairs(folder: str | os.PathLike[str], *, streaming: Literal[False] = ...) -> DatasetDict: ...
@overload
def load_pairs(folder: str | os.PathLike[str], *, streaming: bool) -> DatasetDict | IterableDatasetDict: ...
def load_pairs(folder: str | os.PathLike[str], *, streaming: bool = False) -> DatasetDict | IterableDatasetDict:
    """Open a folder of pairs or blocks. Every shard is checked against its hash before any of its rows is given.

    Args:
        folder: The path or fsspec URL that `save_pairs` or a command wrote.
        streaming: Whether to hold one shard at a time in memory, in place of copying the rows to the datasets cache.

    Returns:
        A DatasetDict, or with `streaming` an IterableDatasetDict. Each split carries the metadata of its build.

    >>> from datasets import Dataset
    >>> from hf_batching import build_blocks, save_pairs
    >>> save_pairs(build_blocks(Dataset.from_dict({"text": ["The cat sat."]}), tokenizer), "blocks")
    >>> tokenizer.decode(load_pairs("blocks")["train"][0]["input_ids"])
    '[CLS] the cat sat. [SEP]'
    """
    source = Folder(folder)
    splits = _with_tokenizer(source, source.read())
    if streaming:
        return IterableDatasetDict({name: _stream(source, name, split) for name, split in splits.items()})
    files = source.files("data")
    return DatasetDict({name: _stored(source, name, split, files) for name, split in splits.items()})


def _with_tokenizer(folder: Folder, splits: dict[str, Split]) -> dict[str, Split]:
    """On another machine than the build's, put the folder's tokenizer where `save_pairs` will look for it."""
    lacking = {
        name: split
        for name, split in splits.items()
        if split.metadata.tokenizer and not cached_tokenizer(split.metadata)
    }
    if not lacking or not _are_whole(files := _tokenizer_files(folder)):
        return splits
    copy = {"copy": cache_tokenizer_files(files)}
    all_metadata = {
        name: replace(split.metadata, tokenizer=split.metadata.tokenizer | copy) for name, split in lacking.items()
    }
    return splits | {name: replace(splits[name], metadata=metadata) for name, metadata in all_metadata.items()}


def _are_whole(files: dict[str, bytes]) -> bool:
    with suppress(ValueError):
        return bool([json.loads(data) for path, data in files.items() if path.endswith(".json")])
    return False


def _stored(folder: Folder, name: str, split: Split, files: dict[str, dict[str, Any]]) -> Dataset:
    stamps = [(shard, folder.storage.stamp(files[shard[0]])) for shard in split.shards.items()]
    source = folder.fs.unstrip_protocol(folder.root), name
    read = partial(checked_tables, folder, list(split.shards.items()))
    return cached(source, stamps, read, info=DatasetInfo(split.metadata.description()), split=NamedSplit(name))


def _stream(folder: Folder, name: str, split: Split) -> IterableDataset:
    shards = list(split.shards.items())
    features = Features.from_arrow_schema(_checked(folder, *shards[0]).schema_arrow)
    stream = IterableDataset.from_generator(_rows, features, {"folder": folder, "shards": shards}, NamedSplit(name))
    stream.info.description = split.metadata.description()
    return stream


def _rows(folder: Folder, shards: list[tuple[str, str | None]]) -> Iterator[dict[str, Any]]:
    for table in checked_tables(folder, shards):
        yield from table.to_pylist()


def checked_tables(folder: Folder, shards: list[tuple[str, str | None]]) -> Iterator[pa.Table]:
    for path, expected in shards:
        for batch in _checked(folder, path, expected).iter_batches(_ROWS_A_BATCH):
            yield pa.table(batch).replace_schema_metadata()


def _checked(folder: Folder, path: str, expected: str | None) -> pq.ParquetFile:
    if (shard := folder.intact(path, expected)) is None:
        raise InputError(f"Damaged in {folder.root}: {path}. Copy it again, or run the build's command again.")
    return shard


def tokenizer_of(folder: Folder, metadata: Metadata, name: str | None = None) -> "PreTrainedTokenizerBase":
    """Load the tokenizer that is named, or else the folder's own. It must be the one of the `metadata`."""
    if name is None and (files := _tokenizer_files(folder)):
        name = str(cached_tokenizer(replace(metadata, tokenizer={"copy": cache_tokenizer_files(files)})))
    name = name or metadata.tokenizer.get("name")
    if not name:
        raise InputError("The folder holds no tokenizer.")
    tokenizer = load_tokenizer(name)
    require_tokenizer([metadata], BulkTokenizer.of(tokenizer).identity)
    return tokenizer


def _tokenizer_files(folder: Folder) -> dict[str, bytes]:
    paths = filter(is_own_file, folder.files(TOKENIZER))
    return {path.removeprefix(f"{TOKENIZER}/"): folder.content(path) or b"" for path in paths}
