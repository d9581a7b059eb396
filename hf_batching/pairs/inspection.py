"""What `hf-batching inspect` shows. It reads a sample, so it takes the same time for any folder."""

import random
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_batching.core.errors import InputError, import_extra, printable
from hf_batching.core.files import File
from hf_batching.core.padding import IGNORED
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.corpus.encoder import Encoder
from hf_batching.pairs.card import Record
from hf_batching.pairs.collator import DataCollatorForPreTraining
from hf_batching.pairs.folder import Folder
from hf_batching.pairs.settings import LABEL_COLUMNS, Template

_SHARDS, _GROUPS, _EXAMPLES, _BINS, _BAR = 8, 8, 4, 8, 24
_SHOWN = 128  # Tokens of each half, nearest the split.
_LABELS = ("true (label 0)", "false (label 1)")


def inspect_folder(path: str, tokenizer: str | None, plot: str | None) -> None:
    figure = plot and import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
    folder, console = Folder(path), Console(highlight=False, markup=False, emoji=False)
    splits = folder.read()
    for number, (split, (record, shards)) in enumerate(splits.items(), 1):
        console.rule(Text(f"Split {printable(split)}"))
        facts = Table.grid(padding=(0, 2))
        for name, value in (
            record.shown_settings() | record.figures.summary(record.settings.get("block_size"))
        ).items():
            facts.add_row(Text(printable(name), "bold"), Text(printable(value)))
        sample = _sample(folder, shards)
        labels = next(sample[name] for name in LABEL_COLUMNS.values() if name in sample.column_names).to_numpy()
        lengths = sample["length"].to_numpy()
        edges = np.unique(np.linspace(0, lengths.max(), _BINS + 1).astype(int)) + 1
        counts = [np.histogram(lengths[labels == label], edges)[0] for label in (0, 1)]
        console.print(facts, "", f"Lengths of {len(sample):,} sampled pairs", _histogram(edges, counts), sep="\n")
        _show_examples(console, record, tokenizer, sample, labels)
        if figure:
            axes = figure.add_subplot(len(splits), 1, number, xlabel="length in tokens", ylabel="sampled pairs")
            axes.hist([lengths[labels == label] for label in (0, 1)], edges, label=_LABELS)
            axes.set_title(printable(split), parse_math=False)
            axes.legend()
    if figure:
        try:
            figure.savefig(plot)
        except ValueError as error:
            raise InputError(f"Can't save {plot}: {error}") from None


def _sample(folder: Folder, shards: list[str]) -> pa.Table:
    draw, tables = random.Random(0), []
    chosen = draw.sample(shards, min(len(shards), _SHARDS))
    for shard in chosen:
        with File(folder.fs, shard, True).open() as file:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            groups = draw.sample(range(parquet.num_row_groups), min(parquet.num_row_groups, _GROUPS // len(chosen)))
            tables.append(parquet.read_row_groups(groups, use_threads=False))
    return pa.concat_tables(tables)


def _histogram(edges: np.ndarray, counts: list[np.ndarray]) -> Table:
    table = Table("length", *_LABELS, box=None)
    for low, high, *row in zip(edges[:-1], edges[1:], *counts, strict=True):
        bars = (f"{count:>6,} {'█' * round(_BAR * count / np.max(counts))}" for count in row)
        table.add_row(f"{low}-{high - 1}", *map(Text, bars, ("blue", "yellow")))
    return table


def _show_examples(console: Console, record: Record, name: str | None, sample: pa.Table, labels: np.ndarray) -> None:
    try:
        tokenizer = _tokenizer(record, name)
    except InputError as error:
        console.print(Text(f"\nNo pair is decoded. {printable(error)} Give the build's tokenizer with --tokenizer."))
        return
    template, collate = Template.of(tokenizer), DataCollatorForPreTraining(tokenizer, seed=0)
    console.print(Text.assemble("\n", ("half A", "cyan"), ", ", ("half B", "green"), ", ", ("to predict", "reverse")))
    for label in (0, 1):
        for row in np.flatnonzero(labels == label)[: _EXAMPLES // 2]:
            ids, (special, a, b) = sample["input_ids"][row].as_py(), (list(template.special), template.a, template.b)
            middle = ids.index(special[a], a)
            halves = ids[a:middle], ids[middle + b - a : len(ids) - len(special) + b]
            first, second = halves[0][-_SHOWN:], halves[1][:_SHOWN]
            batch = collate([{"input_ids": special[:a] + first + special[a:b] + second + special[b:]}])
            spans = [(a, a + len(first), "cyan"), (b + len(first), b + len(first) + len(second), "green")]
            title = _LABELS[label] + (", shortened" if (first, second) != halves else "")
            spans += [(at, at + 1, "reverse") for at, target in enumerate(batch.labels[0]) if target != IGNORED]
            console.print(Text(f"\n{title}", "bold"), _decoded(tokenizer, batch.input_ids[0].tolist(), spans), sep="\n")


def _tokenizer(record: Record, name: str | None) -> Any:
    name = name or record.tokenizer.get("name")
    if not name:
        raise InputError("The folder names no tokenizer.")
    tokenizer = load_tokenizer(name)
    if record.tokenizer and Encoder.of(tokenizer).identity != record.tokenizer["hash"]:
        raise InputError(f"{name!r} is not the tokenizer that built these pairs.")
    return tokenizer


def _decoded(tokenizer: Any, ids: list[int], spans: list[tuple[int, int, str]]) -> Text:
    def shown(count: int) -> str:  # A piece decoded alone would lose its spacing, so places come from prefixes.
        return printable(tokenizer.decode(ids[:count]))

    text = Text(shown(len(ids)))
    for start, end, style in spans:
        text.stylize(style, len(shown(start)), len(shown(end)))
    return text
