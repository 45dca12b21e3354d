"""Operators and scalar functions, entry by entry: on floats for constants, and in sympy otherwise."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import sympy

from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.limits import MAX_DEPTH, MAX_ENTRIES, MAX_TERMS, SYMBOLIC_WORK
from hmmc.compiler.check.values import Given, Matrix, Mistake, Value, describe, rows_of, specs_of, to_expr
from hmmc.compiler.functions import InvLogit, Phi, where
from hmmc.compiler.symbols import Column, Expr, columns_in
from hmmc.grammar.diagnostics import Span

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[Expr], Expr]]] = {
    "exp": (math.exp, sympy.exp),
    "log": (math.log, sympy.log),
    "sqrt": (math.sqrt, sympy.sqrt),
    "abs": (abs, lambda x: sympy.Abs(x, evaluate=False)),
    "sin": (math.sin, sympy.sin),
    "cos": (math.cos, sympy.cos),
    "inv_logit": (lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))), InvLogit),
    "logit": (lambda x: math.log(x / (1 - x)), lambda x: sympy.log(x / (1 - x))),
    "Phi": (lambda x: math.erfc(-x / math.sqrt(2)) / 2, Phi),
}


def apply_operator(draft: Draft, symbol: str, left: Given, right: Given, span: Span) -> Value:
    if symbol == ":":
        return _run(draft, left, right, span)
    if symbol in ("==", "!=") and (isinstance(left.value, str) or isinstance(right.value, str)):
        same = _text_equals(draft, left.value, right.value, span)
        return same if symbol == "==" else 1 - same
    if symbol in _COMPARISONS:
        return entrywise(
            draft, _COMPARISONS[symbol], lambda a, b: _indicator(symbol, a, b, span), span, left, right
        )
    if symbol == "^":
        return entrywise(draft, math.pow, _power, span, left, right)
    return entrywise(draft, _OPERATORS[symbol], _OPERATORS[symbol], span, left, right)


def choose(draft: Draft, span: Span, test: Given, yes: Given, no: Given) -> Value:
    def symbolic(test: Expr, yes: Expr, no: Expr) -> Expr:
        if isinstance(test, sympy.Piecewise) and [branch.expr for branch in test.args] == [1, 0]:
            return where(test.args[0].cond, yes, no)
        if test.has(sympy.Piecewise) and draft.bounds(test) == (0, 1) and _is_whole(test):
            return test * yes + (1 - test) * no
        return where(_comparison("!=", test, sympy.S.Zero, span), yes, no)

    return entrywise(draft, lambda test, yes, no: yes if test else no, symbolic, span, test, yes, no)


def _is_whole(expr: Expr) -> bool:
    comparisons = [column for column in columns_in(expr) if column.equals is not None]
    return bool(expr.xreplace({column: sympy.Dummy(integer=True) for column in comparisons}).is_integer)


def entrywise(
    draft: Draft, numeric: Callable[..., Any], symbolic: Callable[..., Expr], span: Span, *operands: Given
) -> Value:
    """Apply a function to operands of one shape, where a single number stands for every entry."""
    cells = [numbers(operand) for operand in operands]
    widest = max(range(len(cells)), key=lambda i: len(cells[i]))
    model, size = operands[widest].value, len(cells[widest])
    for operand, entries in zip(operands, cells, strict=True):
        if len(entries) > 1 and describe(operand.value) != describe(model):
            raise Mistake(f"{describe(model)} and {describe(operand.value)} do not have one shape", span)
    sizes = [extent(entry).terms for entries in cells for entry in entries if not isinstance(entry, float)]
    draft.spend(size, span, SYMBOLIC_WORK + max(sizes) * (size > 1) if sizes else 1)
    columns = zip(*(entries * (size // len(entries)) for entries in cells), strict=True)
    results = tuple(_compute(numeric, symbolic, column, span) for column in columns)
    if isinstance(model, Matrix):
        return as_matrix(results, len(model.rows[0]))
    return results if isinstance(model, tuple) else results[0]


def as_matrix(cells: tuple[Value, ...], width: int) -> Matrix:
    return Matrix(tuple(cells[start : start + width] for start in range(0, len(cells), width)))


def numbers(given: Given) -> tuple[Value, ...]:
    """The entries of a scalar, a vector or a matrix, row by row."""
    value = given.value
    if specs_of(value):
        hint = "Name the parameter, as in `a ~ Gaussian(0, 1)`, and use its name. `+` chains densities."
        raise Mistake("a density cannot take part in arithmetic", given.span, hint)
    cells = tuple(cell for row in rows_of(value) for cell in row)
    for cell in cells or (None,):
        if not isinstance(cell, float | sympy.Expr):
            raise Mistake(f"a number is needed here, not {describe(cell)}", given.span)
    return cells


def _compute(
    numeric: Callable[..., Any], symbolic: Callable[..., Expr], args: tuple[Value, ...], span: Span
) -> Value:
    undefined = Mistake(
        "this has no finite value", span, "Look for a division by zero, a huge power or the like."
    )
    if all(isinstance(arg, float) for arg in args):
        try:
            result = float(numeric(*args))
        except (ArithmeticError, ValueError):
            raise undefined from None
        if math.isnan(result) or (math.isinf(result) and all(map(math.isfinite, args))):
            raise undefined
        return result
    if any(isinstance(arg, float) and math.isinf(arg) for arg in args):
        raise undefined
    expr = symbolic(*map(to_expr, args))
    terms, depth, finite = extent(expr)
    if not finite:
        raise undefined
    if terms > MAX_TERMS or depth > MAX_DEPTH:
        raise Mistake(f"an expression may have at most {MAX_TERMS:,} terms, nested {MAX_DEPTH} deep", span)
    return float(expr) if expr.is_number else expr


class Extent(NamedTuple):
    terms: int
    depth: int
    finite: bool  # every number in the expression is one that a float can hold


@lru_cache(maxsize=8 * MAX_TERMS)
def extent(expr: Expr) -> Extent:
    """Cached, so that a long sum is not measured anew at each of its terms."""
    parts = [extent(arg) for arg in expr.args if arg is not sympy.true]
    finite = not expr.is_number or bool(expr.is_real and abs(expr) < 1e308)
    return Extent(
        1 + sum(part.terms for part in parts),
        1 + max((part.depth for part in parts), default=0),
        finite and all(part.finite for part in parts),
    )


def _power(base: Expr, exponent: Expr) -> Expr:
    # sympy would multiply out a whole power of a numeric factor exactly, however long that takes.
    return base ** (sympy.Float(exponent) if exponent.is_Integer and abs(exponent) > 64 else exponent)


def _comparison(symbol: str, left: Expr, right: Expr, span: Span) -> Expr:
    if left.has(sympy.Piecewise) or right.has(sympy.Piecewise):
        raise Mistake("the result of a comparison cannot be compared again", span, "Nest `ifelse` instead.")
    return sympy.Rel(left, right, symbol, evaluate=False)


def _indicator(symbol: str, left: Expr, right: Expr, span: Span) -> Expr:
    return where(_comparison(symbol, left, right, span), sympy.S.One, sympy.S.Zero)


def _text_equals(draft: Draft, left: Value, right: Value, span: Span) -> Value:
    column, text = (right, left) if isinstance(left, str) else (left, right)
    if isinstance(column, str):
        return float(column == text)
    if not isinstance(column, Column) or column.scaled or column.equals is not None:
        raise Mistake("only a column can be compared with text", span, 'Write it as in `sex == "M"`.')
    return draft.column(column.source, column.lag, equals=text)


def _run(draft: Draft, first: Given, last: Given, span: Span) -> Value:
    start, stop = first.value, last.value
    if not (isinstance(start, float) and isinstance(stop, float) and math.isfinite(stop - start)):
        raise Mistake("`:` takes two numbers", span, "For an interaction, multiply the two columns with `*`.")
    count = int(min(abs(stop - start), MAX_ENTRIES)) + 1
    draft.spend(count, span)
    return tuple(start + math.copysign(i, stop - start) for i in range(count))
