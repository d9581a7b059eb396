import re
import unicodedata
from itertools import accumulate
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_dataset
from sentencex import segment

from hf_batching import build_blocks, build_pairs, read_documents, save_pairs, tokenize_documents
from tests.support import BERT, MODERNBERT, ROBERTA, XLMR, command, pretrained, prose, shared


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT])
def test_the_layout_is_the_tokenizers_own(name):
    tokenizer, text = pretrained(name), "The cat sat. It ran away."
    ids = tokenizer(text).input_ids
    assert build_blocks(Dataset.from_dict({"text": [text]}), tokenizer).to_list() == [
        {"input_ids": ids, "length": len(ids)}
    ]


@pytest.mark.parametrize("mode", ["doc", "none"])
def test_every_route_gives_the_same_blocks(tokenizer, corpus, small_pools, mode, monkeypatch):
    monkeypatch.setattr("hf_batching.corpus.readers.byte_ranges._POOLS_A_TASK", 99)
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


def test_unknown_tokens_late_in_the_corpus_are_announced(tokenizer, small_pools):
    documents = Dataset.from_dict({"text": [*prose(600)["text"], *["สวัสดี ครับ " * 20] * 200]})
    for source in (documents, documents.to_iterable_dataset()):
        with pytest.warns(match="unknown to the tokenizer") as caught:
            list(build_blocks(source, tokenizer))
        assert len(caught) == 1


def test_given_sentences_are_kept_whole(tokenizer):
    documents = Dataset.from_dict({"text": [["the cat sat", "it . ran", "hi cats"]]})
    for source in (documents, tokenize_documents(documents, tokenizer)):
        rows = build_blocks(source, tokenizer, block_size=7)["input_ids"]
        assert sorted(tokenizer.decode(ids[1:-1]) for ids in rows) == ["it. ran hi cats", "the cat sat"]


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT, XLMR])
@pytest.mark.parametrize("path", ["wikipedia-en/wiki_14", "books/moby-dick.txt", "non-english/xquad-ru.jsonl"])
def test_blocks_of_prose_end_with_a_sentence_or_a_line(name, path):
    options = {"boundary": "file", "unwrap": True} if "books" in path else {}
    tokenizer, documents = pretrained(name), read_documents(shared(f"text/{path}"), **options)

    def tail(text):
        return "".join(filter(str.isalnum, unicodedata.normalize("NFD", text.lower())))[-16:]

    # sentencex ends no sentence within quotes, so it is asked without them.
    lines = [line for text in documents["text"] for line in re.sub('["“”«»]', "", text).split("\n")]
    ends = set()
    for line in lines:
        ends.update(map(tail, accumulate(segment("ru" if "-ru" in path else "en", line), lambda a, b: a[-99:] + b)))
    rows = [tokenizer.decode(ids[-30:-1]) for ids in build_blocks(documents, tokenizer)["input_ids"]]
    good = [text.endswith("\n") or any(tail(text)[cut:] in ends for cut in range(16)) for text in rows]
    print("At an end:", (sum(good) - len(documents)) / (len(good) - len(documents)))
    assert sum(good) - len(documents) >= 0.9 * (len(good) - len(documents))
