"""The `tlprs` command."""

import atexit
import gc
import os
import signal
import sys
import threading
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.faults import explained
from tlprs_zarr.version import __version__

_COMMANDS = (
    "demo",
    "convert",
    "ld",
    "sumstats",
    "fit",
    "pretrain",
    "score",
    "evaluate",
    "assess",
    "simulate",
    "export",
    "inspect",
)
_succeeded = threading.Event()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tlprs {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fine-tune polygenic scores for a new ancestry, and score large cohorts."""


def build_app(first_word: str | None = None) -> typer.Typer:
    """The application, with only the command that `first_word` names, if it names one."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        app.command(name)(getattr(import_module(f"tlprs_zarr.cli.{name}"), name))
    return app


def _fail(message: str) -> NoReturn:
    from tlprs_zarr.files import shown

    print(f"Error: {shown(message)}", file=sys.stderr)
    sys.exit(1)


def _prepare_process() -> None:
    # Tasks are the parallelism, and idle BLAS threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars' allocator would hold on to freed tables, which count against --memory.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")
    # Imports make many long-lived objects, which default collections walk again and again.
    gc.set_threshold(100_000, 20, 100)
    # A batch system's SIGTERM winds down as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(_leave)


def _leave() -> None:
    """The last exit handler. Taking the modules apart would be a twentieth of a small job."""
    gc.freeze()
    if _succeeded.is_set():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)


def main() -> None:
    _prepare_process()
    try:
        with explained():
            build_app(*sys.argv[1:2])()
    except SystemExit as end:
        if not end.code:
            _succeeded.set()
        raise
    except TlprsError as error:
        _fail(str(error))
