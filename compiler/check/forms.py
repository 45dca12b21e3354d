"""What a written density asks for: its slots, and how their contents make a `Density`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import sympy

from hmmc.compiler import formula
from hmmc.compiler.check.builtins import softmax
from hmmc.compiler.check.cuts import OPEN, Cut, apply_cuts, arc, given_span, read_cut
from hmmc.compiler.check.draft import Draft, entry_axis
from hmmc.compiler.check.limits import MAX_DIMENSIONS, MAX_ENTRIES
from hmmc.compiler.check.regression import linear_predictors, read_terms
from hmmc.compiler.check.signatures import LINKS
from hmmc.compiler.check.slots import Place, Slot, require
from hmmc.compiler.check.values import Given, Matrix, Mistake, Spec, Value, describe, whole_number
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import COUNT, COVARIANCE, POSITIVE, PROBABILITY, REAL_VECTOR, Family
from hmmc.compiler.functions import InvLogit, Phi
from hmmc.compiler.ir import Axis, Density
from hmmc.compiler.symbols import Arg, Column, Expr


@dataclass(frozen=True)
class Site:
    """Where a density is used."""

    place: Place
    prefix: str = ""  # of the names of its parameters
    size: int | None = None  # of its values, if they are vectors or matrices
    column: Column | None = None  # that a categorical density describes
    nests: bool = True  # whether its arguments may have priors written in place


@dataclass(frozen=True)
class Form:
    family: Family
    slots: dict[str, tuple[Slot, Given]]
    assemble: Callable[[dict[str, Arg]], Density]
    kind: object  # equal for two forms only if they assemble alike


def form_of(draft: Draft, site: Site, spec: Spec) -> Form:
    if spec.name in LINKS:
        slot = "initial" if spec.name.startswith(("Initial", "Stationary")) else "transition"
        raise Mistake(
            f"`{spec.name}` is a link, not a density", spec.span, f"It stands alone, as `{slot} =`."
        )
    if spec.name == "ZeroInflated":
        return _zero_inflated(draft, site, spec)
    form = _family(draft, site, spec) if spec.name in FAMILIES else _regression(draft, site, spec)
    cuts = tuple(read_cut(draft, site.place, spec, option) for option in ("trunc", "bounds"))
    if form.family.support.space == "circle":
        cuts = tuple(arc(cut, given_span(spec)) for cut in cuts)

    def assemble(args: dict[str, Arg]) -> Density:
        return apply_cuts(draft, site.place, form.assemble(args), cuts, given_span(spec))

    return replace(form, assemble=assemble, kind=(form.kind, cuts))


def size_of(value: Value) -> int | None:
    """The dimension that a vector, a matrix or a multivariate density shows."""
    if isinstance(value, Spec) and value.name in FAMILIES:
        sized = [
            a.name for a in FAMILIES[value.name].arguments if a.domain.rank and a.name in value.arguments
        ]
        return next(filter(None, (size_of(value.arguments[name].value) for name in sized)), None)
    return len(value.rows) if isinstance(value, Matrix) else len(value) if isinstance(value, tuple) else None


def _family(draft: Draft, site: Site, spec: Spec) -> Form:
    family = FAMILIES[spec.name]
    axis = _value_axis(site, spec, family)
    defaults = {a.name: Given(float(a.default), spec.span) for a in family.arguments if a.default is not None}
    givens = draft.each(
        replace(spec, arguments=defaults | spec.arguments).need, [a.name for a in family.arguments]
    )
    slots = {
        a.name: (Slot(a.name, spec.name, a.domain, (axis,) * a.domain.rank), given)
        for a, given in zip(family.arguments, givens, strict=True)
    }

    def assemble(args: dict[str, Arg]) -> Density:
        if family.support == COVARIANCE:
            least = len(axis.labels) - 1
            require(
                draft, site.place, args["nu"] - least, POSITIVE, f"`nu` less {least}", spec.need("nu").span
            )
        return Density(family, tuple(args[name] for name in slots))

    return Form(family, slots, assemble, (family, axis))


def _value_axis(site: Site, spec: Spec, family: Family) -> Axis:
    if family.support.rank:
        size = site.size or size_of(spec)
        if size and size > MAX_DIMENSIONS and any(a.domain.rank == 2 for a in family.arguments):
            raise Mistake(f"`{spec.name}` may have at most {MAX_DIMENSIONS} dimensions", spec.span)
        if not size:
            hint = "Give it a vector or matrix of full size, or write it where it is used."
            raise Mistake(f"the size of this `{spec.name}` is not known", spec.span, hint)
        return entry_axis(size)
    if not any(argument.domain.rank for argument in family.arguments):
        return entry_axis(0)
    return _categories(site, spec, size_of(spec))


def _categories(site: Site, spec: Spec, inferred: int | None) -> Axis:
    size = whole_number(spec.arguments["N"], "`N`", 1, MAX_ENTRIES) if "N" in spec.arguments else inferred
    if not size:
        raise Mistake(f"`{spec.name}` needs the number of categories", spec.span, "Add `N =`.")
    return Axis("category", entry_axis(size).labels, column=site.column)


def _regression(draft: Draft, site: Site, spec: Spec) -> Form:
    terms, axis = read_terms(draft, site.place, spec, "xBeta", "M", "x")
    coefficients = Slot("xBeta", spec.name, REAL_VECTOR, (axis,))
    others = {}
    if spec.name == "RegCategoricalSoftmax":
        fixed = spec.need("xBeta").value
        categories = _categories(site, spec, len(fixed.rows) + 1 if isinstance(fixed, Matrix) else None)
        if len(categories.labels) < 2:
            raise Mistake(f"`{spec.name}` needs at least 2 categories", spec.span)
        coefficients = replace(coefficients, batch=(replace(categories, labels=categories.labels[1:]),))
    elif spec.name == "RegGaussian":
        others = {"sigma": POSITIVE}
    elif spec.name != "RegBernoulliLogit":
        others = {"N": COUNT}
    name = next(name for name in ("Gaussian", "Bernoulli", "Binomial", "Categorical") if name in spec.name)
    slots = [coefficients, *(Slot(other, spec.name, domain) for other, domain in others.items())]

    def assemble(args: dict[str, Arg]) -> Density:
        scores = linear_predictors(coefficients, args["xBeta"], terms)
        if coefficients.batch:
            first = softmax((sympy.S.Zero, *scores))
        else:
            first = (
                scores[0] if name == "Gaussian" else (Phi if "Probit" in spec.name else InvLogit)(scores[0])
            )
        return Density(FAMILIES[name], (first, *(args[other] for other in others)))

    filled = {slot.name: (slot, spec.need(slot.name)) for slot in slots}
    return Form(FAMILIES[name], filled, assemble, (spec.name, terms, coefficients))


def _zero_inflated(draft: Draft, site: Site, spec: Spec) -> Form:
    given = spec.need("density")
    if not isinstance(given.value, Spec) or given.value.name == spec.name:
        hint = "Write it as in `ZeroInflated(Poisson(Gamma(2, 0.1)), p = Beta(1, 1))`."
        raise Mistake(
            f"`ZeroInflated` takes one plain density, not {describe(given.value)}", given.span, hint
        )
    refuse_prior_options(draft, site.place, given.value)
    inner = form_of(draft, site, given.value)
    cut = read_cut(draft, site.place, spec, "trunc")

    def assemble(args: dict[str, Arg]) -> Density:
        density = inner.assemble(args)
        if inner.family.support.rank or not inner.family.formulas or draft.bounds(density.range[0])[0] < 0:
            hint = "It is for counts and positive values. `trunc = list(0, NULL)` makes a density positive."
            raise Mistake(f"`{given.value.name}` cannot be given extra mass at zero", given.span, hint)
        return _cut_mixture(draft, site.place, replace(density, zero=args["p"]), cut, spec)

    slots = inner.slots | {"p": (Slot("p", spec.name, PROBABILITY), spec.need("p"))}
    return Form(inner.family, slots, assemble, (spec.name, inner.kind, cut))


def _cut_mixture(draft: Draft, place: Place, mixture: Density, cut: Cut, spec: Spec) -> Density:
    """Truncating a zero-inflated density truncates its inner one and changes the share of extra zeros."""
    inner = apply_cuts(draft, place, mixture, [cut], given_span(spec))
    if cut[0] > 0:
        return replace(inner, zero=None)
    if inner.upper == mixture.upper:
        return inner
    share: Expr = mixture.zero
    kept = formula.cdf(replace(mixture, zero=None), inner.upper)
    return replace(inner, zero=share / (share + (1 - share) * kept))


def refuse_prior_options(draft: Draft, place: Place, spec: Spec) -> None:
    """A density of data takes `trunc` alone."""
    for option in ("ordered", "equal"):
        if option in spec.arguments and spec.arguments[option].value != 0:
            hint = f"Put it on an argument's prior, as in `mu = Gaussian(0, 1, {option} = TRUE)`."
            raise Mistake(f"`{option}` is an option of a prior", spec.arguments[option].span, hint)
    if read_cut(draft, place, spec, "bounds") != OPEN:
        hint = f"Use `trunc` to truncate {place.name}."
        raise Mistake("`bounds` is an option of a prior", spec.arguments["bounds"].span, hint)
