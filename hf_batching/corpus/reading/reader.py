"""Reading files, or spans of them, as a stream of parts, in flat memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import pyarrow as pa

from hf_batching.core.errors import InputError, require_choice
from hf_batching.core.files import File
from hf_batching.corpus import limits
from hf_batching.corpus.parts import Kind, Parts
from hf_batching.corpus.reading.columnar import read_arrow, read_parquet
from hf_batching.corpus.reading.csvfiles import read_csv
from hf_batching.corpus.reading.entries import EMPTY, Entry, Part, entry_parts
from hf_batching.corpus.reading.formats import FORMATS, format_of, opening_text
from hf_batching.corpus.reading.jsonfiles import read_json_array, read_json_lines
from hf_batching.corpus.reading.plaintext import Splitter
from hf_batching.corpus.reading.spans import Span, span_lines
from hf_batching.corpus.reading.survey import Survey
from hf_batching.corpus.reading.wiki import opens_article, read_articles

_ROW_BYTES = 16  # What holding a part costs beside its text.


@dataclass(frozen=True)
class Reader:
    """The arguments of `read_documents`."""

    boundary: str = "blank_line"
    text_column: str = "text"
    unwrap: bool = False
    encoding: str = "utf-8-sig"
    format: str | None = None

    def __post_init__(self) -> None:
        Splitter(self.boundary, self.unwrap)
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"There is no text encoding called {self.encoding!r}.") from None

    def read_files(self, files: Iterable[File], survey: Survey | None = None) -> Iterator[Parts]:
        survey = survey or Survey()
        yield from self.read_spans(map(Span, files), survey)
        self.conclude(survey)

    def read_spans(self, spans: Iterable[Span], survey: Survey) -> Iterator[Parts]:
        """Whoever has the survey of all the spans must `conclude` it."""
        return tables(part for span in spans for part in self.span_parts(span, survey))

    def conclude(self, survey: Survey) -> None:
        if survey.formats["text"]:
            Splitter(self.boundary, self.unwrap).require_match(survey.matched)

    def read_lines(self, lines: Iterable[str]) -> Iterator[Parts]:
        splitter = Splitter(self.boundary, self.unwrap)
        yield from tables((text, opens, Kind.TEXT) for text, opens in splitter.split(lines))
        splitter.require_match(splitter.matched)

    def span_parts(self, span: Span, survey: Survey) -> Iterator[Part]:
        file = span.file.with_head()
        span, format = span._replace(file=file), format_of(file, self.format, self.encoding)
        parts = self._parts(span, format, survey)
        if span.start:
            try:
                yield from parts
            except InputError:  # Its lines were counted from the span's start. Meet the error again, from the file's.
                deque(self._parts(span._replace(start=0), format, Survey()), maxlen=0)
                raise
            return
        survey.formats[format] += 1
        if (first := next(parts, None)) is not None:
            yield first
            yield from parts
        elif span.stop is None or next(self._parts(Span(file), format, Survey()), None) is None:
            if file.named:
                raise InputError(f"{file} is empty.")
            yield EMPTY  # In a folder, an empty file is an empty document.

    def _parts(self, span: Span, format: str, survey: Survey) -> Iterator[Part]:
        if format == "text":
            return self._text_parts(span, survey)
        if format == "wikiextractor":
            return self._article_parts(span, survey)
        return entry_parts(span.file, self._entries(span, format), self.text_column, self.unwrap, survey)

    def _text_parts(self, span: Span, survey: Survey) -> Iterator[Part]:
        splitter = Splitter(self.boundary, self.unwrap)
        survey.note_kind(Kind.TEXT, str(span.file))
        for text, opens in splitter.split(span_lines(span, self.encoding, splitter.begins)):
            yield text, opens, Kind.TEXT
        survey.matched = survey.matched or splitter.matched

    def _article_parts(self, span: Span, survey: Survey) -> Iterator[Part]:
        splitter = Splitter("file", self.unwrap)
        survey.note_kind(Kind.TEXT, str(span.file))
        for lines in read_articles(span.file, span_lines(span, self.encoding, opens_article)):
            parts = ((text, opens, Kind.TEXT) for text, opens in splitter.split(lines))
            yield next(parts, EMPTY)
            yield from parts

    def _entries(self, span: Span, format: str) -> Iterator[Entry]:
        file, column, encoding = span.file, self.text_column, self.encoding
        if format == "parquet":
            return read_parquet(span, column)
        if format == "arrow":
            return read_arrow(span, column)
        if format == "csv":  # A line may lie inside a quoted cell.
            return read_csv(file, span_lines(span, encoding, None), column)
        if opening_text(file, encoding).startswith("["):
            return iter(()) if span.start else read_json_array(file, encoding, column)
        return read_json_lines(file, span_lines(span, encoding, lambda line: True), column)


def tables(parts: Iterable[Part]) -> Iterator[Parts]:
    """Tables of about a part's size. Leading empty documents are only counted, until the first text shows the kind."""
    parts, empties, first = iter(parts), 0, None
    for first in parts:
        if first is not EMPTY:
            break
        empties += 1
    found = [] if first is None or first is EMPTY else [first]
    kind = found[0][2] if found else None
    texts: list[bytes] = []
    opens: list[bool] = []
    size = 0
    for text, starts, _ in chain(repeat(EMPTY, empties), found, parts):
        texts.append(text)
        opens.append(starts)
        size += len(text) + _ROW_BYTES
        if size >= limits.PART_BYTES:
            yield _table(kind, texts, opens)
            texts, opens, size = [], [], 0
    if texts:
        yield _table(kind, texts, opens)


def _table(kind: Kind | None, texts: list[bytes], opens: list[bool]) -> Parts:
    content = pa.array(texts, pa.large_binary()).view(pa.large_string())
    return Parts.of(kind or Kind.TEXT, content, opens, list(map(len, texts)))
