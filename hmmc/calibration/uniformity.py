"""Exact tests that a quantity's ranks are uniform.

A rank here is a point of (0, 1) that is exactly uniform when the fit is right, so its normal score is
exactly standard normal. The scores' mean and variance are the sharpest tests of a shifted posterior and of
one with the wrong width. The empirical distribution function catches any other departure.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

FALSE_ALARMS: Final = 0.01  # the most often that a right fit may be called wrong, over all quantities
GRID: Final = np.linspace(0, 1, 101)  # where the distribution function is looked at
_TESTS = 3  # of each quantity
_INNER = GRID[1:-1]


@dataclass(frozen=True)
class Finding:
    """What one quantity's ranks show."""

    coverage_50: float  # how often the central interval held the truth
    coverage_90: float
    bias: float  # how far the posterior lies above the truth, in its own standard deviations
    width: float  # the posterior's spread, over the spread that its errors call for
    p_value: float  # allowing for every test of every quantity
    miss: str | None  # None unless `p_value` is below `FALSE_ALARMS`


def level(quantities: int) -> float:
    """Of each test. Bonferroni's share holds however the quantities depend on each other."""
    return FALSE_ALARMS / (_TESTS * quantities)


def examine(ranks: NDArray[Any], quantities: int) -> Finding:
    """One quantity's ranks, when that many quantities are examined in all."""
    n, scores = len(ranks), special.ndtri(ranks.clip(1e-15, 1 - 1e-15))
    bias, squares = -scores.mean(), n * scores.var()
    width = np.sqrt((n - 1) / squares) if squares else 1.0
    tails = special.chdtr(n - 1, squares), special.chdtrc(n - 1, squares)
    p_width, shift = 2 * min(tails) if n > 1 else 1.0, abs(bias) * np.sqrt(n)
    least = min(2 * special.ndtr(-shift), p_width, _shape_p_value(ranks))
    # A narrow posterior magnifies chance errors, which must not be named a bias.
    p_values = {
        "biased high" if bias > 0 else "biased low": 2 * special.ndtr(-shift * min(1, width)),
        "too wide" if width > 1 else "too narrow": p_width,
    }
    return Finding(
        coverage_50=float(np.mean(np.abs(ranks - 0.5) < 0.25)),
        coverage_90=float(np.mean(np.abs(ranks - 0.5) < 0.45)),
        bias=float(bias),
        width=float(width),
        p_value=float(min(1, least * _TESTS * quantities)),
        miss=_kind(p_values, level(quantities)) if least < level(quantities) else None,
    )


def _kind(p_values: dict[str, float], each: float) -> str:
    """Where only the shape failed, a clear lean of the mean or the width is still the best description."""
    clearest = sorted(p_values, key=p_values.__getitem__)
    failed = [kind for kind in clearest if p_values[kind] < each]
    return " and ".join(failed) or (clearest[0] if p_values[clearest[0]] < FALSE_ALARMS else "misshapen")


def detectable(runs: int, quantities: int) -> tuple[float, float]:
    """The bias, and the shortfall of the width, that are caught about half of the time."""
    bias = -special.ndtri(level(quantities) / 2) / np.sqrt(runs)
    freedom = max(runs - 1, 1)
    return float(bias), float(1 - np.sqrt(freedom / special.chdtri(freedom, level(quantities) / 2)))


def counts(ranks: NDArray[Any]) -> NDArray[Any]:
    """How many ranks are at most each point of `GRID`."""
    return np.searchsorted(np.sort(ranks), GRID, side="right")


def band(n: int, chance: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The narrowest limits that the `counts` of n uniform ranks leave anywhere with at most this chance."""
    safe, unsafe = chance / len(GRID), min(1.0, 2 * chance)
    tails = _every_tail(n)
    for _ in range(30):
        middle = np.sqrt(safe * unsafe)
        safe, unsafe = (middle, unsafe) if _escape(n, *_limits(tails > middle)) <= chance else (safe, middle)
    return _limits(tails > safe)


def _shape_p_value(ranks: NDArray[Any]) -> float:
    """The chance of a count as far in its tail as the furthest here (Säilynoja et al. 2022)."""
    n = len(ranks)
    furthest = _tails(n, counts(ranks)[1:-1]).min()
    if furthest < 1e-12:  # the exact chance would be lost to rounding
        return float(furthest * len(_INNER))
    # The margin keeps a count and its mirror image together, whatever the rounding.
    return _escape(n, *_limits(_every_tail(n) > furthest * (1 + 1e-9)))


def _tails(n: int, count: NDArray[Any]) -> NDArray[Any]:
    """Twice the smaller tail of the binomial law of the count at each inner point of the grid."""
    return 2 * np.minimum(special.bdtr(count, n, _INNER), special.bdtrc(count - 1, n, _INNER))


@lru_cache(maxsize=1)
def _every_tail(n: int) -> NDArray[Any]:
    return _tails(n, np.arange(n + 1)[:, None])


def _limits(allowed: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and greatest count at each point of the grid, from a (count, inner point) mask."""
    n, lower = len(allowed) - 1, allowed.argmax(axis=0)
    return np.r_[0, lower, n], np.r_[0, lower + allowed.sum(axis=0) - 1, n]


def _escape(n: int, lower: NDArray[Any], upper: NDArray[Any]) -> float:
    """The chance that the counts leave these limits. They are a Poisson process, given its total."""
    if (upper < lower).any():
        return 1.0
    arrivals = stats.poisson.pmf(np.arange((upper[1:] - lower[:-1]).max() + 1), n / (len(GRID) - 1))
    inside = np.zeros(n + len(arrivals) + 1)
    inside[0] = 1
    for (low, next_low), (high, next_high) in zip(pairwise(lower), pairwise(upper), strict=True):
        inside[low : high + len(arrivals)] = np.convolve(inside[low : high + 1], arrivals)
        inside[:next_low] = inside[next_high + 1 :] = 0
    return float(1 - inside[n] / stats.poisson.pmf(n, n))
