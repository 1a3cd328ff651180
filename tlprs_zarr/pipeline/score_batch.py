"""The scores of one run: which weight files overlap enough, and what stands in for no call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.matching import Match, Panel, match_weights
from tlprs_zarr.formats.overlap import describe, describe_scores, require_overlap, summarise
from tlprs_zarr.formats.weights import Weights
from tlprs_zarr.kernels.scoring import FILL_ONE, fill_dosages
from tlprs_zarr.messages import log
from tlprs_zarr.pipeline.score_outputs import column_names
from tlprs_zarr.pipeline.score_weights import (
    Placement,
    RoundedWeights,
    round_weights,
    unmatched_rows,
)

# The role of each panel that weights are matched to.
COHORT, FREQUENCIES, STANDARD = "cohort", "frequencies", "standard"
_CARRIED_METADATA = ("tuning_sketch",)


@dataclass(frozen=True)
class MatchedFile:
    weights: RoundedWeights
    places: dict[str, Placement]

    def fill(self, policy: str | None, reference: np.ndarray | None) -> np.ndarray:
        """Each row's fill dosage; -1 leaves it to the cohort.

        `policy` is 'weights', 'cohort', 'none', 'reference', or None for the first that is known.
        """
        frequency = self.weights.frequency
        if policy in ("cohort", "none"):
            return np.full(len(frequency), -1 if policy == "cohort" else 0, np.int32)
        if reference is not None:
            theirs = self.places[FREQUENCIES].effect_frequency(reference)
            first, second = (theirs, frequency) if policy == "reference" else (frequency, theirs)
            frequency = np.where(np.isnan(first), second, first)
        return fill_dosages(frequency)

    def absent(self, policy: str, fill: np.ndarray) -> np.ndarray:
        """The fill dosage of each row that the cohort lacks; -1 where nothing is to be added."""
        dosage = np.zeros_like(fill) if policy == "other" else fill
        if policy == "reference":
            # Genotype files count the alternate allele, so a swapped row names the reference one.
            place = self.places[FREQUENCIES]
            dosage = np.where(place.index >= 0, place.swapped * np.int32(2 * FILL_ONE), fill)
        return np.where(self.places[COHORT].index < 0, dosage, -1)


@dataclass(frozen=True)
class Examined:
    """What is kept of a weight file once it is matched."""

    # For the report, each score's match; with a `reason` if it is left out.
    scores: list[dict[str, Any]]
    summary: str
    unmatched: pl.DataFrame
    matched: MatchedFile | None


@dataclass
class Batch:
    """Weight files are examined a few at a time, so that only their rounded weights are held."""

    panels: Mapping[str, Panel]
    measures: list[str]
    min_overlap: float
    chain: files.Path | None
    matched: list[MatchedFile] = field(default_factory=list)
    # For the report: the scores that go ahead, those that do not, and rows without a variant.
    scores: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    unmatched: list[pl.DataFrame] = field(default_factory=list)
    _columns: set[str] = field(default_factory=lambda: {"FID", "IID"})

    def examine(self, weights: Weights) -> Examined:
        """Match and round a file. Several threads may do this at once."""
        by_panel = {
            panel: self._match(weights, panel) for panel in dict.fromkeys(self.panels.values())
        }
        matches = {role: by_panel[panel] for role, panel in self.panels.items()}
        own = matches[COHORT]
        if FREQUENCIES in matches and STANDARD not in matches and (own.index >= 0).any():
            require_overlap(matches[FREQUENCIES], describe(matches[FREQUENCIES]), 0)
        sizes = weights.values
        if weights.dosage_values is not None:
            sizes = np.ptp(weights.dosage_values, axis=1, keepdims=True)
        judges = [matches[role] for role in (COHORT, STANDARD) if role in matches]
        reports = zip(*(describe_scores(match, sizes) for match in judges), strict=True)
        scores = [
            self._judge(weights, name, judges, pair)
            for name, pair in zip(weights.score_names, reports, strict=True)
        ]
        matched = None
        if columns := [column for column, facts in enumerate(scores) if "reason" not in facts]:
            places = {role: Placement(one.index, one.swapped) for role, one in matches.items()}
            matched = MatchedFile(round_weights(weights, own, columns), places)
        overall = scores[0] | {"name": weights.name} if len(scores) == 1 else describe(own)
        return Examined(scores, summarise(overall), unmatched_rows(weights, own), matched)

    def add(self, file: Examined) -> None:
        log.info(file.summary)
        for facts in file.scores:
            named = facts | {"name": self._name(facts["name"], facts["file"])}
            (self.left_out if "reason" in facts else self.scores).append(named)
        self.unmatched.append(file.unmatched)
        self.matched += [file.matched] if file.matched else []

    def require_any(self) -> None:
        """Fail if no score is left; otherwise warn of those that are not."""
        if not self.scores:
            others = len(self.left_out) - 1
            also = f" The other {others:,} scores overlap too little as well." if others else ""
            raise TlprsError(self.left_out[0]["reason"] + also)
        for score in self.left_out:
            log.warning(f"Leaving out the score {score['name']}. {score['reason']}")

    def _match(self, weights: Weights, panel: Panel) -> Match:
        return match_weights(
            weights, panel, ambiguous="keep_unless_flipped", chain=self.chain, duplicates="add"
        )

    def _judge(
        self, weights: Weights, name: str, matches: list[Match], reports: Sequence[dict[str, Any]]
    ) -> dict[str, Any]:
        """A score's facts, from how it meets the cohort and any reference."""
        facts = reports[0] | {"name": name, "file": weights.name}
        facts |= {
            key: weights.metadata[key] for key in _CARRIED_METADATA if key in weights.metadata
        }
        try:
            for match, report in zip(matches, reports, strict=True):
                require_overlap(match, report, self.min_overlap)
        except TlprsError as error:
            return facts | {"reason": str(error)}
        return facts

    def _name(self, own: str, file: str) -> str:
        """The score's own name, numbered if a column has it already."""
        name, number = own, 1
        while not self._columns.isdisjoint(column_names(name, self.measures)):
            number += 1
            name = f"{own}_{number}"
        if name != own:
            log.warning(f"The name {own} is taken: that score of {file} is called {name}.")
        self._columns.update(column_names(name, self.measures))
        return name
