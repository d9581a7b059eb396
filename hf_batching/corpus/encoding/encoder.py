"""Encoder: all that a build needs of a tokenizer, taken from its content and not from its settings."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import AddedToken, Tokenizer

from hf_batching.core.jit import Bytes, Longs, kernel
from hf_batching.core.ragged import Ragged, from_arrow, offsets_of, to_arrow
from hf_batching.core.tokenizer import describe, literal, special_ids
from hf_batching.corpus.encoding.lexicon import Lexicon
from hf_batching.corpus.encoding.pieces import STARTS, piece_flags
from hf_batching.corpus.encoding.sentences import add_sentences
from hf_batching.corpus.encoding.units import ALONE, BEFORE_SPACE, cut_table, read_character
from hf_batching.corpus.parts import Kind, Parts

VERSION = 1  # Part of every cache key: raise it when the same text would give other ids.

# Tokenizers with one vocabulary but other rules for case, accents, digits or spaces differ on this.
_PROBE = "The Café's  ﬁrst ``naïve'' e-mail: 12345, unbelievably_long… 中文。Привет ＡＢ e\u0301\t😀"
_UNITS_A_CALL = 256
_CHARACTERS_A_CALL = 500_000  # tokenizers needs about 100 bytes for each.


@dataclass(frozen=True, eq=False)
class Encoder:
    """It pickles small and hashes by content, so it serves as a cache key and travels to workers."""

    file: str = field(repr=False)  # A tokenizers file in which no text spells a special token.
    flags: bytes = field(repr=False)  # For each id: see pieces.py.
    cuts: bytes = field(repr=False)  # For each character: see units.py.
    by_units: bool
    wordpiece: bool
    marks_words: bool  # Each piece but a word's first starts with "##", and no added token cuts into words.
    identity: str  # Stored with tokenized documents, so it can't depend on how tokenizers writes files.
    versions: tuple[int, str]  # Of this code, and of the sentence splitter.

    @classmethod
    def of(cls, tokenizer: Any) -> "Encoder":
        description, specials = describe(tokenizer), special_ids(tokenizer)
        file = literal(description, specials)
        model = description["model"]
        cuts, by_units = cut_table(description, specials)
        vocab = model["vocab"]
        pieces = [piece for piece, _ in vocab] if isinstance(vocab, list) else sorted(vocab, key=vocab.get)
        added = [(token["id"], token["content"]) for token in description["added_tokens"]]
        probe = _backend(file).encode(_PROBE, add_special_tokens=False).ids
        content = json.dumps([pieces, model.get("merges"), added, probe])
        return cls(
            file,
            piece_flags(description, specials, tokenizer.unk_token_id).tobytes(),
            cuts.tobytes(),
            by_units,
            model["type"] == "WordPiece",
            model["type"] == "WordPiece"
            and model["continuing_subword_prefix"] == "##"
            and bool(cuts[ord(".")] & ALONE)
            and all(index in specials for index, _ in added),
            hashlib.sha256(content.encode()).hexdigest()[:16],
            (VERSION, version("sentencex")),
        )

    @property
    def key(self) -> str:
        """A hash of all on which the ids depend."""
        return hashlib.sha256(self.file.encode() + self.flags + repr(self.versions).encode()).hexdigest()

    def encode(self, parts: Parts, language: str) -> Ragged:
        """Ids by part and sentence, for a table of text parts. No sentence is empty."""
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
        if self.by_units:
            ids, ends = _lexicon(self.file, self.cuts, self.flags if self.marks_words else None)(text, offsets)
        else:
            joined = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), data)
            ids, ends = _encode_each(_backend(self.file), joined.to_pylist())
        filled = np.diff(ends) > 0
        return Ragged(ids, (offsets_of(filled)[firsts], np.concatenate([[0], ends[1:][filled]])))


@lru_cache(maxsize=2)
def _backend(file: str) -> Tokenizer:
    backend = Tokenizer.from_str(file)
    backend.encode_special_tokens = True
    # Text on either side of an added token is tokenized apart, and no sentence holds a line break.
    backend.add_tokens([AddedToken("\n", normalized=False)])
    return backend


@lru_cache(maxsize=1)
def _lexicon(file: str, cuts: bytes, flags: bytes | None) -> Lexicon:
    """With `flags`, a unit of ASCII letters and digits is one word, whose first piece shows where it starts."""
    backend, table = _backend(file), np.frombuffer(cuts, np.uint8)

    def joined(units: list[str], mark: str) -> np.ndarray:
        # One call for many units costs a third of a call for each.
        calls = [mark + mark.join(units[at : at + _UNITS_A_CALL]) for at in range(0, len(units), _UNITS_A_CALL)]
        return _encode_each(backend, calls)[0]

    def encode(units: list[str]) -> tuple[np.ndarray, np.ndarray]:
        plain = np.array([flags is not None and unit.isalnum() and unit.isascii() for unit in units])
        words = joined(list(compress(units, plain)), " ")
        word_starts = np.flatnonzero(np.frombuffer(flags or b"", np.uint8)[words] & STARTS)
        # Any other unit needs a line break to mark its start, at the price of a token.
        others = joined(list(compress(units, ~plain)), "\n")
        breaks = others == backend.token_to_id("\n")
        other_starts = len(words) + np.flatnonzero(breaks) - np.arange(breaks.sum())
        ids = np.concatenate([words, others[~breaks]])
        found = to_arrow(ids, np.concatenate([word_starts, other_starts, [len(ids)]]))
        ordered = from_arrow(found.take(np.argsort(np.argsort(~plain, kind="stable"))))
        return ordered.values, ordered.offsets[0]

    return Lexicon(table, encode, keeps_spaces=not table[ord(".")] & ALONE)


if hasattr(os, "register_at_fork"):  # Another thread may be halfway through a lexicon, and holding its lock.
    os.register_at_fork(after_in_child=_lexicon.cache_clear)


def _encode_each(backend: Tokenizer, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    sizes = offsets_of([len(text) for text in texts])
    arrays, start = [np.empty(0, np.int32)], 0
    lengths: list[int] = []
    while start < len(texts):
        stop = int(sizes.searchsorted(sizes[start] + _CHARACTERS_A_CALL))
        rows = [row.ids for row in backend.encode_batch_fast(texts[start:stop], add_special_tokens=False)]
        arrays.append(np.fromiter(chain.from_iterable(rows), np.int32))
        lengths.extend(map(len, rows))
        start = stop
    return np.concatenate(arrays), offsets_of(lengths)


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
