"""Pairer: a pool of parts in, a table of pairs out. Every route runs this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.errors import InputError
from hf_batching.core.jit import Ints, Longs, Longs2, kernel, random_state
from hf_batching.core.pieces import UNKNOWN
from hf_batching.core.ragged import Ragged, from_arrow, offsets_of, to_arrow
from hf_batching.corpus.encoder import Encoder
from hf_batching.pairs.figures import SHORT_SENTENCE, Figures
from hf_batching.pairs.plan import Tokens, plan_pairs
from hf_batching.pairs.settings import LABEL_COLUMNS, Settings, Template

ALGORITHM = 1  # Part of every cache key: raise it when the same input would give other rows.


@dataclass(frozen=True, eq=False)
class Pairer:
    encoder: Encoder
    template: Template
    settings: Settings
    algorithm: int

    @classmethod
    def of(cls, tokenizer: Any, settings: Settings) -> "Pairer":
        template = Template.of(tokenizer)
        template.room(settings.block_size)
        return cls(Encoder.of(tokenizer), template, settings, ALGORITHM)

    @property
    def schema(self) -> pa.Schema:
        types = {} if self.template.types is None else {"token_type_ids": pa.list_(pa.int8())}
        label = LABEL_COLUMNS[self.settings.objective]
        return pa.schema({"input_ids": pa.list_(pa.int32()), **types, label: pa.int64(), "length": pa.int32()})

    def passes(self, pool: pa.Table, index: int) -> Iterator[tuple[pa.Table, Figures]]:
        """The pairs of each pass over pool number `index`. The corpus is counted with the first."""
        tokens, figures = self.tokenize(pool)
        assert self.settings.passes is not None
        for number in range(self.settings.passes):
            pairs = self.pair(tokens, index, number)
            yield pairs, figures + count_pairs(pairs)
            figures = Figures()

    def tokenize(self, pool: pa.Table) -> tuple[Tokens, Figures]:
        if pool.column_names[0] == "input_ids":
            parts = self._checked(from_arrow(pool.column(0).combine_chunks()))
        else:
            parts = self.encoder.encode(pool, self.settings.language)
        opens = pool["opens"].to_numpy()
        firsts = parts.offsets[0][np.concatenate([[0], np.flatnonzero(opens[1:]) + 1, [len(opens)]])]
        documents = parts.offsets[1][firsts]
        sentences = parts.offsets[1][np.append(True, np.diff(parts.offsets[1]) > 0)]
        # A document that goes on from the pool before was counted there.
        sizes, counts = (np.diff(bounds)[0 if opens[0] else 1 :] for bounds in (documents, firsts))
        whole = self.settings.break_mode == "doc"
        lone = int((np.diff(documents) == 1).sum()) if whole else 0
        figures = Figures(
            documents=int((sizes > whole).sum()),
            sentences=len(sentences) - 1 - lone,
            tokens=len(parts.values) - lone,
            unknown_tokens=int(np.count_nonzero(self._flags[parts.values] & UNKNOWN)),
            empty_documents=int((sizes == 0).sum()),
            one_token_documents=lone,
            one_sentence_documents=int(((counts == 1) & (sizes > 1) & (sizes < SHORT_SENTENCE)).sum()),
        )
        return Tokens(parts.values, sentences, documents), figures

    def pair(self, tokens: Tokens, index: int, number: int) -> pa.Table:
        """The shuffled pairs of pass `number` over pool number `index`."""
        template, settings = self.template, self.settings
        state = random_state(settings.seed, index, number)
        halves, labels = plan_pairs(tokens, self._flags, settings, template.room(settings.block_size), state)
        lengths = halves[:, 1] - halves[:, 0] + halves[:, 3] - halves[:, 2] + len(template.special)
        offsets = offsets_of(lengths)
        special = np.array(template.special, np.int64)
        kinds = np.array(template.types or [0] * (len(special) + 2), np.int64)
        ids, types = _gather(tokens.ids, halves, special, kinds, template.a, template.b, int(offsets[-1]))
        typed = [] if template.types is None else [to_arrow(types, offsets)]
        return pa.table([to_arrow(ids, offsets), *typed, labels, lengths.astype(np.int32)], schema=self.schema)

    @property
    def _flags(self) -> np.ndarray:
        return np.frombuffer(self.encoder.flags, np.uint8)

    def _checked(self, parts: Ragged) -> Ragged:
        ids, size = parts.values, len(self._flags)
        if parts.missing is not None:
            raise InputError("Column 'input_ids' holds a null in place of an id.")
        if (outside := (ids < 0) | (ids >= size)).any():
            raise InputError(
                f"Column 'input_ids' holds the id {ids[outside.argmax()]}, but the tokenizer has {size:,} "
                "tokens. Were the documents tokenized by another one?"
            )
        if (framing := np.isin(ids, self.template.special)).any():
            raise InputError(
                f"Column 'input_ids' holds the special token {ids[framing.argmax()]}, which the pair template "
                "adds. Use tokenize_documents, or tokenize with add_special_tokens=False."
            )
        return Ragged(ids.astype(np.int32, copy=False), parts.offsets)


def count_pairs(pairs: pa.Table) -> Figures:
    label = next(name for name in LABEL_COLUMNS.values() if name in pairs.column_names)
    true = int((pairs[label].to_numpy() == 0).sum())
    return Figures(pairs=len(pairs), true_pairs=true, pair_tokens=int(pairs["length"].to_numpy().sum()))


@kernel
def _gather(
    ids: Ints, halves: Longs2, special: Longs, kinds: Longs, a: int, b: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    out, types = np.empty(size, np.int32), np.empty(size, np.int8)
    at = 0
    for row in range(len(halves)):
        for place in range(len(special) + 1):
            if place in (a, b):
                half = 0 if place == a else 1
                for source in range(halves[row, 2 * half], halves[row, 2 * half + 1]):
                    out[at], types[at] = ids[source], kinds[len(special) + half]
                    at += 1
            if place < len(special):
                out[at], types[at] = special[place], kinds[place]
                at += 1
    return out, types
