"""Pareto-smoothed importance sampling (Vehtari et al. 2024), by ArviZ, on bounded blocks of terms."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from arviz_stats.base.array import array_stats

from hmmc.answers.comparison.terms import log_total
from hmmc.answers.ensemble import Array, Ensemble

_KEPT_NUMBERS = 2**24
_EVEN = 0.9  # weights whose effective share of the draws is this high need no smoothing


class Score(NamedTuple):
    """Of one unit that is left out. `scores` stacks them as (3, units)."""

    elpd: float  # its log predictive density when left out
    fitted: float  # the same when it is not
    pareto_k: float  # NaN where the weights were even enough to be used as they are


def good_k(draws: int) -> float:
    return float(min(1 - 1 / np.log10(max(draws, 11)), 0.7))


def score(left_out: Array, predicted: Array) -> Score:
    """From each draw's log-likelihoods of all that is left out, and of the part that is predicted."""
    log_weights, k = -left_out - log_total(-left_out, 0), np.nan
    if len(left_out) * np.exp(2 * log_weights).sum() >= 1 / _EVEN:
        # ArviZ refuses a tail whose weights are all the same.
        with suppress(ValueError), np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(left_out)
    fitted = log_total(predicted, 0) - np.log(len(predicted))
    return Score(float(log_total(log_weights + predicted, 0)), float(fitted), float(k))


def scores(ensemble: Ensemble, terms: Callable[[Ensemble], Array], units: int) -> Array:
    """`terms` gives (2, draws, units), as `score` takes them.

    If they are too many to hold, one pass finds the plain estimates, and later ones smooth only the units
    whose weights are uneven, a block at a time.
    """
    step = max(1, _KEPT_NUMBERS // (2 * ensemble.size))
    found, smoothed = np.full((3, units), np.nan), np.arange(units)
    if units > step:
        found[:2], evenness = _unsmoothed(ensemble, terms)
        smoothed = np.flatnonzero(evenness <= _EVEN)
    for first in range(0, len(smoothed), step):
        block = smoothed[first : first + step]
        kept = ensemble.gather(partial(_some, terms, block))
        found[:, block] = np.transpose([score(*kept[..., i].T) for i in range(len(block))])
    return found


def _some(terms: Callable[[Ensemble], Array], units: Array, batch: Ensemble) -> Array:
    return terms(batch)[..., units].swapaxes(0, 1)


def _unsmoothed(ensemble: Ensemble, terms: Callable[[Ensemble], Array]) -> tuple[Array, Array]:
    """Sums are taken relative to the first draw. One that overflows is uneven, and so is done again."""
    reference = terms(ensemble.take(slice(1)))

    def sums(batch: Ensemble) -> list[Array]:
        with np.errstate(all="ignore"):
            left_out, predicted = np.exp(terms(batch) - reference)
            return [each.sum(0) for each in (1 / left_out, left_out**-2, predicted / left_out, predicted)]

    with np.errstate(all="ignore"):
        weights, squares, weighted, plain = ensemble.total(sums)
        estimates = reference[1] + np.log([weighted / weights, plain / ensemble.size])
        return estimates, np.nan_to_num(weights**2 / (ensemble.size * squares), posinf=0)
