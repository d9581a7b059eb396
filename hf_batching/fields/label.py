"""This module defines LabelField, which gives each row one label."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import plain
from hf_batching.errors import InputError, RowError
from hf_batching.fields.tags import in_order
from hf_batching.fields.values import Numbers, by_count, in_slices, numbered

if TYPE_CHECKING:
    from datasets import ClassLabel

Label = str | float | Sequence[str] | Sequence[float]

_INTEGER = re.compile(r"\s*[-+]?\d+\s*")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(eq=False, kw_only=True)
class LabelField:
    """A LabelField is a target of classes or scores.

    Classes are numbered by `vocab`: commonest first or, if all are integers, in numeric order. A list of classes gives
    a row of zeros and ones. Other numbers, or lists of them, pass through.

    Args:
        dtype: The result's dtype. By default it is int64 for classes and integers, and float32 otherwise.

    >>> LabelField().build_vocab(["no", "yes", "yes"])(["yes", "no"]), LabelField()([0.5, 1])
    (tensor([0, 1]), tensor([0.5000, 1.0000]))
    """

    dtype: torch.dtype | None = None
    is_target: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype | None):
            raise InputError(f"dtype must be one of torch's, such as torch.float32, not {self.dtype!r}.")
        self.vocab: dict[str, int] = {}
        self.takes_ids = False  # If the classes came with their ids, an integer is always an id.
        self.needs_names = False  # They came as a model's mapping, which says nothing of the ids in a dataset's rows.
        self.has_fractions = False  # `build_vocab` has met one, so a batch is of floats even if its scores are whole.

    def build_vocab(self, *columns: "Iterable[Label] | ClassLabel") -> Self:
        """Count the classes, and number them in `vocab`. Floats are regression targets, and so are any numbers
        with a float dtype.

        Args:
            *columns: One or more columns of labels. A ClassLabel, a column of one, a `label2id` or an `id2label` keeps
                its own ids.

        Returns:
            This field.
        """
        given = [names for names in map(_given_names, columns) if names is not None]
        self.takes_ids, self.has_fractions = bool(given), False
        self.needs_names = any(isinstance(column, Mapping) for column in columns)
        if given:
            if given != given[:1] * len(columns):
                raise InputError("Where one column's classes have ids, as in a ClassLabel, all must have the same.")
            self.vocab = {str(name): index for index, name in enumerate(given[0])}
            return self
        counts, integers = Counter[str](), Counter[str]()
        for row, value, count in _distinct(columns):
            if isinstance(value, str):
                if self.dtype is None and _NUMBER.fullmatch(value) and not _INTEGER.fullmatch(value):
                    raise RowError(
                        row, f"the score {value!r} is a string. Convert it or, if it is a class, give dtype=torch.long"
                    )
                counts[str(value)] += count
            elif isinstance(value := plain(value), Mapping):
                raise RowError(row, "build_vocab takes one column's values, such as dataset['label'], not whole rows")
            elif isinstance(value, list | tuple):
                counts.update(name for name in value if isinstance(name, str))
            elif isinstance(value, int | float) and value % 1 == 0 and value != IGNORED:
                integers[str(int(value))] += count
            self.has_fractions |= float in map(type, value if isinstance(value, list | tuple) else [value])
        are_scores = self.has_fractions if self.dtype is None else self._is_float
        if not are_scores and all(map(_INTEGER.fullmatch, counts)):
            counts += integers
        labels = by_count(counts)
        if all(map(_INTEGER.fullmatch, labels)):
            labels.sort(key=int)
        else:  # Beside "other", the integer 1 could be the class "1" or an id.
            self.needs_names = any(map(_INTEGER.fullmatch, labels))
        self.vocab = {label: index for index, label in enumerate(labels)}
        return self

    @property
    def _is_float(self) -> bool:
        return self.dtype is not None and self.dtype.is_floating_point

    @property
    def numbers_integers(self) -> bool:
        """Return whether the classes are integers. Then an integer is a class, and otherwise it is an id already."""
        if self.takes_ids or self._is_float or not all(map(_INTEGER.fullmatch, self.vocab)):
            return False
        return 0 < len(set(map(int, self.vocab))) == len(self.vocab)  # "01" and "1" are two names.

    def __call__(self, values: Sequence[Label]) -> torch.Tensor:
        """Turn labels into a tensor.

        Args:
            values: For each row, a class, a list of classes, a number or a list of numbers.

        Returns:
            A tensor of shape [rows], or for lists [rows, classes] or [rows, numbers].
        """
        integers = {int(label): index for label, index in self.vocab.items()} if self.numbers_integers else None
        labels = [self._number(row, plain(value), integers) for row, value in numbered(values)]
        sizes = [len(label) if isinstance(label, list | tuple) else None for label in labels]
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                raise RowError(row, f"{labels[row]!r:.80} is not of the shape of the other labels")
        tensor = torch.tensor(
            labels, dtype=self.dtype or (torch.float32 if self.has_fractions and not self.vocab else None)
        )
        return tensor.long() if self.dtype is None and tensor.dtype == torch.bool else tensor

    def decode(self, ids: Numbers) -> list[Any]:
        """Turn ids back into classes.

        Args:
            ids: One id for each row, of shape [rows] or [rows, 1], or zeros and ones of shape [rows, classes], as a
                tensor, an array or lists.

        Returns:
            A class for each row, or a list of classes. Classes that spell integers come back as integers, and -100 as
            None. A field with no classes returns the numbers as they are.

        >>> field = LabelField().build_vocab(["no", "yes", "yes"])
        >>> field.decode([1, 0]), field.decode([[1, 1], [0, 0]])
        (['no', 'yes'], [['yes', 'no'], []])
        """
        kind = int if self.numbers_integers else str
        classes = {index: kind(name) for name, index in self.vocab.items()}
        kinds = (int, float, bool) if len(classes) <= 2 else (int, float)  # Only two classes can be told by a bool.
        if not isinstance(rows := plain(ids), Sequence):
            raise InputError(f"decode takes one id for each row, not {rows!r:.60}. For one row, pass [id].")
        decoded: list[Any] = list(map(plain, rows))
        for row, value in enumerate(decoded if classes else ()):
            if isinstance(value, list) and len(value) == 1 < len(classes):  # A binary head has this shape.
                [value] = value
            if isinstance(value, list) and len(value) == len(classes) and all(each in (0, 1) for each in value):
                decoded[row] = [classes[index] for index, is_present in enumerate(value) if is_present]
            elif value == IGNORED or (type(value) in kinds and value in classes):
                decoded[row] = classes.get(value)
            else:
                raise RowError(
                    row,
                    f"{value!r:.60} is neither an id of the {len(classes)} classes nor a zero or one for each. For "
                    "logits of shape [rows, classes], pass logits.argmax(-1), or logits > 0 for several classes",
                )
        return decoded

    def _id(self, row: int, label: Any, ids: Mapping[Any, int]) -> int:
        if label not in ids:
            cause = "was not among those given to" if self.vocab else "needs a vocabulary: call"
            raise RowError(row, f"the label {label!r} {cause} build_vocab")
        return ids[label]

    def _number(self, row: int, value: Any, integers: dict[int, int] | None) -> Any:
        if isinstance(value, str):
            if self._is_float and _NUMBER.fullmatch(value):
                raise RowError(row, f"the score {value!r} is a string, and would be numbered as a class. Convert it")
            return self._id(row, value, self.vocab)
        if integers is not None and isinstance(value, int | float) and value != IGNORED:  # pandas makes 2.0 of 2.
            return self._id(row, value, integers)
        if isinstance(value, int) and value >= len(self.vocab) > 0:
            raise RowError(row, f"the id {value} is not among those of the {len(self.vocab)} classes")
        if self.takes_ids and isinstance(value, list | tuple):
            names = dict(enumerate(self.vocab))
            value = [names.get(each, str(each)) if isinstance(each, int) else each for each in value]
        if isinstance(value, list | tuple) and (value or self.vocab) and all(isinstance(name, str) for name in value):
            present = {self._id(row, name, self.vocab) for name in value}
            return [float(index in present) for index in range(max(self.vocab.values()) + 1)]
        whole = self.dtype is not None and not self.dtype.is_floating_point
        for number in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(number, int | float) or (whole and number % 1 != 0):
                kind = f" of type {self.dtype}" if whole else ""
                raise RowError(row, f"{value!r:.80} is not a label{kind}")
        return value


def _distinct(columns: tuple[Iterable[Any], ...]) -> Iterator[tuple[int, Any, int]]:
    """Yield the values, each with its first row and its count. Only strings and integers are counted together."""
    for first, values in in_slices(columns):
        if set(map(type, values)) in ({str}, {int}):
            row = 0
            for value, count in Counter(values).items():
                row = values.index(value, row)
                yield first + row, value, count
        else:
            yield from ((row, value, 1) for row, value in enumerate(values, first))


def _given_names(column: Any) -> list[Any] | None:
    """Return the classes in the order of their ids, where those are settled."""
    feature = getattr(column, "features", column)
    is_class_label = hasattr(getattr(feature, "feature", feature), "int2str")
    return in_order(feature) if is_class_label or isinstance(column, Mapping) else None
