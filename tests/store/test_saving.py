import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_dataset
from datasets.exceptions import NonMatchingSplitsSizesError

from hf_batching import build_blocks, build_pairs, hold_out, load_pairs, read_documents, save_pairs
from hf_batching.store import saving
from hf_batching.store.writing import Writer
from tests.support import command, contents, prose


def test_a_rewritten_folder_or_a_namesake_never_gives_stale_rows(tokenizer):
    for folder, seed in [("a/pairs", 0), ("a/pairs", 1), ("b/pairs", 2)]:
        pairs = build_pairs(prose(30), tokenizer, block_size=32, seed=seed)
        save_pairs(pairs, folder, overwrite=True)
        assert load_dataset(folder, split="train")[:] == pairs[:]
    assert len(list(Path("a").rglob("*.parquet"))) == 1


def test_splits_shards_and_the_card(tokenizer, monkeypatch):
    monkeypatch.setattr(saving, "_SHARD_TOKENS", 1)
    splits = build_pairs(prose(2500), tokenizer, block_size=24, seed=4).train_test_split(10, seed=0)
    save_pairs(splits, "pairs")
    loaded = load_dataset("pairs")
    assert {name: split[:] for name, split in loaded.items()} == {name: split[:] for name, split in splits.items()}
    metadata = json.loads(Path("pairs/hf_batching.json").read_text())
    assert metadata["format_version"] == 2 and metadata["splits"]["test"]["figures"]["pairs"] == 10
    card = Path("pairs/README.md").read_text()
    assert metadata["content_hash"] in card and "| `seed` | `4` |" in card and "| documents |" not in card
    shutil.copytree("pairs", "partial")
    min(Path("partial/data/train").rglob("*.parquet")).unlink()
    with pytest.raises(NonMatchingSplitsSizesError):
        load_dataset("partial")
    assert "only partly copied" in command("inspect", "partial").stderr


@pytest.mark.parametrize("name", ["README.md", "data/train.parquet", "notes.txt"])
def test_other_files_are_never_overwritten(tokenizer, name):
    Path("mine/data").mkdir(parents=True)
    Path("mine", name).write_text("mine")
    with pytest.raises(ValueError, match=f"holds {name}"):
        save_pairs(build_pairs(prose(3), tokenizer), "mine")
    assert [path.read_text() for path in Path("mine").rglob("*") if path.is_file()] == ["mine"]


def test_an_unfinished_folder_does_not_load_and_an_earlier_one_stays(tokenizer, monkeypatch):
    old, new = (build_pairs(prose(9, seed), tokenizer) for seed in (0, 1))
    save_pairs(old, "old")
    monkeypatch.setattr(Writer, "commit", lambda *_, **__: 1 / 0)
    for folder in ("old", "new"):
        with pytest.raises(ZeroDivisionError):
            save_pairs(new, folder, overwrite=True)
    assert load_dataset("old", split="train")[:] == old[:]
    with pytest.raises(FileNotFoundError, match="UNFINISHED"):
        load_dataset("new")
    with pytest.raises(FileNotFoundError):
        load_dataset("parquet", data_dir="new")


def test_a_save_that_would_lose_something_or_not_load_is_refused(tokenizer):
    nsp, sop = (build_pairs(prose(3), tokenizer, objective=objective) for objective in ("nsp", "sop"))
    save_pairs(nsp, "pairs")
    for splits in (DatasetDict(), DatasetDict(all=nsp), DatasetDict(train=nsp, test=sop)):
        with pytest.raises(ValueError, match="split"):
            save_pairs(splits, "pairs")
    Path("pairs/README.md").write_text(Path("pairs/README.md").read_text() + "My notes.")
    with pytest.raises(ValueError, match="has been edited"):
        save_pairs(sop, "pairs")
    assert load_dataset("pairs", split="train")[:] == nsp[:]


def test_names_stay_text_in_the_card(tokenizer, monkeypatch):
    monkeypatch.setattr(tokenizer, "name_or_path", "`|<script>\n---\x1b[2J")
    save_pairs(DatasetDict(dev=build_pairs(prose(3), tokenizer)), "pairs")
    card = Path("pairs/README.md").read_text()
    assert "<script>" not in card and "\x1b" not in card and card.count("\n---") == 1


def stored(folder="rows"):
    return {name: split[:] for name, split in load_pairs(folder).items()}


def test_splits_are_added_and_never_replaced_unasked(tokenizer):
    rows = build_blocks(hold_out(prose(60), 0.2), tokenizer)
    save_pairs(rows["train"], "rows")
    before = contents("rows")
    with pytest.raises(ValueError, match="overwrite=True"):
        save_pairs(rows["validation"], "rows")
    save_pairs(load_pairs("rows")["train"], "rows")
    assert contents("rows") == before
    save_pairs(rows["validation"], "rows", split="validation")
    save_pairs(rows["train"].select([0]), "rows", overwrite=True)
    assert stored() == {"train": rows["train"][:1], "validation": rows["validation"][:]}
    with pytest.raises(ValueError, match="another tokenizer or objective"):
        save_pairs(build_pairs(prose(3), tokenizer), "rows", split="test")
    with pytest.raises(ValueError, match="take no split="):
        save_pairs(rows, "rows", split="test")


@pytest.mark.parametrize("folder", ["rows", "memory://ranks"])
def test_ranks_may_save_the_same_rows_at_once(tokenizer, folder):
    rows = build_blocks(prose(60), tokenizer)
    with ThreadPoolExecutor(4) as ranks:
        list(ranks.map(lambda _: save_pairs(rows, folder), range(4)))
    assert stored(folder) == {"train": rows[:]}


@pytest.mark.parametrize("route", ["built", "loaded", "with no metadata"])
def test_a_new_train_is_refused_beside_the_validation_of_the_old_one(tokenizer, corpus, route):
    documents = read_documents("corpus.txt")
    rows = build_blocks(hold_out(documents, 0.1), tokenizer)
    if route == "loaded":
        save_pairs(rows, "first")
        rows = load_pairs("first")
    if route == "with no metadata":
        rows = DatasetDict({name: Dataset(split.data) for name, split in rows.items()})
    save_pairs(rows, "rows", tokenizer=tokenizer)
    save_pairs(build_blocks(prose(9, 5), tokenizer), "rows", split="test")
    before, everything = contents("rows"), build_blocks(documents, tokenizer)
    with pytest.raises(ValueError, match="was written with other training rows"):
        save_pairs(everything, "rows", overwrite=True)
    build = ["blocks", "corpus.txt", "--tokenizer", "tokenizer", "--out", "rows", "--overwrite"]
    assert "Replace all at once" in command(*build).stderr
    save_pairs(rows["train"], "rows", overwrite=True, tokenizer=tokenizer)
    assert contents("rows") == before
    assert command(*build, "--hold-out", 0.3).exit_code == 0 and list(stored()) == ["train", "test", "validation"]


def test_a_validation_split_that_was_added_by_itself_stays(tokenizer):
    first, held_out, second = (build_blocks(prose(20, seed), tokenizer) for seed in range(3))
    save_pairs(first, "rows")
    save_pairs(held_out, "rows", split="validation")
    save_pairs(second, "rows", overwrite=True)
    assert stored() == {"train": second[:], "validation": held_out[:]}


def test_the_rows_of_a_command_may_be_saved_over_themselves(corpus, small_pools):
    command("pairs", "corpus.txt", "--tokenizer", "tokenizer", "--hold-out", 0.1, "--out", "rows")
    before = contents("rows")
    save_pairs(load_pairs("rows"), "rows")
    assert contents("rows") == before


@pytest.mark.parametrize("name", ["validation", "test", "dev"])
def test_new_training_rows_are_refused_beside_any_split_that_was_written_with_the_old(tokenizer, name):
    first, held_out, other = (build_pairs(prose(9, seed), tokenizer) for seed in range(3))
    save_pairs(DatasetDict({"train": first, name: held_out}), "rows")
    with pytest.raises(ValueError, match=f"'{name}' .* other training rows"):
        save_pairs(other, "rows", overwrite=True)
    save_pairs(DatasetDict({"train": other, name: held_out}), "rows", overwrite=True)


@pytest.mark.parametrize("change", ["shuffle", "filter", "repeat", "cut"])
def test_the_card_has_the_corpus_figures_only_while_the_rows_are_the_builds(tokenizer, change):
    built = build_pairs(prose(30), tokenizer, block_size=32)
    rows = {
        "shuffle": lambda: built.shuffle(0),
        "filter": lambda: built.filter(lambda row: row["length"] > 20),
        "repeat": lambda: built.select([*range(len(built)), 0]),
        "cut": lambda: built.map(lambda row: {name: row[name][:9] for name in ("input_ids", "token_type_ids")}),
    }[change]()
    save_pairs(rows, "pairs")
    figures = dict(re.findall(r"^\| ([a-z ]+) \| (.+) \|$", Path("pairs/README.md").read_text(), re.MULTILINE))
    tokens = sum(map(len, rows[:]["input_ids"]))
    assert (figures["pairs"], figures["fill"]) == (f"{len(rows):,}", f"{tokens / len(rows) / 32:.1%}")
    assert figures.get("tokens") == (f"{tokens - 3 * len(rows):,}" if change == "shuffle" else None)
    assert ("documents" in figures) == (change == "shuffle")
