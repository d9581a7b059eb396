"""This module writes the dataset card, which both `load_dataset` and people read."""

import json
import re
from collections.abc import Mapping
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData

from hf_batching.objectives.objective import Objective
from hf_batching.store.metadata import Metadata, description_of

FORMAT_VERSION = 2

UNFINISHED = "THIS-BUILD-IS-UNFINISHED-run-it-again.parquet"


def unfinished_card() -> str:
    """Return a card whose one data file doesn't exist, so that `load_dataset` fails with that file's name."""
    text = "hf_batching has not finished writing this folder. Run the same command again, and it resumes."
    return _card([text], configs=[{"config_name": "default", "data_files": UNFINISHED}])


def write_card(
    objective: type[Objective], all_metadata: Mapping[str, Metadata], globs: Mapping[str, str], content_hash: str
) -> str:
    lines = [f"# {objective.noun.capitalize()}s for pretraining", ""]
    lines.append(
        "Token ids, built by hf_batching. `hf_batching.load_pairs` and `datasets.load_dataset` open this folder."
    )
    lines.append("The rows are not masked: a collator does that.")
    lines.append("The tokenizer is in `tokenizer/`, unless the rows came with no record of one.")
    if objective.label is not None:
        lines.append("**Label 0 means that B follows A.**")
    lines += ["", f"Format version {FORMAT_VERSION}. Content hash `{content_hash}`."]
    for split, metadata in all_metadata.items():
        lines += ["", f"## Split {as_code(split)}", "", "| Figure | Value |", "|---|---|"]
        summary = objective.summary(metadata.stats, metadata.settings.get("block_size"))
        lines += [f"| {name} | {value} |" for name, value in summary.items()]
        if metadata.settings:
            lines += ["", "| Setting | Value |", "|---|---|"]
            lines += [f"| {as_code(name)} | {as_code(value)} |" for name, value in metadata.shown_settings().items()]
    config = {
        "config_name": "default",
        "description": f"content hash {content_hash}",  # `load_dataset` keys its cache on this, not on the files.
        "data_files": [{"split": split, "path": globs[split]} for split in all_metadata],
    }
    sizes = [  # With these, `load_dataset` notices a shard that is missing.
        {"name": split, "num_examples": objective.number_of_rows(metadata.stats), "num_bytes": metadata.stats["bytes"]}
        for split, metadata in all_metadata.items()
    ]
    info = {"description": description_of(all_metadata), "splits": sizes}
    return _card(lines, configs=[config], dataset_info=info, tags=["hf_batching"])


def _card(lines: list[str], **metadata: Any) -> str:
    card = DatasetCard("---\n{}\n---\n")  # With no metadata at all, it would log a warning.
    card.data, card.text = DatasetCardData(**metadata), "\n" + "\n".join(lines) + "\n"
    return str(card)


def as_code(value: object) -> str:
    """Write a value as code for a table cell, in which nothing acts as Markdown, HTML or a terminal code."""
    text = re.sub(r"[`|<>]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(value).strip('"'))
    return f"`{text or ' '}`"
