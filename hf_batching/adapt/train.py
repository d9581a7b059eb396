"""This module runs `hf-batching train`. Every rank trains, and the first alone decides and writes."""

from contextlib import ExitStack
from functools import partial

import torch
from transformers import TrainingArguments
from transformers.integrations.integration_utils import TensorBoardCallback, default_logdir

from hf_batching.adapt.config import deciding_score
from hf_batching.adapt.console import Show, quiet_libraries
from hf_batching.adapt.defaults import arguments, refusing_arguments
from hf_batching.adapt.device import SAVE_MEMORY, prepare, refusing_lack_of_memory
from hf_batching.adapt.hub import open_repository, upload
from hf_batching.adapt.inputs import read_inputs
from hf_batching.adapt.keeping import Keeper, blends, copy_weights
from hf_batching.adapt.model import Checkpoint
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import SCORES, RunFolder, claim, difference_of, read_json, run_settings, step_of
from hf_batching.adapt.plan import Plan, load_model, make_plan
from hf_batching.adapt.progress import Watcher
from hf_batching.adapt.ranks import Ranks, gpus_to_use, run_ranks
from hf_batching.adapt.report import Report, describe, run_table
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.core.tokenizer import save_tokenizer
from hf_batching.errors import InputError, NoBetterModel, writing_to
from hf_batching.training.loss import mean_scores


def run_training(options: Options, show: Show) -> None:
    gpus = gpus_to_use(options.config)
    ranks = Ranks(arguments(options, only_plans=gpus > 1))  # Under a launcher, this joins the other processes.
    with quiet_libraries(), ExitStack() as lock:
        folder = ranks.on_first(lambda: lock.enter_context(claim(options)))
        inputs = ranks.in_turn(lambda: read_inputs(options))
        first, *others = ranks.gather(run_settings(options, inputs.content))
        if difference := next(filter(None, (difference_of(theirs, first) for theirs in others)), None):
            raise InputError(
                f"One node has {difference}, compared with the first. Give each the same files and options."
            )
        start = ranks.on_first(lambda: folder.decide(first))
        is_pushed = options.config.get("push_to_hub")
        repository = is_pushed and ranks.on_first(lambda: open_repository(options.config, folder.path.name))
        if not start.is_finished:
            plan, checkpoint = make_plan(options, ranks, inputs, folder, start, max(gpus, ranks.args.world_size))
            if gpus > 1:
                del checkpoint  # Each rank loads its own.
                # A rank without a row would only slow the rest.
                rows = plan.choices.total_budget // plan.choices.widest
                run_ranks(min(gpus, rows), partial(_train_as_rank, plan, show))
            else:
                _train(plan, ranks, checkpoint, show)
        ranks.on_first(lambda: _conclude(folder, start.is_finished, repository, show))
    ranks.part()


def _train_as_rank(plan: Plan, show: Show) -> None:
    ranks = Ranks(arguments(plan.options))
    with quiet_libraries():
        _train(plan, ranks, load_model(plan.options, ranks.args, plan.tokenizer, plan.objective), show)
    ranks.part()


def _train(plan: Plan, ranks: Ranks, checkpoint: Checkpoint, show: Show) -> None:
    config, resumed = plan.options.config, plan.start.checkpoint
    if resumed and not all(ranks.gather(resumed.exists())):
        raise InputError(f"Some nodes can't see {resumed}, from which the run resumes. Copy it to each of them.")
    trainer = make_trainer(plan, ranks.args, checkpoint)
    trainer.find_slice(plan.start.most_tokens)
    settings = describe(plan, trainer, checkpoint)
    if ranks.is_first:
        resuming = {"resuming from": f"{step_of(resumed):,} steps"} if resumed else {}
        show([list(line) for line in (settings | resuming).items()])
    if not resumed:
        ranks.on_first(partial(plan.folder.begin, plan.start))

    keeps_best = config.get("load_best_model_at_end", True)
    has_blends = keeps_best and not plan.options.from_scratch and not checkpoint.new_head
    trainer.add_callback(keeper := Keeper(trainer, plan.folder.best, deciding_score(config) if keeps_best else None))
    trainer.add_callback(watcher := Watcher(config, ranks.is_first))
    with refusing_lack_of_memory(partial(_shrink_slice, plan, trainer)):
        before, old = trainer.score(), copy_weights(trainer.model) if has_blends else None
        watcher.show_score(ranks.args, 0, mean_scores(before)["loss"])
        with watcher.bar:
            trainer.train(resumed and str(resumed))
        for share in blends(trainer.model, old) if old else ():
            keeper.offer(scores := trainer.score(), share)
            watcher.say(plan.choices.steps, f"held-out loss {mean_scores(scores)['loss']:.3f} in a blend of {share}")
    ranks.on_first(lambda: _finish(plan, keeper, checkpoint, before, settings, show))


def _shrink_slice(plan: Plan, trainer: CommandTrainer) -> str:
    """Note that the next command must take smaller slices than those that have run out of memory, and say so."""
    tokens = trainer.slice_tokens // 2
    if tokens < plan.choices.widest:
        return SAVE_MEMORY
    plan.folder.note(plan.start._replace(most_tokens=tokens))
    return f"Run the same command to resume, in slices of at most {tokens:,} tokens. The batches stay the same."


def make_trainer(plan: Plan, args: TrainingArguments, checkpoint: Checkpoint) -> CommandTrainer:
    """Fit the model and the `args` to the plan and the device. The trainer has then accepted all its arguments."""
    precision = prepare(checkpoint.model, args.device, plan.choices.widest, plan.options.config)
    fitted = {
        "ddp_find_unused_parameters": bool(checkpoint.unused),
        # The filter waits for the device in every step. Without it, one overflow would spoil all the later logs.
        "logging_nan_inf_filter": precision == "fp16",
    }
    vars(args).update({name: plan.options.config.get(name, value) for name, value in fitted.items()})
    vars(args).update(plan.choices.arguments, bf16=precision == "bf16", fp16=precision == "fp16")
    args.mixed_precision = "no" if precision == "fp32" else precision
    with refusing_arguments(ImportError, RuntimeError, ValueError):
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
    return trainer


def _finish(
    plan: Plan, keeper: Keeper, checkpoint: Checkpoint, before: torch.Tensor, settings: dict[str, str], show: Show
) -> None:
    """Make the kept weights the folder's model, unless they are no better than the base model's."""
    folder, kept = plan.folder, keeper.kept()
    report = Report(plan, keeper.trainer, checkpoint, before, kept)
    if not keeper.prefers(kept.row_scores, before):
        folder.drop_run()
        show(run_table(report.scores, report.guessing, checkpoint.new_head, "the best of this run"))
        raise NoBetterModel(
            f"No step and no blend has a better held-out {keeper.score} than the base model, so nothing was "
            "saved. Try a lower --learning-rate, or more text. Or the model may know such text already."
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
        upload(folder.options.config, folder, repository)
        show([[f"It is on the Hub as {repository}."]])
