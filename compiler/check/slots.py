"""Checks a fixed value or an expression against the argument that it fills."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.check import proofs
from hmmc.compiler.check.arithmetic import extent
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.guards import guarded
from hmmc.compiler.check.limits import ENTRY_WORK, MAX_LAG
from hmmc.compiler.check.values import (
    Given,
    Mistake,
    describe,
    entries_of,
    is_scalar,
    rows_of,
    to_arg,
)
from hmmc.compiler.families.record import POSITIVE, Domain
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.ir import Axis, Condition, Parameter
from hmmc.compiler.symbols import Arg, Column, Expr, Index, Ref, columns_in, map_scalars, refs_in, scalars
from hmmc.grammar.diagnostics import Span

# Published probabilities are rounded. Sums this close to one are rescaled; others are mistakes.
SUM_TOLERANCE = 1e-6
_SUMS_TO_ONE = Domain(lower=1 - 1e-9, upper=1 + 1e-9, includes_lower=True, includes_upper=True)
# An expression is left for the data to decide if it is safe with all its columns at one of these.
_PROBES = np.array([1.0, 0.5, 1e-3, 2.0, 1e3, -1.0, -1e3])


@dataclass(frozen=True)
class Place:
    """The part of a model that an expression is in, and what it may use there."""

    name: str
    running: tuple[Index, ...] = ()
    reads_data: bool = True
    emission: int | None = None
    longest_lag: int = MAX_LAG  # an observation's term is left out for want of a lag, but no other can be


@dataclass(frozen=True)
class Slot:
    name: str
    owner: str
    domain: Domain
    event: tuple[Axis, ...] = ()
    batch: tuple[Axis, ...] = ()  # at most one axis, along which a prior repeats

    @property
    def subject(self) -> str:
        return f"`{self.name}` of `{self.owner}`" if self.owner else f"`{self.name}`"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.batch + self.event)


def describe_domain(domain: Domain) -> str:
    if domain.space == "integer":
        reach = "more" if math.isinf(domain.upper) else f"{domain.upper:g}"
        return f"a whole number, {domain.lower:g} or {reach}"
    if math.isinf(domain.lower):
        return "finite"
    if math.isinf(domain.upper):
        return f"{domain.lower:g} or more" if domain.includes_lower else f"above {domain.lower:g}"
    opening, closing = "[" if domain.includes_lower else "(", "]" if domain.includes_upper else ")"
    return f"in {opening}{domain.lower:g}, {domain.upper:g}{closing}"


def check_value(draft: Draft, place: Place, slot: Slot, given: Given) -> Arg:
    arg = shaped(slot, given)
    check_reach(draft, place, arg, given.span)
    draft.uses += [(e, slot.domain.space == "circle") for e in scalars(arg) if not e.is_number]
    if (whole := _whole(draft, slot, arg)) is not None:
        return whole
    for entry in dict.fromkeys(scalars(arg)):
        require(draft, place, entry, slot.domain, slot.subject, given.span)
    if slot.domain.space == "simplex":
        arg = check_sum(draft, place, arg, slot.subject, given.span)
    if slot.domain.rank == 2:
        _check_matrix(draft, slot, arg, given.span)
    return map_scalars(partial(guarded, draft), arg)


def shaped(slot: Slot, given: Given) -> Arg:
    """The value in the slot's shape. One number fills a vector, and one row stands for every row."""
    value, shape = given.value, slot.shape
    rows = rows_of(value)
    cells = tuple(cell for row in rows for cell in row)
    if all(map(is_scalar, cells)):
        is_line = len(rows) == 1 or len(rows[0]) == 1
        if not shape and len(cells) == 1:
            return to_arg(cells[0])
        if len(shape) == 1 and is_line and len(cells) in (1, shape[0]):
            return to_arg(cells * (shape[0] // len(cells)))
        if (len(rows), len(rows[0])) == shape:
            return to_arg(rows)
        if slot.batch and len(rows) == 1 and len(cells) in (1, shape[1]):
            return to_arg((cells * (shape[1] // len(cells)),) * shape[0])
        if slot.batch and is_line and (len(cells), 1) == shape:
            return to_arg(tuple((cell,) for cell in cells))
    wanted = ["one number", "a vector of {}", "a {} x {} matrix"][len(shape)].format(*shape)
    hint = f"Write it as in `rep(1, {shape[0]})`." if shape else "Give a number, a prior or an expression."
    if not shape and isinstance(value, tuple):
        hint = "For one value per state, index it with `[state]`, or chain one density per state with `+`."
    elif slot.batch:
        hint = f"It has a row for each of: {', '.join(slot.batch[0].labels[:12])}."
    elif len(shape) == 2:
        hint = "Build it with `rbind`, `matrix` or `diag`."
    raise Mistake(f"{slot.subject} must be {wanted}, not {describe(value)}", given.span, hint)


def check_reach(draft: Draft, place: Place, arg: Arg, span: Span | None) -> None:
    """Refuse an index or a column that means nothing in this place."""
    draft.spend(1, span, sum(1 if expr.is_Atom else extent(expr).terms for expr in scalars(arg)))
    indices = [(ref, index) for ref in refs_in(arg) for index in ref.index if not isinstance(index, int)]
    for ref, index in indices:
        if index not in place.running and not (isinstance(index, Column) and place.reads_data):
            name = index.source if isinstance(index, Column) else index
            hint = f"Pick one entry, as in `{draft.arrays[ref.ident].name}[1]`."
            if place.name == "a transition":
                hint += " `TransitionLogit` takes one value per `[move]`."
            raise Mistake(f"`[{name}]` has no meaning in {place.name}", span, hint)
    for column in columns_in(arg):
        if not column.factor and not place.reads_data:
            hint = "Put the column in the density or link that uses it. `<-` abbreviates such an expression."
            raise Mistake(f"{place.name} cannot depend on the column `{column.source}`", span, hint)
        if not column.lag and any(column.source == seen.source for seen in draft.observed.values()):
            hint = f"Use its earlier rows with `lag({column.source})`."
            raise Mistake(f"`{column.source}` is observed, so it cannot explain its own row", span, hint)
        if column.lag > place.longest_lag:
            raise lag_too_long(place.name, column, span)


def lag_too_long(reader: str, column: Column, span: Span | None) -> Mistake:
    message = f"{reader} cannot read `{column.source}` at lag {column.lag}"
    hint = "Put the lagged values in a column of their own, with starting values of your choice."
    return Mistake(f"{message}, which is absent at the start of a sequence", span, hint)


def require(draft: Draft, place: Place, expr: Expr, domain: Domain, subject: str, span: Span | None) -> None:
    """Prove that an expression stays in a domain, leave that to the data, or refuse it."""
    draft.spend(1, span, 1 if expr.is_number else ENTRY_WORK)
    if proofs.stays_in(draft, expr, domain):
        return
    wanted = f"{subject} must be {describe_domain(domain)}"
    if expr.is_number:
        raise Mistake(f"{wanted}, not {describe(float(expr))}", span, "A fixed value must lie in its domain.")
    columns = [column for column in columns_in(expr) if not column.factor]
    probed = Bounds(draft.arrays.__getitem__, {column.name: _PROBES for column in columns})
    if columns and (not refs_in(expr) or probed.stays_in(expr, domain).any()):
        draft.conditions.append(Condition(expr, domain, subject, place.emission))
        return
    names = " and ".join(dict.fromkeys(f"`{draft.arrays[ref.ident].name}`" for ref in refs_in(expr)))
    if domain.space == "integer":
        hint = "Give a number or a column."
    elif np.isnan(draft.bounds(expr)).any():
        hint = "A logarithm or a root needs a positive argument: give a positive prior, or use `exp(...)`."
    else:
        function = "inv_logit" if domain.upper == 1 else "exp"
        hint = f"`{function}(...)` would keep it there, as would priors with a narrower support."
    raise Mistake(f"{wanted}, but {names} can take it outside", span, hint)


def check_sum(draft: Draft, place: Place, entries: tuple[Expr, ...], subject: str, span: Span | None) -> Arg:
    total = proofs.total(draft, entries)
    if total.is_number:
        if abs(total - 1) > SUM_TOLERANCE:
            hint = "Write fractions such as `1 / 3`, or let one entry be 1 less the others."
            raise Mistake(f"{subject} must sum to 1, not {float(total):.10g}", span, hint)
        return entries if abs(total - 1) < 1e-14 else tuple(entry / total for entry in entries)
    if refs_in(total):
        hint = "Let one entry be 1 less the others, as in `c(p, 1 - p)`, or use `softmax(...)`."
        raise Mistake(f"{subject} must sum to 1 for every value of the parameters", span, hint)
    draft.conditions.append(Condition(total, _SUMS_TO_ONE, f"the sum of {subject}", place.emission))
    return entries


def _whole(draft: Draft, slot: Slot, arg: Arg) -> Ref | None:
    """The named vector or matrix whose entries these are, if it always fits the slot."""
    first = next(scalars(arg))
    if not slot.event or slot.batch or not isinstance(first, Ref):
        return None
    array, whole = draft.arrays[first.ident], Ref(first.ident, *first.index[: -len(slot.event)])
    if not isinstance(array, Parameter) or tuple(len(axis.labels) for axis in array.event) != slot.shape:
        return None
    if array.space != slot.domain.space or entries_of(whole, slot.shape) != arg:
        return None
    return whole if array.space != "real" or draft.bounds.stays_in(first, slot.domain) else None


def _check_matrix(draft: Draft, slot: Slot, rows: Arg, span: Span | None) -> None:
    fixed = all(entry.is_number for entry in scalars(rows))
    if slot.domain.space == "cholesky_corr":
        if not (fixed and is_correlation_factor(np.array(rows, float))):
            hint = "Give `LKJCor(2)`, or a lower triangle with a positive diagonal and rows of length 1."
            raise Mistake(f"{slot.subject} must be the Cholesky factor of a correlation matrix", span, hint)
        return
    if _is_scaled_covariance(draft, slot, rows):
        return
    hint = "`InverseWishart` is a prior for it, and `MVGaussianCor` takes scales and correlations apart."
    if any(rows[i][j] != rows[j][i] for i in range(len(rows)) for j in range(i)):
        raise Mistake(f"{slot.subject} must be symmetric", span, hint)
    if columns_in(rows):
        raise Mistake(f"{slot.subject} cannot depend on a column", span, hint)
    if not (np.linalg.eigvalsh(np.array(rows, float))[0] > 0 if fixed else _always_definite(draft, rows)):
        raise Mistake(f"{slot.subject} must be positive definite", span, hint)


def is_correlation_factor(matrices: NDArray[Any]) -> bool:
    unit_rows = np.allclose(np.linalg.norm(matrices, axis=-1), 1, 0, SUM_TOLERANCE)
    return bool(unit_rows and not np.triu(matrices, 1).any() and (np.linalg.diagonal(matrices) > 0).all())


def _is_scaled_covariance(draft: Draft, slot: Slot, rows: Arg) -> bool:
    """Whether the matrix is a positive multiple of a named covariance matrix."""
    for ref in refs_in(rows[0][0]):
        scale = rows[0][0] / ref
        if not columns_in(scale) and _whole(draft, slot, map_scalars((1 / scale).__mul__, rows)) is not None:
            return proofs.stays_in(draft, scale, POSITIVE)
    return False


def _always_definite(draft: Draft, rows: Arg) -> bool:
    matrix = sympy.Matrix(rows)
    if matrix.is_diagonal():
        minors = list(matrix.diagonal())
    elif len(rows) <= 4:
        minors = [matrix[:n, :n].det(method="laplace") for n in range(1, len(rows) + 1)]
    else:
        return False
    return all(proofs.stays_in(draft, minor, POSITIVE) for minor in minors)
