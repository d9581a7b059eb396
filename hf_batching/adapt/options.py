"""This module holds and checks what the user asked of `hf-batching train`. None leaves a choice to us."""

import os
from dataclasses import dataclass, field
from typing import Any

from hf_batching.corpus.readers.reader import Reader
from hf_batching.errors import InputError, require_choice, require_integer
from hf_batching.holdout.draw import require_share

OBJECTIVES = ("blocks", "nsp", "sop")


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
                raise InputError(f"{flag(name)} must be greater than 0, not {getattr(self, name)}.")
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
        if self.group_column and self.reader.splitter.pattern is not None:
            raise InputError("--group-column needs one document per row, and this --boundary joins rows.")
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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
