"""What a run leaves to read: its scores beside those of guessing, a card, and a picture of the losses."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from huggingface_hub import ModelCard, ModelCardData

from hf_batching.adapt.defaults import Choices
from hf_batching.adapt.options import Options
from hf_batching.core.padding import IGNORED
from hf_batching.core.view import DatasetView
from hf_batching.masking.collator import DataCollatorForPreTraining
from hf_batching.objectives.labels import PAIR_LABELS
from hf_batching.store.card import as_code
from hf_batching.store.metadata import Metadata
from hf_batching.training.masked_lm_trainer import SCORES
from hf_batching.training.sizes import column_sizes

_COUNTED_ROWS = 50_000
_ROWS_A_BATCH = 256
_FEW_TOKENS = 5000
_TITLES = {"guessing": "guessing by frequency", "before": "before", "after": "after"}


def describe(options: Options, objective: str, trainer: Any, choices: Choices) -> dict[str, str]:
    """The run's settings, in words, and with no path."""
    args, model, settings = trainer.args, trainer.model, Metadata.of(trainer.train_dataset).settings
    lengths, scored = (column_sizes(rows, ["length"]) for rows in (trainer.train_dataset, trainer.eval_dataset))
    noun = "blocks" if objective == "blocks" else f"{objective} pairs"
    (first, last), devices = choices.rates, args.world_size * max(args.n_gpu, 1)
    lines = {
        "model": [options.hub_name or model.config.model_type, f"{model.num_parameters() / 1e6:.3g}M weights"],
        "vocabulary": [f"{len(trainer.processing_class):,} tokens"],
        "rows": [f"{len(lengths):,} {noun} of up to {lengths.max():,} tokens", f"{lengths.sum():,} in all"],
        "held out": [f"{scored.sum():,} tokens"],
        "budget": [f"{choices.budget:,} tokens a batch"],
        "steps": [
            f"{choices.steps:,}",
            f"over {choices.tokens:,} tokens",
            f"or {choices.tokens / lengths.sum():.2g} epochs",
        ],
        "learning rate": [f"{args.learning_rate:g}", f"warm-up until step {args.get_warmup_steps(choices.steps):,}"],
        "masking": [f"{100 * first:g}%" if first == last else f"from {100 * first:g}% to {100 * last:g}%"],
        "device": [args.device.type, "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"],
        "seed": [str(args.seed)],
    }
    for name, value, words in [
        ("model", options.from_scratch, "from scratch"),
        ("vocabulary", options.vocab_size, "newly trained"),
        ("held out", settings.get("moved_to_training"), "after {:,} near copies moved to training"),
        ("held out", scored.sum() < _FEW_TOKENS, "which is too few for a stable score"),
        ("budget", args.gradient_accumulation_steps > 1 and args.gradient_accumulation_steps, "{} batches a step"),
        ("learning rate", args.lr_scheduler_type.value, "then {}"),
        ("masking", options.span_length, "in spans of {:g}"),
        ("device", devices > 1 and devices, "{} of them"),
    ]:
        lines[name] += [words.format(value)] if value else []
    return {name: ", ".join(words) for name, words in lines.items()}


def guessing_scores(training: Any, held_out: Any, collator: DataCollatorForPreTraining) -> dict[str, float]:
    """Of a model that knows only how often each token comes in training, on the masks that the real one gets."""
    counts = np.ones(len(collator.tokenizer))
    for table in (
        training.shard(len(training) // _COUNTED_ROWS + 1, 0, contiguous=False).with_format("arrow").iter(4096)
    ):
        counts += np.bincount(pc.list_flatten(table["input_ids"]).to_numpy(), minlength=len(counts))
    counts[collator.tokenizer.all_special_ids] = 1  # They are never masked.
    view = DatasetView(held_out)
    batches = (range(at, min(at + _ROWS_A_BATCH, len(view))) for at in range(0, len(view), _ROWS_A_BATCH))
    labels = np.concatenate([collator.for_scoring(view.__getitems__(rows)).labels.numpy().ravel() for rows in batches])
    targets = labels[labels != IGNORED]
    loss = float(-np.log(counts[targets] / counts.sum()).mean())
    scores = {"loss": loss, "perplexity": math.exp(loss), "masked_accuracy": float((targets == counts.argmax()).mean())}
    has_pairs = any(name in held_out.column_names for name in PAIR_LABELS)
    return scores | ({"loss": loss + math.log(2), "pair_accuracy": 0.5} if has_pairs else {})


def scores_in(metrics: dict[str, float]) -> dict[str, float]:
    return {name: metrics[f"eval_{name}"] for name in SCORES if f"eval_{name}" in metrics}


def score_table(scores: dict[str, dict[str, float]]) -> list[list[str]]:
    """Rows of cells, the first of which is the heading."""
    names = list(scores["after"])
    forms = {"loss": ".3f", "perplexity": ",.1f"}
    rows = [
        [title, *(format(scores[key][name], forms.get(name, ".1%")) for name in names)]
        for key, title in _TITLES.items()
    ]
    return [["held out", *(name.replace("_", " ") for name in names)], *rows]


def write_card(
    path: Path, base: str | None, settings: dict[str, str], scores: dict[str, Any], picture: str | None
) -> None:
    heading, *rows = score_table(scores)
    lines = ["# A masked language model", "", "Trained by `hf-batching train`. A `fill-mask` pipeline opens it."]
    lines += ["", "## Scores", "", "On held-out documents, with 15% of their tokens masked.", ""]
    lines += [f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *rows)]
    lines += ["", f"![The losses by step]({picture})"] if picture else []
    lines += ["", "## Settings", "", "| Setting | Value |", "|---|---|"]
    lines += [f"| {name} | {as_code(value)} |" for name, value in settings.items()]
    card = ModelCard("---\n{}\n---\n")
    card.data = ModelCardData(
        library_name="transformers", pipeline_tag="fill-mask", base_model=base, tags=["hf_batching"]
    )
    card.text = "\n" + "\n".join(lines) + "\n"
    card.save(path)


def draw_losses(path: Path, history: list[dict[str, float]], guessing: float) -> bool:
    """Whether it could: that takes matplotlib."""
    if find_spec("matplotlib") is None:
        return False
    from matplotlib.figure import Figure

    axes = Figure(layout="constrained").add_subplot(xlabel="step", ylabel="loss")
    for name, label, style in [("loss", "training", "-"), ("eval_loss", "held out", "o-")]:
        entries = [entry for entry in history if name in entry]
        axes.plot([entry["step"] for entry in entries], [entry[name] for entry in entries], style, label=label)
    axes.axhline(guessing, color="grey", linestyle=":", label=_TITLES["guessing"])
    axes.legend()
    axes.figure.savefig(path)
    return True
