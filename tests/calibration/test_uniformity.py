"""The verdict's false alarms and power, on exact draws from a conjugate model."""

import numpy as np
import pytest
from scipy import stats

from hmmc.calibration.ranks import rank, thinned
from hmmc.calibration.uniformity import GRID, band, counts, detectable, examine

RUNS = 200


def conjugate_ranks(rng, shape, shift=0.0, width=1.0):
    """A standard normal mean with one observation. Each run keeps its own number of draws."""
    truth = rng.normal(size=shape)
    mean, sd = rng.normal(truth) / 2, np.sqrt(0.5)
    draws = rng.integers(5, 256, shape)
    below = rng.binomial(draws, stats.norm.cdf(truth, mean + shift * sd, width * sd))
    return (below + rng.random(shape)) / (draws + 1)


def test_exact_draws_are_called_wrong_about_once_in_a_hundred():
    rng, jobs = np.random.default_rng(1), 2500
    alarms = sum(any(examine(ranks, 2).miss for ranks in conjugate_ranks(rng, (2, 100))) for _ in range(jobs))
    assert stats.binom.ppf(0.001, jobs, 0.007) <= alarms <= stats.binom.ppf(0.999, jobs, 0.01)


def test_ranks_are_uniform_with_ties_and_very_few_draws():
    """A coin seen through noise, whose exact posterior is drawn from one to four times."""
    rng = np.random.default_rng(2)
    truths = rng.binomial(1, 0.3, 20_000)
    seen = rng.binomial(1, np.where(truths, 0.9, 0.2))
    chances = np.where(seen, 0.27 / (0.27 + 0.14), 0.03 / (0.03 + 0.56))
    ranks = [
        rank(t, rng.binomial(1, p, rng.integers(1, 5)), rng) for t, p in zip(truths, chances, strict=True)
    ]
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_rounding_alone_does_not_decide_a_rank():
    rng = np.random.default_rng(3)
    ranks = [rank(1.0, np.full(50, 1 + 2e-16), rng) for _ in range(500)]
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("ess", "kept"), [(4.9, [12, 37, 62, 87]), (0.2, [50]), (500, range(100)), (np.nan, range(100))]
)
def test_draws_are_thinned_to_their_effective_number(ess, kept):
    assert thinned(np.arange(100), ess).tolist() == list(kept)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"shift": 0.5}, "biased high"),
        ({"shift": -0.5}, "biased low"),
        ({"width": 0.65}, "too narrow"),
        ({"width": 0.3}, "too narrow"),
        ({"width": 1.5}, "too wide"),
    ],
)
def test_each_kind_of_miss_is_caught_and_named(fault, kind):
    rng = np.random.default_rng(4)
    misses = [examine(conjugate_ranks(rng, RUNS, **fault), 12).miss for _ in range(50)]
    assert misses.count(kind) >= 46


def test_a_posterior_with_the_right_mean_and_width_but_the_wrong_shape_is_caught():
    scores = np.resize([-1.0, 1.0], RUNS) + np.random.default_rng(5).normal(0, 0.1, RUNS)
    assert examine(stats.norm.cdf(scores), 12).miss == "misshapen"


def test_coverage_bias_and_width_are_those_of_the_fault():
    truths = np.random.default_rng(6).normal(size=5000)
    finding = examine(stats.norm.cdf(truths, 0.2, 0.8), 1)
    for share, found in [(0.5, finding.coverage_50), (0.9, finding.coverage_90)]:
        assert found == pytest.approx(
            np.diff(stats.norm.cdf(stats.norm.interval(share, 0.2, 0.8)))[0], abs=0.025
        )
    assert (finding.bias, finding.width) == pytest.approx((0.2 / 0.8, 0.8), abs=0.05)


def test_the_faults_said_to_be_detectable_are_caught_about_half_of_the_time():
    rng, (bias, narrowing) = np.random.default_rng(7), detectable(RUNS, 12)
    for mean, sd in [(bias, 1), (0, 1 - narrowing)]:
        caught = [bool(examine(stats.norm.cdf(rng.normal(size=RUNS), mean, sd), 12).miss) for _ in range(200)]
        assert 0.38 < np.mean(caught) < 0.68


@pytest.mark.parametrize("n", [30, 500])
def test_the_band_is_left_as_often_as_it_says(n):
    lower, upper = band(n, 0.05)
    found = np.array([counts(ranks) for ranks in np.random.default_rng(8).random((20_000, n))])
    assert 0.04 < ((found < lower) | (found > upper)).any(axis=1).mean() < 0.055
    assert (lower <= n * GRID + 1e-9).all() and (upper >= n * GRID - 1e-9).all()


@pytest.mark.parametrize("ranks", [[0.3], [0.5, 0.5], [0.0, 1.0]])
def test_the_fewest_runs_give_finite_figures(ranks):
    finding = examine(np.array(ranks), 3)
    assert np.isfinite([finding.bias, finding.width, finding.p_value]).all()
