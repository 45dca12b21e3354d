"""The cases in which a scaled recursion, or Stan's own `hmm_marginal`, goes wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from stan_cases import enumerated, load, simulated, stan_target

from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.run import log_likelihood
from hmmc.compiler.data.bind import bind
from hmmc.compiler.simulate.priors import draw_prior

pytestmark = pytest.mark.stan

USUAL = {
    "mu": [0.0, 3.0],
    "sigma": [1.0, 1.0],
    "initial": [0.5, 0.5],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
}
HARD = {
    "far outlier": ([0.1, 2.5, 4000.0, 3.2, -0.3], {}),
    "tight densities": ([0.0, 3.0, 3.0, 1e-200], {"sigma": [1e-150, 1e-150]}),
    "large offset": (5e6 + np.array([0.3, 9.4, 8.1, -2.2]), {"mu": [5e6, 5e6 + 9], "sigma": [3.0, 3.0]}),
    "states far apart": ([0.3, 5e6 + 0.002, 5e6, -1.0], {"mu": [0.0, 5e6], "sigma": [1.0, 0.001]}),
    "late evidence": ([0.0, 40.0, 40.0, 40.0], {"mu": [0.0, 40.0], "transition": [[1, 1e-290], [1e-290, 1]]}),
    "unlikely start": ([0.0, 40.0], {"mu": [40.0, 0.0], "initial": [1, 1e-290]}),
    "one row": ([1.0], {}),
}


@pytest.mark.parametrize("name", HARD)
def test_values_are_exact_and_gradients_finite(name):
    y, changes = HARD[name]
    model = load("regimes")
    data = bind(model, pd.DataFrame({"y": y}))
    values = {ident: np.array(value) for ident, value in (USUAL | changes).items()}
    assert log_likelihood(model, data, values) == pytest.approx(enumerated(model, data, values), rel=1e-9)
    if name != "tight densities":  # whose true gradient is beyond float64
        assert np.isfinite(stan_target(model, data, {k: v[None] for k, v in values.items()})[1]).all()


def test_a_long_series_neither_underflows_nor_drifts():
    model, y = load("regimes"), np.random.default_rng(0).normal(3, 2, 200_000)
    values = {ident: np.array(value) for ident, value in USUAL.items()} | {"mu": np.ones(2)}
    found = log_likelihood(model, bind(model, y), values)
    assert found == pytest.approx(stats.norm.logpdf(y, 1, 1).sum(), rel=1e-12)


@pytest.mark.parametrize("rarest", [1e-3, 1e-40, 1e-280])
def test_hmm_marginal_is_shielded_from_outliers_and_rare_moves(rarest):
    rng = np.random.default_rng(3)
    model = load("priors", sequence="id")
    assert "hmm_marginal(" in print_program(model)
    data = simulated(model, rng)
    data.arrays["data"][[0, 1, 2, 7]] = [-900.0, 700.0, -800.0, 3000.0]
    values = draw_prior(model, data.encoding, rng) | {"transition": rarest + (1 - 4 * rarest) * np.eye(4)}
    assert log_likelihood(model, data, values) == pytest.approx(enumerated(model, data, values), rel=1e-10)
    assert np.isfinite(stan_target(model, data, {k: v[None] for k, v in values.items()})[1]).all()


@pytest.mark.parametrize(
    ("y", "count"),
    [
        ([0.0, 40.0, 40.0, 40.0], [1, 4, 6, 5]),  # the first row all but rules out what the others prove
        ([40.0, 0.0, 0.0, 0.0], [1, 4, 6, 5]),
        ([39.0, 5e6, 5e6 + 0.001, np.nan], [2, 0, 0, 0]),
        ([39.0, 5e6, 5e6, 40.0], [2, 0, 0, 3]),  # the last count rules out the state that fits
    ],
)
def test_zeros_stay_exact(y, count):
    model = load("one_way")
    data = bind(model, pd.DataFrame({"id": [1, 1, 1, 1, 2], "y": [*y, 0.5], "count": [*count, 1]}))
    assert log_likelihood(model, data, {}) == pytest.approx(enumerated(model, data, {}), rel=1e-12)
