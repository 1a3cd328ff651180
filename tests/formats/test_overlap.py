import json

import numpy as np
import polars as pl
import pytest

from tests.cohorts import make_variants
from tests.scores import weight_table
from tests.variant_tables import flip, snps, without
from tlprs_zarr import TlprsError
from tlprs_zarr.formats import overlap
from tlprs_zarr.formats.matching import Panel, match, match_weights
from tlprs_zarr.formats.weights import read_weights

VARIANTS = snps(400, chromosomes=4)
MOVED = without(VARIANTS, "id").with_columns(pl.col("position") + 1)
BY_ID = without(VARIANTS, "chrom", "position")


def run(rows, variants, builds=(None, None)):
    panel = Panel(variants, "cohort", builds[1])
    return match(rows, panel, name="file", ambiguous="keep_unless_flipped", build=builds[0])


def test_report_by_rows_weight_and_chromosome():
    weight = np.r_[np.full(100, -3.0), np.ones(250), np.zeros(50)]
    found = run(VARIANTS, VARIANTS[50:])
    report = json.loads(json.dumps(overlap.describe(found, weight)))
    assert (report["rows"], report["matched"]) == (350, 300)
    assert report["weight_share"] == pytest.approx(400 / 550)
    expected = {"rows": 100, "matched": 50, "panel_variants": 50, "weight_share": 0.5}
    assert report["chromosomes"]["1"] == expected
    assert "300 of 350 rows (72.7% of the weight)" in overlap.summarise(report)
    with pytest.raises(TlprsError, match=r"85\.7% of the rows and 72\.7% of the weight"):
        overlap.require_overlap(found, report)
    overlap.require_overlap(found, report, 0.7)


def test_a_file_written_twice_is_whole():
    found = run(pl.concat([VARIANTS] * 2).with_columns(value=1.0), VARIANTS)
    report = overlap.describe(found, np.ones(800))
    assert (report["share"], report["weight_share"]) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "variants", "builds", "cause"),
    [
        (MOVED, VARIANTS, ("GRCh38", "GRCh37"), "on GRCh38 and cohort is on GRCh37.*--chain"),
        (MOVED, VARIANTS, (None, None), "no overlap.*builds probably differ"),
        (MOVED, VARIANTS[:100], (None, None), "builds probably differ"),
        (MOVED, VARIANTS, ("GRCh37", "GRCh37"), "different variants"),
        (VARIANTS, VARIANTS[:200], (None, None), "cohort has no variants on chromosome 3, 4"),
        (BY_ID, VARIANTS.with_columns(id=pl.format("1:{}", "position")), (None, None), "ID styles"),
        (
            VARIANTS,
            VARIANTS[::20].vstack(MOVED.with_columns(pl.col("position") + 10**6)),
            (None, None),
            "different variants",
        ),
        (BY_ID, VARIANTS[::2], (None, None), "different variants"),
        (flip(VARIANTS, np.arange(400) < 150), VARIANTS, (None, None), "other strand"),
    ],
)
def test_low_overlap_names_its_cause(rows, variants, builds, cause):
    found = run(rows, variants, builds)
    with pytest.raises(TlprsError, match=cause):
        overlap.require_overlap(found, overlap.describe(found, np.ones(400)))


def check(rows, variants):
    found = run(rows, variants)
    return overlap.check_statistics_overlap(found, overlap.describe(found))


def test_statistics_may_be_far_larger_or_smaller_than_the_panel():
    assert check(VARIANTS, VARIANTS[:10]) == check(VARIANTS[::40], VARIANTS) == []
    assert "no statistics on chromosome 2, 3, 4" in check(VARIANTS[:100], VARIANTS)[0]
    assert "low overlap: 50.0%" in check(VARIANTS[::2], VARIANTS[:200].vstack(MOVED))[0]
    with pytest.raises(TlprsError, match=r"low overlap.*file has no variants on chromosome 2, 3"):
        check(VARIANTS[:100].vstack(MOVED[:100]).vstack(MOVED[:100]), VARIANTS[90:300])
    with pytest.raises(TlprsError, match=r"no overlap.*builds probably differ"):
        check(MOVED, VARIANTS[:50])


def test_a_whole_match_has_all_the_weight_exactly():
    variants = make_variants(2200).with_columns(chrom=(pl.int_range(2200) // 100 + 1).cast(str))
    found = match_weights(
        read_weights(weight_table(variants, np.ones(2200))),
        Panel(variants, "p", None),
        ambiguous="keep_unless_flipped",
    )
    weights = np.random.default_rng(0).normal(size=(2200, 40))
    assert {report["weight_share"] for report in overlap.describe_scores(found, weights)} == {1}
