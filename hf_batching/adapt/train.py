"""What `hf-batching train` does."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import datasets
import torch
import transformers
from accelerate.utils import broadcast_object_list
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from transformers import PrinterCallback, set_seed

from hf_batching.adapt.callbacks import AtStart, Watcher
from hf_batching.adapt.defaults import MOST_BLOCK, Choices, arguments, choose, refusing_arguments
from hf_batching.adapt.inputs import Inputs, load_model
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import CARD, PICTURE, SCORES, RunFolder
from hf_batching.adapt.report import describe, draw_losses, guessing_scores, score_table, scores_in, write_card
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.errors import InputError
from hf_batching.masking.collator import DataCollatorForPreTraining, require_mask_token
from hf_batching.training.heads import Heads
from hf_batching.training.masked_lm_trainer import MaskedLMTrainer
from hf_batching.training.sizes import column_sizes

Show = Callable[[list[list[str]]], None]  # It prints rows of cells.


def run_training(options: Options, show: Show) -> None:
    args = arguments(options, {})  # This joins the ranks.
    is_first = args.process_index == 0
    with _quiet_libraries():
        _train(options, args, show if is_first else lambda rows: None)
    if args.world_size > 1:
        args.distributed_state.wait_for_everyone()
        args.distributed_state.destroy_process_group()


def _train(options: Options, args: Any, show: Show) -> None:
    folder, is_first = RunFolder(options), args.process_index == 0
    with args.main_process_first(local=False):  # The other ranks then find the documents in the cache.
        inputs = Inputs(options)
    is_resumed = folder.is_same_run(inputs.content)
    if is_resumed and folder.scores():
        show([[f"{options.out} holds this run, and it has finished."]])
        show(score_table(folder.scores() | {"guessing": folder.noted["guessing"]}))
        return
    # Training a tokenizer twice may give two vocabularies.
    tokenizer = (load_tokenizer(folder.path) if is_resumed else inputs.tokenizer()) if is_first else None
    [tokenizer] = broadcast_object_list([tokenizer])
    trainer, choices = _prepare(options, args, inputs, tokenizer)
    if is_first and not is_resumed:
        guessing = guessing_scores(trainer.train_dataset, trainer.eval_dataset, trainer.data_collator)
        trainer.add_callback(AtStart(lambda: folder.claim(inputs.content, tokenizer, guessing=guessing)))
    checkpoint = folder.last_checkpoint(choices.steps) if is_resumed else None
    settings = describe(options, inputs.objective, trainer, choices)
    show(
        [
            *map(list, settings.items()),
            *([["going on from", checkpoint.rpartition("-")[2] + " steps"]] if checkpoint else []),
        ]
    )
    scores = _run(trainer, checkpoint)
    trainer.save_model()
    if is_first:
        _finish(options, folder, trainer, settings, scores)
        show(score_table(scores | {"guessing": folder.noted["guessing"]}))
        show([[f"The model is in {options.out}."]])


def _prepare(options: Options, args: Any, inputs: Inputs, tokenizer: Any) -> tuple[MaskedLMTrainer, Choices]:
    require_mask_token(tokenizer)
    set_seed(args.seed)
    model = load_model(options, tokenizer, inputs.objective)
    heads = Heads(model)
    limits = heads.positions, getattr(model.config, "max_position_embeddings", math.inf), tokenizer.model_max_length
    tokenizer.model_max_length = int(min(limits))  # A new tokenizer has none, so `truncation=True` would cut nothing.
    block_size = options.block_size or min(tokenizer.model_max_length, MOST_BLOCK)
    heads.require_fit(block_size)
    collator = DataCollatorForPreTraining(tokenizer, span_length=options.span_length)
    with args.main_process_first(local=False):
        training, held_out = inputs.rows(tokenizer, block_size)
    lengths, scored = (column_sizes(rows, ["length"]) for rows in (training, held_out))
    choices = choose(options, model, lengths, int(scored.sum()))
    batching: dict[str, Any] = {"budget": choices.budget, "mask_schedule": choices.rates}
    with refusing_arguments(ImportError, RuntimeError):
        trainer = MaskedLMTrainer(model, choices.args, collator, training, held_out, tokenizer, **batching)
    trainer.remove_callback(PrinterCallback)
    return trainer, choices


def _run(trainer: Any, checkpoint: str | None) -> dict[str, dict[str, float]]:
    """Train, and return the scores before and after. Those from before are in every checkpoint's history."""
    trainer.args.eval_on_start = checkpoint is None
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
                trainer.train(checkpoint)
        except torch.OutOfMemoryError:
            raise InputError(
                "Out of memory. To go on, add `activation_checkpointing: true` to --config. Or start again with "
                f"--budget {trainer.budget // 2} and --overwrite."
            ) from None
        state = trainer.state
        scored = {entry["step"]: scores_in(entry) for entry in state.log_history if "eval_loss" in entry}
        is_best = trainer.args.load_best_model_at_end and state.best_model_checkpoint
        kept = int(state.best_model_checkpoint.rpartition("-")[2]) if is_best else state.global_step
        return {"before": scored[0], "after": scored.get(kept) or scores_in(trainer.evaluate())}


def _finish(
    options: Options, folder: RunFolder, trainer: Any, settings: dict[str, str], scores: dict[str, Any]
) -> None:
    guessing = folder.noted["guessing"]
    (folder.path / "training_args.bin").unlink(missing_ok=True)  # A pickle, with this machine's paths.
    picture = PICTURE if draw_losses(folder.path / PICTURE, trainer.state.log_history, guessing["loss"]) else None
    base = None if options.from_scratch else options.hub_name
    write_card(folder.path / CARD, base, settings, scores | {"guessing": guessing}, picture)
    folder.write(SCORES, scores)  # Last, since it marks the run as finished.
    if scores["after"]["loss"] >= scores["before"]["loss"]:
        warnings.warn(
            "Training did not lower the held-out loss. Try a lower --learning-rate, or more text.", stacklevel=1
        )


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their progress bars would break into ours. Trainer also reports tied weights as missing from its checkpoints,
    and takes checkpoints that come within a second for a sign of a bad clock."""

    def is_news(metadata: logging.LogRecord) -> bool:
        return not metadata.getMessage().startswith(("There were missing keys in the checkpoint", "mtime may not"))

    with ExitStack() as stack:
        for library in (datasets.utils.logging, transformers.utils.logging):
            if library.is_progress_bar_enabled():
                library.disable_progress_bar()
                stack.callback(library.enable_progress_bar)
        for logger in map(logging.getLogger, ("transformers.trainer", "transformers.trainer_utils")):
            logger.addFilter(is_news)
            stack.callback(logger.removeFilter, is_news)
        yield
