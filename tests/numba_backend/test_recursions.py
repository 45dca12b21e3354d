from dataclasses import replace

import enumeration
import numpy as np
import pytest
from chains import CHAINS, random_chain, single
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

from hmmc.backends.numba import recursions
from hmmc.backends.numba.layout import LANES

each_chain = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)


@each_chain
def test_likelihood_and_state_probabilities_match_the_sum_over_paths(chain):
    paths = enumeration.markov_paths(chain)
    smoothing = recursions.smooth(chain)
    assert_allclose(recursions.log_likelihood(chain), enumeration.log_likelihood(paths), rtol=1e-12)
    assert_allclose(smoothing.log_likelihood, enumeration.log_likelihood(paths), rtol=1e-12)
    assert_allclose(smoothing.filtered, enumeration.filtered(paths), atol=1e-9)
    assert_allclose(smoothing.smoothed, enumeration.smoothed(paths), atol=1e-9)
    assert_allclose(recursions.smoothed(chain), enumeration.smoothed(paths), atol=1e-9)
    assert_allclose(recursions.predict(chain), enumeration.predicted(paths), atol=1e-9)
    assert_allclose(recursions.leave_one_out(chain), enumeration.left_out(paths), atol=1e-9)
    assert recursions.first_impossible_row(chain) is None


@each_chain
def test_viterbi_finds_the_best_path(chain):
    assert_array_equal(recursions.viterbi(chain), enumeration.best_path(enumeration.markov_paths(chain)))


@each_chain
def test_paths_are_drawn_with_their_posterior_frequencies(chain):
    draws = recursions.sample_paths(chain, np.random.default_rng(1), 5000)
    for paths, drawn in zip(
        enumeration.markov_paths(chain), np.hsplit(draws, chain.starts[1:-1]), strict=True
    ):
        numbers = np.ravel_multi_index(drawn.T, (paths.K,) * drawn.shape[1])
        counts = np.bincount(numbers, minlength=len(paths.states))
        lowest, highest = stats.binom.interval(1 - 1e-8, len(drawn), np.minimum(paths.posterior, 1))
        assert np.all((lowest <= counts) & (counts <= highest))


def test_rounding_does_not_build_up_from_lane_to_lane():
    """If it did, no two sweeps would meet, and a long series would be swept once for every lane."""
    T = 400_000
    log_density = np.tile([[0.0, -1.0], [-2.0, 0.0]], (T // 2, 1))
    total = recursions.smoothed(single([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], log_density)).sum(axis=0)
    assert_allclose(total[T // LANES - 1 :: T // LANES], 1, rtol=1e-14)


def test_zeros_stay_exact():
    smoothing = recursions.smooth(CHAINS["recapture"])
    assert_array_equal(smoothing.smoothed[1, :3], 0)
    assert_array_equal(smoothing.filtered[1, [0, 2]], 0)


def test_an_impossible_sequence_leaves_the_others_alone():
    possible = random_chain(2, [3, 4, 2])
    log_density = possible.log_density.copy()
    log_density[:, 5] = -np.inf
    chain = replace(possible, log_density=log_density)
    expected, smoothing = recursions.smooth(possible), recursions.smooth(chain)
    assert recursions.first_impossible_row(chain) == 5
    assert_allclose(recursions.log_likelihood(chain), expected.log_likelihood + np.array([0, -np.inf, 0]))
    assert_allclose(smoothing.smoothed, expected.smoothed * np.repeat([1, 0, 1], [3, 4, 2]))


def test_a_row_that_only_a_forbidden_move_explains_is_found():
    chain = single([1, 0], [[0.5, 0.5], [0, 1]], [[0, 0], [-np.inf, 0], [0, 0], [0, -np.inf]])
    assert recursions.first_impossible_row(chain) == 3


def test_an_outlier_does_not_round_the_other_rows_away():
    plain = single([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], [[0, -1], [0, 0], [-1, 0], [-3, 0], [0, -9]])
    outlying = replace(plain, log_density=plain.log_density - [0, 1e30, 0, 0, 0])
    assert_array_equal(recursions.viterbi(outlying), recursions.viterbi(plain))
    assert_allclose(recursions.smooth(outlying).smoothed, recursions.smooth(plain).smoothed)
    assert_allclose(recursions.leave_one_out(outlying), recursions.leave_one_out(plain))


@pytest.mark.parametrize("staying", [0.5, 0.99, 1 - 1e-9])
def test_lanes_that_begin_in_mid_sequence_agree_with_one_pass(staying):
    log_density = np.random.default_rng(2).normal(0, 0.2, (1203, 2))
    matrix = np.array([[staying, 1 - staying], [1 - staying, staying]])
    forward, backward = [np.log([0.2, 0.8]) + log_density[0]], [np.zeros(2)]
    for row, late_row in zip(log_density[1:], log_density[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + np.log(matrix), axis=0) + row)
        backward.append(np.logaddexp.reduce(np.log(matrix) + late_row + backward[-1], axis=1))
    smoothing = recursions.smooth(single([0.2, 0.8], matrix, log_density))
    assert_allclose(smoothing.log_likelihood, logsumexp(forward[-1]), atol=1e-11, rtol=0)
    assert_allclose(smoothing.smoothed.T, softmax(np.add(forward, backward[::-1]), axis=1), atol=1e-12)


def test_a_million_rows_of_a_mixture_have_its_closed_form():
    weights = np.array([0.2, 0.5, 0.3])
    log_density = np.random.default_rng(3).normal(-40, 3, (1_000_000, 3))
    chain = single(weights, [weights] * 3, log_density)
    joint = log_density + np.log(weights)
    smoothing = recursions.smooth(chain)
    assert_allclose(smoothing.log_likelihood, logsumexp(joint, axis=1).sum(), rtol=1e-12)
    assert np.abs(smoothing.smoothed.T - softmax(joint, axis=1)).max() < 1e-12
    assert_array_equal(recursions.viterbi(chain), joint.argmax(axis=1))
