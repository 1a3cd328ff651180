"""The formats of weight files, and the choice of columns from a header."""

import re
from collections.abc import Mapping

import polars as pl

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats import statistics_layouts
from tlprs_zarr.formats.layouts import VARIANT_NAMES, Layout, Names, Roles, every_name
from tlprs_zarr.formats.table_head import simplified
from tlprs_zarr.formats.tables import LINE, Table, without_marks
from tlprs_zarr.formats.variant_columns import content_codes

OPTION = "--weights-column"
DOSAGES = ("dosage_0_weight", "dosage_1_weight", "dosage_2_weight")
FLAGS = ("is_dominant", "is_recessive", "is_haplotype", "is_diplotype", "is_interaction")

NAMES: Names = {
    **VARIANT_NAMES,
    "second_id": "",
    "inferred_allele": "",
    "weight": (
        "effect_weight a1_effect ldpred_beta ldpred_inf_beta best_beta posterior_beta weight "
        "weights beta effect effect_size log_or b"
    ),
    "odds_ratio": "or odds_ratio hr hazard_ratio",
    "effect_type": "effect_type",
    **{role: role for role in (*DOSAGES, *FLAGS)},
}
_HARMONISED = {
    "id": "hm_rsid rsid",
    "second_id": "rsid",
    "chrom": "hm_chr",
    "position": "hm_pos",
    "inferred_allele": "hm_inferOtherAllele",
}
_CATALOG = "effectallele effectweight|dosage1weight"
LAYOUTS = (
    Layout("PGS Catalog, harmonised", f"{_CATALOG} hmpos", _HARMONISED),
    Layout("PGS Catalog", _CATALOG),
    Layout("GCTB (SBayesR)", "name a1effect", {"id": "name", "effect_allele": "a1"}),
    Layout("SBayesRC", "snp a1 beta pip betalast", {"weight": "beta"}),
    Layout("PTL-PRS", "snp a1 bestbeta"),
    Layout("LDpred", "nt1 ldpred(inf)?beta"),
    Layout("LDpred2", "a0 a1"),
    # Its Weight is a sample size.
    Layout(
        "METAL", "allele1 allele2 stderr|zscore", {"effect_allele": "allele1", "weight": "effect"}
    ),
)
KNOWN = every_name(NAMES, LAYOUTS)

# Files with no header, known by the `content_codes` of their columns.
_HEADERLESS = {
    "[cf][t-][cnf]aa[cnf]": ("PRS-CS", "chrom id position effect_allele other_allele weight"),
    "t[cf]a[cnf]": ("PTL-PRS", "id chrom effect_allele weight"),
    "ta[cnf]": ("TL-PRS or plink --score", "id effect_allele weight"),
    "taa[cnf]": ("table of weights", "id effect_allele other_allele weight"),
}

# Numbers that weight files carry beside their weights.
_NOT_WEIGHTS = re.compile(
    r"|(.+ )?(se|sd|stderr|pval|pvalue|freqs?|frq|frequency)"
    r"|(allelefrequency|freq|frq|maf|af|hm) .*"
    r"|maf|num id.*|pip|postp.*|var beta|betalast|lastsampleeff|base beta|raw beta|lpval|genpos|cm"
    r"|genetic dist|index|row( nr| number| id)?|unnamed \d+|x|centre|mean|ld|ld ?score|group id"
    r"|block|start|end|nchrobs|(pos|bp|position) (hg|b|grch)\d+"
)
_WEIGHT_LIKE = re.compile(r"(score|prs|pgs|ldpred|lassosum).*|.*(beta|weight).*")
# Programs whose output has one weight, whatever else is beside it.
_FINAL_WEIGHTS = ("effectweight", "a1effect", "ldpredbeta", "ldpredinfbeta", "bestbeta")


def choose_columns(
    table: Table, chosen: Mapping[str, str] | None
) -> tuple[str, Roles, dict[str, str], list[str]]:
    """A table's format, its columns by role, and those that hold a score each."""
    layout = layout_of(table) if table.has_header else _headerless(table, is_mapped=bool(chosen))
    roles = Roles(table, {**NAMES, **layout.names}, chosen, OPTION)
    found = roles.variant_columns()
    for role in ("second_id", "inferred_allele", "effect_type", *DOSAGES, *FLAGS):
        if (column := roles.column(role)) and column not in found.values():
            found[role] = column
    if roles.chosen.get("odds_ratio"):
        scores = []
    elif roles.chosen.get("weight") or not table.has_header or "weight" in layout.names:
        scores = roles.candidates("weight")[:1]
    else:
        scores = _score_columns(roles, found)
    if not scores and not {*DOSAGES} <= {*found}:
        if not (ratio := roles.column("odds_ratio")):
            raise TlprsError(
                f"{table.name} has no column of weights. {table.listing()} "
                f"Name it with {roles.option('weight')}."
            )
        found["odds_ratio"] = ratio
    return layout.name, roles, found, scores


def layout_of(table: Table) -> Layout:
    """The format of a table with a header. A GWAS that serves as weights keeps its alleles."""
    if layout := next((one for one in LAYOUTS if one.fits(table)), None):
        return layout
    layout = statistics_layouts.layout_of(table)
    renamed = {"weight" if role == "beta" else role: text for role, text in layout.names.items()}
    names = {role: text for role, text in renamed.items() if role in NAMES}
    return Layout(layout.name if names else "table of weights", "", names)


def _headerless(table: Table, is_mapped: bool) -> Layout:
    codes = content_codes(table).rstrip("-")
    for pattern, (name, roles) in _HEADERLESS.items():
        if re.fullmatch(pattern, codes):
            return Layout(name, "", dict(zip(roles.split(), table.header, strict=False)))
    if is_mapped:
        return Layout("table of weights", "")
    raise TlprsError(
        f"{table.name} has no header, and its {len(codes)} columns are not those of PRS-CS, "
        "TL-PRS or PTL-PRS. Add a header, such as SNP A1 A2 BETA, or name columns by number, as in "
        f"{OPTION} id=1 {OPTION} effect_allele=2 {OPTION} weight=3."
    )


def _score_columns(roles: Roles, found: Mapping[str, str]) -> list[str]:
    table, weight = roles.table, roles.column("weight")
    if weight and simplified(weight) in _FINAL_WEIGHTS:
        return [weight]
    if DOSAGES[0] in found:
        return []
    known = KNOWN | statistics_layouts.KNOWN
    codes = {
        name: code
        for name, code in zip(table.header, content_codes(table), strict=True)
        if name not in found.values()
        and (simplified(name) not in known or simplified(name) == "beta1")
        and not _NOT_WEIGHTS.fullmatch(_words(name))
    }
    empty = [name for name, code in codes.items() if code == "-" and table.header.count(name) == 1]
    late = [name for name in empty if _WEIGHT_LIKE.fullmatch(simplified(name))]
    if empty != late and not (weight or roles.column("odds_ratio")):
        late += _numbers_further_down(table, [name for name in empty if name not in late])
    others = [name for name, code in codes.items() if code in "cnf" or name in late]
    alike = [name for name in others if _WEIGHT_LIKE.fullmatch(simplified(name))]
    if not weight:
        return alike if roles.column("odds_ratio") else others
    # Beside other weights, a beta with a standard error is the GWAS effect that they came from.
    if alike and table.find("beta_se", "se", "standard_error", "p", "p_value", "pval"):
        return alike
    return [name for name in table.header if name == weight or name in alike]


def _numbers_further_down(table: Table, names: list[str]) -> list[str]:
    """Those of some columns that begin empty and then hold numbers, as a sparse score's does."""
    are_numbers: dict[str, bool] = {}
    for rows in table.batches(dict.fromkeys(names, pl.String), optional=table.header):
        for column in rows.drop(LINE).select(without_marks(pl.all())):
            if column.count():
                numbers = column.cast(pl.Float64, strict=False).count()
                are_numbers.setdefault(column.name, 2 * numbers > column.count())
        if len(are_numbers) == len(names):
            break
    return [name for name in names if are_numbers.get(name)]


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.lower()))
