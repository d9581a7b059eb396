"""DataCollatorForPreTraining turns pairs or blocks into padded, masked batches."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from hf_batching.core.batch import Batch
from hf_batching.core.padding import IGNORED, attention_mask, check_multiple, pad, padded_width
from hf_batching.core.rows import Rows
from hf_batching.errors import InputError, require_integer, require_probability
from hf_batching.kernels.jit import Ints, Longs, kernel, load_kernels_before_fork
from hf_batching.masking.inputs import read_pair_labels, read_sequences
from hf_batching.masking.mask import USUAL_RATE, Masked, Masking, keys_by_content, keys_by_place, mask
from hf_batching.objectives.labels import NEXT_SENTENCE, PAIR_LABELS
from hf_batching.store.metadata import Metadata
from hf_batching.store.tokenizer_cache import require_tokenizer
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.tokenization.token_flags import SPECIAL, UNKNOWN

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

PLACES = "masked_places"  # In a trainer's batch, this int64 [labels] says where the labels are in the flattened rows.


@dataclass(frozen=True)
class Unmasked:
    """This holds a batch's rows, read and checked. It is not a tuple, so that loaders pass it on as it is."""

    ids: np.ndarray  # This is int32 [tokens], without padding.
    types: np.ndarray | None  # This holds an integer for each id.
    protected: np.ndarray | None  # This bool [tokens] marks ids that the rows themselves call special.
    offsets: np.ndarray  # This is int64 [rows + 1].
    pair_labels: dict[str, np.ndarray]  # Each is int64 [rows].


def require_mask_token(tokenizer: PreTrainedTokenizerBase) -> None:
    if tokenizer.mask_token_id is None:
        raise InputError("The tokenizer has no mask token. Use one made for masked language models, such as BERT's.")


@dataclass(eq=False)
class DataCollatorForPreTraining:
    """Pad and mask pairs, or single sequences, into a Batch of int64 model inputs.

    Args:
        tokenizer: The tokenizer that made the rows. It needs a padding token and, for masking, a mask token.
        mlm_probability: The share of each row's ordinary tokens that is chosen for prediction, and at least one token.
            With 0 nothing is masked, and the pair's label is `labels`.
        whole_word_mask: Whether to choose whole words, at the same rate.
        pad_to_multiple_of: A number to whose next multiple the batch's width is rounded up.
        seed: With a seed, masks depend only on it, on `set_epoch` and on the batch's content. Without one they come
            from torch's generator and the rank.
        mask_replace_prob: The share of the chosen tokens that become the mask token.
        random_replace_prob: The share of the chosen tokens that become a random token. The rest stay as they are.
        span_length: With a length, tokens are chosen in runs that have so many tokens on average.

    >>> collate = DataCollatorForPreTraining(tokenizer)
    >>> collate([{**tokenizer("The cat sat.", "It ran."), "next_sentence_label": 0}])
    Batch of 1
      input_ids: [1, 10] int64 cpu
      token_type_ids: [1, 10] int64 cpu
      attention_mask: [1, 10] int64 cpu
      labels: [1, 10] int64 cpu (target)
      next_sentence_label: [1] int64 cpu (target)
    """

    tokenizer: PreTrainedTokenizerBase = field(repr=False)
    _: KW_ONLY
    mlm_probability: float = USUAL_RATE
    whole_word_mask: bool = False
    pad_to_multiple_of: int | None = None
    seed: int | None = None
    mask_replace_prob: float = 0.8
    random_replace_prob: float = 0.1
    span_length: float | None = None

    def __post_init__(self) -> None:
        load_kernels_before_fork()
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
        self._accepted: set[str] = set()  # Datasets with these descriptions have had their metadata checked.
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
        """Give the same batches other masks, if there is a `seed`. Stock Trainer never calls this.

        Args:
            epoch: The number of the epoch. It also reaches a DataLoader's persistent workers.
        """
        self._epoch.fill_(epoch)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """Make one batch.

        Args:
            examples: Rows with `input_ids`, padded or not. They may also have `token_type_ids`, `attention_mask`,
                `special_tokens_mask`, whose ones are never masked, and `next_sentence_label` or `sentence_order_label`.

        Returns:
            A Batch with `input_ids`, `attention_mask`, `labels` and any `token_type_ids`, each int64 [rows, width], and
            any pair label, int64 [rows]. `labels` is -100 wherever no token was chosen. With `mlm_probability=0`,
            `labels` is the pair label.
        """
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

    # MaskedLMTrainer calls these steps one by one.

    def read(self, examples: Sequence[Mapping[str, Any]]) -> Unmasked:
        """Check the rows and take off any padding, but mask nothing yet.

        Args:
            examples: Rows such as the collator itself takes.

        Returns:
            The rows' ids, token types and pair labels, for `for_training`.
        """
        rows = Rows(examples)
        if rows.view is not None:
            self._check_metadata(rows.view.dataset)
        sequences = read_sequences(rows, len(self._usual.flags), self._pad, self._pad_has_other_role)
        return Unmasked(*sequences, self._pair_labels(rows))

    def for_training(self, rows: Unmasked, key: tuple[int, ...], rate: float) -> Batch:
        """Mask and pad rows under the collator's settings.

        Args:
            rows: The result of `read`.
            key: Integers that decide the masks, together with `seed`.
            rate: The share of tokens to choose, in place of `mlm_probability`.

        Returns:
            The collator's usual Batch, and in it `masked_places`, int64 [labels], which says where the labels are in
            the flattened rows. The model must not be given that key.
        """
        shares = self.mask_replace_prob, self.random_replace_prob
        how = Masking(*self._usual[:3], self.whole_word_mask, self.span_length, *shares)
        keys = keys_by_place(len(rows.offsets) - 1, self.seed or 0, *key)
        masked = mask(rows.ids, rows.offsets, keys, rate, how, rows.protected)
        return self._padded(rows, masked.ids, masked)

    def for_scoring(self, examples: Sequence[Mapping[str, Any]]) -> Batch:
        """Mask as BERT does, whatever the collator's settings, so that scores compare between any two runs.

        Args:
            examples: Rows such as the collator itself takes. A row's mask depends on that row alone.

        Returns:
            A Batch with the keys of `for_training`.
        """
        rows = self.read(examples)
        keys = keys_by_content(rows.ids, rows.offsets)
        masked = mask(rows.ids, rows.offsets, keys, USUAL_RATE, self._usual, rows.protected)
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

    def _check_metadata(self, dataset: "Dataset | IterableDataset") -> None:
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
    """Return the padded rows' labels, int64 [rows, width], and their places in the flattened rows, int64 [labels]."""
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
