"""The figures of a build. They add up over pools."""

from dataclasses import astuple, dataclass

from hf_batching.core.errors import InputError

SHORT_SENTENCE = 128  # Tokens.


@dataclass
class Figures:
    documents: int = 0  # Those that were used.
    sentences: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    empty_documents: int = 0
    one_token_documents: int = 0
    one_sentence_documents: int = 0  # Of one short sentence.
    pairs: int = 0
    true_pairs: int = 0
    pair_tokens: int = 0  # With the special tokens.

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def check_documents(self, break_mode: str) -> None:
        documents = self.documents + self.one_token_documents
        short = self.one_sentence_documents + self.one_token_documents
        if break_mode == "doc" and documents >= 100 and short > 0.9 * documents:
            raise InputError(
                f"{short:,} of {documents:,} documents are one short sentence, so hardly any sentence has a "
                "next one. The usual causes are a blank line after each sentence, or one sentence a row. "
                "In plain text, group the sentences with --boundary file or a title pattern. For rows, load them "
                "as a Dataset and group them with read_documents(rows, boundary=...). Or ignore documents, with "
                "--break-mode none (break_mode='none')."
            )

    def check(self, break_mode: str) -> None:
        if not self.pairs:
            raise InputError(
                f"The corpus gives no pair: a pair needs a document of two tokens or more, and "
                f"{self.empty_documents:,} are empty and {self.one_token_documents:,} have one token."
            )
        self.check_documents(break_mode)

    def summary(self, block_size: int | None) -> dict[str, str]:
        """What the command and the card show."""
        lines = {}
        if self.tokens:
            lines = {name: f"{getattr(self, name):,}" for name in ("documents", "sentences", "tokens")}
        lines["pairs"] = f"{self.pairs:,}"
        lines["true pairs"] = f"{self.true_pairs / self.pairs:.1%}"
        if block_size:
            lines["fill"] = f"{self.pair_tokens / self.pairs / block_size:.1%}"
        if self.tokens:
            lines["unknown tokens"] = f"{self.unknown_tokens / self.tokens:.2%}"
            lines["skipped"] = f"{self.empty_documents:,} empty and {self.one_token_documents:,} one-token documents"
        return lines
