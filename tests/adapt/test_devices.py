"""The device decides the precision and the slices of a batch, and nothing else."""

import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, BertForMaskedLM, DebertaConfig, EsmConfig

from hf_batching.adapt import device
from hf_batching.adapt.ranks import processes_to_start
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.training.heads import Heads
from hf_batching.training.shapes import padded_widths
from tests.adapt.support import configured, killed_at, scores, train
from tests.support import needs_cuda, prose, tiny_config

EXACT = {"bf16": False, "fp16": False, "optim": "sgd", "save_steps": 4}  # Adam would magnify the rounding.


@pytest.fixture
def calls(monkeypatch):
    """It lists the shape of each call in training, and fails those over `limit` tokens."""
    usual, found = Heads._run_narrowed, SimpleNamespace(shapes=[], limit=np.inf, error=None)

    def noting(heads, model, batch, places):
        if batch["labels"].numel() > found.limit:
            raise found.error
        outputs = usual(heads, model, batch, places)
        if model.training:
            found.shapes.append((*batch["labels"].shape, len(places)))
        return outputs

    monkeypatch.setattr(Heads, "_run_narrowed", noting)
    return found


@pytest.fixture
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))


def assert_same_model(one, other):
    ours, theirs, first = (load_file(f"{folder}/model.safetensors") for folder in (one, other, "model"))
    assert all(torch.allclose(ours[name], theirs[name], atol=1e-5) for name in ours)
    assert not all(torch.allclose(ours[name], first[name], atol=1e-3) for name in ours)
    assert scores(one)["after"] == pytest.approx(scores(other)["after"], rel=1e-4)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory. ")], ids=str
)
def test_less_memory_gives_smaller_slices_and_the_same_model_even_after_a_stop(calls, error):
    words = ["--budget", 400, "--objective", "nsp", "--learning-rate", 0.5, *configured(**EXACT)]
    train(*words, "--out", "whole")
    assert max(rows * width for rows, width, _ in calls.shapes) > 300
    with killed_at(6):
        train(*words)
    calls.limit, calls.error = 40, error
    assert "doesn't fit in memory" in train(*words).stderr
    calls.limit = 110
    assert "going on from" in train(*words).stdout
    assert_same_model("out", "whole")


def test_another_error_in_the_trial_is_not_taken_for_lack_of_memory(calls):
    calls.limit, calls.error = 100, RuntimeError("Something else.")
    with pytest.raises(RuntimeError, match="Something else"):
        train()


def test_batches_have_few_shapes(calls):
    Path("varied.txt").write_text("\n\n".join(prose(400, sentences=(1, 6))["text"]))
    train("--budget", 256, source="varied.txt", steps=("--epochs", 1))
    assert len(calls.shapes) > 40 and {width for _, width, _ in calls.shapes} <= {*range(4, 33, 4), 40, 48}
    assert all(places % 32 == 0 or places == rows * width for rows, width, places in calls.shapes[2:])
    lengths = np.arange(1, 513)
    widths = padded_widths(lengths, 512)
    assert len(set(widths)) == 24 and (lengths <= widths).all() and (widths < 1.25 * lengths + 4).all()


@pytest.mark.parametrize(
    ("has_bf16", "config", "expected"), [(True, {}, "bf16"), (False, {}, "fp32"), (True, {"bf16": False}, "fp32")]
)
def test_the_precision_that_is_printed_is_the_one_that_ran(monkeypatch, has_bf16, config, expected):
    monkeypatch.setattr(device, "_cpu_has", lambda feature: has_bf16 and feature == "avx512_bf16")
    types, usual = set(), BertForMaskedLM.forward

    def noting(model, **inputs):
        types.add((outputs := usual(model, **inputs)).logits.dtype)
        return outputs

    monkeypatch.setattr(CommandTrainer, "find_slice", lambda _: types.clear())
    monkeypatch.setattr(BertForMaskedLM, "forward", noting)
    assert f"cpu, {expected}" in train(*configured(use_cpu=True, **config), steps=("--steps", 2)).stdout
    assert types == {device.DTYPES[expected] or torch.float32}
    assert {weight.dtype for weight in load_file("out/model.safetensors").values()} == {torch.float32}
    assert json.loads(Path("out/config.json").read_text())["hidden_dropout_prob"] == 0.1


def test_a_model_that_cannot_run_in_bf16_gets_fp32(monkeypatch, tokenizer):
    monkeypatch.setattr(device, "_cpu_has", lambda feature: True)
    AutoModelForMaskedLM.from_config(tiny_config(tokenizer, DebertaConfig)).save_pretrained("model")
    assert "can't run in bf16" in train(*configured(use_cpu=True, bf16=True)).stderr
    assert "cpu, fp32" in train(*configured(use_cpu=True)).stdout


@pytest.mark.parametrize(("major", "expected"), [(6, "fp32"), (7, "fp16"), (8, "bf16")])
def test_each_generation_of_gpu_gets_its_precision(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation or major >= 8)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    assert device.fastest_precision(torch.device("cuda")) == expected


def test_attention_that_is_installed_but_fails_is_not_used(monkeypatch):
    monkeypatch.setattr(device, "is_flash_attn_2_available", lambda: True)
    assert device._fastest_attention(torch.device("cuda"), 512) == "flash_attention_2"
    monkeypatch.setattr(device, "_fastest_attention", lambda *_: "eager")
    monkeypatch.setattr(device, "_runs", lambda model, _: model.config._attn_implementation != "eager")
    model = AutoModelForMaskedLM.from_pretrained("model")
    assert device.prepare(model, torch.device("cpu"), 48, {"bf16": True}) == "bf16"
    assert model.config._attn_implementation == "sdpa"


def test_only_a_command_that_no_launcher_started_starts_processes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert processes_to_start({}) == 4 and processes_to_start({"use_cpu": True}) == 0
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert processes_to_start({}) == 0


def test_a_run_that_one_process_began_goes_on_in_two_to_the_same_model(monkeypatch, loopback, tokenizer):
    """ESM has unused weights, and in slices of one row a rank may have none."""
    config = tiny_config(tokenizer, EsmConfig, max_position_embeddings=50, mask_token_id=tokenizer.mask_token_id)
    AutoModelForMaskedLM.from_config(config).save_pretrained("model")
    words = ["--budget", 90, "--learning-rate", 0.5, *configured(**EXACT, use_cpu=True, activation_checkpointing=True)]
    train(*words, "--out", "whole")
    with killed_at(6):
        train(*words)
    monkeypatch.setattr("hf_batching.adapt.train.processes_to_start", lambda _: 2)
    assert train(*words).exit_code == 0 and "2 of them" in Path("out/README.md").read_text()
    assert_same_model("out", "whole")


def test_nodes_with_folders_of_their_own_follow_the_first(loopback):
    """Only the first node's folder holds the finished run."""
    words = configured(use_cpu=True)
    train(*words)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    place = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}

    def node(rank, out):
        os.environ.update(place, RANK=str(rank))
        done = train(*words, "--out", out)
        Path(f"{rank}.log").write_text(done.stdout)
        sys.exit(done.exit_code)

    fork = multiprocessing.get_context("fork")  # New processes would spend their time on imports.
    nodes = [fork.Process(target=node, args=each, daemon=True) for each in enumerate(["out", "elsewhere"])]
    for process in nodes:
        process.start()
    for process in nodes:
        process.join(120)
    assert [process.exitcode for process in nodes] == [0, 0] and "it has finished" in Path("0.log").read_text()
    assert not Path("elsewhere").exists()


@needs_cuda
@pytest.mark.parametrize("config", [{}, {"fp16": True}], ids=str)
def test_on_the_gpus_it_trains_in_half_precision(config):
    expected = "fp16" if config else device.fastest_precision(torch.device("cuda"))
    assert train(*configured(**config), steps=("--steps", 30)).exit_code == 0
    card, gpus = Path("out/README.md").read_text(), torch.cuda.device_count()
    assert f"cuda, {expected}" in card and (gpus == 1 or f"{gpus} of them" in card)
    assert scores()["after"]["loss"] < scores()["before"]["loss"] - 1


@needs_cuda
def test_a_gpu_with_little_memory_gives_the_model_that_a_cpu_does():
    if torch.cuda.device_count() > 1:
        pytest.skip("needs CUDA_VISIBLE_DEVICES to name one GPU")
    Path("large.txt").write_text("\n\n".join(prose(3000)["text"]))
    words = ["--budget", 2**16, "--learning-rate", 0.5, "--steps", 3]
    train(*words, *configured(**EXACT, use_cpu=True), "--out", "cpu", source="large.txt")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.get_device_properties(0).total_memory)
    try:
        train(*words, *configured(**EXACT), source="large.txt")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same_model("out", "cpu")
