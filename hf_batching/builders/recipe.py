"""A recipe holds the objective, its settings and the tokenizer. Every route runs it, and keys its cache on it."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
import pyarrow as pa

from hf_batching.core.ragged import Ragged, from_arrow
from hf_batching.corpus import limits
from hf_batching.corpus.chunks import Chunks, Kind
from hf_batching.errors import InputError
from hf_batching.kernels.jit import random_state
from hf_batching.objectives.objective import Objective, RowPlan, Stats
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import Tokens
from hf_batching.store.metadata import Metadata
from hf_batching.store.tokenizer_cache import cache_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.tokenization.sentence_splitting import base_language, merged
from hf_batching.tokenization.token_flags import SPECIAL

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

T = TypeVar("T")

ALGORITHM = 3  # It is in every cache key. Raise it when the same ids would give other rows.


@dataclass(frozen=True, eq=False)
class Recipe:
    objective: Objective
    bulk_tokenizer: BulkTokenizer
    template: Template
    language: str
    tokenizer: dict[str, Any]  # This is what the metadata says of it.

    @classmethod
    def of(
        cls, objective: Objective, tokenizer: "PreTrainedTokenizerBase", language: str, given_as: object = None
    ) -> Self:
        """`given_as` is what the tokenizer was loaded from, if we loaded it."""
        language = base_language(language)
        template, bulk_tokenizer = objective.template(tokenizer), BulkTokenizer.of(tokenizer)
        if objective.block_size > tokenizer.model_max_length:
            warnings.warn(
                f"block_size={objective.block_size} is over the {tokenizer.model_max_length} tokens that this "
                "tokenizer's model takes.",
                stacklevel=3,
            )
        # An object's `name_or_path` stays when it is retrained, and a folder's path is nobody else's business.
        name = given_as if isinstance(given_as, str) and not os.path.exists(given_as) else None
        described = cache_tokenizer(tokenizer, bulk_tokenizer.identity, bulk_tokenizer.key, name)
        return cls(objective, bulk_tokenizer, template, language, described)

    @cached_property
    def key(self) -> str:
        """Hash the recipe, with the tokenizer's content and not its name."""
        sizes = limits.POOL_BYTES, limits.CHUNK_BYTES
        content = self.objective, self.bulk_tokenizer.key, self.template, self.language, sizes, ALGORITHM
        return hashlib.sha256(repr(content).encode()).hexdigest()[:32]

    @property
    def schema(self) -> pa.Schema:
        return self.objective.schema(self.template)

    def metadata(self, stats: Stats, **reading: Any) -> Metadata:
        reading = {name: value for name, value in reading.items() if value is not None}
        settings = {**reading, **self.objective.settings, "language": self.language, "algorithm": ALGORITHM}
        return Metadata(settings, self.tokenizer, stats)

    def build(self, pool: Chunks, index: int, stats: Stats, passes: range | None = None) -> Iterator[pa.Table]:
        """Yield the rows of each pass over pool number `index`, and count the pool and its rows into `stats`."""
        objective, tokens = self.objective, self._tokenize(pool)
        stats.update(objective.count_corpus(tokens))
        for number in passes or range(objective.passes or 1):
            plan = objective.plan(tokens, self.template, random_state(objective.seed, index, number))
            rows = self._rows(plan, tokens, index)
            stats.update(objective.count_plan(plan))
            stats.update(objective.count_rows(rows))
            yield rows

    def _rows(self, plan: RowPlan, tokens: Tokens, index: int) -> pa.Table:
        """Fill the rows of pool number `index`. builders/numbered.py adds a column here."""
        return self.objective.rows(plan, self.template)

    def _tokenize(self, pool: Chunks) -> Tokens:
        needs_sentences = self.objective.needs_sentences
        if pool.is_text:
            by_chunk = self.bulk_tokenizer.tokenize(pool, self.language if needs_sentences else None)
        else:
            by_chunk = self._checked(from_arrow(pool.content.combine_chunks()), pool.kind)
        # These are the chunks' offsets among the sentences [chunks + 1], and the sentences' among the ids.
        first_sentences, sentences = by_chunk.offsets
        first_chunks = np.concatenate([[0], np.flatnonzero(pool.opens[1:]) + 1, [len(pool)]])
        documents = sentences[first_sentences[first_chunks]]
        ids, flags, continued = by_chunk.values, self.bulk_tokenizer.flags, not pool.opens[0]
        if needs_sentences or pool.kind in (Kind.SENTENCES, Kind.IDS, Kind.SENTENCE_IDS):
            return Tokens(ids, merged(sentences), documents, flags, continued)
        return Tokens(ids, merged(documents), documents, flags, continued, self.bulk_tokenizer.end_flags)

    def _checked(self, chunks: Ragged, kind: Kind) -> Ragged:
        ids, size = chunks.values, len(self.bulk_tokenizer.flags)
        if chunks.missing is not None:
            raise InputError("Column 'input_ids' holds a null in place of an id.")
        if (outside := (ids < 0) | (ids >= size)).any():
            raise InputError(
                f"Column 'input_ids' holds the id {ids[outside.argmax()]}, but the tokenizer has {size:,} "
                "tokens. Were the documents tokenized by another one?"
            )
        # Such a token could become a half of its own. In our own ids it is a marker that the text spells, as [DRUG] is.
        is_refused = (self.bulk_tokenizer.flags & SPECIAL > 0) & (kind is Kind.IDS)
        is_refused[self.template.specials] = True
        if (refused := is_refused.take(ids)).any():
            raise InputError(
                f"Column 'input_ids' holds the special token {ids[refused.argmax()]}, and a sentence may hold none "
                "but the unknown one. Check that the ids are this tokenizer's. If they are, remove that token, "
                "tokenize with add_special_tokens=False, or use tokenize_documents."
            )
        return Ragged(ids.astype(np.int32, copy=False), chunks.offsets)


def made_from(settings: Mapping[str, Any], kind: Callable[..., T]) -> T:
    """Make the dataclass `kind`, such as a reader or an objective, from those of the settings that are its fields."""
    return kind(**{each.name: settings[each.name] for each in fields(cast(Any, kind)) if each.name in settings})
