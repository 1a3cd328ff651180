"""`score`: each person's sum of weight times dosage, for many scores in one pass."""

import atexit
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.matching import Panel
from tlprs_zarr.formats.overlap import MIN_OVERLAP
from tlprs_zarr.formats.weights import Weights, read_weights
from tlprs_zarr.kernels.scoring import to_scores
from tlprs_zarr.messages import announce_reading, log
from tlprs_zarr.pipeline.cohorts import Source, keep_people, open_cohort
from tlprs_zarr.pipeline.job import Job, start_job
from tlprs_zarr.pipeline.options import RunOptions
from tlprs_zarr.pipeline.score_batch import (
    COHORT,
    FREQUENCIES,
    STANDARD,
    Batch,
    Examined,
    MatchedFile,
)
from tlprs_zarr.pipeline.score_outputs import Results, score_output
from tlprs_zarr.pipeline.score_references import Distribution, Reference, open_reference
from tlprs_zarr.pipeline.score_sums import ahead, sum_scores
from tlprs_zarr.pipeline.score_weights import Terms

if TYPE_CHECKING:
    import xarray as xr

_FILLS, _ABSENT = ("weights", "cohort", "none"), ("fill", "reference", "other")
_LOADED_BYTES = 1 << 27
# Measured needs: of matching, for a panel's variant and a file's row; of rounding, for a weight; of
# planning, for a matched row; and of reading a sample file.
_BYTES_PER_VARIANT, _BYTES_PER_ROW, _BYTES_PER_WEIGHT, _BYTES_PER_TERM = 90, 240, 4, 13
_BYTES_PER_PERSON = 100
# Weight files are read side by side where each reader can have this much memory.
_READER_BYTES, _MOST_READERS = 1 << 31, 4


def score(
    genotypes: Source,
    *,
    weights: Any,
    out: files.Path | None = None,
    fill: "Source | None" = None,
    absent: str = "fill",
    reference: "Source | None" = None,
    reference_keep: files.Path | None = None,
    keep: files.Path | None = None,
    min_info: float | None = None,
    min_overlap: float = MIN_OVERLAP,
    chain: files.Path | None = None,
    columns: Mapping[str, str] | None = None,
    **options: Unpack[RunOptions],
) -> "xr.Dataset":
    """Score people: the sum of weight times effect-allele dosage.

    Parameters
    ----------
    genotypes
        Genotype files, a genotype store or an sgkit Dataset.
    weights
        A weight file, a data frame or the Dataset that `fit` returns; a list of these; or a dict
        of them, whose keys name the scores.
    out
        Where to write the scores: Parquet or Zarr by extension, and otherwise text.
    fill
        Whose allele frequencies stand in for missing calls and absent variants: 'weights',
        'cohort' (as plink2), 'none', or a reference (genotypes or an LD store). By default the
        weight file's, else those of `reference`, else the cohort's.
    absent
        How to count a variant that the cohort lacks: 'fill'; 'reference', as homozygous for the
        reference allele of the `fill` or `reference` genotypes; or 'other', as no effect allele.
    reference, reference_keep
        Genotypes to standardise against, and which of their people to use.
    keep
        People to score: a file of IDs, or a filter such as ``SuperPop=SAS``.
    min_info
        Variants of lower imputation quality count as absent.
    min_overlap
        A score with a smaller share of its rows or its weight matched is left out, with a warning.
    chain
        A chain file that lifts the weights' positions to the genotypes' build.
    columns
        Headers of the weight files by role, such as ``{"effect_allele": "A2"}``.

    Returns
    -------
    xarray.Dataset
        `score` over samples and scores, with `sample_id`, `sample_family_id` and `score_id`; with
        a reference also `score_z` and `score_percentile`. Large results are lazy.
        ``attrs["tlprs"]`` has the match of each score, and lists those `left_out`.
    """
    settings = Scoring(
        fill, absent, reference, reference_keep, keep, min_info, min_overlap, chain, columns
    )
    folder = None
    if out is None:
        folder = tempfile.mkdtemp(prefix="tlprs-scores-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    url = files.absolute(out or f"{folder}/scores.zarr")
    dataset = score_output(url).open(write_scores(genotypes, weights, url, settings, options))
    if dataset.nbytes <= _LOADED_BYTES:
        dataset.load(scheduler="synchronous")
        if folder:
            shutil.rmtree(folder)
    return dataset


@dataclass(frozen=True)
class Scoring:
    """The settings of `score`."""

    fill: "Source | None"
    absent: str
    reference: "Source | None"
    reference_keep: files.Path | None
    keep: files.Path | None
    min_info: float | None
    min_overlap: float
    chain: files.Path | None
    columns: Mapping[str, str] | None

    def __post_init__(self) -> None:
        if self.absent not in _ABSENT:
            raise TlprsError(f"--absent is '{self.absent}'. Give one of {', '.join(_ABSENT)}.")
        if not 0 <= self.min_overlap <= 1:
            raise TlprsError(f"--min-overlap is {self.min_overlap}. Give a share from 0 to 1.")
        if self.reference_keep is not None and self.reference is None:
            raise TlprsError("--reference-keep chooses among the people of --reference. Give both.")
        if self.absent == "reference" and self.policy != "reference" and self.reference is None:
            raise TlprsError(
                "--absent reference must know each reference allele, and weight files do not say. "
                "Give reference genotypes to --fill, or use --absent other."
            )

    @property
    def policy(self) -> str | None:
        """`fill` as one word."""
        if self.fill is None or (isinstance(self.fill, str) and self.fill in _FILLS):
            return self.fill
        return "reference"

    def recorded(self) -> dict[str, Any]:
        named = ("reference_keep", "keep", "chain")
        plain = ("absent", "min_info", "min_overlap", "columns")
        recorded = {name: files.described(getattr(self, name)) for name in named}
        return {"fill": self.policy, **{name: getattr(self, name) for name in plain}, **recorded}


def write_scores(
    source: Source, weights: Any, out: files.Path, settings: Scoring, options: RunOptions
) -> dict[str, Any]:
    """`score` without opening the result. Returns the report."""
    output = score_output(files.absolute(out))
    with start_job(output, options) as job:
        job.cluster.require_memory(0, "Scoring")
        job.cluster.start_soon()
        cohort = keep_people(open_cohort(source, min_info=settings.min_info), settings.keep)
        references = _open_references(settings)
        batch = _read_batch(job, cohort, references, weights, settings)
        inputs = {"genotypes": cohort.identity}
        inputs["weights"] = [one.weights.identity for one in batch.matched]
        job.begin(
            inputs | {role: one.identity for role, one in references.items()}, settings.recorded()
        )
        blocks = _plan(job, cohort, references, batch, settings)
        batch.matched.clear()
        names = [one["name"] for one in batch.scores]
        facts = {"scores": batch.scores, "left_out": batch.left_out}
        unmatched = pl.concat(batch.unmatched)
        return output.write(
            job, Results(cohort.people, names, batch.measures, blocks, facts, unmatched)
        )


def _open_references(settings: Scoring) -> dict[str, Reference]:
    references = {}
    if settings.reference is not None:
        standard = open_reference(settings.reference, settings.reference_keep)
        if len(standard.genotypes("--reference").people) < 2:
            raise TlprsError(f"{standard.panel.name} has one person. Give a larger --reference.")
        references = {STANDARD: standard, FREQUENCIES: standard}
    if settings.fill is not None and settings.policy == "reference":
        try:
            references[FREQUENCIES] = open_reference(settings.fill)
        except TlprsError as error:
            raise TlprsError(f"--fill takes {', '.join(_FILLS)} or a reference. {error}") from None
    if settings.absent == "reference":
        references[FREQUENCIES].genotypes("--absent reference")
    return references


def _read_batch(
    job: Job, cohort: Genotypes, references: dict[str, Reference], sources: Any, settings: Scoring
) -> Batch:
    panels = {COHORT: Panel(cohort.variants, cohort.name, cohort.build)}
    panels |= {role: reference.panel for role, reference in references.items()}
    measures = ["score", "score_z", "score_percentile"] if STANDARD in references else ["score"]
    batch = Batch(panels, measures, settings.min_overlap, settings.chain)
    named = _named(sources)
    readers = min(len(named), job.cluster.spare_memory() // _READER_BYTES, _MOST_READERS)
    readers = max(min(readers, job.cluster.threads) if job.cluster.is_embedded else readers, 1)
    indexes = _BYTES_PER_VARIANT * sum(len(panel.variants) for panel in set(panels.values()))
    need = max(indexes, _BYTES_PER_PERSON * len(cohort.people))
    job.cluster.require_memory(need, f"Scoring {cohort.name}")

    def check_size(file: str, rows: int, scores: int) -> None:
        need = readers * rows * (_BYTES_PER_ROW + _BYTES_PER_WEIGHT * scores)
        job.cluster.require_memory(
            need + indexes * (not batch.unmatched), f"Scoring {rows:,} rows of {file}"
        )

    def examine(name: str | None, source: Any) -> Examined:
        weights = read_weights(source, columns=settings.columns, check_size=check_size)
        announce_reading(weights)
        if settings.policy == "weights" and not weights.variants["frequency"].count():
            raise TlprsError(
                f"{weights.name} has no allele frequencies, which --fill weights needs. "
                "Give a reference to --fill, or use --fill cohort."
            )
        return batch.examine(replace(weights, score_names=_score_names(name, source, weights)))

    for file in ahead((partial(examine, *one) for one in named), readers if readers > 1 else 0):
        batch.add(file)
    batch.require_any()
    return batch


def _named(sources: Any) -> list[tuple[str | None, Any]]:
    """Each source of weights, with the name that the caller gave it."""
    if isinstance(sources, dict):
        named: list[tuple[str | None, Any]] = [(str(name), one) for name, one in sources.items()]
    else:
        is_many = isinstance(sources, Sequence) and not isinstance(sources, str)
        named = [(None, one) for one in (sources if is_many else [sources])]
    if not named:
        raise TlprsError("There are no weights to score. Give at least one weight file.")
    return named


def _score_names(given: str | None, source: Any, weights: Weights) -> list[str]:
    own = weights.score_names
    if given is not None:
        return [given] if len(own) == 1 else [f"{given}_{name}" for name in own]
    # Every fit calls its file weights.tsv, so its folder says which it is.
    if own == ["weights"] and isinstance(source, str | os.PathLike):
        path = files.absolute(source)
        folder = path if files.is_folder(path) else posixpath.dirname(path)
        if files.exists(f"{folder}/model.zarr"):
            return [files.base_name(folder)]
    return own


def _plan(
    job: Job, cohort: Genotypes, references: dict[str, Reference], batch: Batch, settings: Scoring
) -> Iterator[np.ndarray]:
    """Prepare the tasks, and return the blocks of results that running them gives."""
    frequency = None
    if FREQUENCIES in references and settings.policy not in ("cohort", "none"):
        rows = np.unique(np.concatenate([one.places[FREQUENCIES].index for one in batch.matched]))
        frequency = references[FREQUENCIES].frequency(job, rows[rows >= 0].astype(np.int64))
    weighted = sum(int(one.weights.has_weight.sum()) for one in batch.matched)
    job.cluster.require_memory(_BYTES_PER_TERM * weighted * len(batch.measures), "Scoring")
    units = np.concatenate([one.weights.units for one in batch.matched])
    own: list[Terms] = []
    theirs: list[Terms] = []
    # For each score, the column of totals that is compared with the reference's.
    compared, first, extra = np.arange(len(units)), 0, len(units)
    for one in batch.matched:
        fill, count = one.fill(settings.policy, frequency), len(one.weights.units)
        absent, place = one.absent(settings.absent, fill), one.places[COHORT]
        own += one.weights.terms(first, place, fill, absent)
        _report_fill(one, fill, absent, settings, batch.scores[first : first + count])
        if STANDARD in references:
            # Both cohorts are compared on the variants that they share.
            shared = (place.index >= 0) & (one.places[STANDARD].index >= 0)
            theirs += one.weights.terms(first, one.places[STANDARD].only(shared), fill, absent)
            if (one.weights.has_weight & (place.index >= 0) & ~shared).any():
                own += one.weights.terms(extra, place.only(shared), fill, absent)
                compared[first : first + count] = np.arange(extra, extra + count)
                extra += count
        first += count
    if (
        any(one.males_only and len(one.variant) for one in own)
        and (cohort.people["sex"] == 0).any()
    ):
        log.warning(f"{cohort.name} lacks some people's sex: chromosome Y adds nothing for them.")
    spread = _distribution(job, references[STANDARD], theirs, units, batch) if theirs else None
    return _measures(sum_scores(job, "Scoring", cohort, own, extra), units, compared, spread)


def _report_fill(
    one: MatchedFile, fill: np.ndarray, absent: np.ndarray, settings: Scoring, scores: list[dict]
) -> None:
    is_present = one.places[COHORT].index >= 0
    counts = {
        "filled_from_cohort": is_present & (fill < 0),
        "absent_and_filled": absent >= 0,
        "absent_and_skipped": ~is_present & (absent < 0),
    }
    facts = {name: int((rows & one.weights.has_weight).sum()) for name, rows in counts.items()}
    for score in scores:
        score["fill"] = facts
    if facts["filled_from_cohort"] and settings.policy != "cohort":
        log.info(
            f"{one.weights.name}: no frequency is given for {facts['filled_from_cohort']:,} rows, "
            "so their missing calls take this cohort's mean, as in plink2. For scores that do not "
            "depend on the batch, give a reference to --fill."
        )


def _distribution(
    job: Job, reference: Reference, terms: list[Terms], units: np.ndarray, batch: Batch
) -> Distribution:
    cohort, label = reference.genotypes("--reference"), "Scoring the reference"
    job.cluster.require_memory(8 * len(units) * len(cohort.people), label)
    scores, start = np.empty((len(units), len(cohort.people))), 0
    for totals in sum_scores(job, label, cohort, terms, len(units)):
        scores[:, start : start + len(totals)] = to_scores(totals, units).T
        start += len(totals)
    spread = Distribution(scores)
    for facts, mean, sd in zip(batch.scores, spread.mean, spread.sd, strict=True):
        facts["reference"] = {"people": len(cohort.people), "mean": mean, "sd": sd}
    return spread


def _measures(
    blocks: Iterator[np.ndarray],
    units: np.ndarray,
    compared: np.ndarray,
    spread: Distribution | None,
) -> Iterator[np.ndarray]:
    for totals in blocks:
        scores = to_scores(totals[:, : len(units)], units)
        if spread is None:
            yield scores[:, :, None]
        else:
            shared = to_scores(totals[:, compared], units)
            yield np.stack([scores, spread.z(shared), spread.percentile(shared)], axis=2)
