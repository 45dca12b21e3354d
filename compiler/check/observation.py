"""The observation model: which density describes which column in which state."""

from collections.abc import Sequence
from dataclasses import replace

from hmmc.compiler.check.densities import Key, fill_densities, settle
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.forms import Site, refuse_prior_options
from hmmc.compiler.check.slots import Place
from hmmc.compiler.check.values import Given, Listing, Mistake, Spec, describe, specs_of
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.symbols import STATE, Column


def is_multivariate(spec: Spec) -> bool:
    return spec.name in FAMILIES and FAMILIES[spec.name].support.rank > 0


def densities_in(given: Given, subject: str) -> tuple[Spec, ...]:
    if not (specs := specs_of(given.value)):
        hint = "Chain several with `+`." if isinstance(given.value, Listing) else ""
        raise Mistake(f"{subject} takes densities, not {describe(given.value)}", given.span, hint)
    if len({is_multivariate(spec) for spec in specs}) > 1:
        raise Mistake(f"{subject} cannot mix univariate and multivariate densities", given.span)
    return specs


def wrong_count(
    subject: str, specs: Sequence[Spec], fits: Sequence[tuple[int, str]], given: Given
) -> Mistake:
    """`fits` has each count with its reading; of two equal counts the first is the one that applies."""
    readings = dict(sorted(dict(reversed(fits)).items()))
    kind = "multivariate" if is_multivariate(specs[0]) else "univariate"
    counts = "; ".join(f"{count} ({reading})" for count, reading in readings.items())
    hint = f"The counts that would fit: {counts}."
    return Mistake(f"{subject} cannot take {len(specs)} {kind} densities", given.span, hint)


def check_observation(draft: Draft, given: Given) -> tuple[Emission, ...]:
    if isinstance(given.value, Listing):
        blocks = draft.each(lambda item: _listed(draft, *item), given.value.items)
        blocks = [blocks[[name for name, _ in given.value.items].index(name)] for name in draft.observed]
    else:
        blocks = _recycled(draft, given)
    columns = tuple(draft.observed.values())
    prefixed = isinstance(given.value, Listing) or len(blocks) > 1

    def emission(number: int) -> Emission:
        covered = columns if len(blocks) < len(columns) else (columns[number],)
        return _emission(draft, number, covered, blocks[number], f"{covered[0].source}." if prefixed else "")

    return tuple(draft.each(emission, range(len(blocks))))


def _listed(draft: Draft, name: str | None, given: Given) -> Sequence[Spec]:
    specs = densities_in(given, f"`{name}`")
    if is_multivariate(specs[0]):
        hint = "Give it as the whole `observation`, and name its columns in `columns`."
        raise Mistake("an entry of a list is one column, so its densities are univariate", given.span, hint)
    if len(specs) not in (1, draft.K):
        raise wrong_count(f"`{name}`", specs, [(1, "for every state"), (draft.K, "one per state")], given)
    return specs * (draft.K // len(specs))


def _recycled(draft: Draft, given: Given) -> list[Sequence[Spec]]:
    """For each column, or for all together, a density per state."""
    specs, K, R = densities_in(given, "`observation`"), draft.K, len(draft.observed)
    joint = is_multivariate(specs[0])
    fits = [(1, "for every state"), (K, "one per state")]
    if len(specs) in (1, K):
        if not joint and len(specs) == R > 1:
            draft.notes.append(
                f"K and R are both {K}, so the {K} observation densities are read as one per state. "
                "For one per column, write `observation = list(a = ..., b = ...)`."
            )
        return [specs * (K // len(specs))] * (1 if joint else R)
    if not joint:
        if len(specs) in (R, K * R):
            return [specs[r::R] * (K * R // len(specs)) for r in range(R)]
        fits += [(R, "one per dimension"), (K * R, "one per state and dimension")]
    raise wrong_count(f"with K = {K} and R = {R}, `observation`", specs, fits, given)


def _emission(
    draft: Draft, number: int, columns: tuple[Column, ...], specs: Sequence[Spec], prefix: str
) -> Emission:
    place = Place("an observation", (STATE,), emission=number)
    for spec in dict.fromkeys(specs):
        with draft.reporting():
            refuse_prior_options(draft, place, spec)
        family = FAMILIES.get(spec.name)
        if family and (not family.proper or family.support.rank == 2):
            raise Mistake(f"`{spec.name}` can be a prior, but it cannot describe a row of data", spec.span)
    site = Site(place, prefix, len(columns), columns[0])
    by_state: dict[Key, Spec] = dict(enumerate(specs))
    filled = fill_densities(draft, site, by_state)
    if len({each.form.family.support.space == "integer" for each in filled.values()}) > 1:
        hint = (
            "The densities of one column are one per state. For one per column, use `list(a = ..., b = ...)`."
        )
        message = f"`{columns[0].source}` cannot be a count in one state and continuous in another"
        raise Mistake(message, specs[-1].span, hint)
    densities = tuple(filter(None, settle(draft, site, filled)))
    if len({density.family.support for density in densities if density.family.support.rank}) > 1:
        hint = "Counts, shares and real vectors each need densities of their own kind."
        raise Mistake("these densities do not describe the same kind of vector", specs[-1].span, hint)
    if is_multivariate(specs[0]) and any(density.is_cut for density in densities):
        raise Mistake("a multivariate density of data cannot be truncated", specs[0].span)
    if len({density.family.joint is None for density in densities}) > 1:
        hint = "A `Categorical` with fixed probabilities can stand for any other density of a few counts."
        raise Mistake("a column is `Categorical` in every state or in none", specs[-1].span, hint)
    return Emission(columns, _side_by_side(densities), prefix)


def _side_by_side(densities: tuple[Density, ...]) -> tuple[Density, ...]:
    """Each state's density, ready for the values that only the others allow."""
    if densities[0].family.support.rank:
        return densities
    fenced = len({density.family.support for density in densities}) > 1
    atom = any(d.zero is not None and d.family.support.space != "integer" for d in densities)
    return tuple(replace(d, fenced=fenced, avoids_zero=atom and d.zero is None) for d in densities)
