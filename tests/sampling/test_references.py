"""A reference state is a convention, so it must not blend the states of a fit."""

import numpy as np
import pandas as pd
import pytest

import hmmc

MODEL = """hmm(K = 3, R = 1, sequence = "id", observation = Gaussian(Gaussian(0, 10), 0.5),
  initial = InitialSoftmax(Gaussian(0, 1), v = c(1)))"""


def panel(starts):
    """Short sequences, of which `starts[k]` begin in state k. States are so distinct as to be known."""
    rng = np.random.default_rng(0)
    first = np.repeat(np.arange(len(starts)), starts)
    states = np.column_stack([first, rng.integers(len(starts), size=(len(first), 3))])
    return pd.DataFrame({"id": np.arange(len(first)).repeat(4), "y": rng.normal(5 * states, 0.5).ravel()})


def test_a_fit_has_one_mode_whose_log_odds_average_over_the_references():
    starts = np.array([4, 20, 9])
    fit = hmmc.parse(MODEL).fit(panel(starts), seed=1, progress=False)
    table = fit.summary()
    np.testing.assert_allclose(table["mean"][["mu[1]", "mu[2]", "mu[3]"]], [0, 5, 10], atol=0.3)
    assert len(fit.result.modes) == 1 and not fit.result.warnings

    # By quadrature, with each state in turn as the one that the prior measures against.
    scores = np.stack(np.meshgrid(0, *[np.linspace(-5, 6, 221)] * 2), axis=-1).reshape(-1, 3)
    prior = sum(np.exp(-((scores - scores[:, [k]]) ** 2).sum(axis=1) / 2) for k in range(3))
    weight = prior * np.exp(scores @ starts - starts.sum() * np.log(np.exp(scores).sum(axis=1)))
    found = table.loc[["vBeta[2,1]", "vBeta[3,1]"]]
    errors = (found["mean"] - np.average(scores[:, 1:], axis=0, weights=weight)) / found["sd"]
    assert (errors.abs() * np.sqrt(found["ess_bulk"])).max() < 4


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_maximum_likelihood_numbers_the_states_upward(seed):
    table = hmmc.parse(MODEL).optimize(panel([4, 20, 9]), mle=True, seed=seed).summary()
    found = table["estimate"][["vBeta[2,1]", "vBeta[3,1]"]]
    np.testing.assert_allclose(found, np.log([20 / 4, 9 / 4]), atol=1e-3)
