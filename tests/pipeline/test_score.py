import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import percentileofscore

from tests.cohorts import make_people, make_variants, random_calls, write_cohort
from tests.scores import client as client
from tests.scores import (
    expected_scores,
    random_dosages,
    weight_table,
    write_dosage_vcf,
    write_weights,
)
from tlprs_zarr import TlprsError, convert, ld, score
from tlprs_zarr.formats.variants import reverse
from tlprs_zarr.pipeline import score_sums

pytestmark = pytest.mark.usefixtures("client")
needs_plink2 = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")

RANDOM = np.random.default_rng(0)
CALLS, VARIANTS = random_calls(300, 61, missing=0.1), make_variants(300)
WEIGHTS, SWAPPED = RANDOM.normal(size=300), RANDOM.random(300) < 0.4
FREQUENCY = np.abs(SWAPPED - np.nanmean(CALLS, axis=1) / 2 * RANDOM.uniform(0.9, 1, 300))
PLAIN = weight_table(VARIANTS, WEIGHTS, swapped=SWAPPED)
WITH_FREQUENCY = weight_table(VARIANTS, WEIGHTS, FREQUENCY, SWAPPED)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort") / "c", CALLS)


def values(*arguments, **options):
    return score(*arguments, **options)["score"].values


def assert_close(found, expected):
    np.testing.assert_allclose(np.squeeze(found), expected, atol=5e-6 * np.std(expected))


def plink2_sums(folder, *arguments):
    command = [
        "plink2",
        "--threads",
        "1",
        "--memory",
        "640",
        "--bad-freqs",
        *arguments,
        "--out",
        folder / "plink",
    ]
    subprocess.run(command, check=True, capture_output=True)
    return pl.read_csv(folder / "plink.sscore", separator="\t")["SCORE1_SUM"].to_numpy()


@pytest.mark.parametrize(("fill", "name"), [(None, "expected"), ("none", "expected_no_imputation")])
def test_the_reference_scores(reference, fill, name):
    folder = reference / "score"
    found = score(folder / "panel", weights=folder / "weights.tsv", fill=fill)
    expected = pl.read_csv(folder / f"{name}.sscore", separator="\t")
    assert found["sample_id"].values.tolist() == expected["IID"].to_list()
    np.testing.assert_allclose(found["score"], expected.select("W1_SUM", "W2_SUM"), atol=1e-4)
    assert found.attrs["tlprs"]["scores"][0]["fates"]["matched"] == 195


@pytest.mark.parametrize(
    ("fill", "frequency"), [(None, FREQUENCY), ("cohort", None), ("none", 0 * FREQUENCY)]
)
def test_missing_calls_and_absent_variants(tmp_path, fill, frequency):
    lacking = write_cohort(tmp_path / "c", CALLS[:280])
    calls = np.vstack([CALLS[:280], np.full((20, 61), np.nan)])
    rows = slice(280 if fill == "cohort" else 300)
    expected = expected_scores(calls[rows], WEIGHTS[rows], frequency, SWAPPED[rows])
    assert_close(values(lacking, weights=WITH_FREQUENCY, fill=fill), expected)


def test_frequencies_and_reference_alleles_from_a_reference(cohort, tmp_path):
    lacking = write_cohort(tmp_path / "c", CALLS[:280, :9])
    calls = np.vstack([CALLS[:280, :9], np.full((20, 9), np.nan)])
    frequency = np.abs(SWAPPED - np.nanmean(CALLS.astype(float), axis=1) / 2)
    expected = expected_scores(calls, WEIGHTS, frequency, SWAPPED)
    ld(cohort, out=tmp_path / "ld")
    assert_close(values(lacking, weights=WITH_FREQUENCY, fill=cohort), expected)
    assert_close(values(lacking, weights=PLAIN, fill=tmp_path / "ld"), expected)
    for absent, copies in (("reference", 0), ("other", 2 * SWAPPED[280:, None])):
        calls[280:] = copies
        found = values(lacking, weights=PLAIN, fill=cohort, absent=absent)
        assert_close(found, expected_scores(calls, WEIGHTS, frequency, SWAPPED))


@pytest.mark.parametrize("table", [PLAIN, WITH_FREQUENCY], ids=["cohort", "weights"])
def test_scores_are_the_same_to_the_bit(cohort, tmp_path, monkeypatch, table):
    expected, random = values(cohort, weights=table), np.random.default_rng(1)
    order, swapped = random.permutation(300), random.random(300) < 0.5
    variants = reverse(VARIANTS, pl.lit(pl.Series(swapped)))[order]
    calls = np.where(swapped[:, None], 2 - CALLS, CALLS)[order]
    dataset = convert(write_cohort(tmp_path / "c", calls, variants), out=tmp_path / "store")
    vcf = write_dosage_vcf(tmp_path / "c.vcf", CALLS)
    for source in (tmp_path / "store", dataset, vcf):
        assert np.array_equal(values(source, weights=table[random.permutation(300)]), expected)

    choose = score_sums.choose_layout
    cut_up = {"people": 24, "parts": 3, "strip": 37, "block": 10, "read_ahead": 2}
    monkeypatch.setattr(
        score_sums, "choose_layout", lambda *given: replace(choose(*given), **cut_up)
    )
    monkeypatch.setattr(score_sums, "BUNDLE_BYTES", 12_000)
    many = random.normal(size=(200, 18)) * (random.random((200, 18)) < 0.3)
    others = weight_table(VARIANTS[100:], {f"W{k}": many[:, k] for k in range(18)})
    found = values(tmp_path / "c", weights=[others, table])
    assert np.array_equal(found[:, 18:], expected)
    assert_close(found[:, :18], expected_scores(CALLS[100:], many))


@pytest.mark.parametrize(("share", "widths"), [(1, [64, 16]), (0.02, [16] * 5)])
def test_only_scores_with_the_same_variants_share_a_wide_bank(tmp_path, monkeypatch, share, widths):
    random, formed, form = np.random.default_rng(2), [], score_sums.form_banks
    monkeypatch.setattr(
        score_sums, "form_banks", lambda terms: formed.extend(form(terms)) or formed
    )
    many = random.normal(size=(300, 70)) * (random.random((300, 70)) < share)
    many[:70] += np.eye(70)
    table = weight_table(VARIANTS, {f"W{k}": many[:, k] for k in range(70)})
    for source in (
        write_cohort(tmp_path / "c", CALLS),
        write_dosage_vcf(tmp_path / "c.vcf", CALLS),
    ):
        formed.clear()
        assert_close(values(source, weights=table), expected_scores(CALLS, many))
        assert [bank.width for bank in formed] == widths


def test_a_score_does_not_depend_on_who_else_is_scored(cohort, tmp_path):
    (tmp_path / "keep").write_text("p3\np17\n")
    alone = values(cohort, weights=WITH_FREQUENCY, keep=tmp_path / "keep")
    assert np.array_equal(alone, values(cohort, weights=WITH_FREQUENCY)[[3, 17]])


def test_one_and_two_embedded_workers_agree(cohort, tmp_path, monkeypatch):
    def no_client():
        raise ValueError

    monkeypatch.setattr("distributed.default_client", no_client)
    one, two = (values(cohort, weights=PLAIN, workers=count) for count in (1, 2))
    assert np.array_equal(one, two)
    with pytest.raises(TlprsError, match="Raise --memory"):
        score(cohort, weights=PLAIN, memory="100MB", out=tmp_path / "s.tsv")
    assert not list(tmp_path.iterdir())


def test_genotypes_that_workers_cannot_see_are_staged(cohort, monkeypatch):
    from tlprs_zarr.pipeline.job import Job

    expected, choose = values(cohort, weights=PLAIN[::3]), score_sums.choose_layout

    def spy(job, label, shared, *more):
        assert shared.files[0].startswith(job.work.url)
        return choose(job, label, shared, *more)

    monkeypatch.setattr(Job, "workers_see", lambda job, paths: not paths[0].endswith(".bed"))
    monkeypatch.setattr(score_sums, "choose_layout", spy)
    assert np.array_equal(values(cohort, weights=PLAIN[::3]), expected)


@needs_plink2
def test_sex_chromosomes_count_as_in_plink2(tmp_path):
    variants = pl.concat([make_variants(10, chrom) for chrom in ("1", "X", "Y", "MT")])
    calls = random_calls(40, 30, missing=0)
    calls[10:] = 2 * (calls[10:] > 1)
    calls[20:30, 1::2] = calls[30:, :3] = calls[20:23, 0] = np.nan
    prefix = write_cohort(tmp_path / "c", calls, variants)
    path = write_weights(tmp_path / "w", variants, WEIGHTS[:40], swapped=SWAPPED[:40])
    scoring = ["--score", path, "1", "4", "6", "header", "cols=+scoresums"]
    expected = plink2_sums(tmp_path, "--bfile", prefix, *scoring)
    np.testing.assert_allclose(values(prefix, weights=path)[:, 0], expected, atol=1e-4)


@needs_plink2
@pytest.mark.parametrize("model", ["additive", "dominant", "recessive"])
def test_dosages_count_as_in_plink2(tmp_path, model):
    dosages = random_dosages(50, 30)
    dosages = dosages if model == "additive" else np.nan_to_num(dosages)
    vcf = write_dosage_vcf(tmp_path / "d.vcf", dosages)
    flags = {"is_dominant": model == "dominant", "is_recessive": model == "recessive"}
    columns = {"effect_weight": WEIGHTS[:50]} | {key: [flag] * 50 for key, flag in flags.items()}
    path = write_weights(tmp_path / "w", VARIANTS[:50], columns, swapped=SWAPPED[:50])
    scoring = ["--score", path, "1", "4", "6", "header", "cols=+scoresums"]
    expected = plink2_sums(tmp_path, "--vcf", vcf, "dosage=DS", *scoring, *{model} - {"additive"})
    np.testing.assert_allclose(values(vcf, weights=path)[:, 0], expected, atol=1e-4)


def test_weights_by_dosage_and_rows_for_both_alleles(cohort):
    by_dosage = np.random.default_rng(2).normal(size=(300, 3))
    columns = {f"dosage_{copies}_weight": by_dosage[:, copies] for copies in range(3)}
    both = pl.concat([PLAIN, weight_table(VARIANTS, by_dosage[:, 0], swapped=~SWAPPED)])
    found = values(cohort, weights=[weight_table(VARIANTS, columns, FREQUENCY, SWAPPED), both])
    named, rest = np.where(SWAPPED[:, None], 2 - CALLS, CALLS), 1 - FREQUENCY
    mean = (by_dosage * np.c_[rest**2, 2 * rest * FREQUENCY, FREQUENCY**2]).sum(axis=1)
    called = np.take_along_axis(by_dosage, np.nan_to_num(named).astype(int), axis=1)
    assert_close(found[:, 0], np.where(np.isnan(named), mean[:, None], called).sum(axis=0))
    second = expected_scores(CALLS, by_dosage[:, 0], None, ~SWAPPED)
    assert_close(found[:, 1], expected_scores(CALLS, WEIGHTS, None, SWAPPED) + second)


@pytest.mark.parametrize("first_shared", [0, 20])
def test_standardising_uses_the_variants_that_both_cohorts_have(cohort, tmp_path, first_shared):
    own, shared = CALLS[:285, :12], slice(first_shared, 285)
    standard = write_cohort(tmp_path / "r", CALLS[first_shared:], VARIANTS[first_shared:])
    found = score(write_cohort(tmp_path / "c", own), weights=WITH_FREQUENCY, reference=standard)
    theirs = expected_scores(CALLS[shared], WEIGHTS[shared], FREQUENCY[shared], SWAPPED[shared])
    z = (theirs[:12] - theirs.mean()) / theirs.std(ddof=1)
    np.testing.assert_allclose(found["score_z"][:, 0], z, atol=1e-5)
    percentile = percentileofscore(theirs, theirs[:12], kind="mean")
    np.testing.assert_allclose(found["score_percentile"][:, 0], percentile, atol=1e-5)
    assert np.array_equal(found["score"], values(tmp_path / "c", weights=WITH_FREQUENCY))


@pytest.mark.parametrize("name", ["s.tsv", "s.csv.gz", "s.parquet", "s.zarr"])
def test_every_format_keeps_ids_names_and_values(tmp_path, monkeypatch, name):
    ids = ["007", "NA", "=2+2", 'a"b', "x,y", "1e3"]
    prefix = write_cohort(
        tmp_path / "c", CALLS[:, :6], None, make_people(6).with_columns(iid=pl.Series(ids))
    )
    table = weight_table(
        VARIANTS, {"=1+1": WEIGHTS, "<script>": -WEIGHTS, "IID": 2 * WEIGHTS}, FREQUENCY * np.nan
    )
    choose = score_sums.choose_layout
    monkeypatch.setattr(
        score_sums, "choose_layout", lambda *given: replace(choose(*given), block=4)
    )
    found = score(prefix, weights=table, out=tmp_path / name, fill="none")
    assert found["sample_id"].values.tolist() == ids
    assert found["score_id"].values.tolist() == ["=1+1", "<script>", "IID_2"]
    assert_close(found["score"], np.outer(np.nan_to_num(CALLS[:, :6]).T @ WEIGHTS, [1, -1, 2]))
    if name == "s.tsv":
        assert (
            (tmp_path / name).read_text().startswith("FID\tIID\t'=1+1\t<script>\tIID_2\np0\t007\t")
        )
    assert {path.name for path in tmp_path.iterdir()} == {
        "c.bed",
        "c.bim",
        "c.fam",
        name,
        f"{name}.json",
    }


def test_scores_are_named_after_a_fits_folder_or_by_the_caller(cohort, tmp_path):
    for name in ("height", "ldl", "plain"):
        (tmp_path / name / ("other" if name == "plain" else "model.zarr")).mkdir(parents=True)
        write_weights(tmp_path / name / "weights.tsv", VARIANTS, WEIGHTS)
    sources = [tmp_path / "height/weights.tsv", tmp_path / "ldl", tmp_path / "plain/weights.tsv"]
    found = score(cohort, weights=sources)
    assert found["score_id"].values.tolist() == ["height", "ldl", "weights"]
    two = weight_table(VARIANTS, {"W1": WEIGHTS, "W2": -WEIGHTS})
    found = score(cohort, weights={"old": sources[0], "new": two})
    assert found["score_id"].values.tolist() == ["old", "new_W1", "new_W2"]
    assert_close(found["score"], np.outer(expected_scores(CALLS, WEIGHTS), [1, 1, -1]))


def test_a_weight_file_too_large_for_the_bound_is_refused(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("tlprs_zarr.pipeline.score._BYTES_PER_ROW", 10**12)
    with pytest.raises(TlprsError, match=r"300 rows of .* Raise --memory"):
        score(cohort, weights=PLAIN, out=tmp_path / "s.tsv")
    assert not list(tmp_path.iterdir())


def test_round_weights_print_as_round_scores(tmp_path):
    prefix = write_cohort(tmp_path / "c", np.array([[0, 1, 2.0], [0, 1, 1]]))
    score(prefix, weights=weight_table(VARIANTS[:2], [0.1, 0.2]), out=tmp_path / "s.tsv")
    assert (tmp_path / "s.tsv").read_text().split()[5::3] == ["0.0", "0.3", "0.4"]


def test_overwrite_replaces_only_our_own_file(cohort, tmp_path):
    out = tmp_path / "s.tsv"
    score(cohort, weights=PLAIN, out=out)
    first = out.read_text()
    with pytest.raises(TlprsError, match="already holds a result"):
        score(cohort, weights=PLAIN, out=out)
    with pytest.raises(TlprsError, match="none of its"):
        score(
            cohort,
            weights=weight_table(make_variants(9, "2"), WEIGHTS[:9]),
            out=out,
            overwrite=True,
        )
    assert out.read_text() == first
    score(cohort, weights=WITH_FREQUENCY, out=out, overwrite=True)
    assert out.read_text() != first
    for own in (out, tmp_path / "t.tsv.json", tmp_path / "u.tsv.unmatched.tsv"):
        own.write_text("mine")
        with pytest.raises(TlprsError, match="even --overwrite"):
            score(cohort, weights=PLAIN, out=tmp_path / own.name[:5], overwrite=True)
        assert own.read_text() == "mine"


def test_a_batch_finishes_without_its_poor_score(cohort, tmp_path):
    from typer.testing import CliRunner

    from tlprs_zarr.cli.main import build_app

    good = write_weights(tmp_path / "good.txt", VARIANTS, WEIGHTS)
    poor = write_weights(tmp_path / "poor.txt", make_variants(500)[200:], WEIGHTS)
    out = tmp_path / "s.tsv"
    command = ["score", cohort, "--weights", poor, "--weights", good, "--out", str(out)]
    assert "1 of 2 scores" in str(CliRunner().invoke(build_app(), command).exception)
    assert_close(
        pl.read_csv(out, separator="\t").drop("FID", "IID").to_numpy(),
        expected_scores(CALLS, WEIGHTS),
    )
    (left_out,) = json.loads((tmp_path / "s.tsv.json").read_text())["left_out"]
    assert (left_out["name"], left_out["fates"]) == ("poor", {"matched": 100, "absent": 200})
    unmatched = pl.read_csv(tmp_path / "s.tsv.unmatched.tsv", separator="\t")
    assert unmatched["row"].to_list() == list(range(101, 301))


def test_an_interrupted_run_resumes(cohort, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    expected = values(cohort, weights=PLAIN)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(score_sums, "_by_score", interrupt)
        score(cohort, weights=PLAIN, out=tmp_path / "s.tsv")
    assert not (tmp_path / "s.tsv").exists()
    monkeypatch.setattr(score_sums, "_add", lambda *_: pytest.fail("finished work was repeated"))
    assert np.array_equal(values(cohort, weights=PLAIN, out=tmp_path / "s.tsv"), expected)


def test_a_score_of_zeros(cohort):
    assert np.array_equal(
        values(cohort, weights=weight_table(VARIANTS, 0 * WEIGHTS)), np.zeros((61, 1))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fill": "weights"}, "has no allele frequencies"),
        ({"fill": "chort"}, "--fill takes weights, cohort, none or a reference"),
        ({"absent": "reference"}, "must know each reference allele"),
        ({"absent": "zero"}, "Give one of"),
        ({"min_overlap": 75}, "from 0 to 1"),
    ],
)
def test_bad_options(cohort, options, message):
    with pytest.raises(TlprsError, match=message):
        score(cohort, weights=PLAIN, **options)
