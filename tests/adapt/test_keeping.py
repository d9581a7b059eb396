"""A run keeps the best of its steps and blends, and never a model that is worse than the base model."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, BertForMaskedLM

import hf_batching as hb
from tests.adapt.support import configured, killed_at, scores, train
from tests.support import arguments, contents, prose

RUINOUS = "--learning-rate", 5


def unlearn_from(step, monkeypatch):
    """Have training raise the loss from that step on, so that an earlier one is the best."""
    usual = hb.MaskedLMTrainer.compute_loss

    def turned(trainer, *more, **options):
        return usual(trainer, *more, **options) * (-1 if trainer.state.global_step >= step else 1)

    monkeypatch.setattr(hb.MaskedLMTrainer, "compute_loss", turned)


def printed_losses(done):
    return [float(loss) for loss in re.findall(r"held-out loss (\d+\.\d+)", done.stderr)]


@pytest.mark.parametrize("is_last", [False, True])
def test_the_scores_are_those_of_the_best_model_on_the_held_out_rows(tokenizer, monkeypatch, is_last):
    unlearn_from(12 if is_last else 6, monkeypatch)
    Path("c.yaml").write_text("eval_steps: 1e0\nsave_steps: 0.5\nlr_scheduler_type: constant\nbf16: no")
    done = train("--config", "c.yaml", "--learning-rate", 0.002, "--hold-out", 0.1)
    before, *losses = printed_losses(done)
    rows = hb.build_blocks(hb.hold_out(hb.read_documents("corpus.txt"), 0.1)["validation"], tokenizer, block_size=48)
    trainer = hb.MaskedLMTrainer(AutoModelForMaskedLM.from_pretrained("out"), arguments(), processing_class=tokenizer)
    tried = [*((step, 1) for step in range(1, 13)), (12, 0.75), (12, 0.5), (12, 0.25)]
    kept = tuple(scores()["kept"].values())
    assert dict(zip(tried, losses, strict=True))[kept] == min(losses) == round(scores()["after"]["loss"], 3)
    assert (kept == (12, 1)) == is_last and f"step {kept[0]} of 12" in done.stdout
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(scores()["after"]["loss"], rel=1e-4)
    change = scores()["change"]
    assert change["loss"] == pytest.approx(min(losses) - before, abs=0.002)
    assert f"standard error of {change['standard_error']:.3f}" in done.stdout


def test_a_blend_lies_between_the_old_weights_and_the_last():
    """A model that learns a few documents by heart is better on the way there."""
    words = ["--validation", "dev.txt", "--learning-rate", 0.1]
    Path("few.txt").write_text("\n\n".join(f"the cat sat. {text}" for text in prose(8, sentences=(1, 1))["text"]))
    Path("dev.txt").write_text("\n\n".join(f"the cat sat. {text}" for text in prose(60, 1, (1, 1))["text"]))
    done = train(*words, *configured(eval_strategy="no"), source="few.txt")
    train(*words, *configured(eval_strategy="no", load_best_model_at_end=False), "--out", "last", source="few.txt")
    share = scores()["kept"]["blend"]
    old, new, kept = (load_file(f"{folder}/model.safetensors") for folder in ("model", "last", "out"))
    assert share < 1 and scores()["after"]["loss"] < scores("last")["after"]["loss"]
    assert all(torch.allclose(kept[name], old[name] + share * (new[name] - old[name]), atol=1e-6) for name in old)
    assert all(f"a blend: {share} of the way" in text for text in (done.stdout, Path("out/README.md").read_text()))


def test_a_worse_model_is_not_saved_unless_the_last_step_is_asked_for():
    train("--out", "good")
    shutil.copytree("good", "out")
    words = ["--model", "good", *RUINOUS, "--overwrite"]
    for out in ("out", "new"):
        done = train(*words, "--out", out)
        assert done.exit_code == 3 and "nothing was saved" in done.stderr and "the best of this run" in done.stdout
    assert contents("out") == contents("good") and not Path("new").exists()
    assert train(*words, *configured(load_best_model_at_end=False)).exit_code == 0
    assert scores()["kept"] == {"step": 12, "blend": 1} and scores()["change"]["loss"] > 1


@pytest.mark.parametrize("start", ["--from-scratch", "--new-head"])
def test_with_nothing_to_blend_the_best_step_outlasts_a_stop_and_a_move(start, monkeypatch):
    unlearn_from(3, monkeypatch)
    if start == "--new-head":
        BertForMaskedLM.from_pretrained("model").bert.save_pretrained("model")
    config = configured(eval_steps=1, save_steps=5, lr_scheduler_type="constant", use_cpu=True)
    words = [start, *config]
    whole = train(*words, "--out", "whole")
    assert len(printed_losses(whole)) == 13 and scores("whole")["kept"]["step"] < 10
    with killed_at(11):
        train(*words, "--out", "first")
    shutil.move("first", "out")
    assert "resuming from" in train(*words).stdout and scores() == scores("whole")
    assert Path("out/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()


def test_another_score_may_choose():
    config = configured(eval_steps=1, metric_for_best_model="eval_pair_accuracy")
    assert "Blocks have no pair_accuracy" in train(*config).stderr
    train(*configured(eval_steps=1, metric_for_best_model="masked_accuracy"), "--from-scratch")
    history = json.loads(Path("out/history.json").read_text())
    best = max((entry for entry in history if "eval_masked_accuracy" in entry), key=lambda e: e["eval_masked_accuracy"])
    assert scores()["kept"]["step"] == best["step"] < 12
