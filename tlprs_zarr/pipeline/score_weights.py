"""Weight files, matched to a cohort and rounded to whole units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr.formats.fates import REASONS, Fate
from tlprs_zarr.formats.matching import Match
from tlprs_zarr.formats.weights import Weights
from tlprs_zarr.kernels import scoring
from tlprs_zarr.kernels.genotypes import DOSAGE_ONE

# Rows with these fates have no weight of their own to add, not even as an expected value.
_VOID = [Fate.UNUSABLE, Fate.SAME_ALLELES, Fate.REPEATED_ROW, Fate.CONFLICTING_ROWS]
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Placement:
    """For each row of a weight file: its variant in a cohort or -1, and whether it is swapped."""

    index: np.ndarray
    swapped: np.ndarray

    def only(self, rows: np.ndarray) -> "Placement":
        return replace(self, index=np.where(rows, self.index, -1))

    def effect_frequency(self, frequency: np.ndarray) -> np.ndarray:
        """Each row's effect allele frequency, from that of the cohort's counted alleles."""
        return np.where(self.index >= 0, np.abs(self.swapped - frequency[self.index]), np.nan)


@dataclass(frozen=True)
class Terms:
    """What some rows of a weight file add to a run of scores, ordered by the cohort's variants."""

    first_score: int
    # Per term: the cohort's variant, the file's row, and the fill dosage of the cohort's allele.
    variant: np.ndarray
    row: np.ndarray
    swapped: np.ndarray
    fill: np.ndarray
    # The whole file's, shared and never copied.
    slope: np.ndarray
    bend: np.ndarray | None
    # What everyone gains from each score, in steps of the totals.
    constant: np.ndarray
    males_only: bool

    @property
    def scores(self) -> int:
        return self.slope.shape[1]


@dataclass(frozen=True)
class RoundedWeights:
    """The scores of one file. With g copies of its effect allele, a row adds
    `base + slope * g + bend * min(g, 2 - g)` units. Additive files have only `slope`.
    """

    name: str
    identity: Any
    units: np.ndarray
    slope: np.ndarray
    base: np.ndarray | None
    bend: np.ndarray | None
    on_y: np.ndarray
    # False for rows that add nothing to any score.
    has_weight: np.ndarray
    # Of the effect allele; NaN if unknown.
    frequency: np.ndarray

    def terms(
        self, first_score: int, place: Placement, fill: np.ndarray, absent: np.ndarray
    ) -> list[Terms]:
        """The terms for the placed rows, and for others that stand at the dosage `absent`.

        `fill` and `absent` are fill dosages of the effect allele. A `fill` of -1 stands for the
        cohort's mean, and an `absent` of -1 adds nothing.
        """
        found = []
        for males_only in (False, True) if self.on_y.any() else (False,):
            counted = self.has_weight & (self.on_y == males_only)
            row = np.flatnonzero(counted & (place.index >= 0))
            # Sorting numbers is many times faster than finding their order.
            row = np.sort(place.index[row].astype(np.int64) << 32 | row).astype(np.int32)
            swapped, own = place.swapped[row], fill[row]
            # Kernels count the cohort's allele, starting from what none of it adds.
            start = np.where(counted, absent, -1)
            start[row] = swapped * (2 * scoring.FILL_ONE)
            theirs = np.where(swapped & (own >= 0), 2 * scoring.FILL_ONE - own, own)
            placed = place.index[row], row, swapped, theirs
            constant = self._total(start) * DOSAGE_ONE
            found.append(Terms(first_score, *placed, self.slope, self.bend, constant, males_only))
        return found

    def _total(self, dosage: np.ndarray) -> np.ndarray:
        """Each score's units at these fill dosages, without the rows where that is -1."""
        total = np.zeros(len(self.units), np.int64)
        if self.base is not None:
            total += self.base[dosage >= 0].sum(axis=0, dtype=np.int64)
        rows, step = np.flatnonzero(dosage > 0), max(_CELLS_AT_ONCE // len(total), 1)
        for part in np.split(rows, range(step, len(rows), step)):
            bend = None if self.bend is None else self.bend[part]
            units = scoring.expected_units(self.slope[part], bend, dosage[part, None])
            total += units.sum(axis=0, dtype=np.int64)
        return total


def round_weights(weights: Weights, match: Match, columns: list[int]) -> RoundedWeights:
    """Round some of a file's scores. The units do not depend on which variants the cohort has."""
    chromosomes = np.array(match.panel.chromosomes, object)
    on_y, on_mt = ((chromosomes == name)[match.chrom] for name in ("Y", "MT"))
    counts, is_haploid = 1.0 - np.isin(match.fate, _VOID), on_y | on_mt
    base = bend = None
    if weights.dosage_values is None:
        factor = counts * np.where(is_haploid, 0.5, 1)  # Tiles count a haploid call twice.
        units = scoring.choose_units(weights.values, 2 * factor)
        units, slope = units[columns], scoring.whole_units(weights.values, factor, units, columns)
    else:
        none, one, two = np.hsplit(weights.dosage_values, 3)
        rise = (np.where(is_haploid[:, None], one, two) - none) / 2
        peak = np.where(is_haploid[:, None], 0, one - none - rise)
        units = scoring.choose_units(np.abs(none) + 2 * np.abs(rise) + np.abs(peak), counts)
        base, slope, bend = (
            scoring.whole_units(part, counts, units, columns) for part in (none, rise, peak)
        )
    has_weight = np.any([part.any(axis=1) for part in (base, slope, bend) if part is not None], 0)
    frequency = weights.variants["frequency"].cast(pl.Float64).to_numpy()
    frequency = np.where((frequency >= 0) & (frequency <= 1), frequency, np.nan)
    facts = on_y & has_weight, has_weight, frequency
    return RoundedWeights(weights.name, weights.identity, units, slope, base, bend, *facts)


def unmatched_rows(weights: Weights, match: Match) -> pl.DataFrame:
    """The rows that met no variant, numbered from 1, with the reason."""
    rows = np.flatnonzero(match.fate != np.uint8(Fate.MATCHED))
    reasons = pl.Series([REASONS[Fate(code).name.lower()] for code in range(len(Fate))])
    return weights.variants[rows].select(
        pl.lit(weights.name).alias("file"),
        pl.Series("row", rows + 1),
        "id",
        "chrom",
        "position",
        "effect_allele",
        "other_allele",
        reasons.gather(match.fate[rows]).alias("reason"),
    )
