"""What states are recognised and numbered by: their means, then their spreads, then their parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from hmmc.compiler.contrasts import contrasts
from hmmc.compiler.data.bound import Data
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import POSITIVE, PROBABILITY, REAL, Domain
from hmmc.compiler.ir import Density, Model, Parameter, Values
from hmmc.compiler.laws import emission_moments
from hmmc.compiler.reader import Reader
from hmmc.compiler.symmetry import wholes

# Families that may have no moments are described by their location and scale.
_STAND_INS = {"Cauchy": "Gaussian", "Student": "Gaussian", "MVStudent": "MVGaussian"}
_ROWS = 16  # moments that depend on columns are averaged over this many, evenly spaced
_HUGE = 1e100


@dataclass(frozen=True, eq=False)
class Trait:
    """One number for each draw and state."""

    kind: Literal["mean", "spread", "parameter", "chain"]  # a chain's are of its start and its moves
    values: NDArray[Any]
    domain: Domain
    noise: NDArray[Any]  # the standard error that one row would leave; zero where that is unknown

    def unbounded(self) -> list[NDArray[Any]]:
        """Coordinates in which the draws of one state are roughly Gaussian."""
        if self.domain.space == "circle":
            return [np.cos(self.values), np.sin(self.values)]
        if (self.domain.lower, self.domain.upper) == (0, 1):
            return [logit(self.values.clip(1e-15, 1 - 1e-15))]
        return [np.log(self.values.clip(1 / _HUGE)) if self.domain.lower >= 0 else self.values]


def traits(model: Model, data: Data, draws: Values) -> list[Trait]:
    """The traits of a batch of draws, in the order in which they number states. Angles wrap, so come late."""
    count = len(next(iter(draws.values())))
    found = [*_moments(model, data, draws, count), *_parameters(model, draws, count)]
    places = {"mean": 0, "spread": 1, "parameter": 2, "chain": 4}
    return sorted(found, key=lambda trait: 3 if trait.domain.space == "circle" else places[trait.kind])


def features(found: Sequence[Trait]) -> NDArray[Any]:
    """A (draw, state, feature) array for comparing states."""
    return np.stack([column for trait in found for column in trait.unbounded()], axis=-1)


def _moments(model: Model, data: Data, draws: Values, count: int) -> Iterator[Trait]:
    reader = _plain_reader(model)
    for position, emission in enumerate(model.emissions):
        rows = np.flatnonzero(data.scored[emission.columns[0].name]) if emission.features else np.arange(0)
        rows = rows[:: 1 + len(rows) // _ROWS] if len(rows) else np.arange(1)
        arrays = {column.name: data.arrays[column.name][rows] for column in emission.features}
        with np.errstate(all="ignore"):
            mean, variance = emission_moments(reader, position, draws, arrays)
            domain = _domain_of_means(emission.densities)
            if domain.space == "circle":
                mean = np.angle(np.exp(1j * mean).sum(axis=-2, keepdims=True))
            shape = (count, model.K, mean.shape[-1])
            means = np.broadcast_to(_finite(mean.mean(axis=-2)), shape)
            spreads = np.broadcast_to(_finite(np.sqrt(variance.mean(axis=-2))), shape)
        for column in range(shape[-1]):
            yield Trait("mean", means[..., column], domain, spreads[..., column])
            yield Trait("spread", spreads[..., column], POSITIVE, spreads[..., column] / np.sqrt(2))


def _domain_of_means(densities: tuple[Density, ...]) -> Domain:
    supports = {density.family.support for density in densities}
    if len(supports) == 1:
        return supports.pop()
    return POSITIVE if all(support.lower >= 0 for support in supports) else REAL


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    return np.nan_to_num(values).clip(-_HUGE, _HUGE)


@lru_cache(maxsize=8)
def _plain_reader(model: Model) -> Reader:
    """Of the model with moments that always exist and are cheap: those before any cut."""

    def plain(density: Density) -> Density:
        family = FAMILIES[_STAND_INS.get(density.family.name, density.family.name)]
        return Density(family, density.args[: len(family.arguments)], zero=density.zero)

    emissions = [replace(each, densities=tuple(map(plain, each.densities))) for each in model.emissions]
    return Reader(replace(model, emissions=tuple(emissions)))


def _parameters(model: Model, draws: Values, count: int) -> Iterator[Trait]:
    """Contrasts are left out, since they describe a state only beside the reference."""
    for parts in (parts for parts in wholes(model) if parts[0] not in contrasts(model)):
        columns = [_by_state(model, part, draws[part.ident]) for part in parts]
        kinds = {axis.kind for axis in parts[0].axes}
        for values in np.moveaxis(np.sum(columns, axis=0), -1, 0):
            kind: Any = "parameter" if "state" in kinds else "chain"
            yield Trait(kind, _finite(values), _domain_of(parts[0]), np.zeros((count, model.K)))


def _by_state(model: Model, parameter: Parameter, array: NDArray[Any]) -> NDArray[Any]:
    """A (draw, state, entry) array, which is zero in the states that the parameter does not cover."""
    axes = parameter.axes + parameter.event
    levels = tuple(1 + i for i, axis in enumerate(axes) if axis.kind == "level")
    array, axes = array.mean(axis=levels), tuple(axis for axis in axes if axis.kind != "level")
    own = [i for i, axis in enumerate(axes) if axis.kind in ("state", "from", "to", "move")]
    if len(own) == 2 and axes[own[0]].states == axes[own[1]].states != ():
        array = np.diagonal(array, axis1=1 + own[0], axis2=1 + own[1])
    elif len(own) == 1:
        array = np.moveaxis(array, 1 + own[0], -1)
    else:
        return np.zeros((len(array), model.K, 0))
    axis = axes[own[0]]
    owners = [origin for origin, _ in model.moves] if axis.kind == "move" else list(axis.states)
    placed = np.zeros((model.K, len(array), int(np.prod(array.shape[1:-1]))))
    np.add.at(placed, owners, np.moveaxis(array, -1, 0).reshape(len(owners), *placed.shape[1:]))
    return placed.swapaxes(0, 1)


def _domain_of(parameter: Parameter) -> Domain:
    if parameter.space != "real":
        return {"simplex": PROBABILITY, "circle": Domain("circle")}.get(parameter.space, REAL)
    ends = {prior.range for prior in parameter.priors if isinstance(prior, Density)}
    if not all(lower.is_nonnegative for lower, _ in ends) or any(a.kind == "move" for a in parameter.axes):
        return REAL
    return PROBABILITY if all((upper - 1).is_zero for _, upper in ends) else POSITIVE
