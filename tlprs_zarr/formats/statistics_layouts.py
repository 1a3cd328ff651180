"""The formats of summary statistics, and the choice of columns from a header."""

import re
from collections.abc import Mapping

from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.layouts import VARIANT_NAMES, Layout, Names, Roles, every_name
from tlprs_zarr.formats.table_head import simplified
from tlprs_zarr.formats.tables import Table
from tlprs_zarr.formats.variant_columns import content_codes

# What belongs to one analysis. A file with several gives these names a prefix or a suffix.
_RESULT_NAMES: Names = {
    "beta": (
        "beta b effect effect_size eff_size alt_effsize estimate est log_or ln_or log_odds "
        "log_odds_ratio log_hr beta_a1 a1_beta effect_a1 beta1 effect1 std_beta"
    ),
    "odds_ratio": "odds_ratio or or_a1 a1_or hazard_ratio hr",
    "se": (
        "standard_error se stderr std_error sebeta beta_se log_or_se se_log_or stderr_log_or "
        "log_odds_se se_b est_se"
    ),
    "z": "z z_score z_stat z_value z_statistic t_or_z_stat gc_zscore",
    "t": "t_stat t_value t",
    "chisq": "chisq chi2",
    "p": "p_value p pval pvalues p_wald p_lrt p_score p_dgc p_gc gc_pvalue p_bolt_lmm",
    "neg_log10_p": (
        "neg_log_10_p_value neg_log10_p neglog10_pval log10p log10_pval log10_p_value mlogp "
        "mlog10p minus_log10_p minus_log10_pval pvalue_neg_log10 lp logp"
    ),
    "ci_lower": "ci_lower l95 lower_ci ci_low or_95_cilow or_95l or_lower l95ci lci lower95",
    "ci_upper": "ci_upper u95 upper_ci ci_up ci_high or_95_ciup or_95u or_upper u95ci uci upper95",
    "correlation": "cor corr correlation",
    "sign": "sign effect_sign beta_sign direction effect_direction dir",
}
_SIZE_NAMES: Names = {
    "n": (
        "n sample_size n_total total_n total_sample_size n_samples obs_ct nmiss n_obs "
        "n_complete_samples n_analyzed all_meta_sample_n all_total num_samples n_sample "
        "n_informative n_total_sum n_tot"
    ),
    "n_effective": "n_eff n_effective effective_n effective_sample_size",
    "half_n_effective": "neff_half neffdiv2",
    "cases": (
        "n_cases n_case ncas nca num_cases cases cases_total case_n all_inv_var_meta_cases n_event"
    ),
    "controls": (
        "n_controls n_control n_ctrl n_ctrls ncon nco num_controls controls controls_total "
        "control_n all_inv_var_meta_controls n_censor"
    ),
    "info": "info imputation_info info_score imp_info impinfo rsq mach_r2 imputation_quality",
}
NAMES: Names = {**VARIANT_NAMES, **_RESULT_NAMES, **_SIZE_NAMES, "test": "test", "remark": ""}
EFFECTS = ("beta", "odds_ratio", "z", "t", "correlation", "sign")

_META = {
    "beta": "all_inv_var_meta_beta",
    "se": "all_inv_var_meta_sebeta",
    "p": "all_inv_var_meta_p",
    "neg_log10_p": "all_inv_var_meta_mlogp",
}
_HARMONISED = {
    "id": "hm_rsid hm_variant_id",
    "chrom": "hm_chrom",
    "position": "hm_pos",
    "z": "",  # It would belong to the authors' effect allele, as would the plain effect columns.
    "t": "",
    "frequency": "hm_effect_allele_frequency",
    **{
        role: f"hm_{role}"
        for role in ("effect_allele", "other_allele", "beta", "odds_ratio", "ci_lower", "ci_upper")
    },
}
_HTP = {"test": "model", "ci_lower": "lci_effect", "ci_upper": "uci_effect"}
_MUNGED = "lp|imputation(snp|a1|a2|beta|se|zscore.*)|flipped|convert(ns|multirs)"

# The first that fits is taken.
LAYOUTS = (
    Layout(
        "GWAS-VCF",
        "chrom pos ref alt es|ez format",
        {"beta": "es", "z": "ez", "n": "ss ns", "n_effective": "ne", "cases": "nc", "info": "si"},
    ),
    Layout("GWAS Catalog, older harmonised", "hmeffectallele", _HARMONISED, "GRCh38"),
    Layout("GWAS-SSF", "basepairlocation effectallele hmcode", build="GRCh38"),
    Layout("GWAS-SSF", "basepairlocation effectallele"),
    Layout(
        "SAIGE",
        "allele1 allele2 a[cf]allele2.*|tstat|pvaluena|isspa.*",
        {"effect_allele": "allele2"},
    ),
    Layout("REGENIE", "genpos allele0 allele1 log10p.*", {"remark": "extra"}),
    # With --htp, Effect is a ratio for a binary trait; a quantitative one has only 'cases'.
    Layout(
        "REGENIE", "lcieffect", {**_HTP, "beta": "", "odds_ratio": "effect"}, filled="num_controls"
    ),
    Layout("REGENIE", "lcieffect", {**_HTP, "n": "num_cases", "cases": "", "controls": ""}),
    Layout("GEMMA", "ps allele1 allele0 nmiss?", {"n": "n_obs"}),  # n_miss counts missing calls.
    Layout(
        "BOLT-LMM",
        "allele0 allele1 pboltlmm.*|plinreg",
        {"p": "p_bolt_lmm p_bolt_lmm_inf p_linreg"},
    ),
    Layout("PLINK 2", "a1 obsct", {"effect_allele": "a1"}),
    Layout("PLINK 1.9", "a1 nmiss stat", {"z": "stat"}),
    Layout("PLINK 1.9", "a1 fa fu", {"frequency": "f_u"}),
    Layout("PLINK 1.9", "a1 n pr q i", {"n": ""}),  # In --meta-analysis, N counts studies.
    Layout("MTAG", "mtagbeta", {"beta": "mtag_beta", "se": "mtag_se", "p": "mtag_pval", "z": ""}),
    Layout(
        "METAL",
        "allele1 allele2 effect|freq1|stderr|zscore|markername",
        {"effect_allele": "allele1", "n": f"{_SIZE_NAMES['n']} weight"},
    ),
    # Some releases of the PGC have half the effective size under the name Neff.
    Layout("daner", r"a1 frqa\d+ frqu\d+", {"n_effective": ""}),
    Layout("PGC", "fcas fcon ncas ncon", {"n_effective": ""}),
    # Joined from several releases: the user must choose.
    Layout("COVID-19 HGI", "ref alt .+allinvvarmeta.+"),
    Layout("COVID-19 HGI", "allinvvarmetabeta allinvvarmetacases|allmetasamplen|allmetaaf", _META),
    Layout("FinnGen meta-analysis", "allinvvarmetabeta", _META),
    Layout("FinnGen", "ref alt sebeta afalt|mlogp|maf"),
    Layout("Pan-UKB", "ref alt lowconfidence.+|neglog10pval.+", {"remark": "low_confidence"}),
    Layout("Biobank Japan", "ref alt frq rsq"),
    Layout(
        "Neale lab UK Biobank",
        "variant ytx",
        {"effect_allele": "alt", "frequency": "", "remark": "low_confidence_variant"},
    ),
    Layout(
        "SNPTEST",
        "allelea alleleb frequentistadd.*",
        {
            "effect_allele": "alleleb",
            "beta": "frequentist_add_beta_1",
            "se": "frequentist_add_se_1",
            "p": "frequentist_add_pvalue",
        },
    ),
    Layout("GWAMA", "rsnumber referenceallele otherallele"),
    # MungeSumstats calls the effect allele A2, unless it writes for LDSC, with Z. It shows in
    # columns kept from GWAS-VCF, or in its own records; lesser signs leave it to the user.
    Layout(
        "MungeSumstats", f"^snp,chr,bp,a1,a2,(?!(.*,)?z(,|$)) {_MUNGED}", {"effect_allele": "a2"}
    ),
    Layout("MungeSumstats", f"a1 a2 {_MUNGED}", {"effect_allele": "effect_allele ea"}),
    Layout("GCTA fastGWA", "a1 a2 af1"),
    Layout("GCTA", "snp refa freq b se", {"effect_allele": "refa"}),
    Layout("GCTA", "snp a1 a2 freq b se"),
    Layout("LDAK", "predictor direction stat", {"chisq": "stat"}),
    Layout("LDSC", "snp a1 a2 z n"),
    Layout("PRS-CS", "^snp,a1,a2,(beta|or),(p|se)$"),
    Layout("TL-PRS or PTL-PRS", "^snp,(chr,)?a1,(beta,p,n|beta,n,p|cor,n|n,cor)$"),
    Layout("table of statistics", ""),
)
KNOWN = every_name(NAMES, LAYOUTS)
_PLAIN_NAMES = every_name(NAMES, ())

_EFFECT_WORD = re.compile(
    r"(?i)(|.*[\W_])(beta|effect|or|odds_ratio|hr|z|zscore)(|[\W_].*)", re.DOTALL
)


def layout_of(table: Table) -> Layout:
    return next(layout for layout in LAYOUTS if layout.fits(table))


def choose_columns(
    table: Table, chosen: Mapping[str, str] | None
) -> tuple[Layout, Roles, dict[str, str]]:
    """A table's format, and the column for each role that it has."""
    layout = layout_of(table)
    names = {**NAMES, **layout.names}
    if layout.name == "daner":
        names["frequency"] = f"frq_u_{daner_sizes(table)[1]}"
    roles = Roles(table, names, chosen)
    roles = Roles(table, _of_one_analysis(roles, names), chosen)
    columns = roles.variant_columns()
    for role in (*_RESULT_NAMES, *_SIZE_NAMES, "test", "remark"):
        if (column := roles.column(role)) and column not in columns.values():
            columns[role] = column
    if "info" in columns and content_codes(table)[table.header.index(columns["info"])] == "t":
        del columns["info"]  # As in a VCF.
    if "sign" in {*columns} - {*roles.chosen} and (
        len({*EFFECTS} & {*columns}) > 1 or roles.share(columns["sign"], "^[-+?0]{2,}$")
    ):
        del columns["sign"]  # It lists the directions in a meta-analysis's studies.
    if "se" in columns and {"beta", "odds_ratio"} & {*columns} and "t" not in roles.chosen:
        columns.pop("t", None)  # SAIGE's Tstat and fastGWA's T are scores, not ratios.
    if named := [role for role in EFFECTS if roles.chosen.get(role)]:
        columns = {r: c for r, c in columns.items() if r in named or r not in EFFECTS}
    return layout, roles, columns


def daner_sizes(table: Table) -> list[int]:
    """The cases and controls that a daner file has in the names of its frequency columns."""
    header = ",".join(map(simplified, table.header))
    return [int(re.findall(rf"frq{group}(\d+)", header)[0]) for group in "au"]


def analyses_in(table: Table) -> dict[str, tuple[str, str, str]]:
    """Effect columns with a prefix or suffix and their own test: column -> (role, both affixes)."""
    found = {}
    tests = " ".join(_RESULT_NAMES[role] for role in ("se", "p", "neg_log10_p")).split()
    for column in table.header:
        parts = _EFFECT_WORD.fullmatch(column)
        if parts and simplified(column) not in _PLAIN_NAMES:
            before, word, after = parts.groups()
            role = next(r for r in EFFECTS if simplified(word) in map(simplified, NAMES[r].split()))
            if table.find(*(before + name + after for name in tests)):
                found[column] = (role, before, after)
    return found


def _of_one_analysis(roles: Roles, names: Names) -> Names:
    """The names of the columns that belong to the analysis meant, such as beta_EAS and se_EAS."""
    table, analyses = roles.table, analyses_in(roles.table)
    named = [column for role in EFFECTS if (column := roles.chosen.get(role))]
    usual = [table.find(name) for role in EFFECTS[:-1] for name in names[role].split()]
    if not analyses or (any(usual) if not named else named[0] in usual or named[0] not in analyses):
        return names
    is_several = len({found[1:] for found in analyses.values()}) > 1
    if is_several and not named:
        options = [roles.option(role, column) for column, (role, *_) in analyses.items()]
        raise TlprsError(
            f"{table.name} holds several analyses. Choose one by adding one of these: "
            f"{', '.join(options[:20])}."
        )
    _, before, after = analyses[named[0]] if named else next(iter(analyses.values()))
    own = {}
    for role, text in names.items():
        if role == "frequency":
            text += " af_alt af_controls"
        affixed = " ".join(simplified(before + name + after) for name in text.split())
        is_shared = role not in _RESULT_NAMES and not (role in ("cases", "controls") and is_several)
        own[role] = f"{affixed} {names[role]}" if is_shared else affixed
    return own
