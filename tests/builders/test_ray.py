import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.builders.ray_cluster import UNSHARE, in_a_namespace
from tests.support import command, contents


def test_two_nodes_give_the_local_rows_though_a_worker_is_killed(corpus):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace of its own: root, unshare and ip")
    Path("corpus.txt").write_text((Path("corpus.txt").read_text() + "\n\n") * 250)  # 80 MB: five shards.
    words = ["pairs", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", 48]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # Short, for the paths of Ray's sockets.
        line, env = in_a_namespace(home, "on_ray", Path(sys.executable).with_name("hf-batching"), *words)
        done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Killed a worker" in done.stdout, done.stdout + done.stderr
    assert command(*words, "--out", "local").exit_code == 0
    assert len(list(Path("local").rglob("*.parquet"))) > 4 and contents("on_ray") == contents("local")


def test_a_missing_extra_names_its_command(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert (
        "pip install '.[ray]'" in command("pairs", "corpus.txt", "--tokenizer", "x", "--out", "x", "--ray", "x").stderr
    )
