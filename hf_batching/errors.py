"""This module holds the errors for input that a user can fix, and the checks that several jobs use."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """The data or the settings are bad. The command prints the message without a traceback."""


class NoBetterModel(InputError):
    """Training has ended with no better model than it was given. The command has an exit code for this alone."""


def require_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def require_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module.partition('.')[0]}. In the clone, run: pip install '.[{extra}]'"
        ) from None


@contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """Raise OSError for a failed save. On a full disk, torch, safetensors and tokenizers each raise another kind."""
    try:
        yield
    except Exception as error:
        raise OSError(
            f"Can't save to {folder}: {error}. If the disk is full, free some space and try again."
        ) from error


def printable(value: object) -> str:
    """Return `value` as text for a terminal, with control codes spelled out."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in str(value))


class RowError(InputError):
    """One value in a list is bad. A collator that catches this adds the column and the dataset's row."""

    def __init__(self, row: int, problem: str = "") -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"Row {self.row}: {self.problem}." if self.problem else str(self.row)  # torch re-raises with one text.
