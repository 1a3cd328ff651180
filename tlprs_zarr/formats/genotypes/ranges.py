"""Many byte ranges of one file, at the speed of the disk or the bucket."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core.typing import signature

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.kernels.jit import brief_kernel, kernel

# Reading through a gap this small is cheaper than another system call or request.
_FREE_GAP = 4096
_LOCAL_SPAN = 1 << 18
# A request costs about as much as this many bytes. Gaps up to that size are read through, the
# smallest first, until they add up to a few times the bytes that are wanted.
_REQUEST_GAP = 1 << 18
_MOST_WASTE = 3
_REMOTE_SPAN = 1 << 21
_BYTES_IN_FLIGHT = 1 << 25

_pread: Any = types.ExternalFunction(
    "pread", signature(types.intp, types.int32, types.uintp, types.uintp, types.int64)
)


def read_ranges(path: str, starts: np.ndarray, lengths: np.ndarray, spare: int = 0) -> np.ndarray:
    """The uint8 bytes of ascending ranges that do not overlap, end to end, and `spare` more."""
    starts, lengths = (np.ascontiguousarray(one, np.int64) for one in (starts, lengths))
    places = np.concatenate([[0], np.cumsum(lengths)])
    out = np.empty(places[-1] + spare, np.uint8)
    if not places[-1]:
        return out
    read = _read_local if files.is_local(path) and os.name == "posix" else _read_remote
    try:
        is_whole = read(path, starts, starts + lengths, places, out)
    except FileNotFoundError:
        raise TlprsError(f"{files.shown(path)}: no such file. Check the path.") from None
    if not is_whole:
        raise TlprsError(
            f"{files.shown(path)} could not be read up to byte {starts[-1] + lengths[-1]:,}. "
            "It is truncated, or changed during the run: copy it again."
        )
    return out


def read_range(path: str, start: int, length: int) -> np.ndarray:
    """One range, as uint8."""
    starts = np.arange(start, start + length, _REMOTE_SPAN)
    return read_ranges(path, starts, np.minimum(start + length - starts, _REMOTE_SPAN))


def _read_local(
    path: str, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, out: np.ndarray
) -> bool:
    firsts = _spans(starts, stops, starts[1:] - stops[:-1] <= _FREE_GAP, _LOCAL_SPAN)
    with open(files.absolute(path), "rb", buffering=0) as stream:
        return _read_spans(stream.fileno(), starts, stops, firsts, places, out)


def _read_remote(
    path: str, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, out: np.ndarray
) -> bool:
    system, inner = files.locate(path)
    gaps = starts[1:] - stops[:-1]
    order = np.argsort(gaps, kind="stable")
    joined = gaps <= _FREE_GAP
    joined[order[np.cumsum(gaps[order]) <= _MOST_WASTE * places[-1]]] = True
    firsts = _spans(starts, stops, joined & (gaps <= _REQUEST_GAP), _REMOTE_SPAN)
    begins, ends = starts[firsts[:-1]], stops[firsts[1:] - 1]
    for batch in batches(ends - begins, _BYTES_IN_FLIGHT):
        paths = [inner] * (batch.stop - batch.start)
        answers = system.cat_ranges(paths, begins[batch].tolist(), ends[batch].tolist())
        for span, answer in enumerate(answers, batch.start):
            if isinstance(answer, BaseException):
                raise answer
            if len(answer) != ends[span] - begins[span]:
                return False
            content = np.frombuffer(answer, np.uint8)
            _keep_wanted(content, starts, firsts[span], firsts[span + 1], places, out)
    return True


def batches(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Runs of items whose sizes add up to at most `limit`, or single items that exceed it."""
    totals = np.cumsum(sizes)
    start = 0
    while start < len(totals):
        reach = totals[start] - sizes[start] + limit
        stop = max(start + 1, int(np.searchsorted(totals, reach, side="right")))
        yield slice(start, stop)
        start = stop


@brief_kernel
def _spans(starts: np.ndarray, stops: np.ndarray, joined: np.ndarray, limit: int) -> np.ndarray:
    """The first range of each span that is read at once, and then the number of ranges."""
    firsts = np.empty(len(starts) + 1, np.int64)
    firsts[0], count = 0, 1
    for index in range(1, len(starts)):
        if not joined[index - 1] or stops[index] - starts[firsts[count - 1]] > limit:
            firsts[count] = index
            count += 1
    firsts[count] = len(starts)
    return firsts[: count + 1]


@kernel
def _keep_wanted(
    span: np.ndarray, starts: np.ndarray, first: int, last: int, places: np.ndarray, out: np.ndarray
) -> None:
    for index in range(first, last):
        source = span[starts[index] - starts[first] :]
        target = out[places[index] : places[index + 1]]
        for byte in range(len(target)):
            target[byte] = source[byte]


@kernel
def _read_spans(
    descriptor: int,
    starts: np.ndarray,
    stops: np.ndarray,
    firsts: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> bool:
    # Calling pread from here holds no GIL between rows, and maps no pages into the process.
    scratch = np.empty(_LOCAL_SPAN, np.uint8)
    for span in range(len(firsts) - 1):
        first, last = firsts[span], firsts[span + 1]
        length = stops[last - 1] - starts[first]
        has_gaps = length != places[last] - places[first]
        address = scratch.ctypes.data if has_gaps else out[places[first] :].ctypes.data
        done = 0
        while done < length:
            target, left = address + np.uintp(done), np.uintp(length - done)
            count = _pread(np.int32(descriptor), target, left, starts[first] + done)
            if count <= 0:
                return False
            done += count
        if has_gaps:
            _keep_wanted(scratch, starts, first, last, places, out)
    return True
