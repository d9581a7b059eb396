"""This module holds and checks what the user asked of `hf-batching train`. None leaves a choice to us."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from transformers import TrainingArguments

from hf_batching.corpus.readers.plain_text import KEYWORDS
from hf_batching.corpus.readers.reader import Reader
from hf_batching.errors import InputError, require_choice, require_integer
from hf_batching.holdout.draw import require_share
from hf_batching.training.masked_lm_trainer import SCORES

OBJECTIVES = ("blocks", "nsp", "sop")

_OURS = {
    "output_dir": "--out names the folder",
    "resume_from_checkpoint": "the same command resumes by itself",
    "save_only_model": "a stopped run needs the optimizer's state to go on",
}


@dataclass(frozen=True)
class Options:
    sources: list[str]
    model: str
    out: str
    steps: int | None = None
    epochs: float | None = None
    learning_rate: float | None = None
    budget: int | None = None
    block_size: int | None = None
    hold_out: float | None = None
    validation: list[str] | None = None
    group_column: str | None = None
    objective: str | None = None
    mask: str | None = None
    span_length: float | None = None
    from_scratch: bool = False
    new_head: bool = False
    vocab_size: int | None = None
    language: str = "en"
    reader: Reader = field(default_factory=Reader)
    config: dict[str, Any] = field(default_factory=dict)  # It has fields of TrainingArguments.
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name in ("steps", "budget", "block_size", "vocab_size"):
            if getattr(self, name) is not None:
                require_integer(flag(name), getattr(self, name), 1)
        for name in ("epochs", "learning_rate"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < float("inf"):
                raise InputError(f"{flag(name)} must be over 0, not {getattr(self, name)}.")
        if self.steps is not None and self.epochs is not None:
            raise InputError("Give --steps or --epochs, and not both.")
        if self.vocab_size is not None and not self.from_scratch:
            raise InputError(
                "A new tokenizer's ids mean nothing to a trained model, so --vocab-size needs --from-scratch."
            )
        if self.objective is not None:
            require_choice("--objective", self.objective, OBJECTIVES)
        if self.hold_out is not None:
            require_share(self.hold_out)
        if self.validation and (self.hold_out or self.group_column):
            raise InputError("With --validation nothing is held out, so it takes no --hold-out or --group-column.")
        if self.group_column and self.reader.boundary not in KEYWORDS:
            raise InputError("--group-column needs one document a row, and this --boundary joins rows.")
        if "://" in self.out:
            raise InputError("--out must be a local folder. Upload it afterwards.")
        self.rates()

    def rates(self) -> tuple[float, float] | None:
        """Return the rates of masking at the first step and at the last."""
        if self.mask is None:
            return None
        try:
            rates = list(map(float, self.mask.split(":")))
        except ValueError:
            rates = []
        if len(rates) not in (1, 2) or not all(0 < rate <= 1 for rate in rates):
            raise InputError(
                f"--mask is a rate such as 0.15, or a first and a last such as 0.4:0.15, not {self.mask!r}."
            )
        return rates[0], rates[-1]

    @property
    def hub_name(self) -> str | None:
        """Return the model's name, unless it is a path of this machine."""
        return None if os.path.exists(self.model) else self.model

    @property
    def trainer_config(self) -> dict[str, Any]:
        """Return the config less the Hub's settings. Trainer would store and upload them, the token included."""
        return {name: value for name, value in self.config.items() if not name.startswith(("hub_", "push_to_hub"))}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
    known = {each.name: str(each.type) for each in fields(TrainingArguments)}
    for name, value in config.items():
        if name in _OURS and value:
            raise InputError(f"{path}: {name!r} is not taken: {_OURS[name]}.")
        if name not in known:
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(name), sorted(known), 1))
            raise InputError(f"{path}: {name!r} is no field of TrainingArguments.{hint}")
    if (metric := config.get("metric_for_best_model")) is not None:
        require_choice(f"In {path}, metric_for_best_model", str(metric).removeprefix("eval_"), SCORES)
    given = {name: value for name, value in config.items() if name not in _OURS and value is not None}
    return {name: _typed(f"In {path}, {name}", value, known[name]) for name, value in given.items()}


def _typed(where: str, value: Any, annotation: str) -> Any:
    """Return a value as its field takes it. YAML reads 1e3 as text, and `no` as false."""
    if value is False and "Strategy" in annotation:
        return "no"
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
