"""The wheel, installed outside the checkout, where nothing can be written beside it."""

import os
from pathlib import Path

from datasets import load_dataset

from hf_batching import build_pairs, read_documents
from tests.support import ROOT, prose, python, with_path


def test_the_wheel_builds_pairs_with_no_writable_cache(tokenizer):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", os.path.abspath("dist"), cwd=ROOT)
    python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", "site", *Path("dist").iterdir()
    )
    package = Path("site/hf_batching").resolve()
    wanted = {path.relative_to(ROOT / "hf_batching") for path in (ROOT / "hf_batching").rglob("*.py")}
    assert {path.relative_to(package) for path in package.rglob("*.*")} == wanted | {Path("py.typed")}
    # Permissions don't stop root. A file in place of each cache folder stops everyone.
    for blocked in (Path("home"), *(path.with_name("__pycache__") for path in package.rglob("__init__.py"))):
        blocked.touch()
    tokenizer.save_pretrained("tokenizer")
    Path("corpus.txt").write_text("\n\n".join(prose(20)["text"]))
    env = with_path(package.parent) | {"HOME": os.path.abspath("home")}
    env = {
        name: value
        for name, value in env.items()
        if name not in ("NUMBA_CACHE_DIR", "NUMBA_BOUNDSCHECK", "XDG_CACHE_HOME")
    }
    assert python("-c", "import hf_batching; print(hf_batching.__path__[0])", env=env).strip() == str(package)
    python("site/bin/hf-batching", "pairs", "corpus.txt", "--tokenizer", "tokenizer", "--out", "pairs", env=env)
    assert load_dataset("pairs", split="train")[:] == build_pairs(read_documents("corpus.txt"), tokenizer)[:]
