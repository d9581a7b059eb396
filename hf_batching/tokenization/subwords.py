"""This module tokenizes the pre-tokens that the lexicon has not seen, which is most of the work on a small corpus.

Nearly every pre-token is *plain*: each of its characters is normalized to one character whatever stands beside it, and
the pre-tokenizer leaves it whole. For those, the model is all that remains, and both models are a walk through a trie:
WordPiece takes the longest piece each time, and Unigram the best sum of scores. Every other pre-token goes to
tokenizers.
"""

import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.texts import Texts
from hf_batching.kernels.jit import GOLDEN, Doubles, Ints, Longs, Longs2, OutLongs2, helper, kernel
from hf_batching.tokenization.engines import Ids, Stock
from hf_batching.tokenization.pretokens import PREPEND, PretokenRules, steps

_UNASKED, _ODD = 0, -1  # These stand in place of the character that a plain one is normalized to.
_NONE = -1  # It stands for no node, or no piece.
# These letters and signs can join a neighbour in one grapheme, or in one composed character.
_JOINING = {*PREPEND, 0xE33, 0xEB3, *range(0x1100, 0x1200), *range(0xA960, 0xA980), *range(0xD7B0, 0xD800)}


class SubwordModel:
    def __init__(self, stock: Stock, description: dict[str, Any], rules: PretokenRules) -> None:
        model, self.stock = description["model"], stock
        self.is_wordpiece = model["type"] == "WordPiece"
        splitting = steps(description["pre_tokenizer"], "pretokenizers")
        metaspace = next((step for step in splitting if step["type"] == "Metaspace"), None)
        self.mark = metaspace["replacement"] if metaspace else ""  # It stands for the space before a word.
        self.plain = np.full(0x110000, _ODD, np.int32)
        self.scores, self.longest, self.prefix = np.empty(0), 0, ""
        if model["type"] == "Unigram":
            pieces, scores = zip(*model["vocab"], strict=True)
            self.scores, self.trie = np.array(scores), _build_trie(*_code_points(pieces), np.arange(len(pieces)))
        elif self.is_wordpiece and not self.mark:
            self.longest, self.prefix = model["max_input_chars_per_word"], model["continuing_subword_prefix"]
            self.trie = _build_trie(*_code_points(model["vocab"]), np.array(list(model["vocab"].values())))
        else:
            self.trie = _build_trie(*_code_points([]), np.empty(0, np.int64))
        self.plain[:0x10000] = _UNASKED
        # A pre-token that could spell an added token, or a text that the normalizer replaces, is not a plain one.
        replaced = (
            step["pattern"].get("String")
            for step in steps(description["normalizer"], "normalizers")
            if "pattern" in step
        )
        self.risky = {min(text, key=_commonness) for text in (*rules.added, *filter(None, replaced)) if text}
        self.plain[ord(" ")] = ord(self.mark) if self.mark and self.risky.isdisjoint(" " + self.mark) else _ODD

    def __call__(self, pretokens: Texts) -> Ids:
        codes = np.frombuffer(pretokens.data.tobytes().decode().encode("utf-32-le"), np.int32)
        offsets = offsets_of(pretokens.data & 0xC0 != 0x80)[pretokens.offsets]
        for code in np.unique(codes[self.plain[codes] == _UNASKED]).tolist():
            self.plain[code] = self._normalized(chr(code))
        if len(self.scores):
            ids, lengths = _unigram(self.plain[codes], offsets, self.trie, self.scores, ord(self.mark or "\0"))
        else:
            ids, lengths = _wordpiece(
                self.plain[codes], offsets, self.trie, _code_points([self.prefix])[0], self.longest
            )
        return self.stock.retokenize(Ids(ids, offsets_of(lengths)), pretokens, np.flatnonzero(lengths == 0))

    def _normalized(self, character: str) -> int:
        """Return what a plain character becomes, as the tokenizer's own steps show, and _ODD for any other."""
        backend, kind = self.stock.backend, unicodedata.category(character)
        if ord(character) in _JOINING or kind == "Lm" or kind[0] not in "LNPS":
            return _ODD
        normal = backend.normalizer.normalize_str(character) if backend.normalizer else character
        if len(normal) != 1 or normal == self.mark or self.risky & {character, normal}:
            return _ODD
        words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(f"a{normal}a")]
        return ord(normal) if words == [f"{self.mark}a{normal}a"] else _ODD


def _commonness(character: str) -> int:
    return " etaoinshrdlcumwfgypbvkjxqz"[::-1].find(character)


def _code_points(texts: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer("".join(texts).encode("utf-32-le"), np.int32), offsets_of(list(map(len, texts)))


# The trie is a hash table with a row for each edge: its key, made of a node and a character, and the id of the piece
# that ends there. The row's number is the node that the edge leads to, and the root is the number after the last.


@helper
def _slot(trie: np.ndarray, node: int, code: int) -> int:
    key = node << 21 | code
    slot = (key * GOLDEN >> 32) & (len(trie) - 1)
    while trie[slot, 0] != key and trie[slot, 0] != _NONE:
        slot = (slot + 1) & (len(trie) - 1)
    return slot


@helper
def _step(trie: np.ndarray, node: int, code: int) -> int:
    if node == _NONE or code == _ODD:
        return _NONE
    slot = _slot(trie, node, code)
    return _NONE if trie[slot, 0] == _NONE else slot


def _build_trie(codes: np.ndarray, offsets: np.ndarray, ids: np.ndarray) -> np.ndarray:
    trie = np.full((max(2 ** (len(codes) + len(codes) // 8).bit_length(), 2), 2), _NONE, np.int64)
    _fill_trie(codes, offsets, ids, trie)
    return trie


@kernel
def _fill_trie(codes: Ints, offsets: Longs, ids: Longs, trie: OutLongs2) -> None:
    size = len(trie)
    for piece in range(len(ids)):
        node = size
        for at in range(offsets[piece], offsets[piece + 1]):
            slot = _slot(trie, node, codes[at])
            trie[slot, 0], node = node << 21 | codes[at], slot
        if node < size:
            trie[node, 1] = ids[piece]


@kernel
def _wordpiece(codes: Ints, offsets: Longs, trie: Longs2, prefix: Ints, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the plain pre-tokens that the vocabulary can spell, and how many each has. Others have 0."""
    ids, lengths = np.empty(len(codes), np.int32), np.zeros(len(offsets) - 1, np.int64)
    inner, count = len(trie), 0
    for code in prefix:
        inner = _step(trie, inner, code)
    for pretoken in range(len(lengths)):
        start, stop, first, root = offsets[pretoken], offsets[pretoken + 1], count, len(trie)
        while start < stop and stop - offsets[pretoken] <= longest:
            node, end = root, start
            for at in range(start, stop):
                node = _step(trie, node, codes[at])
                if node == _NONE:
                    break
                if trie[node, 1] != _NONE:
                    ids[count], end = trie[node, 1], at + 1
            if end == start:
                break
            start, count, root = end, count + 1, inner
        count = count if start == stop else first
        lengths[pretoken] = count - first
    return ids[:count], lengths


@kernel
def _unigram(codes: Ints, offsets: Longs, trie: Longs2, scores: Doubles, mark: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the plain pre-tokens in which each character is a piece, and how many each has.

    Others have 0. Of equal sums of scores, the first found wins, as in tokenizers.
    """
    most = len(codes) + len(offsets)
    ids, lengths = np.empty(most, np.int32), np.zeros(len(offsets) - 1, np.int64)
    word, pieces, starts = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int32)
    best, count = np.zeros(most), 0  # `best` holds the best sum up to each place in the word.
    for pretoken in range(len(lengths)):
        word[0] = mark
        size = 1 if mark and codes[offsets[pretoken]] != mark else 0
        is_plain = codes[offsets[pretoken + 1] - 1] != mark
        for at in range(offsets[pretoken], offsets[pretoken + 1]):
            is_plain &= size == 0 or codes[at] != mark
            word[size], best[size], best[size + 1] = codes[at], -np.inf, -np.inf
            size += 1
        best[0] = 0
        for start in range(size):
            node = _step(trie, len(trie), word[start])
            is_plain &= node != _NONE and trie[node, 1] != _NONE
            end = start + 1
            while is_plain and node != _NONE:
                piece = trie[node, 1]
                if piece != _NONE and best[start] + scores[piece] > best[end]:
                    best[end], pieces[end], starts[end] = best[start] + scores[piece], piece, start
                node = _step(trie, node, word[end]) if end < size else _NONE
                end += 1
        end = size if is_plain else 0
        while end:
            end, lengths[pretoken] = starts[end], lengths[pretoken] + 1
        count, end = count + lengths[pretoken], size
        for back in range(lengths[pretoken]):
            ids[count - 1 - back], end = pieces[end], starts[end]
    return ids[:count], lengths
