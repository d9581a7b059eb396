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
from hf_batching.core.padding import IGNORED, attention_mask, check_multiple, pad, padded_width
from hf_batching.core.ragged import Ragged, offsets_of
from hf_batching.core.rows import Rows
from hf_batching.core.tokenizer import describe, special_ids
from hf_batching.corpus.encoding.pieces import SPECIAL, UNKNOWN, piece_flags
from hf_batching.masking.choose import choose
from hf_batching.masking.corrupt import corrupt
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS


def require_mask_token(tokenizer: Any) -> None:
    if tokenizer.mask_token_id is None:
        raise InputError("The tokenizer has no mask token. Use one made for masked language models, such as BERT's.")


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
        self._ordinary = np.flatnonzero(self._flags & (SPECIAL | UNKNOWN) == 0).astype(np.int32)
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
        shown, offsets, labels = self._checked(rows, ids), ids.offsets[0], None
        if self.mlm_probability:
            shown, labels = self._masked(shown, offsets)

        width = padded_width(offsets, self.pad_to_multiple_of)
        arrays = {"input_ids": pad(shown, offsets, self._pad, width)}
        if types is not None:
            arrays["token_type_ids"] = pad(types, offsets, 0, width)
        arrays["attention_mask"] = attention_mask(offsets, width)
        if labels is not None:
            arrays["labels"] = pad(labels, offsets, IGNORED, width)
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()} | self._pair_labels(rows))

    def _checked(self, rows: Rows, ids: Ragged) -> np.ndarray:
        values, size = ids.values, len(self._flags)
        if len(values) and not 0 <= values.min() <= values.max() < size:
            outside = (values < 0) | (values >= size)
            rows.refuse("input_ids", ids, outside, f"is not an id of this tokenizer, which has {size} tokens")
        return values.astype(np.int32, copy=False)

    def _sequences(self, rows: Rows) -> tuple[Ragged, np.ndarray | None]:
        """The ids and the token types, less any padding that the rows came with."""
        ids = rows.integers("input_ids", 1)

        def beside(name: str) -> np.ndarray | None:
            if name not in rows:
                return None
            column = rows.integers(name, 1)
            if column.offsets[0].tobytes() != ids.offsets[0].tobytes():
                differ = column.offsets[0] != ids.offsets[0]
                raise rows.error(int(differ.argmax()) - 1, name, "its length is not that of 'input_ids'")
            return column.values

        types, attention = beside("token_type_ids"), beside("attention_mask")
        if attention is None or (real := attention != 0).all():
            return ids, types
        return Ragged(ids.values[real], (offsets_of(real)[ids.offsets[0]],)), None if types is None else types[real]

    def _masked(self, ids: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.seed is None:
            state = random_state(int(torch.randint(2**62, (), device="cpu")))
        else:
            state = random_state(self.seed, int(self._epoch), zlib.crc32(ids.data), zlib.crc32(offsets.data))
        places, leads = choose(
            ids, offsets, self._flags, float(self.mlm_probability), bool(self.whole_word_mask), state
        )
        if not len(places):
            raise InputError("The batch holds only special tokens, so its loss would be NaN. Drop empty texts.")
        return corrupt(ids, places, leads, self._ordinary, self._mask, 0.8, 0.1, state)

    def _pair_labels(self, rows: Rows) -> dict[str, torch.Tensor]:
        names = [name for name in PAIR_LABELS if name in rows]
        if not self.mlm_probability:
            names = names[:1] or ["labels" if "labels" in rows else NEXT_SENTENCE]
        return {
            name if self.mlm_probability else "labels": torch.from_numpy(rows.integers(name, 0).values.astype(np.int64))
            for name in names
        }
