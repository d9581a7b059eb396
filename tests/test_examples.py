"""Each example runs with no data of the user's, and learns."""

import re
import runpy
import sys

from tests.support import ROOT


def run(name, monkeypatch, capsys, *words):
    """The numbers in the example's last line."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out.splitlines()[-1])]


def test_pretrain_bert(monkeypatch, capsys):
    before, after = run("pretrain_bert.py", monkeypatch, capsys, "--max-steps", 40)
    assert after < before - 0.1


def test_train_inflection(monkeypatch, capsys):
    assert run("train_inflection.py", monkeypatch, capsys, "--max-steps", 200)[0] > 80


def test_train_graphormer(monkeypatch, capsys):
    error, baseline = run("train_graphormer.py", monkeypatch, capsys)
    assert error < baseline / 3


def test_train_classifier(monkeypatch, capsys):
    assert run("train_classifier.py", monkeypatch, capsys)[0] > 60


def test_train_quality_estimator(monkeypatch, capsys):
    assert min(run("train_quality_estimator.py", monkeypatch, capsys)) > 0.8
