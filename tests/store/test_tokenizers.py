import copy
import os
import shutil
from pathlib import Path

import datasets
import pytest
from datasets import DatasetDict, load_dataset
from torch.utils.data import Subset
from transformers import AutoTokenizer, BertForPreTraining

from hf_batching import DataCollatorForPreTraining, DatasetView, MaskedLMTrainer, build_pairs, load_pairs, save_pairs
from tests.support import BERT, arguments, command, pretrained, prose, tiny_config


def all_text(folder):
    return "".join(path.read_text() for path in Path(folder).rglob("*") if path.suffix in (".md", ".json"))


def test_a_retrained_tokenizer_is_stored_and_its_parent_refused():
    bert, documents = pretrained(BERT), prose(30)
    mine = bert.train_new_from_iterator(documents["text"], 300, show_progress=False)
    save_pairs(build_pairs(documents, mine, block_size=32), "pairs")
    assert BERT not in all_text("pairs")
    pairs, stored = load_dataset("pairs", split="train").shuffle(0), AutoTokenizer.from_pretrained("pairs/tokenizer")
    assert stored.get_vocab() == mine.get_vocab()
    assert DataCollatorForPreTraining(stored)([DatasetView(pairs)[0]]).batch_size == 1
    with pytest.raises(ValueError, match="another tokenizer"):
        DataCollatorForPreTraining(bert)([DatasetView(pairs)[0]])
    stream = load_dataset("pairs", split="train", streaming=True)
    for data in (
        {"train_dataset": pairs},
        {"train_dataset": stream},
        {"train_dataset": Subset(pairs, [0])},
        {"eval_dataset": {"a": pairs}},
    ):
        with pytest.raises(ValueError, match="another tokenizer"):
            MaskedLMTrainer(BertForPreTraining(tiny_config(bert)), arguments(), processing_class=bert, **data)
    with pytest.raises(ValueError, match="different tokenizers"):
        save_pairs(DatasetDict(train=pairs, test=build_pairs(documents, bert)), "other")


def test_the_stored_tokenizer_has_this_builds_settings(tokenizer):
    left = copy.deepcopy(tokenizer)
    left.padding_side = left.init_kwargs["padding_side"] = "left"
    for each in (tokenizer, left):
        save_pairs(build_pairs(prose(3), each), "pairs")
        assert AutoTokenizer.from_pretrained("pairs/tokenizer").padding_side == each.padding_side


def test_no_local_path_is_recorded(corpus):
    command("pairs", os.path.abspath("corpus.txt"), "--tokenizer", os.path.abspath("tokenizer"), "--out", "pairs")
    assert Path("pairs/tokenizer/tokenizer.json").exists() and os.getcwd() not in all_text("pairs")


def test_rows_from_another_machine_need_their_tokenizer(tokenizer):
    pairs = build_pairs(prose(9), tokenizer)
    shelf = Path(datasets.config.HF_DATASETS_CACHE, "hf_batching", "tokenizers")
    shutil.rmtree(shelf)
    with pytest.raises(ValueError, match="tokenizer="):
        save_pairs(pairs, "bare")
    save_pairs(pairs, "pairs", tokenizer=tokenizer)
    shutil.rmtree(shelf)
    save_pairs(load_pairs("pairs"), "copy")
    assert AutoTokenizer.from_pretrained("copy/tokenizer").get_vocab() == tokenizer.get_vocab()
    assert not Path("bare").exists()


def test_a_folder_is_finished_only_with_its_tokenizer(corpus, monkeypatch):
    Path("cache").touch()  # Permissions don't stop root. A file in place of the folder stops everyone.
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").resolve())
    build = ["blocks", "corpus.txt", "--tokenizer", "tokenizer", "--out", "rows"]
    assert command(*build).exit_code == command("inspect", "rows", "--verify").exit_code == 0
    shutil.rmtree("rows/tokenizer")
    assert "tokenizer/" in command("inspect", "rows", "--verify").stderr
    assert command(*build).exit_code == 0 and Path("rows/tokenizer/tokenizer.json").exists()
    shutil.rmtree(datasets.fingerprint.get_temporary_cache_files_directory() + "/tokenizers")
