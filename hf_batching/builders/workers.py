"""This module runs the tasks of a command or the builder: in this process, in several, or on a Ray cluster."""

import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from hf_batching.errors import import_extra, require_integer

Step = Callable[[Any, Any], Iterable[Any]]  # It takes the job and a task, and yields results.

_RECOUNT_SECONDS = 10


class Workers:
    """This base class runs each task in the caller's own process."""

    @contextmanager
    def running(self, job: Any) -> Iterator[None]:
        """The job is what all tasks have in common, and goes to each worker once."""
        self.job = job
        yield

    def map(self, step: Step, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield the results of all the tasks, in order."""
        return (result for task in tasks for result in step(self.job, task))


class _Processes(Workers):
    """These workers are processes on this machine."""

    def __init__(self, workers: int) -> None:
        self.workers = workers

    @contextmanager
    def running(self, job: Any) -> Iterator[None]:
        self.executor = ProcessPoolExecutor(self.workers, initializer=_start_worker, initargs=(job,))
        try:
            yield
        except BrokenExecutor:
            raise ChildProcessError("A worker was killed. Run the same command to resume.") from None
        finally:
            self.executor.shutdown(cancel_futures=True)

    def map(self, step: Step, tasks: Iterable[Any]) -> Iterator[Any]:
        """Tasks are drawn only as workers come free."""
        waiting: deque[Future[Any]] = deque()
        running = set()
        for task in tasks:
            waiting.append(self._submit(step, task))
            running.add(waiting[-1])
            if len(running) > self.workers:
                running = wait(running, return_when=FIRST_COMPLETED).not_done
            while waiting and waiting[0] not in running:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()

    def _submit(self, step: Step, task: Any) -> Future[Any]:
        return self.executor.submit(_work, step, task)


class _Ray(_Processes):
    """These workers are a cluster's processes. Ray gives the standard library's futures, so `map` is the same."""

    def __init__(self, address: str) -> None:
        self.ray, self.address = import_extra("ray", "ray"), address

    @contextmanager
    def running(self, job: Any) -> Iterator[None]:
        ray = self.ray
        with ray.init(self.address, logging_level="ERROR"):
            # A shard is written whole or not at all, so Ray may run a task again after losing a worker.
            self.remote, self.job = ray.remote(num_cpus=1, max_retries=10)(_ray_work), ray.put(job)
            self._count_workers()
            try:
                yield
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise ConnectionError(f"Ray gave up: {error} Run the same command to resume.") from None

    def _count_workers(self) -> None:
        self.counted = time.monotonic()
        self.workers = max(int(self.ray.cluster_resources().get("CPU", 1)), 1)

    def _submit(self, step: Step, task: Any) -> Future[Any]:
        if time.monotonic() > self.counted + _RECOUNT_SECONDS:  # A cluster may grow.
            self._count_workers()
        return self.remote.remote(step, self.job, task).future()


def choose_workers(num_proc: int | None, ray: str | None = None) -> Workers:
    if num_proc is not None:
        require_integer("num_proc", num_proc, 1)
    if ray is not None:
        return _Ray(ray)
    return Workers() if num_proc in (None, 1) else _Processes(num_proc)


def _ray_work(step: Step, job: Any, task: Any) -> Any:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return list(step(job, task))


_job: Any


def _start_worker(job: Any) -> None:
    global _job
    _job = job
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    def die_with_parent() -> None:  # An orphan would hold the folder's lock for ever.
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _work(step: Step, task: Any) -> Any:
    return list(step(_job, task))
