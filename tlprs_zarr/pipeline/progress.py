"""A pass's progress: a bar for someone who watches, and a line now and then for a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tlprs_zarr.messages import log

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each of `total` tasks."""
    is_watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (is_watched and log.isEnabledFor(logging.INFO)):
        yield _lines(label, total)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bars:
        bar = bars.add_task(label, total=total)
        yield lambda: bars.advance(bar)


def _lines(label: str, total: int) -> Callable[[], None]:
    done, told = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, told
        done += 1
        if done == total or time.monotonic() > told + _SECONDS_BETWEEN_LINES:
            log.info(f"{label}: {100 * done // total}% done.")
            told = time.monotonic()

    return advance
