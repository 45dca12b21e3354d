"""How the model's parameters are held in Stan's `parameters` block.

Most are declared as they are. The rest are put together from parts that Stan has a type for. Every part
is on the natural scale, so no transform of Stan's has to be known to give it a start.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.backends.stan.interface import Interface
from hmmc.compiler.ir import Axis, Density, Parameter, Values


@dataclass(frozen=True)
class Variable:
    """A whole parameter, or its part at one `position` of its first axis."""

    name: str
    parameter: Parameter
    position: int | None = None
    entries: tuple[int, ...] = ()  # of a simplex: those that are free
    floor: tuple[float, ...] = ()  # under those entries, if any is positive; the variable shares the rest

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.parameter.axes if self.position is None else self.parameter.axes[1:]

    def value(self, batch: NDArray[Any]) -> NDArray[Any]:
        """From the parameter's values, with one leading axis."""
        part = batch if self.position is None else batch[:, self.position]
        if not self.entries:
            return part
        # Stan's coordinates are logarithms of the shares.
        shares = np.maximum(part[..., self.entries] - np.array(self.floor or 0.0), 1e-300)
        return shares / shares.sum(axis=-1, keepdims=True)


Variables: TypeAlias = Mapping[str, Sequence[Variable]]  # by the ident of their parameter


def stan_variables(interface: Interface) -> Variables:
    """Call it before any local name is claimed, so that it always gives the same names."""
    return {parameter.ident: _variables(interface, parameter) for parameter in interface.model.parameters}


def to_stan(variables: Variables, batch: Values) -> dict[str, NDArray[Any]]:
    """Values with one leading axis, by the names of the `parameters` block and in its order."""
    parts = (variable for group in variables.values() for variable in group)
    return {part.name: part.value(np.asarray(batch[part.parameter.ident], dtype=float)) for part in parts}


def ordered_type(parameter: Parameter) -> Literal["ordered", "positive_ordered"] | None:
    """Stan's own type for an ordered parameter, if one has its bounds."""
    ranges = {prior.range for prior in parameter.priors if isinstance(prior, Density)}
    if len(ranges) > 1:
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
        states = enumerate(parameter.axes[0].states)
        return tuple(Variable(claim(f"{name}_{state + 1}"), parameter, p) for p, state in states)
    return (Variable(name, parameter),)


def _simplexes(interface: Interface, parameter: Parameter) -> tuple[Variable, ...]:
    name, claim = interface.scope.arrays[parameter.ident], interface.names.claim
    size = len(parameter.event[-1].labels)
    count = len(parameter.mask or parameter.priors)
    free = [tuple(np.flatnonzero(row).tolist()) for row in parameter.mask or [[True] * size] * count]
    floors = [_floor(parameter, position, len(entries)) for position, entries in enumerate(free)]
    if parameter.mask is None and len(set(floors)) == 1:
        whole = claim(f"{name}_spare") if floors[0] else name
        return (Variable(whole, parameter, None, free[0], floors[0]),)
    return tuple(
        Variable(claim(f"{name}_{position + 1}"), parameter, position, entries, floor)
        for position, (entries, floor) in enumerate(zip(free, floors, strict=True))
        if len(entries) > 1
    )


def _floor(parameter: Parameter, position: int, size: int) -> tuple[float, ...]:
    prior = parameter.priors[position % len(parameter.priors)]
    factors = prior if isinstance(prior, tuple) else (prior,) * size
    floor = tuple(max(0.0, float(factor.range[0])) for factor in factors)
    return floor if any(floor) else ()
