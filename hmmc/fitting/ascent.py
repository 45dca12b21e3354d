"""Climbing from one point, in coordinates that the curvature has made alike in size."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from hmmc.fitting.curvature import Array, Objective, equilibrate, lengths, whiten

DENSE_LIMIT = 100  # coordinates; beyond it a Hessian costs a climb more than it saves
_SETTLED = 1e-5  # a fresh round that gains less has reached the top


@dataclass(frozen=True, eq=False)
class Surface:
    """A log density with soft walls, so that a climb towards an endless rise still comes to rest.

    Beyond a wall the density falls away as `stiffness * distance**2 / 2`. Only logs and log odds have
    walls; the others' are infinite.
    """

    objective: Objective
    lower: Array
    upper: Array
    stiffness: Array

    def __call__(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.objective(x)
        beyond = self.beyond(x)
        push = self.stiffness * beyond
        return value - push @ beyond / 2, gradient - push

    def beyond(self, x: Array) -> Array:
        return x - np.minimum(np.maximum(x, self.lower), self.upper)

    def widened(self, x: Array) -> "Surface | None":
        """The surface with a wall moved out, if that holds `x` back from a rise that is not endless."""
        beyond = self.beyond(x) * (self.lower < self.upper)
        outward = np.sign(beyond) * (np.abs(beyond) > _SETTLED)
        if not outward.any():
            return None
        value, slopes = self.objective(x + 5 * outward)
        fading = outward * (np.abs(slopes) < np.abs(beyond) / 10)
        if not (fading.any() and np.isfinite(value)):
            return None
        return replace(self, lower=self.lower - 15 * (fading < 0), upper=self.upper + 15 * (fading > 0))

    def units(self, x: Array, rough: Array | None = None) -> Array:
        """Each coordinate's own length at `x`."""
        guess = np.full(len(x), 0.1) if rough is None else rough
        if len(x) <= DENSE_LIMIT:
            return guess * lengths(self, x, np.diag(guess))
        return equilibrate(self, x, guess, self.longest, rounds=12 if rough is None else 3)

    @property
    def longest(self) -> Array:
        return np.where(np.isfinite(self.lower), 2.0, np.inf)


@dataclass(frozen=True, eq=False)
class Climber:
    x: Array
    value: float
    scale: Array
    slope: float = np.inf  # the steepest, per unit of the scale
    gain: float = np.inf  # over the second half of the last round
    resting: bool = False  # the last round ended before its steps ran out


def climb(surface: Surface, climber: Climber, tolerance: float = 1e-3) -> Climber:
    """One round of L-BFGS, after the scale has been fitted to the climber's place."""
    origin, size = climber.x, len(climber.x)
    if size <= DENSE_LIMIT:
        scale, steps = whiten(surface, origin, climber.scale), 30 + size
    else:
        scale, steps = equilibrate(surface, origin, climber.scale, surface.longest, rounds=2), 80
    stretch = np.dot if scale.ndim == 2 else np.multiply
    best, history = Climber(origin, -np.inf, scale), []

    def descent(z: Array) -> tuple[float, Array]:
        nonlocal best
        x = origin + stretch(scale, z)
        value, gradient = surface(x)
        gradient = stretch(gradient, scale)
        slope = np.abs(gradient).max()
        if not np.isfinite(value + slope):
            # A finite setback makes the line search step back, where infinity would end it.
            return 1 - min(climber.value, best.value), np.zeros(size)
        if value > best.value:
            best = Climber(x, value, scale, slope)
        history.append(best.value)
        return -value, -gradient

    options = {"maxfun": steps, "gtol": tolerance, "ftol": 1e-15, "maxcor": 20}
    with np.errstate(all="ignore"):
        result = minimize(descent, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    if not history:
        return replace(climber, gain=0.0, resting=True)
    return replace(best, gain=best.value - history[len(history) // 2], resting=result.status != 1)


def polish(surface: Surface, climber: Climber, units: Array, rounds: int) -> tuple[Climber, Array]:
    """Climbs until a round in freshly measured units gains nothing; `resting` says whether one did.

    A scale carried from a distant start can be so short that any slope looks level.
    """
    for _ in range(rounds):
        units = surface.units(climber.x, units)
        before, climber = climber.value, climb(surface, replace(climber, scale=units), tolerance=1e-5)
        if climber.value - before < (100 * _SETTLED if climber.resting else _SETTLED):
            return replace(climber, resting=True), units
    return replace(climber, resting=False), units
