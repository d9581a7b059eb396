"""The settings of a build, and the layout of a pair."""

from dataclasses import dataclass
from typing import Any

from hf_batching.core.errors import InputError, require_choice, require_integer, require_probability
from hf_batching.core.tokenizer import frame
from hf_batching.corpus.sentences import require_language

MAX_BLOCK_SIZE = 2**20
LABEL_COLUMNS = {"nsp": "next_sentence_label", "sop": "sentence_order_label"}


@dataclass(frozen=True)
class Settings:
    """The arguments of `build_pairs` on which the rows depend."""

    block_size: int = 512
    break_mode: str = "doc"
    objective: str = "nsp"
    short_seq_prob: float = 0.1
    passes: int | None = 1
    seed: int = 0
    language: str = "en"

    def __post_init__(self) -> None:
        require_integer("block_size", self.block_size, 1)
        if self.block_size > MAX_BLOCK_SIZE:
            raise InputError(f"block_size={self.block_size} is over the limit of {MAX_BLOCK_SIZE:,}.")
        require_language(self.language)
        require_choice("break_mode", self.break_mode, ("doc", "none"))
        require_choice("objective", self.objective, tuple(LABEL_COLUMNS))
        require_probability("short_seq_prob", self.short_seq_prob)
        require_integer("seed", self.seed, 0)
        if self.passes is not None:
            require_integer("passes", self.passes, 1)
        for name, value in vars(self).items():  # NumPy's numbers would not go into JSON.
            object.__setattr__(self, name, value.item() if hasattr(value, "item") else value)


@dataclass(frozen=True)
class Template:
    """A tokenizer's pair layout: `special[:a]`, half A, `special[a:b]`, half B, `special[b:]`."""

    special: tuple[int, ...]
    a: int
    b: int
    types: tuple[int, ...] | None  # Of the special tokens, then of A and of B. None if the model takes none.

    @classmethod
    def of(cls, tokenizer: Any) -> "Template":
        pair = frame(tokenizer, "x", "x")
        places = [at for at, special in enumerate(pair.special_tokens_mask) if special]
        halves = [at for at, special in enumerate(pair.special_tokens_mask) if not special]
        if len(halves) != 2 or halves[1] - halves[0] < 2:
            raise InputError(
                "The tokenizer has no pair template: it puts no separator between two texts. "
                "Use one made for pairs, such as BERT's, RoBERTa's or XLM-R's."
            )
        typed = any(pair.type_ids) or "token_type_ids" in tokenizer.model_input_names
        types = tuple(pair.type_ids[at] for at in places + halves) if typed else None
        return cls(tuple(pair.ids[at] for at in places), halves[0], halves[1] - 1, types)

    def room(self, block_size: int) -> int:
        """How many tokens of text fit in a block."""
        # With less than 4, a text of odd length can't always be cut into pairs that use each token once.
        if block_size < len(self.special) + 4:
            raise InputError(
                f"block_size={block_size} is too small: the pair template takes {len(self.special)} "
                f"tokens and the halves 4, so it must be at least {len(self.special) + 4}."
            )
        return block_size - len(self.special)
