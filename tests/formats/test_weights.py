import numpy as np
import polars as pl
import pytest

from tests.tables import about, write_table
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats import text
from tlprs_zarr.formats.variants import VARIANT_SCHEMA
from tlprs_zarr.formats.weights import read_weights, write_weights
from tlprs_zarr.stores.model import model_dataset


@pytest.fixture
def file(tmp_path):
    return lambda content, name="score.tsv": write_table(tmp_path / name, content)


# Build, and the first row that can be scored: ID, position, alleles, weight.
BREAST = ("GRCh38", "rs78540526", 69516650, "T", "C", 0.162204)
REAL = {
    "PGS000001.txt.gz": (None, "rs78540526", None, "T", "C", 0.162204),
    "PGS000001_hmPOS_GRCh38.txt.gz": BREAST,
    "PGS000001_hmPOS_GRCh38_trailing_tabs.txt": BREAST,
    "PGS000781_log_or.txt": (None, "rs2736100", 1339516, "C", "A", 0.254642),
    "PGS000021_haplotypes_no_other_allele.txt": (None, "rs2476601", None, "A", None, 0.67),
    "PGS000899_format_v1.txt": ("GRCh37", "rs36096196", 2252205, "T", "C", 0.049),
    "PGS001229_chr22.txt": ("GRCh37", "rs5746679", 17080378, "G", "A", 0.01045457),
    "custom_no_other_allele.txt": ("GRCh37", None, 10397, "C", None, -0.0276),
    "prscsx_EUR_pst_eff_chr22.txt": (None, "rs9605903", 17054720, "C", "T", 3.198017e-04),
    "gctb_sbayesr.snpRes": (None, "rs175146", 17309296, "A", "G", -0.001149),
    "ptlprs_source_headerless.pgs": (None, "rs9605155", None, "T", None, 1.602691e-05),
    "genopred_multi_column.score": (None, "rs7287144", None, "A", "G", 0),
}


@pytest.mark.parametrize("name", REAL)
def test_real_files(formats, name):
    weights = read_weights(formats / "weights" / name)
    at = weights.variants["scorable"].arg_true()[0]
    row = weights.variants.select("id", "position", "effect_allele", "other_allele").row(at)
    assert (weights.build, *row, weights.values[at, 0]) == about(REAL[name], rel=2e-6)
    assert weights.dosage_values is None


def test_real_files_that_are_not_additive_or_not_scorable(formats):
    def opened(pattern):
        return read_weights(next((formats / "weights").glob(pattern)))

    dominant, dosages = opened("PGS000802*"), opened("PGS004255*")
    assert dominant.dosage_values[:2].tolist() == [[0, 0.123, 0.123], [0, 0, 0.491]]
    assert dominant.variants["position"][0] == 169492101
    assert dosages.dosage_values[0] == pytest.approx([-0.0983381, 0.0893416, 0.4437184])
    assert (dosages.build, dosages.variants["position"][0]) == ("GRCh38", 32609603)
    haplotypes = opened("PGS000021*")
    assert haplotypes.variants["scorable"].to_list() == [False] * 8 + [True] * 25
    assert haplotypes.values[0, 0] == 3.87
    assert not opened("PGS003581*").variants["scorable"].any()


# Each gives G a weight of 0.2.
MADE = {
    "LDpred2": "rsid chr pos a0 a1 beta\nrs1 1 5 A G 0.2",
    "LDpred2 and GWAS": "chr pos a0 a1 beta beta_se n_eff final_beta_auto\n1 5 A G 9 1 50 0.2",
    "LDpred": "chrom pos sid nt1 nt2 raw_beta ldpred_beta\nchrom_1 5 rs1 G A 9 0.2",
    "SBayesRC": "SNP A1 BETA SE PIP BETAlast\nrs1 G 0.2 1 0.5 9",
    "PTL-PRS": "SNP CHR A1 base.beta best.beta\nrs1 1 G 9 0.2",
    "VIPRS": "CHR SNP POS A1 A2 BETA PIP VAR_BETA\n1 rs1 5 G A 0.2 0.5 9",
    "LDAK": "Predictor A1 A2 Centre Effect\nrs1 G A 0.6 0.2",
    "SAIGE": "MarkerID Allele1 Allele2 AF_Allele2 BETA SE Tstat var\nrs1 A G 0.4 0.2 1 9 9",
    "METAL": "MarkerName Allele1 Allele2 Weight Effect StdErr\nrs1 g a 900 0.2 1",
    "MungeSumstats": "SNP CHR BP A1 A2 BETA SE LP\nrs1 1 5 A G 0.2 1 3",
    "GWAS Catalog": "hm_rsid hm_effect_allele hm_beta effect_allele beta\nrs1 G 0.2 A -0.2",
    "plink --score": "rs1 G 0.2",
    "any name": "SNP A1 MAF LDL\nrs1 G 0.4 0.2",
    "ratios": f"SNP A1 OR P\nrs1 G {np.exp(0.2)} 0.01",
}


@pytest.mark.parametrize("name", MADE)
def test_formats_with_no_real_example(file, name):
    weights = read_weights(file(MADE[name]))
    assert weights.variants.select("effect_allele", "scorable").rows() == [("G", True)]
    assert weights.values.tolist() == [[pytest.approx(0.2)]]
    assert weights.score_names == ["score"]


def test_many_scores_keep_their_names_and_gaps_are_zero(file, monkeypatch):
    monkeypatch.setattr(text, "_FIRST_PIECE_BYTES", 30)
    weights = read_weights(
        file("SNP A1 ^a.*$ 0.5 disease\nrs1 A 1 NA 3\nrs2 C NA NA NA\nrs3 G 4 5 6")
    )
    assert weights.score_names == ["^a.*$", "0.5", "disease"]
    assert weights.values.tolist() == [[1, 0, 3], [0, 0, 0], [4, 5, 6]]
    assert weights.variants["scorable"].to_list() == [True, False, True]


def test_interactions_are_lost_and_trimmed_rows_are_read(file):
    weights = read_weights(
        file("""rsID effect_allele effect_weight is_interaction is_recessive hm_pos hm_chr
        rs1_x_rs2 A_x_C 1
        rs3 _ 2 TRUE _ 5;9 1
        rs4 A 3 _ _ 5 1
        rs5 A 4 FALSE TRUE""")
    )
    assert weights.variants["scorable"].to_list() == [False, False, True, True]
    assert weights.dosage_values[2:].tolist() == [[0, 3, 6], [0, 0, 4]]


def test_unlogged_ratios_stop_until_the_user_says(file):
    path = file("#weight_type=OR\nrsID effect_allele effect_weight\nrs1 A 1.1\nrs2 A .9\nrs3 A 1.3")
    with pytest.raises(TlprsError, match="--weights-column odds_ratio=effect_weight"):
        read_weights(path)
    logged = read_weights(path, columns={"odds_ratio": "effect_weight"})
    assert logged.values[:, 0] == pytest.approx(np.log([1.1, 0.9, 1.3]))
    assert read_weights(path, columns={"weight": "effect_weight"}).values[0, 0] == 1.1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("SNP A1 Beta\nrs1 A inf", "line 2.*finite"),
        ("SNP A1 Beta\nrs1 A 1\nTotal _ 1", "line 3.*an allele"),
        ("SNP A1 A2\nrs1 A G", "no column of weights"),
        ("rs1 0.1 0.2 A", "no header"),
        ("rsID effect_allele effect_weight is_dominant\nrs1 A 1 maybe", "True or False"),
        ("rsID effect_allele effect_weight accession\nrs1 A 1 PGS1\nrs1 A 2 PGS2", "several"),
    ],
)
def test_faults_are_named(file, content, message):
    with pytest.raises(TlprsError, match=message):
        read_weights(file(content))


def test_a_pattern_makes_one_score(file, tmp_path):
    for chrom in (10, 2):
        file(f"{chrom} rs{chrom} 500 A G {chrom}.5", f"ldl_phi1e-02_chr{chrom}.txt")
    weights = read_weights(tmp_path / "ldl_phi1e-02_chr*.txt")
    assert (weights.score_names, weights.values.tolist()) == (["ldl_phi1e-02"], [[2.5], [10.5]])
    for name in "ab":
        file(f"#pgs_id={name}\nrsID effect_allele effect_weight\nrs1 A 1", f"{name}.pgs")
    with pytest.raises(TlprsError, match="not parts of one score"):
        read_weights(tmp_path / "*.pgs")


def test_our_weights_read_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    variants = pl.DataFrame(
        [(None, "X", 5, "AT", "A"), ("rs2", None, None, "C", None)] * 20,
        VARIANT_SCHEMA,
        orient="row",
    )
    values = random.normal(size=40) * 10.0 ** random.integers(-30, 5, 40)
    frequency = np.where(np.arange(40) % 3, random.random(40), np.nan)
    frame = variants.with_columns(weight=values, frequency=frequency)
    write_weights(tmp_path / "weights.tsv", frame, {"genome_build": "GRCh38", "note": "a\nb=c"})
    arrays = {"variant_weight": values, "variant_frequency": frequency}
    model = model_dataset(variants, arrays, {"build": "GRCh38", "metadata": {"note": "a b=c"}})
    for source in (tmp_path / "weights.tsv", tmp_path, model):
        weights = read_weights(source)
        assert weights.variants.drop("scorable").equals(frame.drop("weight").fill_nan(None))
        assert np.array_equal(weights.values[:, 0], values)
        assert (weights.build, weights.metadata["note"]) == ("GRCh38", "a b=c")
    cut = (tmp_path / "weights.tsv").read_text().rsplit("\t", 1)[0][:-3]
    (tmp_path / "cut.tsv").write_text(cut)
    with pytest.raises(TlprsError, match="cut short"):
        read_weights(tmp_path / "cut.tsv")


def test_a_score_that_begins_far_down_is_not_lost(file):
    lines = [
        "SNP A1 height asthma remark unused",
        *[f"rs{row} A 1 NA NA NA" for row in range(30_000)],
    ]
    weights = read_weights(file("\n".join([*lines, "rs30000 A NA 2.5 checked NA"])))
    assert weights.score_names == ["height", "asthma"]
    assert weights.values.sum(axis=0).tolist() == [30_000, 2.5]
