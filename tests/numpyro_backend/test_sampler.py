"""NUTS on posteriors that are known exactly."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from hmmc.backends.numpyro import chain
from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.run import NumPyroSampler
from hmmc.backends.numpyro.whitening import DENSE_SIZE, Whitening
from hmmc.backends.sampling import Launch
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind

X, Y = np.array([10.0, 10.5, 11, 11.5]), np.array([1.0, 3, 2, 4])
DESIGN = np.column_stack([np.ones(4), X])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2) / 100)
MEAN = COVARIANCE @ DESIGN.T @ Y
LAWS = {
    "a": stats.norm(MEAN[0], np.sqrt(COVARIANCE[0, 0])),
    "b": stats.norm(MEAN[1], np.sqrt(COVARIANCE[1, 1])),
    "rate": stats.gamma(3, scale=1 / 2),
    "share": stats.beta(2, 5),
}


@cache
def regression():
    """Strongly correlated coefficients, two skewed parameters, an angle at the seam and a vague one."""
    model = check_text(
        """a ~ Gaussian(0, 10); b ~ Gaussian(0, 10); rate ~ Gamma(3, 2); share ~ Beta(2, 5)
        seam ~ VonMises(3.1, 4); vague ~ VonMises(0, 0.01)
        hmm(K = 1, covariates = "x", observation = list(y = Gaussian(a + b * x, 1), t = VonMises(seam, 1),
          u = VonMises(vague, 1)))"""
    )
    return LogDensity(
        model, bind(model, pd.DataFrame({"x": X, "y": Y, "t": np.nan, "u": np.nan})), portable=True
    )


def launches(whitened, seed=0, count=4, target=0.8):
    centre, scale = np.array([*MEAN, 0.3, -1, 3.1, 0]), np.diag([1, 1, 0.6, 0.9, 0.55, 1.8])
    scale[:2, :2] = np.linalg.cholesky(COVARIANCE)
    settings = (centre, scale, 125, False) if whitened else (np.zeros(6), np.ones(6), 500, True)
    return [Launch(centre + 0.1, *settings, target, seed + i) for i in range(count)]


def sample(launches, draws=1000, advance=lambda _: None):
    return NumPyroSampler(regression()).sample(launches, draws, advance)


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * array_stats.mcse(draws.astype(float))


@pytest.mark.parametrize("whitened", [True, False])
def test_draws_follow_the_posterior(whitened):
    chains = sample(launches(whitened), 5000)
    for name, law in LAWS.items():
        for share in (0.02, 0.25, 0.5, 0.75, 0.98):
            assert_mean(chains.values[name] < law.ppf(share), share)
    assert_mean(
        np.abs(chains.values["seam"]) > 2.5, np.diff(stats.vonmises(4, 3.1).cdf([2.5, 2 * np.pi - 2.5]))[0]
    )
    assert_mean(np.abs(chains.values["vague"]) > np.pi / 2, 0.5 - 0.01 / np.pi)
    # Neither the correlation, nor an angle that spins freely, makes paths long.
    assert chains.stats["n_steps"].mean() < 12


@pytest.mark.parametrize("target", [0.8, 0.95])
def test_a_short_warmup_ends_near_the_target(target):
    assert sample(launches(True, target=target)).stats["acceptance_rate"].mean() == pytest.approx(
        target, abs=0.04
    )


def test_lp_is_the_density_at_each_draw():
    density, chains = regression(), sample(launches(True, count=1), 5)
    expected = [density.value_and_grad(x)[0] for x in density.unconstrain(chains.values)[0]]
    np.testing.assert_allclose(chains.stats["lp"][0], expected)


def test_draws_depend_on_the_seed_alone(monkeypatch):
    first, other = sample(launches(False), 50), sample(launches(False, seed=9), 50)
    monkeypatch.setenv("HMMC_CORES", "1")
    monkeypatch.setattr(chain, "_BATCH_SECONDS", 0)
    assert (sample(launches(False), 50).values["a"] == first.values["a"]).all()
    assert not (other.values["a"] == first.values["a"]).any()


def test_progress_counts_every_iteration_and_can_interrupt():
    counts = []
    sample(launches(True), 100, counts.append)
    assert sum(counts) == 4 * 225

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(launches(True), 10**6, interrupt)


def test_many_effects_with_unequal_data_are_easy_once_anchored():
    """Too many for a dense metric. Some levels need the centred form, and others the non-centred one."""
    model = check_text(
        """tau ~ Exponential(1); b[group] ~ Gaussian(0, tau)
        hmm(K = 1, covariates = c("group", "sd"), observation = Gaussian(b[group], sd))"""
    )
    sd = np.geomspace(0.001, 30, DENSE_SIZE + 20)
    y = np.random.default_rng(0).normal(0, np.hypot(sd, 1))
    data = bind(model, pd.DataFrame({"group": range(len(sd)), "sd": sd, "y": y}))
    zero = np.zeros(len(sd) + 1)
    density = LogDensity(model, data, portable=True).anchored(np.append(0, y))
    launch = Launch(zero, zero, zero + 0.1, 400, True, 0.8, 1)
    chains = NumPyroSampler(density).sample([launch], 1000, lambda _: None)
    grid = np.linspace(0.4, 2, 400)
    log_weights = stats.norm(0, np.hypot(sd, grid[:, None])).logpdf(y).sum(axis=1) - grid
    assert_mean(chains.values["tau"], np.average(grid, weights=np.exp(log_weights - log_weights.max())))
    assert chains.stats["n_steps"].mean() < 20
    assert not chains.stats["diverging"].any()


@pytest.mark.parametrize("warmup", [0, 7, 100, 150, 1000])
@pytest.mark.parametrize("adapt_metric", [True, False])
def test_windows_fill_the_warmup_and_end_by_tuning_the_step(warmup, adapt_metric):
    windows = chain.warmup_windows(warmup, adapt_metric)
    assert sum(window.length for window in windows) == warmup
    assert any(window.learns_metric for window in windows[:-1]) == (adapt_metric and warmup >= 100)


def test_a_metric_is_learnt_on_the_circle():
    rng = np.random.default_rng(0)
    xs = rng.normal([np.pi, 5], [0.1, 2], (4000, 2)) + 2 * np.pi * rng.integers(-2, 3, (4000, 1)) * [1, 0]
    scale = Whitening.of(np.zeros(2), np.ones(2), np.array([True, False])).refitted(xs).scale
    np.testing.assert_allclose(np.sqrt(np.diag(scale @ scale.T)), [0.1, 2], rtol=0.05)
