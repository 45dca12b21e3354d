"""The forward-backward recursion on logarithms, one row at a time: slower than `scaled`, and always exact.

Arrays are laid out as in `layout`, with any number of lanes, so a (K, T) array serves as (1, K, T).
The arguments are those of `scaled`, where an axis of lanes may have length 1. The functions take their
sizes from the arrays, so they are compiled once for all models.
"""

import math
from typing import Any

from hmmc.backends.numba.grid import clear, transposed, view
from hmmc.backends.numba.jit import inline, inner, kernel
from hmmc.backends.numba.layout import LATER, PADDING

_SAFE_SUM = 1e-280  # terms that underflowed cannot have changed a sum this large


@inline
def _by_lane(array: Any) -> Any:
    """An (N, K, lanes) array, indexed by lane, step and state."""
    return transposed(view(array, array.shape[1], array.shape[2]))


@inline
def _vector_at(array: Any, lane: int, n: int) -> Any:
    return _by_lane(array)[min(lane, array.shape[2] - 1), min(n, len(array) - 1)]


@inline
def _matrix_at(array: Any, lane: int, number: int) -> Any:
    _, K, _, lanes = array.shape
    return transposed(view(array, K, K, lanes))[min(lane, lanes - 1), number]


@inline
def _largest(K: int, logs: Any) -> float:
    """Finite, so that it can be subtracted from any of them."""
    top = -1e308
    for k in range(K):
        top = max(top, logs[k])
    return top


@inner
def _normalise(K: int, logs: Any, weight: Any) -> float:
    """Makes them sum to one, and gives the log of their sum. `weight` gets them as probabilities."""
    top, mass = _largest(K, logs), 0.0
    for k in range(K):
        weight[k] = math.exp(logs[k] - top)
        mass += weight[k]
    if mass == 0.0:
        return -math.inf
    log_mass = math.log(mass)
    for k in range(K):
        logs[k] = logs[k] - top - log_mass
        weight[k] /= mass
    return top + log_mass


@inner
def _log_product(K: int, logs: Any, weight: Any, matrix: Any, product: Any) -> None:
    """`product[:] = log(exp(logs) @ matrix)`. `weight` is `exp(logs)`, which will do unless a sum is tiny."""
    for j in range(K):
        top, mass = 0.0, 0.0
        for i in range(K):
            mass += weight[i] * matrix[i, j]
        if mass < _SAFE_SUM:
            top, mass = -1e308, 0.0
            for i in range(K):
                top = max(top, logs[i] + math.log(matrix[i, j]))
            for i in range(K):
                mass += math.exp(logs[i] + math.log(matrix[i, j]) - top)
        product[j] = top + math.log(mass)


@inline
def _weigh(K: int, prior: Any, log_density: Any, posterior: Any, weight: Any) -> float:
    """Bayes' rule, giving the log evidence. A huge log density is taken out before it can swamp the prior."""
    shift = -1e308
    for k in range(K):
        shift = max(shift, log_density[k]) if prior[k] > -math.inf else shift
    for k in range(K):
        posterior[k] = prior[k] + (log_density[k] - shift) if prior[k] > -math.inf else -math.inf
    return shift + _normalise(K, posterior, weight)


@kernel
def forward(
    initial: Any, transition: Any, log_density: Any, role: Any, which: Any,
    predicted: Any, filtered: Any, evidence: Any, scratch: Any,
) -> None:  # fmt: skip
    """Fills the log probabilities of the states before and after each row is seen.

    `evidence[n, 0]` gets the rows' log density given the earlier ones. `scratch` is (2, K).
    """
    N, K, lanes = log_density.shape
    weight, previous = view(scratch, K)[0], _by_lane(filtered)[0, 0]
    for lane in range(lanes):
        for n in range(N):
            prior = _by_lane(predicted)[lane, n]
            if role[n, lane] == LATER:
                _log_product(K, previous, weight, _matrix_at(transition, lane, which[n]), prior)
            else:
                for k in range(K):
                    prior[k] = math.log(_vector_at(initial, lane, n)[k])
            previous = _by_lane(filtered)[lane, n]
            evidence[n, 0, lane] = _weigh(K, prior, _by_lane(log_density)[lane, n], previous, weight)


@kernel
def backward(transition: Any, log_density: Any, role: Any, which: Any, ahead: Any, scratch: Any) -> None:
    """Fills the log density of each sequence's later rows given the state now, up to a constant a row."""
    N, K, lanes = log_density.shape
    weight, logs = view(scratch, K)[0], view(scratch, K)[1]
    matrix, continues = _matrix_at(transition, 0, 0), False
    for lane in range(lanes - 1, -1, -1):
        for n in range(N - 1, -1, -1):
            message = _by_lane(ahead)[lane, n]
            if continues:
                _log_product(K, logs, weight, transposed(matrix), message)
            else:
                for k in range(K):
                    message[k] = 0.0
            _weigh(K, message, _by_lane(log_density)[lane, n], logs, weight)
            matrix, continues = _matrix_at(transition, lane, which[n]), role[n, lane] == LATER


@kernel
def gradient(
    initial: Any, transition_: Any, log_density: Any, role: Any, which: Any,
    log_likelihood: Any, smoothed: Any, d_initial: Any, d_transition_: Any,
    predicted: Any, filtered: Any, evidence: Any, scratch: Any,
) -> None:  # fmt: skip
    """All that `scaled` finds, from arrays of the same shapes. The last four are scratch space."""
    N, K, lanes = log_density.shape
    by_lane = (len(transition_), K, K, -1)
    transition, d_transition = transition_.reshape(by_lane), d_transition_.reshape(by_lane)
    forward(initial, transition, log_density, role, which, predicted, filtered, evidence, scratch)
    backward(transition, log_density, role, which, smoothed, scratch)
    log_likelihood[0] = 0.0
    clear(d_initial)
    clear(d_transition)
    weight, before = view(scratch, K)[0], _by_lane(filtered)[0, 0]
    for lane in range(lanes):
        for n in range(N):
            now, prior = _by_lane(smoothed)[lane, n], _by_lane(predicted)[lane, n]
            _weigh(K, _by_lane(filtered)[lane, n], now, now, weight)
            matrix, d_matrix = (
                _matrix_at(transition, lane, which[n]),
                _matrix_at(d_transition, lane, which[n]),
            )
            real = role[n, lane] != PADDING
            log_likelihood[0] += evidence[n, 0, lane] if real else 0.0
            for j in range(K):
                if real and now[j] > -math.inf:
                    if role[n, lane] == LATER:
                        for i in range(K):
                            d_matrix[i, j] += math.exp(before[i] - prior[j] + now[j]) if matrix[i, j] else 0.0
                    else:
                        _vector_at(d_initial, lane, n)[j] += math.exp(now[j] - prior[j])
                now[j] = weight[j] if real else 0.0
            before = _by_lane(filtered)[lane, n]
