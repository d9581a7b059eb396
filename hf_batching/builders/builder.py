"""This module holds `BlockPairBuilder`, which reads files and hands their rows to datasets as a loading script does."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import datasets
import pyarrow as pa
from datasets.exceptions import DatasetGenerationError
from datasets.fingerprint import Hasher

from hf_batching.builders.recipe import Recipe, made_from
from hf_batching.builders.stats import RunningStats
from hf_batching.builders.stream import build_stream
from hf_batching.builders.workers import choose_workers
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.cache import VERSION
from hf_batching.corpus.chunks import Chunks, pools
from hf_batching.corpus.readers.reader import Reader
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.listing import Paths
from hf_batching.io.split_names import find_split
from hf_batching.objectives.objective import Stats
from hf_batching.objectives.pairs import NextSentence, Pairs, pairs_named
from hf_batching.store.metadata import Metadata, description_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass
class BlockPairConfig(datasets.BuilderConfig):
    """This config holds the arguments of `build_pairs` and of `read_documents`."""

    files: dict[str, list[File]] = field(default_factory=dict, repr=False)  # These are `data_files`, by split.
    tokenizer: "PreTrainedTokenizerBase | str | os.PathLike[str] | None" = None
    block_size: int = Pairs.block_size
    break_mode: str = Pairs.break_mode
    objective: str = NextSentence.name
    short_seq_prob: float = Pairs.short_seq_prob
    passes: int | None = Pairs.passes
    seed: int = Pairs.seed
    language: str = "en"
    boundary: str | None = Reader.boundary
    delimiter: str | None = Reader.delimiter
    text_column: str = Reader.text_column
    unwrap: bool = Reader.unwrap
    encoding: str = Reader.encoding
    format: str | None = Reader.format

    @cached_property
    def recipe(self) -> Recipe:
        if self.tokenizer is None or not self.files:
            raise InputError("BlockPairBuilder needs data_files= and tokenizer=.")
        objective = made_from(vars(self), pairs_named(self.objective))
        return Recipe.of(objective, load_tokenizer(self.tokenizer), self.language, given_as=self.tokenizer)

    @property
    def reader(self) -> Reader:
        return made_from(vars(self), Reader)

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: datasets.Features | None = None) -> str:
        """Name the cache after the tokenizer's content, and not after its name."""
        # A file with no stamp may have changed, so it gets a new one.
        stamps = {
            split: [(file.path, file.size, file.stamp or uuid.uuid4().hex) for file in files]
            for split, files in self.files.items()
        }
        key = repr((self.recipe.key, self.reader, VERSION, stamps))
        return super().create_config_id({"content": Hasher.hash(key)}, custom_features)


@dataclass(frozen=True)
class _FileChunks:
    reader: Reader
    files: list[File]

    def __iter__(self) -> Iterator[Chunks]:
        return self.reader.read_files(self.files)


class BlockPairBuilder(datasets.ArrowBasedBuilder):
    """A builder for the rows of `build_pairs(read_documents(files), ...)`, with one split for each in `data_files`.

    Args:
        data_files: What `read_documents` takes as files, or a dict of those by split.
        tokenizer: A name on the Hub, a folder or a tokenizer. The cache keys on its content.
        dataset_name: The name of the builder's folder in the datasets cache.
        *args, **kwargs: The settings of `build_pairs` (`block_size`, `break_mode`, `objective`, `short_seq_prob`,
            `passes`, `seed`, `language`), those of `read_documents` (`format`, `boundary`, `delimiter`, `text_column`,
            `unwrap`, `encoding`), and those of any `datasets.DatasetBuilder`, such as `cache_dir`.

    >>> from pathlib import Path
    >>> _ = Path("corpus.txt").write_text("The cat sat. It ran.")
    >>> builder = BlockPairBuilder(data_files="corpus.txt", tokenizer=tokenizer, block_size=32)
    >>> builder.download_and_prepare()
    >>> builder.as_dataset("train")[0]["length"], next(iter(builder.as_streaming_dataset("train")))["length"]
    (10, 10)
    """

    BUILDER_CONFIG_CLASS = BlockPairConfig
    config: BlockPairConfig

    def __init__(
        self,
        *args: Any,
        dataset_name: str | None = None,
        data_files: Paths | dict[str, Paths] | None = None,
        **kwargs: Any,
    ) -> None:
        # datasets has its own rules for globs, and takes no folder. These are the files of `read_documents`.
        if kwargs.get("data_dir"):
            raise InputError("BlockPairBuilder takes no data_dir. Give the folder, or whole paths, as data_files.")
        splits = data_files if isinstance(data_files, dict) else {"train": data_files}
        files = {str(split): find_split(paths) for split, paths in splits.items() if paths is not None}
        super().__init__(*args, dataset_name=dataset_name or "block_pairs", files=files, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        # A description given here would be put back over the metadata that datasets has cached.
        return datasets.DatasetInfo(features=datasets.Features.from_arrow_schema(self.config.recipe.schema))

    def download_and_prepare(self, *args: Any, num_proc: int | None = None, **kwargs: Any) -> None:
        """Build the rows into the cache, in `num_proc` processes. The other arguments are DatasetBuilder's."""
        if self.config.passes is None:
            raise InputError("passes=None never ends, so it needs streaming.")
        self._workers = choose_workers(num_proc)
        self._metadata_by_split: dict[str, Metadata] = {}
        try:
            super().download_and_prepare(*args, **kwargs)
        except DatasetGenerationError as error:  # It hides our message.
            raise error.__cause__ or error from None

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, {"split": split}) for split in self.config.files]

    def _generate_tables(self, split: str) -> Iterator[tuple[int, pa.Table]]:
        recipe, reader, running = self.config.recipe, self.config.reader, RunningStats(self.config.recipe.objective)
        # A slice would be pickled with all of the table that it was cut from.
        tasks = enumerate(pool.compact() for pool in pools(reader.read_files(self.config.files[split])))
        with self._workers.running(recipe):
            for index, (rows, stats) in enumerate(self._workers.map(_build_pool, tasks)):
                running.add(stats)
                yield index, rows
        self._metadata_by_split[split] = recipe.metadata(running.close(), **asdict(reader))
        self.info.description = description_of(self._metadata_by_split)

    def as_streaming_dataset(
        self, split: str | None = None, base_path: str | None = None
    ) -> datasets.IterableDataset | datasets.IterableDatasetDict:
        """Return one `split` as a stream, or all of them, and store nothing. `base_path` is not used."""
        names = self.config.files
        if split is None:
            return datasets.IterableDatasetDict({name: self.as_streaming_dataset(name) for name in names})
        if str(split) not in names:
            raise InputError(f"There is no split {split!r}, only {list(names)}.")
        return build_stream(_FileChunks(self.config.reader, names[str(split)]), self.config.recipe)


def _build_pool(recipe: Recipe, task: tuple[int, Chunks]) -> Iterator[tuple[pa.Table, Stats]]:
    index, pool = task
    yield pa.concat_tables(recipe.build(pool, index, stats := Stats())), stats
