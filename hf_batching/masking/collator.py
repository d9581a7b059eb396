"""DataCollatorForPreTraining: pairs or blocks to padded, masked batches."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED, attention_mask, check_multiple, pad, padded_width
from hf_batching.core.rows import Rows
from hf_batching.errors import InputError, require_integer, require_probability
from hf_batching.kernels.jit import Ints, Longs, kernel, share_with_workers
from hf_batching.masking.inputs import read_pair_labels, read_sequences
from hf_batching.masking.mask import USUAL_RATE, Masked, Masking, keys_by_content, keys_by_place, mask
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS
from hf_batching.store.metadata import Metadata
from hf_batching.store.tokenizer_cache import require_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.tokenization.token_flags import SPECIAL, UNKNOWN

PLACES = "masked_places"  # In a trainer's batch: where the labels are, in the flattened rows.


@dataclass(frozen=True)
class Unmasked:
    """A batch's rows, read and checked. It is no tuple, so that loaders pass it on as it is."""

    ids: np.ndarray
    types: np.ndarray | None
    offsets: np.ndarray
    pair_labels: dict[str, np.ndarray]


def require_mask_token(tokenizer: Any) -> None:
    if tokenizer.mask_token_id is None:
        raise InputError("The tokenizer has no mask token. Use one made for masked language models, such as BERT's.")


@dataclass(eq=False)
class DataCollatorForPreTraining:
    """Pads and masks pairs, or single sequences, into a Batch of int64 model inputs.

    Each row has `mlm_probability` of its ordinary tokens chosen, and at least one. Of those, by default 80%
    become the mask token, 10% a random token, and 10% stay. With `span_length`, they are chosen in runs of that mean
    length. With `mlm_probability=0` nothing is masked, and the pair label is `labels`.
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
    mlm_probability: float = USUAL_RATE
    whole_word_mask: bool = False
    pad_to_multiple_of: int | None = None
    seed: int | None = None
    mask_replace_prob: float = 0.8
    random_replace_prob: float = 0.1
    span_length: float | None = None

    def __post_init__(self) -> None:
        share_with_workers()
        for name in ("mlm_probability", "mask_replace_prob", "random_replace_prob"):
            require_probability(name, getattr(self, name))
        if round(self.mask_replace_prob + self.random_replace_prob, 9) > 1:
            raise InputError("mask_replace_prob and random_replace_prob must add up to at most 1.")
        if self.span_length is not None and not 1 <= self.span_length < np.inf:
            raise InputError(f"span_length is a mean number of tokens, so it is at least 1, not {self.span_length!r}.")
        check_multiple(self.pad_to_multiple_of)
        tokenizer = self.tokenizer
        bulk_tokenizer = BulkTokenizer.of(tokenizer)
        if self.mlm_probability:
            require_mask_token(tokenizer)
        if tokenizer.pad_token_id is None:
            raise InputError("The tokenizer has no padding token.")
        self._pad = tokenizer.pad_token_id
        self._pad_has_other_role = list(tokenizer.special_tokens_map.values()).count(tokenizer.pad_token) > 1
        self._accepted: set[str] = set()  # The descriptions of the datasets whose record has been checked.
        ordinary = np.flatnonzero(bulk_tokenizer.flags & (SPECIAL | UNKNOWN) == 0).astype(np.int32)
        self._identity, self._usual = (
            bulk_tokenizer.identity,
            Masking(bulk_tokenizer.flags, ordinary, tokenizer.mask_token_id),
        )
        self._epoch = torch.zeros((), dtype=torch.int64)
        if self.seed is not None:
            require_integer("seed", self.seed, 0)
            self._epoch.share_memory_()  # So that persistent workers see `set_epoch`.

    def set_epoch(self, epoch: int) -> None:
        """With `seed`, give the same batches other masks. Stock Trainer never calls this."""
        self._epoch.fill_(epoch)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        rows = self.read(examples)
        if not self.mlm_probability:
            return self._padded(rows, rows.ids)
        if self.seed is None:
            key: tuple[int, ...] = int(torch.randint(2**62, (), device="cpu")), _rank()
        else:
            key = int(self._epoch), zlib.crc32(rows.ids.data), zlib.crc32(rows.offsets.data)
        batch = self.for_training(rows, key, self.mlm_probability)
        del batch[PLACES]  # Every key of a batch reaches the model.
        return batch

    # The steps, for MaskedLMTrainer.

    def read(self, examples: Sequence[Mapping[str, Any]]) -> Unmasked:
        rows = Rows(examples)
        if rows.view is not None:
            self._check_metadata(rows.view.dataset)
        sequences = read_sequences(rows, len(self._usual.flags), self._pad, self._pad_has_other_role)
        return Unmasked(*sequences, self._pair_labels(rows))

    def for_training(self, rows: Unmasked, key: tuple[int, ...], rate: float) -> Batch:
        shares = self.mask_replace_prob, self.random_replace_prob
        how = Masking(*self._usual[:3], self.whole_word_mask, self.span_length, *shares)
        keys = keys_by_place(len(rows.offsets) - 1, self.seed or 0, *key)
        masked = mask(rows.ids, rows.offsets, keys, rate, how)
        return self._padded(rows, masked.ids, masked)

    def for_scoring(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """BERT's masks, which depend on each row alone, so that scores can be compared between any two runs."""
        rows = self.read(examples)
        masked = mask(rows.ids, rows.offsets, keys_by_content(rows.ids, rows.offsets), USUAL_RATE, self._usual)
        return self._padded(rows, masked.ids, masked)

    def _padded(self, rows: Unmasked, shown: np.ndarray, masked: Masked | None = None) -> Batch:
        offsets = rows.offsets
        width = padded_width(offsets, self.pad_to_multiple_of)
        arrays = {"input_ids": pad(shown, offsets, self._pad, width)}
        if rows.types is not None:
            arrays["token_type_ids"] = pad(rows.types, offsets, 0, width)
        arrays["attention_mask"] = attention_mask(offsets[1:] - offsets[:-1], width)
        if masked is not None:
            arrays["labels"], arrays[PLACES] = _labels(masked.places, masked.targets, masked.offsets, offsets, width)
        return Batch({name: torch.from_numpy(array) for name, array in (arrays | rows.pair_labels).items()})

    def _check_metadata(self, dataset: Any) -> None:
        """Refuse a dataset that was built with another tokenizer."""
        if dataset.info.description not in self._accepted:
            require_tokenizer(Metadata.all_of(dataset), self._identity)
            self._accepted.add(dataset.info.description)

    def _pair_labels(self, rows: Rows) -> dict[str, np.ndarray]:
        names = [name for name in PAIR_LABELS if name in rows]
        if self.mlm_probability:
            return {name: read_pair_labels(rows, name) for name in names}
        return {
            "labels": read_pair_labels(rows, names[0] if names else "labels" if "labels" in rows else NEXT_SENTENCE)
        }


@kernel
def _labels(places: Ints, targets: Ints, bounds: Longs, offsets: Longs, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the padded rows, and the places among those."""
    labels, padded = np.full((len(offsets) - 1, width), IGNORED, np.int64), np.empty(len(places), np.int64)
    for row in range(len(labels)):
        for i in range(bounds[row], bounds[row + 1]):
            labels[row, places[i] - offsets[row]] = targets[i]
            padded[i] = row * width + places[i] - offsets[row]
    return labels, padded


def _rank() -> int:
    """Every rank seeds torch alike. A spawned DataLoader worker has no process group, but has torchrun's variable."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    return int(os.environ.get("RANK", 0))
