"""TagsField: a tag for each word, and perhaps for each gap."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError, RowError
from hf_batching.core.padding import IGNORED, pad
from hf_batching.core.ragged import offsets_of
from hf_batching.fields.values import as_list, numbered, split_at_spaces


@dataclass(eq=False)
class TagsField:
    """A target: tags numbered by their place in `tags`, and padded with -100. Ids in place of names pass through.

    With `gaps`, a row has 2n+1 tags, gap first, and the result has `.words` and `.gaps`. With `words`, the name
    of a column, a collator checks the count against that column, and cuts the tags where it cuts the words.

    >>> tags = TagsField(["OK", "BAD"], gaps=True)(["OK BAD OK OK BAD"])
    >>> tags.words.tolist(), tags.gaps.tolist()
    ([[1, 0]], [[0, 0, 1]])
    """

    tags: Sequence[str]
    _: KW_ONLY
    words: str | None = None
    gaps: bool = False
    is_target: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if isinstance(self.tags, str | set | frozenset) or len(set(self.tags)) != len(self.tags):
            raise InputError(
                f"tags must be a list of distinct names, in the order of their ids, not {self.tags!r:.80}."
            )
        self.tags = list(self.tags)
        numbers = (*range(len(self.tags)), IGNORED)
        self._ids: dict[Any, int] = {n: n for n in numbers} | {str(IGNORED): IGNORED}
        self._ids |= {tag: n for n, tag in enumerate(self.tags)}

    def __call__(self, values: Sequence[Any], counts: tuple[list[int], list[int]] | None = None) -> Any:
        """`counts` holds how many words each row has, and how many of them are kept."""
        rows = []
        for row, value in numbered(values):
            tags = as_list(row, value, split_at_spaces, str | int)
            try:
                ids = [self._ids[tag] for tag in tags]
            except KeyError as error:
                raise RowError(row, f"the tag {error} is not among {self.tags!r:.200}") from None
            if counts is not None:
                due, kept = (2 * each[row] + 1 if self.gaps else each[row] for each in counts)
                if len(ids) != due:
                    raise RowError(row, f"{len(ids)} tags, but the {counts[0][row]} words of {self.words!r} need {due}")
                ids = ids[:kept]
            elif self.gaps and len(ids) % 2 == 0:
                raise RowError(row, f"{len(ids)} tags, but with gaps n words have 2n+1")
            rows.append(ids)
        if not self.gaps:
            return _padded(rows)
        return Batch({"words": _padded([ids[1::2] for ids in rows]), "gaps": _padded([ids[::2] for ids in rows])})


def _padded(rows: list[list[int]]) -> torch.Tensor:
    flat = np.fromiter(chain.from_iterable(rows), np.int64)
    return torch.from_numpy(pad(flat, offsets_of(list(map(len, rows))), IGNORED))
