import os
import subprocess
import sys

import numpy as np
import pytest

from tests.cohorts import random_calls
from tlprs_zarr.kernels import scoring
from tlprs_zarr.kernels.genotypes import DOSAGE_MISSING, DOSAGE_ONE, Rows, pack, quantise, unpack
from tlprs_zarr.kernels.runs import copy_runs


def score_tile(tile, people, weights, frequency):
    """Up to one bank of scores, as the pipeline rounds and adds them."""
    scores = weights.shape[1]
    units = scoring.choose_units(weights, np.full(len(weights), 2.0))
    slope = np.zeros((len(weights), scoring.bank_width(scores)), np.int32)
    slope[:, :scores] = scoring.whole_units(weights, np.ones(len(weights)), units, range(scores))
    totals = scoring.new_totals(people, slope.shape[1])
    fill = scoring.fill_dosages(frequency)[:, None]
    scoring.add_rows(totals, Rows.of(tile), slope, fill)
    return scoring.to_scores(totals[:, :scores], units)


def twin(dosages, weights, frequency):
    return np.where(np.isnan(dosages), 2 * frequency[:, None], dosages).T @ weights


@pytest.mark.parametrize(
    ("variants", "people", "scores"), [(1, 1, 1), (33, 7, 3), (700, 131, 16), (40, 16389, 9)]
)
def test_scores_match_numpy(variants, people, scores):
    random = np.random.default_rng(variants)
    calls = random_calls(variants, people, missing=0.1)
    weights, frequency = random.normal(size=(variants, scores)), random.random(variants)
    found = score_tile(pack(calls), people, weights, frequency)
    np.testing.assert_allclose(found, twin(calls, weights, frequency), atol=2e-6 * variants**0.5)
    assert np.array_equal(score_tile(quantise(calls), people, weights, frequency), found)


@pytest.mark.parametrize("scores", [1, 5])
def test_fractional_dosages_match_numpy(scores):
    random = np.random.default_rng(1)
    tile = quantise(
        np.where(random.random((90, 2100)) < 0.1, np.nan, 2 * random.random((90, 2100)))
    )
    weights, frequency = random.normal(size=(90, scores)), random.random(90)
    expected = twin(unpack(tile, 2100), weights, frequency)
    np.testing.assert_allclose(score_tile(tile, 2100, weights, frequency), expected, atol=1e-5)


def hard_weights(random, kind, shape):
    """Of every size, or all at an edge of the kernels' digits and sums."""
    if kind == "mixed":
        return (2 ** random.uniform(0, 30, shape) * random.choice([-1, 0, 1], shape)).astype("i4")
    return np.full(shape, kind, np.int32)


@pytest.mark.parametrize("width", [1, 4, 16, 64])
@pytest.mark.parametrize("has_dosages", [False, True])
def test_sums_are_exact_for_any_shape_and_weights(width, has_dosages):
    random, top = np.random.default_rng(width), 2**30 - 1
    kinds = ["mixed"] * 10 + [top, -top, 2047, -2048, 2**25 - 1, -(2**25), 2**23]
    sizes = [16_385, 20_001, *np.resize([1, 31, 32, 33, 255, 256, 257, 700], 15)]
    for kind, people in zip(kinds, sizes, strict=True):
        rows = random.choice([1, 2, 33, 257, 600]) if kind == "mixed" else 601
        rows = 70 if people > 1000 else rows
        copies = random_calls(40, people, missing=random.choice([0, 0.05, 0.9]), seed=rows)
        if has_dosages:
            copies = copies * random.random(copies.shape)
        copies[:, 0], copies[:, -1] = 0, 2
        tile, steps = (quantise if has_dosages else pack)(copies), quantise(copies).astype(int)
        picks, slope = (
            np.sort(random.integers(0, 40, rows)),
            hard_weights(random, kind, (rows, width)),
        )
        fill = random.integers(0, 2 * scoring.FILL_ONE, (rows, 1), np.int32)
        totals, absent = scoring.new_totals(people, width), steps[picks] == DOSAGE_MISSING
        scoring.add_rows(totals, Rows.of(tile).pick(picks), slope, fill)
        stand_in = (slope * fill.astype(int) + scoring.FILL_ONE // 2) // scoring.FILL_ONE
        expected = (steps[picks] * ~absent).T @ slope + DOSAGE_ONE * (absent.T @ stand_in)
        assert np.array_equal(totals, expected), (kind, people, rows)


@pytest.mark.parametrize("width", [1, 4])
def test_the_largest_bends_are_exact(width):
    random = np.random.default_rng(4)
    tile = quantise(2 * random.random((70, 45)))
    bend = random.choice(np.array([2**31 - 2**20, 2**20 - 2**31, 0, 5], np.int32), (70, width))
    totals, none = scoring.new_totals(45, width), np.zeros_like(bend)
    scoring.add_rows(totals, Rows.of(tile), none, none, bend)
    steps = tile.astype(int)
    assert np.array_equal(totals, np.minimum(steps, 2 * DOSAGE_ONE - steps).T @ bend)


def test_sums_are_exact_on_a_processor_without_wide_vectors():
    test = f"{__file__}::test_sums_are_exact_for_any_shape_and_weights[True-16]"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    run = subprocess.run(
        command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("tails", ["normal", "heavy", "one_huge", "positive", "tiny"])
def test_rounding_stays_far_below_the_spread(tails):
    random, variants = np.random.default_rng(2), 60_000
    weights = {
        "normal": random.normal(size=variants),
        "heavy": random.standard_t(1.5, variants),
        "one_huge": np.r_[1, random.normal(0, 1e-4, variants - 1)],
        "positive": random.random(variants),
        "tiny": random.normal(0, 1e-30, variants),
    }[tails][:, None]
    calls, frequency = random_calls(variants, 40), random.random(variants)
    expected = twin(calls, weights, frequency)
    error = np.abs(score_tile(pack(calls), 40, weights, frequency) - expected).max()
    assert error < 3e-6 * expected.std()


def test_runs_of_calls_are_copied_between_any_places():
    random = np.random.default_rng(3)
    for _ in range(200):
        source, target = random_calls(3, 400, seed=1), random_calls(3, 400, seed=2)
        skip, place = random.integers(0, 50, 2)
        count, tile = random.choice([0, 1, 2, 5, 333]), pack(target)
        copy_runs(pack(source).ravel(), np.array([200, 100, 0]), tile, skip, place, count)
        target[:, place : place + count] = source[::-1, skip : skip + count]
        np.testing.assert_array_equal(unpack(tile, 400), target)
