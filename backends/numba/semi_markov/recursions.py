"""`backends.numba.recursions` for a chain with `stays`."""

from typing import Any

import numpy as np

from hmmc.backends.numba.chain import Chain, Smoothing
from hmmc.backends.numba.semi_markov.backward import differentiate
from hmmc.backends.numba.semi_markov.law import Array
from hmmc.backends.numba.semi_markov.paths import trace
from hmmc.backends.numba.semi_markov.prediction import log_left_out, log_predicted


def log_likelihood(chain: Chain) -> Array:
    return _forward_backward(chain)[0]


def smooth(chain: Chain) -> Smoothing:
    total, smoothed = _forward_backward(chain)
    return Smoothing(_normalised(_log_filtered(chain)), smoothed, total)


def predict(chain: Chain) -> Array:
    return _normalised(_state_logs(log_predicted, chain))


def leave_one_out(chain: Chain) -> Array:
    return _normalised(_state_logs(log_left_out, chain))


def viterbi(chain: Chain) -> Array:
    path = np.zeros((1, chain.log_density.shape[1]), np.int64)
    trace(_arrays(chain), True, np.zeros((*path.shape, 2)), path)
    return path[0]


def sample_paths(chain: Chain, rng: np.random.Generator, n: int) -> Array:
    paths = np.zeros((n, chain.log_density.shape[1]), np.int64)
    trace(_arrays(chain), False, rng.random((*paths.shape, 2)), paths)
    return paths


def first_impossible_row(chain: Chain) -> int | None:
    impossible = ~(_log_filtered(chain) > -np.inf).any(axis=0)
    return int(impossible.argmax()) if impossible.any() else None


def kernel_inputs(chain: Chain) -> tuple[Array, ...]:
    """What every kernel takes first, from NumPy or JAX arrays. The first four have gradients."""
    stays = chain.stays
    assert stays is not None
    repeats = np.eye(len(stays.laws)) * stays.repeat
    transition = chain.transition * stays.leave[:, None, None] + repeats[:, :, None]
    layout = stays.law_of_row, chain.starts, np.array([stays.equilibrium])
    return chain.initial, transition, chain.log_density, stays.laws, *layout


def _arrays(chain: Chain) -> tuple[Array, ...]:
    """With one layout each, so that a kernel is compiled once."""
    types = (*[float] * 4, np.int64, np.int64, bool)
    return tuple(np.require(x, kind, ("C", "W")) for x, kind in zip(kernel_inputs(chain), types, strict=True))


def _forward_backward(chain: Chain) -> tuple[Array, Array]:
    arrays, total = _arrays(chain), np.empty(len(chain.starts) - 1)
    by_initial, by_transition, smoothed, by_laws = map(np.empty_like, arrays[:4])
    differentiate(*arrays, total, by_initial, by_transition, smoothed, by_laws)
    return total, smoothed


def _state_logs(kernel: Any, chain: Chain) -> Array:
    result = np.full(chain.log_density.shape, -np.inf)
    kernel(_arrays(chain), result)
    return result


def _log_filtered(chain: Chain) -> Array:
    return _state_logs(log_predicted, chain) + _centred(chain.log_density)


def _centred(logs: Array) -> Array:
    largest = logs.max(axis=0)
    return logs - np.where(np.isfinite(largest), largest, 0)


def _normalised(logs: Array) -> Array:
    weights = np.exp(_centred(logs))
    return weights / np.maximum(weights.sum(axis=0), 1)
