"""split_windows: rows that are too long for the model, as overlapping windows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hf_batching.core.errors import InputError, RowError, require_integer
from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import offsets_of
from hf_batching.fields.layout import Layout
from hf_batching.fields.values import as_list, split_at_spaces
from hf_batching.fields.words import WordsField

ROW, TOTAL, NUMBERS = "original_row", "original_words", "word_numbers"
CONTEXT = -1  # In place of the number of a word that another window answers for.


def split_windows(
    dataset: Any,
    tokenizer: Any,
    *,
    max_length: int,
    overlap: int | None = None,
    words_column: str = "words",
    tags_column: str | None = "tags",
) -> Any:
    """Split the rows of a Dataset, or of its splits, into windows of at most `max_length` pieces.

    Neighbours share up to `overlap` pieces, by default a quarter of `max_length`. Each word keeps its tag in the one
    window where it has the most context, and has -100 in the others. Three new columns let
    `DataCollatorForTagging.decode` put the rows together again, and the other columns are repeated. A word that
    is longer than a window is shortened.

    >>> from datasets import Dataset
    >>> rows = Dataset.from_dict({"words": [["a", "b", "c", "d", "e"]], "tags": [[0, 1, 0, 1, 0]]})
    >>> windows = split_windows(rows, tokenizer, max_length=6, overlap=2)[:]
    >>> windows["words"], windows["tags"]
    ([['a', 'b', 'c', 'd'], ['c', 'd', 'e']], [[0, 1, 0, -100], [-100, 1, 0]])
    """
    from datasets import Dataset, DatasetDict, Features, Sequence, Value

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
    if tags_column == "tags" and "tags" not in dataset.column_names:  # Only the default may be absent.
        tags_column = None
    features = Features(
        {**dataset.features, ROW: Value("int64"), TOTAL: Value("int64"), NUMBERS: Sequence(Value("int64"))}
    )
    for name in filter(None, (words_column, tags_column)):
        if name not in features:
            raise InputError(f"The rows have no column {name!r}, only {dataset.column_names}.")
        if isinstance(features[name], Value):  # A string of words or tags becomes a list.
            features[name] = Sequence(Value("string"))
    split = partial(_split_rows, WordsField(tokenizer), room, overlap, words_column, tags_column)
    return dataset.with_format(None).map(
        split, batched=True, with_indices=True, features=features, desc="Splitting windows"
    )


def _split_rows(
    field: WordsField,
    room: int,
    overlap: int,
    words_column: str,
    tags_column: str | None,
    rows: Any,
    indices: list[int],
) -> dict[str, list[Any]]:
    columns, windows = dict(rows), []
    for at, index in enumerate(indices):
        row = {name: values[at] for name, values in columns.items()}
        words, tags = as_list(index, row[words_column], split_at_spaces), []
        if tags_column is not None:
            tags = as_list(index, row[tags_column], split_at_spaces, str | int)
            if len(tags) != len(words):
                raise RowError(index, f"{len(tags)} tags in {tags_column!r} for {len(words)} words")
        [pieces] = field.count_pieces([words])
        for number in np.flatnonzero(np.array(pieces) > room):  # A URL, say. Only its first piece bears the tag.
            while pieces[number] > room and len(words[number]) > 1:
                words[number] = words[number][: len(words[number]) * 3 // 4]
                [[pieces[number]]] = field.count_pieces([[words[number]]])
            if pieces[number] > room:
                raise RowError(
                    index, f"{words[number]!r} has {pieces[number]} pieces, and a window has room for {room}"
                )
        for start, numbers in _windows(offsets_of(pieces), room, overlap):
            window = row | {
                words_column: words[start : start + len(numbers)],
                ROW: index,
                TOTAL: len(words),
                NUMBERS: numbers,
            }
            if tags_column is not None:
                ignored = str(IGNORED) if tags and isinstance(tags[0], str) else IGNORED
                window[tags_column] = [ignored if number == CONTEXT else tags[number] for number in numbers]
            windows.append(window)
    return {name: [window[name] for window in windows] for name in (*columns, ROW, TOTAL, NUMBERS)}


def _windows(starts: np.ndarray, room: int, overlap: int) -> Iterator[tuple[int, list[int]]]:
    """Each window's first word, and its words' numbers. `starts` are the words' offsets among the pieces."""
    count, spans = len(starts) - 1, []
    first = 0
    while True:
        end = int(starts.searchsorted(starts[first] + room, side="right")) - 1
        spans.append((first, end))
        if end == count:
            break
        # Go back by the overlap, but not so far that the next word wouldn't fit.
        first = int(starts.searchsorted(max(starts[end] - overlap, starts[end + 1] - room)))
    # A word's context is the pieces on its poorer side.
    best, owners = np.full(count, -1), np.zeros(count, np.int64)
    for number, (first, end) in enumerate(spans):
        context = np.minimum(starts[first:end] - starts[first], starts[end] - starts[first + 1 : end + 1])
        better = first + np.flatnonzero(context > best[first:end])
        best[better], owners[better] = context[better - first], number
    for number, (first, end) in enumerate(spans):
        if not count or (owners[first:end] == number).any():
            yield first, np.where(owners[first:end] == number, np.arange(first, end), CONTEXT).tolist()
