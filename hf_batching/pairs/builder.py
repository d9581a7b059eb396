"""BlockPairBuilder: pairs from files, as a datasets builder."""

import glob
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.data_files import DataFilesDict
from datasets.fingerprint import Hasher

from hf_batching.core.errors import InputError
from hf_batching.core.files import File, find_files
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.parts import pack, pools, unpack
from hf_batching.corpus.reader import Reader
from hf_batching.pairs.card import Record
from hf_batching.pairs.figures import Figures
from hf_batching.pairs.pairer import Pairer
from hf_batching.pairs.settings import Settings
from hf_batching.pairs.stream import stream_pairs


@dataclass
class BlockPairConfig(datasets.BuilderConfig):
    """The arguments of `build_pairs` and of `read_documents`."""

    tokenizer: Any = None
    block_size: int = Settings.block_size
    break_mode: str = Settings.break_mode
    objective: str = Settings.objective
    short_seq_prob: float = Settings.short_seq_prob
    passes: int | None = Settings.passes
    seed: int = Settings.seed
    language: str = Settings.language
    boundary: str = Reader.boundary
    text_column: str = Reader.text_column
    unwrap: bool = Reader.unwrap
    encoding: str = Reader.encoding

    @cached_property
    def pairer(self) -> Pairer:
        if self.tokenizer is None or not self.data_files:
            raise InputError("BlockPairBuilder needs data_files= and tokenizer=.")
        return Pairer.of(load_tokenizer(self.tokenizer), self._chosen(Settings))

    @property
    def reader(self) -> Reader:
        return self._chosen(Reader)

    def parts(self, split: str) -> "_FileParts":
        paths = list(self.data_files[split])
        # The globs are expanded by now, and one empty file among many is only an empty document.
        files = [File(file.fs, file.path, len(paths) == 1) for file in find_files(paths)]
        return _FileParts(self.reader, files)

    def _chosen(self, kind: Any) -> Any:
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """The cache's name, from the tokenizer's content and not from its name."""
        key = Hasher.hash(self.pairer), Hasher.hash(self.reader), Hasher.hash(self.data_files)
        return super().create_config_id({"content": Hasher.hash(key)}, custom_features)


@dataclass(frozen=True)
class _FileParts:
    reader: Reader
    files: list[File]

    def __iter__(self) -> Iterator[pa.Table]:
        return self.reader.read_files(self.files)


def _pattern(file: File) -> str:
    return glob.escape(file.path if "file" in file.fs.protocol else file.fs.unstrip_protocol(file.path))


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
        if data_files is not None and not isinstance(data_files, DataFilesDict):
            # datasets has its own rules for globs, and takes no folder. These are the files of `read_documents`.
            splits = data_files if isinstance(data_files, dict) else {"train": data_files}
            data_files = {split: [_pattern(file) for file in find_files(paths)] for split, paths in splits.items()}
        super().__init__(*args, dataset_name=dataset_name or "block_pairs", data_files=data_files, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        pairer, tokenizer = self.config.pairer, self.config.tokenizer
        record = Record.of(
            pairer, str(getattr(tokenizer, "name_or_path", tokenizer)), Figures(), asdict(self.config.reader)
        )
        return datasets.DatasetInfo(record.to_json(), features=datasets.Features.from_arrow_schema(pairer.schema))

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        if self.config.passes is None:
            raise InputError("passes=None never ends, so it needs streaming.")
        # The text waits here, a file a pool, so that each process can take its own. It is gone afterwards.
        beside = Path(self.cache_dir).parent
        beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".pools-", dir=beside) as self._scratch:
            super().download_and_prepare(*args, **kwargs)
            try:
                for split in Path(self._scratch).iterdir():
                    counted = (Figures(**json.loads(note.read_text())) for note in split.glob("*.json"))
                    sum(counted, Figures()).check(self.config.break_mode)
            except InputError:
                shutil.rmtree(self.cache_dir, ignore_errors=True)
                raise

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        splits = []
        for number, split in enumerate(self.config.data_files):
            folder, paths = Path(self._scratch, str(number)), []
            folder.mkdir()
            for index, pool in enumerate(pools(self.config.parts(split))):
                paths.append(str(folder / str(index)))
                Path(paths[-1]).write_bytes(pack(pool))
            splits.append(datasets.SplitGenerator(split, {"paths": paths}))
        return splits

    def _generate_tables(self, paths: list[str]) -> Iterator[tuple[str, pa.Table]]:
        for path in map(Path, paths):
            pool, total = unpack(path.read_bytes()), Figures()
            for number, (pairs, figures) in enumerate(self.config.pairer.passes(pool, int(path.name))):
                total += figures
                yield f"{path.name}_{number}", pairs
            path.unlink()
            path.with_suffix(".json").write_text(json.dumps(asdict(total)))

    def as_streaming_dataset(self, split: str | None = None, base_path: str | None = None) -> Any:
        names = {str(name): name for name in self.config.data_files}
        if split is None:
            return datasets.IterableDatasetDict({name: self.as_streaming_dataset(name) for name in names})
        if str(split) not in names:
            raise InputError(f"There is no split {split!r}, only {list(names)}.")
        return stream_pairs(self.config.parts(names[str(split)]), self.config.pairer)
