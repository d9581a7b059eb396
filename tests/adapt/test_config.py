"""Each field of TrainingArguments does what transformers says, or is refused by name, or is in the manual."""

import json
import os
import re
from dataclasses import fields
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import Trainer, TrainingArguments

from hf_batching.adapt.config import OURS, REFUSED, read_config, shapes_the_weights
from hf_batching.adapt.trainer import CommandTrainer
from tests.adapt.support import EXACT, Killed, configured, killed_at, scores, train
from tests.support import ROOT, prose

# Each of these changes the weights.
SHAPING = {
    "per_device_train_batch_size": 3,
    "num_train_epochs": 0.2,
    "max_steps": 3,
    "learning_rate": 0.02,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 2,
    "optim": "adafactor",
    "weight_decay": 0.5,
    "adam_beta1": 0.5,
    "adam_beta2": 0.5,
    "adam_epsilon": 0.1,
    "gradient_accumulation_steps": 2,
    "max_grad_norm": 0.01,
    "label_smoothing_factor": 0.3,
    "bf16": True,
    "neftune_noise_alpha": 5,
    "seed": 1,
    "data_seed": 1,
    "train_sampling_strategy": "sequential",
}
# These are for code of Trainer's that the command doesn't replace, so they act if they reach it.
PASSED_ON = {
    "lr_scheduler_kwargs": {},
    "optim_args": "a=1",
    "optim_target_modules": ["query"],
    "use_cache": True,
    "fp16": False,
    "tf32": False,
    "use_cpu": True,
    "torch_empty_cache_steps": 2,
    "full_determinism": False,
    "activation_checkpointing": True,
    "activation_checkpointing_kwargs": {"every_n_layers": 2},
    "gradient_checkpointing": True,
    "gradient_checkpointing_kwargs": {"every_n_layers": 2},
    "torch_compile": True,
    "torch_compile_backend": "eager",
    "torch_compile_mode": "default",
    "logging_strategy": "epoch",
    "logging_steps": 7,
    "logging_first_step": True,
    "log_on_each_node": False,
    "logging_nan_inf_filter": True,
    "log_level": "warning",
    "log_level_replica": "error",
    "debug": [],
    "report_to": ["tensorboard"],
    "run_name": "a",
    "project": "b",
    "skip_memory_metrics": True,
    "trackio_space_id": "a/b",
    "trackio_bucket_id": "a/c",
    "trackio_static_space_id": "a/d",
    "eval_strategy": "epoch",
    "eval_steps": 5,
    "eval_delay": 2,
    "eval_on_start": True,
    "save_strategy": "epoch",
    "save_steps": 6,
    "save_on_each_node": True,
    "save_total_limit": 5,
    "ignore_data_skip": True,
    "restore_callback_states_from_checkpoint": True,
    "dataloader_num_workers": 1,
    "dataloader_pin_memory": False,
    "dataloader_persistent_workers": True,
    "dataloader_prefetch_factor": 3,
    "dataloader_multiprocessing_context": "fork",
    "ddp_find_unused_parameters": True,
    "ddp_bucket_cap_mb": 9,
    "ddp_broadcast_buffers": False,
    "ddp_static_graph": True,
    "ddp_backend": None,
    "ddp_timeout": 77,
}


def test_every_field_is_accounted_for():
    defaults = {each.name: each.default for each in fields(TrainingArguments)}
    assert sorted([*SHAPING, *PASSED_ON, *REFUSED, *OURS]) == sorted(defaults)
    manual = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    assert not [name for name in [*REFUSED, *OURS] if f"`{name}`" not in manual]
    for name in REFUSED:
        assert read_config(configured(**{name: defaults[name]})[1]) == {}
        with pytest.raises(ValueError, match=f"'{name}' is not supported"):
            read_config(configured(**{name: defaults[name] is not True})[1])


def test_those_that_shape_the_model_change_its_weights():
    Path("corpus.txt").write_text("\n\n".join(prose(60, sentences=(1, 2))["text"]))

    def weights(**config):
        usual = {"num_train_epochs": 0.12, "bf16": False, "save_strategy": "no", "load_best_model_at_end": False}
        done = train(*configured(**usual | config), "--overwrite", steps=(), rate=())
        assert done.exit_code == 0, done.output
        return Path("out/model.safetensors").read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_batching.adapt.report.find_spec", lambda _: None)  # The picture takes most of the time.
        usual = weights()
        assert weights() == usual
        assert [name for name, value in SHAPING.items() if weights(**{name: value}) == usual] == []


def test_the_others_reach_trainer(monkeypatch):
    def stop(trainer, *_):
        assert {name: getattr(trainer.args, name) for name in PASSED_ON} == PASSED_ON
        raise Killed

    monkeypatch.setattr(Trainer, "train", stop)
    with pytest.raises(Killed):
        train(*configured(**PASSED_ON))


def test_a_batch_size_counts_rows(monkeypatch):
    Path("varied.txt").write_text("\n\n".join(prose(200, sentences=(1, 6))["text"]))
    sizes, usual = [], CommandTrainer.training_step

    def noting(trainer, model, inputs, *more):
        sizes.append(len(inputs["labels"]))
        return usual(trainer, model, inputs, *more)

    monkeypatch.setattr(CommandTrainer, "training_step", noting)
    done = train(*configured(per_device_train_batch_size=16), source="varied.txt", steps=("--epochs", 1))
    assert "16 rows per batch" in done.stdout and set(sorted(sizes)[2:]) == {16}


def test_logs_are_printed_and_stay_with_the_checkpoints_that_were_asked_for():
    def logged():
        runs = [EventAccumulator(str(path)).Reload() for path in Path("out/runs").iterdir()]
        return {event.step for run in runs for event in run.Scalars("train/loss")}

    words = configured(report_to="tensorboard", logging_steps=2, save_steps=2, save_total_limit=3, eval_steps=6)
    with killed_at(5):
        train(*words)
    assert logged() == {2, 4}
    assert "step 8: training loss" in train(*words).stderr and logged() == {2, 4, 6, 8, 10, 12}
    history = json.loads(Path("out/history.json").read_text())
    assert [entry["step"] for entry in history if "loss" in entry] == [2, 4, 6, 8, 10, 12]
    assert [entry["eval_loss"] for entry in history if "eval_loss" in entry][::2] == [
        scores()[name]["loss"] for name in ("before", "after")
    ]
    assert {path.name for path in Path("out").glob("checkpoint-*")} == {f"checkpoint-{step}" for step in (6, 8, 10)}
    assert json.loads(Path("out/checkpoint-6/config.json").read_text())["hidden_dropout_prob"] == 0.1
    assert train("--overwrite").exit_code == 0 and not list(Path("out").glob("checkpoint-*")) and len(logged()) == 6


def test_the_folder_records_the_arguments_with_no_path_or_secret():
    done = train(*configured(optim="sgd", hub_token="hf_secret", run_name=os.getcwd(), learning_rate=7))
    text = Path("out/run.json").read_text()
    recorded = json.loads(text)["arguments"]
    assert (recorded["optim"], recorded["learning_rate"], recorded["adam_beta1"]) == ("sgd", 0.01, 0.7)
    assert "hf_secret" not in text and os.getcwd() not in text
    assert "sgd" in Path("out/README.md").read_text() and "token embeddings" not in done.stdout


def test_a_dump_of_the_defaults_is_taken_and_the_recorded_arguments_repeat_a_run():
    Path("dump.json").write_text(TrainingArguments().to_json_string())
    assert read_config("dump.json")["optim"]
    train(*configured(use_cpu=True))
    again = train(*configured(**json.loads(Path("out/run.json").read_text())["arguments"]), "--out", "again")
    assert again.exit_code == 0 and scores("again") == scores() and len(os.listdir("again")) == len(os.listdir("out"))


@pytest.mark.parametrize("written", ["1e-5", "1E-5", "1.0e-5", "1.e-5", "0.00001", "0.0000001e2"])
def test_a_number_is_read_however_it_is_written_and_wherever_it_stands(written):
    Path("c.yaml").write_text(f"learning_rate: {written}\nlr_scheduler_kwargs:\n  min_lr: {written}\n  mode: min\n")
    assert read_config("c.yaml") == {"learning_rate": 1e-5, "lr_scheduler_kwargs": {"min_lr": 1e-5, "mode": "min"}}


def test_only_fields_that_can_change_the_weights_keep_a_run_from_resuming():
    choosing = {"eval_strategy", "eval_steps", "eval_delay", "eval_on_start", "load_best_model_at_end"}
    optimizing = {"lr_scheduler_kwargs", "optim_args", "optim_target_modules"}
    expected = {*SHAPING, *choosing, *optimizing, "metric_for_best_model"} - {"bf16"}  # A run may change its device.
    assert set(filter(shapes_the_weights, [*SHAPING, *PASSED_ON, *OURS])) == expected


def test_a_resumed_run_takes_new_settings_for_logging_and_saving():
    train(*configured(**EXACT), "--out", "whole")
    with killed_at(6):
        train(*configured(**EXACT))
    assert "command that started it resumes it" in train(*configured(**EXACT, seed=1)).stderr
    changes = {"logging_steps": 5, "save_steps": 3, "save_total_limit": 1, "run_name": "again", "disable_tqdm": True}
    done = train(*configured(**EXACT | changes))
    assert re.findall(r"step (\d+): training loss", done.stderr) == ["5", "10"] and "do not match" not in done.stderr
    assert [path.name for path in Path("out").glob("checkpoint-*")] == ["checkpoint-9"]
    assert Path("out/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
