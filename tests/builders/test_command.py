import copy
import errno
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import fsspec
import pytest
from datasets import load_dataset
from filelock import FileLock

from hf_batching import build_pairs, read_documents
from hf_batching.store.folder import Folder
from hf_batching.store.writing import writing
from tests.support import ROOT, command, contents, tiny_config

pytestmark = pytest.mark.usefixtures("corpus")


def pairs(*words, source="corpus.txt"):
    return command("pairs", source, "--tokenizer", "tokenizer", "--block-size", 48, "--out", "pairs", *words)


def expected(**options):
    """What a build gives that nothing disturbs."""
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    assert pairs("--out", "undisturbed", *flags).exit_code == 0
    return load_dataset("undisturbed", split="train")[:]


def stored():
    return load_dataset("pairs", split="train")[:]


@pytest.mark.parametrize(("source", "workers"), [("corpus.txt", 1), ("corpus.jsonl", 2)])
def test_the_command_gives_the_rows_of_build_pairs(tokenizer, source, workers):
    done = pairs("--num-proc", workers, "--passes", 2, source=source)
    rows = build_pairs(read_documents("corpus.txt"), tokenizer, block_size=48, passes=2)[:]
    assert done.exit_code == 0 and stored() == rows
    summary = dict(line.split("  ", 1) for line in done.stdout.splitlines())
    assert summary["documents"].strip() == "701" and summary["pairs"].strip() == f"{len(rows['length']):,}"
    assert {"sentences", "tokens", "true pairs", "fill", "unknown tokens", "skipped"} < set(summary)
    assert sorted(path.name for path in Path("pairs").iterdir()) == [
        "README.md",
        "data",
        "hf_batching.json",
        "tokenizer",
    ]


def stop_at_third_shard(monkeypatch):
    stage, numbers = Folder.stage, count()

    def failing(self, split, origin, tables, *rest):
        def full():
            yield next(tables)
            raise OSError(errno.ENOSPC, "No space left on device")

        return stage(self, split, origin, full() if next(numbers) == 2 else tables, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "stage", failing)
        done = pairs()
    assert done.exit_code == 1 and "No space left" in done.stderr


def test_it_resumes_after_a_full_disk(tokenizer, small_pools, monkeypatch):
    stop_at_third_shard(monkeypatch)
    with pytest.raises(FileNotFoundError, match="UNFINISHED"):
        stored()
    assert "2, from an earlier run" in pairs().stdout and stored() == expected()


@pytest.mark.parametrize("change", ["settings", "input"])
def test_changes_are_noticed(tokenizer, small_pools, monkeypatch, change):
    stop_at_third_shard(monkeypatch)
    seed = int(change == "settings")
    if change == "input":
        Path("corpus.txt").write_text(Path("corpus.txt").read_text().replace("w1", "w2"))
    assert "earlier run" not in pairs("--seed", seed).stdout and stored() == expected(seed=seed)


def test_it_resumes_after_sigkill(tokenizer, small_pools):
    words = ["pairs", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", "48", "--out", "pairs"]
    more = ["--passes", "60", "--num-proc", "2"]
    with subprocess.Popen([sys.executable, ROOT / "tests/small_pools.py", *words, *more]) as build:
        while not any(Path("pairs").rglob("*.shard")) and build.poll() is None:
            time.sleep(0.005)
        build.kill()
    with pytest.raises(FileNotFoundError, match="UNFINISHED"):
        stored()
    FileLock("pairs/.unfinished/lock").acquire(timeout=20).lock.release()  # The workers die with their parent.
    assert "from an earlier run" in pairs(*more).stdout and pairs("--passes", 60, "--out", "undisturbed").exit_code == 0
    assert contents("pairs") == contents("undisturbed")


def test_input_and_output_at_fsspec_urls(tokenizer):
    memory = fsspec.filesystem("memory")
    memory.put("corpus.txt", "/in/corpus.txt")
    assert pairs("--out", "memory://out", source="memory://in").exit_code == 0
    memory.get("/out", "pairs", recursive=True)
    assert stored() == expected()


def test_two_builds_do_not_share_a_folder():
    with writing(Folder("pairs")):
        assert "Another build or run is writing" in pairs().stderr


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (None, [], "no such file"),
        (b"", [], "is empty"),
        ("é".encode("cp1252"), [], "--encoding"),
        (b"hi", [], "gives no pair"),
        (b"The cat sat.\n\n" * 100, [], "one short sentence"),
        (b"a b", ["--block-size", 4], "too small"),
        (b"a b", ["--tokenizer", "./no/such/folder"], "Can't load the tokenizer"),
        (b"a b", ["--tokenizer", "bare"], "no mask token"),
        (b"a b", ["--tokenizer", "model"], "only special tokens"),
        (b"a b", ["--out", "foo://x"], "Can't open"),
        (b"a b", ["--out", "corpus.txt"], "is a file"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tokenizer, content, words, message):
    bare = copy.deepcopy(tokenizer)
    bare.mask_token = None
    bare.save_pretrained("bare")
    tiny_config(tokenizer).save_pretrained("model")
    if content is not None:
        Path("bad.txt").write_bytes(content)
    done = pairs(*words, source="bad.txt")
    assert done.exit_code == 1 and done.stderr.count("Error:") == 1 and message in done.stderr
    assert not Path("pairs").exists()
