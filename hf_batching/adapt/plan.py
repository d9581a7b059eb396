"""This module works out all of a run that needs no device: its tokenizer, its rows and its settings."""

from typing import NamedTuple

import numpy as np
from datasets import Dataset
from transformers import PreTrainedTokenizerBase, TrainingArguments, set_seed

from hf_batching.adapt.config import deciding_score
from hf_batching.adapt.defaults import Choices, choose
from hf_batching.adapt.inputs import Documents, StoredRows
from hf_batching.adapt.model import Checkpoint, load_checkpoint, new_model, usual_block_size
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import RunFolder, Start
from hf_batching.adapt.ranks import Ranks
from hf_batching.adapt.scoring import without_seen_text
from hf_batching.adapt.tokenizer import choose_tokenizer, require_round_trip
from hf_batching.core.models import most_tokens
from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.errors import InputError
from hf_batching.masking.collator import DataCollatorForPreTraining, require_mask_token
from hf_batching.training.heads import Heads
from hf_batching.training.sizes import column_sizes


class Plan(NamedTuple):
    """A plan can be sent to the processes that train."""

    options: Options
    folder: RunFolder
    start: Start
    objective: str
    tokenizer: PreTrainedTokenizerBase
    collator: DataCollatorForPreTraining
    training: Dataset
    held_out: Dataset
    clusters: np.ndarray | None  # The held-out rows of one document or group have one value here.
    inputs: dict[str, str]  # This says in words what was read.
    choices: Choices
    seen_share: float = 0  # This share of the held-out tokens is not scored, since the training text has it too.


def make_plan(
    options: Options, ranks: Ranks, inputs: Documents | StoredRows, folder: RunFolder, start: Start, devices: int
) -> tuple[Plan, Checkpoint]:
    """Return the plan, and the model that was loaded to make it."""
    if inputs.objective == "blocks" and deciding_score(options.config) == "pair_accuracy":
        raise InputError("Blocks have no pair_accuracy. Drop metric_for_best_model from --config, or train on pairs.")
    saved = options.vocab_size and start.checkpoint  # Training a tokenizer twice may give two vocabularies.
    tokenizer = ranks.on_first(lambda: load_tokenizer(saved) if saved else choose_tokenizer(options, inputs))
    checkpoint = load_model(options, ranks.args, tokenizer, inputs.objective)
    model = checkpoint.model
    # A new tokenizer has no limit, so `truncation=True` would cut nothing.
    tokenizer.model_max_length = most_tokens(model, tokenizer)
    ranks.on_first(lambda: require_round_trip(tokenizer, model.config, folder.foreign_files()))
    block_size = options.block_size or usual_block_size(model, tokenizer)
    Heads(model).require_fit(block_size)
    collator = DataCollatorForPreTraining(tokenizer, span_length=options.span_length)
    training, held_out = ranks.in_turn(lambda: inputs.rows(tokenizer, block_size))
    held_out, seen_share = without_seen_text(held_out, training, tokenizer)
    lengths, scored = (column_sizes(rows, ["length"]) for rows in (training, held_out))
    choices = choose(options, ranks.args, model.config, lengths, scored, devices)
    rows = training, held_out, inputs.clusters(held_out), inputs.describe()
    return Plan(options, folder, start, inputs.objective, tokenizer, collator, *rows, choices, seen_share), checkpoint


def load_model(
    options: Options, args: TrainingArguments, tokenizer: PreTrainedTokenizerBase, objective: str
) -> Checkpoint:
    require_mask_token(tokenizer)
    set_seed(args.seed)
    name = options.model
    checkpoint = new_model(name, tokenizer, objective) if options.from_scratch else load_checkpoint(name, objective)
    if checkpoint.lacks_head and not options.new_head:
        raise InputError(
            f"{name} has no trained head for masked tokens, as is true of embedding models, classifiers and ELECTRA's "
            "discriminators. Training a random head would damage what the encoder has learned for its task, while the "
            "loss would seem to improve greatly. Adapt the base model that it was made from, and fine-tune after. "
            "To train it anyway, give --new-head."
        )
    if args.activation_checkpointing and not checkpoint.model.supports_gradient_checkpointing:
        raise InputError(f"{type(checkpoint.model).__name__} has no activation_checkpointing. Drop that from --config.")
    return checkpoint
