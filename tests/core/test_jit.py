import errno
import os
import shutil
from pathlib import Path

import numba

from hf_batching.core.jit import kernel
from tests.support import ROOT, python

BREAKS = """
import numpy as np
from hf_batching.objectives.tokens import Tokens
bounds = np.array([0, 2])
print(Tokens(np.zeros(2, np.int32), bounds, bounds, np.zeros(1, np.uint8)).breaks()[1])
"""


def test_a_cached_kernel_follows_a_helper_in_another_file():
    shutil.copytree(ROOT / "hf_batching", "hf_batching", ignore=shutil.ignore_patterns("__pycache__"))
    assert python("-c", BREAKS).strip() == "0" and any(Path("hf_batching").rglob("*.nbi"))
    helper = Path("hf_batching/corpus/encoding/pieces.py")
    helper.write_text(helper.read_text().replace("return starts,", "return not starts,"))
    assert python("-c", BREAKS).strip() == "1"


def test_the_kernels_property_tests_stay_in_bounds():
    tests = [
        "objectives",
        "core/test_view.py",
        "training/test_sampler.py::test_ranks_share_every_row_in_equal_steps_within_the_budget",
        "graphs/test_collator.py::test_against_floyd_warshall_and_scipy",
        "masking/test_collator.py::test_padding_and_rates",
        "masking/test_collator.py::test_whole_words_on_made_up_text",
        "corpus/test_tokenize.py::test_a_full_lexicon_starts_afresh",
        "corpus/test_tokenize.py::test_unusual_tokenizers_get_their_own_ids",
    ]
    words = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{name}" for name in tests)]
    assert " passed" in python(*words, cwd=ROOT, env={**os.environ, "NUMBA_BOUNDSCHECK": "1"})


def test_a_full_disk_under_the_cache_stops_nothing(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def twice(number: int) -> int:
        return 2 * number

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert kernel(twice)(21) == 42
