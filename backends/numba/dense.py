"""Smoothing for a chain of few states that can all be reached at every row, as most can.

No weight that matters can then underflow, so plain scaling is exact. It works on the arrays of a `Chain` as
they are: for one pass, dealing the rows into lanes and back costs more time and memory than it saves.
"""

import math
from typing import Any, Final

from hmmc.backends.numba.elementary import exp_of_negative
from hmmc.backends.numba.grid import local_floats, view
from hmmc.backends.numba.jit import inline, kernel
from hmmc.backends.numba.layout import LANES

MOST_STATES: Final = 5
BLOCK: Final = 32 * LANES  # rows whose densities are found together
_SAFE = 1e-60  # against weights this large, what underflowed is nothing


@inline
def _densities(K: int, log_density: Any, first: int, count: int, block: Any, vectors: Any) -> None:
    """Fills `block[k]` with densities over each row's largest, and `block[K]` with the log of that."""
    for n in range(count):
        shift = -1e308
        for k in range(K):
            shift = max(shift, log_density[k, first + n])
        for k in range(K):
            block[k, n] = log_density[k, first + n] - shift
        block[K, n] = shift
    for n in range(K * BLOCK // LANES):
        vectors[n] = exp_of_negative(vectors[n])


@kernel
def forward(
    K: int, initial: Any, transition_: Any, log_density_: Any, starts: Any,
    scratch: Any, filtered_: Any, log_likelihood: Any,
) -> None:  # fmt: skip
    """Gives up, with NaN as the first `log_likelihood`, at a state that is all but out of reach.

    `scratch` has (K + 1) x `BLOCK` zeros, in rows of `LANES`.
    """
    T, last = log_density_.shape[1], transition_.shape[2] - 1
    transition, log_density, filtered = (
        view(transition_, K, last + 1),
        view(log_density_, T),
        view(filtered_, T),
    )
    block = view(scratch, BLOCK)
    weight, prior = local_floats(K), local_floats(K)
    for s in range(len(starts) - 1):
        total, mass = 0.0, 1.0
        for t in range(starts[s], starts[s + 1]):
            n, least = t % BLOCK, mass
            if n == 0:
                _densities(K, log_density, t, min(BLOCK, T - t), block, view(scratch))
            for k in range(K):
                if t == starts[s]:
                    prior[k] = initial[k, min(s, initial.shape[1] - 1)]
                else:
                    chance = 0.0
                    for i in range(K):
                        chance += weight[i] * transition[i, k, min(t, last)]
                    prior[k], least = chance, min(least, chance)
            enough, mass = _SAFE * mass, 0.0
            for k in range(K):
                weight[k] = prior[k] * block[k, n]
                mass += weight[k]
            if not (mass > enough and least > enough):
                log_likelihood[0] = math.nan
                return
            for k in range(K):
                filtered[k, t] = weight[k] * (1 / mass)
            total += block[K, n]
            if mass < _SAFE:
                total, mass = total + math.log(mass), 1.0
                for k in range(K):
                    weight[k] = filtered[k, t]
        log_likelihood[s] = total + math.log(mass)


@kernel
def backward(K: int, transition_: Any, starts: Any, filtered_: Any, smoothed_: Any) -> None:
    T, last = filtered_.shape[1], transition_.shape[2] - 1
    transition, filtered, smoothed = view(transition_, K, last + 1), view(filtered_, T), view(smoothed_, T)
    ratio = local_floats(K)
    for s in range(len(starts) - 1):
        for k in range(K):
            smoothed[k, starts[s + 1] - 1] = filtered[k, starts[s + 1] - 1]
        for t in range(starts[s + 1] - 1, starts[s], -1):
            for j in range(K):
                predicted = 0.0
                for i in range(K):
                    predicted += filtered[i, t - 1] * transition[i, j, min(t, last)]
                ratio[j] = smoothed[j, t] * (1 / predicted)
            for i in range(K):
                message = 0.0
                for j in range(K):
                    message += transition[i, j, min(t, last)] * ratio[j]
                smoothed[i, t - 1] = filtered[i, t - 1] * message
            if t % BLOCK == 0:  # or rounding errors would add up along the sequence
                mass = 0.0
                for i in range(K):
                    mass += smoothed[i, t - 1]
                for i in range(K):
                    smoothed[i, t - 1] /= mass
