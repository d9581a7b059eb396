"""Run the named benchmarks, or those in NAMES, on one core, and print a table of ratios.

"adapting", "agreement", "driver", "few_shot" and "scale" are slow, and run only by name.
"adapting:DistilBERT" runs one case.
"""

import contextlib
import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

NAMES = [
    "training",
    "build",
    "data_bin",
    "blocks",
    "masking",
    "vocab",
    "graphs",
    "fields",
    "tagging",
    "readers",
    "functions",
    "start",
]


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def run(name):
    import datasets

    datasets.disable_caching()
    datasets.disable_progress_bars()
    module, *cases = name.split(":")
    return list(importlib.import_module(f"benchmarks.{module}").run(*cases))


def main(names):
    if hasattr(os, "sched_setaffinity") and not shutil.which("nvidia-smi"):  # The loaders that feed a GPU need cores.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update(HF_DATASETS_CACHE=scratch, OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"
        results = []
        for name in names or NAMES:  # Each in a process of its own, so that none inherits another's heap.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                results += process.submit(run, name).result()
    if results:
        print("\n| Work | Beside | Ours | Theirs | Ratio |\n|---|---|---|---|---|")
    for work, beside, ours, theirs in results:
        print(f"| {work} | {beside} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.3g}× |")


if __name__ == "__main__":
    main(sys.argv[1:])
