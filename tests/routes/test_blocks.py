from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_dataset

from hf_batching import build_blocks, build_pairs, read_documents, save_pairs, tokenize_documents
from tests.support import BERT, MODERNBERT, ROBERTA, command, pretrained, prose


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT])
def test_the_layout_is_the_tokenizers_own(name):
    tokenizer, text = pretrained(name), "The cat sat. It ran away."
    ids = tokenizer(text).input_ids
    assert build_blocks(Dataset.from_dict({"text": [text]}), tokenizer).to_list() == [
        {"input_ids": ids, "length": len(ids)}
    ]


@pytest.mark.parametrize("mode", ["doc", "none"])
def test_every_route_gives_the_same_blocks(tokenizer, corpus, small_pools, mode):
    documents, options = read_documents("corpus.txt"), {"block_size": 48, "break_mode": mode}
    rows = build_blocks(documents, tokenizer, **options).to_list()
    used = sorted(token for row in rows for token in row["input_ids"] if token not in tokenizer.all_special_ids)
    assert used == sorted(tokenizer(" ".join(documents["text"]), add_special_tokens=False).input_ids)
    assert build_blocks(DatasetDict(a=documents), tokenizer, num_proc=2, **options)["a"].to_list() == rows
    assert build_blocks(tokenize_documents(documents, tokenizer), tokenizer, **options).to_list() == rows
    assert list(build_blocks(documents.to_iterable_dataset(), tokenizer, **options)) == rows
    assert build_blocks(documents, tokenizer, seed=1, **options).to_list() != rows
    words = ["blocks", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", 48, "--break-mode", mode, "--out", "b"]
    assert f"{len(rows):,}" in command(*words, "--num-proc", 2).stdout and "earlier run" in command(*words).stdout
    save_pairs(load_dataset("b"), "again")
    assert load_dataset("again", split="train").to_list() == rows
    shown = command("inspect", "again", "--plot", "lengths.png").stdout
    assert shown.count("[CLS]") == 4 and "sampled blocks" in shown and Path("lengths.png").exists()


def test_lone_sentences_make_blocks_and_the_refusal_for_pairs_says_so(tokenizer):
    documents = prose(200, sentences=(1, 1))
    assert len(build_blocks(documents, tokenizer)) == 200
    with pytest.raises(ValueError, match="build_blocks"):
        build_pairs(documents, tokenizer)
    with pytest.raises(ValueError, match="gives no block"):
        build_blocks(Dataset.from_dict({"text": ["", None]}), tokenizer)


def test_unknown_tokens_and_long_blocks_are_announced(tokenizer, corpus):
    with pytest.warns(match="block_size=513 is over the 512"):
        build_blocks(prose(3), tokenizer, block_size=513)
    with pytest.warns(match="50% of the first 4 tokens are unknown"):
        build_blocks(Dataset.from_dict({"text": ["hi 中文 hi"]}), tokenizer)
