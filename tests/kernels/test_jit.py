import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from hf_batching.kernels.hashing import hashes
from hf_batching.kernels.jit import kernel
from tests.support import ROOT, python

BREAKS = """
import numpy as np
from hf_batching.objectives.tokens import Tokens
bounds = np.array([0, 2])
print(Tokens(np.zeros(2, np.int32), bounds, bounds, np.zeros(1, np.uint8)).breaks()[1])
"""


def test_a_cached_kernel_follows_a_helper_in_another_file():
    shutil.copytree(ROOT / "hf_batching", "hf_batching", ignore=shutil.ignore_patterns("__pycache__"))
    cold, warm = (subprocess.run([sys.executable, "-c", BREAKS], capture_output=True, text=True) for _ in range(2))
    assert cold.stdout == warm.stdout == "0\n" and cold.stderr.count("compiling") == 1 and not warm.stderr
    assert len(list(Path("hf_batching").rglob("*.nbi"))) == 1  # Only what was called.
    helper = Path("hf_batching/tokenization/token_flags.py")
    helper.write_text(helper.read_text().replace("return starts,", "return not starts,"))
    assert python("-c", BREAKS).strip() == "1"


def test_kernels_are_checked_for_bounds_here():
    with pytest.raises(IndexError):
        hashes(np.zeros(1, np.int32), np.zeros(2, np.int64), np.zeros(1, np.int64))


def test_a_fork_after_a_collator_inherits_its_kernels():
    script = """import os, hf_batching as hb
from hf_batching.kernels import jit
hb.DataCollatorForFields({})
loaded = lambda: {each.cache_info().currsize for each in jit._for_collators}
print(loaded(), flush=True)
os.fork() or print(loaded())"""
    assert python("-c", script).split() == ["{0}", "{1}"]


def test_a_full_disk_under_the_cache_stops_nothing(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def twice(number: int) -> int:
        return 2 * number

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert kernel(twice)(21) == 42
