"""Standard errors on the natural scale: the inverse Hessian, carried over by the delta method.

A coordinate on a boundary is held there, and a direction in which the density is flat is left out, so
the other standard errors are conditional on both. What they would move gets none.
"""

from typing import Any, cast

import numpy as np

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.ir import Parameter, Values
from hmmc.compiler.naming import Shown, entries
from hmmc.fitting.curvature import Array, Objective, lengths, measure
from hmmc.fitting.optimum import Estimate, Status

HESSIAN_LIMIT = 2000  # coordinates; past it there are no standard errors
_NEARBY = 4000  # draws
_STEP = 1e-3
_EDGE = 1e-6  # a probability this close to 0 or 1 has run off to it


class _Entries:
    """The reported entries of all parameters and derived quantities, side by side."""

    def __init__(self, density: LogDensity) -> None:
        self._density, self._evaluator = density, Evaluator(density.model)
        arrays: list[Shown] = [*density.model.parameters, *density.model.derived]
        self._entries = [
            (a, name, index) for a in arrays for name, index in entries(a, density.data.encoding)
        ]
        self.names = [name for _, name, _ in self._entries]
        self.spaces = np.array([a.space if isinstance(a, Parameter) else "real" for a, _, _ in self._entries])

    def at(self, xs: Array) -> Array:
        """(points, entries)."""
        values: dict[str, Any] = self._density.values(xs)
        values |= self._evaluator.derived(values)
        columns = [np.broadcast_to(values[a.ident][..., *index], len(xs)) for a, _, index in self._entries]
        return np.reshape(columns, (len(columns), len(xs))).T

    def change(self, origins: Array, ends: Array) -> Array:
        before, after = np.split(self.at(np.concatenate([origins, ends])), 2)
        return np.where(self.spaces == "circle", wrap(after - before), after - before)

    def slopes(self, x: Array, directions: Array) -> Array:
        """(directions, entries)."""
        steps = _STEP * directions.T
        return self.change(x - steps, x + steps) / (2 * _STEP)


def estimates(
    density: LogDensity, objective: Objective, x: Array, rough_units: Array, rng: np.random.Generator
) -> tuple[dict[str, Estimate], Values]:
    """By name; and draws from the Gaussian that gave their standard errors, if there are any."""
    shown, nearby = _Entries(density), {}
    point = shown.at(x[None])[0]
    se, status = np.full(len(point), np.nan), np.full(len(point), "regular", object)
    if len(x) <= HESSIAN_LIMIT:
        directions = np.diag(rough_units * lengths(objective, x, np.diag(rough_units)))
        inward = np.array([_inward(objective, x, direction) for direction in directions.T])
        held = inward != 0
        curvature = measure(objective, x, directions[:, ~held], _STEP if _is_smooth(density) else 1.0)
        slopes = shown.slopes(x, np.hstack([curvature.scale, curvature.directions[:, curvature.flat]]))
        se, loose = (np.linalg.norm(part, axis=0) for part in np.split(slopes, [np.sum(~curvature.flat)]))
        retreats = x + (directions * inward).T[held]
        pull = np.abs(shown.change(np.broadcast_to(x, retreats.shape), retreats)).max(axis=0, initial=0)
        status[loose > se / 10] = "unidentified"
        at_edge = (shown.spaces == "simplex") & (np.minimum(point, 1 - point) < _EDGE)
        status[(pull > 1e3 * (se + loose)) | at_edge] = "boundary"
        se[status != "regular"] = np.nan
        nearby = density.values(x + rng.normal(size=(_NEARBY, np.sum(~curvature.flat))) @ curvature.scale.T)
    return {
        name: Estimate(float(point[i]), float(se[i]), cast(Status, status[i]))
        for i, name in enumerate(shown.names)
    }, nearby


def _inward(objective: Objective, x: Array, direction: Array) -> int:
    """The side on which the density falls if it is level or rising on the other, and otherwise 0."""
    top = objective(x)[0]
    for side in (-1, 1):
        if (
            top - objective(x - side * direction / 4)[0] < 1e-4
            and top - objective(x + side * direction)[0] > 0.05
        ):
            return side
    return 0


def _is_smooth(density: LogDensity) -> bool:
    """A Laplace likelihood is a polygon in its location, whose bend shows only over a whole sd."""
    emissions = density.model.emissions
    return all(each.family.name != "Laplace" for emission in emissions for each in emission.densities)
