"""No single failed call to the storage loses or changes a finished split, or passes for an answer."""

import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import fsspec
import pytest
from datasets import load_dataset
from fsspec.implementations.local import LocalFileSystem

from hf_batching import build_blocks, load_pairs, read_documents, save_pairs
from hf_batching.builders.driver import build_folder
from hf_batching.builders.recipe import Recipe
from hf_batching.builders.tasks import Job
from hf_batching.builders.workers import Workers
from hf_batching.corpus.readers.reader import Reader
from hf_batching.io.listing import find_files
from hf_batching.objectives.blocks import Blocks
from hf_batching.store.folder import Folder
from tests.support import contents, prose


class Flaky(fsspec.AbstractFileSystem):
    """The local disk as a remote store, whose call number `failing` gets a 503: before it has its effect, or after.

    A read has no effect, so to fail after it is the same as before. With `late`, only the other calls are counted.
    """

    protocol, cachable = "flaky", False
    calls, failing, late = count(), None, False

    @classmethod
    def fail(cls, failing=None, late=False):
        cls.calls, cls.failing, cls.late = count(), failing, late

    @classmethod
    def has_failed(cls):
        return next(cls.calls) > cls.failing


def _forward(name):
    def call(self, *arguments, **options):
        is_read = name in ("ls", "info", "cat_file") or (name == "_open" and options.get("mode", "rb") == "rb")
        fails = not (Flaky.late and is_read) and next(Flaky.calls) == Flaky.failing
        if not fails or Flaky.late:
            result = getattr(LocalFileSystem(), name)(*arguments, **options)
        if fails:
            if Flaky.late and name == "_open":
                result.close()
            raise OSError(16, "503 Service Unavailable")
        return result

    return call


for _name in ("ls", "info", "cat_file", "pipe_file", "cp_file", "rm_file", "makedirs", "_open"):
    setattr(Flaky, _name, _forward(_name))
fsspec.register_implementation("flaky", Flaky)


def remote(name):
    return f"flaky://{Path(name).resolve()}"


def listing(folder):
    """Every file's bytes, and the empty folders too."""
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def finished():
    """Each split's shards, as the record names them. The card must name the same."""
    splits = Folder("rows").read()
    card = Path("rows/README.md").read_text()
    for split in splits.values():
        assert split.glob in card and {str(p.relative_to("rows")) for p in Path("rows").glob(split.glob)} == {
            *split.shards
        }
    return {name: [Path("rows", path).read_bytes() for path in split.shards] for name, split in splits.items()}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("work", ["save a split", "save over", "build a split", "build over", "build the same"])
def test_each_call_fails_in_turn(tokenizer, work, late):
    Path("a.txt").write_text("\n\n".join(prose(12)["text"]))
    Path("b.txt").write_text("\n\n".join(prose(12, 1)["text"]))
    recipe, rows = Recipe.of(Blocks(), tokenizer, "en"), build_blocks(prose(3, 2), tokenizer)

    def build(source, split="train", hold_out=None, overwrite=False):
        job = Job(Reader(), recipe, Folder(remote("rows")), split, hold_out)
        build_folder(find_files(remote(source)), job, Workers(), overwrite)

    act = {
        "save a split": lambda: save_pairs(rows, remote("rows"), split="test"),
        "save over": lambda: save_pairs(rows, remote("rows"), overwrite=True),
        "build a split": lambda: build("b.txt", "test"),
        "build over": lambda: build("b.txt", hold_out=0.3, overwrite=True),
        "build the same": lambda: build("a.txt"),
    }[work]
    Flaky.fail()
    build("a.txt")
    build("b.txt", "dev")
    old = finished()
    shutil.copytree("rows", "old")
    act()
    new, expected = finished(), contents("rows")
    assert new["dev"] == old["dev"] and set(load_dataset("rows")) == set(new)
    repaired, start = [], listing("old")
    for failing in count():
        if listing("rows") != start:
            shutil.rmtree("rows")
            shutil.copytree("old", "rows")
        Flaky.fail(failing, late)
        with suppress(OSError, ValueError):
            act()
            assert finished() == new
        if not Flaky.has_failed():
            break
        assert finished() in (old, new) and Path("rows/tokenizer/tokenizer.json").exists()
        if listing("rows") not in repaired:  # Many failures leave the same files.
            repaired.append(listing("rows"))
            Flaky.fail()
            act()
            assert contents("rows") == expected
    assert failing > 30


@pytest.mark.parametrize("source", ["in", "in/*/*.txt", "rows"])
def test_a_failed_call_never_passes_for_a_missing_file(tokenizer, source):
    for name in ("in/a/1.txt", "in/b/2.txt"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    save_pairs(build_blocks(read_documents("in"), tokenizer), "rows")

    def read():
        return (load_pairs(remote(source))["train"] if source == "rows" else read_documents(remote(source)))[:]

    Flaky.fail()
    expected = read()
    for failing in count():
        Flaky.fail(failing)
        try:
            assert read() == expected
        except (OSError, ValueError) as error:
            assert "503" in str(error)
        if not Flaky.has_failed():
            break
    assert failing > 3 and len(next(iter(expected.values()))) == 2
