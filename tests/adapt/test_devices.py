"""The device decides the precision and the slices of a batch, and nothing else."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import PartialState
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, BertForMaskedLM, DebertaConfig, Trainer

import hf_batching as hb
from hf_batching.adapt import device
from hf_batching.adapt.trainer import CommandTrainer
from hf_batching.core.models import evaluating
from hf_batching.training.heads import Heads
from hf_batching.training.shapes import padded_widths
from tests.adapt.support import EXACT, assert_same_model, configured, killed_at, scores, train
from tests.support import command, needs_cuda, prose, tiny_config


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


def test_less_memory_gives_smaller_slices_and_the_same_model_even_after_a_stop(calls):
    words = ["--budget", 400, "--objective", "nsp", "--learning-rate", 0.5, *configured(**EXACT)]
    train(*words, "--out", "whole")
    assert max(rows * width for rows, width, _ in calls.shapes) > 300
    with killed_at(6):
        train(*words)
    calls.limit, calls.error = 40, torch.OutOfMemoryError("CUDA")
    assert "doesn't fit in memory" in train(*words).stderr
    calls.limit = 110
    assert "resuming from" in train(*words).stdout
    assert_same_model("out", "whole")


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "MPS backend out of memory (MPS allocated: 17.9 GB, other allocations: 0.2 GB, max allowed: 18.1 GB).",
    ],
)
def test_each_backends_lack_of_memory_is_known_and_a_slice_has_headroom(calls, message):
    calls.limit, calls.error = 8 * 42, RuntimeError(message)
    assert "in slices of 168 tokens" in train("--budget", 8 * 42, steps=("--steps", 1)).stdout
    calls.limit = 40
    assert "Out of memory" in command("evaluate", "corpus.txt", "--model", "model").stderr


@pytest.mark.parametrize("step", [2, 6])  # One is before the first checkpoint.
def test_after_a_lack_of_memory_the_same_command_takes_smaller_slices(calls, monkeypatch, step):
    words, usual = ["--budget", 8 * 42, "--learning-rate", 0.5, *configured(**EXACT)], Trainer.training_step
    train(*words, "--out", "whole")

    def failing(trainer, model, inputs, *more):
        if trainer.state.global_step >= step and inputs["labels"].numel() > 100:
            raise torch.OutOfMemoryError
        return usual(trainer, model, inputs, *more)

    monkeypatch.setattr(Trainer, "training_step", failing)
    for tokens in (168, 84):
        assert f"slices of at most {tokens} tokens" in train(*words).stderr
    assert "in slices of 84 tokens" in train(*words).stdout
    assert_same_model("out", "whole")


@pytest.mark.parametrize(("kind", "tokens"), [("cpu", 4096), ("mps", 4096), ("cuda", 16384)])
def test_slices_are_capped_where_the_memory_is_the_machines_own(kind, tokens):
    args = SimpleNamespace(device=torch.device(kind), world_size=1, activation_checkpointing=False)
    trainer = SimpleNamespace(args=args, choices=SimpleNamespace(widest=512), slice_tokens=16384, _fits=lambda _: True)
    PartialState()
    CommandTrainer.find_slice(trainer, None)
    assert trainer.slice_tokens == tokens


def test_only_slices_go_to_the_device_and_their_places_with_them(monkeypatch):
    moved = []
    monkeypatch.setattr(hb.MaskedLMTrainer, "_placed", lambda _, batch: moved.append(batch) or batch)
    monkeypatch.setattr("hf_batching.adapt.trainer._MOST_IN_MAIN_MEMORY", 96)
    train("--budget", 8 * 42, *configured(use_cpu=True), steps=("--steps", 3))
    assert len(moved) > 6 and all(batch.labels.numel() <= 96 for batch in moved)
    for batch in moved:
        assert (batch.labels.flatten()[batch.masked_places] >= 0).sum() == (batch.labels >= 0).sum()


def test_a_step_that_overflows_is_skipped_and_the_run_may_resume_without_a_scaler(monkeypatch):
    prepare, compute = Trainer._prepare_for_training, hb.MaskedLMTrainer.compute_loss

    def scaled(trainer, *more):
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
        return prepare(trainer, *more)

    def overflowing(trainer, *more, **options):
        return compute(trainer, *more, **options) * (torch.inf if trainer.state.global_step == 2 else 1)

    words = configured(use_cpu=True, bf16=False, save_steps=4)
    monkeypatch.setattr(hb.MaskedLMTrainer, "compute_loss", overflowing)
    assert "weights became NaN or infinite by step 3" in train(*words).stderr
    configured(use_cpu=True, fp16=True, save_steps=4)
    with monkeypatch.context() as patch, killed_at(6):
        patch.setattr(Trainer, "_prepare_for_training", scaled)
        train(*words)
    assert Path("out/.unfinished/run/checkpoint-4/scaler.pt").exists()
    assert "resuming from" in train(*configured(use_cpu=True, fp16=False, save_steps=4)).stdout
    history = json.loads(Path("out/history.json").read_text(), parse_constant=pytest.fail)
    assert [entry["step"] for entry in history if None in entry.values()] == [3]  # Its gradient has no norm.
    assert all(entry["loss"] is not None for entry in history if "loss" in entry)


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

    monkeypatch.setattr(CommandTrainer, "find_slice", lambda *_: types.clear())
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


def test_attention_that_would_be_faster_but_fails_is_not_used(monkeypatch):
    monkeypatch.setattr(device, "_cpu_has", lambda feature: False)
    monkeypatch.setattr(device, "_runs", lambda model, _: model.config._attn_implementation != "eager")
    model = AutoModelForMaskedLM.from_pretrained("model")
    assert device.prepare(model, torch.device("cpu"), 48, {"bf16": True}) == "bf16"
    assert model.config._attn_implementation == "sdpa"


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


def test_the_commands_never_select_hub_kernels(monkeypatch):
    """On a GPU that downloads native code, in `from_pretrained` and again in each `train()` and `eval()`."""
    selections = []
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: selections.append(1))
    assert train().exit_code == command("evaluate", "corpus.txt", "--model", "out").exit_code == 0
    assert not selections
    AutoModelForMaskedLM.from_pretrained("model")
    assert selections  # So the test would see them.


def test_predicting_leaves_the_kernels_for_training_selected():
    model = AutoModelForMaskedLM.from_pretrained("model").train()
    model.bert.embeddings.eval()
    modes, for_training = [module.training for module in model.modules()], model.kernels_mode
    with evaluating(model):
        assert model.kernels_mode != for_training
    assert model.kernels_mode == for_training and [module.training for module in model.modules()] == modes


def test_the_memory_probe_leaves_nothing_in_the_cache(monkeypatch):
    events = []
    monkeypatch.setattr(CommandTrainer, "_fits", lambda *_: not events.append("probe"))
    monkeypatch.setattr("hf_batching.adapt.trainer.clear_device_cache", lambda: events.append("clear"))
    train(steps=("--steps", 1))
    assert events == ["probe", "clear"]
