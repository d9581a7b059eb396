"""This module reads the file of `--config`. Each field of TrainingArguments acts, is refused, or is listed here."""

import json
import re
from contextlib import suppress
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from transformers import TrainingArguments
from transformers.trainer_pt_utils import AcceleratorConfig

from hf_batching.errors import InputError, require_choice
from hf_batching.training.masked_lm_trainer import SCORES

_SHARDING = "each device holds the whole model. For a model that doesn't fit, use MaskedLMTrainer"
# These are refused, for these reasons, unless they have their default.
REFUSED = {
    "output_dir": "--out names the folder",
    "resume_from_checkpoint": "the same command resumes by itself",
    "save_only_model": "a stopped run needs the optimizer's state to resume",
    "enable_jit_checkpoint": "a stopped run resumes from its last checkpoint. To lose less, lower save_steps",
    "auto_find_batch_size": "the command computes each batch in as many slices as memory demands",
    "average_tokens_across_devices": "a step's loss is always one mean over its masked tokens",
    "dataloader_drop_last": "batches differ in their numbers of rows, so none is incomplete",
    "include_num_input_tokens_seen": "the command prints how many tokens it trains on",
    **dict.fromkeys(["bf16_full_eval", "fp16_full_eval"], "the model is scored in the precision of its training"),
    **dict.fromkeys(["dataloader_in_order", "accelerator_config"], "all devices must take the same batches"),
    **dict.fromkeys(["use_liger_kernel", "liger_kernel_config"], "Liger has no kernels for these encoders"),
    **dict.fromkeys(["fsdp", "fsdp_config", "deepspeed", "parallelism_config"], _SHARDING),
}
# These never reach Trainer. The command acts on some of them itself, and docs/training.md says what each means here.
OURS = {
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better", "disable_tqdm"),
    *("push_to_hub", "hub_model_id", "hub_token", "hub_private_repo", "hub_revision"),
    *("hub_strategy", "hub_always_push", "do_train", "do_eval", "do_predict", "local_rank"),
    *("per_device_eval_batch_size", "eval_accumulation_steps", "eval_do_concat_batches", "eval_use_gather_object"),
    *("prediction_loss_only", "include_for_metrics", "batch_eval_metrics"),
    *("remove_unused_columns", "label_names", "length_column_name"),
}
# Fields that start so decide only how a batch is computed, or what is logged and saved on the way.
_HARMLESS = (
    *("bf16", "fp16", "tf32", "use_cpu", "use_cache", "full_determinism", "torch_", "ddp_", "dataloader_"),
    *("activation_checkpointing", "gradient_checkpointing", "save_", "ignore_data_skip", "restore_callback_states"),
    *("log_", "logging_", "report_to", "run_name", "project", "trackio_", "debug", "skip_memory_metrics"),
)
_EXPONENTIAL = re.compile(r"[-+]?\d+(\.\d*)?e[-+]?\d+", re.IGNORECASE)
_POSITIVE = ("per_device_train_batch_size", "gradient_accumulation_steps", "num_train_epochs")
_CHOICES = {
    "metric_for_best_model": (*SCORES, *(f"eval_{name}" for name in SCORES)),
    "train_sampling_strategy": ("random", "sequential"),
    "hub_strategy": ("end", "every_save"),
}


def read_config(path: str | None) -> dict[str, Any]:
    """Return the fields of TrainingArguments in a JSON or a YAML file."""
    if path is None:
        return {}
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        config = json.loads(text) if path.lower().endswith(".json") else yaml.safe_load(text) or {}
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} can't be read as JSON or YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must map fields of TrainingArguments to their values.")
    known, given = {each.name: each for each in fields(TrainingArguments)}, {}
    for name, value in config.items():
        if name not in known:
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(name), sorted(known), 1))
            raise InputError(f"{path}: {name!r} is not a field of TrainingArguments.{hint}")
        if name in REFUSED:
            if not _is_default(value, known[name].default, name):
                raise InputError(f"{path}: {name!r} is not supported: {REFUSED[name]}.")
        elif value is not None:
            require_choice(f"In {path}, {name}", value, _CHOICES.get(name, (value,)))
            given[name] = _typed(f"In {path}, {name}", value, str(known[name].type))
    if not_positive := [name for name in _POSITIVE if given.get(name, 1) <= 0]:
        raise InputError(f"In {path}, {not_positive[0]} must be greater than 0.")
    is_accuracy = deciding_score(given).endswith("accuracy")
    if given.get("greater_is_better", is_accuracy) != is_accuracy:
        raise InputError(f"{path}: this greater_is_better would keep the model with the worst {deciding_score(given)}.")
    return given


def shapes_the_weights(name: str) -> bool:
    """Say whether a field can change which weights a run ends with. A stopped run resumes whatever the others are."""
    is_harmless = name in OURS or name.startswith(_HARMLESS)
    return not is_harmless or name in ("load_best_model_at_end", "metric_for_best_model")


def deciding_score(config: dict[str, Any]) -> str:
    """Return the name of the score by which the best model is chosen."""
    return config.get("metric_for_best_model", "loss").removeprefix("eval_")


def _is_default(value: Any, default: Any, name: str) -> bool:
    """A dump of TrainingArguments has the defaults as `__post_init__` has filled them in. YAML reads `no` as false."""
    filled_in = {"output_dir": "trainer_output", "accelerator_config": AcceleratorConfig().to_dict()}
    if isinstance(value, dict) and name == "accelerator_config":
        return value.items() <= filled_in[name].items()
    return value in (None, default, filled_in.get(name)) or (not value and default in (None, False, "no"))


def _typed(where: str, value: Any, annotation: str) -> Any:
    """Return a value as its field takes it. YAML reads 1e3 as text, and `no` as false."""
    if value is False and "Strategy" in annotation:
        return "no"
    if isinstance(value, dict) and "dict" in annotation:
        return {key: float(each) if _EXPONENTIAL.fullmatch(str(each)) else each for key, each in value.items()}
    kinds = set(re.findall(r"\w+", annotation)) - {"class", "None"}
    if kinds == {"bool"} and not isinstance(value, bool):
        raise InputError(f"{where} must be true or false, not {value!r}.")
    if not kinds <= {"int", "float"}:
        return value
    with suppress(ValueError, TypeError, OverflowError):
        if (number := float(value)) == int(number):
            return int(number)
        if "float" in kinds:
            return number
    raise InputError(f"{where} must be a {'' if 'float' in kinds else 'whole '}number, not {value!r}.")
