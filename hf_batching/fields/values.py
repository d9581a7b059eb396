"""This module reads a column's values as tokens and orders a vocabulary, for every kind of field."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from hf_batching.core.ragged import plain
from hf_batching.errors import InputError, RowError

Text = str | Sequence[str]  # A row's text is a string, or its tokens.
Numbers = torch.Tensor | np.ndarray | Sequence[Any]  # A sequence holds numbers, or lists of them.

_ROWS = 10_000  # A slice has this many.

# `str.split` also splits at a no-break space, which would shift the tags after it.
split_at_spaces: Callable[[str], list[str]] = re.compile(r"[^ \t\r\n]+").findall


def as_list(row: int, value: Any, split: Callable[[str], Any], kinds: Any = str) -> list[Any]:
    """Split a string, or take a list, tuple or array of `kinds` as it is."""
    if isinstance(value, str):
        return list(split(value))
    members = plain(value)
    if not isinstance(members, list | tuple) or not all(isinstance(member, kinds) for member in members):
        raise RowError(row, f"expected a string or a list of strings, not {members!r:.80}")
    return list(members)


def numbered(values: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    if isinstance(values, str):
        raise InputError(f"A field takes a column's values, one for each row, not one string: {values!r:.40}.")
    return enumerate(values)


def in_slices(columns: tuple[Iterable[Any], ...]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the values of the columns that `build_vocab` was given in lists, each with the number of its first row."""
    if not columns or not all(map(_is_column, columns)):
        raise InputError(
            "build_vocab takes one or more columns, such as dataset['text'], and not one string. "
            "Give its options by name."
        )
    for column in columns:
        first, values = 0, iter(column)
        is_lazy = type(column).__name__ == "Column"  # A Dataset's column gives its values ten times as fast in slices.
        while own := list(cast(list[Any], column)[first : first + _ROWS] if is_lazy else islice(values, _ROWS)):
            yield first, own
            first += _ROWS


def _is_column(column: object) -> bool:
    """Return whether iterating gives values. A DataFrame would give its columns' names."""
    is_iterable = isinstance(column, Iterable) or hasattr(column, "__getitem__")
    return is_iterable and not isinstance(column, str) and not hasattr(column, "columns")


def by_count(counts: Counter[str]) -> list[str]:
    """Order tokens by falling count, with ties in sorted order, as torchtext numbered them."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
