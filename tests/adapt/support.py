"""The tests of the commands run them on the model and the corpus of conftest.py."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from transformers import Trainer

from tests.support import command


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
