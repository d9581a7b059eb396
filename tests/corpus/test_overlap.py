"""An output folder may neither lie within its input nor hold any of it."""

import os
from pathlib import Path

import fsspec
import pytest

from hf_batching.errors import InputError
from hf_batching.io import listing
from hf_batching.io.listing import find_files, refuse_overlap


@pytest.fixture(autouse=True)
def tree():
    for name in ("corpus/a.txt", "corpus/v1/b.txt", "out/old.txt", "odd[1]/c.txt", "files/d.txt", "folders/e.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("Text.")
    links = {"to_corpus": "corpus", "to_out": "out", "files/f.txt": "../out/old.txt", "folders/g": "../out"}
    for link, target in (links | {"out/back": "../corpus"}).items():
        os.symlink(target, link)


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("corpus", "corpus"),
        ("corpus", "corpus/new/rows"),
        ("corpus", "."),
        ("corpus/a.txt", "corpus"),
        ("corpus/*.txt", "corpus"),
        ("corpus/*", "corpus/new"),
        ("corpus/v*", "corpus/v1/new"),
        ("o*/*.txt", "out"),
        ("odd[1]", "odd[1]/new"),
        ("to_corpus", "corpus/new"),
        ("corpus", "to_corpus/new"),
        ("to_out/old.txt", "out"),
        ("out/back", "out"),
        ("files", "out"),
        ("folders", "to_out"),
    ],
)
def test_an_overlap_is_refused(source, out, is_listed):
    with pytest.raises(InputError, match=r"The output .* and .* overlap\."):
        refuse_overlap([source], out, find_files(source) if is_listed else None)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("corpus", "out"),
        ("corpus", "corpus2"),
        ("corpus/a.txt", "corpus/v1"),
        ("corpus/*.txt", "corpus/v1"),
        ("corpus/**/*.txt", "corpus/new"),
        ("out/../corpus", "out"),
        ("google-bert/bert-base-uncased", "."),
        ("bert-base-uncased", "bert-base-uncased/adapted"),
    ],
)
def test_neighbours_and_names_that_are_no_paths_pass(source, out):
    refuse_overlap([source], out)


def test_urls(tmp_path):
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{root}/corpus/a.txt", b"Text.")
    for source, out in [("corpus", "corpus/new"), ("corpus/a.txt", "corpus"), ("*/*.txt", "corpus")]:
        with pytest.raises(InputError, match="overlap"):
            refuse_overlap([f"{root}/{source}"], f"{root}/{out}")
    refuse_overlap([f"{root}/corpus"], f"{root}/corpus2")
    refuse_overlap(["corpus"], f"memory://{Path('corpus').resolve()}")
    with pytest.raises(InputError, match="overlap"):
        refuse_overlap([Path("corpus").resolve().as_uri()], "corpus/new")


def test_the_corpus_is_not_listed_again(monkeypatch):
    files = find_files("corpus")
    monkeypatch.delattr(listing, "_walk")
    refuse_overlap(["corpus"], "out", files)
    refuse_overlap(["corpus"], "new")
