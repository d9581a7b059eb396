"""This module tells from the ids alone where a sentence or a line ends, which is all that a block needs.

A block wants one break near its end, so the rule may miss a break where it is unsure, and seldom invents one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.kernels.jit import helper
from hf_batching.tokenization.token_flags import STARTS

_LINE, _TERMINATOR, _DOT, _CLOSER, _SHORT, _DIGIT, _FOLLOWS, _WIDE = (1 << bit for bit in range(8))

_CLOSERS = "\"'”’»)\\]」』）_*"
_ABBREVIATIONS = "mr|mrs|ms|dr|prof|st|mt|jr|sr|no|vs|etc|inc|co|fig|al|ca|cf|pp|vol|ph|gen|rev|op|bzw|mme"
_PATTERNS = {
    _LINE: "\n",
    _TERMINATOR: f"[.!?…।؟۔。！？][{_CLOSERS}]*$",
    _DOT: "\\.$",
    _CLOSER: f"^[{_CLOSERS}]+$",
    _SHORT: f"(?i)^ ?(\\p{{L}}|{_ABBREVIATIONS})\\.?$",  # Before a dot, it may be an initial or an abbreviation.
    _DIGIT: "^\\d|\\d$",
    _FOLLOWS: "^ ?[,;:.!?)]",  # No sentence starts with it.
    _WIDE: "[。！？]",  # No space need follow it.
}


def sentence_end_flags(spellings: list[bytes]) -> np.ndarray:
    """Return the flags above for each id, as uint8 [vocabulary]."""
    pieces = pa.array([spelling.decode(errors="replace") for spelling in spellings])

    def matching(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(pieces, pattern).to_numpy(zero_copy_only=False)

    table = np.zeros(len(pieces), np.uint8)
    for flag, pattern in _PATTERNS.items():
        table[matching(pattern)] |= flag
    if matching("^ ?\\p{Lu}\\p{Ll}").mean() > 0.01:  # The vocabulary has capitals, so a sentence starts with one.
        table[matching("^ ?\\p{Ll}")] |= _FOLLOWS
    return table


@helper
def could_end(before: int, after: int) -> bool:
    """Return whether the flags on both sides of a place allow an end there. It is quicker than `ends_before`."""
    return before & (_LINE | _TERMINATOR | _CLOSER) | after & _LINE != 0


@helper
def ends_before(ids: np.ndarray, at: int, first: int, end_flags: np.ndarray, flags: np.ndarray) -> bool:
    """Return whether a sentence or a line ends just before `at`, going by the ids from `first` on."""
    last, following = at - 1, end_flags[ids[at]]
    if (end_flags[ids[last]] | following) & _LINE:
        return True
    while last > first and at - last < 3 and end_flags[ids[last]] & _CLOSER:
        last -= 1
    mark = end_flags[ids[last]]
    if not mark & _TERMINATOR or following & _CLOSER:
        return False
    if mark & _WIDE:
        return True
    if following & _FOLLOWS or not flags[ids[at]] & STARTS:
        return False
    if not mark & _DOT:
        return last == at - 1  # In '"Why?" she asked.' the sentence continues.
    word = end_flags[ids[max(last - 1, first)]]
    is_abbreviation = mark & _SHORT or (word & _SHORT and flags[ids[max(last - 1, first)]] & STARTS)
    return not is_abbreviation and not word & following & _DIGIT
