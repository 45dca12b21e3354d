"""Formulas for a univariate `Density`: its family's, with the cut and the extra mass at zero applied.

`compiler.split.split` prepares them for printing. A Categorical must first pass through `spelled_out`.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from sympy import oo

from hmmc.compiler.families.record import Formulas
from hmmc.compiler.families.tails import LogBetween
from hmmc.compiler.functions import HALF, LogOneMinusExp, LogSumExp, SafeLog, SafeLog1m, WrapAngle, where
from hmmc.compiler.ir import Constant, Density, Model
from hmmc.compiler.symbols import Arg, Expr, Ref

# sympy takes every symbol to be finite, but a `Constant` of cuts may hold an open end.
_HUGE = 1e300


def spelled_out(density: Density, model: Model) -> Density:
    """The same density with each vector argument as a tuple of its entries."""

    def entries(arg: Arg) -> Arg:
        if not isinstance(arg, Ref):
            return arg
        array = model.array(arg.ident)
        size = np.shape(array.value)[-1] if isinstance(array, Constant) else len(array.event[-1].labels)
        return tuple(Ref(arg.ident, *arg.index, j) for j in range(size))

    pairs = zip(density.family.arguments, density.args, strict=True)
    return replace(density, args=tuple(entries(arg) if slot.domain.rank else arg for slot, arg in pairs))


@lru_cache(maxsize=1024)
def log_density(density: Density, y: Expr) -> Expr:
    """For any y in the family's `support`, or any at all if the density is `fenced`.

    Outside the cut, or the limits that arguments set, it is -inf.
    """
    y = sympy.sympify(y)
    if density.fenced or density.avoids_zero:
        inside = _in_support(density, y)
        stand_in = density.family.support.lower if _counts(density) else HALF
        plain = replace(density, fenced=False, avoids_zero=False)
        return where(inside, log_density(plain, where(inside, y, sympy.nsimplify(stand_in))), -oo)
    if density.wound:
        centre = density.args[density.family.position("location") or 0]
        y = centre + WrapAngle(y - centre)
    if density.zero is None:
        return _cut_log_density(density, y)
    log_zero, log_other = SafeLog(density.zero), SafeLog1m(density.zero)
    if _counts(density):
        at_zero = LogSumExp(log_zero, log_other + _cut_log_density(density, sympy.S.Zero))
        return where(y > 0, log_other + _cut_log_density(density, y), at_zero)
    return where(y > 0, log_other + _cut_log_density(density, where(y > 0, y, HALF)), log_zero)


@lru_cache(maxsize=1024)
def log_cdf(density: Density, y: Expr) -> Expr:
    """The log probability of y or less, for any y; for counts, any whole y. Angles run from -pi."""
    y = _on_line(density, y)
    lower, upper = _open_lower(density), density.upper
    if density.is_cut:
        inside = _log_between(density, lower, y) - log_normaliser(density)
        value = where(y <= lower, -oo, where(y >= upper, 0, inside))
    else:
        value = _log_tails(density, y)[0]
    if density.zero is None:
        return value
    return where(y < 0, -oo, LogSumExp(SafeLog(density.zero), SafeLog1m(density.zero) + value))


def cdf(density: Density, y: Expr) -> Expr:
    return sympy.exp(log_cdf(density, y))


@lru_cache(maxsize=1024)
def log_survival(density: Density, y: Expr) -> Expr:
    """The log probability of more than y, for the same y as `log_cdf`."""
    y = _on_line(density, y)
    lower, upper = _open_lower(density), density.upper
    if density.is_cut:
        inside = _log_between(density, y, upper) - log_normaliser(density)
        value = where(y <= lower, 0, where(y >= upper, -oo, inside))
    else:
        value = _log_tails(density, y)[1]
    return value if density.zero is None else where(y < 0, 0, SafeLog1m(density.zero) + value)


@lru_cache(maxsize=1024)
def log_normaliser(density: Density) -> Expr:
    """The log probability that the family puts within the cut."""
    return _log_between(density, _open_lower(density), density.upper) if density.is_cut else sympy.S.Zero


def formulas_of(density: Density) -> Formulas:
    formulas = density.family.formulas
    if formulas is None:
        raise TypeError(f"{density.family.name} is not a density of scalars")
    return formulas


def _counts(density: Density) -> bool:
    return density.family.support.space == "integer"


def _in_support(density: Density, y: Expr) -> Any:
    support, inflated = density.family.support, density.zero is not None
    lower, upper = (sympy.nsimplify(end) for end in (support.lower, support.upper))
    tests = [sympy.Ne(y, 0)] if density.avoids_zero else []
    if inflated or lower != -oo:
        tests.append(y >= 0 if inflated else y >= lower if support.includes_lower else y > lower)
    if upper != oo:
        tests.append(y <= upper if support.includes_upper else y < upper)
    return sympy.And(*tests)


def _on_line(density: Density, y: Expr) -> Expr:
    return WrapAngle(y) if density.family.support.space == "circle" else sympy.sympify(y)


def _open_lower(density: Density) -> Expr:
    """The greatest value that the lower cut removes."""
    return density.lower - 1 if _counts(density) else density.lower


def _cut_log_density(density: Density, y: Expr) -> Expr:
    whole = formulas_of(density).log_density(y, *density.args)
    if not density.is_cut:
        return whole
    y = _on_line(density, y)
    return whole + where((y >= density.lower) & (y <= density.upper), 0, -oo) - log_normaliser(density)


def _beyond_limits(density: Density, y: Expr) -> tuple[Any, Any]:
    """The conditions under which the family's distribution function is 0 at y, and 1."""
    lower, upper = density.family.limits(*density.args)
    if isinstance(y, Ref):
        lower, upper = (-_HUGE if lower == -oo else lower), (_HUGE if upper == oo else upper)
    below = y < lower if _counts(density) else y <= lower
    return sympy.true if y == -oo else below, sympy.true if y == oo else y >= upper


def _log_tails(density: Density, y: Expr) -> tuple[Expr, Expr]:
    """The family's log distribution and survival functions, extended to every y."""
    formulas, args = formulas_of(density), density.args
    below, above = _beyond_limits(density, y)
    first = density.family.limits(*args)[0]
    inner = where(below | above, first if _counts(density) else HALF, y)
    if _counts(density) and y == first:
        # A cut at zero is common, and this form needs no incomplete gamma or beta function.
        left = formulas.log_density(y, *args)
        right = LogOneMinusExp(left)
    else:
        left, right = formulas.log_cdf(inner, *args), formulas.log_survival(inner, *args)
    return where(below, -oo, where(above, 0, left)), where(below, 0, where(above, -oo, right))


def _log_between(density: Density, lower: Expr, upper: Expr) -> Expr:
    """The family's log probability of more than `lower` and at most `upper`."""
    special = formulas_of(density).log_between
    if special:
        if density.family.support.space == "circle":
            lower, upper = sympy.Max(lower, -sympy.pi), sympy.Min(upper, sympy.pi)
        return special(lower, upper, *density.args)
    cdf_lower, survival_lower = _log_tails(density, lower)
    cdf_upper, survival_upper = _log_tails(density, upper)
    if survival_lower == 0:
        return cdf_upper
    if cdf_upper == 0:
        return survival_lower
    return LogBetween(cdf_lower, cdf_upper, survival_lower, survival_upper)
