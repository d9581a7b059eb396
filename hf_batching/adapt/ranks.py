"""This module starts one process for each GPU, and lets the first of the ranks decide for all."""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from torch import multiprocessing

from hf_batching.errors import InputError


def processes_to_start(config: dict[str, Any]) -> int:
    """Return the number of GPUs, or 0 if the user wants the CPU or a launcher such as torchrun has started this one."""
    return 0 if "LOCAL_RANK" in os.environ or config.get("use_cpu") else torch.cuda.device_count()


def run_ranks(ranks: int, work: Callable[[], None]) -> None:
    """Run `work` in that many new processes, and raise the first one's refusal."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    refusals = multiprocessing.get_context("spawn").SimpleQueue()
    try:
        multiprocessing.spawn(_run_rank, (ranks, port, work, refusals), ranks)
    except multiprocessing.ProcessExitedException as error:
        raise InputError(f"{error}. Run the same command to go on.") if refusals.empty() else refusals.get() from None


def _run_rank(rank: int, ranks: int, port: int, work: Callable[[], None], refusals: Any) -> None:
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    try:
        work()
    except (InputError, OSError) as error:
        refusals.put(error)
        sys.exit(1)


def on_first_rank(args: Any, work: Callable[[], Any]) -> Any:
    """Have the first rank do `work`, and give every rank its result or its refusal."""
    result: Any = None
    try:
        result = work() if args.process_index == 0 else None
    except (InputError, OSError) as error:
        result = error
    [shared] = broadcast_object_list([result])
    if isinstance(shared, Exception):
        raise shared
    return result if args.process_index == 0 else shared
