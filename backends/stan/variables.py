"""How the model's parameters are held in Stan's `parameters` block.

Most are declared as they are. The rest are put together from parts that Stan has a type for. Every part
is on the natural scale, so no transform of Stan's has to be known to give it a start.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.backends.stan.interface import Interface
from hmmc.compiler.ir import Axis, Density, Parameter, Values


@dataclass(frozen=True)
class Variable:
    """A whole parameter, or its part at one `position` of the axis `along`."""

    name: str
    parameter: Parameter
    along: int = 0
    position: int | None = None
    entries: tuple[int, ...] = ()  # of a simplex: those that are free
    floor: tuple[float, ...] = ()  # under those entries, if any is positive; the variable shares the rest

    @property
    def axes(self) -> tuple[Axis, ...]:
        axes = self.parameter.axes
        return axes if self.position is None else axes[: self.along] + axes[self.along + 1 :]

    def value(self, batch: NDArray[Any]) -> NDArray[Any]:
        """From the parameter's values, with one leading axis."""
        part = batch if self.position is None else np.take(batch, self.position, 1 + self.along)
        if not self.entries:
            return part
        # Stan's coordinates are logarithms of the shares.
        shares = np.maximum(part[..., self.entries] - np.array(self.floor or 0.0), 1e-300)
        return shares / shares.sum(axis=-1, keepdims=True)


def stan_variables(interface: Interface) -> dict[str, tuple[Variable, ...]]:
    """By the ident of their parameter. Call it before any local name is claimed."""
    return {parameter.ident: _variables(interface, parameter) for parameter in interface.model.parameters}


def to_stan(variables: Mapping[str, Sequence[Variable]], batch: Values) -> dict[str, NDArray[Any]]:
    """Values with one leading axis, by the names of the `parameters` block and in its order."""
    parts = (variable for group in variables.values() for variable in group)
    return {part.name: part.value(np.asarray(batch[part.parameter.ident], dtype=float)) for part in parts}


def ordered_axis(parameter: Parameter) -> int:
    return [axis.kind for axis in parameter.axes].index("state")


def ordered_type(parameter: Parameter) -> Literal["ordered", "positive_ordered"] | None:
    """Stan's own type for an ordered parameter, if one has its bounds."""
    ranges = {prior.range for prior in parameter.priors if isinstance(prior, Density)}
    if ordered_axis(parameter) < len(parameter.axes + parameter.event) - 1 or len(ranges) > 1:
        return None
    ((lower, upper),) = ranges
    if upper != sympy.oo:
        return None
    return "ordered" if lower == -sympy.oo else "positive_ordered" if lower.is_zero else None


def _variables(interface: Interface, parameter: Parameter) -> tuple[Variable, ...]:
    name, claim = interface.scope.arrays[parameter.ident], interface.names.claim
    if parameter.space == "circle":
        return (Variable(claim(f"{name}_unwrapped"), parameter),)
    if parameter.space == "simplex":
        return _simplexes(interface, parameter)
    if parameter.ordered and not ordered_type(parameter):
        along = ordered_axis(parameter)
        states = enumerate(parameter.axes[along].states)
        return tuple(Variable(claim(f"{name}_{state + 1}"), parameter, along, p) for p, state in states)
    return (Variable(name, parameter),)


def _simplexes(interface: Interface, parameter: Parameter) -> tuple[Variable, ...]:
    name, claim = interface.scope.arrays[parameter.ident], interface.names.claim
    size = len(parameter.event[-1].labels)
    count = len(parameter.mask or parameter.priors)
    free = [tuple(np.flatnonzero(row).tolist()) for row in parameter.mask or [[True] * size] * count]
    floors = [_floor(parameter, position, len(entries)) for position, entries in enumerate(free)]
    if parameter.mask is None and len(set(floors)) == 1:
        return (
            Variable(claim(f"{name}_spare") if floors[0] else name, parameter, 0, None, free[0], floors[0]),
        )
    return tuple(
        Variable(claim(f"{name}_{position + 1}"), parameter, 0, position, entries, floor)
        for position, (entries, floor) in enumerate(zip(free, floors, strict=True))
        if len(entries) > 1
    )


def _floor(parameter: Parameter, position: int, size: int) -> tuple[float, ...]:
    prior = parameter.priors[position % len(parameter.priors)]
    factors = prior if isinstance(prior, tuple) else (prior,) * size
    floor = tuple(max(0.0, float(factor.range[0])) for factor in factors)
    return floor if any(floor) else ()
