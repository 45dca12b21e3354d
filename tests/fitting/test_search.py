import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.fitting import peaks
from hmmc.fitting.search import find_modes
from hmmc.grammar.diagnostics import DataError


def density_of(text, **columns):
    model = check_text(text)
    return LogDensity(model, bind(model, pd.DataFrame(columns)))


@pytest.fixture(scope="module")
def labelled():
    """Three far clusters and a different prior for each state: six modes, each an exact Gaussian."""
    centres, prior_means = np.array([-20.0, 0, 20]), np.array([-3, 0, 4])
    path = np.tile([0, 1, 2], 20)
    y = np.random.default_rng(0).normal(centres[path])
    densities = " + ".join(f"Gaussian(Gaussian({mean}, 10), 1)" for mean in prior_means)
    text = f"hmm(3, 1, {densities}, InitialFixed(rep(1/3, 3)), TransitionFixed(matrix(1/3, 3, 3)))"
    evidence = [
        sum(
            stats.multivariate_normal(np.full(20, m), np.eye(20) + 100).logpdf(y[path == k])
            for k, m in enumerate(order)
        )
        for order in itertools.permutations(prior_means)
    ]
    return density_of(text, y=y), np.sort(evidence)[::-1] - 60 * np.log(3)


@pytest.mark.parametrize("seed", range(3))
def test_every_labelling_is_found_with_its_exact_mass(labelled, seed):
    density, evidence = labelled
    modes = find_modes(density, seed)[:6]
    np.testing.assert_allclose([mode.log_mass for mode in modes], evidence, atol=1e-3, rtol=0)
    assert all(mode.trusted and not mode.problem for mode in modes)


def test_threads_do_not_change_the_result(labelled, monkeypatch):
    monkeypatch.setattr(peaks, "_THREADED", 0)
    results = []
    for cores in ("1", "3"):
        monkeypatch.setenv("HMMC_CORES", cores)
        results.append([(*mode.x, mode.found) for mode in find_modes(labelled[0], 5)])
    assert results[0] == results[1]


def test_many_states_are_all_found_and_counted_as_one_mode():
    rng, K = np.random.default_rng(1), 12
    path = np.repeat(rng.permutation(np.arange(240) % K), 5)
    y = rng.normal(8.0 * path)
    density = density_of(f"hmm({K}, 1, Gaussian(Gaussian(0, 100), Exponential(1)))", y=y)
    best, *others = find_modes(density, 0)
    means = [y[path == k].mean() for k in range(K)]
    np.testing.assert_allclose(np.sort(density.values(best.x)["mu"]), means, atol=0.02)
    assert all(mode.log_density < best.log_density - 1 for mode in others)


def test_long_stays_that_differ_only_in_spread_are_found():
    rng = np.random.default_rng(2)
    path = np.repeat(np.tile([0, 1], 5), rng.poisson(np.tile([150, 60], 5)))
    text = "hmm(2, 1, Gaussian(0, LogNormal(0, 1, ordered = TRUE)), duration = Poisson(LogNormal(3, 2)))"
    density = density_of(text, y=rng.normal(0, 1 + path))
    found = density.constrain(find_modes(density, 0)[0].x)
    np.testing.assert_allclose([found["sigma[1]"], found["sigma[2]"]], [1, 2], rtol=0.15)
    np.testing.assert_allclose(
        [found["duration.lambda[1]"], found["duration.lambda[2]"]], [150, 60], rtol=0.2
    )


def test_a_hierarchical_model_starts_at_the_spread_of_its_groups_and_is_not_trusted():
    rng = np.random.default_rng(3)
    group, effects = np.repeat(np.arange(400), 10), rng.normal(0, 2, 400)
    text = """tau ~ Exponential(0.1)
              z[id] ~ Gaussian(0, tau)
              a[state] ~ Gaussian(0, 50)
              hmm(2, 1, Gaussian(a[state] + z[id], 1), sequence = "id")"""
    density = density_of(text, y=rng.normal(effects[group] + 20 * rng.integers(2, size=4000)), id=group)
    mode = find_modes(density, 0)[0]
    assert not mode.trusted and not mode.problem
    assert density.values(mode.x)["tau"] == pytest.approx(2, rel=0.15)
    spread = density.values(mode.x + mode.scale * rng.normal(size=(200, density.size)))["z"].std(axis=0)
    assert np.median(spread) == pytest.approx(10**-0.5, rel=0.5)


def test_data_that_no_parameters_allow_are_named():
    text = """phi ~ Uniform(0, 1)
              hmm(2, 1, Bernoulli(1) + Bernoulli(0), InitialFixed(c(1, 0)),
                  TransitionFixed(rbind(c(phi, 1 - phi), c(0, 1))))"""
    with pytest.raises(DataError, match="row 4: 1 in column `y`"):
        find_modes(density_of(text, y=[1, 1, 0, 1]), 0)
