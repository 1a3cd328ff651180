"""Other people to measure by: their allele frequencies, and the spread of their scores."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.matching import Panel
from tlprs_zarr.pipeline.cohorts import Source, keep_people, open_cohort, share
from tlprs_zarr.pipeline.job import Job
from tlprs_zarr.pipeline.score_sums import mean_frequency
from tlprs_zarr.stores import base


@dataclass(frozen=True)
class Reference:
    panel: Panel
    identity: Any
    # Genotypes, or the frequencies of an LD store.
    source: Genotypes | np.ndarray

    def frequency(self, job: Job, rows: np.ndarray) -> np.ndarray:
        """Of each variant's counted allele. Only the ascending `rows` are sure to be known."""
        if isinstance(self.source, np.ndarray):
            return self.source.astype(np.float64)
        has_counts = "called" in self.source.variants.columns
        cohort = self.source if has_counts else share(job, self.source, rows)
        return mean_frequency(job, "Counting reference alleles", cohort, rows)

    def genotypes(self, option: str) -> Genotypes:
        if isinstance(self.source, np.ndarray):
            raise TlprsError(
                f"{option} needs genotypes, and {self.panel.name} is an LD store. "
                "Give the genotypes that it was made from."
            )
        return self.source


def open_reference(source: Source, keep: files.Path | None = None) -> Reference:
    """Open genotypes, a genotype store or an LD store."""
    from tlprs_zarr.stores import ld  # Imports zarr.

    url = source if isinstance(source, str | os.PathLike) else None
    url = url or getattr(source, "encoding", {}).get("source")
    if url and (base.read_header(url) or {}).get("kind") == ld.KIND.name:
        store = ld.LdStore.open(url)
        panel = Panel(store.variants, store.name, store.build)
        return Reference(panel, store.fingerprint, store.frequency)
    cohort = keep_people(open_cohort(source), keep)
    return Reference(Panel(cohort.variants, cohort.name, cohort.build), cohort.identity, cohort)


class Distribution:
    """The scores of a reference cohort."""

    def __init__(self, scores: np.ndarray) -> None:
        """`scores` is (scores, people), and is sorted in place."""
        scores.sort(axis=1)
        self._sorted = scores
        self.mean = np.array([row.mean() for row in scores])
        self.sd = np.array([row.std(ddof=1) if row[0] < row[-1] else 0.0 for row in scores])

    def z(self, scores: np.ndarray) -> np.ndarray:
        """NaN for a score on which the reference does not vary."""
        return ((scores - self.mean) / np.where(self.sd > 0, self.sd, np.nan)).round(6)

    def percentile(self, scores: np.ndarray) -> np.ndarray:
        """The percentage of the reference that scores lower, with ties counted half."""
        ranks = [
            reference.searchsorted(own, "left") + reference.searchsorted(own, "right")
            for reference, own in zip(self._sorted, scores.T, strict=True)
        ]
        return (np.transpose(ranks) * (50 / self._sorted.shape[1])).round(6)
