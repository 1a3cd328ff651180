"""A task's way to a worker, and what the worker checks before it runs the task."""

import pickle
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import zstandard
from threadpoolctl import threadpool_limits

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import Fault, as_fault

# What this worker process knows of the jobs that use it.
_lock = threading.Lock()
_running: Counter[str] = Counter()
_stopped: set[str] = set()
_checked: set[tuple[str, int]] = set()


@dataclass(frozen=True)
class Origin:
    """The run that a task belongs to."""

    run: str
    output: str
    # Files that the client shares with the workers, and their stamps. None in the client's process.
    shared: Mapping[str, Any] | None


def limit_blas() -> Any:
    """Give one thread to each BLAS that is loaded."""
    return threadpool_limits(1, "blas")


def stamps(paths: list[str]) -> list[Any]:
    """What tells each file or folder from another of its name; None if it cannot be read."""

    def stamp(path: str) -> Any:
        try:
            return files.identity(path)
        except (TlprsError, PermissionError):
            return files.children(path) or None

    return files.at_once(paths[0], stamp, paths) if paths else []


def pack(function: Callable[..., Any], *arguments: Any) -> bytes:
    """A call as bytes, which neither the scheduler nor a worker of another version unpickles."""
    content = cloudpickle.dumps((function, arguments))
    # Large tasks are mostly ascending 64-bit row numbers, which shrink well once shuffled.
    return zstandard.compress(_transposed(content + bytes(-len(content) % 8), (-1, 8)), 1)


def _transposed(content: bytes, shape: tuple[int, int]) -> bytes:
    return np.frombuffer(content, np.uint8).reshape(shape).T.tobytes()


def unpack_and_call(packed: bytes) -> tuple[str, Any]:
    """The call's result, or the error for the user. Dask would log an error that was raised."""
    function, arguments = pickle.loads(_transposed(zstandard.decompress(packed), (8, -1)))
    try:
        return "result", function(*arguments)
    except Exception as error:
        if isinstance(error, TlprsError | Fault):
            return "error", error
        if (fault := as_fault(error)) is None:
            raise
        return "fault", fault


def entry_point() -> Callable[[str, bytes], tuple[str, Any]]:
    """What dask calls. Being local, it pickles by value and so runs without this package."""

    def tlprs(version: str, packed: bytes) -> tuple[str, Any]:
        try:
            from tlprs_zarr.version import __version__
        except ImportError:
            return "version", "no version"
        if __version__ != version:
            return "version", f"version {__version__}"
        from tlprs_zarr.pipeline.tasks import unpack_and_call

        return unpack_and_call(packed)

    return tlprs


def run(origin: Origin, function: Callable[[Any], Any], argument: Any) -> Any:
    with _lock:
        if origin.run in _stopped:
            raise Fault("The run has ended.")
        _running[origin.output] += 1
    try:
        if origin.shared is not None and (origin.run, len(origin.shared)) not in _checked:
            import scipy.linalg  # noqa: F401  A later pass may use its BLAS.

            limit_blas()
            _require_shared(origin.shared)
            _checked.add((origin.run, len(origin.shared)))
        return function(argument)
    finally:
        with _lock:
            _running[origin.output] -= 1


def stop(run: str) -> None:
    """Start no more tasks of a run."""
    with _lock:
        _stopped.add(run)


def is_writing(output: str) -> bool:
    """Whether a task of any run with this output is under way. Dask cannot interrupt one."""
    return _running[output] > 0


def _require_shared(shared: Mapping[str, Any]) -> None:
    """A worker that joined late might otherwise write its results to a disk of its own."""
    for (path, expected), found in zip(shared.items(), stamps(list(shared)), strict=True):
        if found != expected:
            raise Fault(
                f"A worker does not see {files.shown(path)} as this machine did at the start. "
                "Give every worker the same storage, and repeat the command to resume."
            )
