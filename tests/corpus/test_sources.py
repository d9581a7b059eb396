"""Corpora as people have them."""

import gzip
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict, interleave_datasets, load_dataset

from hf_batching import build_blocks, build_pairs, read_documents, tokenize_documents
from hf_batching.corpus.readers import json_files
from hf_batching.corpus.readers.reader import Reader
from hf_batching.io.listing import find_files
from tests.corpus.test_documents import CSV, DOCUMENTS, JSONL, TEXT, read
from tests.servers import web_server
from tests.support import command, prose, shared

ROWS = [{"id": 1, "text": text} for text in DOCUMENTS]
WIKI = """<doc id="1" url="u" title="R&amp;D">
R&amp;D

R&amp;D is &lt;work&gt; at x?a&copy=1.

R&amp;D

</doc>
<doc id="2" url="u" title="Only "a" title">
Only "a" title


</doc>
<doc id="3" url="u" title="Not repeated">
Text.
</doc>
"""


def texts(source, **options):
    return read_documents(source, **options)[:]["text"]


@pytest.mark.parametrize("save", [str.encode, lambda text: ("\n" + text).replace("\n", "\r\n").encode("utf-8-sig")])
def test_wikiextractor_files(save):
    assert read("AA/wiki_00", save(WIKI)) == ["R&D is <work> at x?a&copy=1.\n\nR&D", "", "Text."]
    assert texts("AA/wiki_00", format="text", boundary="file")[0].lstrip().startswith("<doc")
    with pytest.raises(ValueError, match="line 14: this <doc> has no </doc>"):
        read("wiki_01", WIKI.removesuffix("</doc>\n"))


def test_wikiextractors_json_is_unescaped_and_other_json_is_not():
    row = {"id": "1", "revid": "2", "url": "u", "title": "R&amp;D", "text": "R&amp;D &amp;lt; x"}
    assert read("AA/wiki_00", json.dumps(row)) == ["R&D &lt; x"] and texts("AA", format="json") == [row["text"]]
    del row["revid"]
    assert read("a.jsonl", json.dumps(row)) == [row["text"]]


def test_the_real_wikiextractor_file():
    articles = texts(shared("text/wikipedia-en/wiki_14"))
    assert len(articles) == 57 and articles[0].startswith("Arsenal Football Club is")
    assert not any("<doc" in text or "</doc>" in text for text in articles)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("wiki_00", JSONL, {}),
        ("a.jsonl.00", JSONL, {}),
        ("a.txt.gz", gzip.compress(JSONL.encode(), mtime=0), {}),
        ("a.json", json.dumps(ROWS), {}),
        ("array", "\ufeff\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"), {}),
        ("a.jsonl", CSV, {"format": "csv"}),
        ("a.csv", TEXT, {"format": "text"}),
    ],
)
def test_the_format_comes_from_the_name_the_first_line_or_the_user(name, content, options):
    assert read(name, content, **options) == DOCUMENTS


def test_columnar_files_and_saved_datasets():
    pq.write_table(pa.Table.from_pylist(ROWS), "part-0")
    pa.feather.write_feather(pa.Table.from_pylist(ROWS), "a.feather")
    DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list(ROWS[:1])).save_to_disk(
        "saved", num_shards={"train": 2}
    )
    datasets.load_from_disk("saved/train").map(lambda row: {"id": 2})  # It leaves a cache file beside the rows.
    assert texts("part-0") == texts("a.feather") == texts("saved/train") == DOCUMENTS
    for source in ("saved", {"train": "part-0", "test": Path("saved/test")}):
        splits = read_documents(source)
        assert type(splits) is DatasetDict and splits.num_rows == {"train": 3, "test": 1}
    with pytest.raises(ValueError, match="splits would be mixed"):
        read_documents(["saved"])


def test_links_lead_to_each_file_once():
    Path("corpus").mkdir()
    for name in ("corpus/v1/a.txt", "corpus/m.txt", "elsewhere/b.txt", "outside.txt"):
        read(name, name)
    links = {"latest": "v1", "loop": ".", "up": "..", "a.txt": "v1/a.txt", "z": "../elsewhere", "v1/back": "../z"}
    for link, target in links.items():
        os.symlink(target, f"corpus/{link}")
    for source in ("corpus", "corpus/*", "corpus/**/*.txt", "corpus/**", ["corpus", "corpus/latest"]):
        assert texts(source) == ["corpus/m.txt", "corpus/v1/a.txt", "elsewhere/b.txt"]
    assert texts("corpus/*/*.txt") == ["corpus/v1/a.txt", "elsewhere/b.txt"]


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0", b"%PDF-1.7\n%\xe2\xe3"])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_picture_is_no_text(content, encoding):
    read("corpus/a.txt", TEXT)
    Path("corpus/figure").write_bytes(content)
    with pytest.raises(ValueError, match=r"figure is not a text.*corpus/\*\.txt"):
        read_documents("corpus", encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_program_is_refused_for_its_nuls(encoding):
    with pytest.raises(ValueError, match=f"program, line 1: not {encoding} text.*NUL.*glob"):
        read("program", b"\x7fELF\2\1\1\0\0\0", encoding=encoding)


@pytest.mark.parametrize(
    "source",
    [
        ["One text. Another.", "More."],
        ["A long\ntext."],
        ["It is **bold** text."],
        ROWS,
        pd.DataFrame(ROWS),
        "org/name",
    ],
)
def test_other_objects_are_told_what_the_argument_takes(tokenizer, source):
    with pytest.raises((ValueError, FileNotFoundError), match="`source` takes a path, a URL"):
        read_documents(source)
    with pytest.raises(TypeError, match=f"`documents` takes a Dataset .* not a {type(source).__name__}"):
        build_pairs(source, tokenizer)


@pytest.mark.parametrize(
    "documents", [prose(12), prose(200, sentences=(1, 1)), Dataset.from_dict({"text": ["A line. " * 200] * 12 + [""]})]
)
def test_a_dataset_of_whole_documents_is_not_regrouped_unasked(documents):
    with pytest.raises(ValueError, match="give the dataset to build_pairs or build_blocks as it is"):
        read_documents(documents)
    assert len(read_documents(documents, boundary="file")) == 1


def test_a_json_array_has_a_limit(monkeypatch):
    with pytest.raises(ValueError, match=r"a\.json, line 3: broken JSON"):
        read("a.json", '[\n{"text": "a"},\n{"text"}]')
    monkeypatch.setattr(json_files, "MAX_ARRAY_BYTES", 50)
    with pytest.raises(ValueError, match="over the limit"):
        read("a.json.gz", gzip.compress(json.dumps(ROWS[:1] * 9).encode()))


def test_languages(tokenizer):
    def sentences(language):
        documents = Dataset.from_dict({"text": ["Vino Ud. Gomez. Hola."]})
        return len(tokenize_documents(documents, tokenizer, language=language)[0]["input_ids"])

    assert [sentences(code) for code in ("en", "es", "es-mx", "es_MX", "haw")] == [3, 2, 2, 2, 3]
    for code, message in [("deu", "'de', not 'deu'"), ("xx", "must be a code")]:
        with pytest.raises(ValueError, match=message):
            sentences(code)


def test_documents_interleave_with_load_datasets():
    Path("a.jsonl").write_text(JSONL)
    theirs = load_dataset("json", data_files="a.jsonl", split="train").select_columns("text")
    assert len(interleave_datasets([read_documents("a.jsonl"), theirs])) == 6


def test_the_summary_counts_files_by_format(corpus):
    Path("wiki_00").write_text(WIKI)
    Path("more.txt").write_text(TEXT)
    done = command("blocks", "wiki_00", "corpus.*", "more.txt", "--tokenizer", "tokenizer", "--out", "blocks")
    assert "2 text, 1 wikiextractor, 1 json" in done.stdout


def test_urls():
    Path("c.jsonl").write_text(JSONL)
    Path("c.gz").write_bytes(gzip.compress(TEXT.encode()))
    Path("c.csv").write_text(CSV + "4,long\n" * 20_000)
    pq.write_table(pa.Table.from_pylist([*ROWS, {"id": 1, "text": os.urandom(99_999).hex()}]), "c.parquet")
    with web_server() as url:
        for name in ("c.jsonl?download=true", "c.gz?signature=a%2Fb.txt", "c.csv?x=[1]*", "c.parquet?download=true"):
            assert texts(f"{url}/{name}")[:3] == DOCUMENTS
        Path("c.jsonl").write_text(JSONL.replace("Last", "Next"))
        assert texts(f"{url}/c.jsonl?download=true")[-1] == "Next."
        with pytest.raises(ValueError, match="is a web page"):
            texts(f"{url}/")
        with pytest.raises(FileNotFoundError, match=r"none\.txt can't be fetched \(404\)"):
            texts(f"{url}/none.txt?signature=secret")


def test_the_cache_keeps_one_whole_copy_of_each_content():
    Path("a.txt").write_text(text := f"Only in {Path.cwd()}.")
    first = read_documents("a.txt")
    stored = Path(first.cache_files[0]["filename"])
    Path("a.txt").touch()
    Path("b.txt").write_text(text + "\r\n")
    assert {read_documents(name)._fingerprint for name in ("a.txt", "b.txt")} == {first._fingerprint}
    del first
    for damaged in (stored.read_bytes()[:-40], bytes(stored.stat().st_size)):
        stored.write_bytes(damaged)
        assert texts("a.txt") == [text]


def test_rows_that_were_handed_out_outlive_their_source(tokenizer):
    Path("a.txt").write_text("The cat sat. It ran.")
    documents = read_documents("a.txt")
    rows = build_blocks(documents, tokenizer)
    assert read("a.txt", "Other.") == ["Other."]
    for dataset in (documents, rows):  # As in a spawned worker, which opens the files anew.
        assert dataset.cache_files and pickle.loads(pickle.dumps(dataset))[:] == dataset[:]


@pytest.mark.parametrize("rows", [["word " * 600_000] * 40, [""] * 1_500_000 + ["Text."]], ids=["huge", "empty"])
def test_memory_stays_flat(rows):
    pq.write_table(pa.table({"text": rows}), "a.parquet")
    tracemalloc.start()
    tables = [(int(each.opens.sum()), each.content.nbytes) for each in Reader().read_files(find_files("a.parquet"))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts, sizes = zip(*tables, strict=True)
    assert sum(counts) == len(rows) and peak + max(sizes) < 20_000_000 and len(tables) < 500


@pytest.mark.parametrize("layers", [1, 2])
def test_a_packed_file_that_is_served_with_an_encoding(layers):
    Path("a.txt.gz").write_bytes(gzip.compress(b"One.\n\n") + gzip.compress(b"Two."))
    Path("b.txt").write_bytes(gzip.compress(b"Three."))
    if layers == 2:
        Path("a.txt.gz").write_bytes(gzip.compress(Path("a.txt.gz").read_bytes()))
    with web_server(headers={"Content-Encoding": "gzip"}) as url:
        assert texts([f"{url}/a.txt.gz", f"{url}/b.txt"]) == ["One.", "Two.", "Three."]


def test_a_download_times_out_on_silence_alone(monkeypatch):
    monkeypatch.setattr("hf_batching.io.storage._SILENT_SECONDS", 1)
    Path("a.txt").write_text("A line.\n\n" * 6)
    with web_server(pause=0.25) as url:
        assert texts(f"{url}/a.txt") == ["A line."] * 6
    with web_server(pause=2) as url, pytest.raises(ValueError, match="can't be read"):
        texts(f"{url}/a.txt")


def test_a_parquet_string_that_is_not_utf8_is_named():
    pq.write_table(pa.table({"text": pa.array([b"Fine.", b"Fine.", b"caf\xe9"]).view(pa.string())}), "a.parquet")
    with pytest.raises(ValueError, match=r"a\.parquet, row 2: the text is not UTF-8"):
        read_documents("a.parquet")


def test_a_row_under_pandas_unnamed_index_is_never_the_header():
    Path("a.csv").write_text(",type,body\n0,text,hi\n1,text,yo\n2,image,pic\n")
    with pytest.raises(ValueError, match="no column 'text'"):
        read_documents("a.csv")
    assert read_documents("a.csv", text_column="body")[:] == {"text": ["hi", "yo", "pic"]}
