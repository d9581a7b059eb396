"""This module writes what a run leaves to read: its settings, its scores and what they show, a card and a picture."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCard, ModelCardData

from hf_batching.adapt.config import OURS, REFUSED
from hf_batching.adapt.keeping import Kept
from hf_batching.adapt.model import Checkpoint
from hf_batching.adapt.output import HISTORY, PICTURE, SCORES, write_json
from hf_batching.adapt.plan import Plan
from hf_batching.adapt.scoring import guessing_scores, measure_change
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.store.card import as_code
from hf_batching.store.folder import CARD
from hf_batching.training.loss import mean_scores
from hf_batching.training.sizes import column_sizes

Scores = dict[str, dict[str, float]]  # It has the scores of each model, by a title.

GUESSING = "guessing by frequency"

_FEW_TOKENS = 5000
_WITHOUT_WARMUP = ("constant", "greedy", "reduce_lr_on_plateau")  # These schedules ignore `warmup_steps`.
_PRIVATE = ("run_name", "project", "trackio_", "hub_")  # Such arguments may hold a path or a secret.


def describe(plan: Plan, trainer: CommandTrainer, checkpoint: Checkpoint) -> dict[str, str]:
    """Return the run's settings, in words, and with no path."""
    options, objective, choices, args, model = plan.options, plan.objective, plan.choices, trainer.args, trainer.model
    lengths, scored = (column_sizes(rows, ["length"]) for rows in (plan.training, plan.held_out))
    noun = "blocks" if objective == "blocks" else f"{objective} pairs"
    (first, last), devices, accelerator = choices.rates, args.world_size, trainer.accelerator
    factor, schedule = choices.embedding_factor, args.lr_scheduler_type.value
    warmup = 0 if schedule in _WITHOUT_WARMUP else args.get_warmup_steps(choices.steps)
    course = f"warm-up until step {warmup:,}, then {schedule}" if warmup else f"{schedule} with no warm-up"
    epochs = f"{choices.tokens / lengths.sum():.2g}"
    budget = (
        f"{choices.total_budget // choices.widest:,} rows"
        if choices.counts_rows
        else f"{choices.total_budget:,} tokens"
    )
    lines = {
        "model": [options.hub_name or model.config.model_type, f"{model.num_parameters() / 1e6:.3g}M weights"],
        "vocabulary": [f"{len(trainer.processing_class):,} tokens"],
        "rows": [f"{len(lengths):,} {noun} of up to {lengths.max():,} tokens", f"{lengths.sum():,} in all"],
        "held out": [f"{scored.sum():,} tokens"],
        "not scored": [
            f"{plan.seen_share:.1%} of the held-out tokens",
            "in long runs that the training text also has",
        ],
        "budget": [f"{budget} per batch"],
        "steps": [f"{choices.steps:,}", f"over {choices.tokens:,} tokens", f"or {epochs} epoch{'s' * (epochs != '1')}"],
        "optimizer": [args.optim.value, f"weight decay {args.weight_decay:g}"],
        "learning rate": [f"{args.learning_rate:g}", course],
        "masking": [f"{100 * first:g}%" if first == last else f"from {100 * first:g}% to {100 * last:g}%"],
        "device": [args.device.type, accelerator.mixed_precision if accelerator.native_amp else "fp32"],
        "seed": [str(args.seed)],
    }
    for name, value, words in [
        ("model", options.from_scratch, "from scratch"),
        ("model", checkpoint.commit, "commit {:.7}"),
        (
            "vocabulary",
            model.config.vocab_size != len(plan.tokenizer) and model.config.vocab_size,
            "where the model has {:,}",
        ),
        ("vocabulary", options.vocab_size, "newly trained"),
        (
            "held out",
            (1 - plan.seen_share) * scored.sum() < _FEW_TOKENS,
            "too few for a stable score: use more validation text",
        ),
        ("budget", args.gradient_accumulation_steps > 1 and args.gradient_accumulation_steps, "{} batches per step"),
        ("learning rate", factor > 1 and factor, "and {:.2g} times that rate for the token embeddings"),
        ("masking", options.span_length, "in spans of {:g}"),
        ("masking", not options.from_scratch, "with dropout off"),
        (
            "device",
            trainer.slice_tokens * devices < choices.total_budget and trainer.slice_tokens,
            "in slices of {:,} tokens",
        ),
        ("device", devices > 1 and devices, "{} of them"),
    ]:
        lines[name] += [words.format(value)] if value else []
    return plan.inputs | {name: ", ".join(words) for name, words in lines.items()}


class Report:
    """A report compares the weights that were `kept` with the base model's, whose scores by row are `before`."""

    def __init__(
        self, plan: Plan, trainer: CommandTrainer, checkpoint: Checkpoint, before: torch.Tensor, kept: Kept
    ) -> None:
        self.plan, self.trainer, self.checkpoint, self.kept = plan, trainer, checkpoint, kept
        self.scores = {"before": mean_scores(before), "after": mean_scores(kept.row_scores)}
        self.change = measure_change(before, kept.row_scores, plan.clusters)
        self.guessing = guessing_scores(plan.training, plan.held_out, plan.collator)

    def verdict(self) -> list[str]:
        """Return sentences that say which weights were kept, and what their scores show."""
        step, blend, head = (
            f"step {self.kept.step:,} of {self.plan.choices.steps:,}",
            self.kept.blend,
            self.checkpoint.new_head,
        )
        sentences = {
            f"The weights are those of {step}, with no blend.": blend == 1,
            f"The weights are a blend: {blend} of the way from the base model to {step}.": blend < 1,
            f"The loss changed by {self.change}.": True,
            f"The score before is of a new {head}, so the change doesn't show that the encoder has improved.": head,
            f"The model ends no better than {GUESSING}.": self.scores["after"]["loss"] >= self.guessing["loss"],
        }
        return [sentence for sentence, holds in sentences.items() if holds]

    def write(self, folder: Path, settings: dict[str, str]) -> None:
        """Write the scores, the history, the picture and the card, with the `settings` from `describe`."""
        options, kept = self.plan.options, {"step": self.kept.step, "blend": self.kept.blend}
        write_json(folder / SCORES, self.scores | {"change": self.change._asdict(), "kept": kept})
        # Trainer's closing summary is left out, since after a stop it covers only the last command's steps.
        logs = [entry for entry in self.trainer.state.log_history if "train_loss" not in entry]
        history = [{"step": 0, "eval_loss": self.scores["before"]["loss"]}, *logs]
        write_json(folder / HISTORY, json.loads(json.dumps(history), parse_constant=lambda _: None))  # JSON has no NaN.
        _draw_losses(folder / PICTURE, history, self.guessing["loss"])
        table = run_table(self.scores, self.guessing, self.checkpoint.new_head)
        base = None if options.from_scratch else options.hub_name
        _write_card(folder / CARD, base, settings, table, self.verdict(), folder / PICTURE)

    def record(self) -> dict[str, Any]:
        """Return what run.json keeps: how the model was trained, and what the command shows again."""
        config, choices = self.plan.options.config, self.plan.choices
        unused = {*OURS, *REFUSED, *{"per_device_train_batch_size", "save_total_limit"} - config.keys()}
        arguments = config | {name: value for name, value in self.trainer.args.to_dict().items() if name not in unused}
        return {
            "base_commit": self.checkpoint.commit,
            "arguments": {name: value for name, value in arguments.items() if not name.startswith(_PRIVATE)},
            "chosen": {
                "budget": choices.total_budget,
                "mask": choices.rates,
                "embedding_factor": choices.embedding_factor,
            },
            "guessing": self.guessing,
            "new_head": self.checkpoint.new_head,
            "verdict": self.verdict(),
        }


def run_table(
    scores: Scores, guessing: dict[str, float], new_head: str | None, after: str = "after"
) -> list[list[str]]:
    before = f"before, with a new {new_head}" if new_head else "before"
    return score_table("held out", {GUESSING: guessing, before: scores["before"], after: scores["after"]})


def score_table(heading: str, scores: Scores) -> list[list[str]]:
    """Return rows of cells, the first of which is the heading."""

    def cell(name: str, score: float) -> str:
        return format(score, {"loss": ".3f", "perplexity": ",.1f" if score < 1e7 else ".1e"}.get(name, ".1%"))

    names = list(next(iter(scores.values())))
    rows = [[title, *(cell(name, own[name]) for name in names)] for title, own in scores.items()]
    return [[heading, *(name.replace("_", " ") for name in names)], *rows]


def _write_card(
    path: Path, base: str | None, settings: dict[str, str], table: list[list[str]], verdict: list[str], picture: Path
) -> None:
    heading, *rows = table
    lines = ["# A masked language model", "", "Trained by `hf-batching train`. A `fill-mask` pipeline opens it."]
    lines += ["", "## Scores", "", "On held-out documents, with 15% of their tokens masked.", ""]
    lines += [f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *rows)]
    lines += ["", *verdict, "A lower loss need not give a better model for a task."]
    lines += ["", f"![The losses by step]({picture.name})"] if picture.exists() else []
    lines += ["", "## Settings", "", "| Setting | Value |", "|---|---|"]
    lines += [f"| {name} | {as_code(value)} |" for name, value in settings.items()]
    card = ModelCard("---\n{}\n---\n")
    card.data = ModelCardData(
        library_name="transformers", pipeline_tag="fill-mask", base_model=base, tags=["hf_batching"]
    )
    card.text = "\n" + "\n".join(lines) + "\n"
    card.save(path)


def _draw_losses(path: Path, history: list[dict[str, float]], guessing: float) -> None:
    """Draw the losses by step, if matplotlib is installed."""
    if find_spec("matplotlib") is None:
        return
    from matplotlib.figure import Figure

    axes = Figure().add_subplot(xlabel="step", ylabel="loss")
    for name, label, style in [("loss", "training", "-"), ("eval_loss", "held out", "o-")]:
        entries = [entry for entry in history if name in entry]
        axes.plot([entry["step"] for entry in entries], [entry[name] for entry in entries], style, label=label)
    axes.axhline(guessing, color="grey", linestyle=":", label=GUESSING)
    axes.legend()
    axes.figure.savefig(path)
