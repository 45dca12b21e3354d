"""The terms and linear predictors behind the `Reg*` and `*Softmax` shorthands."""

import sympy

from hmmc.compiler.check.arithmetic import numbers
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.limits import MAX_DIMENSIONS, SYMBOLIC_WORK
from hmmc.compiler.check.slots import Place, Slot, check_value
from hmmc.compiler.check.values import Given, Matrix, Mistake, Spec, Value, describe, whole_number
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import REAL
from hmmc.compiler.ir import Axis
from hmmc.compiler.symbols import Arg, Column, Expr, entry


def read_terms(
    draft: Draft, place: Place, spec: Spec, coefficients: str, count: str, stem: str
) -> tuple[tuple[Expr, ...], Axis]:
    """The terms given as `stem = c(...)`, or else the columns `stem1`, `stem2`, ..."""
    size = (
        whole_number(spec.arguments[count], f"`{count}`", 1, MAX_DIMENSIONS) if count in spec.arguments else 0
    )
    if stem not in spec.arguments:
        size = size or _terms_shown(spec.need(coefficients).value)
        if not size:
            hint = (
                f"Name them, as in `{stem} = c(1, temp)`, or give `{count}` for columns {stem}1, {stem}2, ..."
            )
            raise Mistake(f"`{spec.name}` needs its terms", spec.span, hint)
        names = tuple(f"{stem}{i + 1}" for i in range(size))
        draft.covariates += [name for name in names if name not in draft.covariates]
        return tuple(map(draft.column, names)), Axis("term", names)
    given = spec.arguments[stem]
    entries = numbers(given)
    if size not in (0, len(entries)):
        raise Mistake(
            f"`{count}` is {size}, but `{stem}` has {len(entries)} terms", given.span, f"Leave `{count}` out."
        )
    draft.spend(len(entries), given.span, SYMBOLIC_WORK)
    terms = tuple(
        check_value(draft, place, Slot(stem, spec.name, REAL), Given(e, given.span)) for e in entries
    )
    labels = given.labels if len(given.labels) == len(entries) else tuple(map(_label, entries))
    if len(set(labels)) < len(labels) or len(set(terms)) < len(terms):
        raise Mistake(
            f"`{stem}` has a term twice", given.span, "The data could not tell their coefficients apart."
        )
    return terms, Axis("term", labels)


def linear_predictors(slot: Slot, coefficients: Arg, terms: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """One sum for each position along the slot's batch axis, or just one."""
    rows = [entry(coefficients, i) for i in range(slot.shape[0])] if slot.batch else [coefficients]
    return tuple(weighted_sum(row, terms) for row in rows)


def weighted_sum(coefficients: Arg, terms: tuple[Expr, ...]) -> Expr:
    return sympy.Add(*(entry(coefficients, i) * term for i, term in enumerate(terms)))


def _terms_shown(coefficients: Value) -> int:
    if isinstance(coefficients, Spec):
        sized = [a.name for a in getattr(FAMILIES.get(coefficients.name), "arguments", ()) if a.domain.rank]
        return _terms_shown(coefficients.need(sized[0]).value) if sized else 0
    if isinstance(coefficients, Matrix):
        return len(coefficients.rows[0])
    return len(coefficients) if isinstance(coefficients, tuple) else 0


def _label(term: Value) -> str:
    return (
        term.source if isinstance(term, Column) else describe(term) if isinstance(term, float) else str(term)
    )
