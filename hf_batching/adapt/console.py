"""This module keeps the libraries' output from breaking into the commands' own."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import datasets
import transformers

Show = Callable[[list[list[str]]], None]  # It prints rows of cells.

# Trainer reports tied weights as missing from its checkpoints, takes two checkpoints within a second for a sign of a
# bad clock, and compares intervals that a resumed run may change. The commands deal with the load report themselves.
_NO_NEWS = (
    *("There were missing keys in the checkpoint", "mtime may not", "checkpoint seem corrupted"),
    *("do not match the ones in the `trainer_state.json`", "LOAD REPORT"),
)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return not any(words in record.getMessage() for words in _NO_NEWS)

    with ExitStack() as stack:
        for library in (datasets.utils.logging, transformers.utils.logging):
            if library.is_progress_bar_enabled():
                library.disable_progress_bar()
                stack.callback(library.enable_progress_bar)
        for name in ("trainer", "trainer_utils", "modeling_utils"):
            logger = logging.getLogger(f"transformers.{name}")
            logger.addFilter(is_news)
            stack.callback(logger.removeFilter, is_news)
        yield
