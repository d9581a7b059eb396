"""This module runs `hf-batching train`. Every rank trains, and the first alone decides and writes."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from transformers import PrinterCallback, set_seed

from hf_batching.adapt.callbacks import AtStart, ScoreKeeper, Watcher
from hf_batching.adapt.console import Show, quiet_libraries
from hf_batching.adapt.defaults import Choices, arguments, choose, refusing_arguments
from hf_batching.adapt.device import prepare
from hf_batching.adapt.inputs import Documents, StoredRows, read_inputs
from hf_batching.adapt.model import Checkpoint, load_checkpoint, most_tokens, new_model, usual_block_size
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import PICTURE, SCORES, RunFolder, claim, run_settings, step_of, write_json
from hf_batching.adapt.ranks import on_first_rank, processes_to_start, run_ranks
from hf_batching.adapt.report import Scores, describe, draw_losses, judge, run_table, write_card
from hf_batching.adapt.scoring import describe_change, guessing_scores
from hf_batching.adapt.tokenizer import choose_tokenizer, require_round_trip
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.core.tokenizer import load_tokenizer, save_tokenizer
from hf_batching.errors import InputError, writing_to
from hf_batching.masking.collator import DataCollatorForPreTraining, require_mask_token
from hf_batching.store.folder import CARD
from hf_batching.training.heads import Heads
from hf_batching.training.loss import mean_scores
from hf_batching.training.sizes import column_sizes
from hf_batching.training.slicing import is_out_of_memory


def run_training(options: Options, show: Show) -> None:
    if (ranks := processes_to_start(options.config)) > 1:
        return run_ranks(ranks, partial(run_training, options, show))
    args = arguments(options, {})  # This joins the ranks.
    with quiet_libraries(), ExitStack() as lock:
        folder = on_first_rank(args, lambda: lock.enter_context(claim(options)))
        with args.main_process_first(local=False):  # The other ranks then find the documents in the cache.
            inputs = read_inputs(options)
        start = on_first_rank(args, lambda: folder.decide(run_settings(options, inputs.content)))
        repository = options.config.get("push_to_hub") and on_first_rank(args, folder.create_repository)
        if start != "finished":
            _train(options, args, inputs, folder, None if start == "start" else start, show)
        if args.process_index == 0:
            _conclude(folder, start == "finished", repository, show)
    if args.world_size > 1:
        args.distributed_state.wait_for_everyone()
        args.distributed_state.destroy_process_group()


def _train(
    options: Options, args: Any, inputs: Documents | StoredRows, folder: RunFolder, resumed: Path | None, show: Show
) -> None:
    is_first = args.process_index == 0
    if resumed and not all(gather_object([(resumed / "trainer_state.json").exists()])):
        raise InputError(f"Some nodes can't see {resumed}, from which the run goes on. Copy it to each of them.")
    is_trained = resumed and options.vocab_size  # Training a tokenizer twice may give two vocabularies.
    tokenizer = on_first_rank(
        args, lambda: load_tokenizer(resumed) if is_trained else choose_tokenizer(options, inputs)
    )
    checkpoint = _load_model(options, args, tokenizer, inputs.objective)
    on_first_rank(args, lambda: require_round_trip(tokenizer, checkpoint.model.config, folder.foreign_files()))
    at_start = [folder.begin] if is_first and not resumed else []
    trainer, choices = make_trainer(options, args, inputs, checkpoint, tokenizer, *at_start)
    settings = inputs.describe() | describe(options, inputs.objective, trainer, choices)
    if is_first:
        going_on = {"going on from": f"{step_of(resumed):,} steps"} if resumed else {}
        show([list(line) for line in (settings | going_on).items()])
    trainer.add_callback(keeper := ScoreKeeper(trainer))
    _run(trainer, resumed)
    weights = trainer.accelerator.get_state_dict(trainer.model)
    if is_first:
        with writing_to(options.out):
            shutil.rmtree(folder.staging, ignore_errors=True)
            checkpoint.save(folder.staging, weights)
            save_tokenizer(tokenizer, folder.staging)
        before, after = keeper.before_and_after()
        change = describe_change(before, after, inputs.clusters(trainer.eval_dataset))
        scores = {"before": mean_scores(before), "after": mean_scores(after)}
        _report(options, folder, trainer, settings, scores, change, checkpoint.new_head)


def _load_model(options: Options, args: Any, tokenizer: Any, objective: str) -> Checkpoint:
    require_mask_token(tokenizer)
    set_seed(args.seed)
    name = options.model
    checkpoint = new_model(name, tokenizer, objective) if options.from_scratch else load_checkpoint(name, objective)
    if checkpoint.lacks_head and not options.new_head:
        raise InputError(
            f"{name} has no trained head for masked tokens, as is so of embedding models, classifiers and ELECTRA's "
            "discriminators. Training a random head would damage what the encoder has learnt for its task, while the "
            "loss would seem to improve greatly. Adapt the base model that it was made from, and fine-tune after. "
            "To go on all the same, give --new-head."
        )
    # A new tokenizer has no limit, so `truncation=True` would cut nothing.
    tokenizer.model_max_length = most_tokens(checkpoint.model, tokenizer)
    return checkpoint


def make_trainer(
    options: Options,
    args: Any,
    inputs: Documents | StoredRows,
    checkpoint: Checkpoint,
    tokenizer: Any,
    *at_start: Callable[[], None],
) -> tuple[CommandTrainer, Choices]:
    """Build the rows, and make their trainer. It calls `at_start` once it is sure that it can train."""
    model = checkpoint.model
    block_size = options.block_size or usual_block_size(model, tokenizer)
    Heads(model).require_fit(block_size)
    if args.activation_checkpointing and not model.supports_gradient_checkpointing:
        raise InputError(f"{type(model).__name__} has no activation_checkpointing. Drop that from --config.")
    collator = DataCollatorForPreTraining(tokenizer, span_length=options.span_length)
    with args.main_process_first(local=False):
        training, held_out = inputs.rows(tokenizer, block_size)
    precision = prepare(model, args.device, block_size, options.config)
    for_device = {name: name == precision for name in ("bf16", "fp16")}
    for_device["ddp_find_unused_parameters"] = bool(checkpoint.unused)
    lengths, scored = (column_sizes(rows, ["length"]) for rows in (training, held_out))
    choices = choose(options, model.config, lengths, scored, for_device)
    with refusing_arguments(ImportError, RuntimeError):
        trainer = CommandTrainer(
            model,
            choices.args,
            collator,
            training,
            held_out,
            tokenizer,
            budget=choices.budget,
            mask_schedule=choices.rates,
            widest=choices.widest,
            embedding_factor=choices.embedding_factor,
        )
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(AtStart(trainer.find_slice, *at_start))
    return trainer, choices


def _run(trainer: Any, resumed: Path | None) -> None:
    trainer.args.eval_on_start = resumed is None
    columns = (
        TextColumn("Training"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    console = Console(stderr=True, highlight=False)
    with Progress(
        *columns, console=console, disable=not trainer.is_world_process_zero(), refresh_per_second=2
    ) as progress:
        trainer.add_callback(Watcher(progress))
        try:
            with refusing_arguments(ImportError):
                trainer.train(resumed and str(resumed))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                "Out of memory, though a trial batch fitted. Run the same command to go on, when nothing else uses "
                "the device or with `activation_checkpointing: true` in --config."
            ) from None


def _report(
    options: Options,
    folder: RunFolder,
    trainer: Any,
    settings: dict[str, str],
    scores: Scores,
    change: str,
    new_head: str | None,
) -> None:
    """Stage the scores, the picture and the card beside the model, and commit them all."""
    staging = folder.staging
    guessing = guessing_scores(trainer.train_dataset, trainer.eval_dataset, trainer.data_collator)
    verdict = judge(scores, guessing, change, new_head)
    write_json(staging / SCORES, scores)
    draw_losses(staging / PICTURE, trainer.state.log_history, guessing["loss"])
    base = None if options.from_scratch else options.hub_name
    write_card(staging / CARD, base, settings, run_table(scores, guessing, new_head), verdict, staging / PICTURE)
    folder.commit(guessing=guessing, new_head=new_head, verdict=verdict)


def _conclude(folder: RunFolder, was_finished: bool, repository: str | None, show: Show) -> None:
    run, out = folder.finished, folder.options.out
    show(run_table(folder.scores(), run["guessing"], run.get("new_head")))
    where = f"{out} holds this run, and it has finished." if was_finished else f"The model is in {out}."
    show([[sentence] for sentence in (*run.get("verdict", []), where)])
    if repository:
        folder.upload(repository)
        show([[f"It is on the Hub as {repository}."]])
