"""A Reader turns files, or byte ranges of them, into a stream of chunks, in flat memory."""

import io
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hf_batching.corpus.chunks import Chunks, Kind
from hf_batching.corpus.columns import is_text, require_column_name, text_chunks
from hf_batching.corpus.readers.byte_ranges import ByteRange, read_byte_range
from hf_batching.corpus.readers.columnar import checked, read_arrow, read_parquet
from hf_batching.corpus.readers.csv_files import read_csv
from hf_batching.corpus.readers.formats import COLUMNAR, FORMATS, format_of, opening_text
from hf_batching.corpus.readers.json_files import read_json_array, read_json_lines
from hf_batching.corpus.readers.plain_text import MANY_LINES, Splitter, unwrapped
from hf_batching.corpus.readers.records import Record, columns_of, two_forms
from hf_batching.corpus.readers.wikiextractor import opens_article, read_articles, unescape
from hf_batching.errors import InputError, require_choice
from hf_batching.io.files import File
from hf_batching.io.lines import lines_of

ReadStats = Counter[str]  # These counts add up over workers, and are judged only for the whole corpus.

DELIMITER = "<|endoftext|>"
_ROWS = ("json", "csv", *COLUMNAR)


@dataclass(frozen=True)
class Reader:
    """A Reader holds the arguments of `read_documents`, and reads by them. Its repr goes into stored hashes."""

    boundary: str | None = None
    text_column: str = "text"
    unwrap: bool = False
    encoding: str = "utf-8-sig"
    format: str | None = None
    delimiter: str | None = DELIMITER

    def __post_init__(self) -> None:
        require_column_name(self.text_column)
        if not isinstance(self.delimiter, str | None) or "\n" in (self.delimiter or "").strip():
            raise InputError(f"delimiter is the text of one line, or None, not {self.delimiter!r}.")
        Splitter(self.boundary, self.unwrap, self.delimiter)
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"There is no text encoding called {self.encoding!r}.") from None

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.boundary, self.unwrap, self.delimiter)

    def require_options_apply(self, files: list[File]) -> None:
        """Refuse an option that no file has any use for. Usually the first file settles it."""
        with_lines = ("text",) if self.splitter.pattern is None else ("text", *_ROWS)
        uses = {
            "boundary": FORMATS if self.boundary == "blank_line" else with_lines,
            "delimiter": with_lines if self.delimiter else FORMATS,
            "text_column": _ROWS,
            "encoding": tuple(format for format in FORMATS if format not in COLUMNAR),
        }
        unused = [name for name in uses if getattr(self, name) != getattr(Reader, name)]
        for file in files:
            if not unused:
                return
            with file.open() as stream:
                format = format_of(file, stream.peek(), self.format, self.encoding)
            unused = [name for name in unused if format not in uses[name]]
        if unused:
            raise InputError(
                f"{self._option(unused[0])} applies only to the formats {', '.join(uses[unused[0]])}, and no file has "
                f"one of those: {files[-1]} is {format}. Leave it out, or name the files' format."
            )

    def _option(self, name: str) -> str:
        return f"--{name.replace('_', '-')} (in Python, {name}={getattr(self, name)!r})"

    def read_files(self, files: list[File]) -> Iterator[Chunks]:
        self.require_options_apply(files)
        yield from self.read(map(ByteRange, files), stats := ReadStats())
        self.conclude(stats)

    def read_lines(self, buffers: Iterable[str]) -> Iterator[Chunks]:
        yield from self.splitter.split(buffers, stats := ReadStats(text=1))
        self.conclude(stats)

    def read(self, byte_ranges: Iterable[ByteRange], stats: ReadStats) -> Iterator[Chunks]:
        """Yield the ranges' chunks and add to `stats`. Whoever sums the stats of all ranges must call `conclude`."""
        forms: dict[Kind, str] = {}
        for byte_range in byte_ranges:
            for chunks in self._read_checked(byte_range, stats):
                if chunks.sizes.any():
                    stats[chunks.kind.name] += 1
                    forms.setdefault(chunks.kind, str(byte_range.file))
                    if len(forms) > 1:
                        raise two_forms(forms[Kind.TEXT], forms[Kind.SENTENCES])
                    stats["documents"] += int(chunks.opens.sum())
                yield chunks

    def conclude(self, stats: ReadStats) -> None:
        """Refuse a corpus whose `stats` show that it was read in the wrong way."""
        if stats[Kind.TEXT.name] and stats[Kind.SENTENCES.name]:
            raise two_forms("One file", "another")
        # A misspelt keyword is a valid pattern, and would quietly make each file one document.
        if self.splitter.pattern is not None and not stats["matches"]:
            raise self.splitter.refusal("matches the start of no line")
        if 2 * stats["lines_of_long_documents"] > stats["lines"]:
            raise InputError(
                f"Blank lines hardly separate the corpus: most of its lines would be in documents of {MANY_LINES:,} "
                'lines or more. If each line is one document, give --boundary "line" (in Python, boundary="line"). If '
                'each file is, give "file". If the documents are that long, give "blank_line".'
            )

    def _read_checked(self, byte_range: ByteRange, stats: ReadStats) -> Iterator[Chunks]:
        file, is_empty = byte_range.file, True
        try:
            for chunks in self._read(byte_range, stats):
                is_empty = False
                yield chunks
        except InputError:
            file.require_unchanged()
            # Lines were counted from the range's start. Reading from the file's start gives the true line number.
            if byte_range != ByteRange(file):
                deque(self._read(ByteRange(file), ReadStats()), maxlen=0)
            raise
        file.require_unchanged()
        if is_empty and byte_range == ByteRange(file):
            if file.named:
                raise InputError(f"{file} is empty.")
            yield text_chunks(pa.array([""]), "text")  # In a folder, an empty file is an empty document.

    def _read(self, byte_range: ByteRange, stats: ReadStats) -> Iterator[Chunks]:
        file, splitter = byte_range.file, self.splitter
        with file.open() as stream:
            format = format_of(file, stream.peek(), self.format, self.encoding)
            stats[format] += not byte_range.start
            if format == "text":
                begins = None if self.boundary == "file" else splitter.begins
                buffers = read_byte_range(byte_range, stream, self.encoding, begins)
                yield from splitter.split(map(bytes.decode, buffers), stats)
            elif splitter.pattern is None or format == "wikiextractor":
                yield from (self._chunks(file, column) for column in self._columns(byte_range, stream, format))
            elif not byte_range.start:  # The pattern groups rows that are lines, as in WikiText's Parquet files.
                rows = (as_lines(column, str(file)) for column in self._columns(ByteRange(file), stream, format))
                yield from splitter.split(rows, own := ReadStats())
                if not own["matches"]:
                    raise splitter.refusal(f"matches the start of no row of {file}")
                stats.update(own)

    def _columns(self, byte_range: ByteRange, stream: io.BufferedReader, format: str) -> Iterator[pa.Array]:
        file, column, start = byte_range.file, self.text_column, opening_text(stream.peek(), self.encoding)
        if format in COLUMNAR:
            return checked(file, (read_parquet if format == "parquet" else read_arrow)(byte_range, stream, column))

        def buffers(begins: Callable[[str], bool] | None) -> Iterator[bytes]:
            return read_byte_range(byte_range, stream, self.encoding, begins)

        if format == "csv":  # A line may lie inside a quoted cell.
            return read_csv(file, buffers(None), column, self.encoding)
        if format == "wikiextractor" and not start.startswith("{"):
            return map(unescape, columns_of(file, read_articles(file, lines_of(buffers(opens_article))), column))
        if start.startswith("["):
            return iter(()) if byte_range.start else read_json_array(file, stream, self.encoding, column, self._gather)
        columns = read_json_lines(file, buffers(lambda line: True), column, self._gather)
        return map(unescape, columns) if format == "wikiextractor" else columns

    def _gather(self, file: File, records: Iterable[Record]) -> Iterator[pa.Array]:
        return columns_of(file, records, self.text_column)

    def _chunks(self, file: File, column: pa.Array) -> Chunks:
        try:
            chunks = text_chunks(column, self.text_column)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return text_chunks(pa.array(list(map(_unwrapped, column.to_pylist()))), "text") if self.unwrap else chunks


class KeyReader(Reader):
    """This reader takes `text_column` for a key, such as a patient's id, so it reads integers and dates as text too."""

    def _option(self, name: str) -> str:
        return "--group-column"

    def _gather(self, file: File, records: Iterable[Record]) -> Iterator[pa.Array]:
        def as_text(where: str, key: Any) -> Record:
            if not isinstance(key, str | int | None):
                raise InputError(f"{file}, {where}: {self.text_column!r} is {key!r:.60}, not a string or an integer.")
            return where, None if key is None else str(key)

        return super()._gather(file, (as_text(*record) for record in records))

    def _chunks(self, file: File, column: pa.Array) -> Chunks:
        if pa.types.is_nested(column.type):
            raise InputError(f"{file}: {self.text_column!r} holds {column.type}, not strings or integers.")
        return super()._chunks(file, column.cast(pa.large_string()))


def _unwrapped(document: Any) -> Any:
    return list(map(_unwrapped, document)) if isinstance(document, list) else document and unwrapped(document)


def as_lines(column: pa.Array, where: str) -> str:
    """Join rows that are lines into one buffer of text."""
    if not is_text(column.type):
        raise InputError(f"{where} holds {column.type}, not lines of text.")
    rows = ((row or "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n") for row in column.to_pylist())
    return "".join(row if row.endswith("\n") else row + "\n" for row in rows)
