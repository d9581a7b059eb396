import random
from pathlib import Path

import pytest
from datasets import load_dataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

from hf_batching import load_pairs
from hf_batching.store.metadata import Metadata
from tests.support import command


@pytest.fixture(autouse=True)
def folder(corpus, small_pools):
    words = ["--tokenizer", "tokenizer", "--block-size", 48, "--hold-out", 0.1, "--out", "pairs"]
    assert command("pairs", "corpus.txt", *words).exit_code == 0


@pytest.mark.parametrize("streaming", [False, True])
def test_it_gives_the_rows_and_the_records_of_load_dataset(streaming):
    ours, theirs = load_pairs("pairs", streaming=streaming), load_dataset("pairs")
    assert list(ours) == ["train", "validation"]
    for name, rows in ours.items():
        assert list(rows) == list(theirs[name]) and rows.features == theirs[name].features
        assert Metadata.of(rows) == Metadata.of(theirs[name]) and Metadata.of(rows).settings["hold_out"] == 0.1


def test_ranks_and_workers_share_a_stream():
    stream = load_pairs("pairs", streaming=True)["train"]
    loaders = [
        DataLoader(split_dataset_by_node(stream, rank, 2), None, collate_fn=str, num_workers=2) for rank in (0, 1)
    ]
    assert sorted(row for loader in loaders for row in loader) == sorted(map(str, stream))


@pytest.mark.parametrize("streaming", [False, True])
def test_every_flipped_bit_is_noticed(streaming):
    shard, draw = sorted(Path("pairs").rglob("*.parquet"))[1], random.Random(0)
    intact, rows = shard.read_bytes(), list(load_pairs("pairs")["train"])
    for at in draw.sample(range(len(intact)), 10):
        shard.write_bytes(intact[:at] + bytes([intact[at] ^ 4]) + intact[at + 1 :])
        with pytest.raises(ValueError, match=shard.name):
            list(load_pairs("pairs", streaming=streaming)["train"])
    shard.write_bytes(intact)
    assert list(load_pairs("pairs", streaming=streaming)["train"]) == rows
    metadata = Path("pairs/hf_batching.json")
    metadata.write_text(metadata.read_text().replace('"block_size": 48', '"block_size": 49'))
    with pytest.raises(ValueError, match="is damaged"):
        load_pairs("pairs", streaming=streaming)
