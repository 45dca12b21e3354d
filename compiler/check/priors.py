"""Fits a density to the parameter that it is the prior of, and checks that the result is proper."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import sympy

from hmmc.compiler.check.cuts import CIRCLE_TOLERANCE, apply_cuts, given_span
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.slots import Place, Slot
from hmmc.compiler.check.values import Mistake, Spec, to_expr
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import Domain, Space
from hmmc.compiler.ir import Density, Parameter, Prior
from hmmc.compiler.symbols import STATE, Expr, refs_in, scalars
from hmmc.grammar.diagnostics import Span

_USUAL_PRIORS = {
    "simplex": "Dirichlet(c(1, 1, ...))",
    "cholesky_corr": "LKJCor(2)",
    "covariance": "InverseWishart(R + 2, diag(R))",
}


def flat_dirichlet(size: int) -> Density:
    return Density(FAMILIES["Dirichlet"], ((sympy.S.One,) * size,))


def check_support(spec: Spec, domain: Domain, subject: str) -> None:
    """Refuse a density whose values are not of the kind that the parameter takes."""
    family = FAMILIES.get(spec.name)
    if domain.space == "integer":
        raise Mistake(
            f"{subject} is a whole number, so it cannot have a prior", spec.span, "Fix it, or give a column."
        )
    if family is not None and family.support.space != "integer":
        support = family.support
        if (support.space, support.rank) == (domain.space, domain.rank):
            return
        if domain.rank < 2 and support.rank <= (domain.rank if domain.space == "real" else 0):
            return
        if not family.proper and domain.space == "cholesky_corr":
            return
    usual = _USUAL_PRIORS.get(domain.space, "Gaussian(0, 10)")
    raise Mistake(f"`{spec.name}` cannot be the prior of {subject}", spec.span, f"`{usual}` is one that can.")


def restrict(draft: Draft, place: Place, prior: Density, spec: Spec, slot: Slot) -> tuple[Density, Space]:
    """The prior within the slot's natural domain, and the space that the parameter then lives in."""
    domain, support = slot.domain, prior.family.support
    if domain.space == "cholesky_corr" and not prior.family.proper:
        prior, support = replace(prior, family=FAMILIES["LKJCor"], args=(sympy.S.One,)), domain
    if domain.space == "circle" and (periodic := on_circle(prior)):
        return periodic, "circle"
    prior = apply_cuts(
        draft, place, prior, [(to_expr(float(domain.lower)), to_expr(float(domain.upper)))], given_span(spec)
    )
    if not prior.family.proper and not (prior.lower.is_infinite or prior.upper.is_infinite):
        prior = Density(FAMILIES["Uniform"], (prior.lower, prior.upper))
    if (
        support.rank
        and prior.is_cut
        and (support.space != "real" or any(map(draft.is_random, scalars(prior.parts))))
    ):
        hint = "Use a univariate prior, which applies to each entry and can be cut."
        raise Mistake(f"`{spec.name}` cannot be cut to the range of {slot.subject}", given_span(spec), hint)
    return prior, support.space if support.rank else "real"


def on_circle(prior: Density) -> Density | None:
    """The periodic form of a prior on an angle, if it spans the whole circle."""
    lower, upper = prior.range
    if not (lower.is_number and upper.is_number) or float(upper - lower) < 2 * math.pi - CIRCLE_TOLERANCE:
        return None
    if prior.family.support.space == "circle":
        return replace(prior, lower=-sympy.oo, upper=sympy.oo)
    if prior.family is FAMILIES["Uniform"] or not prior.family.proper:
        return Density(FAMILIES["Uniform"], (-sympy.pi, sympy.pi))
    centre = prior.args[location] if (location := prior.family.position("location")) is not None else None
    if centre is not None and centre != 0 and _surrounds(centre, lower, upper):
        return replace(prior, lower=centre - sympy.pi, upper=centre + sympy.pi, wound=True)
    if _surrounds(sympy.S.Zero, lower, upper):
        return replace(prior, lower=-sympy.pi, upper=sympy.pi)
    return None


def _surrounds(centre: Expr, lower: Expr, upper: Expr) -> bool:
    """Whether a range reaches half a turn to each side of a centre."""
    if not centre.is_number:
        return bool(lower.is_infinite and upper.is_infinite)
    return bool(min(centre - lower, upper - centre) > math.pi - CIRCLE_TOLERANCE)


def check_order(draft: Draft, parameter: Parameter, span: Span | None) -> None:
    if parameter.event or parameter.space != "real" or [axis.kind for axis in parameter.axes] != ["state"]:
        hint = "Exchangeable states are aligned and numbered without it."
        raise Mistake("`ordered` needs one number per state, and not a vector or an angle", span, hint)
    written = [prior for prior in parameter.priors if isinstance(prior, Density)]
    priors = [prior.at(STATE, k) for prior, k in zip(cycle(written), parameter.axes[0].states)]
    if len(set(priors)) > 1 and any(map(draft.is_random, refs_in(tuple(prior.parts for prior in priors)))):
        hint = "Give every state the same prior, or fix the arguments of the priors."
        raise Mistake(
            "the normalising constant of this `ordered` prior would depend on a hyperparameter", span, hint
        )
    floor = -math.inf
    for prior in priors:
        lower, upper = prior.range
        floor = max(floor, float(draft.bounds(lower)[0]))
        if floor >= draft.bounds(upper)[1]:
            raise Mistake("no values within these priors' ranges increase over the states", span)


def simplex_factors(draft: Draft, place: Place, factors: Sequence[Density], span: Span | None) -> Prior:
    """Univariate densities as factors of one proper density on the simplex, with their cuts as a floor."""
    factors = [apply_cuts(draft, place, factor, [(sympy.S.Zero, sympy.S.One)], span) for factor in factors]
    if not all(end.is_number for factor in factors for end in factor.range):
        raise Mistake("the ends of a prior on a probability must be fixed numbers", span)
    floors, caps = ([float(factor.range[side]) for factor in factors] for side in (0, 1))
    if len(factors) == 2:
        floors = [max(floor, 1 - cap) for floor, cap in zip(floors, reversed(caps), strict=True)]
    room = 1 - math.fsum(floors)
    if room < 1e-12:
        raise Mistake("no probabilities that sum to 1 lie within these priors' ranges", span)
    if any(cap < floor + room - 1e-12 for floor, cap in zip(floors, caps, strict=True)):
        hint = "Cut the other entries from below, or build the probabilities from named parameters."
        raise Mistake("with more than two probabilities, a prior can be cut only from below", span, hint)
    factors = [
        f if floor == 0 else replace(f, lower=to_expr(floor))
        for f, floor in zip(factors, floors, strict=True)
    ]
    _check_proper(draft, factors, floors, span)
    if any(map(draft.is_random, refs_in(tuple(factor.args for factor in factors)))):
        return _as_dirichlet(factors, span)
    return tuple(factors)


def _as_dirichlet(factors: Sequence[Density], span: Span | None) -> Density:
    """With hyperparameters the product needs its normalising constant, which is known for two Betas."""
    if len(factors) > 2 or any(factor.family is not FAMILIES["Beta"] or factor.is_cut for factor in factors):
        message = "the normalising constant of these priors' product would depend on a hyperparameter"
        raise Mistake(message, span, "Use a `Dirichlet`, whose `alpha` may hold parameters.")
    (a1, b1), (a2, b2) = (factor.args for factor in factors)
    return Density(FAMILIES["Dirichlet"], ((a1 + b2 - 1, b1 + a2 - 1),))


def _check_proper(
    draft: Draft, factors: Sequence[Density], floors: Sequence[float], span: Span | None
) -> None:
    """Near the corner where entry j is 1, a Beta factor's pole must be outweighed by the other entries."""

    def power(factor: Density, name: str) -> float:
        names = [argument.name for argument in factor.family.arguments]
        return float(draft.bounds(factor.args[names.index(name)])[0]) if name in names else 1.0

    alphas = [power(factor, "alpha") for factor in factors]
    for j, factor in enumerate(factors):
        reachable = math.fsum(floors) == floors[j]
        others = math.fsum(alphas) - alphas[j]
        if reachable and factor.family is FAMILIES["Beta"] and power(factor, "beta") + others <= 1 + 1e-12:
            hint = "Each entry's `beta` plus the others' `alpha` must exceed 1. A `Dirichlet` is proper."
            raise Mistake(
                "these priors multiply to an improper density on probabilities that sum to 1", span, hint
            )
