"""This module finds sentence ends in text, by sentencex and at each line break, and then among the text's ids."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise

import langcodes
import numpy as np
import pyarrow.compute as pc
from sentencex import segment

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.texts import Texts
from hf_batching.errors import InputError
from hf_batching.kernels.jit import Ints, Longs, kernel

# sentencex takes time quadratic in a paragraph's length on Chinese and on text full of quotes.
_WINDOW = 4096


def base_language(code: str) -> str:
    """Return the code's language, without region or script. sentencex splits as English for a code that it lacks."""
    base = re.split("[-_]", code.lower())[0]
    if not (re.fullmatch("[a-z]{2,3}", base) and langcodes.tag_is_valid(base)):
        raise InputError(f"language must be a code such as 'en', 'de' or 'zh', not {code!r}.")
    if len(base) > len(short := langcodes.Language.get(base).language or base):
        raise InputError(f"language must be a code of two letters where there is one: {short!r}, not {code!r}.")
    return base


def sentence_ends(texts: Texts, language: str) -> np.ndarray:
    """Return the sentence ends within the texts, as int64 offsets among the bytes, in any order.

    White space goes with the sentence after it, if there is one.
    """
    data = texts.data
    controls = np.flatnonzero(data <= ord("\r"))
    breaks = controls[(data[controls] == ord("\n")) | (data[controls] == ord("\r"))]
    bounds = merged(breaks, texts.offsets)
    lines = pc.utf8_ltrim_whitespace(Texts(data, bounds).strings())
    sizes = pc.binary_length(lines).to_numpy()
    filled = np.flatnonzero(sizes)
    lines, starts = pc.utf8_rtrim_whitespace(lines.take(filled)), (bounds[1:] - sizes)[filled]
    strings = lines.to_pylist()
    found = list(map(partial(segment, language), (line if len(line) <= _WINDOW else "" for line in strings)))

    # Where a line's sentences add up to it, their lengths give their ends.
    counts = np.fromiter(map(len, found), np.int64, len(found))
    sentences, firsts = Texts.of(list(chain.from_iterable(found))), offsets_of(counts)
    whole = np.diff(sentences.offsets[firsts]) == pc.binary_length(lines).to_numpy()
    trimmed = pc.binary_length(pc.utf8_rtrim_whitespace(sentences.strings())).to_numpy()
    inner = whole.repeat(counts) & (trimmed > 0)
    inner[firsts[1:][counts > 0] - 1] = False
    ends = [(sentences.offsets[:-1] + trimmed + (starts - sentences.offsets[firsts[:-1]]).repeat(counts))[inner]]
    for number in np.flatnonzero(~whole).tolist():
        line = strings[number]
        places = [0, *(_ends(line, found[number]) if len(line) <= _WINDOW else _ends_by_window(line, language))]
        ends.append(starts[number] + offsets_of([len(line[a:b].encode()) for a, b in pairwise(places)])[1:])
    owners = texts.offsets.searchsorted(starts, side="right")
    return np.concatenate([*ends, bounds[filled[:-1] + 1][owners[:-1] == owners[1:]]])


def merged(*offsets: np.ndarray) -> np.ndarray:
    """Return the distinct offsets, in order."""
    joined = np.sort(np.concatenate(offsets), kind="stable")
    return joined[np.append(True, joined[1:] != joined[:-1])]


def _ends(line: str, found: list[str]) -> list[int]:
    """Return where all but the last sentence end. sentencex may drop a separator, and then lengths don't add up."""
    ends, at = [], 0
    for sentence in found:
        if (sentence := sentence.strip()) and (start := line.find(sentence, at)) >= 0:
            at = start + len(sentence)
            ends.append(at)
    return ends[:-1]


def _ends_by_window(line: str, language: str) -> Iterator[int]:
    start = 0
    while True:
        window = line[start : start + _WINDOW]
        ends = _ends(window, segment(language, window))
        yield from (start + end for end in ends)
        if start + _WINDOW >= len(line):
            return
        start += ends[-1] if ends else _WINDOW * 3 // 4


@kernel
def align(ids: Ints, texts: Longs, apart: Ints, sentences: Longs, firsts: Longs, weights: Ints) -> np.ndarray:
    """Return the sentences' offsets, int64 [sentences + 1], among the `ids` of whole texts.

    `texts` [texts + 1] are offsets among `ids`. The sentences were also tokenized `apart`, with the offsets
    `sentences`, and `firsts` [texts + 1] are the texts' offsets among the sentences.

    The two runs of ids differ only around the sentence ends, and spell the same characters but for white space. A
    piece's weight is the number of its other bytes. So a sentence ends with the first token that brings the weights
    level.
    """
    ends = np.zeros(len(sentences), np.int64)
    for text in range(len(texts) - 1):
        at, owed = texts[text], 0
        for sentence in range(firsts[text], firsts[text + 1]):
            for token in apart[sentences[sentence] : sentences[sentence + 1]]:
                owed += weights[token]
            # The unknown token weighs nothing, so pass those that the sentence ends with as well.
            last = apart[sentences[sentence + 1] - 1] if sentences[sentence + 1] > sentences[sentence] else -1
            while at < texts[text + 1] and (owed > 0 or (ids[at] == last and weights[last] == 0)):
                owed -= weights[ids[at]]
                at += 1
            ends[sentence + 1] = at
        if firsts[text + 1] > firsts[text]:
            ends[firsts[text + 1]] = texts[text + 1]
    return ends
