"""This module starts one process for each GPU, and lets the ranks prepare a run together."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import distributed

from hf_batching.errors import InputError

if TYPE_CHECKING:
    from transformers import TrainingArguments

T = TypeVar("T")

_TO_PREPARE = timedelta(days=1)  # The other ranks wait this long for the first to read, build or save.
_STOPS = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")]


def gpus_to_use(config: dict[str, Any]) -> int:
    """Return the number of GPUs, or 0 if the user wants the CPU or a launcher such as torchrun has started this one."""
    if "LOCAL_RANK" in os.environ:
        return 0
    # Under `srun --pty bash` only the first task has a terminal, so only that one runs what the user types.
    is_interactive = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID", "0") == "0"
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not is_interactive:
        raise InputError(
            "srun has started several tasks, and each would train by itself. Give it --ntasks 1, and the command uses "
            "all the task's GPUs. For several nodes, have srun start torchrun, as docs/training.md shows."
        )
    return 0 if config.get("use_cpu") else torch.cuda.device_count()


def run_ranks(ranks: int, work: Callable[[], None]) -> None:
    """Run `work` in that many new processes, and raise the first one's refusal. A signal to this one ends them all."""
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    here: dict[str, Any] = {"rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:0", "local_addr": "127.0.0.1"}
    config = LaunchConfig(1, 1, ranks, run_id="train", max_restarts=0, **here)
    handlers = {stop: signal.getsignal(stop) for stop in _STOPS}
    # A signal that this process ignores, as SIGHUP under nohup, must not end the run.
    config.signals_to_handle = ",".join(stop.name for stop in _STOPS if handlers[stop] != signal.SIG_IGN)
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)  # It logs a traceback for any exit.
    refusals = multiprocessing.get_context("spawn").SimpleQueue()
    try:
        elastic_launch(config, _run_rank)(work, refusals)
    except SignalException as stop:
        sys.exit(128 + stop.sigval)
    except ChildFailedError as error:
        if not refusals.empty():
            raise refusals.get() from None
        if killed := [rank for rank, failure in error.failures.items() if failure.exitcode < 0]:
            raise InputError(f"The process of rank {killed[0]} was killed. Run the same command to resume.") from None
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run_rank(work: Callable[[], None], refusals: SimpleQueue) -> None:
    # Ctrl-C sends this signal, and so does the parent's death. Python's handler would wait for a collective to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if (parent := multiprocessing.parent_process()) and parent.is_alive():  # It may have died during the imports.
            return work()
    except (InputError, OSError) as error:
        refusals.put(error)
    sys.exit(1)


class Ranks:
    """These are a run's processes, or the only one. Here they wait for each other far longer than in a step."""

    def __init__(self, args: "TrainingArguments") -> None:
        self.args, self.is_first = args, args.process_index == 0
        self.group = distributed.new_group(timeout=_TO_PREPARE) if args.world_size > 1 else None
        # NCCL takes its memory at a group's first collective, which must come before the memory probe fills the GPU.
        for group in () if self.group is None else (self.group, distributed.group.WORLD):
            distributed.all_reduce(torch.zeros(1, device=args.device), group=group)

    def gather(self, value: T) -> list[T]:
        """Return every rank's `value`. If one is an error, all raise it."""
        values = [value]
        if self.group is not None:
            values *= distributed.get_world_size()
            distributed.all_gather_object(values, value, self.group)
        if errors := [each for each in values if isinstance(each, Exception)]:
            raise errors[0]
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Have the first rank do `work`, and give every rank its result or its refusal."""
        result: Any = _attempt(work) if self.is_first else None
        shared = self.gather(result)[0]
        return result if self.is_first else shared

    def in_turn(self, work: Callable[[], T]) -> T:
        """Have the first rank do `work`, and then the others, which find its cache. Each gets its own result."""
        result: Any = None
        for has_turn in (self.is_first, not self.is_first):
            result = _attempt(work) if has_turn else result
            self.gather(result if isinstance(result, Exception) else None)
        return result

    def part(self) -> None:
        if distributed.is_available() and distributed.is_initialized():
            # gloo's threads need the GIL to free a gather's tensors, and get it here. Destroying them first would hang.
            self.args.distributed_state.wait_for_everyone()
            distributed.destroy_process_group()


def _attempt(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except (InputError, OSError) as error:
        return error
