"""Lines of plain text to documents."""

import re
from collections.abc import Callable, Iterable, Iterator

from hf_batching.core.errors import InputError
from hf_batching.corpus import limits
from hf_batching.corpus.parts import find_cut

_WRAP = re.compile(r"(?<=\S)[^\S\r\n]*(?:\r\n?|\n)[^\S\r\n]*(?=\S)")


def unwrapped(text: str) -> str:
    """`text` with each paragraph on one line."""
    return _WRAP.sub(" ", text)


class Splitter:
    """Cuts lines into documents at `boundary`, holding no more than a part and a line at a time."""

    def __init__(self, boundary: str, unwrap: bool) -> None:
        self.boundary, self.unwrap = boundary, unwrap
        self.pattern = None
        self.matched = False  # The pattern has matched a line.
        if boundary not in ("blank_line", "line", "file"):
            try:
                self.pattern = re.compile(boundary)
            except re.error as error:
                raise self._refusal(f"is not a regular expression ({error})") from None

    def split(self, lines: Iterable[str]) -> Iterator[tuple[bytes, bool]]:
        """Each part's UTF-8 text, and whether it opens a document."""
        at_blank, at_line = self.boundary == "blank_line", self.boundary == "line"
        pattern, unwrap = self.pattern, self.unwrap
        text, opens, gap = bytearray(), True, False
        for line in lines:
            if not line or line.isspace():
                gap = True
                continue
            ends = at_line or (at_blank and gap)
            if pattern is not None and pattern.match(line):
                ends = self.matched = True
            if text and ends:
                yield bytes(text), opens
                text, opens = bytearray(), True
            elif text:
                text += b"\n\n" if gap else b" " if unwrap else b"\n"
            gap = False
            text += (line.strip() if unwrap else line).encode()
            while len(text) > limits.LONG_BYTES:
                cut = find_cut(text)
                yield bytes(text[:cut]), opens
                del text[:cut]
                opens = False
        if text:
            yield bytes(text), opens

    @property
    def begins(self) -> Callable[[str], bool] | None:
        """Whether reading may start at a line and give the same documents. None where it never may."""
        if (pattern := self.pattern) is not None:
            return lambda line: bool(line.strip() and pattern.match(line))
        return {"blank_line": lambda line: not line.strip(), "line": lambda line: True}.get(self.boundary)

    def require_match(self, matched: bool) -> None:
        """A misspelt keyword is a valid pattern, and would quietly make each file one document."""
        if self.pattern is not None and not matched:
            raise self._refusal("matches the start of no line")

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"The boundary {self.boundary!r} {why}. Give 'blank_line', 'line', 'file', "
            "or a regular expression for a line that starts a document."
        )
