"""What released versions stored must keep opening. Never rewrite a fixture: add a folder for a new format."""

import copy
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from datasets import Dataset, load_dataset
from transformers import AutoTokenizer

import hf_batching as hb
from hf_batching.builders.recipe import Recipe
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.pairs import NextSentence
from hf_batching.store.metadata import Metadata
from tests.support import ROOT, command, python

V1 = ROOT / "tests" / "fixtures" / "v1"
TEXTS = [
    "The cat sat. It ran. The dog sat.",
    "The dog ran. Unbelievable cats sat.",
    "Hi cats. It sat. The cat ran. Hi.",
    "It ran, it sat. The dog ran.",
]
ROWS = [
    ("[CLS] hi cats. it sat. [SEP] unbelievable cats sat. [SEP]", 1),
    ("[CLS] the cat sat. it ran. [SEP] the dog sat. [SEP]", 0),
    ("[CLS] it ran, it sat. [SEP] the dog ran. [SEP]", 0),
    ("[CLS] the dog ran. [SEP] the cat ran. hi. [SEP]", 1),
]


@pytest.fixture
def wordpiece():
    return AutoTokenizer.from_pretrained(V1 / "wordpiece")


def shown(pairs, tokenizer):
    return [(tokenizer.decode(row["input_ids"]), row["next_sentence_label"]) for row in pairs]


def test_a_pair_folder_opens_and_can_be_replaced(wordpiece):
    pairs = load_dataset(str(V1 / "pairs"), split="train")
    assert shown(pairs, wordpiece) == ROWS and pairs.column_names == [
        "input_ids",
        "token_type_ids",
        "next_sentence_label",
        "length",
    ]
    assert "[MASK]" in command("inspect", V1 / "pairs", "--tokenizer", V1 / "wordpiece").stdout
    hb.save_pairs(pairs.select([0]), shutil.copytree(V1 / "pairs", "pairs"), overwrite=True)
    assert len(load_dataset("pairs", split="train")) == 1


def test_a_version_2_folder_opens_with_its_tokenizer_and_record():
    folder = V1.with_name("v2") / "pairs"
    splits, tokenizer = load_dataset(str(folder)), AutoTokenizer.from_pretrained(folder / "tokenizer")
    assert shown(splits["train"], tokenizer) == ROWS and Metadata.of(splits["validation"]).stats["documents"] == 2
    assert hb.DataCollatorForPreTraining(tokenizer)(list(hb.DatasetView(splits["train"]))).batch_size == 4
    assert "match their hashes" in command("inspect", folder, "--verify").stdout


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_load_pairs_opens_every_version(wordpiece, version, streaming):
    rows = hb.load_pairs(V1.with_name(version) / "pairs", streaming=streaming)["train"]
    assert shown(rows, wordpiece) == ROWS and Metadata.of(rows).settings["block_size"] == 16


def test_a_split_can_be_added_to_a_version_1_folder(wordpiece):
    shutil.copytree(V1 / "pairs", "pairs")
    Path("dev.txt").write_text("\n\n".join(TEXTS[:2]))
    assert (
        command("pairs", "dev.txt", "--tokenizer", V1 / "wordpiece", "--out", "pairs", "--split", "dev").exit_code == 0
    )
    splits = load_dataset("pairs")
    assert shown(splits["train"], wordpiece) == ROWS and len(splits["dev"]) == 2
    assert hb.DataCollatorForPreTraining(wordpiece)(list(hb.DatasetView(splits["train"]))).batch_size == 4
    assert "can be read" in command("inspect", "pairs", "--verify").stdout


def test_the_key_that_names_shards_is_that_of_the_last_release(wordpiece):
    """With another, a command would refuse a folder that it had built from the same text."""
    keys = [Recipe.of(objective, wordpiece, "en").key for objective in (Blocks(), NextSentence())]
    assert keys == ["9bfbaf3d4fd445d2d85afd714947f433", "386c4533877e089f6f893d94310c5e49"]


def test_one_seeds_rows_from_text_and_from_stored_ids(wordpiece):
    for documents in (Dataset.from_dict({"text": TEXTS}), Dataset.from_parquet(str(V1 / "tokenized.parquet"))):
        assert shown(hb.build_pairs(documents, wordpiece, block_size=16, seed=1), wordpiece) == ROWS


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "59b5dabf1f8868a3"),
        ({"objective": "sop"}, "f1a86865f74915ed"),
        ({"break_mode": "none"}, "fd650912f3e97000"),
    ],
)
def test_one_seeds_rows_on_a_larger_corpus(wordpiece, options, digest):
    """A change here must raise ALGORITHM in builders/recipe.py, and stand in the changelog."""
    ids = [
        [[5 + (7 * d + 3 * s + t) % 11 for t in range(1 + (d * s + d) % 37)] for s in range(1 + d % 9)]
        for d in range(300)
    ]
    rows = hb.build_pairs(Dataset.from_dict({"input_ids": ids}), wordpiece, block_size=32, passes=2, **options)[:]
    assert hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16] == digest


def test_a_saved_tokenizer_opens_with_the_package_and_by_its_own_code():
    encoded = hb.VocabFileTokenizer.from_pretrained(V1 / "tokenizer")("see", "V;PST", text_target="saw")
    assert (encoded.input_ids, encoded.labels) == ([1, 4, 5, 5, 8, 11, 2], [4, 8, 9, 2])
    script = """import sys, transformers
print(transformers.AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)(text_target="saw").input_ids)"""
    env = {**os.environ, "HF_MODULES_CACHE": os.path.abspath("modules")}
    assert python("-c", script, V1 / "tokenizer", env=env).strip() == "[4, 8, 9, 2]"


def test_a_saved_batch_opens():
    with torch.serialization.safe_globals([hb.Batch]):
        batch = torch.load(V1.with_name("batch-0.3.0.pt"))
    assert batch.target_fields == ("score",) and batch.batch_size == 2
    assert batch[1:].words.ids.tolist() == [[3, 4]] and batch[1:].steps.tolist() == [[1], [3], [5]]


def test_version_1_fields_keep_their_ids_where_today_differs(tokenizer):
    marked = copy.deepcopy(tokenizer)
    marked.add_special_tokens({"additional_special_tokens": ["[X]"]})
    marked.save_pretrained("old/field_tokenizers/0")
    fields = {"words": {"kind": "WordsField", "arguments": {"tokenizer": 0, "max_length": None}}}
    fields["text"] = {"kind": "TextField", "arguments": {"tokenize": "str.split"}, "vocab": ["[UNK]", "[PAD]", "a"]}
    Path("old/fields.json").write_text(json.dumps({"format_version": 1, "fields": fields}))
    hb.DataCollatorForFields.from_pretrained("old").save_pretrained("new")
    for folder in ("old", "new"):
        batch = hb.DataCollatorForFields.from_pretrained(folder)(
            [{"words": "[X]", "text": text} for text in ("a z", "a")]
        )
        assert (
            batch.text.tolist() == [[2, 0], [2, 1]]
            and tokenizer.decode(batch.words.input_ids[0]) == "[CLS] [ x ] [SEP]"
        )


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_saved_fields_open(version):
    batch = hb.DataCollatorForFields.from_pretrained(V1.with_name(version) / "fields")(
        [{"text": "B a", "label": "no", "tags": "OK BAD"}]
    )
    assert [value.tolist() for value in batch.values()] == [[[4, 3, 2]], [1], [[0, 1]]]
