"""Choosing the tokens that a masked language model predicts."""

import numpy as np

from hf_batching.core.jit import Bytes, Ints, Longs, Random, below, helper, kernel, uniform
from hf_batching.corpus.encoding.pieces import SPECIAL, UNKNOWN, step_word


@helper
def _count(tokens: np.ndarray, flags: np.ndarray, skipped: int) -> int:
    count = len(tokens)
    for at in range(len(tokens)):
        if flags[np.uint32(tokens[at])] & skipped:
            count -= 1
    return count


@helper
def _find_words(tokens: np.ndarray, flags: np.ndarray, skipped: int, pieces: np.ndarray, starts: np.ndarray) -> int:
    """Note the `pieces` that may be chosen and the `starts` of words among those, and return the number of words."""
    words, count, closed, begun = 0, 0, True, True
    for at in range(len(tokens)):
        piece = flags[np.uint64(tokens[at])]
        begins, closed = step_word(piece, closed)
        begun |= begins
        if piece & skipped == 0:
            starts[words], pieces[count] = count, at
            words += 1 if begun else 0
            count, begun = count + 1, False
    starts[words] = count
    return words


@helper
def _choose_words(starts: np.ndarray, total: int, quota: int, words: np.ndarray, state: np.ndarray) -> int:
    """Put words that add up to `quota` pieces, on average, at the front of `words`, and return their number."""
    for word in range(total):
        words[word] = word
    count, left, spare, spare_size = 0, quota, -1, 0
    for i in range(total):
        if left == 0:
            return count
        j = i + below(state, total - i)
        word = words[j]
        words[j] = words[i]
        size = starts[word + 1] - starts[word]
        if size <= left:
            words[count] = word
            count, left = count + 1, left - size
        elif spare < 0 or size < spare_size:
            spare, spare_size = word, size
    # No word fits what is left. Taking the shortest with that chance keeps the rate.
    if spare >= 0 and (count == 0 or (spare_size <= quota and below(state, spare_size) < left)):
        words[count] = spare
        count += 1
    return count


@kernel
def choose(
    ids: Ints, offsets: Longs, flags: Bytes, probability: float, whole_words: bool, state: Random
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen places among `ids`, row by row, and for each whether it leads a word or goes with the one before."""
    places, leads = np.empty(len(ids), np.int32), np.ones(len(ids), np.bool_)
    taken = np.zeros(len(ids), np.uint8)
    longest = np.diff(offsets).max()
    pieces, starts, words = np.empty(longest, np.int32), np.empty(longest + 1, np.int32), np.empty(longest, np.int32)
    count = 0
    for row in range(len(offsets) - 1):
        first, tokens = offsets[row], ids[offsets[row] : offsets[row + 1]]
        skipped = SPECIAL | UNKNOWN
        candidates = _count(tokens, flags, skipped)
        if candidates == 0:  # Unknown tokens serve only where there is nothing else.
            skipped = SPECIAL
            candidates = _count(tokens, flags, skipped)
        if candidates == 0:
            continue
        quota = min(max(int(probability * candidates + uniform(state)), 1), candidates)
        if whole_words:
            size = _find_words(tokens, flags, skipped, pieces, starts)
            for word in words[: _choose_words(starts, size, quota, words, state)]:
                for piece in range(starts[word], starts[word + 1]):
                    places[count], leads[count] = first + pieces[piece], piece == starts[word]
                    count += 1
        else:
            while quota:
                place = np.uint64(first + below(state, len(tokens)))
                # A draw that misses is written too, and then overwritten, as a branch would mispredict.
                hits = 0 if taken[place] | flags[np.uint64(ids[place])] & skipped else 1
                taken[place], places[count] = 1, place
                count, quota = count + hits, quota - hits
    return places[:count], leads[:count]
