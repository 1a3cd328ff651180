"""The dask cluster that a job runs on: the user's, or an embedded one."""

import math
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count, islice
from typing import Any, TypeVar

import distributed
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import Fault
from tlprs_zarr.messages import log, size_text
from tlprs_zarr.pipeline import tasks as on_worker
from tlprs_zarr.pipeline.clients import connected_client, embedded_client
from tlprs_zarr.pipeline.options import RunOptions
from tlprs_zarr.version import __version__

Result = TypeVar("Result")

# For compiled kernels, the scheduler, and what the allocator holds on to.
_RESERVE_BYTES = 150_000_000
_TASKS_PER_THREAD = 3
LOOK_SECONDS = 2.0
WORKER_WAIT_SECONDS = 3600.0
_INTERRUPT_SECONDS = 1.0


def _parse_memory(memory: int | str | None) -> int:
    if memory is None:
        return int(MEMORY_LIMIT * 0.8)
    with suppress(ValueError, OverflowError):
        if (parsed := int(parse_bytes(memory))) > 0:
            return parsed
    raise TlprsError(f"--memory is '{memory}'. Give a size such as 2GB or 500MB.")


class Cluster:
    """Runs tasks within the memory bound. It connects when first used or told to."""

    def __init__(self, options: RunOptions, output: str = "") -> None:
        self.memory = _parse_memory(options.get("memory"))
        workers = options.get("workers")
        if workers is not None and workers < 1:
            raise TlprsError(f"--workers is {workers}. Give 1 or more.")
        self._threads = workers or CPU_COUNT
        self._scheduler = options.get("scheduler")
        self._users_client = None
        if self._scheduler is None:
            with suppress(ValueError):
                self._users_client = distributed.default_client()
        self.is_embedded = self._scheduler is None and self._users_client is None
        self.finished_tasks = 0
        self._run, self._output, self._numbers = uuid.uuid4().hex, output, count()
        self._shared: dict[str, Any] = {}
        self._entry_point = on_worker.entry_point()
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()

    def abort(self, *, hurry: bool) -> None:
        """Start no more tasks, and wait for running ones, which would write after the clean-up."""
        if "client" in vars(self):
            with suppress(Fault, TlprsError):
                self._ask_everywhere(on_worker.stop, self._run)
                self.await_writers(_INTERRUPT_SECONDS if hurry else math.inf)

    def await_writers(self, seconds: float = math.inf) -> None:
        """Wait for tasks with this output, which an interrupted run may have left running."""
        deadline = time.monotonic() + seconds
        while any(self._ask_everywhere(on_worker.is_writing, self._output)):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)

    def start_soon(self) -> None:
        """Let an embedded cluster start while the caller reads its inputs."""
        if self.is_embedded:
            self._embedded  # noqa: B018

    @cached_property
    def _embedded(self) -> Future[distributed.Client]:
        opened = self._opened.enter_context(ExitStack())
        starter = self._opened.enter_context(ThreadPoolExecutor(1))
        return starter.submit(opened.enter_context, embedded_client(self._threads))

    @cached_property
    def client(self) -> distributed.Client:
        self._opened.enter_context(on_worker.limit_blas())
        if self.is_embedded:
            return self._embedded.result()
        self.client = self._users_client or self._opened.enter_context(
            connected_client(os.fspath(self._scheduler or ""))
        )
        if not self._ask_everywhere(bool):
            # A task, because an adaptive cluster starts no worker until it has one.
            self._result(self._submit("Starting", bool, None))
        return self.client

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        if self.is_embedded:
            return self._threads
        return max(1, sum(worker["nthreads"] for worker in self._workers()))

    def sees(self, paths: list[str]) -> bool:
        """Whether every worker finds these files as the client does. If so, later workers must."""
        if self.is_embedded:
            return True
        expected = on_worker.stamps(paths)
        answers = self._ask_everywhere(on_worker.stamps, paths)
        if None in expected or any(found != expected for found in answers):
            return False
        self._shared |= zip(paths, expected, strict=True)
        return True

    def spare_memory(self) -> int:
        """Bytes that this process may still take."""
        return self.memory - int(psutil.Process().memory_info().rss) - _RESERVE_BYTES

    def task_memory(self) -> int:
        """Bytes that each task may use while every thread runs one."""
        if self.is_embedded:
            return self.spare_memory() // self._threads
        shares = [(one["memory_limit"] or self.memory) / one["nthreads"] for one in self._workers()]
        # Dask pauses a worker at 80% of its limit, and the libraries take their part.
        return int(min(shares, default=self.memory) / 2)

    def require_memory(self, num_bytes: float, purpose: str) -> None:
        """Refuse a bound that leaves this process less than `num_bytes`."""
        shortfall = num_bytes - self.spare_memory()
        if shortfall > 0:
            raise Fault(
                f"{purpose} needs about {size_text(self.memory + shortfall)} of memory, and the "
                f"bound is {size_text(self.memory)}. Raise --memory."
            )

    def require_task_memory(self, task_bytes: float, purpose: str) -> None:
        """Refuse a bound that has no room for one task, if tasks run in this process."""
        if self.is_embedded:
            self.require_memory(task_bytes, purpose)

    def map(
        self, label: str, function: Callable[[Any], Result], tasks: Iterable[Any], task_bytes: int
    ) -> Generator[Result, None, None]:
        """Yield each task's result, in order. Only a few tasks are known to dask at a time."""
        self.client  # noqa: B018  Its memory counts.
        self.require_task_memory(task_bytes, label)
        window, looked, left = self._window(task_bytes), time.monotonic(), iter(tasks)
        running: deque[distributed.Future] = deque()
        try:
            while True:
                if not self.is_embedded and time.monotonic() > looked + LOOK_SECONDS:
                    window, looked = self._window(task_bytes), time.monotonic()
                for task in islice(left, max(window - len(running), 0)):
                    running.append(self._submit(label, function, task))
                if not running:
                    return
                result = self._result(running[0])
                running.popleft()
                self.finished_tasks += 1
                yield result
        finally:
            for future in running:
                future.release()

    def _window(self, task_bytes: int) -> int:
        affordable = self.spare_memory() // max(task_bytes, 1)
        if self.is_embedded and affordable < self._threads:
            return max(affordable, 1)
        return _TASKS_PER_THREAD * self.threads

    def _submit(self, label: str, function: Callable[[Any], Any], task: Any) -> distributed.Future:
        origin = on_worker.Origin(
            self._run, self._output, None if self.is_embedded else self._shared
        )
        packed, number = on_worker.pack(on_worker.run, origin, function, task), next(self._numbers)
        with self._talking():
            key = (f"{label}-{self._run}", number)
            return self.client.submit(
                self._entry_point, __version__, packed, key=key, priority=-number
            )

    def _result(self, future: distributed.Future) -> Any:
        staffed, has_told = time.monotonic(), False
        while not self._ends_soon(future):
            if self.is_embedded or self._workers():
                staffed, has_told = time.monotonic(), False
            elif time.monotonic() > staffed + WORKER_WAIT_SECONDS:
                raise Fault(
                    f"The cluster has had no worker for {WORKER_WAIT_SECONDS / 60:.0f} minutes. "
                    "Start some, and repeat the command to resume."
                )
            elif not has_told:
                log.info("Waiting for the cluster's workers.")
                has_told = True
        with self._talking():
            answer = future.result()
        return self._value(answer)

    def _ends_soon(self, future: distributed.Future) -> bool:
        with self._talking(), suppress(TimeoutError):
            future.exception(timeout=LOOK_SECONDS)
        return bool(future.done())

    def _workers(self) -> list[dict[str, Any]]:
        client = self.client
        with self._talking():
            return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())

    def _ask_everywhere(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Each worker's answer, but for those that die meanwhile."""
        if self.is_embedded:
            return [function(*arguments)]
        client, packed = self.client, on_worker.pack(function, *arguments)
        with self._talking():
            answers = client.run(self._entry_point, __version__, packed, on_error="ignore")
        return [self._value(answer) for answer in answers.values()]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Put dask's own failures into words."""
        try:
            if self.client.status != "running":
                raise CancelledError
            yield
        except distributed.KilledWorker:
            raise Fault(
                "Workers keep dying on one task, usually for lack of memory. "
                "Give each more memory or fewer threads, and repeat the command to resume."
            ) from None
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise Fault(
                "The scheduler has gone away, or has cancelled the job. "
                "Once it runs again, repeat the command to resume."
            ) from None

    def _value(self, answer: tuple[str, Any]) -> Any:
        kind, value = answer
        if kind == "version":
            raise Fault(
                f"A worker has {value} of tlprs-zarr, and this is version {__version__}. "
                "Install the same version on every worker."
            )
        if kind == "fault" and not self.is_embedded:  # Its disks and keys may differ from ours.
            raise type(value)(f"On a worker: {value}")
        if kind != "result":
            raise value
        return value
