import re
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_dataset

from hf_batching import build_pairs, hold_out, read_documents, tokenize_documents
from tests.support import command, prose


def sides(documents, *share):
    return {name: [row["text"] for row in side] for name, side in hold_out(documents, *share).items()}


def test_copies_fall_on_one_side_whatever_the_order():
    texts = prose(2000)[:]["text"]
    once = sides(Dataset.from_dict({"text": texts}), 0.1)
    assert 160 < len(once["validation"]) < 240 and sorted(once["train"] + once["validation"]) == sorted(texts)
    twice = sides(Dataset.from_dict({"text": texts + [text + "\n" for text in texts]}).shuffle(0), 0.1)
    assert sorted(text.strip() for text in twice["validation"]) == sorted(once["validation"] * 2)
    assert sides(Dataset.from_dict({"text": texts}).to_iterable_dataset(3), 0.1) == once
    assert set(sides(Dataset.from_dict({"text": texts}))["validation"]) < set(once["validation"])


@pytest.mark.parametrize("stream", [False, True])
def test_an_empty_side_names_the_smallest_share_that_would_do(stream):
    documents = Dataset.from_dict({"text": [*prose(5)["text"], "", None]})
    documents = documents.to_iterable_dataset() if stream else documents
    with pytest.raises(ValueError, match="smallest share") as refusal:
        hold_out(documents, 0.001)
    share = float(re.findall(r"0\.\d+", str(refusal.value))[-1])
    assert len(sides(documents, share)["validation"]) == 1
    with pytest.raises(ValueError, match="holds out no document"):
        hold_out(documents, share * 0.9)
    with pytest.raises(ValueError, match="no document to train on"):
        hold_out(documents, 0.9999)


def test_what_cannot_be_held_out(tokenizer):
    for documents, share, message in [
        (prose(9), 1, "between 0 and 1"),
        (Dataset.from_dict({"text": ["hi", "hi"]}), 0.5, "two different documents"),
        (DatasetDict(train=prose(9)), 0.5, "Pass one of them"),
        (build_pairs(prose(9), tokenizer), 0.5, "before they are tokenized"),
        (tokenize_documents(prose(9), tokenizer), 0.5, "before they are tokenized"),
    ]:
        with pytest.raises(ValueError, match=message):
            hold_out(documents, share)


@pytest.mark.parametrize(("share", "workers"), [(0.1, 1), (0.9, 2)])  # The long document falls on each side.
def test_the_command_writes_the_same_split(tokenizer, corpus, small_pools, share, workers, monkeypatch):
    monkeypatch.setattr("hf_batching.corpus.reading.extents._POOLS_A_TASK", 99)
    words = ["pairs", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", 48, "--num-proc", workers]
    assert "smallest share" in command(*words, "--out", "x", "--hold-out", 1e-9).stderr and not Path("x").exists()
    assert "held out" in command(*words, "--out", "pairs", "--hold-out", share).stdout
    expected = build_pairs(hold_out(read_documents("corpus.txt"), share), tokenizer, block_size=48)
    assert {name: rows[:] for name, rows in load_dataset("pairs").items()} == {n: r[:] for n, r in expected.items()}
