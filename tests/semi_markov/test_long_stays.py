"""Series long enough for stays to leave the window, against a plain sum over every stay."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from segmentations import CASES, Case, law, long_table, negative_binomial, sum_over_stays

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.compiler.evaluate import Evaluator

LAWS = {
    "Poisson(3)": lambda _: law(stats.poisson(3)),
    "Poisson(1200)": lambda _: law(stats.poisson(1200)),
    "NegativeBinomialLocation(5, 0.3)": lambda _: law(negative_binomial(5, 0.3)),
    "Poisson(3, trunc = list(2, 250))": lambda _: law(stats.poisson(3), 2, 250),
    "Poisson(3 * exp(x))": lambda row: law(stats.poisson(3 * np.exp(row.x))),
}


def chain_of(case):
    return build_chain(Evaluator(case.model), case.point, case.data)


def two_states(duration, initial, separation, table):
    text = f"""hmm(K = 2, columns = c("y"), covariates = c("x"), sequence = "id", known = "s",
      observation = Gaussian(-{separation}, 1) + Gaussian({separation}, 1),
      initial = {initial}, duration = {duration})"""
    return Case(text, lambda _, row: [LAWS[duration](row)] * 2, table)


@pytest.mark.parametrize("separation", [0.05, 0.5, 4, 100])
@pytest.mark.parametrize("initial", ["InitialFixed(c(1, 0))", "Stationary()"])
@pytest.mark.parametrize("duration", list(LAWS)[:-1])
def test_log_likelihood(duration, initial, separation):
    case = two_states(duration, initial, separation, long_table(np.random.default_rng(1)))
    assert recursions.log_likelihood(chain_of(case)).sum() == pytest.approx(case.log_likelihood(), rel=1e-12)


@pytest.mark.parametrize("censored", [False, True])
def test_a_stay_whose_probability_underflows(censored):
    states = np.repeat([1, 2, 1], [4, 800, 0 if censored else 1])
    table = pd.DataFrame({"y": 0.0, "x": 0.0, "id": 1, "s": states})
    chain = chain_of(two_states("Poisson(3)", "InitialFixed(c(1, 0))", 1, table))
    long_stay = np.logaddexp.reduce(stats.poisson.logpmf(np.arange(799, 900 if censored else 800), 3))
    expected = stats.poisson.logpmf(3, 3) + long_stay + len(states) * stats.norm.logpdf(1)
    assert long_stay < -3000
    assert recursions.log_likelihood(chain)[0] == pytest.approx(expected, rel=1e-13)
    np.testing.assert_array_equal(recursions.viterbi(chain), states - 1)
    np.testing.assert_allclose(recursions.smooth(chain).smoothed[1], states - 1, atol=1e-10)


@pytest.mark.parametrize(
    ("duration", "separation"), [("Poisson(3)", 0.5), ("Poisson(1200)", 4), ("Poisson(3 * exp(x))", 1)]
)
def test_state_probabilities(duration, separation):
    case = two_states(duration, "Stationary()", separation, long_table(np.random.default_rng(2))[:305])
    chain, ((log_density, *rest),) = chain_of(case), case.sequences()

    def probabilities(t, rows, density):
        """With row t's own log density replaced, one state at a time."""
        totals = []
        for k in range(2):
            changed = log_density[:, :rows].copy()
            changed[:, t] = np.where(np.arange(2) == k, density, -np.inf)
            totals.append(sum_over_stays(changed, *rest))
        return pytest.approx(softmax(totals), abs=1e-9)

    smoothing, left_out = recursions.smooth(chain), recursions.leave_one_out(chain)
    assert smoothing.log_likelihood[0] == pytest.approx(case.log_likelihood(), rel=1e-12)
    for t in (3, 100, 101, 250):
        assert smoothing.smoothed[:, t] == probabilities(t, None, log_density[:, t])
        assert smoothing.filtered[:, t] == probabilities(t, t + 1, log_density[:, t])
        assert left_out[:, t] == probabilities(t, None, 0)


def test_leaving_out_a_row_revives_the_stays_that_it_ruled_out():
    table = pd.DataFrame({"y": 0.0, "x": 0.0, "id": 1, "s": [""] * 400})
    case = two_states("Poisson(1200)", "InitialFixed(c(1, 0))", 1, table.assign(y=np.arange(400) == 200))
    chain = chain_of(case)
    chain.log_density[:, 200] = -1e30, 0
    assert recursions.smooth(chain).smoothed[1, 200] == pytest.approx(1)
    assert recursions.leave_one_out(chain)[0, 200] == pytest.approx(1)


def test_a_far_outlier_in_every_state_changes_only_the_total():
    chain = chain_of(CASES["one law for all"])
    far = replace(chain, log_density=np.where(np.arange(10) == 2, -1e20, chain.log_density))
    np.testing.assert_allclose(recursions.smooth(far).smoothed, recursions.smooth(chain).smoothed, rtol=1e-12)
