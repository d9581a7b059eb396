"""Workers read their own extents, once, and the shards don't depend on who built them."""

import csv
import gzip
import json
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset

from hf_batching import build_blocks, read_documents
from hf_batching.corpus.chunks import Chunks
from hf_batching.corpus.columns import whole_documents
from hf_batching.corpus.readers import byte_ranges
from hf_batching.corpus.readers.reader import Reader, ReadStats
from hf_batching.io import files
from hf_batching.io.files import File
from hf_batching.io.listing import find_files
from hf_batching.store.folder import Folder
from tests.support import command, contents, prose

pytestmark = pytest.mark.usefixtures("corpus", "small_pools")

TEXTS = [*prose(300)["text"], "", *prose(1, 1, (4000, 4000))["text"], *prose(400, 2)["text"]]


def write(form):
    """The corpus in one form, and the flags that it needs."""
    Path("in").mkdir()
    lines = "".join(json.dumps({"text": text.split("\n") if form == "sentences" else text}) + "\n" for text in TEXTS)
    if form in ("json", "sentences"):
        Path("in/a.jsonl").write_text('{"text": null}\n' * 3000 + lines)
    elif form == "gzip":
        Path("in/a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    elif form == "array":
        Path("in/a.json").write_text(json.dumps([{"text": text} for text in TEXTS], indent=1))
    elif form == "parquet":
        pq.write_table(pa.table({"id": range(len(TEXTS)), "text": TEXTS}), "in/a.parquet", 40)
    elif form == "csv":
        with open("in/a.csv", "w", newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *TEXTS])
    elif form == "wiki":
        Path("in/wiki_00").write_text("".join(f'<doc id="1" title="T">\nT\n\n{text}\n</doc>\n' for text in TEXTS))
    elif form == "files":
        for number, text in enumerate(TEXTS):
            Path(f"in/{number}.txt").write_text(text)
    elif form == "utf-16":
        Path("in/a.txt").write_text("\n\n".join(TEXTS), encoding="utf-16")
        return ["--encoding", "utf-16"]
    else:
        text = "\n" * 40_000 + "\n \n".join(f"Title\n{text}" for text in TEXTS)
        Path("in/a.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return ["--boundary", form]
    return []


def blocks(out, *words):
    return command("blocks", "in", "--tokenizer", "tokenizer", "--block-size", 48, "--out", out, *words)


FORMS = ["json", "sentences", "gzip", "array", "parquet", "csv", "wiki", "files", "utf-16"]


@pytest.mark.parametrize("form", [*FORMS, "blank_line", "line", "file", "Title$"])
def test_the_folders_are_the_same_and_the_driver_reads_nothing(form, monkeypatch):
    flags, opened = write(form), []
    alone = blocks("alone", *flags)
    open_file = File.open

    def noting(file):  # Not seen from a fork.
        opened.extend([file] * ("/in/" in file.path))
        return open_file(file)

    monkeypatch.setattr(File, "open", noting)
    shared = blocks("shared", *flags, "--num-proc", 2)
    assert alone.exit_code == 0 and shared.stdout == alone.stdout.replace("alone", "shared")
    assert len(opened) <= len(flags) // 2  # Only a head, to see that an option applies.
    assert contents("shared") == contents("alone") and len(list(Path("alone").rglob("*.parquet"))) > 3
    assert "from an earlier run" in blocks("alone", *flags, "--num-proc", 2).stdout


@pytest.mark.parametrize("form", [*FORMS, "blank_line", "line", "file", "Title$"])
@pytest.mark.parametrize("size", [997, 4001])
def test_extents_hold_each_document_once(form, size, monkeypatch):
    flags = write(form)
    options = {flags[0][2:]: flags[1]} if flags else {}
    expected = read_documents("in", **options)[:]["text"]
    monkeypatch.setattr("hf_batching.corpus.limits.POOL_BYTES", size)
    tasks = list(byte_ranges.plan_tasks(find_files("in")))
    tables = [parts for task in tasks for parts in Reader(**options).read(task, ReadStats())]
    assert whole_documents(Chunks.join(tables)).to_pylist() == expected and (len(tasks) > 9 or form == "gzip")


@pytest.mark.parametrize("form", ["json", "blank_line", "files", "gzip"])
def test_each_byte_is_fetched_once(form, monkeypatch):
    monkeypatch.setitem(globals(), "TEXTS", prose(2000)["text"])
    write(form)
    fsspec.filesystem("memory").put("in", f"/once/{form}", recursive=True)
    monkeypatch.setattr(files, "_BUFFER", 256)
    monkeypatch.setattr(byte_ranges, "_STEP", 256)
    fetched, read = [], files._Raw.readinto

    def counting(raw, buffer):
        fetched.append((size := read(raw, buffer)) * raw.has_ranges)
        return size

    monkeypatch.setattr(files._Raw, "readinto", counting)
    assert command("blocks", f"memory://once/{form}", "--tokenizer", "tokenizer", "--out", "out").exit_code == 0
    assert 1 <= sum(fetched) / sum(path.stat().st_size for path in Path("in").iterdir()) < 1.03


def test_a_corpus_of_one_pool_gives_the_rows_of_a_dataset(tokenizer):
    Path("in").mkdir()
    for number, text in enumerate(prose(30)["text"]):
        Path(f"in/{number}.txt").write_text(text)
    assert blocks("out").exit_code == 0
    assert load_dataset("out", split="train")[:] == build_blocks(read_documents("in"), tokenizer, block_size=48)[:]


@pytest.mark.parametrize(
    ("tail", "flags", "message"),
    [
        ("{", [], f"line {3001 + len(TEXTS)}: broken JSON"),
        ('{"text": ["A list."]}', [], "a list of sentences"),
        ("", ["--format", "text", "--boundary", "Chapter"], "matches the start of no line"),
    ],
)
def test_errors_are_those_of_one_process(tail, flags, message):
    write("json")
    Path("in/a.jsonl").write_text(Path("in/a.jsonl").read_text() + tail)
    errors = [blocks("out", *flags, "--num-proc", count).stderr.splitlines()[-1] for count in (1, 2)]
    assert errors[0] == errors[1] and message in errors[0]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_file_that_is_emptied_during_the_build_is_noticed(monkeypatch, workers):
    write("blank_line")
    stage = Folder.stage
    monkeypatch.setattr(Folder, "stage", lambda *all: Path("in/a.txt").write_text("") or stage(*all))
    assert "changed while it was read" in blocks("out", "--num-proc", workers).stderr
    assert not Path("out/hf_batching.json").exists()
