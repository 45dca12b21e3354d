"""Keeps an expression's gradient finite wherever its value is.

JAX differentiates the branch of an `ifelse` that is not taken, and zero times infinity is NaN. So a
logarithm or a power in a branch reads 1 in the rows that do not take it. A root of `b * dose` is
infinitely steep at a dose of 0, though `b` does not move it there, so that row is given its value apart.
"""

from typing import Any

import sympy

from hmmc.compiler.check.draft import Draft
from hmmc.compiler.functions import where
from hmmc.compiler.symbols import Expr, columns_in


def guarded(draft: Draft, expr: Expr, taken: Any = sympy.true) -> Expr:
    """The same value, under the condition `taken` that leads to this part of an expression."""
    if expr.is_Atom or (taken is sympy.true and not draft.is_random(expr)):
        return expr
    if isinstance(expr, sympy.Piecewise):
        (yes, test), *rest = expr.args
        branches = yes, type(expr)(*rest)
        safe = guarded(draft, yes, taken & test), guarded(draft, branches[1], taken & ~test)
        return expr if safe == branches else where(test, *safe)
    first, *others = (guarded(draft, arg, taken) for arg in expr.args)
    if _may_be_singular(draft, expr):
        if _is_root_of_data(draft, expr):
            moves = sympy.Ne(first, 0)
            return where(moves, where(taken & moves, first, sympy.S.One) ** others[0], sympy.S.Zero)
        first = first if taken is sympy.true else where(taken, first, sympy.S.One)
    return expr if (first, *others) == expr.args else expr.func(first, *others)


def _may_be_singular(draft: Draft, expr: Expr) -> bool:
    if not isinstance(expr, sympy.log | sympy.Pow) or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        return False
    return not draft.bounds(expr.args[0])[0] >= 0 or bool(columns_in(expr.args[0]))


def _is_root_of_data(draft: Draft, expr: Expr) -> bool:
    mixed = expr.is_Pow and draft.is_random(expr.base) and columns_in(expr.base)
    return bool(mixed and not columns_in(expr.exp) and 0 <= draft.bounds(expr.exp)[0] < 1)
