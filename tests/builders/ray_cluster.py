"""Run the command on a two-node Ray cluster, and kill a worker on the way.

Ray probes cloud metadata addresses when it starts, so this runs only in a network namespace with just loopback.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def in_a_namespace(home, *words):
    """The command line and the environment that run this file. Every process ends with it."""
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    env = {**os.environ, "HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env["RAY_TMPDIR"] = home
    return [*UNSHARE, sys.executable, __file__, *map(str, words)], env


UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
UNSHARE += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def busy_worker():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if path.read_bytes().startswith(b"ray::_ray_work"):
                return int(path.parent.name)
    return None


def main(out, *command):
    assert os.getpid() == 1 and Path("/proc/net/route").read_text().count("\n") <= 1, "not in a namespace"
    ray = Path(sys.executable).with_name("ray")
    subprocess.run([ray, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)  # Kept in HOME.
    from ray.cluster_utils import Cluster  # Ray's way to run several nodes on one machine.

    cluster = Cluster()
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 300_000_000}
    cluster.add_node(include_dashboard=False, **node)
    cluster.add_node(**node)
    assert len(cluster.list_all_nodes()) == 2
    began = time.perf_counter()
    build = subprocess.Popen([*command, "--out", out, "--ray", cluster.address])
    while not (any(Path(out).rglob("*.shard")) and (worker := busy_worker())):
        assert build.poll() is None, "the build ended before a worker could be killed"
        time.sleep(0.05)
    os.kill(worker, signal.SIGKILL)
    assert build.wait() == 0
    print(f"Killed a worker. The build took {time.perf_counter() - began:.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
