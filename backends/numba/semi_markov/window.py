"""Sums over the stays under way in one state at one row.

A sum is a plain dot product of weights and probabilities, each kept within exp(+-340) and set to zero
below that. So a term that is lost is at most 1, and a sum above `_TRUSTED` is exact. Any other sum is
done again in logs. Weights are rebuilt from the cells and never from differences of running totals,
which one impossible or far-out row would ruin.
"""

import math

from hmmc.backends.numba.jit import inline, inner, reduction, view
from hmmc.backends.numba.semi_markov.lattice import Lane, by_age
from hmmc.backends.numba.semi_markov.law import NEGLIGIBLE, Array

_RANGE = 340.0
HEADROOM = 140.0  # how far a new weight may exceed the level before the window is rescaled
LIFT = 2 * _RANGE - HEADROOM  # the log of what a product of a weight and a probability is multiplied by
_TRUSTED = math.exp(NEGLIGIBLE + 10)


@inline
def lifted_probability(log_probability: float) -> float:
    return _flushed_exp(log_probability + _RANGE)


@inline
def lifted_weight(log_weight: float) -> float:
    return _flushed_exp(log_weight + _RANGE - HEADROOM)


@inline
def _flushed_exp(x: float) -> float:
    return 0.0 if x < -_RANGE else math.exp(x)


@inner
def log_weights(cells: Array, t: int, terms: Array) -> float:
    """Fills `terms` with the log weights at row t, youngest first, and gives the largest."""
    since, largest = 0.0, -math.inf
    for i in range(len(terms)):
        since += cells[t - i].density
        terms[i] = cells[t - i].entry + since
        largest = max(largest, terms[i])
    return largest


@view
def window_terms(lane: Lane, t: int) -> Array:
    """The window's log weights, in the lane's scratch space."""
    terms = lane.terms[: lane.cells[t].width]
    log_weights(lane.cells, t, terms)
    return terms


@inner
def rescale(terms: Array, level: float, log_weight: Array, weight: Array) -> None:
    for i in range(len(terms)):
        log_weight[i] = terms[i] - level
        weight[i] = lifted_weight(log_weight[i])


@view
def earlier_weights(lane: Lane, t: int) -> Array:
    """The weights as the forward pass had them at row t, for a pass that goes backwards.

    That pass must set `track.stale` on leaving a row that was rescaled.
    """
    cell = lane.cells[t]
    weight = by_age(lane.weight, t, cell.width)
    if lane.track.stale:
        rescale(window_terms(lane, t), cell.level, by_age(lane.log_weight, t, cell.width), weight)
        lane.track.stale = False
    return weight


@inline
def log_dot(weight: Array, probability: Array, level: float) -> float:
    """The log of the window's sum, or NaN if it must be done in logs."""
    total = _dot(weight, probability)
    return math.log(total) - LIFT + level if total > _TRUSTED else math.nan


@reduction
def _dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@inner
def add_to(terms: Array, factors: Array) -> None:
    for i in range(len(terms)):
        terms[i] += factors[i]


@inner
def log_total(terms: Array, best: bool) -> float:
    """The log sum of the terms' exponentials or, with `best`, the largest term."""
    largest = -math.inf
    for term in terms:
        if math.isnan(term):
            return term
        largest = max(largest, term)
    if best or largest == -math.inf:
        return largest
    total = 0.0
    for term in terms:
        if term > largest - NEGLIGIBLE:
            total += math.exp(term - largest)
    return largest + math.log(total)
