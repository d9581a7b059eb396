"""This module defines BulkTokenizer, which holds all that a build needs of a tokenizer."""

import copy
import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from hf_batching.core.fingerprints import PROBE, content_hash, identity_hash, remembered
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.tokenizer import describe, is_fast, literal, named_ids, special_ids
from hf_batching.corpus.chunks import BARE_END, SPACED_END, Chunks, Kind
from hf_batching.corpus.texts import Texts
from hf_batching.tokenization.byte_level import ByteLevel, suits_gigatoken
from hf_batching.tokenization.chunk_boundaries import has_chunk_boundaries, tokenize_chunks
from hf_batching.tokenization.engines import Engine, Ids, Slow, Stock
from hf_batching.tokenization.lexicon import Lexicon
from hf_batching.tokenization.pretokens import find_pretoken_rules, maps_graphemes
from hf_batching.tokenization.sentence_ends import sentence_end_flags
from hf_batching.tokenization.sentence_splitting import align, merged, sentence_ends
from hf_batching.tokenization.subwords import SubwordModel
from hf_batching.tokenization.token_flags import read_pieces

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

VERSION = 3  # This is part of every cache key. Raise it when the same text would give other ids.


@dataclass(frozen=True)
class BulkTokenizer:
    """A BulkTokenizer is made from a tokenizer's content, and not from its settings.

    It equals another of the same content, so it serves as a cache key, and it travels to workers.
    """

    # core/fingerprints.py explains these two hashes.
    content: str
    identity: str
    revision: int  # It is added to VERSION, so that a change to some tokenizers' ids renames no other's shards.
    # A fast tokenizer's source is a tokenizers file in which no text spells a named token.
    source: str | Slow = field(repr=False, compare=False)
    # Each of these has the shape [ids]. token_flags.py explains the first, and sentence_ends.py the second.
    flags: np.ndarray = field(repr=False, compare=False)
    end_flags: np.ndarray = field(repr=False, compare=False)
    weights: np.ndarray = field(repr=False, compare=False)  # They count each id's bytes but spaces, for `align`.

    @staticmethod
    @remembered
    def of(tokenizer: "PreTrainedTokenizerBase") -> "BulkTokenizer":
        description, named = describe(tokenizer), named_ids(tokenizer)
        source = literal(description, named) if is_fast(tokenizer) else Slow(copy.deepcopy(tokenizer), named)
        probe = (source if isinstance(source, Slow) else Stock(source))(Texts.of([PROBE])).values
        identity = identity_hash(description, probe.tolist())
        flags, spellings = read_pieces(description, special_ids(tokenizer), tokenizer.unk_token_id)
        return BulkTokenizer(
            content=content_hash(tokenizer, source if isinstance(source, str) else None, identity, flags),
            identity=identity,
            revision=int(is_fast(tokenizer) and maps_graphemes(description)),
            source=source,
            flags=flags,
            end_flags=sentence_end_flags(spellings),
            weights=np.array([len(spelling.translate(None, b" \t\r\n")) for spelling in spellings], np.int32),
        )

    @property
    def key(self) -> str:
        """Return a cache key that changes whenever the ids or their sentences could."""
        return f"{self.content} {VERSION + self.revision} {_SPLITTER}"

    def tokenize(self, chunks: Chunks, language: str | None) -> Ragged:
        """Tokenize chunks of text, and return int32 ids by chunk and by sentence. No sentence is empty.

        With no `language`, sentences aren't looked for: unless they were given, each chunk is one.
        """
        texts, ends = Texts.of(chunks.content), None
        if chunks.kind is Kind.SENTENCES:
            texts, ends = _spelled_out(texts)
        elif language is not None:
            ends = sentence_ends(texts, language)
        with _lock:
            if ends is None:
                ids, offsets = tokenize_chunks(engine_of(self), chunks, texts)
                firsts = np.arange(len(offsets))
            else:
                (ids, offsets), firsts = self._tokenize_sentences(chunks, texts, merged(ends, texts.offsets))
        filled = np.diff(offsets) > 0
        return Ragged(ids, (offsets_of(filled)[firsts], np.concatenate([[0], offsets[1:][filled]])))

    def _tokenize_sentences(self, chunks: Chunks, texts: Texts, bounds: np.ndarray) -> tuple[Ids, np.ndarray]:
        """Return the whole chunks' ids with the sentences' offsets, and the chunks' offsets among the sentences."""
        engine, is_exact = engine_of(self), False
        if isinstance(engine, Lexicon):
            safe = engine.between_pretokens(texts.data, bounds)
            safe[bounds.searchsorted(texts.offsets)] = True
            if engine.subword_model.is_wordpiece:  # A half that began with "##" would be no text at all.
                bounds = bounds[safe]
            is_exact = (engine.subword_model.is_wordpiece or bool(safe.all())) and not has_chunk_boundaries(chunks)
        apart, firsts = engine(Texts(texts.data, bounds)), bounds.searchsorted(texts.offsets)
        if is_exact:
            return apart, firsts
        whole = tokenize_chunks(engine, chunks, texts)
        return Ids(whole.values, align(*whole, *apart, firsts, self.weights)), firsts


@lru_cache(maxsize=4)
def engine_of(bulk_tokenizer: BulkTokenizer) -> Engine:
    """Return the fastest engine that is exact for this tokenizer."""
    if isinstance(bulk_tokenizer.source, Slow):
        return bulk_tokenizer.source
    description, stock = json.loads(bulk_tokenizer.source), Stock(bulk_tokenizer.source)
    if suits_gigatoken(description):
        with suppress(ValueError, RuntimeError):  # It refuses a vocabulary that lacks some byte, for one.
            return ByteLevel(stock, description)
    normalizer = stock.backend.normalizer
    pretokens = find_pretoken_rules(description, str if normalizer is None else normalizer.normalize_str)
    return stock if pretokens is None else Lexicon(pretokens.table, SubwordModel(stock, description, pretokens))


_SPLITTER = version("sentencex")
_lock = threading.Lock()  # Engines have caches, and datasets reads shuffled and interleaved streams in threads.
if hasattr(os, "register_at_fork"):  # A child must inherit no engine that a thread is halfway through.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _spelled_out(texts: Texts) -> tuple[Texts, np.ndarray]:
    """Return lists of sentences as plain text, and the byte offsets at which their sentences end."""
    ends = np.flatnonzero(texts.data >= BARE_END[0])
    bare = ends[texts.data[ends] == BARE_END[0]]
    data = np.frombuffer(texts.data.tobytes().replace(BARE_END, b"").replace(SPACED_END, b" "), np.uint8)
    return Texts(data, texts.offsets - bare.searchsorted(texts.offsets)), ends - bare.searchsorted(ends)
