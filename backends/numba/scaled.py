"""The forward-backward recursion on probabilities, for all lanes at once (see `layout`).

A lane may begin in mid-sequence, where the lane before it has yet to arrive. It begins from a guess, and
is then swept again from its neighbour's result until the new values meet the old. A chain forgets its
start, so that is soon; one that never forgets is right after `LANES` sweeps, at the cost of scalar code.

A possible state is never lost to underflow: its weight is held up at a floor. The result is then that of
a model whose densities are too high at those places, and is exact if its posterior gives them no mass.
A sequence whose weights are all zero cannot happen: it has log-likelihood -inf, and no gradient.

K is a compile-time constant. `initial` is (1 or N, K, LANES), and `transition` is (1, K, K) or
(any, K, K, LANES). Step n moves by `transition[which[n]]`; steps that share a matrix are consecutive.
A name that ends in `_` is the array behind the view of that name.
"""

import math
import sys
from typing import Any

from hmmc.backends.numba.elementary import exp_of_negative, frexp, log
from hmmc.backends.numba.grid import clear, local, transposed, view
from hmmc.backends.numba.jit import inline, kernel
from hmmc.backends.numba.lanes import from_next_lane, from_previous_lane, maximum, spread, total, where
from hmmc.backends.numba.layout import LANES, LATER, PADDING

# Filtered weights sum to `SCALE` and the floor is 1, so no product with a probability underflows.
SCALE = 1e200
BLOCK = 33  # steps that stay in the cache while moves are counted; odd, to spread them over its sets
_NEGLIGIBLE = 1e-15  # posterior mass
_AGREEMENT = 1e-13  # relative difference at which two sweeps have met
_SMALLEST = sys.float_info.min


@inline
def _multiply(rows: int, columns: int, vector: Any, matrix: Any, product: Any) -> None:
    """`product[:] = vector @ matrix`, four entries at a time so that their additions overlap."""
    for block in range((columns + 3) // 4):
        j, last = 4 * block, columns - 1
        k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        a = b = c = d = spread(-0.0)
        for i in range(rows):
            entry, row = vector[i], matrix[i]
            a, b, c, d = a + entry * row[j], b + entry * row[k], c + entry * row[m], d + entry * row[n]
        product[j], product[k], product[m], product[n] = a, b, c, d


@inline
def _agree(K: int, weight: Any, factor: Any, earlier: Any) -> bool:
    excess = spread(0.0)
    for k in range(K):
        excess = maximum(excess, abs(weight[k] * factor - earlier[k]) - _AGREEMENT * earlier[k])
    return total(excess) == 0.0


@kernel
def forward(
    K: int, initial_: Any, transition_: Any, log_density_: Any, role_: Any, which: Any, floor_: Any,
    predicted_: Any, filtered_: Any, scales_: Any,
) -> None:  # fmt: skip
    """Fills `predicted[n]` and `filtered[n + 1]`, step n's weights before and after its rows are seen.

    `filtered[0]` is what a lane begins from. `scales[n]` has the shift taken off the log densities and the
    factor that restored the sum: a row's log density given the earlier ones is `shift - log(factor)`.
    """
    initial, transition, log_density = view(initial_, K), view(transition_, K, K), view(log_density_, K)
    role, floor = view(role_), floor_[0]
    predicted, filtered, scales = view(predicted_, K), view(filtered_, K), view(scales_, 2)
    N, weight, moved = len(role_), local(K), local(K)
    for sweep in range(LANES):
        for k in range(K):
            guess = spread(SCALE / K)
            weight[k] = filtered[0, k] = from_previous_lane(filtered[N, k], guess) if sweep else guess
        factor, met = spread(1.0), False
        for n in range(N):
            _multiply(K, K, weight, transition[which[n]], moved)
            shift = spread(-1e308)
            for k in range(K):
                shift = maximum(shift, log_density[n, k])
            mass, later, start = spread(-0.0), role[n] == LATER, initial[min(n, len(initial_) - 1)]
            for k in range(K):
                prior, log_p = where(later, moved[k] * factor, SCALE * start[k]), log_density[n, k]
                least = where((prior > 0.0) & (log_p > -math.inf), floor, 0.0)
                predicted[n, k] = prior
                weight[k] = maximum(least, prior * exp_of_negative(log_p - shift))
                mass += weight[k]
            factor = SCALE / maximum(1.0, mass)
            scales[n, 0], scales[n, 1] = where(mass == 0.0, -math.inf, shift), factor
            met = sweep > 0 and _agree(K, weight, factor, filtered[n + 1])
            for k in range(K):
                filtered[n + 1, k] = weight[k] * factor
            if met:
                break
        if met:
            break


@kernel
def backward(
    K: int, transition_: Any, role_: Any, which: Any, predicted_: Any, filtered_: Any, scales_: Any,
    smoothed_: Any, log_likelihood: Any, inexact: Any,
) -> None:  # fmt: skip
    """Fills the state probabilities given whole sequences.

    The last two have one entry each. If `inexact` is set, the work must be done again in log space.
    """
    transition, role, scales = view(transition_, K, K), view(role_), view(scales_, 2)
    predicted, filtered, smoothed = view(predicted_, K), view(filtered_, K), view(smoothed_, K)
    N, message, ratio = len(role_), local(K), local(K)
    for sweep in range(LANES):
        guess, mass, met = spread(1 / SCALE), spread(-0.0), False
        for k in range(K):
            message[k] = from_next_lane(message[k], guess) if sweep else guess
            mass += filtered[N, k] * message[k]
        for k in range(K):  # rounding along a whole lane would keep two sweeps from ever meeting
            message[k] /= where(mass > 0.0, mass, 1.0)
        for n in range(N - 1, -1, -1):
            real, later = where(role[n] == PADDING, 0.0, 1.0), role[n] == LATER
            for k in range(K):
                ratio[k] = filtered[n + 1, k] * message[k]
            met = sweep > 0 and _agree(K, ratio, real, smoothed[n])
            if met:
                break
            for k in range(K):
                smoothed[n, k] = ratio[k] * real
                ratio[k] /= maximum(predicted[n, k], _SMALLEST)
            _multiply(K, K, ratio, transposed(transition[which[n]]), message)
            for k in range(K):
                message[k] = where(later, message[k], 1 / SCALE)
        if met:
            break
    logs, floored, factors = spread(0.0), spread(0.0), spread(1.0)
    for n in range(N):
        factors, power = frexp(factors * scales[n, 1])
        logs += scales[n, 0] - power * math.log(2.0)
        for k in range(K):
            floored += where(filtered[n + 1, k] > scales[n, 1], 0.0, smoothed[n, k])
    log_likelihood[0], inexact[0] = total(logs - log(factors)), total(floored) > _NEGLIGIBLE


@kernel
def chain_gradient(
    K: int, transition_: Any, role_: Any, which: Any, predicted_: Any, filtered_: Any, smoothed_: Any,
    d_initial_: Any, d_transition_: Any, scratch_: Any,
) -> None:  # fmt: skip
    """The log-likelihood's derivatives in the start and the matrix; those in `log_density` are `smoothed`.

    An entry of the matrix that is zero gets zero. `scratch` is (2, K, BLOCK, LANES).
    """
    transition, d_transition = view(transition_, K, K), view(d_transition_, K, K)
    d_initial = view(d_initial_, K)
    predicted, filtered, smoothed = view(predicted_, K), view(filtered_, K), view(smoothed_, K)
    N, role, scratch, sums = len(role_), view(role_), view(scratch_, K, BLOCK), local(K)
    before, after = scratch[0], transposed(scratch[1])
    clear(d_initial_)
    clear(d_transition_)
    for begin in range(0, N, BLOCK):
        steps = min(BLOCK, N - begin)
        for step in range(steps):
            n = begin + step
            later, m = role[n] == LATER, min(n, len(d_initial_) - 1)
            for k in range(K):
                ratio = smoothed[n, k] / maximum(predicted[n, k], _SMALLEST)
                before[k, step], after[step, k] = filtered[n, k], where(later, ratio, 0.0)
                d_initial[m, k] += where(later, 0.0, SCALE * ratio)
            if transition_.ndim == 4:
                matrix, d_matrix = transition[which[n]], d_transition[which[n]]
                for i in range(K):
                    origin = before[i, step]
                    for j in range(K):
                        d_matrix[i, j] += where(matrix[i, j] > 0.0, origin * after[step, j], 0.0)
        if transition_.ndim == 3:
            for i in range(K):
                _multiply(steps, K, before[i], after, sums)
                for j in range(K):
                    d_transition[0, i, j] += total(sums[j]) if transition[0, i, j] > 0.0 else 0.0
