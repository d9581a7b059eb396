"""This module runs `hf-batching inspect`. It reads a sample, so it takes the same time for any folder."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_batching.core.padding import IGNORED
from hf_batching.errors import InputError, printable
from hf_batching.objectives.objective import Objective
from hf_batching.objectives.registry import objective_of
from hf_batching.objectives.template import Template
from hf_batching.store.folder import TOKENIZER, Folder
from hf_batching.store.loading import tokenizer_of
from hf_batching.store.metadata import Metadata

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from transformers import DataCollator, PreTrainedTokenizerBase

_SHARDS, _ROW_GROUPS, _EXAMPLES, _BINS, _BAR = 8, 8, 4, 8, 24
_SHOWN = 128  # This many tokens of each text are shown, which in a pair are those nearest its middle.
_TEXT_COLOURS, _BAR_COLOURS = ("cyan", "green"), ("blue", "yellow")


def inspect_folder(
    path: str,
    tokenizer_name: str | None,
    figure: "Figure | None",
    collator: "Callable[[PreTrainedTokenizerBase], DataCollator]",
) -> None:
    """Print each split. `figure`, if there is one, gets the histograms. `collator` makes one from a tokenizer."""
    folder, console = Folder(path), Console(highlight=False, markup=False, emoji=False)
    splits = folder.read()
    for number, (split, stored) in enumerate(splits.items(), 1):
        metadata, sample = stored.metadata, _sample(folder, list(stored.shards))
        objective = objective_of(sample.column_names)
        groups, heading = _by_label(objective, sample), f"{len(sample):,} sampled {objective.noun}s"
        lengths = {name: rows["length"].to_numpy() for name, rows in groups.items()}
        bins = np.unique(np.linspace(0, sample["length"].to_numpy().max(), _BINS + 1).astype(int)) + 1
        console.rule(Text(f"Split {printable(split)}"))
        console.print(_facts(objective, metadata), "", f"Lengths of {heading}", _histogram(bins, lengths), sep="\n")
        try:
            tokenizer = tokenizer_of(folder, metadata, tokenizer_name)
            collate = collator(tokenizer)
        except InputError as error:
            advice = "Give the build's tokenizer with --tokenizer."
            console.print(Text(f"\nNo {objective.noun} is decoded. {printable(error)} {advice}"))
        else:
            _show_examples(console, objective, groups, tokenizer, collate)
        if figure is not None:
            axes = figure.add_subplot(len(splits), 1, number, xlabel="length in tokens", ylabel=heading)
            axes.hist(list(lengths.values()), bins, label=list(lengths))
            axes.set_title(printable(split), parse_math=False)
            axes.legend()


def verify_folder(path: str) -> str:
    """Read every shard, and name those that are damaged."""
    folder = Folder(path)
    splits = folder.read().values()
    hashes = [each for split in splits for each in split.shards.values()]
    if damaged := [shard for split in splits for shard in folder.damaged(split)]:
        command = (
            "The build's command, run again with --overwrite," if None in hashes else "The build's command, run again,"
        )
        raise InputError(f"Damaged in {folder.root}: {', '.join(damaged)}. {command} repairs it.")
    all_metadata = [
        split.metadata for split in splits if "copy" in split.metadata.tokenizer
    ]  # Version 1 stored no copy.
    if all_metadata and not _holds_tokenizer(folder, all_metadata[0]):
        raise InputError(
            f"Missing or damaged in {folder.root}: {TOKENIZER}/. The build's command, run again, repairs it."
        )
    if None in hashes:
        return f"All {len(hashes):,} shards can be read. Format version 1 has no hashes, so changed ids would pass."
    return f"All {len(hashes):,} shards match their hashes."


def _holds_tokenizer(folder: Folder, metadata: Metadata) -> bool:
    named = set((folder.metadata() or {}).get("tokenizer_files", []))
    with suppress(InputError):
        return bool(named) and named <= set(folder.files(TOKENIZER)) and tokenizer_of(folder, metadata) is not None
    return False


def _sample(folder: Folder, shards: list[str]) -> pa.Table:
    draw, tables = random.Random(0), []
    chosen = draw.sample(shards, min(len(shards), _SHARDS))
    for shard in chosen:
        with folder.open(shard) as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            count = min(parquet.num_row_groups, _ROW_GROUPS // len(chosen))
            tables.append(parquet.read_row_groups(draw.sample(range(parquet.num_row_groups), count), use_threads=False))
    return pa.concat_tables(tables)


def _by_label(objective: type[Objective], rows: pa.Table) -> dict[str, pa.Table]:
    if objective.label is None:
        return {objective.noun: rows}
    labels = rows[objective.label].to_numpy()
    return {name: rows.filter(labels == label) for label, name in enumerate(objective.label_names)}


def _facts(objective: type[Objective], metadata: Metadata) -> Table:
    table = Table.grid(padding=(0, 2))
    summary = objective.summary(metadata.stats, metadata.settings.get("block_size"))
    for name, value in (metadata.shown_settings() | summary).items():
        table.add_row(Text(printable(name), "bold"), Text(printable(value)))
    return table


def _histogram(bins: np.ndarray, lengths: dict[str, np.ndarray]) -> Table:
    table = Table("length", *lengths, box=None)
    counts = [np.histogram(group, bins)[0] for group in lengths.values()]
    for low, high, *row in zip(bins[:-1], bins[1:], *counts, strict=True):
        bars = (f"{count:>6,} {'█' * round(_BAR * count / np.max(counts))}" for count in row)
        table.add_row(f"{low}-{high - 1}", *map(Text, bars, _BAR_COLOURS))
    return table


def _show_examples(
    console: Console,
    objective: type[Objective],
    groups: dict[str, pa.Table],
    tokenizer: "PreTrainedTokenizerBase",
    collate: "DataCollator",
) -> None:
    template = Template.of(tokenizer, objective.texts)
    names = ["text"] if objective.texts == 1 else ["half A", "half B"]
    console.print("", Text(", ").join([*map(Text, names, _TEXT_COLOURS), Text("to predict", "reverse")]), sep="\n")
    for name, rows in groups.items():
        for row in rows["input_ids"][: _EXAMPLES // len(groups)].to_pylist():
            ids = _shortened(template, row)
            batch = collate([{"input_ids": ids}])
            bounds = [(*bound, colour) for bound, colour in zip(template.find_texts(ids), _TEXT_COLOURS, strict=False)]
            bounds += [(at, at + 1, "reverse") for at, target in enumerate(batch.labels[0]) if target != IGNORED]
            title = name if ids == row else f"{name}, shortened"
            console.print(
                Text(f"\n{title}", "bold"), _decoded(tokenizer, batch.input_ids[0].tolist(), bounds), sep="\n"
            )


def _shortened(template: Template, row: list[int]) -> list[int]:
    *earlier, (start, end) = template.find_texts(row)
    bounds = [(max(a, b - _SHOWN), b) for a, b in earlier] + [(start, min(end, start + _SHOWN))]
    return template.fill(np.array(row, np.int32), np.array(bounds, np.int64).reshape(1, -1))[0].tolist()


def _decoded(tokenizer: "PreTrainedTokenizerBase", ids: list[int], bounds: list[tuple[int, int, str]]) -> Text:
    def shown(count: int) -> str:  # A piece decoded alone would lose its spacing, so places come from prefixes.
        return printable(tokenizer.decode(ids[:count]))

    text = Text(shown(len(ids)))
    for start, end, style in bounds:
        text.stylize(style, len(shown(start)), len(shown(end)))
    return text
