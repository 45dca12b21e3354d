import json

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from hmmc.compiler.check.driver import check_text
from hmmc.fitting.convergence import diagnose
from hmmc.fitting.posterior import Posterior, WeightedMode
from hmmc.fitting.run import allot
from hmmc.fitting.summary import as_json, as_text, quantile_names, summarise
from hmmc.grammar.diagnostics import HmmcError

SHAPE = (4, 1000)
MODEL = check_text("""
    m ~ Uniform(-pi, pi)
    k ~ Exponential(1)
    twice := 2 * k
    flat := ifelse(k > -1, 0.1, 0)
    hmm(K = 1, R = 1, observation = VonMises(m, k))
""")


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    return {"m": rng.vonmises(np.pi - 0.05, 25, SHAPE), "k": rng.gamma(3, size=SHAPE)}


def test_diagnostics_are_those_of_arviz():
    rng = np.random.default_rng(0)
    draws = np.exp(
        signal.lfilter([1], [1, -0.8], rng.normal(size=(3, *SHAPE))) + rng.normal(size=(3, 4, 1)) / 4
    )
    expected = [
        array_stats.ess(draws),
        array_stats.ess(draws, method="tail", prob=0.05),
        array_stats.rhat(draws),
    ]
    np.testing.assert_allclose(diagnose(draws), np.transpose(expected), rtol=1e-9)


def test_the_distance_between_modes_hides_no_disagreement_within_one():
    rng = np.random.default_rng(0)
    modes = allot(np.full(5, 0.2), SHAPE, rng)
    draws = (100 * modes + rng.normal(size=SHAPE) + 0.7 * (np.arange(4) == 0)[:, None])[None]
    assert diagnose(draws)[0, 2] < 1.01 < diagnose(draws, modes)[0, 2]


def test_repeated_draws_within_a_mode_do_not_count():
    rng = np.random.default_rng(0)
    modes = allot(np.array([0.5, 0.5]), SHAPE, rng)
    draws = np.empty(SHAPE)
    for mode in (0, 1):
        draws[modes == mode] = 100 * mode + rng.normal(size=200).repeat(10)
    assert diagnose(draws[None], modes)[0, 0] == pytest.approx(400, rel=0.3)


def test_an_angle_is_summarised_on_the_circle(values):
    row = summarise(MODEL, None, values).loc["m"]
    assert row["mean"] == pytest.approx(stats.circmean(values["m"], np.pi, -np.pi))
    assert row["sd"] == pytest.approx(stats.circstd(values["m"]))
    ends = stats.vonmises(25).ppf([0.05, 0.95]) + np.pi - 0.05 - [0, 2 * np.pi]
    np.testing.assert_allclose(row[["q05", "q95"]], ends, atol=0.03)
    assert row["r_hat"] < 1.01


def test_derived_quantities_and_another_interval(values):
    row = summarise(MODEL, None, values, interval=0.95).loc["twice"]
    twice = 2 * values["k"]
    expected = [twice.mean(), twice.std(ddof=1), *np.quantile(twice, [0.025, 0.975])]
    np.testing.assert_allclose(row[["mean", "sd", "q025", "q975"]], expected)


@pytest.mark.parametrize(("interval", "names"), [(0.9, "q05 q95"), (0.8, "q10 q90"), (0.99, "q005 q995")])
def test_quantile_names(interval, names):
    assert quantile_names(interval) == tuple(names.split())


@pytest.mark.parametrize("interval", [0, 1, 95, float("nan")])
def test_an_interval_must_be_a_probability(interval):
    with pytest.raises(HmmcError, match="between 0 and 1"):
        quantile_names(interval)


def test_a_constant_has_no_diagnostics_in_json_or_text(values):
    table = summarise(MODEL, None, values)
    diverging = {"diverging": np.zeros(SHAPE, bool)}
    posterior = Posterior(values, diverging, {}, (WeightedMode(1, 0, {}),), (), 7, "numpyro")
    flat = json.loads(json.dumps(as_json(posterior, table), allow_nan=False))["parameters"]["flat"]
    assert (flat["mean"], flat["sd"], flat["r_hat"]) == (0.1, 0, None)
    assert "flat 0.1 0 0.1 0.1 - - -" in " ".join(as_text(posterior, table).split())
