"""No run loses a model, and none leaves a secret."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from hf_batching import read_documents
from hf_batching.adapt.options import Options
from hf_batching.adapt.output import RunFolder
from hf_batching.store.folder import Folder
from hf_batching.store.locking import locked
from tests.adapt.support import Killed, configured, killed_at, scores, train
from tests.mock_hub import mock_hub
from tests.support import contents

WORK = Path("out/.unfinished/run")


def model_files(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("step", "method"), [(5, "training_step"), (8, "_save_rng_state"), (12, "_finish_current_push")]
)
def test_killed_and_run_again_it_gives_the_same_weights(step, method):
    words = [*configured(save_steps=4, use_cpu=True), "--from-scratch", "--vocab-size", 60, "--span-length", 2]
    with killed_at(step, method):
        train(*words)
    assert not model_files()
    shutil.copytree(WORK / "checkpoint-4", "with-its-tokenizer")
    configured(save_steps=4, use_cpu=True, activation_checkpointing=True)
    Path("model/checkpoint-1").mkdir()  # Neither makes it another run.
    assert "resuming from" in train(*words).stdout
    train(*words[:3], *words[5:], "--model", "with-its-tokenizer", "--out", "undisturbed")
    ours, theirs = (load_file(f"{folder}/model.safetensors") for folder in ("out", "undisturbed"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs) and scores() == scores("undisturbed")


def test_ctrl_c_says_how_to_resume(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("transformers.Trainer.training_step", interrupt)
    done = train()
    assert done.exit_code == 130 and "The same command resumes" in done.stderr


def test_a_kill_while_an_old_checkpoint_is_removed_does_no_harm(monkeypatch):
    def halfway(path, **_):
        for file in Path(path).glob("[mo]*"):
            file.unlink()
        raise Killed

    words = configured(save_steps=3)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("transformers.trainer_utils.shutil", type("Shutil", (), {"rmtree": staticmethod(halfway)}))
        train(*words)
    assert (WORK / "checkpoint-3/trainer_state.json").exists() and "9 steps" in train(*words).stdout
    assert set(os.listdir("out")) == set(model_files())


def test_the_old_model_stays_until_the_new_one_is_finished():
    train()
    for name in ("notes.txt", "vocab.txt", "pytorch_model.bin"):
        Path("out", name).write_text("Mine.")
    before = model_files()
    Path("corpus.txt").touch()
    assert "it has finished" in train().stdout and "another --mask" in train("--mask", "0.3").stderr
    Path("other.txt").write_text(Path("corpus.txt").read_text().replace("cat", "dog"))
    assert "other text" in train(source="other.txt").stderr
    assert "positions for only 48" in train("--overwrite", "--block-size", 64).stderr
    assert "bitsandbytes" in train("--overwrite", *configured(optim="adamw_8bit")).stderr
    assert "NaN" in train("--overwrite", "--learning-rate", 1e30).stderr and len(contents("out")) == len(before)
    words = ["--overwrite", "--mask", "0.3:0.1", *configured(save_steps=4)]
    with killed_at(9):
        train(*words)
    assert model_files() == before and "it has finished" in train().stdout
    assert "resuming from" in train(*words).stdout
    after = model_files()
    assert after["model.safetensors"] != before["model.safetensors"] and after["vocab.txt"] == b"Mine."
    assert set(after) == set(before)


def test_only_what_the_earlier_run_lists_is_deleted():
    train()
    run = json.loads(Path("out/run.json").read_text())
    Path("out/run.json").write_text(json.dumps(run | {"files": [*run["files"], "merges.txt", "../corpus.txt"]}))
    Path("out/merges.txt").touch()
    assert train("--overwrite").exit_code == 0 and not Path("out/merges.txt").exists() and Path("corpus.txt").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [("added_tokens.json", '{"the cat": 5120}'), ("special_tokens_map.json", '{"unk_token": "<unk>"}')],
)
def test_a_file_that_would_change_the_new_tokenizer_is_refused(name, text):
    Path("out").mkdir()
    Path("out", name).write_text(text)
    assert f"other ids once it is saved beside {name}" in train("--overwrite").stderr


def test_a_kill_at_any_point_of_a_commit_leaves_one_whole_model_or_none_and_is_repaired(monkeypatch):
    train()
    old, words = model_files(), ["--from-scratch", "--vocab-size", 60, *configured(save_steps=6, save_total_limit=1)]
    usual, states = {name: getattr(Path, name) for name in ("replace", "unlink")}, []

    def noting(name):
        def act(path, *more, **options):
            if (more[0] if more else path).parent.name == "out":
                states.append(shutil.copytree("out", f"state-{len(states)}"))
            return usual[name](path, *more, **options)

        return act

    with monkeypatch.context() as patch:
        for name in usual:
            patch.setattr(Path, name, noting(name))
        train("--overwrite", *words)
    new, whole = model_files(), contents("out")
    assert len(states) > 2 * len(new) and old["tokenizer.json"] != new["tokenizer.json"]
    for state in states:
        files = model_files(state)
        if {"config.json", "model.safetensors"} & set(files):
            assert any(
                all(files.get(name) == own[name] for name in own if "token" in name)
                and files.get("model.safetensors") == own["model.safetensors"]
                for own in (old, new)
            )
        RunFolder(Options([], "model", state)).settle()
        assert {path: data for path, data in contents(state).items() if path.parts[0] != ".unfinished"} == whole


def test_a_second_run_into_a_folder_in_use_is_refused():
    with locked(Folder("out"), wait=False):
        assert "is writing to" in train().stderr


def test_a_run_from_another_machine_is_refused_and_leaves_the_lock(monkeypatch):
    with locked(Folder("out"), wait=False):
        monkeypatch.setattr("tempfile.tempdir", os.getcwd())
        assert all("is writing to" in train().stderr for _ in range(2))


def test_every_file_follows_the_umask():
    usual = os.umask(0o027)
    try:
        train()
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o640}


def test_a_checkpoint_with_any_file_cut_short_is_ignored():
    words = configured(save_steps=4, eval_steps=4, use_cpu=True)
    train(*words, "--out", "whole")
    with killed_at(9):
        train(*words)
    folder = RunFolder(Options([], "model", "out"))
    for path in (WORK / "checkpoint-8").iterdir():
        data = path.read_bytes()
        for size in (0, len(data) // 2, len(data) - 2):
            path.write_bytes(data[:size])
            assert [each.name for each in folder.checkpoints()] == ["checkpoint-4"], path
        path.write_bytes(data)
    assert len(folder.checkpoints()) == 2
    for name in ("checkpoint-8/optimizer.pt", "best.pt"):
        os.truncate(WORK / name, 1000)
    assert "4 steps" in train(*words).stdout and scores() == scores("whole")


def test_a_folder_whose_weights_are_cut_short_or_gone_is_not_finished():
    train()
    os.truncate("out/model.safetensors", 100_000)
    assert "has lost its model.safetensors" in train().stderr
    Path("out/model.safetensors").unlink()
    assert "has lost its model.safetensors" in train().stderr and "The model is in" in train("--overwrite").stdout


@pytest.mark.parametrize("config", [{"save_steps": 4}, {"save_strategy": "no"}], ids=str)
@pytest.mark.parametrize(
    "room", [20_000, 250_000, 500_000]
)  # The weights take 350 KB, and the optimizer's state twice that.
def test_a_full_disk_gives_a_message(config, room):
    words, limits = configured(**config), resource.getrlimit(resource.RLIMIT_FSIZE)
    read_documents("corpus.txt")  # It is in the cache from here on.
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        done = train(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "If the disk is full" in done.stderr or (room, done.exit_code, list(config)) == (
        500_000,
        0,
        ["save_strategy"],
    )
    assert train(*words).exit_code == 0


def test_a_folder_whose_run_lists_no_files_is_foreign_and_its_model_opens():
    """Release 0.3.0 wrote such folders."""
    shutil.copytree("model", "out")
    Path("out/run.json").write_text(json.dumps({"made_by": "hf-batching train", "settings": {}}))
    assert "no run of hf-batching train" in train().stderr
    assert train("--model", "out", "--out", "further").exit_code == 0


def test_a_stopped_run_with_other_defaults_does_not_resume(monkeypatch):
    words = configured(save_steps=4)
    with killed_at(5):
        train(*words)
    monkeypatch.setattr("hf_batching.adapt.output._RECIPE", 0)
    assert (
        "another release's defaults" in train(*words).stderr and "going on" not in train(*words, "--overwrite").stdout
    )


def test_the_finished_folder_is_uploaded_with_its_card_and_no_token(monkeypatch):
    words = configured(push_to_hub=True, hub_model_id="me/repo", hub_token="hf_secret", save_steps=4)
    with mock_hub() as (address, files):
        monkeypatch.setattr(constants, "ENDPOINT", address)
        with killed_at(5):
            train(*words)
        assert not files and not any(b"hf_secret" in data for data in contents("out").values())
        Path("out/private.txt").write_text("Mine.")
        assert "on the Hub as me/repo" in train(*words).stdout
    assert files == {name: data for name, data in model_files().items() if name != "private.txt"}
    assert b"hf-batching train" in files["README.md"] and not any(b"hf_secret" in data for data in files.values())


@pytest.mark.parametrize(
    ("faults", "out"),
    [({"auth-check/write": 403}, "out"), ({"/branch/": 403}, "out"), ({"create": None}, "out"), ({}, "my model")],
)
def test_what_would_stop_the_upload_is_found_before_training(monkeypatch, faults, out):
    with mock_hub(faults) as (address, files):
        monkeypatch.setattr(constants, "ENDPOINT", address)
        done = train(*configured(push_to_hub=True, hub_token="hf_secret", hub_revision="new"), "--out", out)
    assert "Can't write to" in done.stderr and "step" not in done.output and not files and not Path(out).exists()


def test_an_upload_to_a_new_branch_that_is_cut_off_is_tried_again(monkeypatch):
    words, faults = configured(push_to_hub=True, hub_token="hf_secret", hub_revision="new"), {"/commit/": None}
    with mock_hub(faults) as (address, files):
        monkeypatch.setattr(constants, "ENDPOINT", address)
        assert "The model is saved" in train(*words).stderr
        faults.clear()
        assert "it has finished" in train(*words).stdout and files == model_files()
