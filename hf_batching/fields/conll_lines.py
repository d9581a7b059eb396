"""This module tells which lines of a CoNLL file are words, and where its sentences and documents start.

It reads a file in stretches that end at a blank line, and decides on all the lines of a stretch at once.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.errors import InputError
from hf_batching.fields.conll_layout import BIO, KEYED, NUMBER, Layout
from hf_batching.io.cells import Cells, between
from hf_batching.io.files import File
from hf_batching.io.lines import BUFFER_BYTES

_BLANK_LINE = re.compile(rb"\n[ \t]*\n")
_BETWEEN_DOCUMENTS = r"-DOCSTART-|# ?newdoc( id\b|$)|#(begin|end) document\b|# (\w+:)?document_id ="


def find_stretches(file: File, text: bytes, layout: Layout) -> Iterator["Stretch"]:
    """Yield the stretches of a file's `text`, which ends with a line break."""
    start = lines = documents = 0
    while start < len(text):
        blank = _BLANK_LINE.search(text, start + BUFFER_BYTES)
        end = blank.end() if blank else len(text)
        stretch = Stretch(file, text[start:end], layout, lines, documents)
        yield stretch
        start, lines, documents = end, lines + len(stretch.widths), documents + len(stretch.markers)


class Stretch:
    """A Stretch holds whole sentences. It comes after `lines_above` lines and `markers_above` starts of documents."""

    def __init__(self, file: File, text: bytes, layout: Layout, lines_above: int, markers_above: int) -> None:
        self.file, self.layout, self.lines_above = file, layout, lines_above
        self.cells = cells = Cells(text, layout.is_tabbed)
        self.widths = cells.widths_under(len(layout.header))
        first_bytes = cells.data[cells.line_starts]

        # Blank lines and the markers of documents end a sentence. Headers and comments are skipped.
        self.markers = self.matching(np.flatnonzero(np.isin(first_bytes, list(b"#-"))), _BETWEEN_DOCUMENTS)
        is_break = self.widths == 0
        is_break[self.markers] = True
        is_word, paragraphs = ~is_break, np.cumsum(is_break)
        is_word[self._headers(np.flatnonzero(is_word))] = False
        hashed = np.flatnonzero(is_word & (first_bytes == ord("#")))
        is_word[hashed if layout.is_numbered else self._comments(hashed, is_word, paragraphs)] = False
        self.words = self._counted(np.flatnonzero(is_word)) if layout.is_numbered else np.flatnonzero(is_word)

        self.opens = (np.diff(paragraphs[self.words], prepend=-1) > 0) | self._has_new_id()  # It marks first words.
        self.sentences = np.flatnonzero(self.opens)
        self.documents = markers_above + self.markers.searchsorted(self.words[self.sentences])  # One for each sentence.
        if layout.is_numbered:
            self._require_rising_numbers()

    def matching(self, lines: np.ndarray, start: str) -> np.ndarray:
        """Return those of the `lines` that start with a pattern."""
        return lines[_matches(self.cells.whole(lines), f"^({start})")]

    def spans(self, lines: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where a cell of each of the `lines` starts and ends, without the spaces at a line's end."""
        widths = self.widths[lines]
        for line in lines[(column >= widths) | (column < -widths)][:1]:
            raise self._misfit(line, self.layout.width)
        starts, ends = self.cells.spans(lines, column if column >= 0 else widths + column)
        return starts, np.clip(self.cells.filled_ends[lines], starts, ends)

    def column(self, lines: np.ndarray, column: int) -> pa.Array:
        return between(self.cells.text, *self.spans(lines, column))

    def require_widths(self, by_sentence: bool) -> None:
        """Refuse a word whose line has another number of columns than the file's, or than its sentence's."""
        widths = self.widths[self.words]
        expected = widths[self.sentences][np.cumsum(self.opens) - 1] if by_sentence else self.layout.width
        for at in np.flatnonzero(widths != expected)[:1]:
            raise self._misfit(self.words[at], widths[at - 1] if by_sentence else self.layout.width)

    def _headers(self, lines: np.ndarray) -> np.ndarray:
        """Return the lines that repeat the header, as those of concatenated files do."""
        lines = lines[self.widths[lines] == len(self.layout.header)]
        for column, name in enumerate(self.layout.header):
            lines = lines[np.asarray(pc.equal(self.column(lines, column), name))]
        return lines

    def _comments(self, hashed: np.ndarray, is_word: np.ndarray, paragraphs: np.ndarray) -> np.ndarray:
        """Return the comments among the lines that start with #, in a file that doesn't count its words.

        A line with the words' columns and a valid tag is a word. Any other is a comment if it has a key or a space
        after the #, or if it has other columns and no word stands before it in its sentence.
        """
        layout, fits = self.layout, self.widths[hashed] == self.layout.width
        valid = hashed[fits]
        for column in layout.with_bio:
            valid = valid[_matches(self.column(valid, column), f"^({BIO})$")]
        if not layout.with_bio:
            tags = pa.array([row[-1] for row in layout.sample], pa.large_string())
            valid = valid[np.asarray(pc.is_in(self.column(valid, -1), tags))]
        # Between spaces, `# #` is the word # with its tag. Only BIO tags show that such a line is not one.
        remark = f"{KEYED}|#+ " if layout.is_tabbed or layout.with_bio else KEYED
        remarks = np.setdiff1d(self.matching(hashed, remark), valid)
        misfits = np.setdiff1d(hashed[~fits], remarks)
        words = (
            np.setdiff1d(np.flatnonzero(is_word), np.append(remarks, misfits), assume_unique=True)
            if len(misfits)
            else misfits
        )
        follows_word = np.append(-1, paragraphs[words])[words.searchsorted(misfits)] == paragraphs[misfits]
        return np.append(remarks, misfits[~follows_word])

    def _counted(self, lines: np.ndarray) -> np.ndarray:
        """Return the lines that start with a whole number. The others must be ranges or empty nodes."""
        is_whole = np.asarray(pc.ascii_is_decimal(self.column(lines, 0)))
        others = lines[~is_whole]
        for line in others[~_matches(self.column(others, 0), f"^({NUMBER})$")][:1]:
            raise self.error(
                line, f"{self.cells.row(line)[0]!r:.40} is not a word number, but the other lines start with one"
            )
        return lines[is_whole]

    def _has_new_id(self) -> np.ndarray:
        """Mark the words that have another sentence id than the last one that was given."""
        is_new = np.zeros(len(self.words), bool)
        if self.layout.sentence_column is not None:
            ids = self.column(self.words, self.layout.sentence_column)
            given = np.flatnonzero(pc.binary_length(ids))
            is_new[given] = np.diff(ids.take(given).dictionary_encode().indices, prepend=-1) != 0
        return is_new

    def _require_rising_numbers(self) -> None:
        numbers = self.column(self.words, 0).cast(pa.float64()).to_numpy()
        for at in np.flatnonzero((np.diff(numbers, prepend=0) <= 0) & ~self.opens)[:1]:
            raise self.error(
                self.words[at],
                f"word {numbers[at]:.0f} follows word {numbers[at - 1]:.0f} with no blank line between. If the first "
                "column numbers the sentences, add a header that calls it sentence_id",
            )

    def _misfit(self, line: int, width: int) -> InputError:
        return self.error(
            line,
            f"{self.widths[line]} columns, where the other lines have {width}: {self.cells.row(line)!r:.80}. "
            "Columns are separated by tabs or spaces",
        )

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.file}, line {self.lines_above + line + 1}: {problem}.")


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Search as bytes, since `write_conll` takes a file in any one-byte charset."""
    return np.asarray(pc.match_substring_regex(texts.view(pa.large_binary()), pattern))
