"""Workers that read their own spans give the shards of one process that reads everything."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_batching.core.files import File
from hf_batching.routes import shards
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
        for number, text in enumerate([*TEXTS, "\n" * 70_000]):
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
    with_head = File.with_head
    monkeypatch.setattr(File, "with_head", lambda file: opened.append(file) or with_head(file))  # Not seen from a fork.
    shared = blocks("shared", *flags, "--num-proc", 2)
    assert alone.exit_code == 0 and shared.stdout == alone.stdout.replace("alone", "shared") and not opened
    assert contents("shared") == contents("alone") and len(list(Path("alone").rglob("*.parquet"))) > 4
    assert "from an earlier run" in blocks("alone", *flags, "--num-proc", 2).stdout


def test_a_file_that_cannot_be_read_from_the_middle_is_still_built_by_both(monkeypatch):
    write("gzip")
    assign, assignments = shards.Planner.assign, []
    monkeypatch.setattr(shards.Planner, "assign", lambda *both: assignments.extend(assign(*both)) or iter(assignments))
    assert blocks("out", "--num-proc", 2).exit_code == 0 and [each.skipped > 0 for each in assignments] == [False, True]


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


def test_a_file_that_changes_between_the_rounds_is_noticed(monkeypatch):
    write("json")
    assign = shards.Planner.assign

    def changing(planner, measured):
        assignments = list(assign(planner, measured))
        Path("in/a.jsonl").write_text(Path("in/a.jsonl").read_text().replace("w1", "w"))
        return iter(assignments)

    monkeypatch.setattr(shards.Planner, "assign", changing)
    assert "changed during the build" in blocks("out", "--num-proc", 2).stderr
