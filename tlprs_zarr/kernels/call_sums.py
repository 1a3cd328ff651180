"""Sums over hard calls: one look-up adds four variants to all of a person's scores."""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tlprs_zarr.kernels.genotypes import DOSAGE_ONE, Rows
from tlprs_zarr.kernels.jit import borrowing_kernel, instruction, kernel
from tlprs_zarr.kernels.vectors import LINE_BYTES, aligned_zeros, arrays, each, fetch_ahead, vector

_INT32_MAX = 2**31 - 1
# A pass adds the variants whose calls fill a word. A patch is one cache line of each of them.
_PASS, _PATCH = 32, 4 * LINE_BYTES
# People who share a set of tables. Their running sums about fill the second-level cache.
_BLOCK = 16384
# The workspace, in vectors: eight tables, staggered so that their common entries do not share
# cache sets; what each call of four variants, then of two pairs, adds; the running sums.
_TABLE = 256 + 21
_SINGLES = 8 * _TABLE
_PAIRS = _SINGLES + 16
_SUMS = _PAIRS + 32


def add_calls(
    totals: np.ndarray,
    rows: Rows,
    two: np.ndarray,
    missing: np.ndarray,
    one: np.ndarray,
) -> None:
    """Add rows of hard calls to int64 (people, width) totals.

    The other arguments are int32 (rows, width): the units that each kind of call adds.
    """
    in_order_of_codes, lanes = (two, missing, one), (0,) * two.shape[1]
    _add_calls(totals, *rows, in_order_of_codes, lanes)


@instruction
def _sum_vectors(context: Any, work: Any, target: Any, sources: Any, lanes: Any) -> Any:
    """`work[target] = sum(work[source] for source in sources)`, on vectors of `len(lanes)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        work, target, indices, _ = arrays(context, builder, signature, arguments)
        kind, width = vector(lanes.count, 32), target.type(lanes.count)
        places = [builder.extract_value(indices, number) for number in range(sources.count)]
        terms = [work.load(kind, builder.mul(place, width)) for place in places]
        work.store(reduce(builder.add, terms), builder.mul(target, width))

    indices = types.UniTuple(types.int64, sources.count)
    return types.void(work, types.int64, indices, lanes), generate


@instruction
def _carry(context: Any, totals: Any, target: Any, work: Any, source: Any, lanes: Any) -> Any:
    """`totals[target] += work[source] * DOSAGE_ONE; work[source] = 0`, on vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        totals, target, work, source, _ = arrays(context, builder, signature, arguments)
        target, source = (builder.mul(one, one.type(lanes.count)) for one in (target, source))
        total = totals.load(vector(lanes.count, 64), target)
        sums = work.load(vector(lanes.count, 32), source)
        steps = builder.mul(builder.sext(sums, total.type), each(total, DOSAGE_ONE))
        totals.store(builder.add(total, steps), target)
        work.store(each(sums, 0), source)

    return types.void(totals, types.int64, work, types.int64, lanes), generate


@instruction
def _transpose(context: Any, content: Any, starts: Any, offset: Any, words: Any) -> Any:
    """Make `words[8 * call + word]` the 32 calls of a patch's person `32 * word + call`.

    The patch's rows begin `offset` bytes after `starts`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        content, starts, offset, words = arrays(context, builder, signature, arguments)
        places = [starts.load(ir.IntType(64), row) for row in range(_PASS)]
        rows = [content.load(vector(8, 64), place, offset) for place in places]
        # Squares of 16, 8, 4, 2 and 1 calls trade places across the diagonal.
        for size in (16, 8, 4, 2, 1):
            low = sum(3 << 2 * call for call in range(_PASS) if not call & size)
            mask, shift = each(rows[0], low), each(rows[0], 2 * size)
            for row in (one for one in range(_PASS) if not one & size):
                upper, lower = rows[row], rows[row + size]
                change = builder.and_(builder.xor(builder.lshr(upper, shift), lower), mask)
                rows[row] = builder.xor(upper, builder.shl(change, shift))
                rows[row + size] = builder.xor(lower, change)
        for call, row in enumerate(rows):
            words.store(row, 8 * call)

    return types.void(content, starts, types.int64, words), generate


@borrowing_kernel
def _window_end(adds: tuple, start: int, reach: np.ndarray, lanes: tuple) -> int:
    """The end of a run of rows over which no genotypes can overflow an int32."""
    width = len(lanes)
    for lane in range(2 * width):
        reach[lane] = 0
    for row in range(start, len(adds[0])):
        furthest = 0
        for lane in range(width):
            two, missing, one = adds[0][row, lane], adds[1][row, lane], adds[2][row, lane]
            reach[lane] += max(two, missing, one, 0)
            reach[width + lane] -= min(two, missing, one, 0)
            furthest = max(furthest, reach[lane], reach[width + lane])
        if furthest > _INT32_MAX and row > start:
            # Whole passes waste no look-ups.
            return row - (row - start) % _PASS if row - start > _PASS else row
    return len(adds[0])


@borrowing_kernel
def _tabulate(adds: tuple, start: int, stop: int, work: np.ndarray, lanes: tuple) -> None:
    """For each four rows from `start`, tabulate what the 256 combinations of their calls add."""
    width = len(lanes)
    for table in range(8):
        for member in range(4):
            row = start + 4 * table + member
            for code in range(3):
                for lane in range(width):
                    value = adds[code][row, lane] if row < stop else 0
                    work[(_SINGLES + 4 * member + code) * width + lane] = value
        for pair in range(32):
            low = _SINGLES + 8 * (pair >> 4)
            _sum_vectors(work, _PAIRS + pair, (low + (pair & 3), low + 4 + (pair >> 2 & 3)), lanes)
        for high in range(16):
            for low in range(16):
                entry = table * _TABLE + 16 * high + low
                _sum_vectors(work, entry, (_PAIRS + low, _PAIRS + 16 + high), lanes)


@borrowing_kernel
def _look_up(words: np.ndarray, first: int, work: np.ndarray, lanes: tuple) -> None:
    """Add a patch to the running sums from `first`. Loads are the limit, so calls come by words."""
    for place in range(_PATCH):
        calls, sums = words[place], first + place
        sources = (
            sums,
            0 * _TABLE + (calls & 255),
            1 * _TABLE + (calls >> 8 & 255),
            2 * _TABLE + (calls >> 16 & 255),
            3 * _TABLE + (calls >> 24 & 255),
            4 * _TABLE + (calls >> 32 & 255),
            5 * _TABLE + (calls >> 40 & 255),
            6 * _TABLE + (calls >> 48 & 255),
            7 * _TABLE + (calls >> 56 & 255),
        )
        _sum_vectors(work, sums, sources, lanes)


@borrowing_kernel
def _add_pass(
    content: np.ndarray,
    starts: np.ndarray,
    people: int,
    words: np.ndarray,
    work: np.ndarray,
    lanes: tuple,
) -> None:
    for first in range(0, people, _PATCH):
        if people - first >= _PATCH:
            _transpose(content, starts, first // 4, words)
            for start in starts:
                fetch_ahead(content, start + first // 4 + 2 * LINE_BYTES - 1)
        else:
            # A whole line would reach past the tile, so what there is moves into `words`.
            lines = words.view(np.uint8)
            for row in range(_PASS):
                source, target = content[starts[row] + first // 4 :], lines[row * LINE_BYTES :]
                for byte in range((people - first + 3) // 4):
                    target[byte] = source[byte]
                starts[row] = row * LINE_BYTES
            _transpose(lines, starts, 0, words)
        _look_up(words, _SUMS + first, work, lanes)


@kernel
def _add_calls(
    totals: np.ndarray, content: np.ndarray, rows: np.ndarray, adds: tuple, lanes: tuple
) -> None:
    # Blocks of equal size share the cost of their tables best.
    block = -(-len(totals) // (_PATCH * -(-len(totals) // _BLOCK))) * _PATCH
    work, words = (
        aligned_zeros((_SUMS + block) * len(lanes), np.int32),
        aligned_zeros(_PATCH, np.int64),
    )
    starts, reach = np.empty(_PASS, np.int64), np.empty(2 * len(lanes), np.int64)
    top = 0
    while top < len(rows):
        bottom = _window_end(adds, top, reach, lanes)
        for first in range(0, len(totals), block):
            people = min(block, len(totals) - first)
            for start in range(top, bottom, _PASS):
                # A short pass repeats its last row, with nothing to add.
                for row in range(_PASS):
                    starts[row] = rows[min(start + row, bottom - 1)] + first // 4
                _tabulate(adds, start, bottom, work, lanes)
                _add_pass(content, starts, people, words, work, lanes)
            for person in range(people):
                sums = _SUMS + (person & -_PATCH) + 8 * (person & 31) + (person >> 5 & 7)
                _carry(totals, first + person, work, sums, lanes)
            # The rest of a last patch belongs to nobody, but may to someone of another block.
            work[(_SUMS + (people & -_PATCH)) * len(lanes) :] = 0
        top = bottom
