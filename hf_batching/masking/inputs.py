"""This module reads a batch's rows as checked, ragged ids, and takes off any padding that they came with."""

import numpy as np

from hf_batching.core.padding import IGNORED
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.rows import MOST_TOKEN_TYPES, Rows
from hf_batching.kernels.jit import Ints, kernel
from hf_batching.objectives.labels import FALSE, TRUE


def read_sequences(
    rows: Rows, size: int, pad: int, pad_has_other_role: bool
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray]:
    """Return the int32 ids without padding, any token types, any special tokens' mask, and int64 offsets [rows + 1].

    The first three have the shape [tokens]. An id outside a vocabulary of `size` tokens is refused.
    """
    rows.refuse_model_inputs()
    column = rows.integers("input_ids", 1)
    ids, offsets = column.values, column.offsets[0]
    if ids.dtype != np.int32:
        ids = ids.astype(np.int64, copy=False).clip(-1, size).astype(np.int32)
    outside, padded = _survey(ids, size, pad)
    if outside:
        why = f"is not an id of this tokenizer, which has {size} tokens"
        rows.refuse("input_ids", column, (ids < 0) | (ids >= size), why)
    types, attention = _read_types(rows, offsets), _beside(rows, "attention_mask", offsets)
    special = _beside(rows, "special_tokens_mask", offsets)
    protected = None if special is None else special.values != 0
    if attention is not None:
        real = attention.values != 0
    elif padded and not pad_has_other_role:
        real = ids != pad
    else:
        if padded:
            ends = offsets[1:][np.diff(offsets) > 1] - 1
            twice = np.zeros(len(ids), bool)
            twice[ends] = (ids[ends] == pad) & (ids[ends - 1] == pad)
            rows.refuse("input_ids", column, twice, "may be padding or another special token. Give an attention_mask")
        return ids, types, protected, offsets
    types, protected = (None if each is None else each[real] for each in (types, protected))
    return ids[real], types, protected, offsets_of(real)[offsets]


def read_pair_labels(rows: Rows, name: str) -> np.ndarray:
    column = rows.integers(name, 0)
    if not set(column.values.tolist()) <= {TRUE, FALSE, IGNORED}:
        rows.refuse(name, column, ~np.isin(column.values, [TRUE, FALSE, IGNORED]), "is not a pair's label: 0 or 1")
    return column.values.astype(np.int64)


def _read_types(rows: Rows, offsets: np.ndarray) -> np.ndarray | None:
    column = _beside(rows, "token_type_ids", offsets)
    if column is None:
        return None
    types = column.values
    if types.min(initial=0) < 0 or (types.itemsize > 1 and types.max(initial=0) >= MOST_TOKEN_TYPES):
        bad = (types < 0) | (types.astype(np.int64) >= MOST_TOKEN_TYPES)
        rows.refuse("token_type_ids", column, bad, f"is not a token type: those run from 0 to {MOST_TOKEN_TYPES - 1}")
    return types


def _beside(rows: Rows, name: str, offsets: np.ndarray) -> Ragged | None:
    """Return a column that must have a value for each id, or None if the rows lack it."""
    if name not in rows:
        return None
    column = rows.integers(name, 1)
    if column.offsets[0].tobytes() != offsets.tobytes():
        raise rows.error(
            int((column.offsets[0] != offsets).argmax()) - 1, name, "its length is not that of 'input_ids'"
        )
    return column


@kernel
def _survey(ids: Ints, size: int, pad: int) -> tuple[bool, bool]:
    """Return whether any id is outside the vocabulary, and whether any is the padding token."""
    greatest, nearest = np.uint32(0), np.uint32(1)
    for at in range(len(ids)):
        greatest = max(greatest, np.uint32(ids[at]))  # A negative id becomes huge.
        nearest = min(nearest, np.uint32(ids[at] ^ np.int32(pad)))
    return bool(greatest >= size), bool(nearest == 0)
