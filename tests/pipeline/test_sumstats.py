import numpy as np
import polars as pl
import pytest
from scipy import stats
from typer.testing import CliRunner

import tlprs_zarr
from tests.cohorts import random_calls, write_cohort
from tests.variant_tables import snps, swap
from tlprs_zarr import TlprsError
from tlprs_zarr.cli.main import build_app
from tlprs_zarr.formats.matching import Fate, match_weights
from tlprs_zarr.formats.weights import read_weights
from tlprs_zarr.methods.correlation import correlation_from_z
from tlprs_zarr.pipeline.gwas import open_gwas
from tlprs_zarr.stores.ld import LdStore

COUNT, PEOPLE = 200, 400
VARIANTS = snps(COUNT, palindromes=20)
CALLS = random_calls(COUNT, PEOPLE, missing=0).astype(np.float64)
TRAIT = CALLS[30] + np.random.default_rng(1).normal(size=PEOPLE)


def regressions(variants, calls):
    fits = [stats.linregress(row, TRAIT) for row in calls]
    return variants.with_columns(
        beta=np.array([fit.slope for fit in fits]),
        se=np.array([fit.stderr for fit in fits]),
        p=np.array([fit.pvalue for fit in fits]),
        n=PEOPLE,
        effect_allele_frequency=calls.mean(axis=1) / 2,
    )


GWAS = regressions(VARIANTS, CALLS)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    named = VARIANTS.with_columns(id=pl.format("{}:{}", "chrom", "position"))
    return write_cohort(tmp_path_factory.mktemp("cohort") / "panel", CALLS, named)


@pytest.fixture(scope="module")
def panel(cohort):
    tlprs_zarr.ld(cohort, out=f"{cohort}.zarr", quiet=True)
    return LdStore.open(f"{cohort}.zarr")


@pytest.fixture(scope="module")
def truth(panel):
    """Pearson's r of the trait with the allele that the panel counts."""
    signs = np.where(panel.variants["effect_allele"] == VARIANTS["effect_allele"], 1, -1)
    return signs * np.corrcoef(TRAIT, CALLS)[0, 1:]


@pytest.mark.parametrize("dropped", ["se", "p"])
def test_shuffled_and_swapped_statistics_give_pearsons_r(panel, truth, dropped):
    swapped = np.arange(COUNT) % 3 == 0
    rows = regressions(swap(VARIANTS, swapped), np.where(swapped[:, None], 2 - CALLS, CALLS))
    aligned = open_gwas(rows.drop(dropped).sample(fraction=1, shuffle=True, seed=0)).align(panel)
    np.testing.assert_allclose(aligned.correlation, truth, atol=1e-10)
    np.testing.assert_allclose(aligned.matched.frequency, panel.frequency)
    assert aligned.matched.report["fst"] == 0
    assert aligned.matched.report["warnings"] == []


def test_command_store_and_dataset_agree_with_the_raw_file(cohort, panel, truth, tmp_path):
    path, out = tmp_path / "gwas.tsv", str(tmp_path / "gwas.zarr")
    GWAS[5:].drop("se").write_csv(path, separator="\t")
    result = CliRunner().invoke(build_app(), ["sumstats", str(path), "--out", out, "--ld", cohort])
    assert "195 of 200" in result.stdout
    dataset = tlprs_zarr.open_sumstats(out)
    assert dataset["variant_z"].chunks is not None
    assert dataset["variant_id"].values.tolist()[5:] == VARIANTS["id"].to_list()[5:]
    expected = truth * (np.arange(COUNT) >= 5)
    np.testing.assert_allclose(dataset["variant_correlation"], expected, atol=1e-10)
    raw = open_gwas(path).align(panel)
    for source in (out, dataset):
        again = open_gwas(source).align(panel)
        np.testing.assert_array_equal(again.correlation, raw.correlation)
        assert again.matched.ids.to_list() == raw.matched.ids.to_list()
    assert open_gwas(out).align(panel).matched.report == raw.matched.report
    assert open_gwas(dataset.isel(variants=slice(50))).align(panel).matched.report["matched"] == 45


def test_a_store_is_safe_from_other_panels_and_bad_input(cohort, panel, tmp_path):
    out = tmp_path / "gwas.zarr"
    dataset = tlprs_zarr.sumstats(GWAS, out=out, ld=cohort, min_maf=0.3, quiet=True)
    for source in (out, dataset):
        with pytest.raises(TlprsError, match="aligned to another LD panel"):
            open_gwas(source).align(panel)
    with pytest.raises(TlprsError, match="--n applies to raw statistics"):
        open_gwas(out, n=100)
    with pytest.raises(TlprsError, match="already holds a result"):
        tlprs_zarr.sumstats(GWAS, out=out, ld=panel.url)
    elsewhere = GWAS.with_columns(pl.col("position") + 10**7)
    with pytest.raises(TlprsError, match="no overlap"):
        tlprs_zarr.sumstats(elsewhere, out=out, ld=panel.url, overwrite=True)
    assert tlprs_zarr.open_sumstats(out).load().equals(dataset)


def test_dirty_rows_are_dropped_and_counted(panel):
    n, frequency = np.linspace(200, 600, COUNT), GWAS["effect_allele_frequency"].to_numpy().copy()
    frequency += np.random.default_rng(0).normal(0, 0.02, COUNT)
    n[40:43], frequency[50] = [12, 999_999, np.nan], (frequency[50] + 0.5) % 1
    gwas = open_gwas(GWAS.with_columns(n=n, effect_allele_frequency=frequency))
    aligned = gwas.align(panel)
    lost = {"bad_sample_size": 2, "unusable": 1, "frequency_differs": 1}
    assert aligned.matched.report["fates"] == {"matched": 196, **lost}
    assert aligned.matched.row_fate[50] == Fate.FREQUENCY_DIFFERS
    assert np.flatnonzero(aligned.n == 0).tolist() == [40, 41, 42, 50]
    assert np.flatnonzero(aligned.correlation == 0).tolist() == [40, 41, 42, 50]
    as_published = gwas.align(panel, screen=False)
    assert np.flatnonzero(as_published.n == 0).tolist() == [42]
    assert as_published.matched.report["fates"] == {"matched": 199, "unusable": 1}


def test_another_ancestry_is_reported_and_not_dropped(panel, caplog):
    frequency = CALLS.mean(axis=1) / 2
    # Balding and Nichols' drift of 0.2 in one population is an Fst of 0.1 between the two.
    drifted = np.random.default_rng(0).beta(4 * frequency, 4 * (1 - frequency))
    report = (
        open_gwas(GWAS.with_columns(effect_allele_frequency=drifted)).align(panel).matched.report
    )
    assert report["fst"] == pytest.approx(0.1, abs=0.025)
    assert report["fates"].get("frequency_differs", 0) == 0
    assert "ancestr" in caplog.text


def test_a_missing_sample_size_is_asked_for(panel):
    with pytest.raises(TlprsError, match="--n"):
        open_gwas(GWAS.drop("n")).align(panel)
    assert set(open_gwas(GWAS.drop("n"), cases=100, controls=300).align(panel).n) == {300}


def test_sgkit_results(panel, truth):
    sgkit = pytest.importorskip("sgkit")
    dataset = sgkit.create_genotype_call_dataset(
        variant_contig_names=["1", "2"],
        variant_contig=VARIANTS["chrom"].cast(pl.Int32).to_numpy() - 1,
        variant_position=VARIANTS["position"].to_numpy(),
        variant_allele=VARIANTS.select("other_allele", "effect_allele").to_numpy().astype("S"),
        sample_id=np.arange(PEOPLE).astype(str),
        call_genotype=np.stack([CALLS > 0, CALLS > 1], axis=2).astype(np.int8),
    ).assign(call_dosage=(("variants", "samples"), CALLS), y=("samples", TRAIT))
    result = sgkit.gwas_linear_regression(dataset, dosage="call_dosage", covariates=[], traits="y")
    np.testing.assert_allclose(open_gwas(result).align(panel).correlation, truth, atol=1e-6)
    with pytest.raises(TlprsError, match="counts the first allele"):
        open_gwas(result.assign(call_dosage=2 - result["call_dosage"]))
    with pytest.raises(TlprsError, match="2 traits"):
        open_gwas(result.isel(traits=[0, 0]))
    with pytest.raises(TlprsError, match="has no variant_linreg_t_value"):
        open_gwas(dataset)


def test_reference_correlations(reference, tmp_path):
    tlprs_zarr.ld(reference / "tlprs/ref_swapped", out=tmp_path / "ld", min_maf=0, quiet=True)
    store = LdStore.open(tmp_path / "ld")
    aligned = open_gwas(reference / "tlprs/sumstats_continuous.tsv").align(store, screen=False)
    weights = read_weights(reference / "tlprs/weights.tsv")
    found = match_weights(weights, store.panel, ambiguous="drop_unless_shown")
    both = (found.variant_fate == Fate.MATCHED) & (aligned.fate == Fate.MATCHED)
    r = correlation_from_z(aligned.z, np.median(aligned.n[both]), from_p=True)
    expected = pl.read_csv(reference / "tlprs/expected_continuous/candidates.tsv", separator="\t")
    rows = (
        store.variants.with_columns(r=r).filter(both).join(expected, left_on="id", right_on="SNP")
    )
    assert both.sum() == len(rows) == 289
    signs = np.where(rows["effect_allele"] == rows["A1"], 1, -1)
    np.testing.assert_allclose(signs * rows["r"].to_numpy(), rows["cor"], atol=1e-10)


def test_a_file_that_may_be_from_mungesumstats_must_name_its_effect_allele(panel, truth):
    def munged(is_common):
        """With A2 counted, and A1 the common allele where `is_common`."""
        swapped = (CALLS.mean(axis=1) > 1) == is_common
        rows = regressions(swap(VARIANTS, swapped), np.where(swapped[:, None], 2 - CALLS, CALLS))
        names = {"id": "SNP", "chrom": "CHR", "position": "BP", "other_allele": "A1"}
        return rows.select(*names, "effect_allele", "beta", "se", "p", "n").rename(
            names | {"effect_allele": "A2"}
        )

    def agreement(rows, **options):
        found = open_gwas(rows, **options).align(panel).correlation
        return np.corrcoef(np.nan_to_num(found), truth)[0, 1]

    like_a_genome, like_a_study = (munged(np.arange(COUNT) % step > 0) for step in (4, 2))
    with pytest.raises(TlprsError, match="effect_allele=A1 or --column effect_allele=A2"):
        agreement(like_a_genome)
    assert agreement(like_a_genome, columns={"effect_allele": "A2"}) > 0.9
    assert agreement(like_a_genome, columns={"effect_allele": "A1"}) < -0.9
    assert agreement(like_a_study.with_columns(-pl.col("beta"))) > 0.9
