"""The record of a build, and the dataset card that shows it."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from hf_batching.pairs.figures import Figures

if TYPE_CHECKING:
    from hf_batching.pairs.pairer import Pairer

FORMAT_VERSION = 1

# Its one data file doesn't exist, so `load_dataset` fails with that file's name.
UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: THIS-BUILD-IS-UNFINISHED-run-it-again.parquet
---
hf_batching has not finished writing this folder. Run the same command again, and it goes on.
"""


@dataclass
class Record:
    """What is known of how pairs were made. A Dataset carries it as JSON in `info.description`."""

    settings: dict[str, Any] = field(default_factory=dict)
    tokenizer: dict[str, Any] = field(default_factory=dict)
    figures: Figures = field(default_factory=Figures)

    @classmethod
    def of(cls, pairer: "Pairer", name: str, figures: Figures, reading: dict[str, Any] | None = None) -> "Record":
        tokenizer = {"name": name, "hash": pairer.encoder.identity, "template": asdict(pairer.template)}
        return cls({**(reading or {}), **asdict(pairer.settings), "algorithm": pairer.algorithm}, tokenizer, figures)

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Record":
        return cls(record["settings"], record["tokenizer"], Figures(**record["figures"]))

    @classmethod
    def of_dataset(cls, pairs: Any) -> "Record":
        """Empty for pairs that come from elsewhere."""
        try:
            return cls.from_dict(json.loads(pairs.info.description))
        except (ValueError, TypeError, KeyError):
            return cls()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def shown_settings(self) -> dict[str, Any]:
        known = (
            {"tokenizer": self.tokenizer["name"], "tokenizer hash": self.tokenizer["hash"]} if self.tokenizer else {}
        )
        return {**known, **self.settings}


def write_card(records: dict[str, Record], content_hash: str) -> str:
    # `load_dataset` keys its cache on the YAML and not on the files, so the hash must stand there.
    lines = ["---", "configs:", "- config_name: default", f"  description: content hash {content_hash}"]
    lines.append("  data_files:")
    for split in records:
        lines += [f"  - split: {json.dumps(split)}", f"    path: data/{split}/*/*.parquet"]
    lines += ["dataset_info:", "  splits:"]  # With these, `load_dataset` notices a shard that is missing.
    for split, record in records.items():
        lines += [f"  - name: {json.dumps(split)}", f"    num_examples: {record.figures.pairs}"]
    lines += ["tags:", "- hf_batching", "---", "", "# Sentence pairs", ""]
    lines += [
        "Token ids for BERT-style pretraining, built by hf_batching. **Label 0 means that B follows A.**",
        "`datasets.load_dataset` opens this folder. The pairs are not masked: a collator does that.",
        "",
        f"Format version {FORMAT_VERSION}. Content hash `{content_hash}`.",
    ]
    for split, record in records.items():
        lines += ["", f"## Split {_code(split)}", "", "| Figure | Value |", "|---|---|"]
        summary = record.figures.summary(record.settings.get("block_size"))
        lines += [f"| {name} | {value} |" for name, value in summary.items()]
        if record.settings:
            lines += ["", "| Setting | Value |", "|---|---|"]
            lines += [f"| {_code(name)} | {_code(value)} |" for name, value in record.shown_settings().items()]
    return "\n".join(lines) + "\n"


def _code(value: object) -> str:
    """A code span for a table cell, in which nothing acts as Markdown, HTML or a terminal code."""
    text = re.sub(r"[`|<>]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(value).strip('"'))
    return f"`{text or ' '}`"
