"""How a log density bends around a point, measured from its values and gradients alone.

The kernels have no second derivative, and coordinates may differ in size by any factor. So each
direction's own length is found first, and every difference is taken as a fraction of that length.
A *scale* is a matrix whose columns are such directions, or a vector that stands for a diagonal one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Objective: TypeAlias = Callable[[Array], tuple[float, Array]]  # a log density and its gradient

FLAT = 1e-3  # a bend below this, over a direction's own length, is no bend
_STEP = 1e-3
_PROBES = 6
_LONGEST = 1e9  # a direction that has not bent after growing by this factor never does
_TRUSTED_DROP = (0.7, 8.0)  # two sd from the top, where a Gaussian has dropped by 2


@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian, made diagonal: a step of t along column j lowers the density by `bends[j] * t**2 / 2`."""

    directions: Array
    bends: Array

    @property
    def flat(self) -> Array:
        return self.bends < FLAT

    @property
    def scale(self) -> Array:
        """A square root of the covariance, without the flat directions."""
        return self.directions[:, ~self.flat] / np.sqrt(self.bends[~self.flat])


def as_matrix(scale: Array) -> Array:
    return np.diag(scale) if scale.ndim == 1 else scale


def log_volume(scale: Array) -> float:
    """The log of the integral of the unit-height Gaussian that has this scale."""
    size = np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1]
    return float(size + len(scale) * np.log(2 * np.pi) / 2)


def lengths(objective: Objective, x: Array, directions: Array) -> Array:
    """For each column, the multiple at which the density leaves its tangent by about a half.

    That is one sd for a Gaussian. Unlike a second derivative it also means something on a plateau, at a
    kink and where the density is convex.
    """
    value, gradient = objective(x)

    def departure(step: Array) -> float:
        rise = gradient @ step
        gaps = np.abs([objective(x + step)[0] - value - rise, objective(x - step)[0] - value + rise])
        return float(gaps.max()) if np.isfinite(gaps).all() else np.inf

    return np.array([_length(departure, direction) for direction in directions.T])


def _length(departure: Callable[[Array], float], direction: Array) -> float:
    short, long, length = 0.0, np.inf, 1.0
    for _ in range(30):
        gap = departure(length * direction)
        if 0.25 < gap < 1:
            return length
        short, long = (length, long) if gap < 0.5 else (short, length)
        if short > _LONGEST:
            return 1.0
        if long < 1.05 * short:
            break
        if short > 0 and long < np.inf:
            length = float(np.sqrt(short * long))
        else:
            length *= float(np.sqrt(0.5 / np.clip(gap, 1e-4, 1e6)))
    return short or length


def hessian(objective: Objective, x: Array, directions: Array, step: float, central: bool = True) -> Array:
    """Minus the second derivatives along the columns. A difference that is not finite counts as zero."""
    ahead = np.array([objective(x + step * direction)[1] for direction in directions.T])
    if central:
        behind = np.array([objective(x - step * direction)[1] for direction in directions.T])
        change = (behind - ahead) / (2 * step)
    else:
        change = (objective(x)[1] - ahead) / step
    matrix = np.nan_to_num(change @ directions, nan=0, posinf=0, neginf=0)
    return (matrix + matrix.T) / 2


def measure(objective: Objective, x: Array, directions: Array, step: float = _STEP) -> Curvature:
    """The curvature at a top, within the span of `directions`, whose lengths need be only rough.

    Nearly collinear coordinates, such as an intercept and the slope of a year, leave a small
    eigenvalue that rounding swamps. It is measured again along the eigenvectors, each at its own length.
    """
    bends = np.ones(0)
    for _ in range(3 if directions.size else 0):
        directions = directions * lengths(objective, x, directions)
        bends, rotation = np.linalg.eigh(hessian(objective, x, directions, step))
        directions = directions @ rotation
        if bends[0] > 10 * FLAT:
            break
    return Curvature(directions, bends)


def gaussian_scale(objective: Objective, x: Array, units: Array) -> tuple[Array, bool]:
    """A scale for the density around its top, and whether a Gaussian of that scale is a good guide."""
    curvature = measure(objective, x, np.diag(units))
    if not curvature.flat.any() and _predicts(objective, x, curvature.scale):
        return curvature.scale, True
    return curvature.directions * lengths(objective, x, curvature.directions), False


def _predicts(objective: Objective, x: Array, scale: Array) -> bool:
    top = objective(x)[0]
    least, most = _TRUSTED_DROP
    return all(least < top - objective(x + sd * step)[0] < most for step in scale.T for sd in (-2, 2))


def whiten(objective: Objective, x: Array, scale: Array) -> Array:
    """A better scale for climbing from `x`, which need not be a top.

    No direction grows more than tenfold, so that a plateau does not invite a leap.
    """
    directions = as_matrix(scale)
    bends, rotation = np.linalg.eigh(hessian(objective, x, directions, _STEP, central=False))
    return directions @ rotation / np.sqrt(np.maximum(np.abs(bends), 1e-2))


def equilibrate(objective: Objective, x: Array, units: Array, longest: Array, rounds: int) -> Array:
    """A diagonal scale under which the Hessian's rows have about unit norm, at a cost free of its size.

    This is Ruiz's iteration, with the norms estimated from products with vectors of random signs.
    """
    rng = np.random.default_rng(0)
    gradient = objective(x)[1]
    for _ in range(rounds):
        signs = rng.choice([-1.0, 1.0], (_PROBES, len(x)))
        changes = [(objective(x + _STEP * units * sign)[1] - gradient) * units / _STEP for sign in signs]
        norms = np.nan_to_num(np.sqrt(np.mean(np.square(changes), axis=0)), nan=1e6)
        units = np.minimum(units / np.sqrt(np.where(norms > 0, np.clip(norms, 1e-2, 1e6), 1)), longest)
    return units
