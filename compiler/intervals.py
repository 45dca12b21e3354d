"""Interval arithmetic on the IR's expressions, for all rows of data at once.

An interval is a pair of numbers or arrays. NaN marks a value that may be undefined, such as the
logarithm of a negative number. A parameter meets the end of its range with probability zero, so ends
are treated as limits: `1 / sigma` is positive, and `0 * a` is zero.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.families.record import Domain
from hmmc.compiler.functions import InvLogit, LogSumExp, Phi
from hmmc.compiler.ir import Condition, Constant, Density, Model, Parameter
from hmmc.compiler.symbols import Column, Expr, Index, Ref

Interval: TypeAlias = tuple[Any, Any]
Arrays: TypeAlias = Callable[[str], Parameter | Constant]

_ANY: Interval = (-math.inf, math.inf)
_ENTRIES = {"simplex": (0.0, 1.0), "cholesky_corr": (-1.0, 1.0), "circle": (-math.pi, math.pi)}
_INCREASING: dict[Any, Callable[[Any], Any]] = {
    sympy.exp: np.exp,
    sympy.log: np.log,
    InvLogit: lambda x: np.exp(-np.logaddexp(0, -x)),
    Phi: np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2, otypes=[float]),
}
_INCREASING_IN_EACH: dict[Any, Any] = {sympy.Max: np.maximum, sympy.Min: np.minimum, LogSumExp: np.logaddexp}


class Bounds:
    """Bounds of expressions over every value of the parameters, and of any column not in `columns`."""

    def __init__(self, arrays: Arrays, columns: Mapping[str, Any] | None = None) -> None:
        self._arrays = arrays
        self._columns = columns or {}

    def __call__(self, expr: Expr) -> Interval:
        with np.errstate(all="ignore"):
            lower, upper = self._of(expr)
            return np.asarray(lower, float), np.asarray(upper, float)

    def stays_in(self, expr: Expr, domain: Domain) -> Any:
        return within(self(expr), domain)

    def _of(self, expr: Expr) -> Interval:
        if expr.is_Atom:
            return self._of_leaf(expr)
        if isinstance(expr, sympy.Piecewise):
            return self._of_branches(expr.args)
        parts = [self(arg) for arg in expr.args]
        lowers, uppers = zip(*parts, strict=True)
        if expr.is_Add:
            return self._of_sum(expr, dict(zip(expr.args, parts, strict=True)))
        if expr.is_Mul:
            return reduce(_product, parts)
        if expr.is_Pow:
            return _power(*parts)
        if increasing := _INCREASING.get(expr.func):
            return increasing(lowers[0]), increasing(uppers[0])
        if combine := _INCREASING_IN_EACH.get(expr.func):
            return reduce(combine, lowers), reduce(combine, uppers)
        if isinstance(expr, sympy.Abs):
            return _absolute(parts[0])
        if isinstance(expr, sympy.sin | sympy.cos):
            value = getattr(np, type(expr).__name__)(lowers[0])
            spread = uppers[0] > lowers[0]
            return np.where(spread, -1, value), np.where(spread, 1, value)
        return _ANY

    def _of_sum(self, expr: Expr, terms: dict[Expr, Interval]) -> Interval:
        ordered: dict[str, list[tuple[Index, float, Ref]]] = defaultdict(list)
        for term in expr.args:
            weight, ref = term.as_coeff_Mul()
            if isinstance(ref, Ref) and self._is_ordered(ref):
                ordered[ref.ident].append((ref.index[0], float(weight), ref))
                del terms[term]
        parts = [*terms.values(), *(self._of_ordered(sorted(group)) for group in ordered.values())]
        return sum(lower for lower, _ in parts), sum(upper for _, upper in parts)

    def _is_ordered(self, ref: Ref) -> bool:
        array = self._arrays(ref.ident)
        return isinstance(array, Parameter) and array.ordered and isinstance(ref.index[0], int)

    def _of_ordered(self, terms: list[tuple[Index, float, Ref]]) -> Interval:
        """A weighted sum of increasing values is also one of the first value and of the gaps after it."""
        _, weights, refs = zip(*terms, strict=True)
        ranges = [self(ref) for ref in refs]
        gaps = [(0.0, math.inf)] * (len(refs) - 1)
        by_value = _weighted_sum(weights, ranges)
        by_gap = _weighted_sum(np.cumsum(weights[::-1])[::-1], [ranges[0], *gaps])
        return max(by_value[0], by_gap[0]), min(by_value[1], by_gap[1])

    def _of_leaf(self, leaf: Expr) -> Interval:
        if isinstance(leaf, Ref):
            return self._of_entry(leaf)
        if isinstance(leaf, Column):
            if leaf.name in self._columns:
                return self._columns[leaf.name], self._columns[leaf.name]
            return _ANY if leaf.equals is None else (0.0, 1.0)
        if leaf.is_Symbol:
            return (0.0, math.inf) if leaf.is_positive else _ANY
        return float(leaf), float(leaf)

    def _of_entry(self, ref: Ref) -> Interval:
        array = self._arrays(ref.ident)
        if isinstance(array, Constant):
            values = np.asarray(array.value)[
                tuple(i if isinstance(i, int) else slice(None) for i in ref.index)
            ]
            return values.min(), values.max()
        if array.space == "covariance":
            return (0.0, math.inf) if len(set(ref.index[len(array.axes) :])) == 1 else _ANY
        if array.space != "real":
            return _ENTRIES[array.space]
        first = ref.index[0] if ref.index and len(array.priors) > 1 else None
        priors = [array.priors[first]] if isinstance(first, int) else array.priors
        ranges = [prior.range for prior in priors if isinstance(prior, Density)]
        return min(self(lower)[0] for lower, _ in ranges), max(self(upper)[1] for _, upper in ranges)

    def _of_branches(self, branches: tuple[Any, ...]) -> Interval:
        value, test = branches[0]
        lower, upper = self(value)
        if len(branches) == 1:
            return lower, upper
        other_lower, other_upper = self._of_branches(branches[1:])
        always, never = self._truth(test)
        return (
            np.where(always, lower, np.where(never, other_lower, np.minimum(lower, other_lower))),
            np.where(always, upper, np.where(never, other_upper, np.maximum(upper, other_upper))),
        )

    def _truth(self, test: Expr) -> tuple[Any, Any]:
        """Where a comparison is surely true, and where it is surely false."""
        if not test.is_Relational:
            return False, False
        lower, upper = self(test.lhs - test.rhs)
        equal, unequal = (lower == 0) & (upper == 0), (lower > 0) | (upper < 0)
        return {
            "==": (equal, unequal),
            "!=": (unequal, equal),
            "<": (upper < 0, lower >= 0),
            "<=": (upper <= 0, lower > 0),
            ">": (lower > 0, upper <= 0),
            ">=": (lower >= 0, upper < 0),
        }[test.rel_op]


def within(interval: Interval, domain: Domain) -> Any:
    """Whether an interval is defined and inside a domain. Only a single value can miss an open end."""
    lower, upper = np.asarray(interval[0]), np.asarray(interval[1])
    inside = (lower >= domain.lower) & (upper <= domain.upper)
    inside &= domain.includes_lower | (upper > domain.lower)
    inside &= domain.includes_upper | (lower < domain.upper)
    if domain.space == "integer":
        inside &= (lower == upper) & (lower == np.round(lower))
    return inside


def first_violation(
    condition: Condition, model: Model, arrays: Mapping[str, NDArray[Any]], rows: NDArray[Any]
) -> int | None:
    """The first of the masked rows where some value of the parameters would break the condition."""
    broken = rows & ~Bounds(model.array, arrays).stays_in(condition.expression, condition.domain)
    return int(broken.argmax()) if broken.any() else None


def _product(left: Interval, right: Interval) -> Interval:
    corners = [np.where(((a == 0) | (b == 0)) & (a == a) & (b == b), 0, a * b) for a in left for b in right]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _weighted_sum(weights: Iterable[float], intervals: Iterable[Interval]) -> Interval:
    lowers, uppers = zip(*(_product((w, w), x) for w, x in zip(weights, intervals, strict=True)), strict=True)
    return sum(lowers), sum(uppers)


def _absolute(interval: Interval) -> Interval:
    lower, upper = interval
    return np.maximum(np.maximum(lower, -upper), 0), np.maximum(-lower, upper)


def _power(base: Interval, exponent: Interval) -> Interval:
    n = exponent[0]
    if n.ndim or n != exponent[1] or n != np.round(n):
        lower, upper = _product((np.log(base[0]), np.log(base[1])), exponent)
        return np.exp(lower), np.exp(upper)
    lower, upper = (end ** abs(n) for end in (base if n % 2 else _absolute(base)))
    if n >= 0:
        return lower, upper
    # Adding or subtracting zero gives each zero the sign of the side that it is approached from.
    through_zero = (lower < 0) & (upper > 0)
    return (
        np.where(through_zero, -math.inf, np.where(lower == upper, 1 / lower, -1 / (0.0 - upper))),
        np.where(through_zero, math.inf, 1 / (lower + 0.0)),
    )
