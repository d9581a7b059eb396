"""This module defines TagsField, which gives a tag to each word, and perhaps to each gap."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED, pad
from hf_batching.core.ragged import Ragged, offsets_of, plain, ranges
from hf_batching.errors import InputError, RowError
from hf_batching.fields.values import Numbers, Text, as_list, numbered, split_at_spaces

if TYPE_CHECKING:
    from datasets import ClassLabel

TagNames: TypeAlias = "Sequence[str] | Sequence[int] | Mapping[str, int] | Mapping[int, str] | ClassLabel"


@dataclass(eq=False)
class TagsField:
    """A TagsField is a target of tags, padded with -100. Rows may hold ids in place of names, unless `tags` is a
    mapping.

    Args:
        tags: The tags as a list in the order of their ids, a model's `label2id` or `id2label`, or a dataset's
            ClassLabel.
        words: The column whose words are tagged. A collator then checks the number of tags, and cuts them where it cuts
            the words.
        gaps: Whether the gaps around the words have tags too, so that a row has 2n+1, gap first.

    >>> tags = TagsField(["OK", "BAD"], gaps=True)(["OK BAD OK OK BAD"])
    >>> tags.words.tolist(), tags.gaps.tolist()
    ([[1, 0]], [[0, 0, 1]])
    """

    tags: TagNames
    _: KW_ONLY
    words: str | None = None
    gaps: bool = False
    is_target: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.takes_ids = not isinstance(self.tags, Mapping)
        self.tags = in_order(self.tags)
        self.has_names = all(isinstance(tag, str) for tag in self.tags)  # Otherwise an integer is a tag, not an id.
        numbers = (*range(len(self.tags)), IGNORED) if self.takes_ids else (IGNORED,)
        self._ids: dict[Any, int] = {n: n for n in numbers} | {str(IGNORED): IGNORED}
        self._ids |= {tag: n for n, tag in enumerate(self.tags)}

    def __call__(self, values: Sequence[Text | Sequence[int]]) -> torch.Tensor | Batch:
        """Number the tags, and pad them.

        Args:
            values: For each row, a list of tags or of their ids, or a string of tags separated by spaces.

        Returns:
            The ids as int64 [rows, words]. With `gaps`, they are the `.words` of a Batch, whose `.gaps` is int64 [rows,
            words + 1].
        """
        return self.pad(self.fitted(self.ids(values), None))

    def decode(self, ids: Numbers, lengths: Numbers, gaps: Numbers | None = None) -> list[list[Any]]:
        """Turn predicted ids back into each row's tags.

        Args:
            ids: The ids of the words' tags, of shape [rows, words], as a tensor, an array or lists.
            lengths: Each row's number of words, of shape [rows]. The ids past it are padding.
            gaps: The ids of the gaps' tags, of shape [rows, words + 1].

        Returns:
            Each row's tags. There is one for each of its n words or, with `gaps`, there are 2n+1, gap first.

        >>> TagsField(["OK", "BAD"], gaps=True).decode([[1, 0]], [1], gaps=[[0, 0, 1]])
        [['OK', 'BAD', 'OK']]
        """
        parts = [plain(ids)] if gaps is None else [plain(gaps), plain(ids)]
        if {len(part) for part in parts} != {len(lengths)} or (gaps is not None and not self.gaps):
            raise InputError("decode takes as many rows of ids as lengths, and gaps only if the field has gaps=True.")
        decoded = []
        for row, (length, *own) in enumerate(zip(plain(lengths), *parts, strict=True)):
            size = length if gaps is None else 2 * length + 1
            found = list(chain.from_iterable(zip_longest(*map(plain, own))))[:size]
            if len(found) != size or not all(isinstance(index, int) and 0 <= index < len(self.tags) for index in found):
                raise RowError(
                    row, f"{length} words need {size} ids of tags, not {found!r:.60}. For logits, pass their argmax"
                )
            decoded.append([self.tags[index] for index in found])
        return decoded

    def ids(self, values: Sequence[Text | Sequence[int]]) -> Ragged:
        """Number the tags, without padding.

        Args:
            values: For each row, a list of tags or of their ids, or a string of tags separated by spaces.

        Returns:
            The int64 ids, by row.
        """
        rows = []
        for row, value in numbered(values):
            try:
                rows.append([self._ids[tag] for tag in as_list(row, value, split_at_spaces, str | int)])
            except KeyError as error:
                if self.has_names and not self.takes_ids and isinstance(error.args[0], int):
                    raise RowError(
                        row,
                        f"the tag {error} has no name, and a mapping such as label2id says nothing of the rows' ids. "
                        "For a ClassLabel column, use the collator's encode or a DatasetView, which read its names. "
                        "If the ids are the model's already, give the tags as a list in the order of their ids",
                    ) from None
                raise RowError(row, f"the tag {error} is not among {self.tags!r:.200}") from None
        return Ragged(np.fromiter(chain.from_iterable(rows), np.int64), (offsets_of(list(map(len, rows))),))

    def fitted(self, ids: Ragged, counts: tuple[np.ndarray, np.ndarray] | None) -> Ragged:
        """Check the number of tags, and drop those of words that were cut.

        Args:
            ids: The result of `ids`.
            counts: How many words each row has and how many are kept, both as int64 [rows], or None if that is unknown.

        Returns:
            The ids of the kept words' tags, by row.
        """
        lengths = np.diff(ids.offsets[0])
        if counts is None:
            if self.gaps and (even := np.flatnonzero(lengths % 2 == 0).tolist()):
                raise RowError(even[0], f"{lengths[even[0]]} tags, but with gaps n words have 2n+1")
            return ids
        due, kept = (2 * each + 1 if self.gaps else each for each in counts)
        if (lengths != due).any():
            row = int((lengths != due).argmax())
            raise RowError(
                row, f"{lengths[row]} tags, but the {counts[0][row]} words of {self.words!r} need {due[row]}"
            )
        return Ragged(ids.values[ranges(ids.offsets[0][:-1], kept)], (offsets_of(kept),))

    def integer_tags(self, ids: np.ndarray) -> np.ndarray:
        """Turn ids back into tags that are integers. `encode` stores those, since an id would be taken for a tag.

        Args:
            ids: The ids, of shape [tags].

        Returns:
            The tags, in the same shape. -100 is unchanged.
        """
        return np.where(ids == IGNORED, IGNORED, np.array(self.tags)[ids.clip(0)])

    def pad(self, ids: Ragged) -> torch.Tensor | Batch:
        """Pad the ids with -100.

        Args:
            ids: The result of `fitted`.

        Returns:
            The ids as int64 [rows, words]. With `gaps`, they are the `.words` of a Batch, whose `.gaps` is int64 [rows,
            words + 1].
        """
        tags = torch.from_numpy(pad(ids.values, ids.offsets[0], IGNORED))
        return Batch({"words": tags[:, 1::2].contiguous(), "gaps": tags[:, ::2].contiguous()}) if self.gaps else tags


def in_order(tags: Any) -> list[Any]:
    """Return the tags' names, in the order of their ids."""
    given = tags = getattr(getattr(tags, "feature", tags), "names", tags)
    if isinstance(tags, Mapping):
        halves = list(tags.keys()), list(tags.values())
        # In JSON the ids may be strings, so where keys and values are digits, the integers are the ids.
        ids, names = sorted(
            halves, key=lambda half: (not _are_digits(half), any(isinstance(each, str) for each in half))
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


def _are_digits(half: list[Any]) -> bool:
    return all(str(each).isdecimal() for each in half)
