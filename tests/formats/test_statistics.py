import math
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import special

from tests.tables import about, write_table
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.statistics import open_statistics


def effective(cases, controls):
    return 4 / (1 / cases + 1 / controls)


def read(source, **options):
    return pl.concat(open_statistics(source, **options).batches())


@pytest.fixture
def file(tmp_path):
    return lambda text, name="gwas.tsv": write_table(tmp_path / name, text)


# The first usable row: ID, effect allele, other allele, z, n.
REAL = {
    "gwas_ssf_spec_example.tsv": (None, "A", "G", -2.0606, None),
    "gwas_ssf_harmonised_GCST90293086.h.tsv.gz": ("rs3128126", "G", "A", 3.4112, 16378),
    "gwas_catalog_old_harmonised_GCST006090.h.tsv": ("rs4320883", "A", "G", -1.3366, None),
    "giant_height_eas.txt": ("rs7287144", "A", "G", -1.1446, 78707),
    "saige_v1_binary.txt": ("rs4", "C", "A", -0.0840, effective(98, 902)),
    "saige_v0_binary.txt": ("rs4", "C", "A", -0.0483, effective(98, 902)),
    "regenie_firth.regenie": ("1", "1", "2", 0.3372, 494),
    "bolt_lmm_linreg.stats": ("mog_0", "D", "d", 0.9495, None),
    "plink1.assoc.logistic": ("rs35978825", "T", None, 0.5075, 4558),
    "plink1_made.assoc": ("rs7287144", "G", "A", -0.4474, None),
    "plink2_afr.glm.linear": ("rs5748622", "G", "T", -0.2253, 20000),
    "plink2_firth.glm.logistic.hybrid": ("1:13273:G:C", "C", "G", -1.0237, 503),
    "plink2_made_covariate_rows.glm.linear": ("rs7287144", "G", "A", -2.0985, 688),
    "metal_stderr.tbl": ("rs2780747", "A", "G", 0.5076, None),
    "fastgwa_ukb_height.fastGWA": ("rs131538", "A", "G", -0.8064, 450331),
    "cojo_order_other_names.txt": ("rs147440513", "G", "A", 0.1654, 6601),
    "finngen_r9.tsv": ("rs2691328", "A", "G", -0.2128, None),
    "finngen_ukb_mvp_meta.tsv": ("rs561109771", "G", "T", 0.0782, None),
    "pgc_daner.txt": ("rs190793833", "A", "G", -0.0811, effective(5621, 13589)),
    "ldsc.sumstats": ("rs11250701", "A", "G", 0.7038, 6702),
    "ldsc_merged_alleles.sumstats": ("rs7911665", "T", "G", 1.2424, 6702),
    "prscs_input_beta_p.txt": ("rs9605903", "T", "C", -1.4044, None),
    "prscs_input_beta_se.txt": ("rs9605903", "T", "C", -1.4044, None),
    "ptlprs_target.summaries": ("rs9605155", "T", None, 0.2820, 300),
    "mungesumstats_a2_is_effect.tsv": ("rs76805690", "A", "C", 2.2229, 74046),
}


def first_row(rows):
    return rows.drop_nulls("z").select("id", "effect_allele", "other_allele", "z", "n").row(0)


@pytest.mark.parametrize("name", REAL)
def test_real_files(formats, name):
    assert first_row(read(formats / "sumstats" / name)) == about(REAL[name], abs=6e-5)


def test_joined_analyses_ask_and_the_printed_option_answers(formats):
    path = formats / "sumstats/covid_hgi_r6_b2_c2.tsv"
    with pytest.raises(TlprsError, match="--column beta=B2_beta, --column beta=C2_beta"):
        open_statistics(path)
    for column, z, n in [
        ("B2_beta", 4.8580, effective(18771, 2652943)),
        ("C2_beta", 5.4479, effective(99305, 1954481)),
        ("all_inv_var_meta_beta", 7.0080, None),
    ]:
        found = first_row(read(path, columns={"beta": column}))
        assert found[1:] == about(("T", "C", z, n), abs=6e-5)


def test_traps_beyond_the_first_row(formats):
    harmonised = read(formats / "sumstats/gwas_catalog_old_harmonised_GCST006090.h.tsv")
    row = harmonised.filter(id="rs1995852").row(0, named=True)
    assert (row["effect_allele"], row["z"] > 0, harmonised["z"][1]) == ("A", True, None)
    plink = read(formats / "sumstats/plink2_made_covariate_rows.glm.linear")
    assert plink["id"].n_unique() == plink.height == 50
    assert (plink["effect_allele"] != plink["other_allele"]).all()


P = "0.04550026389635842"  # Of z = 2.
OR, LOW, HIGH = (math.exp(0.2 + side * 0.1959964) for side in (0, -1, 1))
VCF = """##fileformat=VCFv4.2
    ##contig=<ID=1,length=249250621,assembly=HG19/GRCh37>
    ##SAMPLE=<ID=a,TotalVariants=2,TotalControls=3000,TotalCases=1000,StudyType=CaseControl>
    #CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a"""
HTP = "Name Ref Alt Model Effect LCI_Effect UCI_Effect Pval AAF Num_Cases Num_Controls Info"
# Each has z = 2 for G against A, and the frequency of G is 0.3 where there is one.
MADE = {
    "GWAS-VCF": (f"{VCF}\n1 5 rs1 A G . PASS . ES:SE:LP:AF:ID 0.2:0.1:1.3:0.3:rs1", 3000),
    "GWAS-VCF by row": (f"{VCF}\n1 5 rs1 A G . . . EZ:SS:NC 2:400:200", 400),
    "Pan-UKB": (
        "chr pos ref alt af_cases_EAS af_controls_EAS beta_EAS se_EAS neglog10_pval_EAS "
        "low_confidence_EAS\n1 5 A G 0.4 0.3 0.2 0.1 1.34 false",
        None,
    ),
    "Biobank Japan": (
        f"SNP CHR POS REF ALT Frq Rsq BETA SE P LOG10P N\nrs1 1 5 A G 0.3 0.9 0.2 0.1 {P} 1.3 900",
        900,
    ),
    "Biobank Japan meta-analysis": (
        "v CHR POS Allele1 Allele2 AF_Allele2_UKB BETA SE p.value Direction\n"
        f"1:5 1 5 A G 0.1 0.2 0.1 {P} ++",
        None,
    ),
    "COVID-19 HGI": (
        "#CHR POS REF ALT SNP X_beta X_sebeta all_meta_N all_inv_var_meta_beta "
        "all_inv_var_meta_sebeta all_inv_var_meta_cases all_inv_var_meta_controls all_meta_AF rsid"
        "\n1 5 A G 1:5:A:G 9 1 12 0.2 0.1 1000 3000 0.3 rs1",
        3000,
    ),
    "GBMI": (
        "#CHR POS REF ALT rsid all_meta_AF inv_var_meta_beta inv_var_meta_sebeta N_case N_ctrl\n"
        "1 5 A G rs1 0.3 0.2 0.1 1000 3000",
        3000,
    ),
    "Neale lab": (
        f"variant minor_allele n_complete_samples ytx beta se pval\n1:5:A:G A 900 1 0.2 0.1 {P}",
        900,
    ),
    "METAL by sample size": ("MarkerName Allele1 Allele2 Weight Zscore\nrs1 3 1 900 2", 900),
    "daner with Neff_half": (
        f"SNP A1 A2 FRQ_A_10 FRQ_U_20 OR SE Neff_half\nrs1 G A 0.4 0.3 {OR} 0.1 450",
        900,
    ),
    "BOLT-LMM": (
        "SNP CHR BP GENPOS ALLELE1 ALLELE0 A1FREQ BETA SE P_BOLT_LMM_INF\n"
        f"rs1 1 5 0.01 G A 0.3 0.2 0.1 {P}",
        None,
    ),
    "PLINK meta-analysis": (f"SNP A1 A2 N P P(R) OR Q I\nrs1 G A 3 {P} 0.5 1.2 0 0", None),
    "MTAG": ("SNP A1 A2 Z N mtag_beta mtag_se\nrs1 G A 1 900 0.2 0.1", 900),
    "hazard ratio": (f"rsid ea nea hazard_ratio standard_error\nrs1 G A {OR} 0.1", None),
    "limits of a ratio": (f"SNP A1 A2 OR L95 U95\nrs1 G A {OR} {LOW} {HIGH}", None),
    "limits of a beta": ("SNP A1 A2 beta ci_lower ci_upper\nrs1 G A 0.2 0.0040036 0.3959964", None),
    "empty beta": (f"rsid ea oa beta odds_ratio se p\nrs1 G A #NA {OR} 0.1 0.5", None),
    "no standard error": (f"rsid ea oa beta se p\nrs1 G A 7 NA {P}", None),
    "negative logarithm": (f"SNP A1 A2 BETA log(P)\nrs1 G A 1 {math.log10(float(P))}", None),
    "frequency of the other": ("SNP ea A2 A2_freq Z\nrs1 g a 0.7 2", None),
    "p with a sign": (f"SNP A1 A2 P Direction\nrs1 G A {P} +\nrs2 G A 0.1 -", None),
    "REGENIE --htp, binary": (
        f"{HTP}\nrs1 A G ADD-WGR-FIRTH {OR} {LOW} {HIGH} {P} 0.3 1000 3000 MAC=9",
        3000,
    ),
    "REGENIE --htp, quantitative": (
        f"{HTP}\nrs1 A G ADD-WGR-LR 0.2 0.0040036 0.3959964 NA 0.3 900 NA MAC=9",
        900,
    ),
    "GEMMA": ("chr rs ps n_miss allele1 allele0 af beta se\n1 rs1 5 12 G A 0.3 0.2 0.1", None),
    "fastGWA-GLMM": (f"SNP A1 A2 N AF1 T SE_T BETA SE P\nrs1 G A 900 0.3 31 9 0.2 NA {P}", 900),
    "PGC": (
        "ID A1 A2 FCAS FCON BETA SE NCAS NCON NEFF\nrs1 G A 0.4 0.3 0.2 0.1 1000 3000 1500",
        3000,
    ),
    "early Pan-UKB": (
        "chr pos ref alt af_EAS beta_EAS se_EAS pval_EAS\n1 5 A G 0.3 0.2 0.1 -3.09",
        None,
    ),
    "z without a sign": (
        f"SNP A1 A2 OR SE Z\nrs1 G A {OR} 0.1 1.9" + "\nrs2 G A 0.9 0.1 1" * 3,
        None,
    ),
    "one of REF and ALT": ("SNP REF ALT ea z INFO\nrs1 G A G 2 AC=4;DB", None),
    "correlation": (f"SNP A1 A2 cor N\nrs1 G A {2 / math.sqrt(902)} 900", 900),
}


@pytest.mark.parametrize("name", MADE)
def test_formats_with_no_real_example(tmp_path, name):
    text, n = MADE[name]
    path = tmp_path / "gwas"
    path.write_text("".join("\t".join(line.split()) + "\n" for line in text.splitlines()))
    rows = read(path)
    assert first_row(rows)[1:] == about(("G", "A", 2, n), rel=1e-5)
    assert rows["frequency"][0] in (None, pytest.approx(0.3))


def test_gwas_vcf_rows_may_differ_in_their_fields(file):
    rows = "1 5 rs1 A G . . . ES:SE 0.2:0.1 9:1\n1 6 . A T . . . LP:ES 400:-1 9:1\n"
    path = file(f"{VCF} b\n{rows}1 7 rs3 A C . . . ES:SE .:. 9:1")
    with pytest.raises(TlprsError, match="--column study=a, --column study=b"):
        open_statistics(path)
    opened = open_statistics(path, columns={"study": "a"})
    z = pl.concat(opened.batches())["z"].to_list()
    assert (opened.build, z[0], z[2]) == ("GRCh37", 2, None)
    assert special.log_ndtr(z[1]) + math.log(2) == pytest.approx(-400 * math.log(10))


def test_p_below_the_range_of_a_double(file):
    written = ["1e-5", "2.5E-310", "1e-400", "3.2e-5000"]
    rows = "\n".join(f"rs{at} A -1 {p}" for at, p in enumerate([*written, "0", "1", "NA"]))
    opened = open_statistics(file(f"SNP A1 beta p\n{rows}"))
    z = pl.concat(opened.batches())["z"].to_list()
    expected = [-5, math.log10(2.5) - 310, -400, math.log10(3.2) - 5000, -320]
    assert opened.z_from_p
    assert (special.log_ndtr(z[:5]) + math.log(2)) / math.log(10) == pytest.approx(expected)
    assert z[5:] == [0, None]


def test_failed_and_foreign_rows(file):
    rows = read(
        file("""CHROM GENPOS ID ALLELE0 ALLELE1 TEST BETA SE LOG10P EXTRA
        23 1 a A G ADD 1 1 0.5 NA
        1 2 b A G ADD 1 1 NA TEST_FAIL
        1 2 b A G ADD-INT_SNPxAGE 5 1 6 NA
        1 3 c A G ADD inf 1 0.5 NA""")
    )
    assert rows.select("chrom", "z").rows() == [("X", 1), ("1", None), ("1", None)]
    with pytest.raises(TlprsError, match="no ADD row"):
        read(file("#CHROM POS ID REF ALT A1 TEST OBS_CT BETA SE\n1 1 a A G G DOM 9 1 1"))


def test_rows_of_other_tests_are_counted_and_the_rarest_named(file, caplog):
    tests = ["ADD", "ADD.", "NA", *[f"PC{number}" for number in range(1, 6)] * 2]
    lines = [f"1 1 a A G G {test} 9 1 1" for test in tests]
    text = "\n".join(["#CHROM POS ID REF ALT A1 TEST OBS_CT BETA SE", *lines])
    assert read([file(text, "1.tsv"), file(text, "2.tsv")]).height == 2
    assert len(caplog.messages) == 1 and caplog.messages[0].endswith(
        "left out 24 rows of tests other than ADD: "
        "'ADD.' (2), 'NA' (2), 'PC1' (4), 'PC2' (4), 'PC3' (4) and others."
    )


def test_gwas_ssf_metadata_and_chromosome_25(file, tmp_path):
    path = file("chromosome base_pair_location effect_allele beta standard_error\n25 5 A 1 1")
    samples = "samples:\n- sample_size: 700\n- sample_size: 200\n"
    (tmp_path / "gwas.tsv-meta.yaml").write_text(f"genome_assembly: GRCh37\n{samples}")
    assert open_statistics(path).build == "GRCh37"
    assert read(path).select("chrom", "n").row(0) == ("MT", 900)


def study(seed=0, size=80):
    z = np.random.default_rng(seed).normal(size=size)
    ids = [f"rs{number}" for number in range(size)]
    return z, {"SNP": ids, "A1": "G", "A2": "A", "P": 2 * special.ndtr(-abs(z))}


Z, BASE = study()


def test_rounded_effects_give_way_to_p_and_a_rounded_p_to_them():
    z = np.r_[Z[:-1], 5]
    p = 2 * special.ndtr(-abs(z))
    coarse = {**BASE, "BETA": (0.034 * z).round(2), "SE": 0.03, "P": p}
    assert read(pl.DataFrame(coarse))["z"].to_numpy() == pytest.approx(z * (coarse["BETA"] != 0))
    frame = pl.DataFrame({**coarse, "P": p.round(4)})
    assert read(frame)["z"][-1] == pytest.approx(0.17 / 0.03)
    assert read(frame.drop("SE"))["z"][-1] == pytest.approx(-special.ndtri(0.000025 / 2))


ASKING = {
    "Allele1 or Allele2": {"SNP": BASE["SNP"], "Allele1": "G", "Allele2": "A", "Z": Z},
    "ratios called beta": {**BASE, "BETA": np.exp(Z / 20), "SE": 0.05},
    "logarithms called OR": {**BASE, "OR": Z / 20, "SE": 0.05},
    "logarithms called P": {**BASE, "BETA": Z, "P": -np.log10(BASE["P"])},
    "variances called SE": {**BASE, "BETA": Z / 20, "SE": 0.0025},
    "ancestries": {**BASE, "beta_AFR": Z, "se_AFR": 1.0, "beta_EUR": -Z, "se_EUR": 2.0},
    "a score called Z": {**BASE, "BETA": Z, "Z": 30 * Z},
    "z of the other allele": {**BASE, "BETA": Z / 20, "Z": -Z},
    "ratios of rare variants": {**BASE, "BETA": np.exp(Z), "SE": 1.0},
    "frequency of A2 only": {**BASE, "A1": "A", "A2": "G", "AF_Allele2": 0.3, "Z": Z},
    "an unusual name": {**BASE, "A1": "A", "A2": "G", "allele_tested": "G", "Z": Z},
    "LP in another order": {**BASE, "LP": 1.0, "Z": Z},
}


@pytest.mark.parametrize("name", ASKING)
def test_doubt_stops_and_the_first_option_offered_resolves_it(name):
    frame = pl.DataFrame(ASKING[name])
    with pytest.raises(TlprsError, match="--column") as error:
        open_statistics(frame)
    words = shlex.split(str(error.value).partition("--column")[2])
    role, header = words[0].rstrip(".,;").split("=")
    rows = read(frame, columns={role: header})
    assert rows["z"].to_numpy() == pytest.approx(Z)
    assert rows["effect_allele"].unique().to_list() == ["G"]


def test_any_header_can_be_mapped(file):
    path = file("marqueur x y effet erreur\nrs1 A G 0.2 0.1")
    with pytest.raises(TlprsError, match="--column id=HEADER"):
        open_statistics(path)
    columns = {"id": "marqueur", "effect_allele": "y", "other_allele": "x", "beta": "effet"}
    assert first_row(read(path, columns={**columns, "se": "erreur"}))[:4] == ("rs1", "G", "A", 2)
    with pytest.raises(TlprsError, match="not a role"):
        open_statistics(path, columns={"bta": "effet"})
    with pytest.raises(TlprsError, match="no column 'w'"):
        open_statistics(path, columns={"beta": "w"})


def test_choosing_the_other_allele_turns_its_frequency(file):
    rows = read(file("SNP A1 A2 AF1 Z\nrs1 A G 0.25 2"), columns={"effect_allele": "A2"})
    assert rows.select("effect_allele", "other_allele", "frequency").row(0) == ("G", "A", 0.75)


def test_sample_size_options(file):
    path = file("SNP A1 Z N\nrs1 A 2 50")
    assert read(path, n=70)["n"][0] == 70
    assert read(path, cases=1000, controls=3000)["n"][0] == pytest.approx(3000)
    for wrong in ({"cases": 10}, {"n": 0}, {"n": 9, "cases": 4, "controls": 5}):
        with pytest.raises(TlprsError, match="--n"):
            read(path, **wrong)
    with pytest.raises(TlprsError, match="correlations but no sample size"):
        read(file("SNP A1 cor\nrs1 A 0.1"))


def test_parts_with_one_header_are_read_alike(file):
    rows = ["1:5 rs1 A 1", "2:5 NA A 2"]
    parts = [file(f"SNP rsid A1 Z\n{row}", f"part{row[0]}") for row in rows]
    assert read(parts).select("id", "z").rows() == [("rs1", 1), (None, 2)]


def test_parts_of_a_study_and_selected_rows(file, tmp_path):
    file("SNP CHR A1 Z\nrs3 chr10 A 3", "chr10.tsv")
    file("Z A1 SNP CHR\n1 A rs1 2\n2 c rs2 2", "chr2.tsv")
    opened, seen = open_statistics(tmp_path / "chr*.tsv"), []

    def last(keys):
        seen.extend(keys["chrom"])
        return np.array([keys.height - 1])

    rows = pl.concat(opened.batches(last)).select("effect_allele", "z").rows()
    assert (seen, rows) == (["2", "2", "10"], [("C", 2), ("A", 3)])
    with pytest.raises(TlprsError, match="parts of one study"):
        open_statistics([tmp_path / "chr2.tsv", file("SNP A1 BETA SE\nrs1 A 1 1")])
