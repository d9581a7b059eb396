"""What `hf-batching pairs` does."""

import gc
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, FileSizeColumn, Progress, TextColumn, TimeElapsedColumn, TransferSpeedColumn

from hf_batching.core.errors import InputError, require_integer
from hf_batching.core.files import find_files, locate
from hf_batching.core.tokenizer import load_tokenizer, require_mask_token
from hf_batching.corpus.reader import Reader
from hf_batching.pairs.engines import build_folder, on_ray, on_this_machine
from hf_batching.pairs.folder import Folder
from hf_batching.pairs.pairer import Pairer
from hf_batching.pairs.settings import Settings


def write_pairs(
    sources: list[str],
    tokenizer: str,
    out: str,
    reader: Reader,
    settings: Settings,
    num_proc: int | None,
    ray: str | None,
) -> dict[str, Any]:
    """Build the folder with a progress bar, and return the summary."""
    if num_proc is not None:
        require_integer("num_proc", num_proc, 1)
    engine = on_this_machine(num_proc) if ray is None else on_ray(ray)
    files, folder = find_files(sources), Folder(out)
    folders = [path for fs, path in map(locate, sources) if fs.isdir(path)]
    if any(f"{folder.root}/".startswith(f"{path}/") for path in folders) or any(
        file.path.startswith(f"{folder.root}/") for file in files
    ):
        raise InputError(f"The output folder {out} and the input overlap. Choose a folder outside the input.")
    loaded = load_tokenizer(tokenizer)
    pairer = Pairer.of(loaded, settings)
    require_mask_token(loaded)
    gc.freeze()  # Scanning all that transformers imported would cost seconds, in each worker and at exit.
    # The amount of text is known beforehand only where it is about the size of the files.
    plain = all(file.suffixes[1] is None and file.suffixes[0] != ".parquet" for file in files)
    size = sum(file.fs.size(file.path) for file in files) if plain else None
    columns = TextColumn("Pairing"), BarColumn(), FileSizeColumn(), TransferSpeedColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:
        task = progress.add_task("", total=size)
        figures, kept = build_folder(
            files,
            reader,
            pairer,
            tokenizer,
            folder,
            engine,
            lambda done: progress.update(task, advance=done, refresh=True),
        )
    resumed = {"shards kept": f"{kept:,}, from an earlier run"} if kept else {}
    return {**figures.summary(settings.block_size), **resumed, "folder": out}
