"""Timing, data and baselines for the benchmarks."""

import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
DATA = Path(os.environ.get("HF_BATCHING_DATA", HERE.parents[1] / "shared" / "data"))
BASELINES = Path.home() / ".cache" / "hf_batching" / "baselines"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
XLMR, MODERNBERT = "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"

_BASELINES = {
    "transformers4": [
        "transformers==4.40.2",
        "tokenizers==0.19.1",
        "huggingface_hub==0.23.5",
        "cython==3.0.12",
        "setuptools",
    ],
    "tokenizers1": ["tokenizers==1.0.1"],
    "torchtext": ["torchtext==0.6.0", "six"],
}


class Result(NamedTuple):
    work: str
    beside: str
    ours: float  # Seconds.
    theirs: float


def data(name):
    if not (DATA / name).exists():
        raise SystemExit(f"{DATA / name} is missing. docs/benchmarks.md says where the data comes from.")
    return DATA / name


def in_turns(works, rounds, clock=time.perf_counter, before_each=tuple):
    """The shortest time of each work. They take turns, so that a slow spell of the machine hits them alike."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            before_each()
            start = clock()
            work()
            own.append(clock() - start)
    return [min(own) for own in times]


def best(work, repeats=3):
    return in_turns([work], repeats)[0]


def apart(work, *settings):
    """Run `work` in a new process, which inherits no heap and no setting of the allocator."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *settings).result()


def digest(batch):
    """To compare tensors across processes."""
    return {name: (tuple(t.shape), hashlib.sha256(t.contiguous().numpy()).hexdigest()) for name, t in batch.items()}


def baseline_folder(name):
    """Baselines are installed outside the checkout and the environment, with whose packages they clash."""
    folder = BASELINES / name
    if not (folder / "installed").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps", "--target", folder]
        subprocess.run([*install, *_BASELINES[name]], check=True)
        (folder / "installed").touch()
    return folder


def with_transformers4(function, *args):
    """Call a function of `benchmarks.transformers4` in a process that has transformers 4.40.2."""
    path = os.pathsep.join([str(baseline_folder("transformers4")), str(HERE.parent)])
    with tempfile.TemporaryDirectory() as scratch:
        call = Path(scratch, "call")
        call.write_bytes(pickle.dumps((function, args)))
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.transformers4", call]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)
        return pickle.loads(call.read_bytes())
