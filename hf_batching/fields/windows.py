"""This module splits rows that are too long for the model into overlapping windows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from transformers import PreTrainedTokenizerBase

from hf_batching.core.encoded_dataset import whole_table, with_columns
from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import is_list, list_offsets, offsets_of, ranges, to_arrow
from hf_batching.core.view import stored_columns
from hf_batching.errors import InputError, RowError, require_integer
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.word_layout import Layout
from hf_batching.fields.words import WordsField

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

DatasetT = TypeVar("DatasetT", bound="Dataset | DatasetDict")

ROW, TOTAL, NUMBERS = "original_row", "original_words", "word_numbers"
CONTEXT = -1  # This replaces the number of a word that another window answers for.

# A document's whole text in each of its windows would grow with the square of its length.
_MOST_REPEATED_BYTES = 1000


def split_windows(
    dataset: DatasetT,
    tokenizer: PreTrainedTokenizerBase,
    *,
    max_length: int,
    overlap: int | None = None,
    words_column: str = "words",
    tags_column: str | None = "tags",
) -> DatasetT:
    """Split long rows of words into overlapping windows.

    Each word keeps its tag in the one window where it has the most context, and has -100 in the others. Other columns
    with a value for each word are cut too, and the rest are repeated, but a value of over 1,000 bytes stands only in
    its row's first window. A word that is longer than a window is shortened.

    Args:
        dataset: A Dataset or a DatasetDict.
        tokenizer: The model's fast tokenizer.
        max_length: The maximum number of pieces in a window, special tokens included.
        overlap: The maximum number of pieces that two neighbours share. By default it is a quarter of `max_length`.
        words_column: The column of words, as lists or as strings separated by spaces.
        tags_column: The column of tags, or None. The rows may lack the default one.

    Returns:
        A Dataset or a DatasetDict with a row for each window. The new columns `original_row`, `original_words` and
        `word_numbers` let `DataCollatorForTagging.decode` put the rows together again.

    >>> from datasets import Dataset
    >>> rows = Dataset.from_dict({"words": [["a", "b", "c", "d", "e"]], "tags": [[0, 1, 0, 1, 0]]})
    >>> windows = split_windows(rows, tokenizer, max_length=6, overlap=2)[:]
    >>> windows["words"], windows["tags"]
    ([['a', 'b', 'c', 'd'], ['c', 'd', 'e']], [[0, 1, 0, -100], [-100, 1, 0]])
    """
    from datasets import Dataset, DatasetDict

    if isinstance(dataset, DatasetDict):
        split_one = partial(
            split_windows, tokenizer=tokenizer, max_length=max_length, overlap=overlap, words_column=words_column
        )
        tagged = {name for name, rows in dataset.items() if tags_column in rows.column_names} or set(dataset)
        return DatasetDict(
            {
                name: split_one(rows, tags_column=tags_column if name in tagged else None)
                for name, rows in dataset.items()
            }
        )
    if not isinstance(dataset, Dataset):
        raise TypeError(f"split_windows takes a Dataset or a DatasetDict, not a {type(dataset).__name__}.")
    specials = Layout.of(tokenizer, 1).specials
    require_integer("max_length", max_length, specials + 1)
    room = max_length - specials
    overlap = min(max_length // 4, room - 1) if overlap is None else overlap
    require_integer("overlap", overlap, 0)
    if overlap >= room or max_length > tokenizer.model_max_length:
        raise InputError(
            f"overlap must be under {room} pieces, and max_length at most the model's {tokenizer.model_max_length}."
        )
    if ROW in dataset.column_names:
        raise InputError(f"The rows have a column {ROW!r}. Are they windows already?")
    names = stored_columns(dataset)
    if tags_column == "tags" and "tags" not in names:
        tags_column = None  # Only the default may be absent.
    for argument, name in (("words_column", words_column), ("tags_column", tags_column)):
        if name is not None and name not in names:
            raise InputError(f"The rows have no column {name!r}, only {names}: give one of those as {argument}.")
    columns = {name: column.combine_chunks() for name, column in whole_table(dataset, names).items()}
    words = [as_list(row, value, split_at_spaces) for row, value in enumerate(columns[words_column].to_pylist())]
    cuts = _Cuts.of(_count_pieces(WordsField(tokenizer), words, room), room, overlap)
    new = {words_column: cuts.of_words(pa.array(words, pa.list_(pa.string())))}
    if tags_column is not None:
        new[tags_column] = _cut_tags(columns[tags_column], tags_column, cuts)
    cut = {name: new[name] if name in new else cuts.of_any(column) for name, column in columns.items()}
    kept = {name: column for name, column in cut.items() if column.type == columns[name].type}
    added = {
        ROW: pa.array(cuts.rows),
        TOTAL: pa.array(cuts.counts[cuts.rows]),
        NUMBERS: to_arrow(cuts.numbers, cuts.offsets),
    }
    return with_columns(dataset, kept, {name: each for name, each in cut.items() if name not in kept} | added)


def _count_pieces(field: WordsField, rows: list[list[str]], room: int) -> list[list[int]]:
    """Count each word's pieces, and shorten in `rows` a word that no window could hold, such as a URL.

    That loses no tag, since only a word's first piece bears one.
    """
    counted = field.count_pieces(rows)
    for row, (words, pieces) in enumerate(zip(rows, counted, strict=True)):
        for number in np.flatnonzero(np.array(pieces) > room) if max(pieces, default=0) > room else ():
            while pieces[number] > room and len(words[number]) > 1:
                words[number] = words[number][: len(words[number]) * 3 // 4]
                [[pieces[number]]] = field.count_pieces([[words[number]]])
            if pieces[number] > room:
                raise RowError(row, f"{words[number]!r} has {pieces[number]} pieces, and a window has room for {room}")
    return counted


class _Cuts(NamedTuple):
    """These int64 arrays say where the rows are cut."""

    counts: np.ndarray  # Each original row has this many words.
    rows: np.ndarray  # Each window comes from this row.
    firsts: np.ndarray  # Each window starts at this word of its row.
    offsets: np.ndarray  # Each window starts at this place among the `numbers`.
    numbers: np.ndarray  # Each word of each window has this number in its row, or CONTEXT.

    @classmethod
    def of(cls, pieces: list[list[int]], room: int, overlap: int) -> Self:
        windows: list[Any] = [
            (row, *window)
            for row, own in enumerate(pieces)
            for window in ([(0, range(len(own)))] if sum(own) <= room else _windows(offsets_of(own), room, overlap))
        ]
        rows, firsts = (np.array([window[at] for window in windows], np.int64) for at in (0, 1))
        numbers = [window[2] for window in windows]
        flat = np.fromiter(chain.from_iterable(numbers), np.int64)
        return cls(np.array(list(map(len, pieces)), np.int64), rows, firsts, offsets_of(list(map(len, numbers))), flat)

    def of_words(self, lists: pa.Array) -> pa.Array:
        """Cut a column that has a value for each word."""
        is_there = lists.is_valid().to_numpy(zero_copy_only=False)[self.rows]
        sizes = np.diff(self.offsets) * is_there
        taken = lists.flatten().take(ranges(list_offsets(lists)[self.rows] + self.firsts, sizes))
        return pa.ListArray.from_arrays(pa.array(offsets_of(sizes), pa.int32()), taken, mask=pa.array(~is_there))

    def of_any(self, column: pa.Array) -> pa.Array:
        """Cut a column if it has a value for each word, and repeat it otherwise."""
        is_null = column.is_null().to_numpy(zero_copy_only=False)
        if is_list(column.type) and ((np.diff(list_offsets(column)) == self.counts) | is_null).all():
            return self.of_words(column)
        if pa.types.is_struct(column.type) and column.type.num_fields:
            members, names = list(map(self.of_any, column.flatten())), [each.name for each in column.type]
            return pa.StructArray.from_arrays(members, names, mask=pa.array(is_null[self.rows]))
        is_later = np.diff(self.rows, prepend=-1) == 0
        large = [
            row
            for row in np.unique(self.rows[is_later]).tolist()
            if column[row : row + 1].nbytes > _MOST_REPEATED_BYTES
        ]
        return column.take(pa.array(self.rows, mask=is_later & np.isin(self.rows, large)))


def _cut_tags(column: pa.Array, name: str, cuts: _Cuts) -> pa.Array:
    rows = [as_list(row, value, split_at_spaces, str | int) for row, value in enumerate(column.to_pylist())]
    for row, (tags, count) in enumerate(zip(rows, cuts.counts.tolist(), strict=True)):
        if len(tags) != count:
            raise RowError(row, f"{len(tags)} tags in {name!r} for {count} words")
    tags = cuts.of_words(column if is_list(column.type) else pa.array(rows, pa.list_(pa.string()))).flatten()
    if len(tags):
        tags = tags.cast(pa.int64()) if pa.types.is_unsigned_integer(tags.type) else tags
        tags = pc.if_else(cuts.numbers == CONTEXT, pa.scalar(IGNORED).cast(tags.type), tags)
    return to_arrow(tags, cuts.offsets)


def _windows(starts: np.ndarray, room: int, overlap: int) -> Iterator[tuple[int, list[int]]]:
    """Yield each window's first word, and its words' numbers. `starts` are the words' offsets among the pieces."""
    count, bounds = len(starts) - 1, []
    first = 0
    while True:
        end = int(starts.searchsorted(starts[first] + room, side="right")) - 1
        bounds.append((first, end))
        if end == count:
            break
        # Go back by the overlap, but not so far that the next word wouldn't fit.
        first = int(starts.searchsorted(max(starts[end] - overlap, starts[end + 1] - room)))
    # A word's context is the pieces on its poorer side.
    best, owners = np.full(count, -1), np.zeros(count, np.int64)
    for number, (first, end) in enumerate(bounds):
        context = np.minimum(starts[first:end] - starts[first], starts[end] - starts[first + 1 : end + 1])
        better = first + np.flatnonzero(context > best[first:end])
        best[better], owners[better] = context[better - first], number
    for number, (first, end) in enumerate(bounds):
        if not count or (owners[first:end] == number).any():
            yield first, np.where(owners[first:end] == number, np.arange(first, end), CONTEXT).tolist()
