"""Checking many chunks' CRC-32C. The library holds the GIL, so threads would take turns."""

from functools import cache
from itertools import pairwise
from typing import Any

import google_crc32c
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from tlprs_zarr.kernels.jit import borrowing_kernel, instruction
from tlprs_zarr.kernels.vectors import arrays

# The CRC-32C of any message that is followed by its own.
_INTACT = 0x48674BC7
_ONES = 0xFFFFFFFF


def are_intact(content: np.ndarray, bounds: np.ndarray) -> bool:
    """Whether each chunk of `content`, from one bound to the next, ends in its CRC-32C."""
    if _has_instruction():
        return _are_intact(content, bounds)
    chunks = (content[start:stop] for start, stop in pairwise(bounds.tolist()))
    return all(google_crc32c.value(chunk) == _INTACT for chunk in chunks)


@cache
def _has_instruction() -> bool:
    return "+crc32" in cpu_target.target_context.codegen().magic_tuple()[2]


@instruction
def _extend(context: Any, state: Any, content: Any, place: Any, size: Any) -> Any:
    """The state after the `size` bytes at `place`, which are 8 or 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        state, content, place, _ = arrays(context, builder, signature, arguments)
        data = content.load(ir.IntType(8 * size.literal_value), place)
        own = state if data.type.width == 64 else builder.trunc(state, ir.IntType(32))
        name = f"llvm.x86.sse42.crc32.{own.type.width}.{data.type.width}"
        kind = ir.FunctionType(own.type, [own.type, data.type])
        step = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.zext(builder.call(step, [own, data]), state.type)

    is_literal = isinstance(size, types.IntegerLiteral)
    return (types.int64(types.int64, content, types.int64, size), generate) if is_literal else None


@borrowing_kernel
def _ends_intact(state: int, content: np.ndarray, start: int, stop: int) -> bool:
    words_end = stop - (stop - start) % 8
    for place in range(start, words_end, 8):
        state = _extend(state, content, place, 8)
    for place in range(words_end, stop):
        state = _extend(state, content, place, 1)
    return state == _INTACT ^ _ONES


@borrowing_kernel
def _are_intact(content: np.ndarray, bounds: np.ndarray) -> bool:
    # Each step waits for the one before, so three chunks go side by side. The last may repeat.
    last = len(bounds) - 2
    for first in range(0, last + 1, 3):
        chunks = first, min(first + 1, last), min(first + 2, last)
        shared = len(content)
        for chunk in chunks:
            shared = min(shared, (bounds[chunk + 1] - bounds[chunk]) // 8 * 8)
        starts, states = (
            (bounds[chunks[0]], bounds[chunks[1]], bounds[chunks[2]]),
            (_ONES, _ONES, _ONES),
        )
        for offset in range(0, shared, 8):
            states = (
                _extend(states[0], content, starts[0] + offset, 8),
                _extend(states[1], content, starts[1] + offset, 8),
                _extend(states[2], content, starts[2] + offset, 8),
            )
        for own in range(3):
            if not _ends_intact(
                states[own], content, starts[own] + shared, bounds[chunks[own] + 1]
            ):
                return False
    return True
