"""The builder route: BlockPairBuilder builds shards in a scratch folder, and hands their rows to datasets."""

import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.fingerprint import Hasher

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.core.finding import find_files
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.cache import VERSION
from hf_batching.corpus.parts import Parts
from hf_batching.corpus.reading.reader import Reader
from hf_batching.objectives.pairs import NextSentence, Pairs, pairs_named
from hf_batching.routes.engines import choose_engine
from hf_batching.routes.recipe import Recipe, made_from
from hf_batching.routes.shards import Job, build_folder
from hf_batching.routes.stream import build_stream
from hf_batching.store.folder import Folder
from hf_batching.store.record import description_of


@dataclass
class BlockPairConfig(datasets.BuilderConfig):
    """The arguments of `build_pairs` and of `read_documents`."""

    files: dict[str, list[File]] = field(default_factory=dict, repr=False)  # Those of `data_files`, by split.
    tokenizer: Any = None
    block_size: int = Pairs.block_size
    break_mode: str = Pairs.break_mode
    objective: str = NextSentence.name
    short_seq_prob: float = Pairs.short_seq_prob
    passes: int | None = Pairs.passes
    seed: int = Pairs.seed
    language: str = "en"
    boundary: str = Reader.boundary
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

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """The cache's name, from the tokenizer's content and not from its name."""
        # A file with no stamp may have changed, so it gets a new one.
        stamps = {
            split: [(file.path, file.size, file.stamp or uuid.uuid4().hex) for file in files]
            for split, files in self.files.items()
        }
        key = repr((self.recipe.key, self.reader, VERSION, stamps))
        return super().create_config_id({"content": Hasher.hash(key)}, custom_features)


@dataclass(frozen=True)
class _FileParts:
    reader: Reader
    files: list[File]

    def __iter__(self) -> Iterator[Parts]:
        return self.reader.read_files(self.files)


class BlockPairBuilder(datasets.ArrowBasedBuilder):
    """A builder for the rows of `build_pairs(read_documents(files), ...)`, with one split for each in `data_files`.

    It takes the arguments of both. `tokenizer` is a name, a folder or an object.

    >>> _ = Path("corpus.txt").write_text("The cat sat. It ran.")
    >>> builder = BlockPairBuilder(data_files="corpus.txt", tokenizer=tokenizer, block_size=32)
    >>> builder.download_and_prepare()
    >>> builder.as_dataset("train")[0]["length"], next(iter(builder.as_streaming_dataset("train")))["length"]
    (10, 10)
    """

    BUILDER_CONFIG_CLASS = BlockPairConfig
    config: BlockPairConfig

    def __init__(self, *args: Any, dataset_name: str | None = None, data_files: Any = None, **kwargs: Any) -> None:
        # datasets has its own rules for globs, and takes no folder. These are the files of `read_documents`.
        splits = data_files if isinstance(data_files, dict) else {"train": data_files}
        files = {str(split): find_files(paths) for split, paths in splits.items() if paths is not None}
        super().__init__(*args, dataset_name=dataset_name or "block_pairs", files=files, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        # No description yet: datasets would put this one back over the record that it has cached.
        return datasets.DatasetInfo(features=datasets.Features.from_arrow_schema(self.config.recipe.schema))

    def download_and_prepare(self, *args: Any, num_proc: int | None = None, **kwargs: Any) -> None:
        if self.config.passes is None:
            raise InputError("passes=None never ends, so it needs streaming.")
        beside = Path(self.cache_dir).parent
        beside.mkdir(parents=True, exist_ok=True)
        self._num_proc = num_proc
        with tempfile.TemporaryDirectory(prefix=".shards-", dir=beside) as self._scratch:
            super().download_and_prepare(*args, **kwargs)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        """All the work is done here, so that a refusal comes before datasets has stored anything."""
        config, generators, records = self.config, [], {}
        for number, (split, files) in enumerate(config.files.items()):
            folder = Folder(Path(self._scratch, str(number)))
            build_folder(files, Job(config.reader, config.recipe, folder), choose_engine(self._num_proc))
            [built] = folder.read().values()
            records[split] = built.record
            generators.append(
                datasets.SplitGenerator(split, {"shards": [f"{folder.root}/{path}" for path in built.shards]})
            )
        self.info.description = description_of(records)
        return generators

    def _generate_tables(self, shards: list[str]) -> Iterator[tuple[str, pa.Table]]:
        for number, shard in enumerate(shards):
            with pq.ParquetFile(shard) as parquet:
                for group in range(parquet.num_row_groups):
                    yield f"{number}_{group}", parquet.read_row_group(group)
            Path(shard).unlink()

    def as_streaming_dataset(self, split: str | None = None, base_path: str | None = None) -> Any:
        names = self.config.files
        if split is None:
            return datasets.IterableDatasetDict({name: self.as_streaming_dataset(name) for name in names})
        if str(split) not in names:
            raise InputError(f"There is no split {split!r}, only {list(names)}.")
        return build_stream(_FileParts(self.config.reader, names[str(split)]), self.config.recipe)
