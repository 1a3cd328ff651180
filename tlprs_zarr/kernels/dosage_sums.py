"""Sums over dosages: multiplications of whole numbers, without rounding.

Processors multiply two pairs of 16-bit numbers and add both to a 32-bit sum in one step. So for
several scores, dosages are counted from one copy, and each weight is cut into two short digits.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tlprs_zarr.kernels.genotypes import DOSAGE_MISSING, DOSAGE_ONE, Rows
from tlprs_zarr.kernels.jit import borrowing_kernel, instruction, kernel
from tlprs_zarr.kernels.vectors import (
    aligned_zeros,
    arrays,
    as_index,
    each,
    fetch_ahead,
    lowest_bit,
    take,
    vector,
)

# A patch of dosages, which stays in the first-level cache with its weights.
_ROWS, _PEOPLE = 256, 32
_PAIRS = _ROWS // 2
# People and scores that are multiplied at once.
_GROUP, _VECTOR = 8, 16
# Typical weights have 22 bits. The few that have more than _SHORT_BITS are added in two goes.
_DIGIT_BITS, _SHORT_BITS = 12, 26
# While the sizes of a lane's digits add up to no more, no dosages can overflow an int32.
_MOST_DIGITS = (2**31 - 1) // DOSAGE_ONE
# People whose totals for a single score stay in cache.
_RUN = 2048


def add_dosages(
    totals: np.ndarray,
    rows: Rows,
    slope: np.ndarray,
    bend: np.ndarray | None,
    missing: np.ndarray,
) -> None:
    """Add rows of dosages to C-ordered int64 (people, width) totals.

    `slope`, `bend` and `missing` are int32 (rows, width), in units.
    """
    if bend is not None:
        bent = np.flatnonzero(bend.any(axis=1))
        peaks, own = Rows.of(_peaks(*rows.pick(bent), len(totals))), bend[bent]
        add_dosages(totals, peaks, own, None, np.zeros_like(own))
    totals, lanes = totals.reshape(-1), (0,) * slope.shape[1]
    if len(lanes) == 1:
        _add_single(totals, *rows, slope, missing)
        return
    excess = ((slope >> _SHORT_BITS - 1) + 1) >> 1  # Rounded so that nothing overflows.
    _add_patches(totals, *rows, slope - (excess << _SHORT_BITS), missing, 0, lanes)
    if len(large := np.flatnonzero(excess.any(axis=1))):
        own = excess[large]
        _add_patches(totals, *rows.pick(large), own, np.zeros_like(own), _SHORT_BITS, lanes)


@kernel
def _peaks(content: np.ndarray, starts: np.ndarray, people: int) -> np.ndarray:
    """Each dosage's distance from the nearer homozygote; 0 where it is missing."""
    peaks = np.empty((len(starts), people), np.uint16)
    for row in range(len(starts)):
        steps, own = content[starts[row] :], peaks[row]
        for person in range(len(own)):
            own[person] = max(min(steps[person], 2 * DOSAGE_ONE - np.int32(steps[person])), 0)
    return peaks


@borrowing_kernel
def _add_single(
    totals: np.ndarray,
    content: np.ndarray,
    starts: np.ndarray,
    slope: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Add a single score, for which reading the dosages is the limit."""
    for top in range(0, len(starts), 64):
        for first in range(0, len(totals), _RUN):
            sums = totals[first : first + _RUN]
            for row in range(top, min(top + 64, len(starts))):
                steps = content[starts[row] + first :]
                rise, stand_in = np.int64(slope[row, 0]), np.int64(missing[row, 0]) * DOSAGE_ONE
                for person in range(len(sums)):
                    step = np.int64(steps[person])
                    sums[person] += stand_in if step == DOSAGE_MISSING else rise * step


@instruction
def _interleave(context: Any, content: Any, upper: Any, lower: Any, pairs: Any, pair: Any) -> Any:
    """Lay two rows of a patch side by side, counted from one copy.

    A missing dosage counts as one copy, and sets bit `2 * person + row` of the result.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        content, *starts, pairs, pair = arrays(context, builder, signature, arguments)
        rows = [content.load(vector(_PEOPLE, 16), start) for start in starts]
        order = (person + _PEOPLE * row for person in range(_PEOPLE) for row in (0, 1))
        steps = take(builder, order, *rows)
        lacking = builder.icmp_unsigned("==", steps, each(steps, DOSAGE_MISSING))
        centred = builder.sub(steps, each(steps, DOSAGE_ONE))
        place = builder.mul(pair, pair.type(_PEOPLE))
        pairs.store(builder.select(lacking, each(steps, 0), centred), place)
        return builder.bitcast(lacking, ir.IntType(64))

    return types.uint64(content, types.int64, types.int64, pairs, types.int64), generate


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    """In the form that LLVM knows as one instruction."""
    wide = vector(left.type.count, 32)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    return builder.add(*(take(builder, range(odd, wide.count, 2), products) for odd in (0, 1)))


@instruction
def _multiply(
    context: Any, sums: Any, pairs: Any, digits: Any, corner: Any, run: Any, shift: Any, lanes: Any
) -> Any:
    """Add a `run` of pairs to a patch's sums: _GROUP people by _VECTOR lanes, from a `corner`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, pairs, digits, corner, run, shift, _ = arrays(context, builder, signature, arguments)
        (person, lane), (top, bottom) = (
            cgutils.unpack_tuple(builder, one) for one in (corner, run)
        )
        width, index = lanes.count, ir.IntType(64)
        size = min(width, _VECTOR)
        narrow, short = vector(size, 32), vector(2 * size, 16)
        # As many people as have room for their sums in registers.
        together = _GROUP if "+avx512bw" in context.codegen().magic_tuple()[2] else 2
        shifts = take(builder, [0] * size, builder.bitcast(shift, vector(1, 64)))

        def loop(*bounds: Any) -> Any:
            return cgutils.for_range_slice(builder, *map(as_index, bounds))

        def times(count: Any, step: int) -> Any:
            return builder.mul(count, index(step))

        with loop(person, builder.add(person, index(_GROUP)), together) as (first, _):
            held = [
                [cgutils.alloca_once_value(builder, narrow(None)) for _ in range(2)]
                for _ in range(together)
            ]
            with loop(top, bottom, 1) as (pair, _):
                place = times(lane, 4 * _PAIRS), times(pair, 4 * size)
                weights = [digits.load(short, *place, 2 * size * digit) for digit in (0, 1)]
                for person, own in enumerate(held):
                    both = pairs.load(vector(1, 32), times(pair, _PEOPLE), first, person)
                    dosages = builder.bitcast(take(builder, [0] * size, both), short)
                    for total, weight in zip(own, weights, strict=True):
                        gain = _paired_products(builder, dosages, weight)
                        builder.store(builder.add(builder.load(total), gain), total)
            for person, own in enumerate(held):
                low, high = (builder.sext(builder.load(one), vector(size, 64)) for one in own)
                gain = builder.add(low, builder.shl(high, each(high, _DIGIT_BITS)))
                gain = builder.shl(gain, shifts)
                where = times(first, width), person * width, lane
                sums.store(builder.add(sums.load(gain.type, *where), gain), *where)

    two = types.UniTuple(types.int64, 2)
    return types.void(sums, pairs, digits, two, two, types.int64, lanes), generate


@instruction
def _add_vector(context: Any, target: Any, place: Any, source: Any, row: Any, lanes: Any) -> Any:
    """`target[place] += source[row]`, on int64 vectors of `len(lanes)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, place, source, row, _ = arrays(context, builder, signature, arguments)
        place, row = (builder.mul(one, one.type(lanes.count)) for one in (place, row))
        kind = vector(lanes.count, 64)
        target.store(builder.add(target.load(kind, place), source.load(kind, row)), place)

    return types.void(target, types.int64, source, types.int64, lanes), generate


@kernel
def _cut_weights(slope: np.ndarray, digits: np.ndarray, lanes: tuple) -> np.ndarray:
    """Fill `digits[vector, pair, digit, lane, row]`. Returns bounds of runs without overflow."""
    size, pairs = min(len(lanes), _VECTOR), (len(slope) + 1) // 2
    bounds, count = np.zeros(pairs + 1, np.int64), 1
    sizes, reach = np.empty(2 * len(lanes), np.int32), np.zeros(2 * len(lanes), np.int32)
    for pair in range(pairs):
        upper, lower = slope[2 * pair], slope[min(2 * pair + 1, len(slope) - 1)]
        has_lower = 2 * pair + 1 < len(slope)
        for first in range(0, len(lanes), size):
            own = digits[4 * (_PAIRS * first + size * pair) :]
            for lane in range(size):
                own[2 * lane], own[2 * (size + lane)] = _cut(upper[first + lane])
                own[2 * lane + 1], own[2 * (size + lane) + 1] = _cut(
                    lower[first + lane] * has_lower
                )
            for lane in range(2 * size):
                sizes[2 * first + lane] = abs(own[2 * lane]) + abs(own[2 * lane + 1])
        overflows = False
        for lane in range(2 * len(lanes)):
            reach[lane] += sizes[lane]
            overflows |= reach[lane] > _MOST_DIGITS
        if overflows:
            bounds[count] = pair
            count += 1
            reach, sizes = sizes, reach
    bounds[count] = pairs
    return bounds[: count + 1]


@kernel
def _cut(weight: int) -> tuple[int, int]:
    high = (weight + (1 << _DIGIT_BITS - 1)) >> _DIGIT_BITS
    return weight - (high << _DIGIT_BITS), high


@borrowing_kernel
def _lay_out(
    content: np.ndarray, starts: np.ndarray, first: int, pairs: np.ndarray, gaps: np.ndarray
) -> int:
    """Lay out a patch, list its missing dosages as `64 * pair + bit`, and return their number."""
    count, one = 0, np.uint64(1)
    for pair in range((len(starts) + 1) // 2):
        upper, lower = starts[2 * pair], starts[min(2 * pair + 1, len(starts) - 1)]
        bits = _interleave(content, upper + first, lower + first, pairs, pair)
        # Three at a time, whether there or not, so that the branch is easy to predict.
        while True:
            for _ in range(3):
                gaps[np.uint64(count)] = 64 * pair + lowest_bit(bits)
                count += bits != 0
                bits &= bits - one
            if not bits:
                break
    return count


@kernel
def _amends(slope: np.ndarray, missing: np.ndarray, shift: int, lanes: tuple) -> np.ndarray:
    """What each row's missing dosage adds beyond one copy; then what one copy of them all adds."""
    amends, one = aligned_zeros((len(slope) + 2) * len(lanes), np.int64), DOSAGE_ONE << shift
    # One row stays empty, for the partner of an odd row.
    copies = amends[(len(slope) + 1) * len(lanes) :]
    for row in range(len(slope)):
        own = amends[row * len(lanes) :]
        for lane in range(len(lanes)):
            own[lane] = (np.int64(missing[row, lane]) - slope[row, lane]) * one
            copies[lane] += slope[row, lane] * one
    return amends


@kernel
def _add_patches(
    totals: np.ndarray,
    content: np.ndarray,
    starts: np.ndarray,
    slope: np.ndarray,
    missing: np.ndarray,
    shift: int,
    lanes: tuple,
) -> None:
    """Add weights of up to _SHORT_BITS, shifted left by `shift` bits, to flat totals."""
    width, groups = len(lanes), _PEOPLE // _GROUP
    steps, everyone = groups * -(-width // _VECTOR), len(totals) // width
    digits = aligned_zeros(2 * _ROWS * width, np.int16)
    pairs, gaps = aligned_zeros(_PAIRS * _PEOPLE, np.int32), np.empty(_ROWS * _PEOPLE + 3, np.int32)
    for top in range(0, len(starts), _ROWS):
        rows, weights = starts[top : top + _ROWS], slope[top : top + _ROWS]
        bounds = _cut_weights(weights, digits, lanes)
        amends = _amends(weights, missing[top:], shift, lanes)
        for first in range(0, everyone, _PEOPLE):
            people, sums = min(_PEOPLE, everyone - first), totals[first * width :]
            if people == _PEOPLE:
                count = _lay_out(content, rows, first, pairs, gaps)
            else:  # A whole patch would reach past the tile and the totals.
                ends = np.zeros(len(rows) * _PEOPLE, np.uint16)
                for row in range(len(rows)):
                    for person in range(people):
                        ends[row * _PEOPLE + person] = content[rows[row] + first + person]
                count = _lay_out(ends, np.arange(len(rows)) * _PEOPLE, 0, pairs, gaps)
                sums = np.zeros(_PEOPLE * width, np.int64)
            for step in range(steps):
                # Memory is asked for the next patch a little at a time, while the processor adds.
                for row in range(step, len(rows), steps):
                    fetch_ahead(content, rows[row] + first + 2 * _PEOPLE - 1)
                for place in range(8 * step, _PEOPLE * width, 8 * steps):
                    fetch_ahead(sums, _PEOPLE * width + place)
                corner = _GROUP * (step % groups), _VECTOR * (step // groups)
                for run in range(len(bounds) - 1):
                    span = bounds[run], bounds[run + 1]
                    _multiply(sums, pairs, digits, corner, span, shift, lanes)
            for gap in gaps[:count]:
                _add_vector(sums, gap >> 1 & 31, amends, 2 * (gap >> 6) + (gap & 1), lanes)
            for person in range(people):
                _add_vector(sums, person, amends, len(rows) + 1, lanes)
                if people < _PEOPLE:
                    _add_vector(totals, first + person, sums, person, lanes)
