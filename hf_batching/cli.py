"""This is the `hf-batching` command. Imports are inside the commands, so that `--help` answers at once."""

import atexit
import gc
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from hf_batching.errors import InputError, NoBetterModel, import_extra, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"hf-batching {metadata.version('hf_batching')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From your files to batches for Hugging Face Trainer."""
    atexit.register(gc.freeze)  # Python would end by scanning all that torch has imported, which takes seconds.


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: typer.echo(f"Warning: {printable(message)}", err=True)
            yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {printable(error)}", err=True)
        raise typer.Exit(3 if isinstance(error, NoBetterModel) else 1) from None


def _show(summary: Mapping[str, object]) -> None:
    _show_table([[name, str(value)] for name, value in summary.items()])


def _show_table(rows: list[list[str]]) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


# Several commands have these options.
Sources = Annotated[
    list[str], Argument(help="Files, globs, folders or URLs: text, JSON, CSV, Parquet, Arrow, WikiExtractor.")
]
TokenizerName = Annotated[str, Option(help="A name on the Hub, or a folder.")]
Out = Annotated[str, Option(help="The folder to write. Run the same command to resume after an interruption.")]
BlockSize = Annotated[int, Option(help="The maximum sequence length in tokens, special tokens included.")]
Seed = Annotated[int, Option(help="The same seed gives the same rows.")]
HoldOut = Annotated[float | None, Option(metavar="SHARE", help="Write this share of the documents as 'validation'.")]
SplitName = Annotated[str, Option(metavar="NAME", help="The split to write. The folder's other splits stay.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a finished split that was built from something else.")]
Format = Annotated[
    str | None, Option(help="text, json, csv, parquet, arrow or wikiextractor, regardless of the file names.")
]
Boundary = Annotated[
    str | None,
    Option(help="In plain text: blank_line (the default), line, file, or a regex for a document's first line."),
]
Delimiter = Annotated[str, Option(help="In plain text, a line that ends a document and is dropped. '' turns it off.")]
TextColumn = Annotated[str, Option(help="The column that holds the documents.")]
Unwrap = Annotated[bool, Option("--unwrap", help="Join hard-wrapped lines.")]
Encoding = Annotated[str, Option(help="The encoding of the files.")]
Language = Annotated[str, Option(help="The language code for sentence splitting.")]
NumProc = Annotated[int | None, Option(help="Worker processes.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Build on this Ray cluster.")]


class _TrainCommand(TyperCommand):
    """It refuses what a shell makes of `train.txt --validation val/*.txt`, which would train on validation files."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def sources_in(words: list[str]) -> Any:
            return self.make_parser(ctx).parse_args(words)[0].get("sources")

        for at, word in enumerate(args):
            if word.partition("=")[0] == "--validation" and sources_in(args[:at]) and (after := sources_in(args[at:])):
                ctx.fail(
                    f"There are sources on both sides of --validation, which takes one value, so {printable(after[0])} "
                    "would be trained on. Quote a glob, or repeat --validation, and put the files to train on together."
                )
        return super().parse_args(ctx, args)


@app.command(cls=_TrainCommand)
def train(
    context: typer.Context,
    sources: Annotated[list[str], Argument(help="Files, globs, folders or URLs of text, or one folder of rows.")],
    model: Annotated[str, Option(help="An encoder's name on the Hub, or its folder.")],
    out: Out,
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    epochs: Annotated[float | None, Option(help="Or for this many epochs: 3, or 10 from scratch.")] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak learning rate. By default it depends on the model's size.")
    ] = None,
    budget: Annotated[
        int | None, Option(help="Tokens per batch, on all devices together. By default it gives about 1,000 steps.")
    ] = None,
    block_size: Annotated[
        int | None, Option(help="The maximum sequence length. By default 512, or the model's limit.")
    ] = None,
    hold_out: Annotated[
        float | None, Option(metavar="SHARE", help="The share of documents for validation. By default about 400 KB.")
    ] = None,
    validation: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Score on this, and hold nothing out. Repeat it, or quote a glob."),
    ] = None,
    group_column: Annotated[
        str | None,
        Option(metavar="NAME", help="Keep documents with the same value in one split. Not with --validation."),
    ] = None,
    objective: Annotated[
        str | None, Option(help="blocks, the default. Or pairs: nsp for BERT, sop for ALBERT.")
    ] = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="RATE|FIRST:LAST",
            help="The share of tokens to mask, or those of the first and last step. By default 0.4:0.2.",
        ),
    ] = None,
    span_length: Annotated[float | None, Option(help="Mask runs of this many tokens, on average.")] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Take the model's config, and not its weights.")
    ] = False,
    new_head: Annotated[
        bool, Option("--new-head", help="Train a model that has no head for masked tokens, which may damage it.")
    ] = False,
    vocab_size: Annotated[int | None, Option(help="With --from-scratch: train a tokenizer of this size.")] = None,
    config: Annotated[
        str | None, Option(metavar="FILE", help="JSON or YAML, with fields of TrainingArguments.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another run or model in the folder.")] = False,
    format: Format = None,
    boundary: Boundary = None,
    delimiter: Delimiter = "<|endoftext|>",
    text_column: TextColumn = "text",
    unwrap: Unwrap = False,
    encoding: Encoding = "utf-8-sig",
    language: Language = "en",
) -> None:
    """Train an encoder on your text.

    It adapts a pretrained model or trains one from scratch, and scores it on held-out documents.
    """
    with _plain_errors():
        from hf_batching.adapt.config import read_config
        from hf_batching.adapt.options import Options
        from hf_batching.adapt.train import run_training
        from hf_batching.builders.recipe import made_from
        from hf_batching.corpus.readers.reader import Reader

        read = {"sources": sources, "reader": made_from(context.params, Reader), "config": read_config(config)}
        read["validation"] = validation or None
        try:
            run_training(made_from(context.params | read, Options), _show_table)
        except KeyboardInterrupt:
            typer.echo("Interrupted. The same command resumes from the last checkpoint, if there is one.", err=True)
            raise


@app.command()
def evaluate(
    context: typer.Context,
    sources: Sources,
    model: Annotated[list[str], Option(help="An encoder's name on the Hub, or its folder. Repeat it to compare.")],
    out: Annotated[str | None, Option(metavar="FILE.json", help="Also write the scores to this file.")] = None,
    block_size: Annotated[
        int | None, Option(min=1, help="The maximum sequence length. By default 512, or the models' limit.")
    ] = None,
    format: Format = None,
    boundary: Boundary = None,
    delimiter: Delimiter = "<|endoftext|>",
    text_column: TextColumn = "text",
    unwrap: Unwrap = False,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Score or compare encoders on text.

    It masks as train does, but scores all of the text. Remove signatures and other boilerplate first.
    """
    with _plain_errors():
        from hf_batching.adapt.evaluate import run_evaluation
        from hf_batching.builders.recipe import made_from
        from hf_batching.corpus.readers.reader import Reader

        run_evaluation(sources, model, made_from(context.params, Reader), block_size, out, _show_table)


@app.command()
def pairs(
    context: typer.Context,
    sources: Sources,
    tokenizer: TokenizerName,
    out: Out,
    block_size: BlockSize = 512,
    break_mode: Annotated[str, Option(help="doc: whole sentences of one document. none: equal halves.")] = "doc",
    objective: Annotated[str, Option(help="nsp: next sentence. sop: sentence order.")] = "nsp",
    short_seq_prob: Annotated[float, Option(help="The chance that a pair aims for a shorter length.")] = 0.1,
    passes: Annotated[int, Option(help="How many different pairings of the corpus to store.")] = 1,
    seed: Seed = 0,
    hold_out: HoldOut = None,
    split: SplitName = "train",
    overwrite: Overwrite = False,
    format: Format = None,
    boundary: Boundary = None,
    delimiter: Delimiter = "<|endoftext|>",
    text_column: TextColumn = "text",
    unwrap: Unwrap = False,
    encoding: Encoding = "utf-8-sig",
    language: Language = "en",
    num_proc: NumProc = None,
    ray: Ray = None,
) -> None:
    """Build sentence pairs for BERT or ALBERT.

    They are saved in a folder that load_dataset opens.
    """
    with _plain_errors():
        from hf_batching.builders.command import write_folder
        from hf_batching.objectives.pairs import pairs_named

        _show(write_folder(pairs_named(objective), **context.params))


@app.command()
def blocks(
    context: typer.Context,
    sources: Sources,
    tokenizer: TokenizerName,
    out: Out,
    block_size: BlockSize = 512,
    break_mode: Annotated[str, Option(help="doc: whole sentences of one document. none: full rows.")] = "doc",
    seed: Seed = 0,
    hold_out: HoldOut = None,
    split: SplitName = "train",
    overwrite: Overwrite = False,
    format: Format = None,
    boundary: Boundary = None,
    delimiter: Delimiter = "<|endoftext|>",
    text_column: TextColumn = "text",
    unwrap: Unwrap = False,
    encoding: Encoding = "utf-8-sig",
    language: Language = "en",
    num_proc: NumProc = None,
    ray: Ray = None,
) -> None:
    """Build blocks of text for masked language models.

    They are saved in a folder that load_dataset opens.
    """
    with _plain_errors():
        from hf_batching.builders.command import write_folder
        from hf_batching.objectives.blocks import Blocks

        _show(write_folder(Blocks, **context.params))


@app.command()
def inspect(
    folder: Annotated[str, Argument(help="A folder of pairs or blocks.")],
    plot: Annotated[str | None, Option(metavar="FILE.png", help="Save the histogram as a picture.")] = None,
    tokenizer: Annotated[str | None, Option(help="The build's tokenizer, if the folder doesn't hold it.")] = None,
    verify: Annotated[bool, Option("--verify", help="First read every shard, and name the damaged ones.")] = False,
) -> None:
    """Show a folder's settings, figures and sample rows."""
    with _plain_errors():
        figure = import_extra("matplotlib.figure", "plot").Figure(layout="constrained") if plot else None
        from hf_batching.io.whole_files import written_whole
        from hf_batching.masking.collator import DataCollatorForPreTraining
        from hf_batching.store.inspection import inspect_folder, verify_folder

        if verify:
            typer.echo(verify_folder(folder))
        inspect_folder(folder, tokenizer, figure, partial(DataCollatorForPreTraining, seed=0))
        if figure is not None:
            try:
                with written_whole(str(plot)) as scratch:
                    figure.savefig(scratch)
            except ValueError as error:
                raise InputError(f"Can't save {plot}: {error}") from None


@app.command()
def vocab(
    train_file: Annotated[str, Argument(help="Tab-separated rows: lemma, form, features.")],
    out: Annotated[str, Option(help="The folder in which to save the tokenizer.")],
    dev_file: Annotated[str | None, Argument(help="A file whose unseen symbols are listed.")] = None,
    columns: Annotated[str | None, Option(help="The order of the columns. By default: lemma,form,features.")] = None,
    source_separator: Annotated[
        str, Option(help="What separates a lemma's symbols. By default each character is one.")
    ] = "",
    target_separator: Annotated[str, Option(help="The same for forms: ' ' for phonemes between spaces.")] = "",
    feature_separator: Annotated[str, Option(help="What separates the features.")] = ";",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other vocabularies in the folder.")] = False,
) -> None:
    """Build a tokenizer for inflection or G2P."""
    with _plain_errors():
        from hf_batching.vocab.command import write_vocabularies

        names = None if columns is None else [name.strip() for name in columns.split(",")]
        _show(
            write_vocabularies(
                train_file,
                dev_file,
                out,
                names,
                overwrite,
                source_separator=source_separator,
                target_separator=target_separator,
                feature_separator=feature_separator,
            )
        )
