"""TagsField: a tag for each word, and perhaps for each gap."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED, pad
from hf_batching.core.ragged import Ragged, offsets_of, ranges
from hf_batching.errors import InputError, RowError
from hf_batching.fields.values import as_list, numbered, split_at_spaces


@dataclass(eq=False)
class TagsField:
    """A target: tags numbered by `tags`, and padded with -100. Ids in place of names pass through.

    `tags` is a list in the order of the ids, a model's `label2id` or `id2label`, or a dataset's ClassLabel.
    With `gaps`, a row has 2n+1 tags, gap first, and the result has `.words` and `.gaps`. With `words`, the name
    of a column, a collator checks the count against that column, and cuts the tags where it cuts the words.

    >>> tags = TagsField(["OK", "BAD"], gaps=True)(["OK BAD OK OK BAD"])
    >>> tags.words.tolist(), tags.gaps.tolist()
    ([[1, 0]], [[0, 0, 1]])
    """

    tags: Any
    _: KW_ONLY
    words: str | None = None
    gaps: bool = False
    is_target: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.tags = in_order(self.tags)
        self.has_names = all(isinstance(tag, str) for tag in self.tags)  # Or else an integer is a tag, and not an id.
        numbers = (*range(len(self.tags)), IGNORED)
        self._ids: dict[Any, int] = {n: n for n in numbers} | {str(IGNORED): IGNORED}
        self._ids |= {tag: n for n, tag in enumerate(self.tags)}

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.pad(self.fitted(self.ids(values), None))

    def ids(self, values: Sequence[Any]) -> Ragged:
        rows = []
        for row, value in numbered(values):
            try:
                rows.append([self._ids[tag] for tag in as_list(row, value, split_at_spaces, str | int)])
            except KeyError as error:
                raise RowError(row, f"the tag {error} is not among {self.tags!r:.200}") from None
        return Ragged(np.fromiter(chain.from_iterable(rows), np.int64), (offsets_of(list(map(len, rows))),))

    def fitted(self, ids: Ragged, counts: tuple[np.ndarray, np.ndarray] | None) -> Ragged:
        """The tags of the words that are kept. `counts` holds how many words each row has, and how many are."""
        lengths = np.diff(ids.offsets[0])
        if counts is None:
            for row in np.flatnonzero(lengths % 2 == 0).tolist() if self.gaps else ():
                raise RowError(row, f"{lengths[row]} tags, but with gaps n words have 2n+1")
            return ids
        due, kept = (2 * each + 1 if self.gaps else each for each in counts)
        for row in np.flatnonzero(lengths != due).tolist():
            raise RowError(
                row, f"{lengths[row]} tags, but the {counts[0][row]} words of {self.words!r} need {due[row]}"
            )
        return Ragged(ids.values[ranges(ids.offsets[0][:-1], kept)], (offsets_of(kept),))

    def integer_tags(self, ids: np.ndarray) -> np.ndarray:
        """Where the tags are integers, an id would be taken for one. So `encode` stores the tags themselves."""
        return np.where(ids == IGNORED, IGNORED, np.array(self.tags)[ids.clip(0)])

    def pad(self, ids: Ragged) -> Any:
        tags = torch.from_numpy(pad(ids.values, ids.offsets[0], IGNORED))
        return Batch({"words": tags[:, 1::2].contiguous(), "gaps": tags[:, ::2].contiguous()}) if self.gaps else tags


def in_order(tags: Any) -> list[Any]:
    """The tags' names, in the order of their ids."""
    given = tags = getattr(getattr(tags, "feature", tags), "names", tags)
    if isinstance(tags, Mapping):
        sides = list(tags.keys()), list(tags.values())
        # In JSON the ids may be strings, so where both sides are digits, the integers are the ids.
        ids, names = sorted(
            sides, key=lambda side: (not _are_digits(side), any(isinstance(each, str) for each in side))
        )
        if not _are_digits(ids) or sorted(map(int, ids)) != list(range(len(ids))):
            raise InputError(f"The tags must have each id from 0 to {len(ids) - 1} once, not {given!r:.200}.")
        tags = [name for _, name in sorted(zip(map(int, ids), names, strict=True))]
    if isinstance(tags, str | set | frozenset) or not hasattr(tags, "__len__") or len(set(tags)) != len(tags):
        raise InputError(
            "tags must be a list of distinct names in the order of their ids, a label2id, an id2label or a "
            f"ClassLabel, not {given!r:.80}."
        )
    return list(tags)


def _are_digits(side: list[Any]) -> bool:
    return all(str(each).isdecimal() for each in side)
