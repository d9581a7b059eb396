"""The commands on 50 MB and on 1 GB, made by repeating the shared texts. It needs Linux and 4 GB of disk.

Each copy of the English text has its own spelling of one word in 50, so that new words keep coming as in real text.
The shorter of two builds counts, since the first may have loops to compile.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import BERT, MODERNBERT, data

SIZES = (50_000_000, 1_000_000_000)
FILE_SIZES = {"10 KB files": 10_000, "1 MB files": 1_000_000}


def documents(name, size):
    texts = [json.loads(line)["text"] for line in data(f"text/{name}").read_text(encoding="utf-8").split("\n") if line]
    marked = [re.sub(r"((?:\S+ ){49}\w+)", "\\1\0", text) if "wiki" in name else text for text in texts]
    for copy in count():
        for text in marked:
            text = text.replace("\0", chr(97 + copy % 26) + chr(97 + copy // 26 % 26))
            if (size := size - len(text.encode())) < 0:
                return
            yield text


def write(shape, size):
    """The corpus, as the command's arguments."""
    shutil.rmtree("corpus", ignore_errors=True)
    Path("corpus").mkdir()
    texts = documents("non-english/drcd-zh-hant.jsonl" if shape == "Chinese" else "wikipedia-en/articles.jsonl", size)
    if shape in FILE_SIZES:
        step = FILE_SIZES[shape]
        pieces = (
            text[at : at + step]
            for text in iter(lambda: "\n".join(islice(texts, 200)), "")
            for at in range(0, len(text), step)
        )
        for number, piece in enumerate(pieces):
            Path(f"corpus/{number}.txt").write_text(piece, encoding="utf-8")
    elif shape == "Parquet":
        with pq.ParquetWriter("corpus/all.parquet", pa.schema({"text": pa.string()})) as file:
            while batch := list(islice(texts, 500)):
                file.write_table(pa.table({"text": batch}))
    else:
        huge = shape == "one document"
        with open("corpus/all.txt" if huge else "corpus/all.jsonl", "w", encoding="utf-8") as file:
            file.writelines((text if huge else json.dumps({"text": text}, ensure_ascii=False)) + "\n" for text in texts)
    return ["corpus", *(["--boundary", "file"] if Path("corpus/all.txt").exists() or shape in FILE_SIZES else [])]


def build(words, cores):
    """Seconds in all, seconds after start-up, and the peak anonymous memory of any one process, in MB."""
    shutil.rmtree("out", ignore_errors=True)
    line = [Path(sys.executable).with_name("hf-batching"), *words, "--out", "out", "--num-proc", str(cores)]
    start, ready, peak = time.perf_counter(), None, 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(line, preexec_fn=lambda: os.sched_setaffinity(0, range(cores)), **quiet)
    while process.poll() is None:
        ready = ready or (Path("out").exists() and time.perf_counter())
        with suppress(OSError, TypeError):  # A process may end while it is looked at.
            for pid in [process.pid, *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]:
                peak = max(peak, int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]))
        time.sleep(0.03)
    assert process.returncode == 0
    done = Path("out/README.md").stat().st_mtime - time.time() + time.perf_counter()
    return time.perf_counter() - start, done - ready, peak / 1000


CASES = {  # For each corpus: the command, the tokenizer and the cores.
    "articles": [("blocks", MODERNBERT, 1), ("blocks", BERT, 1), ("pairs", BERT, 1), ("pairs", BERT, 2)],
    "Parquet": [("blocks", MODERNBERT, 1)],
    "one document": [("blocks", MODERNBERT, 1)],
    "10 KB files": [("blocks", MODERNBERT, 1)],
    "Chinese": [("blocks", "google-bert/bert-base-multilingual-cased", 1)],
}


def run():
    print("| Corpus | MB | Rows | Tokenizer | Cores | Seconds | MB/s after start-up | Peak MB | Output MB |")
    print("|---" * 9 + "|")
    for shape, cases in CASES.items():
        for size in SIZES if shape == "articles" else SIZES[-1:]:
            words = write(shape, size)
            for command, tokenizer, cores in cases:
                total, working, peak = min(build([command, *words, "--tokenizer", tokenizer], cores) for _ in range(2))
                stored = sum(path.stat().st_size for path in Path("out").rglob("*")) / 1e6
                stats = [f"{each:,.0f}" for each in (total, size / 1e6 / working, peak, stored)]
                cells = [shape, f"{size / 1e6:,.0f}", command, tokenizer.partition("/")[2], str(cores), *stats]
                print("|", " | ".join(cells), "|", flush=True)
    return []
