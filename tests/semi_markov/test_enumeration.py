"""The kernels against a sum over every segmentation."""

import itertools

import enumeration
import numpy as np
import pandas as pd
import pytest
from segmentations import CASES

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator


@pytest.fixture(scope="module", params=CASES)
def both(request):
    case = CASES[request.param]
    return build_chain(Evaluator(case.model), case.point, case.data), case.paths(), case


def chain_of(text, table):
    model = check_text(text)
    return build_chain(Evaluator(model), {}, bind(model, table))


def test_log_likelihood(both):
    chain, paths, case = both
    expected = enumeration.log_likelihood(paths)
    np.testing.assert_allclose(recursions.log_likelihood(chain), expected, rtol=1e-11)
    assert case.log_likelihood() == pytest.approx(expected.sum(), rel=1e-12)  # the oracle for long series


def test_state_probabilities(both):
    chain, paths, _ = both
    smoothing = recursions.smooth(chain)
    np.testing.assert_allclose(smoothing.smoothed, enumeration.smoothed(paths), atol=1e-11)
    np.testing.assert_allclose(smoothing.filtered, enumeration.filtered(paths), atol=1e-11)
    np.testing.assert_allclose(recursions.predict(chain), enumeration.predicted(paths), atol=1e-11)
    np.testing.assert_allclose(recursions.leave_one_out(chain), enumeration.left_out(paths), atol=1e-11)
    assert recursions.first_impossible_row(chain) is None


def test_most_likely_path(both):
    chain, paths, _ = both
    np.testing.assert_array_equal(recursions.viterbi(chain), enumeration.best_path(paths))


def test_path_frequencies(both):
    chain, paths, _ = both
    draws = recursions.sample_paths(chain, np.random.default_rng(1), 40_000)
    for own, (begin, end) in zip(paths, itertools.pairwise(chain.starts), strict=True):
        codes = np.ravel_multi_index(tuple(draws[:, begin:end].T), (own.K,) * (end - begin))
        counts, expected = np.bincount(codes, minlength=len(own.states)), own.posterior * len(draws)
        assert not counts[expected == 0].any()
        assert (abs(counts - expected) < 5 * np.sqrt(expected) + 3).all()


@pytest.mark.parametrize("initial", ["InitialFixed(c(0.2, 0.3, 0.5))", "Stationary()"])
@pytest.mark.parametrize(
    "duration",
    [
        "Poisson(2) + NegativeBinomial(0.5, 0.1) + Geometric(0.4)",
        "Binomial(1, 2) + Categorical(c(0, 0.5, 0, 0.5), trunc = list(1, 3)) + Bernoulli(0.3)",
        "Poisson(0) + Binomial(0.4, 9, trunc = list(2, 4)) + ZeroInflated(Geometric(0.1), 0.5)",
        "Poisson(2, trunc = list(1, NULL)) + Poisson(3, trunc = list(NULL, 2)) + Poisson(4)",
    ],
)
def test_all_binary_series_have_probability_one(initial, duration):
    series = np.array(list(itertools.product((0, 1), repeat=6)))
    table = pd.DataFrame({"y": series.ravel(), "id": np.arange(len(series)).repeat(6)})
    text = f"""hmm(K = 3, columns = c("y"), sequence = "id", initial = {initial}, duration = {duration},
      observation = Bernoulli(0) + Bernoulli(0.4) + Bernoulli(0.9),
      transition = TransitionFixed(rbind(c(0, 0.3, 0.7), c(1, 0, 0), c(0.5, 0.5, 0))))"""
    assert np.exp(recursions.log_likelihood(chain_of(text, table))).sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("initial", ["InitialFixed(c(0.3, 0.7))", "Stationary()"])
@pytest.mark.parametrize(
    "duration",
    ["Geometric(0.1) + Geometric(0.25)", "NegativeBinomial(1, 1 / 9) + NegativeBinomial(1, 1 / 3)"],
)
def test_geometric_stays_are_a_markov_chain(initial, duration):
    table = pd.DataFrame({"y": np.random.default_rng(2).normal(size=1500)})
    opening = (
        f'hmm(K = 2, columns = c("y"), observation = Gaussian(0, 1) + Gaussian(0.5, 1), initial = {initial}'
    )
    semi = chain_of(f"{opening}, duration = {duration})", table)
    markov = chain_of(f"{opening}, transition = TransitionFixed(rbind(c(0.9, 0.1), c(0.25, 0.75))))", table)
    for answer in (
        recursions.log_likelihood,
        recursions.predict,
        recursions.leave_one_out,
        recursions.viterbi,
    ):
        np.testing.assert_allclose(answer(semi), answer(markov), rtol=1e-10)
    np.testing.assert_allclose(
        recursions.smooth(semi).smoothed, recursions.smooth(markov).smoothed, rtol=1e-9
    )


def test_a_stay_past_its_greatest_length_is_impossible_from_that_row():
    text = """hmm(K = 2, columns = c("y"), observation = Bernoulli(0) + Bernoulli(1),
      initial = InitialFixed(c(0.5, 0.5)), duration = Poisson(2, trunc = list(NULL, 3)))"""
    chain = chain_of(text, pd.DataFrame({"y": [0, 1, 1, 1, 1, 1, 1, 0]}))
    assert recursions.first_impossible_row(chain) == 5
    assert recursions.log_likelihood(chain)[0] == -np.inf
    assert not recursions.smooth(chain).smoothed.any()
