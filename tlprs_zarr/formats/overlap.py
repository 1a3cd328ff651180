"""How much of a file was matched, and the likely cause when it is little."""

from typing import Any

import numpy as np

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.fates import REASONS, Fate, count_fates, name_counts
from tlprs_zarr.formats.matching import Match
from tlprs_zarr.kernels.matching import tally

MIN_OVERLAP = 0.75
# An array and HapMap3 share about a quarter of their variants, which is still worth fitting.
_LEAST_STATISTICS_OVERLAP = 0.1

_ADVICE = {
    "strand_ambiguous": "Put the whole file on the forward strand.",
    "other_strand": "Put the whole file on the forward strand.",
    "conflicting_rows": "Keep one row for each variant, of one trait and test.",
    "several_variants": "Give the other allele and the variant's ID as well.",
    "not_lifted": "Check that the chain file leads from the file's build to the other.",
}


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def describe(match: Match, weight: np.ndarray | None = None) -> dict[str, Any]:
    """The match as JSON: by rows, by share of absolute weight, by reason and per chromosome.

    `weight` has one score's weight for each row. Rows where it is zero are not part of that
    score. A repeat of another row is neither matched nor lost in the shares.
    """
    if weight is not None:
        return describe_scores(match, np.asarray(weight, np.float64)[:, None])[0]
    by_fate, by_chrom = _tallies(match, np.broadcast_to(1.0, (len(match.fate), 1)))
    counts = by_fate[:, :, 0, 0]
    return _report(match, counts.sum(axis=1), by_chrom[:, :, 0, 0], counts[:, 1].sum(), None)


def describe_scores(match: Match, weights: np.ndarray) -> list[dict[str, Any]]:
    """`describe` for each column of float64 weights."""
    by_fate, by_chrom = _tallies(match, np.ascontiguousarray(weights))
    # A row that could not be read may have had a weight in any score.
    unusable = np.flatnonzero(match.fate == np.uint8(Fate.UNUSABLE))
    size, reports = len(by_chrom), []
    for score in range(weights.shape[1]):
        fates, rows = by_fate[:, :, 0, score].sum(axis=1), by_chrom[:, :, 0, score].copy()
        added = unusable[weights[unusable, score] == 0] if fates.any() else slice(None)
        fates += np.bincount(match.fate[added], minlength=len(Fate))
        places = 2 * match.chrom[added].astype(np.int64) + (match.fate[added] == Fate.MATCHED)
        rows += np.bincount(places, minlength=2 * size).reshape(size, 2)
        swapped = by_fate[:, 1, 0, score].sum()
        reports.append(_report(match, fates, rows, swapped, by_chrom[:, :, 1, score]))
    return reports


def _tallies(match: Match, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By fate and whether swapped; by chromosome and whether matched."""
    is_matched, repeats = (match.fate == np.uint8(one) for one in (Fate.MATCHED, Fate.REPEATED_ROW))
    return (
        tally(match.fate, len(Fate), match.swapped, weights, repeats),
        tally(match.chrom, len(match.panel.chromosomes), is_matched, weights, repeats),
    )


def _report(
    match: Match, fates: np.ndarray, rows: np.ndarray, swapped: float, amounts: np.ndarray | None
) -> dict[str, Any]:
    """`rows` and `amounts` of weight are by chromosome and whether matched."""
    panel, total, matched = match.panel, int(fates.sum()), int(fates[Fate.MATCHED])
    report = {
        "name": match.name,
        "rows": total,
        "matched": matched,
        "share": _share(matched, total - fates[Fate.REPEATED_ROW]),
        "panel_variants": panel.variants.height,
        "key": match.key,
        "strand": match.strand,
        "swapped": int(swapped),
        "frequency_agreement": match.frequency_agreement,
        "fates": name_counts(fates),
    }
    if amounts is not None:
        lost, found = amounts.sum(axis=0)
        report["weight_share"] = _share(found, lost + found) if lost + found else report["share"]
    chromosomes: dict[str, dict[str, float]] = {}
    counts, sizes = rows.astype(int).tolist(), panel.chromosome_sizes
    for code in [*range(1, len(counts)), 0]:
        if any(counts[code]) or (amounts is None and sizes[code]):
            facts = {"rows": sum(counts[code]), "matched": counts[code][1]}
            facts["panel_variants"] = int(sizes[code])
            if amounts is not None:
                lost, found = amounts[code].tolist()
                facts["weight_share"] = _share(found, lost + found)
            chromosomes[panel.chromosomes[code]] = facts
    return report | {"chromosomes": chromosomes}


def summarise(report: dict[str, Any]) -> str:
    """A report of `describe` in one line, for the log."""
    text = f"{report['name']}: matched {report['matched']:,} of {report['rows']:,} rows"
    if "weight_share" in report:
        text += f" ({report['weight_share']:.1%} of the weight)"
    text += f" by {report['key'].replace('id', 'ID')}"
    text += {"flipped": ", on the other strand", "mixed": ", with mixed strands"}.get(
        report["strand"], ""
    )
    lost = [
        f"{count:,} {REASONS[fate]}" for fate, count in report["fates"].items() if fate != "matched"
    ]
    return f"{text}. Left out: {'; '.join(lost)}." if lost else f"{text}."


def _id_style(ids: list[str]) -> str:
    if not ids:
        return "no IDs"
    are_rsids = 2 * sum(name.startswith("rs") for name in ids) > len(ids)
    return "rsIDs" if are_rsids else f"IDs like {ids[0][:40]!r}"


def _build_cause(match: Match) -> str:
    """What to say when positions fail on the chromosomes that both sides have."""
    if match.clues.is_same_build or not match.clues.has_positions:
        return ""
    lift = "Give --chain with a chain file from its build to the other, or use rsIDs in both."
    if match.build is None or match.panel.build is None:
        return f"Few positions agree, so the genome builds probably differ. {lift}"
    if match.build != match.panel.build and match.key == "id":
        return f"It is on {match.build} and {match.panel.name} is on {match.panel.build}. {lift}"
    return ""


def _missing_chromosomes(report: dict[str, Any], lacking: str, having: str) -> dict[str, int]:
    """The chromosomes that only one side has, with its count for each."""
    named = {name: facts for name, facts in report["chromosomes"].items() if name != "unknown"}
    return {
        name: facts[having] for name, facts in named.items() if facts[having] and not facts[lacking]
    }


def _likely_cause(match: Match, report: dict[str, Any], *, of_panel: bool = False) -> str:
    """Why few rows (or few of the panel's variants) were matched, and what to do about it."""
    panel, matched = match.panel, report["matched"]
    fates = count_fates(match.variant_fate) if of_panel else report["fates"]
    lost = {name: count for name, count in fates.items() if name not in ("matched", "repeated_row")}
    commonest = max(lost, key=lost.__getitem__, default="absent")
    sides = ("rows", "panel_variants") if of_panel else ("panel_variants", "rows")
    missing = _missing_chromosomes(report, *sides)
    elsewhere = sum(lost.values()) - sum(missing.values())
    are_misplaced = elsewhere > (matched / 3 if match.key == "id" else 9 * matched)
    build = _build_cause(match) if are_misplaced and commonest == "absent" else ""
    if sum(missing.values()) > elsewhere:
        return (
            f"{match.name if of_panel else panel.name} has no variants on chromosome "
            f"{', '.join(missing)}. Give the files of every chromosome. {build}"
        ).strip()
    if build:
        return build
    if commonest != "absent":
        advice = _ADVICE.get(commonest, "Check the columns taken, with tlprs inspect.")
        return f"The commonest reason is: {REASONS[commonest]}. {advice}"
    own = _id_style(match.clues.example_ids)
    theirs = _id_style(panel.variants["id"].head(1000).drop_nulls().to_list())
    if not match.clues.has_positions and own != theirs:
        return (
            f"It has no positions, and the ID styles differ: it has {own} and {panel.name} has "
            f"{theirs}. Give a file with positions, such as a harmonised one."
        )
    return "The two hold different variants. Use imputed genotypes of every chromosome."


def _require_any(match: Match, report: dict[str, Any], cause: str) -> None:
    if not report["matched"]:
        raise TlprsError(
            f"{match.name}: no overlap: none of its {report['rows']:,} rows matches "
            f"{match.panel.name}. {cause}"
        )


def require_overlap(match: Match, report: dict[str, Any], minimum: float = MIN_OVERLAP) -> None:
    """Stop unless `minimum` of a score's rows, and of its weight, are matched.

    `report` comes from `describe`. No match at all is refused whatever the minimum.
    """
    if report["matched"] and min(report["share"], report.get("weight_share", 1)) >= minimum:
        return
    cause = _likely_cause(match, report)
    _require_any(match, report, cause)
    weight = f" and {report['weight_share']:.1%} of the weight" if "weight_share" in report else ""
    raise TlprsError(
        f"{match.name}: low overlap: {report['matched']:,} of {report['rows']:,} rows match "
        f"{match.panel.name}, which is {report['share']:.1%} of the rows{weight}; "
        f"{minimum:.0%} is required (--min-overlap). {cause}"
    )


def check_statistics_overlap(match: Match, report: dict[str, Any]) -> list[str]:
    """Stop if statistics and panel have next to nothing in common; otherwise return warnings.

    Either may be far larger than the other, so the share is that of the smaller.
    """
    panel_share = report["matched"] / report["panel_variants"]
    share = max(report["share"], panel_share)
    if share >= MIN_OVERLAP:
        missing = list(filter(str.isdigit, _missing_chromosomes(report, "rows", "panel_variants")))
        text = f"{match.name} has no statistics on chromosome {', '.join(missing)} of the panel."
        return [text] if missing else []
    cause = _likely_cause(match, report, of_panel=report["panel_variants"] < report["rows"])
    _require_any(match, report, cause)
    text = (
        f"{match.name}: low overlap: {report['share']:.1%} of its rows and {panel_share:.1%} of "
        f"the variants of {match.panel.name} are matched. {cause}"
    )
    if share < _LEAST_STATISTICS_OVERLAP:
        raise TlprsError(text)
    return [text]
