"""Nothing is lost by default, replacing is atomic, and damage is found."""

import random
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from filelock import BaseFileLock
from transformers import AutoTokenizer

from hf_batching import build_pairs, save_pairs
from hf_batching.store import writing
from hf_batching.store.folder import Folder
from tests.support import ROOT, command, contents, prose

pytestmark = pytest.mark.usefixtures("corpus", "small_pools")


def pairs(source, *words):
    return command("pairs", source, "--tokenizer", "tokenizer", "--block-size", 48, "--out", "pairs", *words)


def rows(source):
    """What a build into a new folder gives."""
    assert pairs(source, "--out", f"only_{source}").exit_code == 0
    return stored(f"only_{source}")["train"]


def stored(folder="pairs"):
    return {name: split[:] for name, split in load_dataset(folder).items()}


@pytest.fixture
def dev():
    Path("dev.txt").write_text("\n\n".join(prose(30, 7)["text"]))
    return "dev.txt"


def test_a_finished_split_is_replaced_only_when_asked(tokenizer, dev):
    pairs("corpus.txt")
    before = contents("pairs")
    Path("start.txt").write_text(Path("corpus.txt").read_text()[:140_000])
    for source, *words in ([dev], ["start.txt"], ["corpus.txt", "--seed", 1], ["corpus.txt", "--hold-out", 0.1]):
        assert "--overwrite" in pairs(source, *words).stderr and contents("pairs") == before
    Path("corpus.txt").touch()
    assert pairs("corpus.txt").exit_code == 0 and contents("pairs") == before
    assert "another tokenizer or objective" in pairs(dev, "--split", "validation", "--objective", "sop").stderr
    assert pairs(dev, "--split", "validation").exit_code == pairs("corpus.txt").exit_code == 0
    assert stored() == {"train": rows("corpus.txt"), "validation": rows(dev)}
    assert "from an earlier run" in pairs("start.txt", "--overwrite").stdout
    assert stored() == {"train": rows("start.txt"), "validation": rows(dev)}


def test_held_out_text_never_stands_beside_a_build_of_all_the_text(tokenizer):
    pairs("corpus.txt", "--hold-out", 0.1)
    before = contents("pairs")
    assert "Replace all at once" in pairs("corpus.txt", "--overwrite").stderr and contents("pairs") == before


def test_a_refused_run_leaves_anothers_staged_shards(monkeypatch, dev):
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(writing.Writer, "commit", lambda *_: 1 / 0)
        pairs("corpus.txt")
    staged = contents("pairs")
    Path("lone.txt").write_text("The cat sat.\n\n" * 200)
    assert "one short sentence" in pairs("lone.txt").stderr and contents("pairs") == staged and len(staged) > 3
    assert pairs(dev, "--split", "validation").exit_code == 0 and "earlier run" in pairs("corpus.txt").stdout


class Killed(BaseException):
    pass


@pytest.mark.filterwarnings("ignore:.*unknown to the tokenizer")
@pytest.mark.parametrize("old", ["version 1", "version 2"])
def test_killed_at_any_step_it_loads_as_the_old_or_the_new(tokenizer, dev, monkeypatch, old):
    if old == "version 1":
        shutil.copytree(ROOT / "tests/fixtures/v1/pairs", "old")
    else:
        save_pairs(build_pairs(prose(9), AutoTokenizer.from_pretrained(ROOT / "tests/fixtures/v1/wordpiece")), "old")
    states, seen = [stored("old"), {"train": rows(dev)}], []
    for steps in count():
        shutil.rmtree("pairs", ignore_errors=True)
        shutil.copytree("old", "pairs")
        left = iter(range(steps))

        def dying(step, left=left):  # Once it is dead, nothing is cleaned up either.
            def take(*arguments, **options):
                if next(left, None) is None:
                    raise Killed
                return step(*arguments, **options)

            return take

        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("move", "remove"):
                patch.setattr(Folder, name, dying(getattr(Folder, name)))
            if pairs(dev, "--overwrite").exit_code == 0:
                break
        seen.append(states.index(stored()))
        assert not command("inspect", "pairs").exit_code
        assert pairs(dev, "--overwrite").exit_code == 0 and stored() == states[1]
        assert len(contents("pairs")) == 5  # The card, the record, a shard, and the tokenizer's two.
    assert seen == sorted(seen) and set(seen) == {0, 1}


def test_a_build_uploaded_over_an_older_one_has_only_its_own_rows(tokenizer, dev):
    shutil.copytree(ROOT / "tests/fixtures/v1/pairs", "hub")
    for source in ("corpus.txt", dev):
        pairs(source, "--overwrite")
        shutil.copytree("pairs", "hub", dirs_exist_ok=True)
        assert len(list(load_dataset("hub", split="train", streaming=True))) == len(rows(source)["length"])
        assert command("inspect", "hub", "--verify").exit_code == 0


def test_damage_is_named_and_repaired():
    pairs("corpus.txt")
    before, shard = contents("pairs"), sorted(Path("pairs").rglob("*.parquet"))[1]
    intact, table, draw = shard.read_bytes(), pq.read_table(shard), random.Random(0)
    assert "match their hashes" in command("inspect", "pairs", "--verify").stdout
    for at in draw.sample(range(len(intact) * 9 // 10), 40):
        shard.write_bytes(intact[:at] + bytes([intact[at] ^ 4]) + intact[at + 1 :])
        assert shard.name in command("inspect", "pairs", "--verify").stderr
        with suppress(OSError):
            assert pq.read_table(shard, page_checksum_verification=True) == table
    assert pairs("corpus.txt").exit_code == 0 and contents("pairs") == before
    shard.unlink()
    assert pairs("corpus.txt").exit_code == 0 and contents("pairs") == before


def test_two_damaged_splits_and_the_tokenizer_are_repaired(dev):
    runs = [["corpus.txt"], [dev, "--split", "validation"]]
    assert [pairs(*words).exit_code for words in runs] == [0, 0]
    before = contents("pairs")
    Path("pairs/tokenizer/tokenizer.json").write_text("")
    assert "tokenizer/" in command("inspect", "pairs", "--verify").stderr
    for shard in Path("pairs").rglob("0000000-*"):
        shard.write_bytes(b"")
    assert [pairs(*words).exit_code for words in runs] == [0, 0] and contents("pairs") == before


def test_a_folder_that_lacks_its_card_or_a_version_1_shard(dev):
    pairs(dev)
    Path("pairs/README.md").unlink()
    assert "--overwrite" in pairs("corpus.txt").stderr and command("inspect", "pairs").exit_code == 0
    shutil.copytree(ROOT / "tests/fixtures/v1/pairs", "o[1]")
    next(Path("o[1]").rglob("*.parquet")).unlink()
    assert pairs(dev, "--out", "o[1]", "--overwrite").exit_code == 0 and "[CLS]" in command("inspect", "o[1]").stdout


def test_what_a_killed_worker_was_writing_is_removed(dev, monkeypatch):
    stage = Folder.stage
    monkeypatch.setattr(Folder, "stage", lambda *all: Path("pairs/.unfinished/a.partial").touch() or stage(*all))
    assert pairs(dev).exit_code == 0 and not Path("pairs/.unfinished").exists()


def test_the_lock_is_released_before_it_is_removed(dev, monkeypatch):
    release, there = BaseFileLock.release, []

    def noting(lock, *arguments, **options):
        if lock.is_locked and ".unfinished" in lock.lock_file:
            there.append(Path(lock.lock_file).exists())
        release(lock, *arguments, **options)

    monkeypatch.setattr(BaseFileLock, "release", noting)
    assert pairs(dev).exit_code == 0 and there == [True] and not Path("pairs/.unfinished").exists()


def test_the_hub_is_refused_as_the_output(dev):
    assert "hf upload" in pairs(dev, "--out", "hf://datasets/you/name").stderr
