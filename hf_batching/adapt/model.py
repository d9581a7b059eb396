"""This module loads a checkpoint for training, and saves it again with every weight that it came with."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    utils,
)
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import load_state_dict

from hf_batching.core.models import most_tokens
from hf_batching.errors import InputError
from hf_batching.training.heads import Heads
from hf_batching.training.shapes import trial_batch

_MOST_BLOCK = 512
_TOKEN_ROLES = ("pad", "bos", "eos", "cls", "sep", "mask")
_PAIR_MODELS = {"nsp": "bert", "sop": "albert"}
WEIGHT_FILES = utils.SAFE_WEIGHTS_NAME, utils.SAFE_WEIGHTS_INDEX_NAME, utils.WEIGHTS_NAME, utils.WEIGHTS_INDEX_NAME


@dataclass
class Checkpoint:
    """A checkpoint is a model to train, with all else that its files held."""

    model: PreTrainedModel
    others: dict[str, torch.Tensor] = field(default_factory=dict)  # The model has no place for these weights.
    missing: set[str] = field(default_factory=set)  # The files lacked these, so they are random.
    dropout: dict[str, float] = field(default_factory=dict)  # The config had these rates, which are off in the model.
    commit: str | None = None  # The files are from this commit on the Hub.

    def __post_init__(self) -> None:
        self.unused, for_tokens = _unused_weights(self.model)  # No loss depends on the former.
        self.lacks_head = not self.missing.isdisjoint(for_tokens)
        prefix = f"{self.model.base_model_prefix}."
        if lacking := sorted(name for name in self.missing & for_tokens if name.startswith(prefix)):
            raise ValueError(f"its files lack {len(lacking):,} of the encoder's weights, such as {lacking[0]}.")

    @property
    def new_head(self) -> str | None:
        """Say which head is random, if one is."""
        return "head" if self.lacks_head else "pair head" if self.missing - self.unused else None

    def save(self, folder: Path, trained: dict[str, torch.Tensor]) -> None:
        """Save the `trained` weights and the others, but no random one. The config gets its dropout back."""
        self.model.config.update(self.dropout)
        kept = {name: weight for name, weight in trained.items() if name not in self.missing & self.unused}
        self.model.save_pretrained(folder, state_dict=kept | self.others)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged file or a dropped connection raises all kinds.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"Can't load the model {name!r}: {cause}") from None


def load_config(name: str, objective: str = "blocks") -> PreTrainedConfig:
    """Load a model's config, and refuse a kind of model that has no head for the `objective`."""
    if name.startswith((".", "/")) and not Path(name).exists():
        raise InputError(f"Can't load the model {name!r}: there is no such folder.")
    with _loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type != _PAIR_MODELS.get(objective, config.model_type):
        raise InputError(
            f"Only BERT has a head for 'nsp' and only ALBERT one for 'sop', and this model is {config.model_type!r}. "
            "Train it on blocks."
        )
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
        raise InputError(f"{name} is a {config.model_type!r} model, which has no head for masked tokens.")
    return config


def new_model(name: str, tokenizer: PreTrainedTokenizerBase, objective: str) -> Checkpoint:
    """Make a model with random weights from the config of `name`, for the `tokenizer`."""
    config = load_config(name, objective)
    config.vocab_size = len(tokenizer)
    for role in (f"{role}_token_id" for role in _TOKEN_ROLES):
        if getattr(config, role, None) is not None:
            setattr(config, role, getattr(tokenizer, role))
    with _loading(name):
        return Checkpoint(_auto_class(objective).from_config(config, dtype=torch.float32))


def load_checkpoint(name: str, objective: str = "blocks") -> Checkpoint:
    """Load a trained model, with its dropout off. Masking is noise enough, and dropout slows learning and each step."""
    config = load_config(name, objective)
    dropout = {key: rate for key, rate in vars(config).items() if "dropout" in key and isinstance(rate, float)}
    config.update(dict.fromkeys(dropout, 0.0))
    with _loading(name):
        stored = _stored_weights(name)
        if any(key.startswith("lm_predictions.") for key in stored):  # DeBERTa's own head loads only under this.
            config.legacy = False
        # With Hub kernels on, `model.train()` on a GPU downloads native code, and raises where there is no network.
        model, report = _auto_class(objective).from_pretrained(
            name,
            use_kernels=False,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
        weights, prefix = model.state_dict(), f"{model.base_model_prefix}."
        taken = {*weights, *revert_weight_conversion(model, weights)}
        # The files of a bare encoder have no prefix, and all their weights belong under it.
        prefix = prefix if any(prefix + key in weights for key in stored) else ""
        others = {
            prefix + key: weight.clone() for key, weight in stored.items() if taken.isdisjoint((key, prefix + key))
        }
        commit = None if Path(name).exists() else Path(utils.cached_file(name, utils.CONFIG_NAME)).parent.name
        return Checkpoint(model, others, set(report["missing_keys"]), dropout, commit)


def _auto_class(objective: str) -> type[AutoModelForMaskedLM | AutoModelForPreTraining]:
    return AutoModelForMaskedLM if objective == "blocks" else AutoModelForPreTraining


def _stored_weights(name: str) -> dict[str, torch.Tensor]:
    """Read the weights in the files that `from_pretrained` would choose, under the names that they have there."""
    for file in WEIGHT_FILES:
        with suppress(OSError):
            path = Path(utils.cached_file(name, file) or "")
            files = set(json.loads(path.read_bytes())["weight_map"].values()) if file.endswith(".json") else [file]
            return {
                key: weight for each in files for key, weight in load_state_dict(utils.cached_file(name, each)).items()
            }
    raise OSError("it has no file of weights. To train new ones, give --from-scratch.")


def _unused_weights(model: PreTrainedModel) -> tuple[set[str], set[str]]:
    """Return the names of the weights on which no loss depends, and of those on which the tokens' loss does."""
    weights, untouched = dict(model.named_parameters(remove_duplicate=False)), []
    model.train(model.config.model_type == "reformer")  # Only Reformer needs this mode for a backward pass.
    found = Heads(model).predict(model, trial_batch(model, 1, 8))
    for logits in (found.logits, found.pair_logits):
        if logits is not None:
            logits.sum().backward(retain_graph=True)
        untouched.append({name for name, weight in weights.items() if weight.grad is None})
    model.zero_grad()
    return untouched[1], weights.keys() - untouched[0]


def usual_block_size(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> int:
    return min(most_tokens(model, tokenizer), _MOST_BLOCK)
