"""What the driver does in a build of 1 GB with two workers. It needs Linux and 2 GB of disk."""

import os
import re
import resource
import shutil
import threading
import time
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.harness import BERT
from benchmarks.scale import SIZES, write
from hf_batching.builders.driver import build_folder
from hf_batching.builders.recipe import Recipe
from hf_batching.builders.tasks import Job
from hf_batching.builders.workers import choose_workers
from hf_batching.corpus.readers.reader import Reader
from hf_batching.io.listing import find_files
from hf_batching.objectives.pairs import NextSentence
from hf_batching.store.folder import Folder


def usage():
    """The clock, the processor seconds of this process and of its workers, and the bytes that this thread has read."""
    seconds = [sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    read = re.search(r"rchar: (\d+)", Path(f"/proc/self/task/{threading.get_native_id()}/io").read_text())[1]
    return time.perf_counter(), *seconds, int(read)


def run():
    os.sched_setaffinity(0, range(2))
    recipe = Recipe.of(NextSentence(), AutoTokenizer.from_pretrained(BERT), "en")
    print("| Corpus | Seconds | Workers' CPU seconds | Driver's CPU | Driver reads |\n" + "|---" * 5 + "|")
    for shape in ("articles", "1 MB files", "10 KB files"):
        write(shape, SIZES[-1])
        shutil.rmtree("out", ignore_errors=True)
        before = usage()
        build_folder(find_files("corpus"), Job(Reader(), recipe, Folder("out")), choose_workers(2))
        clock, driver, workers, read = (end - start for start, end in zip(before, usage(), strict=True))
        print(
            f"| {shape} | {clock:.0f} | {workers:.0f} | {driver:.2f} s, {driver / workers:.2%} | {read / 1e6:.1f} MB |"
        )
    return []
