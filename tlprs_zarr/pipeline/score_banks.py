"""Banks: the scores that one pass of the kernel adds, as dense arrays for the work store."""

from dataclasses import dataclass

import numpy as np

from tlprs_zarr.kernels import scoring
from tlprs_zarr.pipeline.job import Arrays
from tlprs_zarr.pipeline.score_weights import Terms

# Of a row in a wide bank, measured in rows of a narrow one.
_WIDE_COST = 3.5


@dataclass(frozen=True)
class Bank:
    # Some columns of each of these terms, lane after lane.
    parts: list[tuple[Terms, slice]]

    @property
    def lanes(self) -> int:
        return sum(columns.stop - columns.start for _, columns in self.parts)

    @property
    def width(self) -> int:
        return scoring.bank_width(self.lanes)

    def has_variants(self, count: int) -> np.ndarray:
        """For each of the cohort's variants, whether this bank uses it."""
        used = np.zeros(count, bool)
        for terms, _ in self.parts:
            used[terms.variant] = True
        return used

    def arrays(self, variants: np.ndarray, cohort_fill: np.ndarray | None) -> Arrays:
        """The arguments of `add_rows` for a tile of these ascending variants."""
        ends = variants[0], variants[-1] + 1
        spans = [slice(*np.searchsorted(terms.variant, ends)) for terms, _ in self.parts]
        picks, rows = _rows(
            [terms.variant[span] for (terms, _), span in zip(self.parts, spans, strict=True)],
            variants,
        )
        found = {"picks": picks, "slope": np.zeros((len(picks), self.width), np.int32)}
        found["fill"] = np.zeros((len(picks), 1 if len(rows) == 1 else self.width), np.int32)
        if any(terms.bend is not None for terms, _ in self.parts):
            found["bend"] = np.zeros_like(found["slope"])
        first = 0
        for (terms, columns), span, own in zip(self.parts, spans, rows, strict=True):
            place = own, slice(first, first + columns.stop - columns.start)
            sign = np.where(terms.swapped[span, None], np.int32(-1), np.int32(1))
            found["slope"][place] = terms.slope[terms.row[span], columns] * sign
            found["fill"][place] = terms.fill[span, None]
            if terms.bend is not None:
                found["bend"][place] = terms.bend[terms.row[span], columns]
            first = place[1].stop
        if cohort_fill is not None:
            theirs = cohort_fill[variants[picks], None]
            found["fill"] = np.where(found["fill"] < 0, theirs, found["fill"])
        is_needed = found["slope"].any(axis=1) | ("bend" in found and found["bend"].any(axis=1))
        return found if is_needed.all() else {name: one[is_needed] for name, one in found.items()}


def form_banks(terms: list[Terms]) -> list[Bank]:
    """Banks whose lanes follow the columns of `terms`, in order."""
    banks: list[Bank] = []
    free = 0
    for one in terms:
        column = 0
        while column < one.scores:
            if not free:
                banks.append(Bank([]))
                free = _capacity(one, column)
            taken = min(free, one.scores - column)
            banks[-1].parts.append((one, slice(column, column + taken)))
            column, free = column + taken, free - taken
    return banks


def _capacity(terms: Terms, first: int) -> int:
    """A wide bank is quicker than four narrow ones, if they would all add much the same rows."""
    sample = terms.slope[:: len(terms.slope) // 1000 + 1, first : first + scoring.WIDE_LANES] != 0
    needed = np.logical_or.reduceat(sample, range(0, sample.shape[1], scoring.LANES), axis=1)
    is_wide = needed.sum() > _WIDE_COST * needed.any(axis=1).sum()
    return min(sample.shape[1], scoring.WIDE_LANES) if is_wide else scoring.LANES


def _rows(parts: list[np.ndarray], variants: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's place among `variants`, and the rows of each part's ascending variants.

    Parts share rows. A variant has several only if one part repeats it, as for its other allele.
    """
    depth, found = np.zeros(len(variants), np.int64), []
    for own in parts:
        place, number = np.searchsorted(variants, own), np.arange(len(own))
        repeat = number - np.maximum.accumulate(number * (np.diff(own, prepend=-1) > 0))
        np.maximum.at(depth, place, repeat + 1)
        found.append((place, repeat))
    first = np.cumsum(depth) - depth
    rows = [first[place] + repeat for place, repeat in found]
    return np.repeat(np.arange(len(variants)), depth), rows
