"""Reading files, beside the loaders of datasets, in CPU time. Every run starts with an empty cache."""

import csv
import json
import re
import shutil
import time
from pathlib import Path

import datasets
from datasets import load_dataset

import hf_batching as hb
from benchmarks.harness import Result, apart, data, in_turns

CACHE = Path("cache")


def cold(*works):
    """Return the shortest CPU time of each work. Emptying the cache is not counted."""
    datasets.config.HF_DATASETS_CACHE = CACHE.absolute()
    return in_turns(works, 5, time.process_time, lambda: shutil.rmtree(CACHE, ignore_errors=True))


def loaded(kind, path, **options):
    return load_dataset(kind, data_files=str(path), split="train", cache_dir=str(CACHE), **options)


def sized(path):
    size = Path(path).stat().st_size
    return f"{size / 1e6:.2g} MB"


def write_csv(path, texts):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("id", "text"), *enumerate(texts)])
    return path


def documents():
    with open(data("text/wikipedia-en/articles.jsonl"), encoding="utf-8") as file:
        articles = [text for line in file if (text := json.loads(line)["text"])]
    questions = data("fields/banking77/train.csv")
    many = hb.read_documents(questions)[:]["text"] * 80
    for name, path in [
        ("articles", write_csv("articles.csv", articles * 4)),
        ("questions", write_csv("questions.csv", many)),
        ("questions", questions),
    ]:
        assert len(hb.read_documents(path)) == len(loaded("csv", path))
        times = cold(lambda path=path: hb.read_documents(path), lambda path=path: loaded("csv", path))
        yield Result(f"`read_documents`, a CSV file of {name}, {sized(path)}", "`load_dataset`", *times)


def inflections():
    small, names = data("inflection/finnish-train-high"), ["lemma", "form", "features"]
    Path("inflections.tsv").write_bytes(b"".join(path.read_bytes() for path in small.parent.glob("*-high")) * 11)
    options = {"sep": "\t", "names": names, "quoting": csv.QUOTE_NONE, "keep_default_na": False}
    for path in ("inflections.tsv", small):
        assert hb.read_inflections(path)[:] == loaded("csv", path, **options)[:]
        times = cold(lambda path=path: hb.read_inflections(path), lambda path=path: loaded("csv", path, **options))
        yield Result(f"`read_inflections`, {sized(path)}", "`load_dataset`", *times)


def peak_megabytes(path):
    """Linux's own count of the peak would include that of the process which started this one."""
    hb.read_conll(path)
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def conll():
    treebank = data("qe/en_ewt-ud-dev.conllu")
    words, tags = hb.read_conll(treebank)[:].values()
    lines = (
        "".join(f"{word} {tag} B-NP O\n" for word, tag in zip(*row, strict=True))
        for row in zip(words, tags, strict=True)
    )
    text = "\n".join(lines) + "\n"
    for copies in (105, 10, 1):
        Path(path := f"{copies}.conll").write_text(text * copies, encoding="utf-8")
        options = {"column_names": ["words", "pos", "chunk", "tags"]}
        rows = hb.read_conll(path)
        assert rows[:2000]["words"] == loaded("conll", path, **options)[:2000]["words"]
        print(f"read_conll, {sized(path)}: the process peaks at {apart(peak_megabytes, path):.0f} MB.")
        new = rows[:]["tags"]
        reading, theirs, writing = cold(
            lambda path=path: hb.read_conll(path),
            lambda path=path, options=options: loaded("conll", path, **options),
            lambda path=path, new=new: hb.write_conll(path, new, "copy.conll"),
        )
        yield Result(f"`read_conll`, {sized(path)}", "`load_dataset`", reading, theirs)
        yield Result(f"`write_conll`, {sized(path)}", "`read_conll`", writing, reading)


def run():
    yield from (*documents(), *inflections(), *conll())
