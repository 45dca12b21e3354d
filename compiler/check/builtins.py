"""The functions of a model file that build vectors and matrices, or derive a column from another."""

import math
from collections.abc import Callable
from functools import partial

import sympy

from hmmc.compiler.check.arithmetic import FUNCTIONS, as_matrix, choose, entrywise, numbers
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.limits import MAX_ENTRIES, MAX_LAG, SYMBOLIC_WORK
from hmmc.compiler.check.values import (
    Given,
    Matrix,
    Mistake,
    Value,
    describe,
    flag,
    is_scalar,
    specs_of,
    to_expr,
    whole_number,
)
from hmmc.compiler.functions import LogSumExp
from hmmc.compiler.symbols import Column, columns_in, refs_in
from hmmc.grammar.diagnostics import Span


def _entries(given: Given) -> tuple[Value, ...]:
    """A value as a vector. A matrix is read column by column, as in R."""
    value = given.value
    if isinstance(value, Matrix):
        return tuple(cell for column in zip(*value.rows, strict=True) for cell in column)
    if value is None or isinstance(value, tuple):
        return value or ()
    if is_scalar(value) or isinstance(value, str):
        return (value,)
    hint = "Chain densities with `+`. A single one is recycled." if specs_of(value) else ""
    raise Mistake(f"a vector cannot hold {describe(value)}", given.span, hint)


def _concatenate(draft: Draft, span: Span, *parts: Given) -> Value:
    pieces = draft.each(_entries, parts)
    draft.spend(sum(map(len, pieces)), span)
    return tuple(entry for piece in pieces for entry in piece) or None


def _repeat(
    draft: Draft, span: Span, x: Given, times: Given | None = None, each: Given | None = None
) -> Value:
    rounds, copies = (whole_number(n, "a count in `rep`", 0, MAX_ENTRIES) if n else 1 for n in (times, each))
    draft.spend(len(_entries(x)) * max(rounds, 1) * copies, span)
    return tuple(entry for entry in _entries(x) for _ in range(copies)) * rounds or None


def _diagonal(draft: Draft, span: Span, x: Given, nrow: Given | None = None) -> Value:
    if isinstance(x.value, Matrix):
        return tuple(row[i] for i, row in enumerate(x.value.rows) if i < len(row))
    entries = numbers(x)
    if len(entries) == 1:
        size = whole_number(nrow or x, "the size of `diag`", 1, MAX_ENTRIES)
        entries = (entries if nrow else (1.0,)) * size
    draft.spend(len(entries) ** 2, span)
    return Matrix(
        tuple(tuple(e if i == j else 0.0 for j in range(len(entries))) for i, e in enumerate(entries))
    )


def _bind_rows(draft: Draft, span: Span, *parts: Given) -> Matrix:
    rows = [
        (row, p) for p in parts for row in (p.value.rows if isinstance(p.value, Matrix) else [numbers(p)])
    ]
    if not rows:
        raise Mistake("a matrix needs at least one row", span)
    width = max(len(row) for row, _ in rows)
    for row, part in rows:
        if len(row) not in (1, width):
            raise Mistake(f"this has {len(row)} entries, but another has {width}", part.span)
    draft.spend(len(rows) * width, span)
    return Matrix(tuple(row * (width // len(row)) for row, _ in rows))


def _transposed(matrix: Matrix) -> Matrix:
    return Matrix(tuple(zip(*matrix.rows, strict=True)))


def _bind_columns(draft: Draft, span: Span, *parts: Given) -> Matrix:
    turned = (Given(_transposed(p.value), p.span) if isinstance(p.value, Matrix) else p for p in parts)
    return _transposed(_bind_rows(draft, span, *turned))


def _matrix(
    draft: Draft,
    span: Span,
    data: Given,
    nrow: Given | None = None,
    ncol: Given | None = None,
    byrow: Given | None = None,
) -> Matrix:
    cells = numbers(Given(_entries(data), data.span))
    height, width = (whole_number(n, "a matrix's size", 1, MAX_ENTRIES) if n else 0 for n in (nrow, ncol))
    height = height or math.ceil(len(cells) / (width or 1))
    width = width or math.ceil(len(cells) / height)
    if height * width % len(cells):
        raise Mistake(f"{len(cells)} values do not fill a {height} x {width} matrix", span)
    draft.spend(height * width, span)
    cells *= height * width // len(cells)
    return as_matrix(cells, width) if flag(byrow, "`byrow`") else _transposed(as_matrix(cells, height))


def _softmax(draft: Draft, span: Span, x: Given) -> Value:
    entries = numbers(x)
    if isinstance(x.value, Matrix) or any(isinstance(e, float) and math.isinf(e) for e in entries):
        raise Mistake("`softmax` takes a vector of finite values", x.span, "Apply it to each row in `rbind`.")
    if len(entries) == 1 or all(isinstance(entry, float) for entry in entries):
        weights = [math.exp(entry - max(entries)) for entry in entries]
        return tuple(weight / math.fsum(weights) for weight in weights)
    draft.spend(len(entries), span, SYMBOLIC_WORK)
    result = softmax(tuple(map(to_expr, entries)))
    draft.simplexes.add(frozenset(result))
    return result


def softmax(scores: tuple[Value, ...]) -> tuple[Value, ...]:
    total = LogSumExp(*scores)
    return tuple(sympy.exp(score - total, evaluate=False) for score in scores)


def _lag(draft: Draft, span: Span, column: Given, n: Given | None = None) -> Value:
    rows = whole_number(n, "a lag", 1, MAX_LAG) if n else 1
    value = column.value
    if not isinstance(value, sympy.Expr) or refs_in(value):
        raise Mistake(f"`lag` takes a column, not {describe(value)}", column.span, "Write it as in `lag(y)`.")
    columns = columns_in(value)
    if any(c.lag + rows > MAX_LAG for c in columns):
        raise Mistake(f"lags may add up to at most {MAX_LAG:,} rows", span)
    return value.xreplace({c: draft.column(c.source, c.lag + rows, c.scaled, c.equals) for c in columns})


def _scale(draft: Draft, span: Span, column: Given) -> Value:
    value = column.value
    if not isinstance(value, Column) or value.equals is not None:
        hint = "Write it as in `scale(temp)`. Make any other transformation a column of the table."
        raise Mistake(f"`scale` takes a column, not {describe(value)}", column.span, hint)
    return draft.column(value.source, value.lag, scaled=True)


def _function(name: str, draft: Draft, span: Span, x: Given) -> Value:
    return entrywise(draft, *FUNCTIONS[name], span, x)


# Each one's function, its arguments (None for any number of them) and how many of those it needs.
BUILTINS: dict[str, tuple[Callable[..., Value], tuple[str, ...] | None, int]] = {
    "c": (_concatenate, None, 0),
    "rbind": (_bind_rows, None, 0),
    "cbind": (_bind_columns, None, 0),
    "rep": (_repeat, ("x", "times", "*", "each"), 1),
    "diag": (_diagonal, ("x", "nrow"), 1),
    "matrix": (_matrix, ("data", "nrow", "ncol", "byrow"), 1),
    "softmax": (_softmax, ("x",), 1),
    "ifelse": (choose, ("test", "yes", "no"), 3),
    "lag": (_lag, ("column", "n"), 1),
    "scale": (_scale, ("column",), 1),
    **{name: (partial(_function, name), ("x",), 1) for name in FUNCTIONS},
}
