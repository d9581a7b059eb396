"""This module reads and writes the JSON that a dataset carries in `info.description`.

`select`, `shuffle`, `map` and `save_to_disk` keep a description, and `concatenate_datasets` joins several with a blank
line between them. So each object is written on one line, and a description may hold several beside a user's own text.
"""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset


def to_description(content: dict[str, Any]) -> str:
    """Write one object as a description. Angle brackets are escaped, since some viewers show a card's YAML as HTML."""
    return json.dumps(content).replace("<", "\\u003c").replace(">", "\\u003e")


def read_description(dataset: "Dataset | IterableDataset") -> list[dict[str, Any]]:
    """Return the JSON objects in the description of a Dataset or a stream, and ignore any other text."""
    found = []
    for paragraph in (dataset.info.description or "").split("\n\n"):
        with suppress(ValueError):
            found.append(json.loads(paragraph))
    return [content for content in found if isinstance(content, dict)]
