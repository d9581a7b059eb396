"""Choosing and corrupting the tokens that a masked language model predicts."""

import numpy as np

from hf_batching.core.jit import Bytes, Ints, Longs, OutLongs2, Random, below, helper, kernel, uniform
from hf_batching.core.padding import IGNORED
from hf_batching.core.pieces import SPECIAL, UNKNOWN, step_word


@kernel
def pad_rows(values: Ints, offsets: Longs, fill: int, ids: OutLongs2, attention: OutLongs2) -> tuple[int, int]:
    """Fill `ids` and `attention`, and return the least and the greatest id."""
    least, greatest = np.int32(0), np.int32(0)
    for row in range(len(ids)):
        source, target, mask = values[offsets[row] : offsets[row + 1]], ids[row], attention[row]
        for at in range(len(source)):
            target[at] = source[at]
            least, greatest = min(least, source[at]), max(greatest, source[at])
        for at in range(len(mask)):
            mask[at] = at < len(source)
        target[len(source) :] = fill
    return least, greatest  # type: ignore[return-value]


@kernel
def pad_types(values: Bytes, offsets: Longs, types: OutLongs2) -> None:
    for row in range(len(types)):
        source, target = values[offsets[row] : offsets[row + 1]], types[row]
        for at in range(len(source)):
            target[at] = source[at]
        target[len(source) :] = 0


@helper
def _shown(token: int, fate: int, mask: int, plain: np.ndarray, state: np.ndarray) -> int:
    """What stands for a chosen token, by a `fate` from 0 to 9. Both are computed, as a branch would mispredict."""
    other = np.int64(plain[np.uint64(below(state, len(plain)))])
    return mask if fate < 8 else other if fate == 8 else token  # type: ignore[return-value]


@helper
def _count(tokens: np.ndarray, flags: np.ndarray, skipped: int) -> int:
    count = 0
    for at in range(len(tokens)):
        count += flags[np.uint64(tokens[at])] & skipped == 0
    return count


@helper
def _choose_words(starts: np.ndarray, words: int, quota: int, chosen: np.ndarray, state: np.ndarray) -> int:
    """Put words that total `quota` pieces, on average, at the front of `chosen`, and return their number."""
    for word in range(words):
        chosen[word] = word
    count, left, spare, spare_size = 0, quota, -1, 0
    for i in range(words):
        if left == 0:
            return count
        j = i + below(state, words - i)
        word = chosen[j]
        chosen[j] = chosen[i]
        size = starts[word + 1] - starts[word]
        if size <= left:
            chosen[count] = word
            count, left = count + 1, left - size
        elif spare < 0 or size < spare_size:
            spare, spare_size = word, size
    # No word fits what is left. Taking the shortest with that chance keeps the rate.
    if spare >= 0 and (count == 0 or (spare_size <= quota and below(state, spare_size) < left)):
        chosen[count] = spare
        count += 1
    return count


@kernel
def mask_rows(
    ids: OutLongs2,
    labels: OutLongs2,
    offsets: Longs,
    flags: Bytes,
    plain: Ints,
    mask: int,
    probability: float,
    whole_words: bool,
    state: Random,
) -> int:
    """Corrupt `ids` in place, fill `labels`, and return the number of rows in which a token was chosen."""
    width = ids.shape[1]
    places, starts, chosen = (np.empty(width + 1, np.int32), np.empty(width + 1, np.int32), np.empty(width, np.int32))
    masked = 0
    for row in range(len(ids)):
        tokens, targets = ids[row, : offsets[row + 1] - offsets[row]], labels[row]
        targets[:] = IGNORED
        count, skipped = _count(tokens, flags, SPECIAL | UNKNOWN), SPECIAL | UNKNOWN
        if count == 0:  # Unknown tokens serve only where there is nothing else.
            count, skipped = _count(tokens, flags, SPECIAL), SPECIAL
        if count == 0:
            continue
        masked += 1
        quota = min(max(int(probability * count + uniform(state)), 1), count)
        if not whole_words:
            while quota:
                place = np.uint64(below(state, len(tokens)))
                token = tokens[place]
                if targets[place] == IGNORED and flags[np.uint64(token)] & skipped == 0:
                    targets[place], tokens[place] = token, _shown(token, below(state, 10), mask, plain, state)
                    quota -= 1
            continue
        words, used, closed, begun = 0, 0, True, True
        for at in range(len(tokens)):
            piece = flags[np.uint64(tokens[at])]
            begins, closed = step_word(piece, closed)
            begun |= begins
            if piece & skipped == 0:
                starts[words], places[used] = used, at
                words, used, begun = words + begun, used + 1, False
        starts[words] = count
        for word in chosen[: _choose_words(starts, words, quota, chosen, state)]:
            fate = below(state, 10)  # One for the whole word, or some of its pieces would give the rest away.
            for i in range(starts[word], starts[word + 1]):
                at = places[i]
                targets[at], tokens[at] = tokens[at], _shown(tokens[at], fate, mask, plain, state)
    return masked
