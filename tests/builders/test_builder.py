import json
import os
import sys
from pathlib import Path

import pytest
from datasets import load_dataset
from transformers import AutoTokenizer

from hf_batching import BlockPairBuilder, build_pairs, read_documents, save_pairs
from tests.support import ROOT, python, with_path

pytestmark = pytest.mark.usefixtures("corpus")


def prepared(num_proc=None, **options):
    builder = BlockPairBuilder(**{"data_files": "corpus.txt", "tokenizer": "tokenizer", "block_size": 48, **options})
    builder.download_and_prepare(num_proc=num_proc)
    return builder


@pytest.mark.parametrize("num_proc", [None, 2])
def test_it_gives_the_rows_of_build_pairs(tokenizer, small_pools, num_proc):
    builder = prepared(num_proc, data_files={"train": "corpus.txt", "dev": "corp*.jsonl"}, tokenizer=tokenizer, seed=3)
    expected = build_pairs(load_dataset("json", data_files="corpus.jsonl"), tokenizer, block_size=48, seed=3)["train"]
    assert [split[:] for split in builder.as_dataset().values()] == [expected[:]] * 2
    assert list(builder.as_streaming_dataset()["dev"]) == expected.to_list()
    assert not list(Path(builder.cache_dir).parent.glob(".shards-*"))


def test_the_cache_keys_on_content():
    first = prepared().cache_dir
    loaded = AutoTokenizer.from_pretrained("tokenizer")
    assert prepared(tokenizer=loaded, seed=0).cache_dir == first != prepared(unwrap=True).cache_dir
    loaded.add_tokens(["new"])
    loaded.save_pretrained("tokenizer")
    second = prepared().cache_dir
    Path("corpus.txt").write_text("The cat sat. It ran.")
    assert len({first, second, prepared().cache_dir}) == 3


@pytest.mark.parametrize("source", ["texts", "texts/*", "texts/**/*.txt"])
def test_it_reads_the_files_of_read_documents(tokenizer, source):
    Path("texts/__old").mkdir(parents=True)
    for number, name in enumerate(["a[1].txt", "__old/b.txt", "LICENSE"]):
        Path("texts", name).write_text(f"w{number} sat. It ran.")
    expected = build_pairs(read_documents(source), tokenizer, block_size=48)
    assert len(expected) == 2 and prepared(data_files=source).as_dataset("train")[:] == expected[:]


def test_a_refused_corpus_is_not_cached():
    Path("corpus.txt").write_text("The cat sat.\n\n" * 100)
    for _ in range(2):
        with pytest.raises(ValueError, match="one short sentence"):
            prepared()


SCRIPT = """
import datasets, json, os, sys
assert datasets.__version__ == "3.6.0"
options = dict(data_files=os.path.abspath("corpus.txt"), tokenizer="tokenizer", block_size=48, split="train")
found = [datasets.load_dataset(sys.argv[1], trust_remote_code=True, streaming=on, **options) for on in (False, True)]
print(json.dumps([list(rows) for rows in (*found, datasets.load_dataset("saved", split="train"))]))
"""


def test_the_loading_script_and_saved_folders_under_datasets_3_6(tokenizer):
    old = Path(sys.prefix, "datasets3")
    if not old.exists():
        pytest.skip("needs datasets 3.6, which `make test` installs")
    expected = build_pairs(read_documents("corpus.txt"), tokenizer, block_size=48)
    save_pairs(expected, "saved")
    env = with_path(old) | {"HF_MODULES_CACHE": os.path.abspath("modules")}
    assert json.loads(python("-c", SCRIPT, ROOT / "examples/block_pairs.py", env=env)) == [expected.to_list()] * 3


def test_a_data_dir_is_not_ignored(tokenizer, corpus):
    with pytest.raises(ValueError, match="no data_dir"):
        BlockPairBuilder(data_dir="elsewhere", data_files="corpus.txt", tokenizer=tokenizer)
