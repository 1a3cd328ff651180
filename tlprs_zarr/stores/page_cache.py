"""Keeping a store that is too large for the page cache from sweeping through it.

Reusing a few pages leaves other files cached, and on a virtual machine halves the time to write.
"""

import os
from collections import deque
from contextlib import suppress

import psutil

from tlprs_zarr import files

# The source passes through the cache too, so a store of this share of memory is unlikely to stay.
_LARGE_SHARE = 0.25
# So many files later, the disk has usually taken one.
_LAG = 32
_recent: deque[str] = deque(maxlen=_LAG)


def is_too_large(url: str, num_bytes: int) -> bool:
    can_advise = files.is_local(url) and hasattr(os, "posix_fadvise")
    return can_advise and num_bytes > _LARGE_SHARE * psutil.virtual_memory().total


def release(path: str) -> None:
    """Start a new file on its way to the disk, and free the pages of an earlier one."""
    _recent.append(path)
    for one in (path, _recent[0]):
        with suppress(OSError), open(one, "rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
