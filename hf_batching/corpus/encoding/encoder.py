"""Encoder: all that a build needs of a tokenizer, taken from its content and not from its settings."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from hf_batching.core.jit import Bytes, Longs, kernel
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.tokenizer import describe, literal, named_ids, special_ids
from hf_batching.corpus.encoding.added import added_tokens, doubt_pattern
from hf_batching.corpus.encoding.backend import (
    DOUBTFUL,
    UnitEncoder,
    encode_each,
    load_backend,
    normalizer_of,
    take_rows,
)
from hf_batching.corpus.encoding.identity import identity
from hf_batching.corpus.encoding.lexicon import Lexicon
from hf_batching.corpus.encoding.pieces import piece_flags
from hf_batching.corpus.encoding.sentences import add_sentences
from hf_batching.corpus.encoding.units import ALONE, BEFORE_SPACE, cut_table, read_character
from hf_batching.corpus.parts import Kind, Parts

VERSION = 2  # Part of every cache key: raise it when the same text would give other ids.


@dataclass(frozen=True, eq=False)
class Encoder:
    """It pickles small and hashes by content, so it serves as a cache key and travels to workers."""

    file: str = field(repr=False)  # A tokenizers file in which no text spells a named special token.
    flags: bytes = field(repr=False)  # For each id: see pieces.py.
    cuts: bytes = field(repr=False)  # For each character: see units.py.
    units: UnitEncoder | None  # None where it isn't proven that units can be tokenized apart.
    keeps_spaces: bool  # A unit includes the spaces before it.
    wordpiece: bool
    identity: str
    versions: tuple[int, str]  # Of this code, and of the sentence splitter.

    @classmethod
    def of(cls, tokenizer: Any) -> "Encoder":
        description, named = describe(tokenizer), named_ids(tokenizer)
        file = literal(description, named)
        flags = piece_flags(description, special_ids(tokenizer), tokenizer.unk_token_id).tobytes()
        backend = load_backend(file, len(flags))
        added = added_tokens(description, named, normalizer_of(backend))
        cuts, proven = cut_table(description, added, normalizer_of(backend))
        cuts_at_punctuation = bool((cuts & ALONE).any())
        wordpiece = description["model"]["type"] == "WordPiece"
        marks_words = (
            wordpiece
            and cuts_at_punctuation
            and description["model"]["continuing_subword_prefix"] == "##"
            and all(any(not mark.isalnum() and not mark.isspace() for mark in token.text) for token in added)
        )
        units = UnitEncoder(file, flags, marks_words, doubt_pattern(added, False), doubt_pattern(added, True))
        return cls(
            file=file,
            flags=flags,
            cuts=cuts.tobytes(),
            units=units if proven else None,
            keeps_spaces=not cuts_at_punctuation or any(token.text[:1].isspace() for token in added),
            wordpiece=wordpiece,
            identity=identity(description, backend),
            versions=(VERSION, version("sentencex")),
        )

    @property
    def key(self) -> str:
        """A hash of all on which the ids depend."""
        return hashlib.sha256(self.file.encode() + self.flags + repr(self.versions).encode()).hexdigest()

    def encode(self, parts: Parts, language: str) -> Ragged:
        """Ids by part and sentence, for parts that are text. No sentence is empty."""
        sentences: list[str] = []
        counts = [0]
        splitting = language if parts.kind is Kind.TEXT else None
        for text, opens in zip(parts.content.to_pylist(), parts.opens.tolist(), strict=True):
            add_sentences(sentences, text, opens, splitting)
            counts.append(len(sentences))
        firsts = np.array(counts, np.int64)
        _, starts, data = pa.array(sentences, pa.large_string()).buffers()
        del sentences
        text, offsets = np.frombuffer(data, np.uint8), np.frombuffer(starts, np.int64)[: firsts[-1] + 1]
        if self.wordpiece:  # A sentence that ended inside a word would change that word's pieces.
            kept = _between_units(text, offsets, np.frombuffer(self.cuts, np.uint8))
            kept[firsts] = True
            firsts, offsets = offsets_of(kept)[firsts], offsets[kept]
        ids, ends = self._encode_sentences(text, offsets)
        filled = np.diff(ends) > 0
        return Ragged(ids, (offsets_of(filled)[firsts], np.concatenate([[0], ends[1:][filled]])))

    def _encode_sentences(self, text: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        backend = load_backend(self.file, len(self.flags))
        sentences = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        if self.units is None:
            return encode_each(backend, sentences.to_pylist())
        ids, ends = _lexicon(self.units, self.cuts, self.keeps_spaces)(text, offsets)
        doubtful = np.unique(ends.searchsorted(np.flatnonzero(ids == DOUBTFUL), side="right") - 1)
        if not len(doubtful):
            return ids, ends
        more_ids, more_ends = encode_each(backend, sentences.take(doubtful).to_pylist())
        rows = np.arange(len(sentences))
        rows[doubtful] = len(sentences) + np.arange(len(doubtful))
        return take_rows(np.concatenate([ids, more_ids]), np.concatenate([ends, more_ends[1:] + len(ids)]), rows)


@lru_cache(maxsize=1)
def _lexicon(units: UnitEncoder, cuts: bytes, keeps_spaces: bool) -> Lexicon:
    return Lexicon(np.frombuffer(cuts, np.uint8), units, keeps_spaces)


if hasattr(os, "register_at_fork"):  # Another thread may be halfway through a lexicon, and holding its lock.
    os.register_at_fork(after_in_child=_lexicon.cache_clear)


@kernel
def _between_units(text: Bytes, offsets: Longs, table: Bytes) -> np.ndarray:
    kept = np.ones(len(offsets), np.bool_)
    for i in range(1, len(offsets) - 1):
        at = last = offsets[i]
        while last == at or text[last] & 0xC0 == 0x80:
            last -= 1
        before, after = read_character(text, last, table)[0], read_character(text, at, table)[0]
        kept[i] = (before | after) & ALONE != 0 or (before & BEFORE_SPACE != 0 and text[at] in (9, 32))
    return kept
