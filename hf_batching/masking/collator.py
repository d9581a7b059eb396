"""DataCollatorForPreTraining: pairs or blocks to padded, masked batches."""

import os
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
from hf_batching.core.rows import Rows
from hf_batching.corpus.encoding.encoder import Encoder
from hf_batching.corpus.encoding.pieces import SPECIAL, UNKNOWN
from hf_batching.masking.choose import choose
from hf_batching.masking.corrupt import corrupt
from hf_batching.masking.reading import read_pair_labels, read_sequences
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS
from hf_batching.store.record import Record
from hf_batching.store.tokenizers import require_tokenizer


def require_mask_token(tokenizer: Any) -> None:
    if tokenizer.mask_token_id is None:
        raise InputError("The tokenizer has no mask token. Use one made for masked language models, such as BERT's.")


@dataclass(eq=False)
class DataCollatorForPreTraining:
    """Pads and masks pairs, or single sequences, into a Batch of int64 model inputs.

    Each row has `mlm_probability` of its ordinary tokens chosen, and at least one. Of those, by default 80%
    become the mask token, 10% a random token, and 10% stay. With `mlm_probability=0` the pair label is `labels`.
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
    mask_replace_prob: float = 0.8
    random_replace_prob: float = 0.1

    def __post_init__(self) -> None:
        for name in ("mlm_probability", "mask_replace_prob", "random_replace_prob"):
            require_probability(name, getattr(self, name))
        if round(self.mask_replace_prob + self.random_replace_prob, 9) > 1:
            raise InputError("mask_replace_prob and random_replace_prob must add up to at most 1.")
        check_multiple(self.pad_to_multiple_of)
        tokenizer = self.tokenizer
        encoder = Encoder.of(tokenizer)
        if self.mlm_probability:
            require_mask_token(tokenizer)
        if tokenizer.pad_token_id is None:
            raise InputError("The tokenizer has no padding token.")
        self._pad, self._mask = tokenizer.pad_token_id, tokenizer.mask_token_id
        self._pad_has_other_role = list(tokenizer.special_tokens_map.values()).count(tokenizer.pad_token) > 1
        self._accepted: set[str] = set()  # The descriptions of the datasets whose record has been checked.
        self._flags, self._identity = encoder.flags, encoder.identity
        self._ordinary = np.flatnonzero(self._flags & (SPECIAL | UNKNOWN) == 0).astype(np.int32)
        self._epoch = torch.zeros((), dtype=torch.int64)
        if self.seed is not None:
            require_integer("seed", self.seed, 0)
            self._epoch.share_memory_()  # So that persistent workers see `set_epoch`.

    def set_epoch(self, epoch: int) -> None:
        """With `seed`, give the same batches other masks. Stock Trainer never calls this."""
        self._epoch.fill_(epoch)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        rows = Rows(examples)
        if rows.view is not None:
            self._check_record(rows.view.dataset)
        shown, types, offsets = read_sequences(rows, len(self._flags), self._pad, self._pad_has_other_role)
        labels = None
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

    def _check_record(self, dataset: Any) -> None:
        """Refuse a dataset that was built with another tokenizer."""
        if dataset.info.description not in self._accepted:
            require_tokenizer(Record.all_of(dataset), self._identity)
            self._accepted.add(dataset.info.description)

    def _masked(self, ids: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.seed is None:
            state = random_state(int(torch.randint(2**62, (), device="cpu")), _rank())
        else:
            state = random_state(self.seed, int(self._epoch), zlib.crc32(ids.data), zlib.crc32(offsets.data))
        places, leads = choose(
            ids, offsets, self._flags, float(self.mlm_probability), bool(self.whole_word_mask), state
        )
        if not len(places):
            raise InputError("The batch holds only special tokens, so its loss would be NaN. Drop empty texts.")
        shares = float(self.mask_replace_prob), float(self.random_replace_prob)
        return corrupt(ids, places, leads, self._ordinary, self._mask, *shares, state)

    def _pair_labels(self, rows: Rows) -> dict[str, torch.Tensor]:
        names = [name for name in PAIR_LABELS if name in rows]
        if not self.mlm_probability:
            names = names[:1] or ["labels" if "labels" in rows else NEXT_SENTENCE]
        labels = {name: torch.from_numpy(read_pair_labels(rows, name)) for name in names}
        return labels if self.mlm_probability else {"labels": labels[names[0]]}


def _rank() -> int:
    """Every rank seeds torch alike. A spawned DataLoader worker has no process group, but has torchrun's variable."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    return int(os.environ.get("RANK", 0))
