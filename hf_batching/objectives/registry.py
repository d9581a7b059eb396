"""This module lists every objective, so that stored rows can be told by their columns."""

from collections.abc import Collection

from hf_batching.errors import InputError
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.objective import Objective
from hf_batching.objectives.pairs import NextSentence, SentenceOrder

OBJECTIVES: tuple[type[Objective], ...] = (NextSentence, SentenceOrder, Blocks)  # One with no label goes last.


def objective_of(columns: Collection[str]) -> type[Objective]:
    if {"input_ids", "length"} <= set(columns):
        for objective in OBJECTIVES:
            if objective.label is None or objective.label in columns:
                return objective
    raise InputError(f"Rows have input_ids and length, but the columns are {list(columns)}.")
