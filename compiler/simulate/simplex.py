"""Exact draws from a density on the simplex that is a product of one factor per entry.

It is rejection sampling. A proposal chooses which entry is the largest, draws the others independently
from step functions that lie above their factors, and gives the largest what is left. Two things keep it
practical. Every factor is multiplied by exp(tilt * x), which changes nothing on the simplex but moves
the factors until they agree. And a Beta factor that is infinite at 1 hands that pole to the other
entries: their sum, which is 1 - x, is at least any weighted geometric mean of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from hmmc.compiler.families.record import Family
from hmmc.compiler.formula import formulas_of
from hmmc.compiler.ir import Density
from hmmc.compiler.numeric import program
from hmmc.compiler.simulate.draws import pick_by_log
from hmmc.grammar.diagnostics import HmmcError

_SMALLEST = 1e-300  # no entry is drawn below this
_LARGEST = 1 - 2.0**-53
_ROUNDS = 200


class Factor(NamedTuple):
    family: Family
    args: tuple[float, ...]
    floor: float


@dataclass(frozen=True, eq=False)
class _Envelope:
    """Arrays by entry and cell, in logs."""

    factors: tuple[Factor, ...]
    edges: NDArray[Any]
    heights: NDArray[Any]  # of each factor, less its pole, at its highest in each cell
    poles: NDArray[Any]  # the power of 1 - x that an entry hands over when it is the largest, or 0
    shares: NDArray[Any]  # [largest, entry]: the power of x that the entry then takes on

    def bounds(self, tilt: float) -> NDArray[Any]:
        return self.heights + np.maximum(tilt * self.edges[:-1], tilt * self.edges[1:])

    def steps(self, largest: int, tilt: float) -> NDArray[Any]:
        """The step functions of the entries that are not the largest, and so are at most a half."""
        lower, upper = self.edges[:-1], self.edges[1:]
        powers = self.shares[largest, :, None] * np.log(lower) + self.poles[:, None] * np.log1p(-upper)
        return np.where(lower < 0.5, self.bounds(tilt) + powers, -np.inf)

    def peaks(self, tilt: float) -> NDArray[Any]:
        return self.bounds(tilt)[:, self.edges[1:] >= 1 / len(self.factors)].max(axis=1)

    def log_masses(self, tilt: float) -> NDArray[Any]:
        """Of the envelope, for each choice of the largest entry."""
        log_widths, entries = np.log(np.diff(self.edges)), np.arange(len(self.factors))
        kinds = np.where(self.poles < 0, entries, np.argmax(self.poles))  # those with no pole share steps
        areas = {kind: logsumexp(self.steps(kind, tilt) + log_widths, axis=1) for kind in set(kinds)}
        return self.peaks(tilt) + [areas[kind][entries != j].sum() for j, kind in enumerate(kinds)] - tilt


def draw_simplex(factors: Sequence[Factor], rng: np.random.Generator) -> NDArray[Any]:
    envelope, tilt, log_masses = _fitted(tuple(factors))
    for attempt in range(_ROUNDS):
        largest = pick_by_log(log_masses[:, None], rng, 8 << min(attempt, 12))
        proposals, accepted = np.empty((len(factors), len(largest))), np.empty(len(largest), dtype=bool)
        for j in np.unique(largest):
            mine = largest == j
            proposals[:, mine], accepted[mine] = _propose(envelope, tilt, int(j), int(mine.sum()), rng)
        if accepted.any():
            return proposals[:, accepted.argmax()]
    raise HmmcError("its factors disagree too sharply to draw from. Use a Dirichlet, or wider factors.")


def _propose(
    envelope: _Envelope, tilt: float, largest: int, count: int, rng: np.random.Generator
) -> tuple[NDArray[Any], NDArray[Any]]:
    steps, totals, peak = _tables(envelope, tilt, largest)
    edges, x = envelope.edges, np.zeros((len(steps), count))
    log_ratio = np.full(count, tilt - peak)
    for i in np.delete(np.arange(len(steps)), largest):
        cells = np.searchsorted(totals[i], rng.random(count) * totals[i, -1], side="right")
        x[i] = rng.uniform(edges[cells], edges[cells + 1])
        log_ratio += envelope.poles[i] * np.log1p(-x[i]) - steps[i, cells]
    rest = x.sum(axis=0)
    x[largest] = 1 - rest
    log_ratio += envelope.poles[largest] * np.log(rest)
    for factor, pole, entry in zip(envelope.factors, envelope.poles, x, strict=True):
        log_ratio += _log_factor(factor, np.clip(entry, _SMALLEST, _LARGEST), pole)
    allowed = (x.argmax(axis=0) == largest) & (x[largest] >= envelope.factors[largest].floor)
    return x, allowed & (-rng.standard_exponential(count) < log_ratio)


@lru_cache(maxsize=32)
def _tables(envelope: _Envelope, tilt: float, largest: int) -> tuple[NDArray[Any], NDArray[Any], float]:
    """The step functions, their running areas, and the height that bounds the largest entry's factor."""
    steps = envelope.steps(largest, tilt)
    areas = steps + np.log(np.diff(envelope.edges))
    totals = np.exp(areas - areas.max(axis=1, keepdims=True).clip(-1e300)).cumsum(axis=1)
    return steps, totals, envelope.peaks(tilt)[largest]


@lru_cache(maxsize=32)
def _fitted(factors: tuple[Factor, ...]) -> tuple[_Envelope, float, NDArray[Any]]:
    """The envelope, the tilt that makes it smallest, and its masses there."""
    envelope = _envelope(factors)
    best = minimize_scalar(
        lambda x: logsumexp(envelope.log_masses(np.sinh(x))), bounds=(-18, 18), options={"xatol": 1e-3}
    )
    if not np.isfinite(best.fun):
        raise HmmcError("its factors leave no probabilities that sum to one.")
    return envelope, np.sinh(best.x), envelope.log_masses(np.sinh(best.x))


def _envelope(factors: tuple[Factor, ...]) -> _Envelope:
    """Every family has at most one mode, so once that is an edge, a cell is highest at one of its ends."""
    floors = np.array([factor.floor for factor in factors])
    tops = np.minimum(1 - (floors.sum() - floors), _LARGEST)
    reach_one = zip(factors, tops == _LARGEST, strict=True)
    poles = np.array([min(f.args[1] - 1, 0) if f.family.name == "Beta" and ok else 0 for f, ok in reach_one])
    grid = np.union1d(np.geomspace(_SMALLEST, 0.02, 4000), np.linspace(0.02, _LARGEST, 4000))
    modes = [_mode(factor, pole, grid) for factor, pole in zip(factors, poles, strict=True)]
    edges = np.union1d(grid, np.clip([0.5, *floors, *tops, *modes], _SMALLEST, _LARGEST))
    logs = np.array([_log_factor(factor, edges, pole) for factor, pole in zip(factors, poles, strict=True)])
    possible = (edges[:-1] >= floors[:, None]) & (edges[1:] <= tops[:, None])
    heights = np.where(possible, np.maximum(logs[:, :-1], logs[:, 1:]), -np.inf)
    # Near zero a factor is about x^(a - 1). Sharing a pole in proportion to a keeps each one integrable.
    with np.errstate(invalid="ignore"):
        a = np.clip(
            np.nan_to_num(1 + (logs[:, 1] - logs[:, 0]) / np.log(edges[1] / edges[0]), nan=1), 1e-9, 1e3
        )
    weights = a * (1 - np.eye(len(a)))
    return _Envelope(factors, edges, heights, poles, poles[:, None] * weights / weights.sum(1, keepdims=True))


def _mode(factor: Factor, pole: float, grid: NDArray[Any]) -> float:
    best = int(np.argmax(_log_factor(factor, grid, pole)))
    near = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 4001)
    return float(near[np.argmax(_log_factor(factor, near, pole))])


def _log_factor(factor: Factor, x: NDArray[Any], pole: float) -> NDArray[Any]:
    """Without the pole."""
    symbols, expression = _formula(factor.family)
    numbers = dict(zip(symbols, (x, *map(np.float64, factor.args)), strict=True))
    return program(expression)(numbers.__getitem__) - pole * np.log1p(-x)


@cache
def _formula(family: Family) -> tuple[Any, Any]:
    symbols = sympy.symbols(f"x:{len(family.arguments) + 1}", real=True)
    return symbols, formulas_of(Density(family, symbols[1:])).log_density(*symbols)
