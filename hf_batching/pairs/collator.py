"""DataCollatorForPreTraining: pairs to padded, masked batches."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.errors import InputError, require_integer, require_probability
from hf_batching.core.jit import random_state
from hf_batching.core.padding import check_multiple, padded_width
from hf_batching.core.pieces import SPECIAL, UNKNOWN, piece_flags
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.rows import Rows
from hf_batching.core.tokenizer import describe, require_mask_token, special_ids
from hf_batching.pairs.masking import mask_rows, pad_rows, pad_types
from hf_batching.pairs.settings import LABEL_COLUMNS


@dataclass(eq=False)
class DataCollatorForPreTraining:
    """Pads and masks pairs, or single sequences, into a Batch of int64 model inputs.

    Each row has `mlm_probability` of its ordinary tokens chosen, and at least one. Of those, 80% become the
    mask token, 10% a random token, and 10% stay. With `mlm_probability=0` the pair label is `labels`.
    Masks come from torch's generator or, with `seed`, from the seed, `set_epoch` and the batch's content.

    >>> collate = DataCollatorForPreTraining(tokenizer)
    >>> collate([{**tokenizer("The cat sat.", "It ran."), "next_sentence_label": 0}])
    Batch of 1
      input_ids: [1, 10] int64 cpu
      token_type_ids: [1, 10] int64 cpu
      attention_mask: [1, 10] int64 cpu
      labels: [1, 10] int64 cpu (target)
      next_sentence_label: [1] int64 cpu (target)
    """

    tokenizer: Any = field(repr=False)
    _: KW_ONLY
    mlm_probability: float = 0.15
    whole_word_mask: bool = False
    pad_to_multiple_of: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_probability("mlm_probability", self.mlm_probability)
        check_multiple(self.pad_to_multiple_of)
        tokenizer = self.tokenizer
        description = describe(tokenizer)
        if self.mlm_probability:
            require_mask_token(tokenizer)
        if tokenizer.pad_token_id is None:
            raise InputError("The tokenizer has no padding token.")
        self._pad, self._mask = tokenizer.pad_token_id, tokenizer.mask_token_id
        self._flags = piece_flags(description, special_ids(tokenizer), tokenizer.unk_token_id)
        self._plain = np.flatnonzero(self._flags & (SPECIAL | UNKNOWN) == 0).astype(np.int32)
        self._epoch = torch.zeros((), dtype=torch.int64)
        if self.seed is not None:
            require_integer("seed", self.seed, 0)
            self._epoch.share_memory_()  # So that persistent workers see `set_epoch`.

    def set_epoch(self, epoch: int) -> None:
        """With `seed`, give the same batches other masks. Trainer never calls this."""
        self._epoch.fill_(epoch)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        rows = Rows(examples)
        ids, types = self._sequences(rows)
        offsets = ids.offsets[0]
        names = ["input_ids", *["token_type_ids"] * (types is not None), "attention_mask"]
        names += ["labels"] * bool(self.mlm_probability)
        block = np.empty((len(names), len(rows), padded_width(offsets, self.pad_to_multiple_of)), np.int64)
        arrays = dict(zip(names, block, strict=True))
        values, size = ids.values, len(self._flags)
        if values.dtype != np.int32:
            values = values.astype(np.int64, copy=False).clip(-1, size).astype(np.int32)
        least, greatest = pad_rows(values, offsets, self._pad, arrays["input_ids"], arrays["attention_mask"])
        if least < 0 or greatest >= size:
            outside = (ids.values < 0) | (ids.values >= size)
            rows.refuse("input_ids", ids, outside, f"is not an id of this tokenizer, which has {size} tokens")
        if types is not None:
            types = types.view(np.uint8) if types.itemsize == 1 else types.astype(np.uint8)
            pad_types(types, offsets, arrays["token_type_ids"])
        if self.mlm_probability:
            self._corrupt(values, offsets, arrays["input_ids"], arrays["labels"])
        fields = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Batch(fields | self._pair_labels(rows))

    def _sequences(self, rows: Rows) -> tuple[Ragged, np.ndarray | None]:
        """The ids and the token types, less any padding that the rows came with."""
        ids = rows.integers("input_ids", 1)

        def beside(name: str) -> np.ndarray | None:
            if name not in rows:
                return None
            column = rows.integers(name, 1)
            if (differ := column.offsets[0] != ids.offsets[0]).any():
                raise rows.error(int(differ.argmax()) - 1, name, "its length is not that of 'input_ids'")
            return column.values

        types, attention = beside("token_type_ids"), beside("attention_mask")
        if attention is None or (real := attention != 0).all():
            return ids, types
        return Ragged(ids.values[real], (offsets_of(real)[ids.offsets[0]],)), None if types is None else types[real]

    def _corrupt(self, values: np.ndarray, offsets: np.ndarray, ids: np.ndarray, labels: np.ndarray) -> None:
        if self.seed is None:
            state = random_state(int(torch.randint(2**62, (), device="cpu")))
        else:
            state = random_state(self.seed, int(self._epoch), zlib.crc32(values.data), zlib.crc32(offsets.data))
        how = self._mask, float(self.mlm_probability), bool(self.whole_word_mask)
        if not mask_rows(ids, labels, offsets, self._flags, self._plain, *how, state):
            raise InputError("The batch holds only special tokens, so its loss would be NaN. Drop empty texts.")

    def _pair_labels(self, rows: Rows) -> dict[str, torch.Tensor]:
        names = [name for name in LABEL_COLUMNS.values() if name in rows]
        if not self.mlm_probability:
            names = names[:1] or ["labels" if "labels" in rows else LABEL_COLUMNS["nsp"]]
        return {
            name if self.mlm_probability else "labels": torch.from_numpy(rows.integers(name, 0).values.astype(np.int64))
            for name in names
        }
