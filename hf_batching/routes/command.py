"""What `hf-batching pairs` and `hf-batching blocks` do."""

import gc
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, FileSizeColumn, Progress, TextColumn, TimeElapsedColumn, TransferSpeedColumn

from hf_batching.core.errors import InputError
from hf_batching.core.files import find_files, locate
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.holdout import require_share
from hf_batching.corpus.reading.reader import Reader
from hf_batching.masking.collator import require_mask_token
from hf_batching.objectives.objective import Objective
from hf_batching.routes.engines import choose_engine
from hf_batching.routes.recipe import Recipe, made_from
from hf_batching.routes.shards import build_folder
from hf_batching.store.folder import Folder


def write_folder(
    kind: type[Objective],
    *,
    sources: list[str],
    tokenizer: str,
    out: str,
    hold_out: float | None,
    language: str,
    num_proc: int | None,
    ray: str | None,
    **settings: Any,
) -> dict[str, Any]:
    """Build the folder with a progress bar, and return the summary. `settings` are the reader's and the objective's."""
    reader, objective = made_from(settings, Reader), made_from(settings, kind)
    engine, share = choose_engine(num_proc, ray), hold_out
    if share is not None:
        require_share(share)
    files, folder = find_files(sources), Folder(out)
    folders = [path for fs, path in map(locate, sources) if fs.isdir(path)]
    if any(f"{folder.root}/".startswith(f"{path}/") for path in folders) or any(
        file.path.startswith(f"{folder.root}/") for file in files
    ):
        raise InputError(f"The output folder {out} and the input overlap. Choose a folder outside the input.")
    loaded = load_tokenizer(tokenizer)
    require_mask_token(loaded)
    recipe = Recipe.of(objective, loaded, language, given_as=tokenizer)
    gc.freeze()  # Scanning all that transformers imported would cost seconds, in each worker and at exit.
    # The amount of text is known beforehand only where it is about the size of the files.
    plain = all(file.suffixes[1] is None and file.suffixes[0] != ".parquet" for file in files)
    size = sum(file.fs.size(file.path) for file in files) if plain else None
    columns = TextColumn("Building"), BarColumn(), FileSizeColumn(), TransferSpeedColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:
        task = progress.add_task("", total=size)
        records, kept = build_folder(
            files,
            reader,
            recipe,
            folder,
            engine,
            lambda done: progress.update(task, advance=done, refresh=True),
            share,
        )
    resumed = {"shards kept": f"{kept:,}, from an earlier run"} if kept else {}
    summaries = {split: objective.summary(record.figures, objective.block_size) for split, record in records.items()}
    held_out = {
        f"validation {name}": value
        for name, value in summaries.get("validation", {}).items()
        if name in ("documents", f"{objective.noun}s")
    }
    return {**summaries["train"], **held_out, **resumed, "folder": out}
