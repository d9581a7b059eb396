"""The ranks of a run start, wait for each other and end together."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoModelForMaskedLM, EsmConfig

from hf_batching.adapt import train as train_module
from hf_batching.adapt.ranks import Ranks, gpus_to_use
from tests.adapt.support import EXACT, assert_same_model, configured, killed_at, train
from tests.support import tiny_config


@pytest.fixture
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))


def test_only_a_command_that_no_launcher_started_starts_processes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert gpus_to_use({}) == 4 and gpus_to_use({"use_cpu": True}) == 0
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert gpus_to_use({}) == 0


def test_a_run_that_one_process_began_resumes_in_two_to_the_same_model(monkeypatch, loopback, tokenizer):
    """ESM has unused weights, and in a batch of one row a rank has none."""
    config = tiny_config(tokenizer, EsmConfig, max_position_embeddings=50, mask_token_id=tokenizer.mask_token_id)
    AutoModelForMaskedLM.from_config(config).save_pretrained("model")
    words = ["--budget", 100, "--learning-rate", 0.5, *configured(**EXACT, use_cpu=True, activation_checkpointing=True)]
    train(*words, "--out", "whole")
    with killed_at(6):
        train(*words)
    monkeypatch.setattr("hf_batching.adapt.train.gpus_to_use", lambda _: 2)
    assert train(*words).exit_code == 0 and "2 of them" in Path("out/README.md").read_text()
    assert_same_model("out", "whole")


@pytest.mark.parametrize(("budget", "ranks"), [(48, 1), (100, 2), (4800, 8)])
def test_no_rank_is_started_that_would_get_no_row(monkeypatch, budget, ranks):
    monkeypatch.setattr(train_module, "gpus_to_use", lambda _: 8)
    monkeypatch.setattr(train_module, "run_ranks", lambda count, _: sys.exit(count))
    assert train("--budget", budget).exit_code == ranks


def test_several_tasks_of_srun_are_refused_unless_each_starts_torchrun(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "--ntasks 1" in train().stderr and not Path("out").exists()
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert gpus_to_use({}) == 0


def test_the_shell_of_an_interactive_srun_is_not_refused(monkeypatch):
    for name, value in {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40405", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert gpus_to_use({"use_cpu": True}) == 0
    monkeypatch.setenv("SLURM_PROCID", "1")  # That shell has called srun again.
    assert "--ntasks 1" in train().stderr


def test_each_group_has_run_a_collective_before_any_work(monkeypatch):
    groups = []
    monkeypatch.setattr(torch.distributed, "new_group", lambda timeout: "ours")
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda _, group: groups.append(group))
    Ranks(SimpleNamespace(process_index=0, world_size=2, device="cpu"))
    assert groups == ["ours", torch.distributed.group.WORLD]


def two_nodes(words, before=lambda rank: None):
    """Run the command on two nodes, each with its own `words`, and return their exit codes and outputs."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    place = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}

    def node(rank):
        os.environ.update(place, RANK=str(rank))
        before(rank)
        done = train(*words[rank][1:], source=words[rank][0])
        Path(f"{rank}.log").write_text(done.output)
        sys.exit(done.exit_code)

    fork = multiprocessing.get_context("fork")  # New processes would spend their time on imports.
    nodes = [fork.Process(target=node, args=(rank,), daemon=True) for rank in range(2)]
    for process in nodes:
        process.start()
    for process in nodes:
        process.join(120)
    return [process.exitcode for process in nodes], [Path(f"{rank}.log").read_text() for rank in range(2)]


def test_nodes_with_folders_of_their_own_follow_the_first_and_wait_for_it_longer_than_in_a_step(loopback):
    """Only the first node's folder holds the finished run."""
    words, read = configured(use_cpu=True), train_module.read_inputs
    train(*words)

    def slowly(options):
        torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.1))
        time.sleep(0.4)
        return read(options)

    own = [["corpus.txt", *words, "--out", out] for out in ("out", "elsewhere")]
    codes, outputs = two_nodes(own, lambda _: setattr(train_module, "read_inputs", slowly))
    assert codes == [0, 0] and "it has finished" in outputs[0] and not Path("elsewhere").exists()
    assert train_module.arguments(train_module.Options([], "model", "out")).ddp_timeout == 1800


@pytest.mark.parametrize(("source", "message"), [("copy.txt", "One node has other text"), ("absent.txt", "absent.txt")])
def test_nodes_with_other_text_all_refuse(loopback, source, message):
    Path("copy.txt").write_text(Path("corpus.txt").read_text() + " hi")
    codes, outputs = two_nodes([[name, *configured(use_cpu=True)] for name in ("corpus.txt", source)])
    assert codes == [1, 1] and all(message in output for output in outputs)


BLOCKED = """
import os, signal, sys, torch.distributed
from pathlib import Path
from hf_batching.adapt.ranks import run_ranks

def work():
    torch.distributed.init_process_group("gloo")
    Path(f"{os.getpid()}.rank").touch()
    torch.distributed.recv(torch.zeros(1), 1 - torch.distributed.get_rank())

if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.default_int_handler if sys.argv[1] == "SIGINT" else signal.SIG_IGN)
    run_ranks(2, work)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_ranks_that_are_blocked_in_a_collective_end_with_the_command(loopback, stop):
    """A script's `&` makes a command ignore SIGINT. Ctrl-C sends that to the whole group."""
    Path("blocked.py").write_text(BLOCKED)
    with subprocess.Popen(
        [sys.executable, "blocked.py", stop.name], process_group=0, stderr=subprocess.PIPE
    ) as launcher:
        while len(paths := list(Path().glob("*.rank"))) < 2:
            assert launcher.poll() is None
            time.sleep(0.1)
        ranks = [psutil.Process(int(path.stem)) for path in paths]
        try:
            (os.killpg if stop == signal.SIGINT else os.kill)(launcher.pid, stop)
            _, errors = launcher.communicate(timeout=20)  # The ranks hold its pipe open while they live.
        finally:
            for rank in filter(psutil.Process.is_running, ranks):
                rank.kill()
    assert launcher.returncode == (-stop if stop == signal.SIGKILL else 128 + stop) and b"Traceback" not in errors
