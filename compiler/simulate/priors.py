"""Exact draws of a model's parameters from their priors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.evaluate import prior_blocks
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.ir import Density, Model, Parameter, Values
from hmmc.compiler.naming import shape_of
from hmmc.compiler.reader import Reader
from hmmc.compiler.simulate.draws import Law, draw
from hmmc.compiler.simulate.ordered import draw_ordered
from hmmc.compiler.symbols import Arg
from hmmc.grammar.diagnostics import HmmcError


def draw_prior(
    model: Model, encoding: Encoding | None, rng: np.random.Generator, draws: int | None = None
) -> Values:
    """One draw of every parameter or, with `draws`, that many along a leading axis."""
    reader, batch = Reader(model), () if draws is None else (draws,)
    values: Values = {}
    for parameter in model.parameters:
        values[parameter.ident] = _draw_parameter(reader, parameter, batch, encoding, values, rng)
    return values


def extend_levels(model: Model, values: Values, encoding: Encoding, rng: np.random.Generator) -> Values:
    """`values`, with the random effects of the levels that `encoding` has gained drawn from their population.

    Any leading axes are draws, and each uses its own hyperparameters.
    """
    reader, extended = Reader(model), dict(values)
    batch = reader.batch_shape(values)
    for parameter in model.parameters:
        known = values[parameter.ident]
        if np.shape(known) != batch + shape_of(parameter, encoding):
            extended[parameter.ident] = _draw_parameter(reader, parameter, batch, encoding, extended, rng)
            extended[parameter.ident][tuple(map(slice, np.shape(known)))] = known
    return extended


def _draw_parameter(
    reader: Reader,
    parameter: Parameter,
    batch: tuple[int, ...],
    encoding: Encoding | None,
    values: Values,
    rng: np.random.Generator,
) -> NDArray[Any]:
    shape = batch + shape_of(parameter, encoding)
    result = np.zeros(shape)
    places = np.arange(result.size).reshape(shape)
    alone: dict[int, Law] = {}  # the density of each entry of an ordered parameter, by its place
    try:
        for prior, block, position in prior_blocks(parameter, places, len(batch)):
            if parameter.mask is not None and block.shape[-1] < 2:
                result.flat[block] = 1
                continue
            densities = prior if isinstance(prior, tuple) else (prior,)
            whole = isinstance(prior, tuple) or prior.family.support.rank > 0
            outer = shape[: len(shape) - whole * len(parameter.event)]
            laws = [_law(reader, parameter, d, values, outer, len(batch), position) for d in densities]
            if isinstance(prior, tuple):
                result.flat[block] = _from_factors(laws, rng)
            elif parameter.ordered:
                alone |= {place: laws[0].take(np.array([i])) for i, place in enumerate(block.flat)}
            else:
                result.flat[block.ravel()] = draw(reader, laws[0], rng, size=shape[-1] if whole else None)
        for line in places.reshape(-1, shape[-1]) if parameter.ordered else ():
            result.flat[line] = draw_ordered(reader, [alone[place] for place in line], rng)
    except HmmcError as error:
        raise HmmcError(f"`{parameter.name}` cannot be drawn from its prior: {error}") from None
    return np.asarray(wrap(result)) if parameter.space == "circle" else result


def _law(
    reader: Reader,
    parameter: Parameter,
    density: Density,
    values: Values,
    shape: tuple[int, ...],
    first_axis: int,
    position: int | None,
) -> Law:
    """A prior at each position of `shape`, or at those that have one `position` on the first axis."""
    padding = len(shape) - first_axis - len(parameter.axes)

    def read(arg: Arg) -> NDArray[Any]:
        return reader.over(arg, parameter.axes, values, padding=padding)

    law = Law.of(density, shape, read)
    if position is not None:
        law = law.take(np.ravel(np.arange(law.n).reshape(shape).take(position, axis=first_axis)))
    return law


def _from_factors(laws: list[Law], rng: np.random.Generator) -> NDArray[Any]:
    from hmmc.compiler.simulate.simplex import Factor, draw_simplex  # SciPy's optimisers are slow to import

    def factor(law: Law, i: int) -> Factor:
        args = tuple(float(arg[i]) for arg in law.args)
        return Factor(law.family, args, max(0.0, law.cuts[0][i], float(law.family.limits(*args)[0])))

    return np.array([draw_simplex([factor(law, i) for law in laws], rng) for i in range(laws[0].n)])
