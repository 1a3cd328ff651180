"""Weighted sums of genotypes, in whole numbers.

Each weight is rounded once, to a multiple of its score's unit. Every sum after that is exact, so a
score is the same to the last bit however its variants, people and fellow scores are grouped.

A person with dosage g gains `slope * g + bend * min(g, 2 - g)` units from a variant; `bend` is
zero for additive weights. Totals are int64, in steps of 1 / DOSAGE_ONE of a unit.
"""

from collections.abc import Sequence

import numpy as np

from tlprs_zarr.kernels.call_sums import add_calls
from tlprs_zarr.kernels.dosage_sums import add_dosages
from tlprs_zarr.kernels.genotypes import DOSAGE_ONE, Rows
from tlprs_zarr.kernels.jit import kernel
from tlprs_zarr.kernels.vectors import aligned_zeros

# The dosage that stands in for a missing call is an int32, in steps of 1 / FILL_ONE.
FILL_ONE = 1 << 29
# Scores are added this many at a time: as the lanes of one vector, or of four.
LANES, WIDE_LANES = 16, 64

# Units are so fine that about this many typical weights of one sign fill an int32.
_WEIGHTS_PER_INT32 = 256


def choose_units(values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Each score's unit, a power of two. A variant adds at most its value times its `reach`."""
    total, count, largest = _measure(np.ascontiguousarray(values), reach)
    window = total * np.clip(_WEIGHTS_PER_INT32 / np.maximum(count, 1), 2.0**-17, 1)
    # The margin covers rounding, and keeps round numbers away from a change of unit.
    span = 1.003 * np.maximum(window, largest)
    return np.ldexp(1.0, np.maximum(np.frexp(span)[1] - 31, -900))


@kernel
def _measure(values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    facts = np.zeros((3, values.shape[1]))
    total, count, largest = facts[0], facts[1], facts[2]
    for row in range(len(values)):
        for score in range(values.shape[1]):
            size = abs(values[row, score]) * reach[row]
            total[score] += size
            count[score] += size != 0
            largest[score] = max(largest[score], size)
    return facts


def whole_units(
    values: np.ndarray, factor: np.ndarray, units: np.ndarray, columns: Sequence[int]
) -> np.ndarray:
    """Some columns of (variants, scores) values, times each variant's `factor`, in int32 units."""
    whole = np.empty((len(values), len(columns)), np.int32)
    _round(np.ascontiguousarray(values), factor, 1 / units, np.array(columns), whole)
    return whole


@kernel
def _round(
    values: np.ndarray, factor: np.ndarray, scales: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(values)):
        for place, score in enumerate(columns):
            out[row, place] = np.rint(values[row, score] * factor[row] * scales[score])


def fill_dosages(frequency: np.ndarray) -> np.ndarray:
    """Allele frequencies as fill dosages, with -1 for NaN."""
    return np.rint(np.nan_to_num(frequency.astype(float) * 2 * FILL_ONE, nan=-1)).astype(np.int32)


def bank_width(scores: int) -> int:
    """The lanes that a bank's scores are padded to. Each width is compiled separately."""
    return next(width for width in (1, 4, LANES, WIDE_LANES) if scores <= width)


def new_totals(people: int, width: int) -> np.ndarray:
    return aligned_zeros(people * width, np.int64).reshape(people, width)


def add_rows(
    totals: np.ndarray,
    rows: Rows,
    slope: np.ndarray,
    fill: np.ndarray,
    bend: np.ndarray | None = None,
) -> None:
    """Add what some variants contribute to a bank of scores.

    Parameters
    ----------
    totals
        From `new_totals`.
    rows
        Hard calls or dosages of the same people, for each row of weights.
    slope, bend
        Int32 (weights, width), in units.
    fill
        Int32 (weights, width or 1), from 0 to 2 * FILL_ONE.
    """
    missing = expected_units(slope, bend, fill)
    if rows.content.dtype == np.uint16:
        add_dosages(totals, rows, slope, bend, missing)
    else:
        one = slope if bend is None else slope + bend
        add_calls(totals, rows, 2 * slope, missing, one)


def to_scores(totals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Float64 scores, without the decimals that are finer than a few units."""
    decimals = -np.ceil(np.log10(4 * units))
    # Dividing by an exact power of ten gives the float that prints shortest.
    up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
    scores = totals * (units / DOSAGE_ONE * up / down)
    np.rint(scores, out=scores)
    scores *= down
    scores /= up
    scores += 0.0  # No -0.
    return scores


@kernel
def expected_units(slope: np.ndarray, bend: np.ndarray | None, fill: np.ndarray) -> np.ndarray:
    """What a missing call adds: the mean under Hardy-Weinberg proportions.

    Halves round up, which gives the same total whichever allele is counted.
    """
    units, half = np.empty(slope.shape, np.int32), FILL_ONE // 2
    for row in range(len(slope)):
        for lane in range(slope.shape[1]):
            dosage = np.int64(fill[row, min(lane, fill.shape[1] - 1)])
            mean = (slope[row, lane] * dosage + half) >> 29
            if bend is not None:
                heterozygous = (dosage * (2 * FILL_ONE - dosage)) >> 30
                mean += (bend[row, lane] * heterozygous + half) >> 29
            units[row, lane] = mean
    return units
