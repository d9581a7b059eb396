"""An engine turns Texts into Ids. Every engine gives exactly the ids that the tokenizer itself would."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from hf_batching.core.ragged import from_arrow, offsets_of, to_arrow
from hf_batching.corpus.texts import Texts

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_BYTES_A_CALL = 500_000  # tokenizers needs about 100 bytes of memory for each byte of text.


class Ids(NamedTuple):
    values: np.ndarray  # This int32 [tokens] holds the texts' ids end to end.
    offsets: np.ndarray  # This int64 [texts + 1] starts at 0.

    @classmethod
    def of(cls, rows: Iterable[list[int]]) -> "Ids":
        rows = list(rows)
        offsets = offsets_of(list(map(len, rows)))
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets)

    @classmethod
    def join(cls, tables: list["Ids"]) -> "Ids":
        lengths = np.concatenate([np.diff(table.offsets) for table in tables])
        return cls(np.concatenate([table.values for table in tables]), offsets_of(lengths))


Engine = Callable[[Texts], Ids]


@lru_cache(maxsize=4)
def load_backend(file: str) -> Tokenizer:
    backend = Tokenizer.from_str(file)
    backend.encode_special_tokens = True
    return backend


class Stock:
    """This engine calls the tokenizers library, and so takes any fast tokenizer."""

    def __init__(self, file: str) -> None:
        self.backend = load_backend(file)

    def __call__(self, texts: Texts) -> Ids:
        strings, tables, start = texts.strings(), [Ids.of([])], 0
        while start < len(strings):
            stop = int(texts.offsets.searchsorted(texts.offsets[start] + _BYTES_A_CALL))
            outputs = self.backend.encode_batch_fast(strings[start:stop].to_pylist(), add_special_tokens=False)
            tables.append(Ids.of(output.ids for output in outputs))
            start = stop
        return Ids.join(tables)

    def retokenize(self, ids: Ids, texts: Texts, chosen: np.ndarray) -> Ids:
        """Return another engine's `ids` for `texts`, with the texts whose numbers are `chosen` tokenized again."""
        if not len(chosen):
            return ids
        rows = np.arange(len(ids.offsets) - 1)
        rows[chosen] = len(rows) + np.arange(len(chosen))
        found = from_arrow(to_arrow(*Ids.join([ids, self(Texts.of(texts.binary().take(chosen)))])).take(rows))
        return Ids(found.values, found.offsets[0])


class Slow:
    """This engine calls a tokenizer that is written in Python.

    Its `split_special_tokens` turns off all matching of tokens, on which ESM's relies for its letters. So text that
    spells a named special token is cut after that token's first character, and the stretches are tokenized apart.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", named: list[int]) -> None:
        self.tokenizer = tokenizer
        spelled = [token for token in tokenizer.convert_ids_to_tokens(named) if len(token) > 1]
        self.inside = re.compile("|".join(f"(?<={re.escape(t[0])})(?={re.escape(t[1:])})" for t in spelled) or "(?!)")

    def __call__(self, texts: Texts) -> Ids:
        return Ids.of(map(self._tokenize, texts.strings().to_pylist()))

    def _tokenize(self, text: str) -> list[int]:
        pieces = chain.from_iterable(map(self.tokenizer.tokenize, self.inside.split(text)))
        return self.tokenizer.convert_tokens_to_ids(list(pieces))
