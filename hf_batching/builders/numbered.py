"""This module builds rows that say which document they come from, so that scores can be summed by document."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_batching.builders.mapped import build_dataset
from hf_batching.builders.recipe import Recipe
from hf_batching.corpus.chunks import pools
from hf_batching.corpus.source import Source
from hf_batching.objectives.objective import Objective, RowPlan
from hf_batching.objectives.tokens import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

DOCUMENT = "document"


def build_numbered(
    documents: Dataset, objective: Objective, tokenizer: "PreTrainedTokenizerBase", language: str = "en"
) -> Dataset:
    """Return the usual rows, with a column for the number of the document in which each one's first text lies."""
    assert objective.break_mode == "doc", "Other rows run across documents."
    recipe = _Numbering.of(objective, tokenizer, language)
    source, firsts, opened = Source.of(documents, "text", recipe.bulk_tokenizer.identity), [], 0
    for pool in pools(source):
        firsts.append(opened if pool.opens[0] else opened - 1)
        opened += int(pool.opens.sum())
    return build_dataset(source, replace(recipe, first_documents=tuple(firsts)), None)


@dataclass(frozen=True, eq=False)
class _Numbering(Recipe):
    first_documents: tuple[int, ...] = ()  # Each pool starts in the document that has this number.

    @cached_property
    def key(self) -> str:
        return f"{super().key} {DOCUMENT}"

    @property
    def schema(self) -> pa.Schema:
        return super().schema.append(pa.field(DOCUMENT, pa.int64()))

    def _rows(self, plan: RowPlan, tokens: Tokens, index: int) -> pa.Table:
        within_pool = tokens.documents.searchsorted(plan.bounds[:, 0], side="right") - 1
        numbers = pa.array(self.first_documents[index] + within_pool.astype(np.int64))
        return super()._rows(plan, tokens, index).append_column(DOCUMENT, numbers)
