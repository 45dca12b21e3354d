"""BayesHMM's examples of states with different priors, 2(a), and with different densities, 2(b)."""

import numpy as np
import pytest
from scipy import special, stats

import hmmc

LOW = np.arange(30) // 5 % 3 == 0
NOISE = np.random.default_rng(0).normal(size=30)
Y = np.where(LOW, -20 + 0.7 * NOISE, 20 + 1.6 * NOISE)


def half_cauchy(scale):
    return f"Student(mu = 0, sigma = {scale}, nu = 1, bounds = list(0, NULL))"


def evidence(y, scale, heavy):
    """The log marginal likelihood of one state's rows, on a grid, and the mean of its spread."""
    mu, sigma, nu = np.meshgrid(
        y.mean() + np.linspace(-3, 3, 61),
        np.geomspace(0.05, 20, 41),
        np.geomspace(0.1, 1e5, 31) if heavy else np.inf,
        sparse=True,
    )
    logs = sum(stats.t.logpdf(value, nu, mu, sigma) for value in y) + stats.norm.logpdf(mu, 0, 10)
    logs += stats.halfcauchy.logpdf(sigma, 0, scale) + np.log(sigma)
    if heavy:
        logs += stats.halfcauchy.logpdf(nu, 0, 10) + np.log(nu)
    return special.logsumexp(logs), np.sum(special.softmax(logs) * sigma)


@pytest.mark.parametrize(("scale", "heavy"), [(1, False), (10, True)], ids=["priors", "densities"])
def test_both_ways_to_label_two_clusters_get_their_mass(scale, heavy):
    """The clusters are so far apart that only two paths matter, and the flat Dirichlets favour neither."""
    second = f"Student(Gaussian(0, 10), {half_cauchy(10)}, {half_cauchy(10)})"
    second = second if heavy else f"Gaussian(Gaussian(0, 10), {half_cauchy(10)})"
    model = hmmc.parse(f"hmm(2, 1, Gaussian(Gaussian(0, 10), {half_cauchy(scale)}) + {second})")
    ways = np.array([[evidence(Y[own], scale, False), evidence(Y[~own], 10, heavy)] for own in (LOW, ~LOW)])
    weights = special.softmax(ways[..., 0].sum(axis=1))
    assert weights.min() > 0.15

    posterior = model.fit(Y, seed=1, progress=False).result
    modes = sorted(posterior.modes, key=lambda mode: mode.means["mu[1]"])
    assert posterior.converged
    np.testing.assert_allclose([mode.weight for mode in modes], weights, atol=0.025)
    spreads = [[mode.means["sigma[1]"], mode.means["sigma[2]"]] for mode in modes]
    np.testing.assert_allclose(spreads, ways[..., 1], rtol=0.05)
