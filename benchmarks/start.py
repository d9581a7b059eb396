"""Seconds from a command to its first row: with no compiled code, and with it cached."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.harness import BERT, MODERNBERT

CASES = [("blocks", MODERNBERT), ("blocks", BERT), ("pairs", BERT)]


def first_row(command, cache):
    with tempfile.TemporaryDirectory() as out:
        line = [
            Path(sys.executable).with_name("hf-batching"),
            command,
            "a.txt",
            "--tokenizer",
            "tokenizer",
            "--out",
            out,
        ]
        start = time.time()
        subprocess.run(line, env={**os.environ, "NUMBA_CACHE_DIR": cache}, capture_output=True, check=True)
        return next(Path(out).rglob("*.parquet")).stat().st_mtime - start


def run():
    Path("a.txt").write_text("\n\n".join(f"This is document {number}. It has two sentences." for number in range(50)))
    for command, name in CASES:
        AutoTokenizer.from_pretrained(name).save_pretrained("tokenizer")
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (first_row(command, cache) for _ in range(3))
        print(f"hf-batching {command}, {name}: {cold:.1f} s cold, {min(warm):.1f} s warm", flush=True)
    return []
