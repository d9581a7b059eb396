"""Fixtures for the tests and for the docstrings' examples."""

import gc
import os
import runpy
import string
import tempfile
from pathlib import Path

# Before the libraries read them. Subprocesses inherit them too.
_CACHE = tempfile.TemporaryDirectory(prefix="hf-batching-tests-")
os.environ.update(HF_DATASETS_CACHE=_CACHE.name, OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
# Kernels check no bounds in use. Here they do, in every test, and all processes share what one has compiled.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
_STARTUP = Path(__file__).parent / "tests" / "startup"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
runpy.run_path(str(_STARTUP / "sitecustomize.py"))

import pytest  # noqa: E402


def pytest_unconfigure():
    _CACHE.cleanup()


@pytest.fixture(scope="session")
def tokenizer():
    """A BERT tokenizer with letters, a few words, and w0 to w4999 for texts in which each word is unique."""
    from transformers import BertTokenizer

    letters = string.ascii_lowercase + string.digits
    words = ["the", "cat", "sat", "it", "ran", "dog", "un", "##believ", "##able", "cats", "hi"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    pieces += [f"##{letter}" for letter in letters] + words + [f"w{number}" for number in range(5000)]
    return BertTokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)}, do_lower_case=True, model_max_length=512
    )


@pytest.fixture(autouse=True)
def _scratch_folder(request, tmp_path, monkeypatch, doctest_namespace, tokenizer):
    from tests.data_bin import write_folder

    monkeypatch.chdir(tmp_path)
    doctest_namespace["tokenizer"] = tokenizer
    if isinstance(request.node, pytest.DoctestItem):
        write_folder()


@pytest.fixture(autouse=True)
def _plain_backend(tokenizer):
    from tests.support import reset

    reset(tokenizer)


@pytest.fixture(autouse=True)
def _short_collections():
    """Trainer collects garbage in every run, and scanning all that the libraries have imported is slow."""
    gc.collect()
    gc.freeze()
