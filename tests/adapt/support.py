"""The tests of the commands run them on the model and the corpus of conftest.py."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer

from tests.support import command

EXACT = {"bf16": False, "fp16": False, "optim": "sgd", "save_steps": 4}  # Adam would magnify the rounding.


def train(*words, source="corpus.txt", steps=("--steps", 12), rate=("--learning-rate", 0.01)):
    return command("train", source, "--model", "model", "--out", "out", *steps, *rate, *words)


def scores(folder="out"):
    return json.loads(Path(folder, "scores.json").read_text())


def configured(**config):
    Path("c.json").write_text(json.dumps(config))
    return "--config", "c.json"


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step, method="training_step"):
    usual = getattr(Trainer, method)

    def dying(trainer, *more, **options):
        if trainer.state.global_step == step:
            raise Killed
        return usual(trainer, *more, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Trainer, method, dying)
        yield


def assert_same_model(one, other):
    ours, theirs, first = (load_file(f"{folder}/model.safetensors") for folder in (one, other, "model"))
    assert all(torch.allclose(ours[name], theirs[name], atol=1e-5) for name in ours)
    assert not all(torch.allclose(ours[name], first[name], atol=1e-3) for name in ours)
    assert scores(one)["after"] == pytest.approx(scores(other)["after"], rel=1e-4)
