"""LabelField: one label a row."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from hf_batching.core.errors import InputError, RowError
from hf_batching.core.ragged import plain
from hf_batching.fields.values import by_count, numbered

_INTEGER = re.compile(r"\s*[-+]?\d+\s*")
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.eE+-]*\s*")


@dataclass(eq=False, kw_only=True)
class LabelField:
    """A target. Strings are numbered by `vocab`, commonest first or, if all spell integers, in numeric order.
    Numbers, or lists of them, pass through.

    >>> LabelField().build_vocab(["no", "yes", "yes"])(["yes", "no"]), LabelField()([0.5, 1])
    (tensor([0, 1]), tensor([0.5000, 1.0000]))
    """

    dtype: torch.dtype | None = None
    is_target: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype | None):
            raise InputError(f"dtype must be one of torch's, such as torch.float32, not {self.dtype!r}.")
        self.vocab: dict[str, int] = {}

    def build_vocab(self, values: Iterable[Any]) -> Self:
        counts = Counter[str]()
        for row, value in numbered(values):
            if isinstance(value, Mapping):
                raise RowError(row, "build_vocab takes one column's values, such as dataset['label'], not whole rows")
            if isinstance(value, str):
                counts[str(value)] += 1
        labels = by_count(counts)
        if all(map(_INTEGER.fullmatch, labels)):
            labels.sort(key=int)
        self.vocab = {label: index for index, label in enumerate(labels)}
        return self

    def __call__(self, values: Sequence[Any]) -> torch.Tensor:
        labels = [self._number(row, plain(value)) for row, value in numbered(values)]
        sizes = [len(label) if isinstance(label, list | tuple) else None for label in labels]
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                raise RowError(row, f"{labels[row]!r:.80} is not of the shape of the other labels")
        tensor = torch.tensor(labels, dtype=self.dtype)
        return tensor.long() if self.dtype is None and tensor.dtype == torch.bool else tensor

    def _number(self, row: int, value: Any) -> Any:
        if isinstance(value, str):
            if self.dtype is not None and self.dtype.is_floating_point and _NUMBER.fullmatch(value):
                raise RowError(row, f"the score {value!r} is a string, and would be numbered as a class. Convert it")
            if value not in self.vocab:
                cause = "was not among those given to" if self.vocab else "needs a vocabulary: call"
                raise RowError(row, f"the label {value!r} {cause} build_vocab")
            return self.vocab[value]
        whole = self.dtype is not None and not self.dtype.is_floating_point
        for number in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(number, int | float) or (whole and number % 1 != 0):
                kind = f" of type {self.dtype}" if whole else ""
                raise RowError(row, f"{value!r:.80} is not a label{kind}")
        return value
