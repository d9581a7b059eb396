"""The `hf-batching` command. Imports wait inside the commands, so that `--help` answers at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from hf_batching.core.errors import InputError, import_extra, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def main() -> None:
    """From your files to batches for Hugging Face Trainer."""


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {printable(error)}", err=True)
        raise typer.Exit(1) from None


def _show(summary: Mapping[str, object]) -> None:
    width = max(map(len, summary))
    for name, value in summary.items():
        typer.echo(f"{name:<{width}}  {printable(value)}")


@app.command()
def pairs(
    sources: Annotated[list[str], Argument(help="Files, globs, folders or URLs: text, JSON Lines, CSV, Parquet.")],
    tokenizer: Annotated[str, Option(help="A name on the Hub, or a folder.")],
    out: Annotated[str, Option(help="The folder to write. Run the same command to go on after a stop.")],
    block_size: Annotated[int, Option(help="The most ids in a pair, special tokens included.")] = 512,
    break_mode: Annotated[str, Option(help="doc: whole sentences of one document. none: equal halves.")] = "doc",
    objective: Annotated[str, Option(help="nsp: next sentence. sop: sentence order.")] = "nsp",
    short_seq_prob: Annotated[float, Option(help="The chance that a block aims for a shorter length.")] = 0.1,
    passes: Annotated[int, Option(help="How many different pairings of the corpus to store.")] = 1,
    seed: Annotated[int, Option(help="The same seed gives the same rows.")] = 0,
    boundary: Annotated[
        str, Option(help="In plain text: blank_line, line, file, or a regex for a document's first line.")
    ] = "blank_line",
    text_column: Annotated[str, Option(help="The column that holds the documents.")] = "text",
    unwrap: Annotated[bool, Option("--unwrap", help="Join hard-wrapped lines.")] = False,
    encoding: Annotated[str, Option(help="The encoding of the files.")] = "utf-8-sig",
    language: Annotated[str, Option(help="The language code for sentence splitting.")] = "en",
    num_proc: Annotated[int | None, Option(help="Worker processes.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Build on this Ray cluster.")] = None,
) -> None:
    """Build a BERT sentence-pair dataset that load_dataset opens."""
    with _plain_errors():
        from hf_batching.corpus.reading.reader import Reader
        from hf_batching.objectives.pairs import pairs_named
        from hf_batching.routes.command import write_folder
        from hf_batching.routes.engines import choose_engine

        reader = Reader(boundary, text_column, unwrap, encoding)
        chosen = pairs_named(objective)(
            block_size=block_size, break_mode=break_mode, short_seq_prob=short_seq_prob, passes=passes, seed=seed
        )
        _show(write_folder(sources, tokenizer, out, reader, chosen, language, choose_engine(num_proc, ray)))


@app.command()
def inspect(
    folder: Annotated[str, Argument(help="A folder of pairs.")],
    plot: Annotated[str | None, Option(metavar="FILE.png", help="Save the histogram as a picture.")] = None,
    tokenizer: Annotated[str | None, Option(help="The build's tokenizer, if it has moved.")] = None,
) -> None:
    """Show a folder's settings, figures, lengths and a few decoded pairs."""
    with _plain_errors():
        figure = import_extra("matplotlib.figure", "plot").Figure(layout="constrained") if plot else None
        from hf_batching.masking.collator import DataCollatorForPreTraining
        from hf_batching.store.inspection import inspect_folder

        inspect_folder(folder, tokenizer, figure, partial(DataCollatorForPreTraining, seed=0))
        if figure is not None:
            try:
                figure.savefig(plot)
            except ValueError as error:
                raise InputError(f"Can't save {plot}: {error}") from None


@app.command()
def vocab(
    train_file: Annotated[str, Argument(help="Tab-separated rows: lemma, form, features.")],
    out: Annotated[str, Option(help="The folder in which to save the tokenizer.")],
    dev_file: Annotated[str | None, Argument(help="A file whose unseen symbols are listed.")] = None,
    columns: Annotated[str, Option(help="The order of the columns.")] = "lemma,form,features",
) -> None:
    """Count source and target vocabularies, and save them as a tokenizer."""
    with _plain_errors():
        from hf_batching.vocab.command import write_vocabularies

        _show(write_vocabularies(train_file, dev_file, out, [name.strip() for name in columns.split(",")]))
