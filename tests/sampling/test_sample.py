import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.fitting import run
from hmmc.fitting.advice import advise
from hmmc.fitting.bridge import bridge
from hmmc.fitting.sample import sample_posterior
from hmmc.fitting.search import find_modes
from hmmc.fitting.summary import as_text, summarise
from hmmc.grammar.diagnostics import HmmcError

GAUSSIAN = "hmm(K = 2, R = 1, observation = Gaussian(Gaussian(0, 10), Exponential(1)))"
BACKENDS = ["numpyro", pytest.param("stan", marks=pytest.mark.stan)]


@cache
def setting(text, *y):
    model = check_text(text)
    data = bind(model, np.array(y))
    return model, data, LogDensity(model, data)


def fit(text, y, **options):
    model, data, density = setting(text, *y)
    posterior = sample_posterior(model, data, density=density, **{"seed": 1, "progress": False} | options)
    return posterior, summarise(model, data.encoding, posterior.values, modes=posterior.stats["mode"])


def assert_means(table, expected):
    """To within four Monte Carlo standard errors."""
    rows = table.loc[list(expected)]
    errors = (rows["mean"] - pd.Series(expected)) / rows["sd"] * np.sqrt(rows["ess_bulk"])
    assert errors.abs().max() < 4, errors


def regimes(gap, seed=0):
    return gap * (np.arange(100) // 10 % 2) + np.random.default_rng(seed).normal(size=100)


def test_a_conjugate_posterior():
    model = check_text('hmm(K = 2, R = 1, observation = Poisson(Gamma(2, 0.5)), known = "seen")')
    table = pd.DataFrame({"y": [9, 7, 12, 1, 0, 2, 1, 8], "seen": [1, 1, 1, 2, 2, 2, 2, 1]})
    posterior = sample_posterior(model, bind(model, table), seed=1, progress=False)
    summary = summarise(model, None, posterior.values)
    exact = {
        "lambda[1]": stats.gamma(2 + 36, scale=1 / 4.5),
        "lambda[2]": stats.gamma(2 + 4, scale=1 / 4.5),
        "initial[1]": stats.beta(2, 1),
        "transition[1,1]": stats.beta(3, 2),
        "transition[2,2]": stats.beta(4, 2),
    }
    assert_means(summary, {name: law.mean() for name, law in exact.items()})
    np.testing.assert_allclose(summary["sd"][list(exact)], [law.std() for law in exact.values()], rtol=0.08)
    assert posterior.converged and not posterior.warnings


def exact_paths(y, prior_means, prior_sds, sd):
    """Each path's posterior probability and means, for Gaussian means and flat Dirichlet priors."""
    K = len(prior_means)
    paths = np.array(list(itertools.product(range(K), repeat=len(y))))
    held = paths[..., None] == np.arange(K)
    moves = np.einsum("pti,ptj->pij", held[:, :-1], held[:, 1:], dtype=float)
    prior_precision = 1 / np.square(prior_sds)
    precision = prior_precision + held.sum(axis=1) / sd**2
    means = (prior_precision * prior_means + np.einsum("ptk,t->pk", held, y) / sd**2) / precision
    log_weights = (precision * means**2 - np.log(precision)).sum(axis=1) / 2
    log_weights += special.gammaln(1 + moves).sum(axis=(1, 2)) - special.gammaln(K + moves.sum(2)).sum(1)
    return special.softmax(log_weights), means


def unit_gaussians(prior_means, prior_sds):
    states = [f"Gaussian(Gaussian({m}, {s}), 1)" for m, s in zip(prior_means, prior_sds, strict=True)]
    return f"hmm(K = {len(states)}, R = 1, observation = {' + '.join(states)})"


@pytest.mark.parametrize("backend", BACKENDS)
def test_modes_are_weighted_as_enumeration_weighs_them(backend):
    y, priors = [-5.2, -4.1, -5.5, 4.8, 6.1, 5.3, -4.6, 5.0, 4.4, 5.6], ([-1, 1], [4, 5])
    chances, means = exact_paths(y, *priors, sd=1)
    posterior, table = fit(unit_gaussians(*priors), y, backend=backend)
    rising = chances[means[:, 0] < means[:, 1]].sum()
    assert 0.6 < rising < 0.9
    assert [mode.weight for mode in posterior.modes] == pytest.approx([rising, 1 - rising], abs=0.025)
    assert np.mean(np.diff(posterior.values["mu"]) > 0) == pytest.approx(posterior.modes[0].weight, abs=1e-3)
    assert posterior.modes[0].means["mu[1]"] < 0 < posterior.modes[1].means["mu[1]"]
    assert len(np.unique(posterior.values["mu"][..., 0])) > 3000
    assert posterior.converged and "2 separate modes" in posterior.warnings[0]
    assert "Means by mode" in as_text(posterior, table)


@pytest.mark.parametrize("backend", BACKENDS)
def test_chains_that_are_merely_short_are_carried_on(backend, monkeypatch, capsys):
    monkeypatch.setattr(run, "GOOD_ESS", 3200)
    y, priors = [-5.2, -4.1, -5.5, 4.8, 6.1, 5.3, -4.6, 5.0, 4.4, 5.6], ([-1, 1], [4, 5])
    chances, means = exact_paths(y, *priors, sd=1)
    posterior, table = fit(unit_gaussians(*priors), y, backend=backend, progress=True)
    stages = capsys.readouterr().err
    assert "Sampling further" in stages and "Sampling again" not in stages
    assert posterior.converged and posterior.values["mu"].shape == (4, 1000, 2)
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 3200
    assert_means(table, {f"mu[{k + 1}]": chances @ means[:, k] for k in range(2)})


@pytest.mark.parametrize("gap", [1.5, 2.5, 3.5])
def test_modes_that_chains_cross_between_are_not_counted_twice(gap):
    y = gap / 2 * np.array([-1, -1, -1, 1, 1, 1, -1, 1, 1, 1]) + np.linspace(-0.3, 0.3, 10)
    priors = ([-1, 1], [4, 5])
    chances, means = exact_paths(y, *priors, sd=1)
    _, table = fit(unit_gaussians(*priors), y)
    assert_means(table, {f"mu[{k + 1}]": chances @ means[:, k] for k in range(2)})


def test_modes_of_a_partly_symmetric_model_count_their_copies_alike():
    y, priors = [-10.2, -9.5, -10.4, 0.3, -0.6, 0.2, 9.7, 10.5, 10.1], ([0, 0, 3], [10, 10, 8])
    chances, means = exact_paths(y, *priors, sd=1)
    posterior, _ = fit(unit_gaussians(*priors), y)
    expected = np.bincount(np.digitize(means[:, 2], [-5, 5]), chances)
    found = np.bincount(np.digitize(posterior.values["mu"][..., 2].ravel(), [-5, 5])) / 4000
    assert len(posterior.modes) == 3
    np.testing.assert_allclose(found, expected, atol=0.03)
    assert (posterior.values["mu"][..., 0] < posterior.values["mu"][..., 1]).all()


def test_bridge_sampling_finds_the_mass_of_a_skewed_density():
    rng, proposal = np.random.default_rng(0), stats.norm(3, 2)

    def ratios(x):
        return 700 + stats.gamma(3).logpdf(x) - proposal.logpdf(x)

    log_mass, error = bridge(ratios(rng.gamma(3, size=2000)), ratios(rng.normal(3, 2, 2000)))
    assert abs(log_mass - 700) < 4 * error < 0.08


def test_labels_are_the_same_for_every_seed():
    for seed in range(3):
        posterior, table = fit(GAUSSIAN, regimes(-6), seed=seed)
        np.testing.assert_allclose(table["mean"][["mu[1]", "mu[2]"]], [-6, 0], atol=0.5)
        np.testing.assert_allclose(posterior.mode["mu"], [-6, 0], atol=0.5)
        assert posterior.converged and not posterior.warnings


def test_a_recorded_seed_repeats_the_result_on_any_number_of_cores(monkeypatch):
    monkeypatch.setenv("HMMC_CORES", "1")
    first, _ = fit(GAUSSIAN, regimes(-6), seed=None, chains=3, draws=50)
    monkeypatch.setenv("HMMC_CORES", "3")
    again, _ = fit(GAUSSIAN, regimes(-6), seed=first.seed, chains=3, draws=50)
    assert first.values["mu"].shape == (3, 50, 2)
    np.testing.assert_array_equal(first.values["mu"], again.values["mu"])


def test_more_effort_thins_a_longer_run(capsys):
    posterior, _ = fit(GAUSSIAN, regimes(-6), chains=1, draws=100, effort=3, progress=True)
    assert posterior.values["mu"].shape == (1, 100, 2)
    assert capsys.readouterr() == ("", "Searching for modes ...\nSampling: 1 x 300 draws ...\n")


def test_states_that_overlap_converge_and_are_pointed_out():
    y, priors = np.linspace(1, 3, 10), ([0, 0], [5, 5])
    chances, means = exact_paths(y, *priors, sd=1)
    posterior, table = fit(unit_gaussians(*priors), y)
    total = posterior.values["mu"].sum(axis=-1)
    assert abs(total.mean() - chances @ means.sum(axis=1)) < 4 * total.std() / np.sqrt(
        table["ess_bulk"].min()
    )
    assert posterior.converged and table["r_hat"].max() <= 1.01
    assert any("may need fewer states" in warning for warning in posterior.warnings)


def importance_sample(y, count=200_000):
    """Weighted draws of the means and spreads of `GAUSSIAN`, half of them proposed near standard noise."""
    rng, shape = np.random.default_rng(0), (2, count)
    weights, draws = np.ones(count), []
    for prior, near in (stats.norm(0, 10), stats.norm(0, 0.5)), (stats.expon(), stats.gamma(20, scale=0.05)):
        x = np.where(rng.random(shape) < 0.5, *(law.rvs(shape, rng) for law in (prior, near)))
        weights *= np.prod(prior.pdf(x) / (prior.pdf(x) + near.pdf(x)), axis=0)
        draws.append(x)
    (mu, sigma), (first, *into_first) = draws, rng.random((3, count))
    for value in y:
        joint = np.array([first, 1 - first]) * np.exp(-(((value - mu) / sigma) ** 2) / 2) / sigma + 1e-300
        weights *= joint.sum(axis=0)
        first = (joint * into_first).sum(axis=0) / joint.sum(axis=0)
    return weights / weights.sum(), mu.T, sigma.T


def test_two_states_for_pure_noise_converge_to_the_right_posterior():
    """The spare state overlaps the other, hugs a few rows, or holds none and roams its prior."""

    def events(mu, sigma):
        furthest, narrowest = np.abs(mu).max(axis=-1).ravel(), sigma.min(axis=-1).ravel()
        return np.array([furthest < 0.7, furthest > 3, narrowest < 0.3])

    weights, *draws = importance_sample(regimes(0))
    exact = events(*draws) @ weights
    posterior, table = fit(GAUSSIAN, regimes(0))
    found = events(posterior.values["mu"], posterior.values["sigma"]).mean(axis=1)
    variance = exact * (1 - exact) * (weights @ weights + 1 / table["ess_tail"].min())
    assert (np.abs(found - exact) < 3 * np.sqrt(variance)).all() and exact.min() > 0.05
    assert posterior.converged and table["r_hat"].max() <= 1.01
    assert any("may need fewer states" in warning for warning in posterior.warnings)


def test_a_spare_state_is_named():
    posterior, _ = fit(unit_gaussians([0, 50], [1, 1]), regimes(0), draws=200)
    assert any("Almost no row is in state 2" in warning for warning in posterior.warnings)


def test_a_collapse_on_ties_is_refused():
    y = np.where(np.arange(100) // 10 % 2, 9.0, regimes(0))
    with pytest.raises(HmmcError, match=r"collapses to zero on the 50 rows where `y` is 9.*lower bound"):
        fit(GAUSSIAN, y, draws=100)


@pytest.mark.parametrize("tie", [-6.5, -3, 1.5, 9])
def test_a_collapse_beside_two_clusters_is_left_out_and_named(tie):
    y = regimes(-6)
    y[40:60] = tie
    posterior, table = fit(GAUSSIAN, y, draws=100)
    assert "left out of the sampling" in posterior.warnings[0]
    assert f"the 20 rows where `y` is {tie}" in posterior.warnings[0]
    assert table["q05"][["sigma[1]", "sigma[2]"]].min() > 0.3


def test_rounding_is_no_collapse():
    posterior, _ = fit(GAUSSIAN, regimes(-6).round(1))
    assert posterior.converged and not posterior.warnings


def test_advice_on_chains_that_went_wrong():
    model, data, density = setting(GAUSSIAN, *regimes(-6))
    posterior, table = fit(GAUSSIAN, regimes(-6), draws=100)
    table = table.assign(r_hat=1.0, ess_bulk=1000, ess_tail=1000)
    table.loc["mu[2]", "r_hat"], table.loc["sigma[1]", "ess_tail"] = 1.3, 12
    bad = {"diverging": np.ones((4, 100), bool), "n_steps": np.full((4, 100), 1023)}
    said = advise(model, data, replace(posterior, stats=posterior.stats | bad), table, find_modes(density, 1))
    expected = ["disagree on `mu[2]`", "`sigma[1]` are worth as few as 12", "400 of 400", "tree depth"]
    assert all(words in warning for words, warning in zip(expected, said, strict=True))


@pytest.mark.parametrize(
    "options",
    [{"chains": 0}, {"draws": -1}, {"draws": 2.5}, {"seed": -1}, {"effort": 0}, {"backend": "jags"}],
)
def test_bad_options(options):
    with pytest.raises(HmmcError, match=r"must be|no back end called"):
        fit(GAUSSIAN, regimes(-6), **options)


def test_a_model_with_nothing_to_fit():
    model = check_text("hmm(K = 1, R = 1, observation = Gaussian(0, 1))")
    with pytest.raises(HmmcError, match="no free parameter"):
        sample_posterior(model, bind(model, np.zeros(3)))
