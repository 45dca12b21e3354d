"""Names the optima that are no answer: a state collapsed on a few values, or a density with no top."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import convolve1d

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.data.bind import where
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Emission, Model, Values
from hmmc.compiler.naming import entries
from hmmc.compiler.symbols import Column, refs_in
from hmmc.fitting.curvature import Array, Objective
from hmmc.fitting.display import listed
from hmmc.fitting.impossible import shown_value
from hmmc.fitting.ranges import Ranges

AGAINST_COLLAPSE = (
    "Give the spread a lower bound at the data's resolution, as in `bounds = list(0.05, NULL)`, share it "
    "with `equal = TRUE`, use fewer states, or use `ZeroInflated` or a family for counts if those fit."
)
_FEW_ROWS = 3  # beyond those that a regression can fit exactly
_NARROW = np.log(100)  # against the widest state, for a state on one value or a few rows
_VANISHING = np.log(1e4)  # against the data's own spread, for a state that is still shrinking
_UNVISITED = 0.05  # expected rows
_SPIKE = 5  # times as common as the values beside it
_BESIDE = 4  # distinct values on each side


@dataclass(frozen=True, eq=False)
class _Fit:
    """How closely one state hugs the rows that it holds, in one continuous emission."""

    emission: Emission
    state: int
    rows: Array
    tightness: float  # the log of how many times narrower it is than the data
    lead: float  # the same against the widest state


def collapse(evaluator: Evaluator, data: Data, values: Values, smoothed: Array, rising: bool) -> str | None:
    """A sentence if a state has shrunk onto tied values or a few rows. `rising`: no top was reached."""
    for fit in sorted(_fits(evaluator, data, values, smoothed), key=lambda fit: -fit.tightness):
        few = len(fit.rows) <= _FEW_ROWS + len(fit.emission.features)
        narrow = fit.lead > _NARROW and (few or len(_tied(fit, data)) == len(fit.emission.columns))
        if (narrow or (rising and fit.tightness > _VANISHING)) and _can_vanish(evaluator, data, values, fit):
            return _collapse_sentence(fit, data)
    return None


def _can_vanish(evaluator: Evaluator, data: Data, values: Values, fit: _Fit) -> bool:
    """False if the model fixes the state's spread or keeps it from zero, however narrow that makes it."""
    density, ranges = fit.emission.in_state(fit.state), Ranges(evaluator.model, data.encoding)
    lowest, highest = dict(values), dict(values)
    for parameter in evaluator.model.parameters:
        if parameter.space == "real":
            lowest[parameter.ident], highest[parameter.ident] = ranges.limits(parameter, values)
    for argument, arg in zip(density.family.arguments, density.args, strict=True):
        if argument.role == "location" or not any(ref.ident in values for ref in refs_in(arg)):
            continue
        if argument.domain.rank == 2:
            return True
        if argument.role == "spread" and not (evaluator.arg(arg, lowest, data.arrays) > 0).all():
            return True
        is_shape = argument.role is None and density.family.position("location") is None
        if argument.role == "concentration" or is_shape:
            return not (evaluator.arg(arg, highest, data.arrays) < argument.domain.upper).all()
    return False


def spikes(model: Model, data: Data) -> list[Array]:
    """For each continuous emission that has one, the rows of a value far commoner than those beside it.

    Rounding ties values too, but all alike, and a state gains nothing by holding one of them.
    """
    found = []
    for _, emission, held in _continuous(model, data):
        y = data.arrays[emission.columns[0].name]
        distinct, counts = np.unique(y[held], return_counts=True)
        beside = convolve1d(counts / (2 * _BESIDE), [1] * _BESIDE + [0] + [1] * _BESIDE, mode="mirror")
        excess = counts - _SPIKE * beside
        if excess.max() >= 0:
            found.append(np.flatnonzero(held & (y == distinct[excess.argmax()])))
    return found


def _continuous(model: Model, data: Data) -> Iterator[tuple[int, Emission, Array]]:
    """The emissions that can collapse, with their positions and the rows to which they give a density."""
    for position, emission in enumerate(model.emissions):
        if any(density.family.support.space == "integer" for density in emission.densities):
            continue
        held = np.all([data.scored[column.name] for column in emission.columns], axis=0)
        if any(density.zero is not None for density in emission.densities):
            held &= data.arrays[emission.columns[0].name] != 0
        if held.any():
            yield position, emission, held


def _fits(evaluator: Evaluator, data: Data, values: Values, smoothed: Array) -> Iterator[_Fit]:
    for position, emission, held in _continuous(evaluator.model, data):
        spread = sum(np.log(data.arrays[column.name][held].std() or 1) for column in emission.columns)
        log_density = evaluator.emission(position, values, data)
        rows = [np.flatnonzero(held & (chances > 0.5)) for chances in smoothed]
        tightness = {k: log_density[k, own].mean() + spread for k, own in enumerate(rows) if len(own)}
        for k, tight in tightness.items():
            yield _Fit(emission, k, rows[k], tight, tight - min(tightness.values()))


def _tied(fit: _Fit, data: Data) -> list[Column]:
    return [column for column in fit.emission.columns if not np.ptp(data.arrays[column.name][fit.rows])]


def _collapse_sentence(fit: _Fit, data: Data) -> str:
    tied, count, first = _tied(fit, data), len(fit.rows), int(fit.rows[0])
    names = ", ".join(f"`{data.names[column.source]}`" for column in tied or fit.emission.columns)
    if count == 1:
        place = f"the single value of {names} in {where(data, first)}"
    elif tied:
        place = (
            f"the {count} rows where `{data.names[tied[0].source]}` is {shown_value(data, tied[0], first)}"
        )
    else:
        place = f"{count} rows of {names} that it fits almost exactly, from {where(data, first)}"
    return f"A state's spread collapses to zero on {place}, where the likelihood grows without limit."


def unbounded(density: LogDensity, x: Array, outward: Array) -> str:
    """A sentence for a density that keeps rising from `x` along `outward`."""
    parameters = [p for p in density.model.parameters if outward[density.coordinates[p.ident]].any()]
    here, further = density.values(x), density.values(x + 3 * outward)
    names = []
    for parameter in parameters:
        now, then = here[parameter.ident], further[parameter.ident]
        for name, index in entries(parameter, density.data.encoding):
            if abs(then[index]) < abs(now[index]) / 2:
                names.append(f"`{name}` goes to 0")
            elif abs(then[index]) > abs(now[index]) * 2:
                names.append(f"`{name}` grows")
    names = names or [f"`{parameter.name}` nears its bound" for parameter in parameters]
    return f"The density is unbounded: it grows without limit as {listed(names, quote='', most=5)}."


def endless_direction(objective: Objective, x: Array) -> Array | None:
    """A coordinate along which the density, far from `x`, rises steadily, as under Dirichlet(0.5)."""
    for position, side in itertools.product(range(len(x)), (-1, 1)):
        direction = side * (np.arange(len(x)) == position)
        near, far = (objective(x + distance * direction)[1] @ direction for distance in (30, 40))
        if near > 0.01 and abs(far - near) < near / 100:
            return direction
    return None


def unvisited(model: Model, smoothed: Array) -> list[str]:
    """The labels of the states that no row is likely to be in."""
    return [model.states[k] for k in np.flatnonzero(smoothed.sum(axis=1) < _UNVISITED)]
