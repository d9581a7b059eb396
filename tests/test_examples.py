"""Each example runs with no data of the user's, and learns."""

import math
import re
import runpy
import sys
from itertools import product
from pathlib import Path

import pytest
from transformers import BertForPreTraining, pipeline

import hf_batching as hb
from tests.adapt.support import killed_at
from tests.data_bin import write_folder
from tests.support import ROOT, prose, tiny_config


def run(name, monkeypatch, capsys, *words):
    """The numbers in the example's last line."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out.splitlines()[-1])]


def test_pretrain_bert(monkeypatch, capsys):
    before, after, *_ = run("pretrain_bert.py", monkeypatch, capsys, "--max-steps", 12)
    assert after < before - 0.1


def test_pretrain_bert_on_a_data_bin_folder_resumes_to_the_same_model(monkeypatch, capsys):
    write_folder()
    whole = run("pretrain_bert.py", monkeypatch, capsys, "data-bin", "--out", "whole")
    with killed_at(7):
        run("pretrain_bert.py", monkeypatch, capsys, "data-bin")
    assert run("pretrain_bert.py", monkeypatch, capsys, "data-bin", "--resume") == whole and whole[1] < whole[0]
    assert Path("whole/model.safetensors").read_bytes() == Path("runs/bert/model.safetensors").read_bytes()


def test_the_recipe_has_the_right_loss_and_masks_that_change_in_training_alone(tokenizer):
    pairs = hb.build_pairs(hb.hold_out(prose(60), 0.2), tokenizer, block_size=32)
    model = BertForPreTraining(tiny_config(tokenizer))
    trainer = runpy.run_path(str(ROOT / "examples/pretrain_bert.py"))["make_trainer"](model, tokenizer, pairs, "out", 1)

    def masks(loader):
        return {tuple(row[row > 0].tolist()) for batch in loader for row in batch["labels"]}

    assert masks(trainer.get_eval_dataloader()) == masks(trainer.get_eval_dataloader())
    loader = trainer.get_train_dataloader()
    assert len(masks(loader) & masks(loader)) < len(pairs["train"]) / 5
    assert trainer.train().training_loss == pytest.approx(math.log(len(tokenizer)) + math.log(2), abs=0.1)


def test_train_inflection(monkeypatch, capsys):
    assert run("train_inflection.py", monkeypatch, capsys, "--max-steps", 100)[0] > 80


def test_train_graphormer(monkeypatch, capsys):
    error, baseline = run("train_graphormer.py", monkeypatch, capsys)
    assert error < baseline / 3


def test_train_classifier(monkeypatch, capsys):
    assert run("train_classifier.py", monkeypatch, capsys)[0] > 60


def test_train_quality_estimator(monkeypatch, capsys):
    assert min(run("train_quality_estimator.py", monkeypatch, capsys)) > 0.8


def test_train_tagger(monkeypatch, capsys):
    accuracy, f1 = run("train_tagger.py", monkeypatch, capsys)
    assert accuracy > 90 and f1 > 80
    assert {each["entity"] for each in pipeline("ner", "runs/tagger")("balo bula kinas dire")} == {
        "B-PER",
        "I-PER",
        "B-LOC",
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("library", ["ogb", "pyg"])
def test_train_graphormer_on_smiles(monkeypatch, capsys, library):
    monkeypatch.setitem(sys.modules, "outdated", None)  # With it, ogb asks the network for its newest version.
    chains = ["".join(atoms) for atoms in product("CN", repeat=7)] * 3
    Path("a.csv").write_text("smiles,nitrogens\n" + "".join(f"{chain},{chain.count('N')}\n" for chain in chains))
    words = ["a.csv", "--library", library, "--label-column", "nitrogens"]
    error, baseline = run("train_graphormer.py", monkeypatch, capsys, *words)
    assert error < baseline / 3  # Every graph has the same shape, so only the atoms can tell.
