"""States whose families differ in support, and priors wound round the circle."""

import numpy as np
import pytest
from scipy import special, stats

import hmmc

GAMMA, NORMAL, POISSON = stats.gamma(2, scale=1 / 3).pdf, stats.norm.pdf, stats.poisson(2).pmf
MIXED = """
a ~ Gamma(2, 1)
hmm(K = 2, initial = InitialFixed(c(0.5, 0.5)), transition = TransitionFixed(matrix(0.5, 2, 2)),
  observation = list(
    u = Gamma(2 * a, 3) + Gaussian(0, a),
    v = ZeroInflated(Gamma(2, 3 * a), 0.2) + Gaussian(0, a),
    w = Bernoulli(0.3) + Poisson(2 * a)))
"""
TABLE = {"u": [-1.0, 0.5, 2.0, 1.0], "v": [-0.5, 0.0, 1.0, 0.7], "w": [3, 0, 1, 2]}
BY_STATE = [
    [0, GAMMA(0.5) * 0.2 * 0.7, GAMMA(2) * 0.8 * GAMMA(1) * 0.3, 0],
    NORMAL(TABLE["u"]) * NORMAL(TABLE["v"]) * POISSON(TABLE["w"]) * [1, 0, 1, 1],
]
EXPECTED = np.log(np.mean(BY_STATE, axis=0)).sum()


@pytest.mark.parametrize("backend", ["numpyro", pytest.param("stan", marks=pytest.mark.stan)])
def test_a_value_outside_one_state_s_support_rules_that_state_out(backend):
    assert hmmc.parse(MIXED).fix({"a": 1}).log_likelihood(TABLE, backend) == pytest.approx(EXPECTED)


def test_the_gradient_is_right_there():
    density = hmmc.parse(MIXED).log_density(TABLE)
    assert density.log_likelihood(np.zeros(1)) == pytest.approx(EXPECTED)
    below, above = (density.value_and_grad(np.array([x]))[0] for x in (-1e-6, 1e-6))
    assert density.value_and_grad(np.zeros(1))[1][0] == pytest.approx((above - below) / 2e-6, rel=1e-6)


def test_a_prior_centred_on_pi_has_no_wall_there():
    model = hmmc.parse("hmm(1, 1, VonMises(Gaussian(3, 0.5), 2))")
    density, angles = model.log_density([3.0]), np.array([2.5, 3.1, 3.2, 4.0])
    found = np.array([density.value_and_grad(np.array([angle]))[0] for angle in angles])
    expected = stats.norm(3, 0.5).logpdf(angles) + 2 * np.cos(angles - 3) - np.log(special.i0(2))
    assert found - found[0] == pytest.approx(expected - expected[0])
    drawn = [model.simulate(1, seed=seed).attrs["parameters"]["mu[1]"] for seed in range(200)]
    assert stats.kstest(np.mod(drawn, 2 * np.pi), stats.norm(3, 0.5).cdf).pvalue > 0.001
