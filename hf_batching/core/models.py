"""This module holds what collators and predicting loops need to know of a user's model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED
from hf_batching.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase


@contextmanager
def evaluating(model: "PreTrainedModel") -> Iterator[None]:
    """Run a model in evaluation mode and with no gradients, and leave each of its modules in the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            if module.training != mode:
                module.train(mode)  # This call is where transformers selects the kernels for the mode.
        for module, mode in modes.items():  # A module with two parents has just been set by each.
            module.training = mode


def config_of(model: "PreTrainedModel") -> "PreTrainedConfig | None":
    """Return the config of a model, or of the one that it wraps. A model of the user's own may have none."""
    return next((module.config for module in model.modules() if hasattr(module, "config")), None)


def embedded_positions(model: "PreTrainedModel") -> float:
    """RoBERTa and similar models count positions on from the padding id. A model with no table of them has no limit."""
    table = {name.rpartition(".")[2]: module for name, module in model.named_modules()}.get("position_embeddings")
    if not isinstance(table, torch.nn.Embedding):
        return math.inf
    return table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)


def most_tokens(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> int:
    """Return how many tokens a row may have, by the limits of an encoder and of its tokenizer."""
    stated = getattr(config_of(model), "max_position_embeddings", math.inf)
    return int(min(embedded_positions(model), stated if stated > 0 else math.inf, tokenizer.model_max_length))


def require_vocabularies(model: "PreTrainedModel", source: int, target: int, end: int | None) -> None:
    """Refuse a sequence-to-sequence model with too few ids for vocabularies of these sizes, or another `end` token."""
    if not hasattr(model, "get_input_embeddings"):
        return
    reads = getattr(model.get_input_embeddings(), "num_embeddings", math.inf)
    writes = getattr(model.get_output_embeddings(), "out_features", math.inf)
    if source > reads or target > writes:
        raise InputError(
            f"The source has {source:,} ids and the target {target:,}, but the model reads {reads:,} and writes "
            f"{writes:,}. Give its config those sizes. A tokenizer's is len(tokenizer), since vocab_size leaves added "
            "tokens out."
        )
    generating = getattr(model, "generation_config", None)
    if end is None or generating is None:
        return
    if generating.eos_token_id is not None and end not in np.atleast_1d(generating.eos_token_id):
        raise InputError(
            f"The target ends with the id {end}, but the model stops generating at {generating.eos_token_id}. Give its "
            f"config eos_token_id={end}, or for a trained model set model.generation_config.eos_token_id."
        )
    start = generating.bos_token_id if generating.decoder_start_token_id is None else generating.decoder_start_token_id
    if start != end and _starts_from_last_label(model, end):
        raise InputError(
            f"{type(model).__name__} trains its decoder to start from the end token, but would generate from the id "
            f"{start}. Give its config decoder_start_token_id={end}, or set that in model.generation_config."
        )


def _starts_from_last_label(model: "PreTrainedModel", end: int) -> bool:
    """mBART and similar models move a row's last label to the front, whatever their config says."""
    with suppress(AttributeError, TypeError, ValueError):  # It has no such method, or lacks the ids for it.
        return int(model.prepare_decoder_input_ids_from_labels(labels=torch.tensor([[end]]))[0, 0]) == end
    return False


def add_decoder_inputs(batch: Batch, model: "PreTrainedModel", pad_id: int) -> Batch:
    """Add `decoder_input_ids`, made from the batch's `labels`, int64 [rows, width], and return it. Both are targets."""
    labels = batch["labels"]
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        shifted = model.prepare_decoder_input_ids_from_labels(labels=labels)
    elif (start := getattr(getattr(model, "config", None), "decoder_start_token_id", None)) is not None:
        shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        shifted = shifted.masked_fill(shifted == IGNORED, pad_id)
    else:
        raise InputError("The model's config has no decoder_start_token_id. Set it to the id of the start token.")
    batch["decoder_input_ids"] = shifted
    batch.target_fields = dict.fromkeys([*batch.target_fields, "labels", "decoder_input_ids"])
    return batch
