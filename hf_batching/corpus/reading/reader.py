"""Reading files as a stream of parts, in flat memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa

from hf_batching.core.errors import InputError
from hf_batching.core.files import File
from hf_batching.corpus import limits
from hf_batching.corpus.parts import Kind, Parts, find_cuts
from hf_batching.corpus.reading.plaintext import Splitter, unwrapped
from hf_batching.corpus.reading.tabular import READERS

Part = tuple[bytes, bool, str | None]  # UTF-8 text, whether it opens a document, and its column if known.


@dataclass(frozen=True)
class Reader:
    """The arguments of `read_documents`."""

    boundary: str = "blank_line"
    text_column: str = "text"
    unwrap: bool = False
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        Splitter(self.boundary, self.unwrap)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"There is no text encoding called {self.encoding!r}.") from None

    def read_files(self, files: Iterable[File]) -> Iterator[Parts]:
        return _tables(self._file_parts(files))

    def read_lines(self, lines: Iterable[str]) -> Iterator[Parts]:
        splitter = Splitter(self.boundary, self.unwrap)
        yield from _tables((text, opens, "text") for text, opens in splitter.split(lines))
        splitter.finish()

    def _file_parts(self, files: Iterable[File]) -> Iterator[Part]:
        splitter = Splitter(self.boundary, self.unwrap)
        forms: dict[str, str] = {}  # Where each was first seen.
        for file in files:
            parts: Iterator[Part]
            if file.suffixes[0] in READERS:
                parts = self._entry_parts(file, forms)
            else:
                _note_form(forms, "text", str(file))
                parts = ((text, opens, "text") for text, opens in splitter.split(file.lines(self.encoding)))
            first = next(parts, None)
            if first is None and file.named:
                raise InputError(f"{file} is empty.")
            yield first or (b"", True, None)  # In a folder, an empty file is an empty document.
            yield from parts
        splitter.finish()

    def _entry_parts(self, file: File, forms: dict[str, str]) -> Iterator[Part]:
        for where, value in READERS[file.suffixes[0]](file, self.text_column, self.encoding):
            if not value and isinstance(value, str | list | None):
                yield b"", True, None
                continue
            if isinstance(value, str):
                kind, value = "text", unwrapped(value) if self.unwrap else value
            elif isinstance(value, list) and all(isinstance(sentence, str | None) for sentence in value):
                kind, value = "sentences", "\n".join(map(one_line, value))
            else:
                raise InputError(
                    f"{file}, {where}: {self.text_column!r} is {value!r:.60}, not a string or a list of strings."
                )
            try:
                text = memoryview(value.encode())
            except UnicodeEncodeError:
                raise InputError(f"{file}, {where}: the text holds half of a surrogate pair.") from None
            _note_form(forms, kind, f"{file}, {where}")
            for start, end in pairwise([0, *find_cuts(text), len(text)]):
                yield bytes(text[start:end]), start == 0, kind


def _note_form(forms: dict[str, str], kind: str, where: str) -> None:
    forms.setdefault(kind, where)
    if len(forms) > 1:
        raise InputError(f"{forms['text']} has plain text, but {forms['sentences']} a list of sentences. Use one form.")


def one_line(sentence: str | None) -> str:
    return (sentence or "").replace("\r\n", " ").replace("\n", " ").replace("\r", " ")


def _tables(parts: Iterable[Part]) -> Iterator[Parts]:
    texts: list[bytes] = []
    opens: list[bool] = []
    size, column = 0, None

    def table() -> Parts:
        text = pa.array(texts, pa.large_binary()).view(pa.large_string())
        return Parts.of(Kind(column or "text"), text, opens, list(map(len, texts)))

    for text, first, kind in parts:
        column = column or kind
        texts.append(text)
        opens.append(first)
        size += len(text) + 1
        if size >= limits.PART_BYTES and column:
            yield table()
            texts, opens, size = [], [], 0
    if texts:
        yield table()
