"""Importing the heavy modules, which is most of a small job's time."""

import gc
from importlib import import_module
from types import ModuleType


def load(name: str, *, freeze: bool = False) -> ModuleType:
    """A module of this package. Collections would walk its libraries' objects again and again.

    `freeze` hides all objects so far from later collections, which only a process's owner may do.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(f"{__package__}.{name}")
    finally:
        if freeze:
            gc.freeze()
        if was_enabled:
            gc.enable()
