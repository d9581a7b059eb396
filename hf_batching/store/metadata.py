"""Metadata is what is known of how rows were made.

A Dataset carries it in its description. A folder's card has the metadata of all its splits in the same place, so
`load_dataset` hands it on.
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from hf_batching.core.description import read_description, to_description

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset


@dataclass
class Metadata:
    settings: dict[str, Any] = field(default_factory=dict)
    tokenizer: dict[str, Any] = field(default_factory=dict)  # It has the content's "hash", a "copy" and a Hub "name".
    stats: Counter[str] = field(default_factory=Counter)  # They are stored under the key "figures".

    @classmethod
    def from_dict(cls, metadata: Mapping[str, Any]) -> Self:
        return cls(metadata["settings"], metadata["tokenizer"], Counter(metadata["figures"]))

    def to_dict(self) -> dict[str, Any]:
        return {"settings": self.settings, "tokenizer": self.tokenizer, "figures": dict(sorted(self.stats.items()))}

    @classmethod
    def all_of(cls, dataset: "Dataset | IterableDataset") -> list[Self]:
        """Return the metadata of each build whose rows a Dataset or a stream may hold. Other rows have none."""
        builds: list[Self] = []
        split = re.sub(r"\[.*\]$", "", str(dataset.split))  # "train[:10%]" is of "train".
        for content in read_description(dataset):
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                splits = content.get("splits", {split: content})
                builds += map(cls.from_dict, [splits[split]] if split in splits else splits.values())
        return builds

    @classmethod
    def of(cls, dataset: "Dataset | IterableDataset") -> Self:
        """Return a dataset's metadata or, where it joins several builds, what is true of them all."""
        first, *others = cls.all_of(dataset) or [cls()]
        if not others:
            return first
        settings = {n: v for n, v in first.settings.items() if all(other.settings.get(n) == v for other in others)}
        alike = all(other.tokenizer.get("hash") == first.tokenizer.get("hash") for other in others)
        return cls(settings, first.tokenizer if alike else {})

    def description(self) -> str:
        return to_description(self.to_dict())

    def shown_settings(self) -> dict[str, Any]:
        if not self.tokenizer:
            return self.settings
        name = {"tokenizer": self.tokenizer["name"]} if self.tokenizer.get("name") else {}
        return {**name, "tokenizer hash": self.tokenizer["hash"], **self.settings}


def description_of(splits: Mapping[str, Metadata]) -> str:
    """Describe several splits at once, for a card or a builder."""
    return to_description({"splits": {split: metadata.to_dict() for split, metadata in splits.items()}})
