"""This module chooses the tokens that a masked language model predicts."""

import numpy as np

from hf_batching.kernels.jit import Bytes, Ints, Longs, Random, below, helper, kernel, uniform
from hf_batching.tokenization.token_flags import SPECIAL, UNKNOWN, step_word


@helper
def _count(tokens: np.ndarray, flags: np.ndarray, skipped: int) -> int:
    count = len(tokens)
    for at in range(len(tokens)):
        if flags[np.uint32(tokens[at])] & skipped:
            count -= 1
    return count


@helper
def _find_words(
    tokens: np.ndarray, flags: np.ndarray, skipped: int, whole: bool, pieces: np.ndarray, starts: np.ndarray
) -> int:
    """Write the `pieces` that may be chosen and the `starts` of words among those, and return the number of words.

    Unless words are to stay `whole`, each piece is one.
    """
    words, count, closed, begun = 0, 0, True, True
    for at in range(len(tokens)):
        piece = flags[np.uint64(tokens[at])]
        begins, closed = step_word(piece, closed)
        begun |= begins or not whole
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


@helper
def _choose_spans(total: int, quota: int, spans: int, words: np.ndarray, opens: np.ndarray, state: np.ndarray) -> None:
    """Put `quota` of the `total` words in `words`, in `spans` runs that don't touch, and mark where each `opens`.

    The words that stay have gaps before, between and after them, of which `spans` are drawn. The chosen words have
    gaps between them too, of which one fewer are drawn to separate the runs. So every layout is as likely as any other.
    """
    count, gaps = 0, total - quota + 1
    for gap in range(gaps):
        if below(state, gaps - gap) < spans:
            spans, first = spans - 1, count
            while count == first or (count < quota and below(state, quota - count) >= spans):
                words[count], opens[count] = gap + count, count == first
                count += 1


@helper
def _rounded(amount: float, most: int, state: np.ndarray) -> int:
    """Round at random, so that the mean is kept, but to between 1 and `most`."""
    return min(max(int(amount + uniform(state)), 1), most)


@kernel
def choose(
    ids: Ints, offsets: Longs, flags: Bytes, rate: float, whole_words: bool, span_length: float, states: Random
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose places among `ids`, int32 [tokens], whose rows have the `offsets`, int64 [rows + 1].

    It returns the places, int32 [chosen], the rows' offsets among those, int64 [rows + 1], and which of them lead a
    word or a span, bool [chosen]. Each row draws from its own one of the `states`, uint64 [rows]. A `span_length` of 0
    means no spans.
    """
    places, leads = np.empty(len(ids), np.int32), np.ones(len(ids), np.bool_)
    taken, bounds = np.zeros(len(ids), np.uint8), np.zeros(len(offsets), np.int64)
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
    pieces, starts, words = np.empty(longest, np.int32), np.empty(longest + 1, np.int32), np.empty(longest, np.int32)
    opens, count = np.ones(longest, np.bool_), 0
    for row in range(len(offsets) - 1):
        first, tokens, state = offsets[row], ids[offsets[row] : offsets[row + 1]], states[row : row + 1]
        skipped = SPECIAL | UNKNOWN
        candidates = _count(tokens, flags, skipped)
        if candidates == 0:  # Unknown tokens serve only where there is nothing else.
            skipped = SPECIAL
            candidates = _count(tokens, flags, skipped)
        quota = _rounded(rate * candidates, candidates, state)
        if quota and (whole_words or span_length):
            total = _find_words(tokens, flags, skipped, whole_words, pieces, starts)
            if span_length:
                chosen = _rounded(rate * total, total, state)
                spans = _rounded(chosen * candidates / total / span_length, min(chosen, total - chosen + 1), state)
                _choose_spans(total, chosen, spans, words, opens, state)
            else:
                chosen = _choose_words(starts, total, quota, words, state)
            for i in range(chosen):
                for piece in range(starts[words[i]], starts[words[i] + 1]):
                    places[count], leads[count] = first + pieces[piece], opens[i] and piece == starts[words[i]]
                    count += 1
        else:
            while quota:
                place = np.uint64(first + below(state, len(tokens)))
                # A draw that misses is written too, and then overwritten, as a branch would mispredict.
                hits = 0 if taken[place] | flags[np.uint64(ids[place])] & skipped else 1
                taken[place], places[count] = 1, place
                count, quota = count + hits, quota - hits
        bounds[row + 1] = count
    return places[:count], bounds, leads[:count]
