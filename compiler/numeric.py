"""Runs a formula on arrays, with NumPy or with a library that mirrors it."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
import sympy

from hmmc.compiler import functions
from hmmc.compiler.families import lazy
from hmmc.compiler.functions import Composite
from hmmc.compiler.symbols import Expr

Array: TypeAlias = Any  # of the library in use

# What `numpy` and `jax.numpy` call each function. Those of two arguments also take more, by folding.
ARRAY_NAMES: Mapping[Any, str] = {
    sympy.exp: "exp",
    sympy.log: "log",
    sympy.sin: "sin",
    sympy.cos: "cos",
    sympy.atan: "arctan",
    sympy.Abs: "abs",
    sympy.sign: "sign",
    sympy.Max: "maximum",
    sympy.Min: "minimum",
    sympy.And: "logical_and",
    sympy.Or: "logical_or",
    sympy.Not: "logical_not",
    sympy.Eq: "equal",
    sympy.Ne: "not_equal",
    sympy.Lt: "less",
    sympy.Le: "less_equal",
    sympy.Gt: "greater",
    sympy.Ge: "greater_equal",
    sympy.ITE: "where",
    functions.Log1p: "log1p",
    functions.Expm1: "expm1",
    functions.LogSumExp: "logaddexp",
}
# What `scipy.special` and `jax.scipy.special` call the rest.
SPECIAL_NAMES: Mapping[Any, str] = {
    functions.InvLogit: "expit",
    functions.Phi: "ndtr",
    functions.LogGamma: "gammaln",
    functions.Digamma: "digamma",
    functions.BesselI0e: "i0e",
    functions.BesselI1e: "i1e",
    functions.GammaP: "gammainc",
    functions.GammaQ: "gammaincc",
    functions.BetaInc: "betainc",
}
_FOLDED = (sympy.Max, sympy.Min, sympy.And, sympy.Or, functions.LogSumExp)


@dataclass(frozen=True, eq=False)
class Library:
    """`numpy` and `scipy.special`, or their twins. `overrides` replace single functions, by sympy class."""

    xp: Any
    special: Any
    overrides: Mapping[Any, Callable[..., Array]] = field(default_factory=dict)

    def function(self, head: Any) -> Callable[..., Array]:
        if head in self.overrides:
            return self.overrides[head]
        if head in SPECIAL_NAMES:
            return getattr(self.special, SPECIAL_NAMES[head])
        function = getattr(self.xp, ARRAY_NAMES[head])
        return (lambda *args: reduce(function, args)) if head in _FOLDED else function


NUMPY = Library(np, lazy.special)


class Program:
    """A formula as a list of steps, in which a repeated subexpression is computed once."""

    def __init__(self, expr: Expr, library: Library) -> None:
        self._library = library
        self.symbols: tuple[Any, ...] = tuple(sorted(expr.free_symbols, key=str))
        self._slots = {symbol: slot for slot, symbol in enumerate(self.symbols)}
        self._steps: list[tuple[Callable[..., Array], list[int]]] = []
        self._result = self._slot(expr)

    def __call__(self, leaf: Callable[[Any], Array]) -> Array:
        """`leaf` gives each symbol's array; they broadcast. Branches that are not taken raise no warning."""
        results = [leaf(symbol) for symbol in self.symbols]
        with np.errstate(all="ignore"):
            for operation, slots in self._steps:
                results.append(operation(*[results[slot] for slot in slots]))
        return results[self._result]

    def _slot(self, expr: Any) -> int:
        if expr not in self._slots:
            operation, operands = self._operation(expr)
            self._steps.append((operation, [self._slot(operand) for operand in operands]))
            self._slots[expr] = len(self.symbols) + len(self._steps) - 1
        return self._slots[expr]

    def _operation(self, expr: Any) -> tuple[Callable[..., Array], Any]:
        xp = self._library.xp
        if expr.is_Atom:
            value = (
                np.bool_(bool(expr)) if expr.is_Boolean else np.float64(np.nan if expr is sympy.zoo else expr)
            )
            return lambda: value, ()
        if expr.is_Add or expr.is_Mul:
            combine = operator.add if expr.is_Add else operator.mul
            # Small operands meet first, so that few operations run over every state and row.
            return lambda *operands: reduce(combine, sorted(operands, key=lambda a: a.size)), expr.args
        if expr.is_Pow:
            return _power(xp, expr)
        if isinstance(expr, sympy.Piecewise):
            return lambda *parts: _first_that_holds(xp, *parts), [part for pair in expr.args for part in pair]
        if isinstance(expr, Composite) and expr.func not in self._library.overrides:
            return _composite(expr.func, self._library), expr.args
        return self._library.function(expr.func), expr.args


@lru_cache(maxsize=4096)
def program(expr: Expr, library: Library = NUMPY) -> Program:
    return Program(expr, library)


@cache
def _composite(composite: type[Composite], library: Library) -> Callable[..., Array]:
    body, parameters = Program(composite.body(), library), composite.parameters()
    return lambda *args: body(dict(zip(parameters, args, strict=True)).__getitem__)


def _power(xp: Any, expr: Expr) -> tuple[Callable[..., Array], Any]:
    if expr.exp == -1:
        return lambda base: 1 / base, [expr.base]
    if expr.exp == sympy.S.Half:
        return xp.sqrt, [expr.base]
    if expr.exp.is_Integer:
        whole = int(expr.exp)
        return lambda base: base**whole if whole > 0 else (1 / base) ** -whole, [expr.base]
    return xp.power, expr.args


def _first_that_holds(xp: Any, value: Array, condition: Array, *rest: Array) -> Array:
    if not rest:
        return value if condition is np.True_ else xp.where(condition, value, np.nan)
    return xp.where(condition, value, _first_that_holds(xp, *rest))
