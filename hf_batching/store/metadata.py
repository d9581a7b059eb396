"""Record: what is known of how rows were made.

A Dataset carries it as JSON in `info.description`, which `select`, `shuffle` and `save_to_disk` keep. A folder's
card has the records of all its splits in the same place, so `load_dataset` hands them on.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from hf_batching.holdout.sides import joined_sides


@dataclass
class Metadata:
    settings: dict[str, Any] = field(default_factory=dict)
    tokenizer: dict[str, Any] = field(default_factory=dict)  # Its content "hash", shelf "copy" and Hub "name".
    stats: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_dict(cls, metadata: Mapping[str, Any]) -> Self:
        return cls(metadata["settings"], metadata["tokenizer"], Counter(metadata["figures"]))

    def to_dict(self) -> dict[str, Any]:
        return {"settings": self.settings, "tokenizer": self.tokenizer, "figures": dict(sorted(self.stats.items()))}

    @classmethod
    def all_of(cls, dataset: Any) -> list[Self]:
        """The records of the builds whose rows a Dataset or a stream may hold. Rows from elsewhere have none."""
        all_metadata: list[Self] = []
        split = re.sub(r"\[.*\]$", "", str(dataset.split))  # "train[:10%]" is of "train".
        for text in (dataset.info.description or "").split("\n\n"):  # So `concatenate_datasets` joins them.
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                found = json.loads(text)
                splits = found.get("splits", {split: found})
                all_metadata += map(cls.from_dict, [splits[split]] if split in splits else splits.values())
        return all_metadata

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """A dataset's record or, where it joins several builds, what is true of them all."""
        first, *others = cls.all_of(dataset) or [cls()]
        if not others:
            return first
        settings = {n: v for n, v in first.settings.items() if all(other.settings.get(n) == v for other in others)}
        settings |= joined_sides([metadata.settings for metadata in (first, *others)])
        alike = all(other.tokenizer.get("hash") == first.tokenizer.get("hash") for other in others)
        return cls(settings, first.tokenizer if alike else {})

    def description(self) -> str:
        return json.dumps(self.to_dict())

    def shown_settings(self) -> dict[str, Any]:
        if not self.tokenizer:
            return self.settings
        name = {"tokenizer": self.tokenizer["name"]} if self.tokenizer.get("name") else {}
        return {**name, "tokenizer hash": self.tokenizer["hash"], **self.settings}


def description_of(all_metadata: Mapping[str, Metadata]) -> str:
    """The records of several splits, for a card or a builder."""
    text = json.dumps({"splits": {split: metadata.to_dict() for split, metadata in all_metadata.items()}})
    return text.replace("<", "\\u003c").replace(">", "\\u003e")  # Some viewers show a card's YAML as HTML.
