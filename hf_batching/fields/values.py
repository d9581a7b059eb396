"""This module reads a column's values as tokens and orders a vocabulary, for every kind of field."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from hf_batching.core.ragged import plain
from hf_batching.errors import InputError, RowError

_ROWS_AT_A_TIME = 10_000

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


def all_numbered(columns: tuple[Iterable[Any], ...]) -> Iterator[tuple[int, Any]]:
    """Yield the values of the columns that `build_vocab` was given, each with its row."""
    if not columns or not all(map(_is_column, columns)):
        raise InputError("build_vocab takes one or more columns, such as dataset['text']. Give its options by name.")
    return chain.from_iterable(numbered(_in_slices(column)) for column in columns)


def _is_column(column: Any) -> bool:
    """Return whether iterating gives values. A DataFrame would give its columns' names."""
    return (isinstance(column, Iterable) or hasattr(column, "__getitem__")) and not hasattr(column, "columns")


def _in_slices(column: Any) -> Iterable[Any]:
    """A Dataset's lazy column gives its values ten times as fast in slices."""
    if type(column).__name__ != "Column":
        return column
    return chain.from_iterable(column[at : at + _ROWS_AT_A_TIME] for at in range(0, len(column), _ROWS_AT_A_TIME))


def by_count(counts: Counter[str]) -> list[str]:
    """Order tokens by falling count, with ties in sorted order, as torchtext numbered them."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
