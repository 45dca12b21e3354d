"""`bounds` and `trunc`: where a density is cut."""

import math
from collections.abc import Sequence
from dataclasses import replace

import sympy

from hmmc.compiler.check import proofs
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.slots import Place, check_reach, require
from hmmc.compiler.check.values import Given, Listing, Mistake, Spec, describe, is_scalar, to_expr
from hmmc.compiler.families.record import NON_NEGATIVE
from hmmc.compiler.ir import Density
from hmmc.compiler.symbols import Expr
from hmmc.grammar.diagnostics import Span

Cut = tuple[Expr, Expr]
OPEN: Cut = (-sympy.oo, sympy.oo)
CIRCLE_TOLERANCE = 0.005  # users type 3.14 for pi


def read_cut(draft: Draft, place: Place, spec: Spec, option: str) -> Cut:
    given = spec.arguments.get(option)
    if given is None:
        return OPEN
    value = given.value
    if isinstance(value, Listing):
        named = {
            name or ("lower", "upper", "")[min(i, 2)]: end.value for i, (name, end) in enumerate(value.items)
        }
        whole = len(value.items) == len(named) and (len(named) == 2 or all(name for name, _ in value.items))
    else:
        named = dict(zip(("lower", "upper"), value, strict=False)) if isinstance(value, tuple) else {}
        whole = isinstance(value, tuple) and len(value) == 2
    ends = [named.pop(name, None) for name in ("lower", "upper")]
    if not whole or named or not all(end is None or is_scalar(end) for end in ends):
        hint = f"Write it as in `{option} = list(0, NULL)`, where NULL leaves that side open."
        raise Mistake(f"`{option}` takes a lower and an upper end, not {describe(value)}", given.span, hint)
    lower, upper = (side if end is None else to_expr(end) for end, side in zip(ends, OPEN, strict=True))
    check_reach(draft, place, (lower, upper), given.span)
    if place.reads_data and not (lower.is_number and upper.is_number):
        raise Mistake(f"`{option}` on {place.name} takes fixed numbers", given.span)
    draft.uses += [(lower, False), (upper, False)]
    return lower, upper


def arc(cut: Cut, span: Span | None) -> Cut:
    """A cut of a density of angles. Those run from -pi to pi, so an arc across pi would lose a part."""
    lower, upper = cut
    if lower.is_number and upper.is_number and lower.is_finite and upper.is_finite:
        if upper - lower > 2 * math.pi - CIRCLE_TOLERANCE:
            return OPEN
        if max(-lower, upper) > math.pi + CIRCLE_TOLERANCE:
            hint = (
                "Turn the angles so that the arc does not cross pi. A prior may instead be a cut `Gaussian`."
            )
            raise Mistake("a density of angles can be cut only between -pi and pi", span, hint)
    return cut


def apply_cuts(
    draft: Draft, place: Place, density: Density, cuts: Sequence[Cut], span: Span | None
) -> Density:
    """The density within all the cuts, of which only those that remove something are kept."""
    counts = density.family.support.space == "integer"
    lowers, uppers = zip((density.lower, density.upper), *cuts, strict=True)
    if counts:
        lowers, uppers = tuple(map(sympy.ceiling, lowers)), tuple(map(sympy.floor, uppers))
    first, last = density.family.limits(*density.args)
    for lower in dict.fromkeys((first, *lowers)):
        for upper in dict.fromkeys((last, *uppers)):
            _require_room(draft, place, lower, upper, counts, span)
    return replace(
        density,
        lower=sympy.Max(-sympy.oo, *(end for end in lowers if not _at_most(draft, end, first))),
        upper=sympy.Min(sympy.oo, *(end for end in uppers if not _at_most(draft, last, end))),
    )


def given_span(spec: Spec) -> Span | None:
    """Where a density's cut is written, or else the density."""
    options: list[Given] = [spec.arguments[name] for name in ("trunc", "bounds") if name in spec.arguments]
    return options[0].span if options else spec.span


def _at_most(draft: Draft, low: Expr, high: Expr) -> bool:
    if low.is_infinite or high.is_infinite:
        return bool(low == -sympy.oo or high == sympy.oo)
    if (high - low).is_number:
        return float(high - low) >= 0
    return proofs.is_non_negative(draft, high - low)


def _require_room(
    draft: Draft, place: Place, lower: Expr, upper: Expr, counts: bool, span: Span | None
) -> None:
    if (lower == -sympy.oo and upper != -sympy.oo) or (upper == sympy.oo and lower != sympy.oo):
        return
    if not (lower.is_number and upper.is_number):
        require(draft, place, upper - lower, NON_NEGATIVE, "the upper end less the lower end", span)
    elif float(lower) > float(upper) or (float(lower) == float(upper) and not (counts and lower.is_finite)):
        message = f"no value is both above {describe(float(lower))} and below {describe(float(upper))}"
        hint = "A value must lie in its natural domain, its density's support, `bounds` and `trunc` at once."
        raise Mistake(message, span, hint)
