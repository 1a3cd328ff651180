"""GWAS statistics from any source, matched to an LD panel and screened against it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats import frequencies, gwas_dataset, overlap
from tlprs_zarr.formats.fates import Fate, count_fates
from tlprs_zarr.formats.matching import Match, match
from tlprs_zarr.formats.statistics import StatisticsFile, open_statistics
from tlprs_zarr.messages import announce_reading, log
from tlprs_zarr.methods.correlation import correlation_from_z
from tlprs_zarr.methods.genome import Statistics
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores import sumstats as stored
from tlprs_zarr.stores.ld import LdStore

# Within a continent Fst stays below about 0.015; between continents it starts near 0.03.
_OTHER_ANCESTRY_FST = 0.025
_FEWEST_FOR_FST = 50
# A correlation needs n - 2 degrees of freedom.
_LEAST_N = 3


@dataclass(frozen=True)
class AlignedStatistics:
    """A GWAS over a panel's variants. `z`, `n` and `correlation` are 0 unless `fate` is MATCHED."""

    matched: stored.MatchedStatistics

    @property
    def fate(self) -> np.ndarray:
        return self.matched.fate

    @cached_property
    def z(self) -> np.ndarray:
        return np.where(self.fate == Fate.MATCHED, self.matched.z, 0)

    @cached_property
    def n(self) -> np.ndarray:
        return np.where(self.fate == Fate.MATCHED, self.matched.n, 0)

    @cached_property
    def correlation(self) -> np.ndarray:
        return correlation_from_z(self.z, self.n, from_p=self.matched.z_from_p)

    @property
    def statistics(self) -> Statistics:
        return Statistics(self.correlation.astype(np.float32), self.n.astype(np.float32))


@dataclass(frozen=True)
class Gwas:
    """Statistics that have been opened and checked, but not yet read."""

    # JSON that changes when the statistics or the options for reading them do.
    identity: Any
    _match: Callable[[LdStore], stored.MatchedStatistics]

    def align(self, panel: LdStore, *, screen: bool = True) -> AlignedStatistics:
        """Read the statistics, match them to a panel, and tell the user how that went.

        Without `screen`, statistics stay in whose frequency or sample size is far from the others'.
        """
        matched = self._match(panel) if screen else _unscreened(self._match(panel), panel)
        log.info(overlap.summarise(matched.report))
        for warning in matched.report["warnings"]:
            log.warning(warning)
        return AlignedStatistics(matched)


def open_gwas(
    source: Any,
    *,
    n: float | None = None,
    cases: float | None = None,
    controls: float | None = None,
    columns: Mapping[str, str] | None = None,
    chain: files.Path | None = None,
) -> Gwas:
    """Open files, a polars or pandas frame, a sumstats store, or an xarray Dataset."""
    sizes = {"n": n, "cases": cases, "controls": controls}
    paths = files.as_list(source) if isinstance(source, str | os.PathLike | Sequence) else []
    if len(paths) == 1 and base.is_store(paths[0]):
        zarr_io.open_store(paths[0], stored.KIND)
        if given := [name for name, value in sizes.items() if value is not None]:
            raise TlprsError(
                f"--{given[0]} applies to raw statistics, and "
                f"{files.shown(paths[0])} is a finished store. Leave it out."
            )
        root = f"{files.absolute(paths[0])}/{base.ROOT}"
        return Gwas(files.identity(root), partial(stored.read_statistics, paths[0]))
    header = None
    if hasattr(source, "data_vars"):
        header = source.attrs.get("tlprs") if "variant_z" in source else None
        source, columns = gwas_dataset.dataset_statistics(source), None
    file = open_statistics(source, **sizes, columns=columns)
    announce_reading(file)
    identity = [file.identity, None if chain is None else files.identity(chain)]
    return Gwas(identity, partial(_match_file, file, chain, header))


def _match_file(
    file: StatisticsFile, chain: files.Path | None, header: Mapping[str, Any] | None, panel: LdStore
) -> stored.MatchedStatistics:
    """`header` is that of the sumstats store that the rows were taken from, if any."""
    if header is not None:
        stored.require_same_panel(header, gwas_dataset.NAME, panel)
    found = match(
        lambda select: (rows.rename({"z": "value"}) for rows in file.batches(select)),
        panel.panel,
        name=file.name,
        ambiguous="drop_unless_shown",
        build=file.build,
        chain=chain,
    )
    report = overlap.describe(found)
    warnings = overlap.check_statistics_overlap(found, report)
    if file.may_count_a2 and found.frequency_agreement is None:
        rows = found.matched
        theirs = np.abs(rows["swapped"].to_numpy() - panel.frequency[rows["index"].to_numpy()])
        frequencies.refuse_reference_alleles(theirs, file.name)
    z, n, frequency = _over_panel(found)
    fate = _screen(found, n, frequency, panel)
    found.fate[found.matched["row"].to_numpy()] = fate[found.matched["index"].to_numpy()]
    median_n = float(np.median(n[fate == Fate.MATCHED]))
    known, fst = (fate == Fate.MATCHED) & np.isfinite(frequency), None
    if known.sum() >= _FEWEST_FOR_FST:
        size = panel.panel_size or np.inf
        fst = frequencies.estimate_fst(frequency[known], panel.frequency[known], size, median_n)
        if fst > _OTHER_ANCESTRY_FST:
            warnings.append(
                f"{file.name} and {panel.name} differ in allele frequencies as ancestries do "
                f"(Fst {fst:.3f}). Use a panel of the study's ancestry, with --keep if need be."
            )
    report |= {"format": file.format, "columns": dict(file.columns), "median_n": median_n}
    report = _recounted(report | {"fst": fst, "warnings": warnings}, fate, found.fate, panel)
    return stored.MatchedStatistics(
        z, n, frequency, fate, found.fate, found.new_ids(), report,
        z_from_p=header["z_from_p"] if header else file.z_from_p,
        build=header["build"] if header else found.panel_build,
    )  # fmt: skip


def _recounted(
    report: dict[str, Any], fate: np.ndarray, row_fate: np.ndarray, panel: LdStore
) -> dict[str, Any]:
    """The report, after screening has changed some fates."""
    kept, names = fate == Fate.MATCHED, panel.panel.chromosomes
    counts = dict(
        zip(names, np.bincount(panel.panel.chrom[kept], minlength=len(names)).tolist(), strict=True)
    )
    return report | {
        "matched": int(kept.sum()),
        "panel_share": float(kept.mean()),
        "fates": count_fates(row_fate),
        "variant_fates": count_fates(fate),
        "chromosomes": {
            name: facts | {"matched": counts[name]} for name, facts in report["chromosomes"].items()
        },
    }


def _unscreened(matched: stored.MatchedStatistics, panel: LdStore) -> stored.MatchedStatistics:
    restored = np.arange(len(Fate), dtype=np.uint8)
    restored[[Fate.FREQUENCY_DIFFERS, Fate.BAD_SAMPLE_SIZE]] = Fate.MATCHED
    fate, row_fate = restored[matched.fate], restored[matched.row_fate]
    report = _recounted(matched.report, fate, row_fate, panel)
    return replace(matched, fate=fate, row_fate=row_fate, report=report)


def _over_panel(found: Match) -> np.ndarray:
    """z, n and frequency for the panel's effect alleles; NaN where there is none."""
    swapped, frequency = pl.col("swapped"), pl.col("frequency")
    values = found.matched.select(
        pl.when(swapped).then(-pl.col("value")).otherwise("value"),
        "n",
        pl.when(frequency.is_between(0, 1))
        .then((swapped.cast(pl.Float64) - frequency).abs())
        .alias("f"),
    )
    aligned = np.full((3, found.panel.variants.height), np.nan)
    for target, column in zip(aligned, values, strict=True):
        target[found.matched["index"].to_numpy()] = column.to_numpy()
    if found.frequency_agreement is None:
        aligned[2] = np.nan
    return aligned


def _screen(found: Match, n: np.ndarray, frequency: np.ndarray, panel: LdStore) -> np.ndarray:
    """Each panel variant's fate, once sample sizes and frequencies have been looked at."""
    is_matched = found.variant_fate == Fate.MATCHED
    has_size = np.isfinite(n) & (n >= _LEAST_N)
    if 2 * has_size.sum() < is_matched.sum():
        raise TlprsError(
            f"{found.name} has no usable sample size for most variants. "
            "Give --n, or --cases and --controls. For a second GWAS, give them to tlprs sumstats."
        )
    median, high = np.quantile(n[has_size], [0.5, 0.9], method="lower")
    fate = found.variant_fate.copy()
    if len(known := np.flatnonzero(np.isfinite(frequency))):
        is_far = frequencies.find_outliers(frequency[known], panel.frequency[known])
        fate[known[is_far]] = Fate.FREQUENCY_DIFFERS
    fate[(n < median / 10) | (n > 10 * high)] = Fate.BAD_SAMPLE_SIZE
    fate[is_matched & ~has_size] = Fate.UNUSABLE
    return fate
