"""Every family of the shared table, from a model's text through the simulator."""

import numpy as np
import pytest
from family_cases import MULTIVARIATE, UNIVARIATE
from scipy import stats

import hmmc

ROWS = 20_000


def simulated(case):
    return (
        hmmc.parse(f"hmm(1, {case.R}, {case.text})").simulate(ROWS, seed=1).iloc[:, : case.R].to_numpy(float)
    )


@pytest.mark.parametrize("case", UNIVARIATE, ids=str)
def test_a_column_has_its_law(case):
    draws = np.sort(simulated(case)[:, 0])
    empirical = np.searchsorted(draws, draws[::200], side="right") / ROWS
    # The Dvoretzky-Kiefer-Wolfowitz bound, which a right sampler breaks once in a million runs.
    assert np.abs(empirical - case.reference.cdf(draws[::200])).max() < np.sqrt(np.log(2e6) / (2 * ROWS))


@pytest.mark.parametrize("case", MULTIVARIATE, ids=str)
def test_columns_have_their_joint_law(case):
    direction = np.random.default_rng(3).normal(size=case.R)
    ours, theirs = simulated(case) @ direction, case.reference.rvs(ROWS, random_state=2) @ direction
    assert stats.ks_2samp(ours.round(9), theirs.round(9)).pvalue > 1e-6
