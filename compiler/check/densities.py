"""Turns written densities, one per state, into IR densities, and their priors into parameters.

The key None stands for a density that belongs to no state. An argument that several states write alike
keeps its running index until `settle` either keeps one density for all or holds each at its state.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

from hmmc.compiler.check import priors
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.forms import Form, Site, form_of
from hmmc.compiler.check.limits import SYMBOLIC_WORK
from hmmc.compiler.check.slots import Place, Slot, check_value
from hmmc.compiler.check.values import Given, Listing, Mistake, Spec, Value, describe, flag, specs_of
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import Space
from hmmc.compiler.ir import Axis, Density, Parameter, Prior, prior_at
from hmmc.compiler.symbols import STATE, Arg, Index, Ref, map_scalars, refs_in, scalars
from hmmc.grammar.diagnostics import Span

Key: TypeAlias = int | None
Cell: TypeAlias = tuple[Slot, Given]


@dataclass(frozen=True)
class Filled:
    form: Form
    args: dict[str, Arg]

    def density(self) -> Density:
        return self.form.assemble(self.args)


def fill_densities(draft: Draft, site: Site, specs: Mapping[Key, Spec]) -> dict[Key, Filled]:
    """Arguments of one name and kind make one array, whatever families they belong to."""
    forms: dict[Key, Form] = {}
    form = cache(partial(form_of, draft, site))
    for key, spec in specs.items():
        with draft.reporting():
            forms[key] = form(spec)
    groups: dict[tuple[object, ...], dict[Key, Cell]] = defaultdict(dict)
    for key, each in forms.items():
        for name, (slot, given) in each.slots.items():
            groups[name, slot.domain.space, slot.batch, slot.event][key] = slot, given
    filled = draft.each(lambda cells: fill_slot(draft, site, cells), groups.values())
    if len(forms) < len(specs):
        raise Mistake()
    result = {key: Filled(each, {}) for key, each in forms.items()}
    for cells, args in zip(groups.values(), filled, strict=True):
        for key, (slot, _) in cells.items():
            result[key].args[slot.name] = args[key]
    return result


def settle(draft: Draft, site: Site, filled: Mapping[Key, Filled]) -> tuple[Density | None, ...]:
    """One density that runs over the states if they have one shape, or else one per state."""
    first = next(iter(filled.values()))
    if len(filled) == draft.K and all(each.form.kind == first.form.kind for each in filled.values()):
        columns = {name: [each.args[name] for each in filled.values()] for name in first.form.slots}
        if all(_can_roll(draft, column, first.form.family.ends is not None) for column in columns.values()):
            args = {name: _rolled(draft, site, first.form.slots[name][0], c) for name, c in columns.items()}
            return (first.form.assemble(args),)
    densities = dict(zip(filled, draft.each(Filled.density, filled.values()), strict=True))
    return tuple(densities[k].at(STATE, k) if k in densities else None for k in range(draft.K))


def _running(draft: Draft, by_state: Sequence[Arg]) -> Arg | None:
    first = by_state[0]
    if all(arg == first for arg in by_state):
        return first
    if isinstance(first, Ref) and draft.arrays[first.ident].axes[:1] == (draft.state_axis(),):
        running = Ref(first.ident, STATE, *first.index[1:])
        if all(arg == running.at(STATE, k) for k, arg in enumerate(by_state)):
            return running
    return None


def _can_roll(draft: Draft, by_state: Sequence[Arg], sets_support: bool) -> bool:
    """Arguments that set the support are checked against each other, which pooled ranges would blur."""
    running = _running(draft, by_state)
    if running is None:
        return not sets_support and all(entry.is_number for entry in scalars(tuple(by_state)))
    if sets_support and running != by_state[0]:
        return len({tuple(map(float, draft.bounds(arg))) for arg in by_state}) == 1
    return True


def _rolled(draft: Draft, site: Site, slot: Slot, by_state: Sequence[Arg]) -> Arg:
    if (running := _running(draft, by_state)) is not None:
        return running
    axes = (draft.state_axis(), *slot.batch, *slot.event)
    return Ref(
        draft.constant(site.prefix + slot.name, axes, map_scalars(float, tuple(by_state))).ident, STATE
    )


def fill_slot(
    draft: Draft, site: Site, cells: Mapping[Key, Cell], running: tuple[Index, ...] = ()
) -> dict[Key, Arg]:
    """`running` are the indices that a prior may use besides the state."""
    free = {key: cell for key, cell in cells.items() if specs_of(cell[1].content)}
    checked = cache(partial(check_value, draft, site.place))
    args: dict[Key, Arg] = {}
    for key, (slot, given) in cells.items():
        with draft.reporting():
            args |= {} if key in free else {key: checked(slot, given)}
    args |= _declare(draft, site, free, running) if free else {}
    if len(args) < len(cells):
        raise Mistake()
    arrays = [draft.arrays[args[key].ident] for key in free if len(free) < len(cells)]
    written = [spec for _, given in free.values() for spec in specs_of(given.value)]
    if arrays and shared_option(written, "ordered"):
        draft.notes.append(f"`ordered` on `{arrays[0].name}` passes over the states that give it no prior.")
    return args


def _declare(
    draft: Draft, site: Site, cells: Mapping[Key, Cell], running: tuple[Index, ...]
) -> dict[Key, Arg]:
    slot, given = next(iter(cells.values()))
    name = site.prefix + slot.name
    if not site.nests:
        hint = "Declare it by name, as in `a ~ Exponential(1)`, and use the name here."
        raise Mistake(f"{slot.subject} cannot have a prior of its own here", given.span, hint)
    if name in draft.named:
        hint = f"Rename the one that is declared as `{name}`."
        raise Mistake(f"this parameter would be shown as `{name}`, which names another", given.span, hint)
    specs = [spec for _, each in cells.values() for spec in specs_of(each.value)]
    if shared_option(specs, "equal") and None not in cells:
        if not all(_alike(each.value, given.value) for _, each in cells.values()):
            raise Mistake("`equal = TRUE` needs the same prior in every state", given.span)
        domains = [each.domain for each, _ in cells.values()]
        common = replace(
            slot.domain, lower=max(d.lower for d in domains), upper=min(d.upper for d in domains)
        )
        shared: dict[Key, Cell] = {None: (replace(slot, domain=common), given)}
        return dict.fromkeys(cells, _declare(draft, site, shared, running)[None])
    place = Place("a prior", running if None in cells else (STATE, *running), reads_data=False)
    by_space: dict[Space, dict[Key, Prior]] = defaultdict(dict)
    for key, (prior, space) in read_priors(draft, place, name, cells).items():
        by_space[space][key] = prior
    refs: dict[Key, Arg] = {}
    for space, group in by_space.items():
        states = [key for key in group if key is not None]
        axes = ((draft.state_axis(states),) if states else ()) + slot.batch
        chosen = list(group.values())
        if states and (len(states) < draft.K or len(set(chosen)) > 1):
            chosen = [prior_at(group[k], STATE, k) for k in states]
        ordered = not shared_option(specs, "equal") and shared_option(specs, "ordered")
        ref = add_parameter(draft, name, axes, slot.event, space, chosen, given.span if ordered else None)
        refs |= {key: ref if key is None else Ref(ref.ident, i) for i, key in enumerate(group)}
    return refs


def add_parameter(
    draft: Draft,
    name: str,
    axes: tuple[Axis, ...],
    event: tuple[Axis, ...],
    space: Space,
    chosen: Sequence[Prior],
    ordered_at: Span | None,
) -> Ref:
    flat = list(scalars(tuple(chosen)))
    parameter = Parameter(
        name,
        draft.ident(name),
        axes,
        event,
        space,
        tuple(chosen[:1] if len(set(chosen)) == 1 else chosen),
        random_effect=any(axis.kind == "level" for axis in axes)
        and any(map(draft.is_random, refs_in(tuple(density.parts for density in flat)))),
    )
    if ordered_at is not None:
        priors.check_order(draft, parameter, ordered_at)
        parameter = replace(parameter, ordered=len(axes[0].labels) > 1)
    if space == "real" and not all(density.family.proper for density in flat):
        draft.notes.append(
            f"`{name}` has an improper prior. It cannot be simulated, and its posterior is improper if a "
            "state may go unvisited. A wide proper prior, such as `Gaussian(0, 100)`, avoids both."
        )
    return draft.add(parameter)


def read_priors(
    draft: Draft, place: Place, name: str, cells: Mapping[Key, Cell]
) -> dict[Key, tuple[Prior, Space]]:
    slot, first = next(iter(cells.values()))
    draft.spend(1, first.span, SYMBOLIC_WORK + 10 * len(cells))
    size = len(slot.event[0].labels) if slot.event else None
    if slot.domain.space == "simplex":
        read = cache(
            lambda given: simplex_prior(draft, place, specs_of(given.value), [True] * slot.shape[-1], slot)
        )
        return {key: (read(given), "simplex") for key, (_, given) in cells.items()}
    for each, given in cells.values():
        if not isinstance(given.value, Spec):
            hint = "For priors that differ by state, chain one whole density per state."
            raise Mistake(f"{each.subject} takes one prior, not {describe(given.value)}", given.span, hint)
        priors.check_support(given.value, each.domain, each.subject)
    site = Site(place, f"{name}.", size)
    filled = fill_densities(draft, site, {key: given.value for key, (_, given) in cells.items()})

    def restricted(key: Key) -> tuple[Prior, Space]:
        return priors.restrict(draft, place, filled[key].density(), cells[key][1].value, cells[key][0])

    return dict(zip(cells, draft.each(restricted, cells), strict=True))


def simplex_prior(
    draft: Draft, place: Place, specs: Sequence[Spec], free: Sequence[bool], slot: Slot
) -> Prior:
    """The prior on the free entries of a probability vector: one joint density, or one factor per entry."""
    for spec in dict.fromkeys(specs):
        priors.check_support(spec, slot.domain, slot.subject)
    span, size = specs[0].span, sum(free)
    joint = [spec for spec in specs if FAMILIES[spec.name].support.rank]
    if len(specs) not in ((1,) if joint else (1, len(free))):
        hint = f"Give 1 multivariate density, or 1 or {len(free)} univariate ones."
        raise Mistake(f"{slot.subject} cannot take these {len(specs)} densities", span, hint)

    def read(spec: Spec, size: int) -> Density:
        return fill_densities(draft, Site(place, size=size, nests=False), {None: spec})[None].density()

    if joint:
        alpha = joint[0].need("alpha").value
        # A row that `allowed` leaves no choice has no prior, so it takes the other rows' of any size.
        fits = isinstance(alpha, tuple) and (len(alpha) == size or (size < 2 and len(alpha) < len(free)))
        density = read(joint[0], len(alpha) if fits else len(free))
        if density.is_cut:
            raise Mistake(
                "a `Dirichlet` cannot be cut", span, "Cut univariate priors on its entries instead."
            )
        alpha = density.args[0]
        if size < len(free):
            entries = alpha if isinstance(alpha, tuple) else draft.entries(alpha)
            alpha = tuple(a for a, kept in zip(entries, free, strict=False) if kept or len(entries) == size)
        return replace(density, args=(alpha,))
    densities = dict(
        zip(dict.fromkeys(specs), draft.each(lambda s: read(s, size), dict.fromkeys(specs)), strict=True)
    )
    factors = [densities[specs[j % len(specs)]] for j, kept in enumerate(free) if kept]
    if size < 2 or not any(factor.family.proper or factor.is_cut for factor in factors):
        return priors.flat_dirichlet(size)
    return priors.simplex_factors(draft, place, factors, span)


def shared_option(specs: Sequence[Spec], option: str) -> bool:
    flags = [flag(spec.arguments.get(option), f"`{option}`") for spec in specs]
    if any(flags) and not all(flags):
        hint = "It ties the states together, so put it on this parameter's prior in each of them."
        raise Mistake(
            f"`{option} = TRUE` is set in another state, but not here", specs[flags.index(False)].span, hint
        )
    return all(flags)


def _alike(left: Value, right: Value) -> bool:
    """Whether two values are written the same, wherever they stand."""
    if left is right:
        return True
    if specs_of(left) and len(specs_of(left)) == len(specs_of(right)):
        return all(
            (a.name, a.arguments.keys()) == (b.name, b.arguments.keys())
            and all(_alike(given.value, b.arguments[key].value) for key, given in a.arguments.items())
            for a, b in zip(specs_of(left), specs_of(right), strict=True)
        )
    if isinstance(left, Listing) and isinstance(right, Listing):
        return [(n, g.content) for n, g in left.items] == [(n, g.content) for n, g in right.items]
    return bool(left == right)
