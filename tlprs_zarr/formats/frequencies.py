"""What a file's allele frequencies say about its reading, and about its ancestry.

`own` and `theirs` are the file's and the panel's frequencies of the same alleles.
"""

import numpy as np

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.messages import log

_FEWEST = 10


def _are_of_minor_alleles(own: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(own.max() <= 0.5 and min(np.mean(theirs > 0.75), np.mean(theirs < 0.25)) > 0.05)


def check_frequencies(own: np.ndarray, theirs: np.ndarray, name: str, panel: str) -> float | None:
    """The correlation about one half, which no swap of alleles changes; None if it is unknown."""
    if len(own) < _FEWEST or own.min() == own.max():
        return None
    if _are_of_minor_alleles(own, theirs):
        log.warning(
            f"{name}: the frequencies are those of the minor allele, not of the effect allele, "
            "so they are not compared with the panel's."
        )
        return None
    own, theirs = own - 0.5, theirs - 0.5
    scale = np.sqrt(np.square(own).sum() * np.square(theirs).sum())
    agreement = float((own * theirs).sum() / scale) if scale > 0 else 0.0
    if agreement < -max(0.3, 2.5 / np.sqrt(len(own))):
        raise TlprsError(
            f"{name}: the frequencies of its effect alleles are those of the other alleles in "
            f"{panel} (correlation {agreement:.2f} over {len(own):,} variants). Either the allele "
            "columns are the wrong way round, which would reverse every effect, or the frequency "
            "column belongs to the other allele. Check the file's documentation, then correct "
            "its header or name the columns with --column."
        )
    return agreement


def refuse_reference_alleles(theirs: np.ndarray, name: str) -> None:
    """Stop if a file's A1, of these frequencies in the panel, may be the genome's reference allele.

    That allele is the common one of about three variants in four.
    """
    common = np.mean(theirs > 0.5)
    if common > max(0.58, 0.5 + 2 / np.sqrt(len(theirs))):
        raise TlprsError(
            f"{name} may come from MungeSumstats, whose effect allele is A2: it has that program's "
            f"header, no frequency that could tell, and A1 is the common allele of {common:.0%} of "
            "its variants. Add --column effect_allele=A1 or --column effect_allele=A2."
        )


def contradict_strand(own: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether many A/T and C/G SNPs have the other allele's frequency.

    Tools that put a file on one strand often leave these SNPs as they were.
    """
    telling = (np.abs(own - 0.5) > 0.25) & (np.abs(theirs - 0.5) > 0.25)
    opposed = (telling & ((own > 0.5) != (theirs > 0.5))).sum()
    return bool(opposed >= 3 and opposed > 0.1 * telling.sum())


def find_outliers(own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Differences that are large, and far beyond what sampling and ancestry give the others."""
    # On this scale, sampling and drift move rare and common alleles alike.
    distance = np.abs(np.arcsin(np.sqrt(own)) - np.arcsin(np.sqrt(theirs)))
    return (np.abs(own - theirs) > 0.2) & (distance > 6 * 1.48 * np.median(distance))


def estimate_fst(own: np.ndarray, theirs: np.ndarray, panel_size: float, n: float) -> float:
    """Hudson's Fst as a ratio of sums, less the sampling error of panel and study."""
    sampling = theirs * (1 - theirs) / (2 * panel_size - 1) + own * (1 - own) / (2 * n - 1)
    between = (own * (1 - theirs) + theirs * (1 - own)).sum()
    return max(0.0, float((np.square(own - theirs) - sampling).sum() / between)) if between else 0.0
