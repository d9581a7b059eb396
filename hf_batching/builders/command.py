"""This module runs `hf-batching pairs` and `hf-batching blocks`."""

import gc
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, FileSizeColumn, Progress, TextColumn, TimeElapsedColumn, TransferSpeedColumn

from hf_batching.builders.driver import Outcome, build_folder
from hf_batching.builders.recipe import Recipe, made_from
from hf_batching.builders.tasks import Job
from hf_batching.builders.workers import choose_workers
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.readers.formats import FORMATS
from hf_batching.corpus.readers.reader import Reader
from hf_batching.errors import InputError
from hf_batching.holdout.draw import require_share
from hf_batching.io.files import File
from hf_batching.io.listing import refuse_overlap
from hf_batching.io.split_names import find_split
from hf_batching.masking.collator import require_mask_token
from hf_batching.objectives.objective import Objective
from hf_batching.store.folder import Folder, require_split_name
from hf_batching.store.writing import require_writable


def write_folder(
    kind: type[Objective],
    *,
    sources: list[str],
    tokenizer: str,
    out: str,
    hold_out: float | None,
    split: str,
    overwrite: bool,
    language: str,
    num_proc: int | None,
    ray: str | None,
    **settings: Any,
) -> dict[str, Any]:
    """Build the folder with a progress bar, and return the summary. `settings` are the reader's and the objective's."""
    reader, objective, workers = made_from(settings, Reader), made_from(settings, kind), choose_workers(num_proc, ray)
    require_split_name(split)
    if hold_out is not None:
        require_share(hold_out)
        if split != "train":
            raise InputError("--hold-out writes the splits 'train' and 'validation', so it takes no --split.")
    folder = Folder(out)
    require_writable(folder)
    files = find_split(sources)
    refuse_overlap(sources, out, files)
    loaded = load_tokenizer(tokenizer)
    require_mask_token(loaded)
    job = Job(reader, Recipe.of(objective, loaded, language, given_as=tokenizer), folder, split, hold_out)
    gc.freeze()  # Scanning all that transformers imported would cost seconds, in each worker and at exit.
    columns = TextColumn("Building"), BarColumn(), FileSizeColumn(), TransferSpeedColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:
        task = progress.add_task("", total=_expected_bytes(files))
        outcome = build_folder(
            files, job, workers, overwrite, lambda done: progress.update(task, advance=done, refresh=True)
        )
    return _summary(job, outcome) | {"folder": out}


def _expected_bytes(files: list[File]) -> int | None:
    """The amount of text is known beforehand only where it is about the size of the files."""
    suffix, codec = files[0].suffixes
    return None if codec or suffix == ".parquet" else sum(file.size or 0 for file in files) or None


def _summary(job: Job, outcome: Outcome) -> dict[str, str]:
    objective = job.recipe.objective
    lines = {
        "files": ", ".join(
            f"{count:,} {format}" for format, count in outcome.read_stats.most_common() if count and format in FORMATS
        )
    }
    lines |= objective.summary(outcome.metadata[job.split].stats, objective.block_size)
    if job.hold_out is not None:
        stats = outcome.metadata["validation"].stats
        rows = objective.number_of_rows(stats)
        lines["held out"] = f"{stats['documents']:,} more documents, in {rows:,} {objective.noun}s"
        moved = outcome.metadata["validation"].settings["moved_to_training"]
        lines["moved"] = f"{moved:,} documents to training, as near duplicates or as too large"
    if outcome.kept:
        lines["shards kept"] = f"{outcome.kept:,}, from an earlier run"
    return lines
