"""The recursion's gradient, as JAX gets it, against the expected counts over every path."""

from dataclasses import replace

import enumeration
import jax
import numpy as np
import pytest
from chains import CHAINS, ORDINARY, UNDERFLOWING, random_chain, single
from numpy.testing import assert_allclose, assert_array_equal

from hmmc.backends.numba import markov
from hmmc.backends.numba.layout import from_lanes
from hmmc.backends.numpyro.kernels.chain import value_and_gradient


def differentiate(chain):
    """The log-likelihood, and its derivatives in the logs of the start, the matrix and the densities."""
    lanes, T = markov._in_lanes(chain), chain.starts[-1]
    with jax.enable_x64(True):
        value, parts = jax.tree.map(np.asarray, jax.jit(value_and_gradient)(*lanes))
    assert all(np.isfinite(part).all() for part in parts)
    starts = (parts[0] * lanes.initial).sum(axis=(0, 2))
    moves = parts[1] * lanes.transition
    return value, starts, from_lanes(moves, T) if moves.ndim == 4 else moves[0], from_lanes(parts[2], T)


def expected_moves(chain, sequences):
    K, T = chain.log_density.shape
    counts = np.zeros((K, K, T))
    for paths, begin in zip(sequences, chain.starts, strict=False):
        for t in range(1, paths.states.shape[1]):
            np.add.at(counts[:, :, begin + t], (paths.states[:, t - 1], paths.states[:, t]), paths.posterior)
    return counts if chain.transition.shape[2] > 1 else counts.sum(axis=2)


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_the_gradient_is_the_expected_counts(chain):
    sequences = enumeration.markov_paths(chain)
    smoothed = enumeration.smoothed(sequences)
    value, starts, moves, rows = differentiate(chain)
    assert_allclose(value, enumeration.log_likelihood(sequences).sum(), rtol=1e-12)
    assert_allclose(rows, smoothed, atol=1e-9)
    assert_allclose(starts, smoothed[:, chain.starts[:-1]].sum(axis=1), atol=1e-9)
    assert_allclose(moves, expected_moves(chain, sequences), atol=1e-9)


def test_an_impossible_sequence_gives_minus_infinity_and_no_nan():
    chain = random_chain(2, [3, 4, 2])
    value, _, _, rows = differentiate(
        replace(chain, log_density=np.where(np.arange(9) == 5, -np.inf, chain.log_density))
    )
    assert value == -np.inf
    assert_array_equal(rows[:, 3:7], 0)


def test_a_density_that_is_not_a_number_is_not_hidden():
    chain = random_chain(2, [9])
    chain.log_density[0, 4] = np.nan
    with jax.enable_x64(True):
        assert np.isnan(value_and_gradient(*markov._in_lanes(chain))[0])


def test_moves_are_counted_over_many_blocks_of_rows():
    chain = random_chain(5, [700, 1, 333])
    _, starts, moves, rows = differentiate(chain)
    assert_allclose(starts.sum(), 3)
    assert_allclose(moves.sum(axis=0), np.delete(rows, chain.starts[:-1], axis=1).sum(axis=1))
    assert_allclose(moves.sum(axis=1), np.delete(rows, chain.starts[1:] - 1, axis=1).sum(axis=1))


def scaling_suffices(chain):
    lanes = markov._in_lanes(chain)
    return markov._scaled_smoothing(lanes, markov._scaled_filter(lanes, floor=1.0)) is not None


def test_log_space_is_used_only_when_it_is_needed():
    states = np.repeat([0, 1, 2], 3000)
    y = np.random.default_rng(0).normal(3 * states)
    one_way = [[0.999, 0.001, 0], [0, 0.999, 0.001], [0, 0, 1]]
    assert scaling_suffices(single([1, 0, 0], one_way, -((y[:, None] - [0, 3, 6]) ** 2) / 2))
    assert [name for name, chain in ORDINARY.items() if not scaling_suffices(chain)] == []
    assert [name for name, chain in UNDERFLOWING.items() if scaling_suffices(chain)] == []
