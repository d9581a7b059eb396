import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_batching import BlockPairBuilder, build_pairs, read_documents
from hf_batching.corpus.readers import byte_ranges, plain_text
from hf_batching.corpus.readers.reader import Reader, ReadStats
from hf_batching.io import lines
from hf_batching.io.listing import find_files
from tests.support import command, shared

TEXT = "One é.\nTwo.\n  \n\nThree.\n\nLast."
DOCUMENTS = ["One é.\nTwo.", "Three.", "Last."]
CSV = 'id,text\n1,"One é.\nTwo."\n2,Three.\n3,Last.\n'
JSONL = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in DOCUMENTS)


def read(name, content, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_documents(name, **options)[:]["text"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, DOCUMENTS),
        ({"boundary": "line"}, ["One é.", "Two.", "Three.", "Last."]),
        ({"boundary": "file"}, [TEXT + "\n"]),
        ({"boundary": "T"}, ["One é.", "Two.", "Three.\n\nLast."]),
        ({"boundary": "file", "unwrap": True}, ["One é. Two.\n  \n\nThree.\n\nLast.\n"]),
    ],
)
def test_boundaries_in_files_and_datasets_of_lines(options, expected):
    assert read("a.txt", TEXT + "\n", **options) == expected
    rows = Dataset.from_dict({"text": TEXT.splitlines(keepends=True)})
    assert read_documents(DatasetDict(dev=rows), **options)["dev"][:]["text"] == expected
    assert [row["text"] for row in read_documents(rows.to_iterable_dataset(2), **options)] == expected


@pytest.mark.parametrize(("name", "content"), [("a.txt", TEXT), ("a.csv", CSV), ("A.JSONL", JSONL)])
@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("", lambda text: text.replace("\n", "\r").encode()),
        ("", lambda text: f"\n\n{text}\n \n".encode()),
        (".gz", lambda text: gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode())),
        (".bz2", lambda text: bz2.compress(text.encode())),
        (".xz", lambda text: lzma.compress(text.encode())),
        (".zst", lambda text: pa.compress(text.encode(), "zstd", asbytes=True)),
    ],
)
def test_files_as_people_save_them(name, content, suffix, save):
    assert read(name + suffix, save(content)) == DOCUMENTS


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        "Exported,March\n"
        + CSV.replace("id,", "id,row,").replace("\n1,", "\n1,1,").replace(",Th", ",2,Th").replace(",L", ",3,L"),
        CSV.replace("Three.", "Three.,,"),
        "sep=;\n" + CSV.replace(",", ";"),
        "My corpus,\n\n" + CSV.replace("text", " Text") + ",\n",
    ],
)
def test_spreadsheets(content):
    assert read("a.csv", content) == DOCUMENTS


def test_cells_stay_as_written():
    assert read("a.csv", 'text\nnull\nnan\nsay "hi"\n007\n') == ["null", "nan", 'say "hi"', "007"]


def test_a_row_is_never_taken_for_the_header():
    assert read("a.csv", 'text\na | text | b\n""\n"c\nd, text, e"\n') == ["a | text | b", "", "c\nd, text, e"]
    with pytest.raises(ValueError, match=r"\['kind', 'body'\]"):
        read("b.csv", "kind,body\ntext,One.\nnote,Two.")


def test_quotes_in_tab_separated_files():
    texts = ['"Hello, he said.', '"Hello," he said.', 'It was 5"']
    assert read("a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)) == texts
    texts = ['"Quoted" at first', 'a "b"\nc', "", 'end"']
    cells = '1\t"Quoted" at first\n2\t"a ""b""\nc"\n3\t""\n4\tend"\n'
    for above in (0, 200):  # One rule, whatever the first rows hold.
        assert read("c.tsv", "id\ttext\n" + "1\ta\n" * above + cells)[above:] == texts
    with pytest.raises(ValueError, match=r"line 202: .*runs on"):
        read("b.tsv", "id\ttext\n" + "1\ta\n" * 200 + '1\t"b\n1\tc"\n')


@pytest.mark.parametrize("columns", [["text"], ["id", "text"], ["id", "text", "label"]])
def test_a_quoted_cell_holds_tabs_and_line_breaks(columns):
    texts = ["a\tb\nc", 'say "hi"\n\n\t\t\tand\ngo', "Last."]
    table = pd.DataFrame({"id": 1, "text": texts, "label": "x"})[columns]
    assert read("a.tsv", table.to_csv(sep="\t", index=False)) == texts


def read_in_ranges(source, size):
    """Read as the commands do, with a task for each `size` bytes, and return the number of documents."""
    reader, stats = Reader(), ReadStats()
    for file in find_files(source):
        for start in range(0, file.size or 1, size):
            byte_range = byte_ranges.ByteRange(file, start, start + size if start + size < file.size else None)
            list(reader.read([byte_range], own := ReadStats()))
            stats.update(own)
    reader.conclude(stats)
    return stats["documents"]


@pytest.mark.parametrize(
    ("contents", "count"),
    [
        (["a\n" * 1000] * 2, None),
        (["a\n" * 1000, "", *["b\nc\n"] * 30], None),
        (["\n" * 900 + "a\n" * 1000 + "\n" * 900], None),
        (["a\n" * 999] * 3, 3),
        (["a\n" * 1000, *["b\n" * 100] * 10], 11),
        (["a\n" * 1000, "b\n\nc"], None),
        (["a\n" * 9000 + "\n" + "b\n" * 999], None),
        (["a\n" * 1000 + "\nb\nc\n" * 500], 501),
        (["a\n<|endoftext|>\n" * 1000], 1000),
    ],
)
def test_with_no_boundary_most_lines_must_be_in_documents_of_under_a_thousand(contents, count):
    Path("c").mkdir()
    for number, content in enumerate(contents):
        Path(f"c/{number}.txt").write_text(content)
    for route in (lambda: len(read_documents("c")), lambda: read_in_ranges("c", 700)):
        if count is None:
            with pytest.raises(ValueError, match="1,000 lines or more"):
                route()
        else:
            assert route() == count
    if count is None:
        with pytest.raises(ValueError, match="1,000 lines or more"):
            read_documents("c", unwrap=True)
        assert len(read_documents("c", boundary="blank_line")) >= len(contents)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.json"])
@pytest.mark.parametrize("line", [1, 2, 351, 900])
def test_a_nul_is_refused_wherever_it_stands(name, line):
    rows = ['{"text": "a"}' if "json" in name else "text"] * 900
    rows[line - 1] = rows[line - 1].replace("ex", "\0\0")
    Path(name).write_text("[" + ",\n".join(rows) + "]" if name == "a.json" else "\n".join(rows))
    for route in (read_documents, lambda name: read_in_ranges(name, 1750)):
        with pytest.raises(ValueError, match=f"{name}, line {line}: not utf-8 text.*NUL"):
            route(name)


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "cp1252"])
def test_a_wrong_charset_is_not_guessed(charset):
    with pytest.raises(ValueError, match=r"line 1: not utf-8 text.*encoding=") as error:
        read("a.txt", TEXT.encode(charset))
    assert not re.search("cp1252|utf-16", str(error.value))
    assert read_documents("a.txt", encoding=charset)[:]["text"] == DOCUMENTS
    assert b"".join(lines.read_buffers(*find_files("a.txt"), encoding=charset)).decode() == TEXT


@pytest.mark.parametrize(
    ("charset", "content"), [("cp1252", b"a\rb\r\x81"), ("utf-16-le", "Ċ\nĊ\n".encode("utf-16-le") + b"\0\xdca\0")]
)
def test_a_bad_byte_is_on_its_true_line_in_any_charset(charset, content):
    with pytest.raises(ValueError, match=f"line 3: not {charset} text"):
        read("a.txt", content, encoding=charset)


def test_files_about_a_folder_are_found_only_by_name():
    for name in ("c/a.txt", "c/readme.txt", "c/Licence.MD", "c/desktop.ini", "c/Thumbs.db", "c/license/b.txt"):
        assert read(name, name) == [name]
    for source in ("c", "c/*"):
        assert read_documents(source)[:]["text"] == ["c/a.txt", "c/license/b.txt"]
    assert read_documents("*/readme.txt")[:]["text"] == ["c/readme.txt"]


def test_a_damaged_parquet_page_is_refused():
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"text": ["The cat sat."]}), "a.parquet", write_page_checksum=True, **plain)
    assert read_documents("a.parquet")[:]["text"] == ["The cat sat."]
    with pytest.raises(ValueError, match=r"b\.parquet can't be read.*checksum"):
        read("b.parquet", Path("a.parquet").read_bytes().replace(b"cat", b"rat"))


def test_parquet_sentence_lists_and_other_encodings():
    pq.write_table(pa.table({"body": [None, ["A b.", "C\nd."]]}), "a.parquet")
    assert read_documents("a.parquet", text_column="body")[:]["text"] == [[""], ["A b.", "C\nd."]]
    assert read("a.txt", TEXT.encode("utf-16"), encoding="utf-16") == DOCUMENTS
    assert read("a.jsonl", '{"text": "a\\r\\nb\\n\\nc"}', unwrap=True) == ["a b\n\nc"]


def test_folders_and_globs_are_sorted_and_a_file_ends_a_document():
    for name in ("c/b.txt", "c/a.txt", "c/.hidden.txt", "c/README.md", "c/LICENSE"):
        read(name, name)
    for source in ("c", Path("c"), "c/*.txt", ["c/a.txt", "c"]):
        assert read_documents(source)[:]["text"] == ["c/a.txt", "c/b.txt"]


def test_a_rewritten_file_is_read_again():
    assert read("a.txt", "old") == ["old"] and read("a.txt", "new") == ["new"]


def test_a_long_document_comes_back_whole():
    text = "\n".join(f"Línea {number}" for number in range(400_000))
    assert read("a.txt", f"First\n\n{text}\n\nLast", boundary="blank_line") == ["First", text, "Last"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", " \n", {}, "a.txt is empty"),
        ("a.txt", b"ok\n" * 9000 + "é".encode("cp1252"), {}, "a.txt, line 9001: not utf-8.*--encoding"),
        ("a.txt", "text".encode("utf-16-le"), {}, "a.txt, line 1: not utf-8.*--encoding"),
        ("a.txt", "text", {"encoding": "utf-9"}, "no text encoding called"),
        ("a.txt", "text", {"encoding": "hex"}, "no text encoding called"),
        ("a.txt", "text", {"boundary": "blank"}, "matches the start of no line"),
        ("a.txt", "text", {"boundary": "("}, "not a regular expression"),
        ("a.txt.gz", gzip.compress(b"text" * 99, mtime=0)[:-9], {}, "a.txt.gz can't be read"),
        ("a.txt", "line\n" * 1000, {}, 'one document.*"line".*"file"'),
        ("a.txt", "text", {"text_column": "body"}, "text_column='body'. applies only to.*a.txt is text"),
        ("a.jsonl", JSONL, {"boundary": "file"}, "boundary='file'. applies only to"),
        ("a.jsonl", JSONL, {"boundary": "Chapter"}, "no row of .*a.jsonl"),
        ("a.parquet", "PAR1", {"encoding": "cp1252"}, "encoding='cp1252'. applies only to"),
        ("a.jsonl", '{"text": "a"} {"text": "b"}', {}, "line 1: broken JSON"),
        ("a.zip", "PK", {}, "Unpack it"),
        ("a.parquet", "text", {}, "a.parquet can't be read"),
        ("a.jsonl", JSONL + '{"text": ', {}, "a.jsonl, line 4: broken JSON"),
        ("a.jsonl", '{"id": 1, "body": ""}', {}, r"line 1: no column 'text'.*\['id', 'body'\]"),
        ("a.jsonl", '{"text": "a"}\n{"text": ["b"]}\n', {}, "line 1 has plain text, but .*line 2 a list"),
        ("a.jsonl", '{"text": 5}', {}, "line 1: 'text' is 5"),
        ("a.jsonl", '{"text": "\\ud800"}', {}, "line 1: .*surrogate"),
        ("a.csv", "query\nowl food\ntext\nmaps\n", {}, r"no column 'text'.*\['query'\]"),
        ("a.csv", "Made in, 2024\nid,text\n1,a\n", {}, "no column 'text'"),
        pytest.param("a.csv", "body\n" + "a" * 200_000, {}, r"\['body'\]", id="a long cell"),
        ("a.csv", CSV, {"text_column": ["id", "text"]}, "names one column"),
        ("a.csv", CSV, {"delimiter": ";"}, "delimiter=';'. applies only to"),
        ("a.txt", "a\n<|endoftext|>\nb", {"boundary": re.escape("<|endoftext|>")}, "With 'file', documents end only"),
        ("a.csv", 'id,text\n1,"a\nb"\n\n2,"c" d\n', {}, "line 5: broken CSV"),
        ("a.csv", 'id,text\n1,"a\nb"\n\n2\n', {}, "line 5: 1 cells"),
        ("a.csv", "id;body\n1;x", {}, r"\['id', 'body'\]"),
        ("a.csv", "id,text\n1,a\n2,b, c", {}, "line 3: 3 cells under a header of 2"),
        ("a.csv", "id,text,label\n1,a,x\nb,y\n", {}, "line 3: 2 cells under a header of 3"),
        ("a.tsv", "text\tlabel\nbroken\nline\tx\n", {}, "line 2: 1 cells under a header of 2"),
        ("a.csv", 'id,text\n1,"a\n2,b', {}, "line 2: broken CSV"),
    ],
)
def test_bad_files(name, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(name, content, **options)


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(byte_ranges, "BUFFER_BYTES", 7)
    assert read("a.txt", "é" * 50) == ["é" * 50]
    with pytest.raises(ValueError, match=r"b\.txt, line 2: longer than the limit"):
        read("b.txt", "ok\n" + "é" * 51)


@pytest.mark.parametrize(
    ("name", "boundary", "count"),
    [
        ("bert-format/ewt-train.txt", "blank_line", 540),
        ("wikitext-2/valid.txt", " = [^=].* = $", 60),
        ("wikitext-2-raw/wiki.valid.raw", " = [^=].* = $", 60),
        ("wikipedia-en/wiki_14", "blank_line", 57),
        ("wikipedia-en/articles.jsonl", "blank_line", 861),
        ("books", "file", 3),
    ],
)
def test_real_files_have_their_known_counts(name, boundary, count):
    assert len(read_documents(shared(f"text/{name}"), boundary=boundary)) == count


def by_a_loop(text, boundary):
    documents, gap = [], []
    for line in text.split("\n"):
        if line.strip() in ("", "T|"):
            gap.append(line)
            continue
        starts = {"line": True, "blank_line": bool(gap)}.get(boundary, re.match(boundary, line)) or "T|" in "".join(gap)
        documents[-1:] = (
            [*documents[-1:], line] if starts or not documents else ["\n".join([documents[-1], *gap, line])]
        )
        gap = []
    return documents


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["", " ", "a", " b ", "T", "T c ", "T|", "T| ", "T|a"]), min_size=1, max_size=4),
        max_size=6,
    ),
    st.sampled_from(["blank_line", "line", "T"]),
    st.booleans(),
)
def test_documents_equal_a_loops_wherever_chunks_end(chunks, boundary, unwrap):
    chunks = ["".join(line + "\n" for line in chunk) for chunk in chunks]
    tables = plain_text.Splitter(boundary, unwrap, "T|").split(chunks, Counter())
    expected = by_a_loop("".join(chunks), boundary)
    expected = [re.sub(r"(?<=\S) *\n *(?=\S)", " ", text) for text in expected] if unwrap else expected
    assert [text.decode() for table in tables for text in table.content.to_pylist()] == expected


def test_a_pattern_groups_rows_that_are_lines():
    pq.write_table(pa.table({"text": ["", " = A = \n", "", " One.\n", " = B = \n", " Two.\n"]}), "a.parquet")
    assert read_documents("a.parquet", boundary=" = [^=].* = $")[:]["text"] == [" = A = \n\n One.", " = B = \n Two."]


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_a_file_that_changes_while_it_is_read_is_refused(name, monkeypatch):
    monkeypatch.setattr(byte_ranges, "BUFFER_BYTES", 1000)
    decode = byte_ranges.whole_lines
    monkeypatch.setattr(byte_ranges, "whole_lines", lambda *all: (Path(name).write_text("") or c for c in decode(*all)))
    with pytest.raises(ValueError, match=f"{name} changed while it was read"):
        read(name, (JSONL if "json" in name else TEXT + "\n\n") * 9000)


STORIES = "One.\n\nMore.\n<|endoftext|>\n\nTwo.\n<|endoftext|>\n<|endoftext|>\nThree <|endoftext|>\n<|endoftext|>\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["One.", "More.", "Two.", "Three <|endoftext|>"]),
        ({"boundary": "file"}, ["One.\n\nMore.", "Two.", "Three <|endoftext|>"]),
        ({"boundary": "file", "delimiter": None}, [STORIES]),
        ({"boundary": "file", "delimiter": "Two."}, [STORIES[:25], STORIES[32:]]),
    ],
)
def test_a_delimiter_ends_a_document_on_every_route(tokenizer, options, expected):
    assert read("a.txt", STORIES, **options) == expected
    assert read_documents(Dataset.from_dict({"text": STORIES.splitlines()}), **options)[:]["text"] == expected
    tokenizer.save_pretrained("tokenizer")
    flags = [word for name, value in options.items() for word in (f"--{name}", value or "")]
    printed = command("blocks", "a.txt", "--tokenizer", "tokenizer", "--out", "rows", *flags).stdout
    assert re.search(r"documents +(\d+)", printed)[1] == str(len(expected))
    builder = BlockPairBuilder(data_files="a.txt", tokenizer=tokenizer, **options)
    assert (
        list(builder.as_streaming_dataset("train"))
        == build_pairs(read_documents("a.txt", **options), tokenizer).to_list()
    )


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("buffer", [5, 2**21])
def test_csv_gives_what_pythons_own_writer_was_given(monkeypatch, separator, buffer):
    monkeypatch.setattr(byte_ranges, "BUFFER_BYTES", buffer)
    draw, content = random.Random(0), io.StringIO()
    pieces = ["a", "é", " ", '"', '""', "\n", "a longer stretch", separator * 3]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(300)]
    rows = ([number, text, *[""] * draw.choice([0, 0, 0, 3])] for number, text in enumerate(texts))
    csv.writer(content, delimiter=separator).writerows([["id", "text"], *rows])
    assert read("a.csv", content.getvalue()) == texts


@pytest.mark.parametrize(
    ("names", "are_splits"),
    [
        (["blood_test.txt", "strength_training.txt"], False),
        (["test_results/a.txt", "dev_notes/a.txt", "train.txt"], False),
        (["train/a.txt", "train/test.txt"], False),
        (["train/a.txt", "test/a.txt"], True),
        (["Train1.txt.gz", "02_dev.txt"], True),
        (["news.train.txt", "news.test.txt"], True),
        (["c4-train.00000-of-01024.txt", "c4-validation.00003-of-00008.txt"], True),
        (["data/train-00000-of-00001-a09b74b3ef9c3b56.txt", "data/extra-00000-of-00001.txt"], True),
    ],
)
def test_a_name_is_a_splits_only_by_itself_or_beside_its_twin(names, are_splits):
    for path in (Path("corpus", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    with pytest.raises(ValueError, match="different splits") if are_splits else nullcontext():
        assert len(read_documents("corpus")) == len(names)
