"""Survey: what can be judged only over all the files, whoever read each."""

from collections import Counter
from dataclasses import dataclass, field

from hf_batching.core.errors import InputError
from hf_batching.corpus.parts import Kind


@dataclass
class Survey:
    formats: Counter[str] = field(default_factory=Counter)  # How many files of each.
    kinds: dict[Kind, str] = field(default_factory=dict)  # Where each was first seen.
    matched: bool = False  # The boundary's pattern matched a line.

    def note_kind(self, kind: Kind, where: str) -> None:
        self.kinds.setdefault(kind, where)
        if len(self.kinds) > 1:
            text, sentences = self.kinds[Kind.TEXT], self.kinds[Kind.SENTENCES]
            raise InputError(f"{text} has plain text, but {sentences} a list of sentences. Use one form.")

    def add(self, other: "Survey") -> None:
        self.formats.update(other.formats)
        self.matched = self.matched or other.matched
        for kind, where in other.kinds.items():
            self.note_kind(kind, where)
