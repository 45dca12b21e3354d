"""Refusing observations that no state can produce, and finding values that stand in for missing ones."""

import math
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.data.arrange import row_name
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.observations import category_count
from hmmc.compiler.families.record import Domain
from hmmc.compiler.ir import Density, Emission, Model, Parameter
from hmmc.compiler.reader import Reader
from hmmc.compiler.symbols import STATE, Column, Expr, columns_in, refs_in
from hmmc.grammar.diagnostics import DataError

_TURN = 2 * math.pi + 1e-2  # angles may run from -pi or from 0, and be rounded
_SIMPLEX_TOLERANCE = 1e-6


def check_support(model: Model, emission: Emission, data: Data) -> None:
    densities = _distinct_supports(model, emission)
    for column in emission.columns:
        if data.present[column.name].any():
            _check_column(model, emission, densities, column, data)
    if emission.densities[0].family.support.rank == 1:
        _check_totals(model, emission, densities, data)


def inside(domain: Domain, values: NDArray[Any]) -> NDArray[Any]:
    """Which entries a domain allows, each taken alone."""
    if domain.space == "circle":
        return np.abs(values) <= _TURN
    ok = values == np.rint(values) if domain.space == "integer" else np.ones(values.shape, dtype=bool)
    if domain.lower > -math.inf:
        ok &= values >= domain.lower if domain.includes_lower else values > domain.lower
    if domain.upper < math.inf:
        ok &= values <= domain.upper if domain.includes_upper else values < domain.upper
    return ok


def describe(domain: Domain, lower: float = -math.inf, upper: float = math.inf) -> str:
    """A domain in words, after a further cut that includes its ends."""
    words = {"integer": "whole numbers", "circle": "angles in radians"}.get(domain.space, "numbers")
    limits = []
    if (low := max(lower, domain.lower)) > -math.inf:
        limits.append(f"{'from' if domain.includes_lower or low > domain.lower else 'above'} {low:.10g}")
    if (high := min(upper, domain.upper)) < math.inf:
        limits.append(f"{'up to' if domain.includes_upper or high < domain.upper else 'below'} {high:.10g}")
    return " ".join([words, *limits])


def typical_value(emission: Emission) -> float:
    """A value in the support that depends on no parameter."""
    density = emission.densities[0]
    domain = density.family.support
    if domain.rank:
        return 1 / len(emission.columns) if domain.space == "simplex" else 0.0
    ends = zip(density.range, (domain.lower, domain.upper), strict=True)
    lower, upper = (float(end) if end.is_number else fallback for end, fallback in ends)
    if domain.space == "integer" and math.isfinite(lower):
        return lower
    if math.isfinite(lower) and math.isfinite(upper):
        return (lower + upper) / 2
    return min(max(0.0, lower + 1), upper - 1)


def _distinct_supports(model: Model, emission: Emission) -> list[Density]:
    """The density in each state, or the one that runs over them if its limits do not."""
    first = emission.densities[0]
    deciding = first.parts if first.family.support.rank else _limits(first)
    if len(emission.densities) == 1 and not any(STATE in ref.index for ref in refs_in(deciding)):
        return [first]
    return [emission.in_state(state) for state in range(model.K)]


def _limits(density: Density) -> tuple[Expr, Expr, Expr, Expr]:
    own = density.family.support.space == "circle"
    lower, upper = (-sympy.oo, sympy.oo) if own else density.family.limits(*density.args)
    return sympy.sympify(lower), density.lower, sympy.sympify(upper), density.upper


def _known(model: Model, expression: Expr, data: Data, otherwise: float) -> Any:
    """An expression's value at each row, or `otherwise` where parameters or absent covariates decide it."""
    if expression.is_number:
        return float(expression)
    if any(isinstance(model.array(ref.ident), Parameter) for ref in refs_in(expression)):
        return otherwise
    values = np.reshape(Reader(model).arg(expression, {}, data.arrays), -1)
    for column in columns_in(expression):
        values = np.where(data.present[column.name], values, otherwise)
    return values


def _range(model: Model, emission: Emission, density: Density, data: Data) -> tuple[Any, Any]:
    lower, lower_cut, upper, upper_cut = _limits(density)
    lowest = np.maximum(_known(model, lower, data, -math.inf), _known(model, lower_cut, data, -math.inf))
    highest = np.minimum(_known(model, upper, data, math.inf), _known(model, upper_cut, data, math.inf))
    if density.family.name == "Categorical":
        highest = np.minimum(highest, category_count(model, emission) or math.inf)
    return lowest, highest


def _check_column(
    model: Model, emission: Emission, densities: list[Density], column: Column, data: Data
) -> None:
    values = data.arrays[column.name]
    wrong = data.present[column.name].copy()
    for density in densities:
        lower, upper = _range(model, emission, density, data)
        ok = inside(density.family.support, values)
        if np.any(lower > -math.inf) or np.any(upper < math.inf):
            cut = _wrapped(values) if density.family.support.space == "circle" else values
            ok &= (cut >= lower) & (cut <= upper)
        if density.zero is not None:
            ok |= values == 0
        wrong &= ~ok
    if not wrong.any():
        return
    t, others = int(np.argmax(wrong)), int(wrong.sum()) - 1
    supports = []
    for density in densities:
        lower, upper = (
            np.broadcast_to(end, values.shape)[t] for end in _range(model, emission, density, data)
        )
        supports.append(f"{density.family.name} ({describe(density.family.support, lower, upper)})")
    raise DataError(
        f"{row_name(data.rows, data.row_numbers, t)}, column `{data.names[column.source]}`: "
        f"{values[t]:.15g} is outside the support of {' and of '.join(dict.fromkeys(supports))}"
        f"{f', like {others:,} more' if others else ''}. {_way_out(densities[0], values[t])}"
    )


def _wrapped(angles: NDArray[Any]) -> NDArray[Any]:
    """The same directions between -pi and pi, where a density's cuts are."""
    return np.where(np.abs(angles) <= math.pi, angles, (angles + math.pi) % math.tau - math.pi)


def _way_out(density: Density, value: float) -> str:
    name, domain = density.family.name, density.family.support
    if domain.space == "circle" and abs(value) > _TURN:
        return "If the angles are in degrees, multiply them by pi / 180."
    if value in (-9, -99, -999, -9999):
        return "If it marks a missing value, leave the cell empty."
    if name == "Categorical" and value == 0:
        return "Categories count from 1: add 1 to the column, or use Bernoulli for 0 and 1."
    if name == "Bernoulli" and value == 2:
        return "For values 1 and 2, use Categorical."
    if value == 0 and domain.lower == 0 and domain.space == "real" and not domain.rank and density.lower <= 0:
        return f"To allow exact zeros, write ZeroInflated({name}(...), p = Beta(1, 1))."
    if domain.space == "integer" and value % 1:
        return "Use a continuous density, or mend the value."
    return "Mend the value, leave the cell empty to treat it as missing, or choose a density that allows it."


def _check_totals(model: Model, emission: Emission, densities: list[Density], data: Data) -> None:
    """Counts add up to their trials and shares to one. A row with gaps may fall short."""
    present = np.array([data.scored[column.name] for column in emission.columns])
    total = np.sum([data.arrays[column.name] for column in emission.columns], axis=0, where=present)
    wrong, targets = present.any(axis=0), []
    for density in densities:
        if density.family.support.space == "simplex":
            target = 1.0
        elif density.family.name == "Multinomial":
            target = _known(model, density.args[1], data, math.nan)
        else:
            return
        targets.append(np.broadcast_to(target, total.shape))
        excess = total - target
        wrong &= np.where(present.all(axis=0), np.abs(excess), excess) > _SIMPLEX_TOLERANCE
    if wrong.any():
        t = int(np.argmax(wrong))
        headers = ", ".join(
            f"`{data.names.get(column.source, column.source)}`" for column in emission.columns
        )
        counts = densities[0].family.name == "Multinomial"
        raise DataError(
            f"{row_name(data.rows, data.row_numbers, t)}, columns {headers}: the values add up to "
            f"{total[t]:.10g}, but those of {densities[0].family.name} add up to {targets[0][t]:.10g}. "
            + ("If the total varies by row, give `N` a column." if counts else "Divide each row by its sum.")
        )
