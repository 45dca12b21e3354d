"""The moments, distribution function and quantiles of a density, in NumPy, with its cut and zeros.

Those of an emission have the shape (batch..., K, rows or 1, columns). For a joint density they are each
column's marginal ones. For an angle, the mean is a direction and the variance is circular.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import sympy

from hmmc.compiler import formula
from hmmc.compiler.ir import Density
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.symbols import Column, Expr

Tail: TypeAlias = Callable[[Density, Expr], Expr]  # `formula.log_cdf` or `formula.log_survival`

_NEGLIGIBLE = 1e-15
_MOST_COUNTS = 100_000


def emission_moments(reader: Reader, position: int, values: Arrays, arrays: Arrays) -> tuple[Array, Array]:
    """The mean and the variance; NaN or infinite where the density has none."""
    states = [
        [moments(reader, marginal, values, columns) for marginal, columns in marginals]
        for marginals in _marginals(reader, position, values, arrays)
    ]
    mean, variance = (_joined(reader, [[pair[i] for pair in state] for state in states]) for i in (0, 1))
    return mean, variance


def column_at(reader: Reader, column: Column, tail: Tail, y: Array, values: Arrays, arrays: Arrays) -> Array:
    """(batch..., K, rows): a tail of one observed column's marginal law at `y`, which is (rows,)."""
    position, emission = next((i, e) for i, e in enumerate(reader.model.emissions) if column in e.columns)
    states = [each[emission.columns.index(column)] for each in _marginals(reader, position, values, arrays)]
    return reader.by_state([reader.at(tail, density, y, values, columns) for density, columns in states])


def _joined(reader: Reader, states: list[list[Array]]) -> Array:
    return reader.by_state([np.stack(np.broadcast_arrays(*columns), axis=-1) for columns in states], event=1)


def _marginals(
    reader: Reader, position: int, values: Arrays, arrays: Arrays
) -> Iterator[list[tuple[Density, Arrays]]]:
    """For each of an emission's densities: a univariate one per column, with the arrays that it reads."""
    for density in reader.model.emissions[position].densities:
        joint = density.family.joint
        if not (joint and joint.marginal and joint.marginal_arguments):
            yield [(density, arrays)]
            continue
        args = np.broadcast_arrays(*joint.marginal_arguments(*reader.arguments(density, values, arrays)))
        names = [argument.name for argument in joint.marginal.arguments]
        marginal = Density(joint.marginal, tuple(Column(name, name) for name in names))
        columns = zip(*(np.moveaxis(arg, -1, 0) for arg in args), strict=True)
        yield [(marginal, dict(zip(names, column, strict=True))) for column in columns]


def moments(reader: Reader, density: Density, values: Arrays, arrays: Arrays) -> tuple[Array, Array]:
    """Of a univariate density, as (states or 1, rows or 1). With a cut they are found numerically."""
    inner = formula.spelled_out(replace(density, zero=None), reader.model)
    formulas = formula.formulas_of(inner)
    mean, variance = (reader.arg(f(*inner.args), values, arrays) for f in (formulas.mean, formulas.variance))
    if inner.is_cut:
        mean, variance = _cut_moments(reader, inner, mean, variance, values, arrays)
    if density.zero is not None:
        zero = reader.arg(density.zero, values, arrays)
        mean, variance = (1 - zero) * mean, (1 - zero) * (variance + zero * mean**2)
    mean, variance = np.broadcast_arrays(mean, variance)
    return mean, variance


def _cut_moments(
    reader: Reader, density: Density, whole_mean: Array, whole_variance: Array, values: Arrays, arrays: Arrays
) -> tuple[Array, Array]:
    space = density.family.support.space
    points, weights = (_count_nodes if space == "integer" else _quantile_nodes)(
        reader, density, values, arrays
    )
    weights = weights / weights.sum(0)
    if space == "circle":
        resultant = (weights * np.exp(1j * points)).sum(0)
        return np.angle(resultant), 1 - np.abs(resultant)
    mean = (weights * points).sum(0)
    variance = (weights * (points - mean) ** 2).sum(0)
    # A tail that the cut leaves in place keeps a moment that the whole family lacks from existing.
    lower, upper = (reader.arg(end, values, arrays) for end in density.range)
    unbounded = np.isinf(lower) | np.isinf(upper)
    endless_mean = np.where(np.isinf(lower), np.where(np.isinf(upper), np.nan, -np.inf), np.inf)
    return (
        np.where(unbounded & ~np.isfinite(whole_mean), endless_mean, mean),
        np.where(unbounded & ~np.isfinite(whole_variance), np.inf, variance),
    )


def _leading(reader: Reader, nodes: Array, values: Arrays) -> Array:
    return np.reshape(nodes, (-1, *(1,) * len(reader.batch_shape(values)), 1, 1))


def _quantile_nodes(reader: Reader, density: Density, values: Arrays, arrays: Arrays) -> tuple[Array, Array]:
    """Tanh-sinh quadrature over the probability, which needs no knowledge of where the mass lies."""
    steps = _leading(reader, np.arange(-32, 33) / 8, values)
    logits = np.pi * np.sinh(steps)
    points = _quantile_at_logit(reader, density, logits, values, arrays)
    return points, np.cosh(steps) / np.cosh(logits / 2) ** 2


def _count_nodes(reader: Reader, density: Density, values: Arrays, arrays: Arrays) -> tuple[Array, Array]:
    first, last = quantile(
        reader, density, _leading(reader, [_NEGLIGIBLE, 1 - _NEGLIGIBLE], values), values, arrays
    )
    width = int((last - first).max()) + 1
    if width > _MOST_COUNTS:
        return _quantile_nodes(reader, density, values, arrays)
    points = first + _leading(reader, np.arange(width), values)
    log_pmf = reader.at(formula.log_density, density, np.minimum(points, last), values, arrays)
    return points, np.where(points <= last, np.exp(log_pmf), 0)


def quantile(reader: Reader, density: Density, p: Array, values: Arrays, arrays: Arrays) -> Array:
    """The least y whose distribution function reaches `p`, which broadcasts against (states, rows).

    It holds however far into a tail the cut lies, but costs 64 evaluations: without a cut or extra zeros,
    `Family.quantile` is quicker.
    """
    with np.errstate(divide="ignore"):
        return _quantile_at_logit(reader, density, np.log(p) - np.log1p(-np.asarray(p)), values, arrays)


def _log_odds(density: Density, y: sympy.Expr) -> sympy.Expr:
    return formula.log_cdf(density, y) - formula.log_survival(density, y)


def _quantile_at_logit(
    reader: Reader, density: Density, logit: Array, values: Arrays, arrays: Arrays
) -> Array:
    """Bisects over the float64 numbers in their order, so that every scale is resolved alike."""
    counts = density.family.support.space == "integer"
    ends = formula.spelled_out(density, reader.model).range
    lower, upper = (
        np.clip(reader.arg(end, values, arrays), -1e150, 2.0**53 if counts else 1e150) for end in ends
    )
    if density.zero is not None:
        lower = np.zeros_like(lower)
    below, above = _ordinal(lower) - 1, _ordinal(upper)
    for _ in range(64):
        middle = np.maximum((below >> 1) + (above >> 1) + (below & above & 1), _ordinal(lower))
        y = _from_ordinal(middle)
        reached = reader.at(_log_odds, density, np.floor(y) if counts else y, values, arrays) >= logit
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return _from_ordinal(above)


def _ordinal(x: Array) -> Array:
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _from_ordinal(ordinal: Array) -> Array:
    return np.where(ordinal < 0, -1, 1) * np.abs(ordinal).view(np.float64)
