"""The running job's memory bound, for readers of tables whose size shows only as they are read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Check = Callable[[float, str], None]

_check: ContextVar[Check | None] = ContextVar("check", default=None)


@contextmanager
def enforced(check: Check) -> Iterator[None]:
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def require(num_bytes: float, purpose: str) -> None:
    """Refuse to go on unless the job has room for so many more bytes. Outside a job, do nothing."""
    if check := _check.get():
        check(num_bytes, purpose)
