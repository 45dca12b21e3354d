"""Races climbers up one density, and keeps the distinct tops that they reach."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from hmmc.backends.cores import available_cores
from hmmc.backends.numba import recursions
from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.ir import Parameter
from hmmc.compiler.permutations import Group
from hmmc.fitting.ascent import Climber, Surface, climb, polish
from hmmc.fitting.curvature import Array
from hmmc.fitting.degenerate import collapse, unbounded
from hmmc.fitting.relabel import canonical
from hmmc.fitting.starts import Starter, hyperparameters

_WALL = 18.0  # beyond every start, in logs: 1.5e-8 of a probability or of a spread
_SAME = 1e-3  # log densities closer than this belong to one top
_HOPE = 10.0  # a slow climber further below the best top is given up
_LEVEL = 1e-2  # a smaller slope is none
_ROUNDS = 8
_POLISHES = 5
_THREADED = 2e-4  # seconds a gradient; quicker ones spend their time waiting for the interpreter

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True, eq=False)
class Peak:
    x: Array
    log_density: float
    units: Array  # each coordinate's own length here
    found: int = 1
    problem: str | None = None
    collapsed: bool = False


class Race:
    """The first starts set the walls and the rough units for all the later ones."""

    def __init__(
        self, density: LogDensity, starter: Starter, group: Group, starts: Array, prior: bool, jacobian: bool
    ) -> None:
        self._density, self._starter, self._group = density, starter, group
        self._prior, self._jacobian = prior, jacobian
        self._held = _hyperscales(density, starter) & jacobian
        self.surface = self._walled(starts)
        self.peaks: list[Peak] = []
        self.entered = 0
        heights = [self.surface(x)[0] for x in starts]
        self.units = self.surface.units(starts[np.argmax(np.nan_to_num(heights, nan=-np.inf))])
        began = time.perf_counter()
        self.surface(starts[0])
        self._threads = available_cores() if time.perf_counter() - began > _THREADED else 1

    @property
    def best(self) -> float:
        """The highest top that has no problem."""
        return max((peak.log_density for peak in self.peaks if not peak.problem), default=-np.inf)

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
        if self._threads == 1 or len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(function, items))

    def run(self, starts: Sequence[Array]) -> None:
        starts = [np.where(self._held, self.surface.lower, x) for x in starts]
        climbers = [Climber(x, self.surface(x)[0], self.units) for x in starts]
        climbers = [climber for climber in climbers if np.isfinite(climber.value)]
        self.entered += len(climbers)
        for age in range(1, _ROUNDS + 1):
            climbers = sorted(self.map(partial(climb, self.surface), climbers), key=lambda c: -c.value)
            climbers = [climber for climber in climbers if self._goes_on(climber, age)]

    def _goes_on(self, climber: Climber, age: int) -> bool:
        """Whether it needs another round. If not, it is counted at its top or given up."""
        if self._arrives(climber):
            return False
        if climber.value + (0 if climber.resting else 4 * climber.gain) < self.best - _HOPE:
            if climber.resting and climber.slope < _LEVEL:
                self._record(self._judged(climber, self.units))
            return False
        # A collapse would use every round, and then a polish, on its way to the wall.
        if age > 1 and (problem := self._collapse(climber.x, rising=False)):
            self._record(Peak(climber.x, climber.value, self.units, problem=problem, collapsed=True))
            return False
        if not climber.resting and age < _ROUNDS:
            return True
        climber, units = self._polished(climber)
        if not self._arrives(climber):
            self._record(self._judged(climber, units))
        return False

    def _polished(self, climber: Climber) -> tuple[Climber, Array]:
        climber, units = polish(self.surface, climber, self.units, _POLISHES)
        if wider := self.surface.widened(climber.x):
            self.surface = wider
            return polish(wider, climber, units, _POLISHES)
        return climber, units

    def _record(self, peak: Peak) -> None:
        """Collapses onto the same rows are one, which stands at the furthest that any has gone."""
        for i, old in enumerate(self.peaks):
            if peak.collapsed and old.problem == peak.problem:
                furthest = max(old, peak, key=lambda each: each.log_density)
                self.peaks[i] = replace(furthest, found=old.found + 1)
                return
        self.peaks.append(peak)

    def _arrives(self, climber: Climber) -> bool:
        """Counts the climber in if it is at a known top."""
        for i, peak in enumerate(self.peaks):
            if abs(climber.value - peak.log_density) < _SAME and self._same_labels(climber.x, peak):
                if self._suits_priors_better(climber.x, peak.x):
                    climber, units = self._polished(climber)
                    peak = replace(peak, x=climber.x, log_density=climber.value, units=units)
                self.peaks[i] = replace(peak, found=peak.found + 1)
                return True
        return False

    def _same_labels(self, x: Array, peak: Peak) -> bool:
        """Tops of one height may be labellings that the model tells apart, each with its own mass."""
        if not self._jacobian or is_full(self._group):
            return True
        density = self._density
        here, there = (
            density.unconstrain(canonical(density.model, density.data, density.values(at)))
            for at in (x, peak.x)
        )
        return bool((np.abs(here - there) < peak.units).all())

    def _suits_priors_better(self, x: Array, rival: Array) -> bool:
        """The likelihood cannot choose among labellings that only the priors tell apart."""
        if self._prior or is_full(self._group):
            return False
        here, there = (self._starter.evaluator.log_prior(self._density.values(at)) for at in (x, rival))
        return bool(here > there + 0.01)

    def _judged(self, climber: Climber, units: Array) -> Peak:
        density, x, peak = self._density, climber.x, Peak(climber.x, climber.value, units)
        beyond = self.surface.beyond(x) * ~self._held
        outward = np.sign(beyond) * (np.abs(beyond) > 0.01)
        rising = climber.slope > _LEVEL
        if outward.any():
            rising = outward @ density.value_and_grad(x, prior=False, jacobian=False)[1] > 0.1
        if problem := self._collapse(x, rising):
            return replace(peak, problem=problem, collapsed=True)
        if outward.any():
            return replace(peak, problem=unbounded(density, x, outward))
        if not (climber.resting or self._jacobian):  # a sampler needs only the neighbourhood
            return replace(
                peak, problem="The search was still climbing when it stopped; there may be no top."
            )
        return peak

    def _collapse(self, x: Array, rising: bool) -> str | None:
        values = self._density.values(x)
        smoothed = recursions.smoothed(self._starter.chain(values))
        return collapse(self._starter.evaluator, self._density.data, values, smoothed, rising)

    def _walled(self, starts: Array) -> Surface:
        density, starter = self._density, self._starter
        limited = _coordinates_of(density, lambda p: starter.ranges.is_limited(p, starter.typical))
        lower = np.where(limited, starts.min(axis=0) - _WALL, -np.inf)
        upper = np.where(limited, starts.max(axis=0) + _WALL, np.inf)
        lower[self._held] = upper[self._held] = np.median(starts[:, self._held], axis=0)
        objective = partial(density.value_and_grad, prior=self._prior, jacobian=self._jacobian)
        return Surface(objective, lower, upper, np.where(self._held, 100.0 * density.size, 1.0))


def is_full(group: Group) -> bool:
    """Whether all the states are exchangeable."""
    return group.is_free and len(group.orbits) == 1


def _hyperscales(density: LogDensity, starter: Starter) -> Array:
    """The spreads of random effects. Their joint top lies far from their mass, so a search for the
    mass holds them where the data put them at the start."""
    governing = {ident for p in density.model.parameters if p.random_effect for ident in hyperparameters(p)}
    return _coordinates_of(
        density, lambda p: p.ident in governing and starter.ranges.is_limited(p, starter.typical)
    )


def _coordinates_of(density: LogDensity, chosen: Callable[[Parameter], bool]) -> Array:
    mask = np.zeros(density.size, bool)
    for parameter in filter(chosen, density.model.parameters):
        mask[density.coordinates[parameter.ident]] = True
    return mask
