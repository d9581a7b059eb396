"""This module runs `hf-batching train`. Every rank trains, and the first alone decides and writes."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers.integrations.integration_utils import TensorBoardCallback, default_logdir

from hf_batching.adapt.config import deciding_score
from hf_batching.adapt.console import Show, quiet_libraries
from hf_batching.adapt.defaults import arguments, refusing_arguments
from hf_batching.adapt.device import prepare
from hf_batching.adapt.inputs import read_inputs
from hf_batching.adapt.keeping import Keeper, blends, copy_weights
from hf_batching.adapt.model import Checkpoint
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import SCORES, RunFolder, claim, read_json, run_settings, step_of
from hf_batching.adapt.plan import Plan, load_model, make_plan
from hf_batching.adapt.progress import Watcher
from hf_batching.adapt.ranks import on_first_rank, processes_to_start, run_ranks
from hf_batching.adapt.report import Report, describe, run_table
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.core.tokenizer import save_tokenizer
from hf_batching.errors import InputError, NoBetterModel, writing_to
from hf_batching.training.loss import mean_scores
from hf_batching.training.shapes import is_out_of_memory


def run_training(options: Options, show: Show) -> None:
    gpus = processes_to_start(options.config)
    args = arguments(options, only_plans=gpus > 1)  # Under a launcher, this joins the ranks.
    with quiet_libraries(), ExitStack() as lock:
        folder = on_first_rank(args, lambda: lock.enter_context(claim(options)))
        with args.main_process_first(local=False):  # The other ranks then find the documents in the cache.
            inputs = read_inputs(options)
        start = on_first_rank(args, lambda: folder.decide(run_settings(options, inputs.content)))
        repository = options.config.get("push_to_hub") and on_first_rank(args, folder.create_repository)
        if not start.is_finished:
            plan, checkpoint = make_plan(options, args, inputs, folder, start, max(gpus, args.world_size))
            if gpus > 1:
                del checkpoint  # Each rank loads its own.
                run_ranks(gpus, partial(_train_as_rank, plan, show))
            else:
                _train(plan, args, checkpoint, show)
        if args.process_index == 0:
            _conclude(folder, start.is_finished, repository, show)
    _part(args)


def _train_as_rank(plan: Plan, show: Show) -> None:
    args = arguments(plan.options)
    with quiet_libraries():
        _train(plan, args, load_model(plan.options, args, plan.tokenizer, plan.objective), show)
    _part(args)


def _part(args: Any) -> None:
    args.distributed_state.wait_for_everyone()
    args.distributed_state.destroy_process_group()


def _train(plan: Plan, args: Any, checkpoint: Checkpoint, show: Show) -> None:
    config, resumed, is_first = plan.options.config, plan.start.checkpoint, args.process_index == 0
    if resumed and not all(gather_object([resumed.exists()])):
        raise InputError(f"Some nodes can't see {resumed}, from which the run goes on. Copy it to each of them.")
    trainer = make_trainer(plan, args, checkpoint)
    settings = describe(plan, trainer, checkpoint)
    if is_first:
        going_on = {"going on from": f"{step_of(resumed):,} steps"} if resumed else {}
        show([list(line) for line in (settings | going_on).items()])
    if not resumed:
        on_first_rank(args, partial(plan.folder.begin, plan.start))

    keeps_best = config.get("load_best_model_at_end", True)
    has_blends = keeps_best and not plan.options.from_scratch and not checkpoint.new_head
    trainer.add_callback(keeper := Keeper(trainer, plan.folder.best, deciding_score(config) if keeps_best else None))
    trainer.add_callback(watcher := Watcher(config, is_first))
    try:
        before, old = trainer.score(), copy_weights(trainer.model) if has_blends else None
        watcher.say(0, f"held-out loss {mean_scores(before)['loss']:.3f}")
        with watcher.bar:
            trainer.train(resumed and str(resumed))
        for share in blends(trainer.model, old) if old else ():
            keeper.offer(scores := trainer.score(), share)
            watcher.say(plan.choices.steps, f"held-out loss {mean_scores(scores)['loss']:.3f} in a blend of {share}")
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            "Out of memory, though a trial batch fitted. Run the same command to go on, when nothing else uses "
            "the device or with `activation_checkpointing: true` in --config."
        ) from None
    on_first_rank(args, lambda: _finish(plan, keeper, checkpoint, before, settings, show))


def make_trainer(plan: Plan, args: Any, checkpoint: Checkpoint) -> CommandTrainer:
    """Fit the model and the `args` to the plan and the device. The trainer has then accepted all its arguments."""
    precision = prepare(checkpoint.model, args.device, plan.choices.widest, plan.options.config)
    args.bf16, args.fp16, args.mixed_precision = (
        precision == "bf16",
        precision == "fp16",
        precision.replace("fp32", "no"),
    )
    args.ddp_find_unused_parameters = plan.options.config.get("ddp_find_unused_parameters", bool(checkpoint.unused))
    vars(args).update(plan.choices.arguments)
    with refusing_arguments(ImportError, RuntimeError):
        trainer = CommandTrainer(
            checkpoint.model, args, plan.collator, plan.training, plan.held_out, plan.tokenizer, choices=plan.choices
        )
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise InputError("The launcher has turned FSDP or DeepSpeed on, and this command can't train a sharded model.")
    with refusing_arguments(ImportError, ValueError, TypeError):
        trainer.create_optimizer_and_scheduler(plan.choices.steps)
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, TensorBoardCallback):  # It would write into the work folder, which doesn't stay.
            callback.logging_dir = callback.logging_dir or str(plan.folder.path / default_logdir())
    trainer.find_slice()
    return trainer


def _finish(
    plan: Plan, keeper: Keeper, checkpoint: Checkpoint, before: torch.Tensor, settings: dict[str, str], show: Show
) -> None:
    """Make the kept weights the folder's model, unless they are no better than those that came in."""
    folder, kept = plan.folder, keeper.kept()
    report = Report(plan, keeper.trainer, checkpoint, before, kept)
    if not keeper.prefers(kept.row_scores, before):
        folder.drop_run()
        show(run_table(report.scores, report.guessing, checkpoint.new_head, "the best of this run"))
        raise NoBetterModel(
            f"No step and no blend has a better held-out {keeper.score} than the model that came in, so nothing was "
            "saved. The model may know such text already. If not, try a lower --learning-rate, or more text."
        )
    with writing_to(plan.options.out):
        staging = folder.empty_staging()
        checkpoint.save(staging, kept.weights)
        save_tokenizer(plan.tokenizer, staging)
        report.write(staging, settings)
        folder.commit(plan.start, report.record())


def _conclude(folder: RunFolder, was_finished: bool, repository: str | None, show: Show) -> None:
    run, out = folder.finished, folder.options.out
    show(run_table(read_json(folder.path / SCORES), run["guessing"], run["new_head"]))
    where = f"{out} holds this run, and it has finished." if was_finished else f"The model is in {out}."
    show([[sentence] for sentence in (*run["verdict"], where)])
    if repository:
        folder.upload(repository)
        show([[f"It is on the Hub as {repository}."]])
