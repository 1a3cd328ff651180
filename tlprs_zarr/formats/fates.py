"""What becomes of a row of statistics or weights, and of a panel variant."""

from enum import IntEnum

import numpy as np


class Fate(IntEnum):
    """Stores keep these numbers. A variant that several rows point at takes the lowest."""

    MATCHED = 0
    FREQUENCY_DIFFERS = 1
    BAD_SAMPLE_SIZE = 2
    LD_DISAGREES = 3
    CONFLICTING_ROWS = 4
    REPEATED_ROW = 5
    STRAND_AMBIGUOUS = 6
    SEVERAL_VARIANTS = 7
    OTHER_STRAND = 8
    UNUSABLE = 9
    SAME_ALLELES = 10
    INDEL_CODES = 11
    ALLELES_DIFFER = 12
    NOT_LIFTED = 13
    ABSENT = 14


# By the names that `count_fates` and reports use.
REASONS = {
    "matched": "matched",
    "frequency_differs": "frequency far from the panel's",
    "bad_sample_size": "sample size far from the others'",
    "ld_disagrees": "at odds with the panel's LD",
    "conflicting_rows": "given more than once, with different values",
    "repeated_row": "repeating another row",
    "strand_ambiguous": "A/T or C/G on an uncertain strand",
    "several_variants": "fitting more than one variant",
    "other_strand": "fitting only on the other strand",
    "unusable": "no usable value, allele or sample size",
    "same_alleles": "both alleles the same",
    "indel_codes": "D/I codes in place of alleles",
    "alleles_differ": "different alleles",
    "not_lifted": "not placed by the chain file",
    "absent": "not found",
}


def count_fates(fate: np.ndarray) -> dict[str, int]:
    """How many have each fate that occurs, by the fate's name in lower case."""
    # Most rows of a large file are absent, and bincount would widen them all to 64 bits.
    counts = np.bincount(fate[fate != np.uint8(Fate.ABSENT)], minlength=len(Fate))
    counts[Fate.ABSENT] = len(fate) - counts.sum()
    return name_counts(counts)


def name_counts(counts: np.ndarray) -> dict[str, int]:
    """The same, from a count for each fate."""
    return {kind.name.lower(): int(counts[kind]) for kind in Fate if counts[kind]}
