"""An Objective is a pure function from a pool, the settings and a random state to rows.

A subclass says how many texts a row has and what its label is called, and plans which tokens go where. The
columns, the stats and their summary follow from that. Its fields are its settings.
"""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.core.ragged import to_arrow
from hf_batching.errors import InputError, require_choice, require_integer
from hf_batching.objectives.template import Template
from hf_batching.objectives.tokens import Tokens
from hf_batching.tokenization.token_flags import UNKNOWN

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MAX_BLOCK_SIZE = 2**20

Stats = Counter[str]  # These counts add up over pools with `update`.


class RowPlan(NamedTuple):
    """A RowPlan says which tokens make each row."""

    ids: np.ndarray  # This is int32 [tokens].
    bounds: np.ndarray  # This int64 [rows, 2 * texts] holds the start and the end of each text among the ids.
    labels: np.ndarray | None = None  # This is int64 [rows].


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    name: ClassVar[str]
    noun: ClassVar[str]  # One row is called this.
    texts: ClassVar[int]  # A row holds this many texts.
    least_room: ClassVar[int]  # A row must have room for this many tokens of text.
    needs_sentences: ClassVar[bool] = True  # It needs every sentence end, and not only one here and there.
    label: ClassVar[str | None] = None
    label_names: ClassVar[tuple[str, ...]] = ()

    block_size: int = 512
    break_mode: str = "doc"
    passes: int | None = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_integer("block_size", self.block_size, 1)
        if self.block_size > MAX_BLOCK_SIZE:
            raise InputError(f"block_size={self.block_size} is over the limit of {MAX_BLOCK_SIZE:,}.")
        require_choice("break_mode", self.break_mode, ("doc", "none"))
        require_integer("seed", self.seed, 0)
        if self.passes is not None:
            require_integer("passes", self.passes, 1)
        for name, value in vars(self).items():  # NumPy's numbers would not go into JSON.
            object.__setattr__(self, name, value.item() if hasattr(value, "item") else value)

    @property
    def settings(self) -> dict[str, Any]:
        return {"objective": self.name, **asdict(self)}

    # These methods make the rows.

    @abstractmethod
    def plan(self, tokens: Tokens, template: Template, state: np.ndarray) -> RowPlan:
        """Decide which tokens make each row, in the rows' final order."""

    def template(self, tokenizer: "PreTrainedTokenizerBase") -> Template:
        template = Template.of(tokenizer, self.texts)
        if self.room(template) < self.least_room:
            specials = len(template.specials)
            raise InputError(
                f"block_size={self.block_size} is too small: the template takes {specials} tokens and the text "
                f"{self.least_room}, so it must be at least {specials + self.least_room}."
            )
        return template

    def room(self, template: Template) -> int:
        """Return how many tokens of text fit in a row."""
        return self.block_size - len(template.specials)

    def schema(self, template: Template) -> pa.Schema:
        columns = {"input_ids": pa.list_(pa.int32())}
        if template.types is not None:
            columns["token_type_ids"] = pa.list_(pa.int8())
        if self.label is not None:
            columns[self.label] = pa.int64()
        return pa.schema(columns | {"length": pa.int32()})

    def rows(self, plan: RowPlan, template: Template) -> pa.Table:
        schema = self.schema(template)
        ids, types, offsets = template.fill(plan.ids, plan.bounds)
        columns = {
            "input_ids": to_arrow(ids, offsets),
            "token_type_ids": None if types is None else to_arrow(types, offsets),
            self.label: plan.labels,
            "length": np.diff(offsets).astype(np.int32),
        }
        return pa.table([columns[name] for name in schema.names], schema=schema)

    # These methods count the stats.

    def count_corpus(self, tokens: Tokens) -> Stats:
        sizes = tokens.of_own_documents(np.diff(tokens.documents))
        unknown = np.flatnonzero(tokens.flags & UNKNOWN).tolist()
        return Counter(
            documents=int(np.count_nonzero(sizes)),
            tokens=len(tokens.ids),
            unknown_tokens=sum(int(np.count_nonzero(tokens.ids == each)) for each in unknown),
            empty_documents=int(np.count_nonzero(sizes == 0)),
        )

    def count_plan(self, plan: RowPlan) -> Stats:
        """Count what the rows themselves don't show."""
        return Counter()

    @classmethod
    def count_rows(cls, rows: pa.Table) -> Stats:
        tokens = pc.sum(pc.list_value_length(rows["input_ids"])).as_py() or 0
        return Counter({f"{cls.noun}s": len(rows), f"{cls.noun}_tokens": tokens, "bytes": rows.nbytes})

    @classmethod
    def number_of_rows(cls, stats: Stats) -> int:
        return stats[f"{cls.noun}s"]

    @classmethod
    def summary(cls, stats: Stats, block_size: int | None) -> dict[str, str]:
        """Return the lines that the command and the dataset card show."""
        rows, lines = cls.number_of_rows(stats), {}
        if stats["tokens"]:
            lines = {name: f"{stats[name]:,}" for name in ("documents", "sentences", "tokens") if stats[name]}
            lines["unknown tokens"] = f"{stats['unknown_tokens'] / stats['tokens']:.2%}"
            lines["skipped"] = cls.skipped(stats)
        lines[f"{cls.noun}s"] = f"{rows:,}"
        if block_size:
            lines["fill"] = f"{stats[f'{cls.noun}_tokens'] / rows / block_size:.1%}"
        return lines

    @classmethod
    def skipped(cls, stats: Stats) -> str:
        return f"{stats['empty_documents']:,} empty documents"

    # These methods judge a corpus.

    def suits(self, stats: Stats) -> bool:
        """Return whether a corpus that begins with these stats is beyond doubt."""
        return self.number_of_rows(stats) > 0

    def check(self, stats: Stats) -> None:
        """Refuse, if necessary, a corpus that has been in doubt throughout."""
        if not self.number_of_rows(stats):
            raise InputError(f"The corpus gives no {self.noun}: it has only {self.skipped(stats)}.")
