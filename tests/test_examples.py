"""Each example runs with no data of the user's, and learns."""

import csv
import math
import re
import runpy
import sys
from itertools import product
from pathlib import Path

import pytest
from transformers import AutoTokenizer, BertForPreTraining, pipeline

import hf_batching as hb
from tests.adapt.support import killed_at
from tests.data_bin import write_folder
from tests.support import ROOT, prose, tiny_config


def run(name, monkeypatch, capsys, *words):
    """The numbers in the example's last line."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out.splitlines()[-1])]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*train_*.py")), ids=lambda path: path.name)
def test_importing_an_example_runs_nothing(path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pytest", "--no-such-flag"])
    assert callable(runpy.run_path(str(path))["main"]) and not Path("runs").exists()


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
    lines = [line.split() for line in Path("runs/quality/dev.predicted.tags").read_text().splitlines()]
    assert len(lines) == 100 and all(len(tags) % 2 and set(tags) <= {"OK", "BAD"} for tags in lines)
    Path("new.src").write_text("1 2\n")
    Path("new.mt").write_text("one two\n")
    run("train_quality_estimator.py", monkeypatch, capsys, "--predict", "new")
    assert len(Path("runs/quality/new.predicted.tags").read_text().split()) == 5


def test_train_translator(monkeypatch, capsys):
    assert run("train_translator.py", monkeypatch, capsys)[0] > 30
    assert len(Path("runs/translator/translations.txt").read_text().splitlines()) == 100


def test_train_tagger(monkeypatch, capsys):
    accuracy, f1 = run("train_tagger.py", monkeypatch, capsys)
    assert accuracy > 90 and f1 > 80
    assert AutoTokenizer.from_pretrained("runs/tagger").model_max_length == 64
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


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::ResourceWarning")
def test_train_graphormer_classifies_with_missing_labels_and_predicts(monkeypatch, capsys):
    chains = ["".join(atoms) for atoms in product("CNO", repeat=5)]
    lines = [
        f"{chain},{int('N' in chain) if row % 3 else ''},{int('O' in chain) if row % 4 else ''}\n"
        for row, chain in enumerate(chains)
    ]
    Path("a.csv").write_text("smiles,has-N,has-O\n" + "".join(lines))
    words = ["a.csv", "--library", "pyg", "--label-column", "has-*", "--classify"]
    assert run("train_graphormer.py", monkeypatch, capsys, *words)[0] > 0.9
    Path("new.csv").write_text("id,smiles\n1,NCNCN\n2,not a molecule\n3,OCOCO\n")
    run("train_graphormer.py", monkeypatch, capsys, "--predict", "new.csv")
    first, unparsed, last = csv.DictReader(Path("runs/graphormer/predictions.csv").read_text().splitlines())
    assert unparsed == {"id": "2", "smiles": "not a molecule", "predicted has-N": "", "predicted has-O": ""}
    assert float(first["predicted has-N"]) > float(last["predicted has-N"])
    assert float(first["predicted has-O"]) < float(last["predicted has-O"])
    with pytest.raises(SystemExit, match="no column 'has-n'"):
        run("train_graphormer.py", monkeypatch, capsys, "a.csv", "--label-column", "has-O", "has-n")
