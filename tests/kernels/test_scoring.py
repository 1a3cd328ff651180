import numpy as np
import pytest

from tests.cohorts import random_calls
from tlprs_zarr.kernels import scoring
from tlprs_zarr.kernels.genotypes import DOSAGE_ONE, pack, quantise, unpack
from tlprs_zarr.kernels.runs import copy_runs


def score_tile(tile, people, weights, frequency):
    """Up to one bank of scores, as the pipeline rounds and adds them."""
    scores = weights.shape[1]
    units = scoring.choose_units(weights, np.full(len(weights), 2.0))
    slope = np.zeros((len(weights), scoring.bank_width(scores)), np.int32)
    slope[:, :scores] = scoring.whole_units(weights, np.ones(len(weights)), units)
    totals = scoring.new_totals(people, slope.shape[1])
    fill = scoring.fill_dosages(frequency)[:, None]
    scoring.add_tile(totals, tile, np.arange(len(tile)), slope, fill)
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


@pytest.mark.parametrize("width", [1, 4, 16])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_weights_cannot_overflow(width, sign):
    random = np.random.default_rng(width)
    calls = random_calls(300, 9, missing=0)
    calls[:, 0] = 2
    slope = sign * (2 ** random.uniform(18, 30, (300, width))).astype(np.int32)
    for tile in (pack(calls), quantise(calls)):
        totals = scoring.new_totals(9, width)
        scoring.add_tile(totals, tile, np.arange(300), slope, np.zeros((300, 1), np.int32))
        assert np.array_equal(totals, calls.astype(np.int64).T @ slope * DOSAGE_ONE)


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
        copy_runs(pack(source).ravel(), np.array([200, -1, 0]), tile, skip, place, count)
        target[[0, 2], place : place + count] = source[[2, 0], skip : skip + count]
        np.testing.assert_array_equal(unpack(tile, 400), target)
