"""The forward-backward recursion on probabilities, for all lanes at once (see `layout`).

A lane may begin in mid-sequence, where the lane before it has yet to arrive. It begins from a guess, and
is then swept again from its neighbour's result until the new values meet the old. A chain forgets its
start, so that is soon; one that never forgets is right after `LANES` sweeps, at the cost of scalar code.

A possible state is never lost to underflow: its weight is held up at a floor. The backward pass has no
floor, so it shows what share of the likelihood those places added. The result is exact if that is nothing.
A sequence whose weights are all zero cannot happen: it has log-likelihood -inf, and no gradient.

K is a compile-time constant. `initial` is (1 or N, K, LANES), and `transition` is (1, K, K) or
(any, K, K, LANES). Step n moves by `transition[which[n]]`; steps that share a matrix are consecutive.
A name that ends in `_` is the array behind the view of that name.
"""

import math
from typing import Any

from hmmc.backends.numba.elementary import exp_of_negative, frexp, log
from hmmc.backends.numba.grid import clear, local, transposed, view
from hmmc.backends.numba.jit import inline, kernel
from hmmc.backends.numba.lanes import (
    from_next_lane,
    from_previous_lane,
    in_any_lane,
    maximum,
    minimum,
    spread,
    total,
    where,
)
from hmmc.backends.numba.layout import FIRST, LANES, LATER, PADDING

# Filtered weights sum to `SCALE` and the floor is 1, so no product with a probability underflows.
SCALE = 1e200
BLOCK = 33  # steps that stay in the cache while moves are counted; odd, to spread them over its sets
_NEGLIGIBLE = 1e-15  # posterior mass
_AGREEMENT = 1e-13  # relative difference at which two sweeps have met
_AHEAD = 16  # steps whose densities are found together


@inline
def _four_products(rows: int, columns: int, vector: Any, matrix: Any, j: int, product: Any) -> None:
    """`product[j:j + 4] = vector @ matrix[:, j:j + 4]`, together so that their additions overlap."""
    last = columns - 1
    k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
    a = b = c = d = spread(-0.0)
    for i in range(rows):
        entry, row = vector[i], matrix[i]
        a, b, c, d = a + entry * row[j], b + entry * row[k], c + entry * row[m], d + entry * row[n]
    product[j], product[k], product[m], product[n] = a, b, c, d


@inline
def _multiply(K: int, vector: Any, matrix: Any, product: Any) -> None:
    for block in range((K + 3) // 4):
        _four_products(K, K, vector, matrix, 4 * block, product)


@inline
def _agree(K: int, weight: Any, factor: Any, earlier: Any, possible: Any) -> bool:
    """Whether `weight * factor` is `earlier`, wherever `possible` is positive."""
    excess = spread(0.0)
    for k in range(K):
        gap = abs(weight[k] * factor - earlier[k]) - _AGREEMENT * earlier[k]
        excess = maximum(excess, where(possible[k] > 0.0, gap, 0.0))
    return total(excess) == 0.0


@inline
def _exponentiate(K: int, first: int, stop: int, log_density: Any, density: Any, scales: Any) -> None:
    """A loop of its own, since inside the recursion each step would wait for its exponentials."""
    for n in range(first, stop):
        shift = spread(-1e308)
        for k in range(K):
            shift = maximum(shift, log_density[n, k])
        for k in range(K):
            density[n, k] = log_density[n, k] - shift
        scales[n, 0] = shift
    entries = density[first]
    for i in range((stop - first) * K):
        entries[i] = exp_of_negative(entries[i])


@inline
def _hold_up(K: int, weight: Any, prior: Any, log_density: Any, floor: float) -> Any:
    """Raises the weights of possible states to the floor, and gives the new sum."""
    mass = spread(-0.0)
    for k in range(K):
        weight[k] = maximum(where((prior[k] > 0.0) & (log_density[k] > -math.inf), floor, 0.0), weight[k])
        mass += weight[k]
    return mass


@kernel
def forward(
    K: int, initial_: Any, transition_: Any, log_density_: Any, role_: Any, which: Any, floor_: Any,
    density_: Any, filtered_: Any, scales_: Any,
) -> None:  # fmt: skip
    """Fills `density[n]`, over its largest entry, and `filtered[n + 1]`, the weights once step n is seen.

    `filtered[0]` is what a lane begins from. `scales[n]` has the shift taken off the log densities and the
    factor that restored the sum: a row's log density given the earlier ones is `shift - log(factor)`.
    """
    initial, transition, log_density = view(initial_, K), view(transition_, K, K), view(log_density_, K)
    role, floor = view(role_), floor_[0]
    density, filtered, scales = view(density_, K), view(filtered_, K), view(scales_, 2)
    N, weight, moved = len(role_), local(K), local(K)
    for sweep in range(LANES):
        for k in range(K):
            guess = spread(SCALE / K)
            weight[k] = filtered[0, k] = from_previous_lane(filtered[N, k], guess) if sweep else guess
        factor, met = spread(1.0), False
        for n in range(N):
            if sweep == 0 and n % _AHEAD == 0:
                _exponentiate(K, n, min(n + _AHEAD, N), log_density, density, scales)
            _multiply(K, weight, transition[which[n]], moved)
            if in_any_lane(role[n] != LATER):
                later, start = role[n] == LATER, initial[min(n, len(initial_) - 1)]
                factor = where(later, factor, SCALE)
                for k in range(K):
                    moved[k] = where(later, moved[k], start[k])
            mass, least = spread(-0.0), spread(1.0)
            for k in range(K):
                weight[k] = moved[k] * factor * density[n, k]
                mass, least = mass + weight[k], minimum(least, weight[k])
            if in_any_lane(least < 1.0):
                mass = _hold_up(K, weight, moved, log_density[n], floor)
                scales[n, 0] = where(mass == 0.0, -math.inf, scales[n, 0])
            factor = scales[n, 1] = SCALE / maximum(1.0, mass)
            met = sweep > 0 and _agree(K, weight, factor, filtered[n + 1], filtered[n + 1])
            for k in range(K):
                filtered[n + 1, k] = weight[k] * factor
            if met:
                break
        if met:
            break


@inline
def _gain(message: Any, factor: Any, density: Any) -> Any:
    """A state's smoothed probability over its predicted weight. Only an impossible state meets the cap."""
    return minimum(1.0, message * factor) * density


@kernel
def backward(
    K: int, transition_: Any, role_: Any, which: Any, density_: Any, filtered_: Any, scales_: Any,
    messages_: Any,
) -> None:  # fmt: skip
    """Fills `messages[n]`, which turns `filtered[n + 1]` into probabilities given whole sequences."""
    transition, role, scales = view(transition_, K, K), view(role_), view(scales_, 2)
    density, filtered, messages = view(density_, K), view(filtered_, K), view(messages_, K)
    N, message, gain = len(role_), local(K), local(K)
    for sweep in range(LANES):
        guess, mass, met = spread(1 / SCALE), spread(-0.0), False
        for k in range(K):
            message[k] = from_next_lane(message[k], guess) if sweep else guess
            mass += filtered[N, k] * message[k]
        # Rounding along a whole lane would keep two sweeps from ever meeting. A larger loss is the floor's.
        for k in range(K):
            message[k] /= where(mass > 0.5, mass, 1.0)
        for n in range(N - 1, -1, -1):
            met = sweep > 0 and _agree(K, message, 1.0, messages[n], filtered[n + 1])
            if met:
                break
            for k in range(K):
                messages[n, k] = message[k]
                gain[k] = _gain(message[k], scales[n, 1], density[n, k])
            _multiply(K, gain, transposed(transition[which[n]]), message)
            if in_any_lane(role[n] != LATER):
                for k in range(K):
                    message[k] = where(role[n] == LATER, message[k], 1 / SCALE)
        if met:
            break


@kernel
def expectations(
    K: int, transition_: Any, role_: Any, which: Any, density_: Any, filtered_: Any, scales_: Any,
    smoothed_: Any, log_likelihood: Any, inexact: Any, d_initial_: Any, d_transition_: Any, scratch_: Any,
) -> None:  # fmt: skip
    """Turns `smoothed` from messages into probabilities, which are the derivatives in `log_density`.

    The next two have one entry each. If `inexact` is set, the work must be done again in log space.
    The derivatives in the start and the matrix are left out if `d_transition` is empty. An entry of the
    matrix that is zero gets zero. `scratch` is (2, K, BLOCK, LANES).
    """
    transition, d_transition = view(transition_, K, K), view(d_transition_, K, K)
    role, scales, d_initial = view(role_), view(scales_, 2), view(d_initial_, K)
    density, filtered, smoothed = view(density_, K), view(filtered_, K), view(smoothed_, K)
    N, scratch, sums = len(role_), view(scratch_, K, BLOCK), local(K)
    before, after = scratch[0], transposed(scratch[1])
    clear(d_initial_)
    clear(d_transition_)
    logs, floored, factors = spread(0.0), spread(0.0), spread(1.0)
    for begin in range(0, N, BLOCK):
        steps = min(BLOCK, N - begin)
        for step in range(steps):
            n = begin + step
            factor = scales[n, 1]
            factors, power = frexp(factors * factor)
            logs += scales[n, 0] - power * math.log(2.0)
            for k in range(K):
                weight, message = filtered[n + 1, k], smoothed[n, k]
                before[k, step], after[step, k] = filtered[n, k], _gain(message, factor, density[n, k])
                probability = smoothed[n, k] = weight * message
                floored += where(weight > factor, 0.0, probability)
            if in_any_lane(role[n] != LATER):
                d_start = d_initial[min(n, len(d_initial_) - 1)]
                for k in range(K):
                    smoothed[n, k] = where(role[n] == PADDING, 0.0, smoothed[n, k])
                    begins = (role[n] == FIRST) & (smoothed[n, k] > 0.0)
                    d_start[k] += where(begins, SCALE * after[step, k], 0.0)
                    after[step, k] = where(role[n] == LATER, after[step, k], 0.0)
            if transition_.ndim == 4 and len(d_transition_):
                matrix, d_matrix = transition[which[n]], d_transition[which[n]]
                for i in range(K):
                    origin = before[i, step]
                    for j in range(K):
                        d_matrix[i, j] += where(matrix[i, j] > 0.0, origin * after[step, j], 0.0)
        if transition_.ndim == 3 and len(d_transition_):
            for block in range((K + 3) // 4):  # outermost, so that its columns stay in the cache
                for i in range(K):
                    _four_products(steps, K, before[i], after, 4 * block, sums)
                    for j in range(4 * block, min(4 * block + 4, K)):
                        d_transition[0, i, j] += total(sums[j]) if transition[0, i, j] > 0.0 else 0.0
    log_likelihood[0], inexact[0] = total(logs - log(factors)), total(floored) > _NEGLIGIBLE
