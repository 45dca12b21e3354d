"""The hidden chain: which moves are allowed, the transition matrix, the start and the stays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from hmmc.compiler.check.builtins import softmax
from hmmc.compiler.check.densities import Key, fill_densities, fill_slot, settle, simplex_prior
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.forms import Site, refuse_prior_options
from hmmc.compiler.check.observation import densities_in, is_multivariate, wrong_count
from hmmc.compiler.check.priors import flat_dirichlet
from hmmc.compiler.check.regression import linear_predictors, read_terms, weighted_sum
from hmmc.compiler.check.signatures import LINKS
from hmmc.compiler.check.slots import Place, Slot, check_value, shaped
from hmmc.compiler.check.values import Given, Matrix, Mistake, Spec, specs_of
from hmmc.compiler.equilibrium import recurrent_states
from hmmc.compiler.families.record import REAL, REAL_VECTOR, SIMPLEX
from hmmc.compiler.ir import Density, Logit, Mask, Parameter, Prior, Stationary, moves
from hmmc.compiler.symbols import MOVE, STATE, Arg, Ref, map_scalars, scalars

_TRANSITION = Place("a transition", longest_lag=1)
_INITIAL = Place("the initial distribution", longest_lag=0)
_PRIOR = Place("the prior of the chain", reads_data=False)


def check_allowed(draft: Draft, given: Given | None, semi_markov: bool) -> Mask:
    rows = np.ones((draft.K, draft.K))
    if given is not None:
        arg = shaped(Slot("allowed", "", REAL, draft.matrix_axes()), given)
        if not all(entry in (0, 1) for entry in scalars(arg)):
            raise Mistake("`allowed` holds only 0 and 1", given.span)
        rows = np.array(arg, float)
        if not semi_markov and not rows.any(axis=1).all():
            raise _no_exit(draft, int(rows.any(axis=1).argmin()), given)
    return _mask(rows > (np.eye(draft.K) if semi_markov else 0))


def _mask(rows: Sequence[Sequence[bool]] | np.ndarray) -> Mask:
    return tuple(tuple(map(bool, row)) for row in rows)


def _no_exit(draft: Draft, state: int, given: Given) -> Mistake:
    hint = "For an absorbing state, put a 1 on the diagonal."
    return Mistake(f"the row of state {draft.states[state]} is all zero", given.span, hint)


def _link(given: Given | None, slot: str, names: Sequence[str]) -> Spec | None:
    """The link that fills a slot, if it is one."""
    if given is None:
        return None
    if isinstance(given.value, tuple | Matrix):
        hint = f"For fixed probabilities, write `{slot} = {names[0]}(...)`."
        raise Mistake(f"`{slot}` takes priors or a link, not bare values", given.span, hint)
    links = [spec for spec in specs_of(given.value) if spec.name in LINKS]
    if links and (links[0] is not given.value or links[0].name not in names):
        hint = f"It takes priors, or one of these alone: {', '.join(names)}."
        raise Mistake(f"`{links[0].name}` cannot stand here in `{slot}`", links[0].span, hint)
    return links[0] if links else None


def _priors(given: Given, slot: str) -> tuple[Spec, ...]:
    specs = densities_in(given, f"`{slot}`")
    for spec in specs:
        for option in ("ordered", "equal"):
            if option in spec.arguments and spec.arguments[option].value != 0:
                hint = f"Named parameters in `{slot.title()}Fixed(...)` can be tied or ordered."
                raise Mistake(f"`{option}` cannot apply to `{slot}`", spec.arguments[option].span, hint)
    return specs


def check_transition(draft: Draft, given: Given | None, semi_markov: bool) -> Arg | Logit:
    """The zeros of a fixed matrix are taken out of `draft.allowed`."""
    link = _link(given, "transition", [name for name in LINKS if name.startswith("Transition")])
    if link is not None and "A" in LINKS[link.name]:
        return _fixed_matrix(draft, link.need("A"), semi_markov)
    forced = map_scalars(lambda ok: sympy.Integer(int(ok)), draft.allowed)
    if link is None:
        priors = _row_priors(draft, given)
        if not moves(draft.allowed):
            return forced
        origins, destinations = draft.matrix_axes()
        mask = None if all(map(all, draft.allowed)) else draft.allowed
        priors = priors[:1] if mask is None and len(set(priors)) == 1 else priors
        ident = draft.ident("transition")
        return draft.add(
            Parameter("transition", ident, (origins,), (destinations,), "simplex", priors, mask=mask)
        )
    if not moves(draft.allowed):
        hint = "Every row has one destination at most, so leave `transition` out."
        raise Mistake(f"`{link.name}` has no move to describe", link.span, hint)
    place = replace(_TRANSITION, running=(MOVE,))
    if link.name == "TransitionLogit":
        log_odds = link.need("expression")
        if specs_of(log_odds.value):
            hint = "Declare `g[move] ~ Gaussian(-2, 1)` and write `TransitionLogit(g[move])`."
            raise Mistake("`TransitionLogit` takes an expression, not a density", log_odds.span, hint)
        return Logit(check_value(draft, place, Slot("expression", link.name, REAL), log_odds))
    terms, axis = read_terms(draft, place, link, "uBeta", "P", "u")
    slot = Slot("uBeta", link.name, REAL_VECTOR, (axis,), (draft.move_axis(),))
    rows = fill_slot(draft, Site(place), {None: (slot, link.need("uBeta"))}, (MOVE,))[None]
    if isinstance(rows, tuple) and len(set(rows)) == 1:
        return Logit(weighted_sum(rows[0], terms))
    if isinstance(rows, tuple):
        if not all(entry.is_number for entry in scalars(rows)):
            hint = "Use `TransitionLogit` with parameters indexed by `[move]`."
            raise Mistake("a matrix for `uBeta` holds fixed numbers only", link.need("uBeta").span, hint)
        rows = draft.constant("uBeta", slot.batch + slot.event, map_scalars(float, rows))
    return Logit(weighted_sum(Ref(rows.ident, MOVE), terms))


def _row_priors(draft: Draft, given: Given | None) -> tuple[Prior, ...]:
    K = draft.K
    if given is None:
        return tuple(flat_dirichlet(sum(row)) if sum(row) > 1 else () for row in draft.allowed)
    specs = _priors(given, "transition")
    if is_multivariate(specs[0]):
        fits = [(1, "for every row"), (K, "one per row")]
        rows = [specs[i % len(specs) :][:1] for i in range(K)]
    else:
        fits = [(1, "for every entry"), (K, "one per destination"), (K * K, "one per entry, row by row")]
        rows = [specs[i * K :][:K] if len(specs) > K else specs for i in range(K)]
    if len(specs) not in dict(fits):
        raise wrong_count(f"with K = {K}, `transition`", specs, fits, given)
    slot = Slot("transition", "", SIMPLEX)
    cases = list(dict.fromkeys(zip(rows, draft.allowed, strict=True)))
    found = dict(
        zip(cases, draft.each(lambda case: simplex_prior(draft, _PRIOR, *case, slot), cases), strict=True)
    )
    return tuple(found[case] if sum(case[1]) > 1 else () for case in zip(rows, draft.allowed, strict=True))


def _fixed_matrix(draft: Draft, given: Given, semi_markov: bool) -> Arg:
    written = shaped(Slot("A", "TransitionFixed", REAL, draft.matrix_axes()), given)

    def row(i: int) -> Arg:
        entries, state = written[i], draft.states[i]
        if semi_markov and all(entry == 0 or (j, entry) == (i, 1) for j, entry in enumerate(entries)):
            return (sympy.S.Zero,) * draft.K
        if all(entry == 0 for entry in entries):
            raise _no_exit(draft, i, given)
        for j, entry in enumerate(entries):
            if entry != 0 and not draft.allowed[i][j]:
                why = (
                    "`duration` decides how long a stay lasts"
                    if semi_markov and i == j
                    else "`allowed` forbids it"
                )
                raise Mistake(f"the transition {state}>{draft.states[j]} must be 0, since {why}", given.span)
        slot = Slot(f"A[{state}, ]", "TransitionFixed", SIMPLEX, (draft.state_axis(),))
        try:
            checked = check_value(draft, _TRANSITION, slot, Given(entries, given.span))
        except Mistake as mistake:
            if mistake.diagnostic and all((sympy.Add(*c) - 1).is_zero for c in zip(*written, strict=True)):
                hint = "Its columns sum to 1. A row is an origin state: add `byrow = TRUE`, or use `rbind`."
                mistake.diagnostic = replace(mistake.diagnostic, hint=hint)
            raise
        return entries if isinstance(checked, Ref) else checked

    matrix = tuple(draft.each(row, range(draft.K)))
    allowed = _mask([[entry != 0 for entry in entries] for entries in matrix])
    by_move = [
        array.name for array in draft.arrays.values() if any(axis.kind == "move" for axis in array.axes)
    ]
    if by_move and allowed != draft.allowed:
        message = f"`{by_move[0]}` has entries for moves that this matrix sets to zero"
        raise Mistake(message, given.span, "Give the same zeros in `allowed`.")
    draft.allowed = allowed
    return matrix


def check_initial(draft: Draft, given: Given | None) -> Arg | Stationary:
    link = _link(given, "initial", ["InitialFixed", "InitialSoftmax", "Stationary"])
    slot = Slot("initial", "", SIMPLEX, (draft.state_axis(),))
    if link is None:
        prior: Prior = flat_dirichlet(draft.K)
        if given is not None:
            specs = _priors(given, "initial")
            joint = is_multivariate(specs[0])
            fits = (
                [(1, "for the whole vector")]
                if joint
                else [(1, "for every entry"), (draft.K, "one per state")]
            )
            if len(specs) not in dict(fits):
                raise wrong_count(f"with K = {draft.K}, `initial`", specs, fits, given)
            prior = simplex_prior(draft, _PRIOR, specs, [True] * draft.K, slot)
        if draft.K > 1:
            return draft.add(
                Parameter("initial", draft.ident("initial"), (), slot.event, "simplex", (prior,))
            )
    elif link.name == "InitialFixed":
        checked = check_value(draft, _INITIAL, replace(slot, name="pi", owner=link.name), link.need("pi"))
        return draft.entries(checked) if isinstance(checked, Ref) else checked
    elif link.name == "Stationary":
        _check_equilibrium(draft, link)
        return Stationary()
    elif draft.K > 1:
        terms, axis = read_terms(draft, _INITIAL, link, "vBeta", "Q", "v")
        slot = Slot("vBeta", link.name, REAL_VECTOR, (axis,), (draft.state_axis(range(1, draft.K)),))
        rows = fill_slot(draft, Site(_INITIAL), {None: (slot, link.need("vBeta"))})[None]
        return softmax((sympy.S.Zero, *linear_predictors(slot, rows, terms)))
    return (sympy.S.One,)


def _check_equilibrium(draft: Draft, link: Spec) -> None:
    if not all(map(any, draft.allowed)):
        hint = "A stay in an absorbing state never ends. Use `InitialFixed` or a prior."
        raise Mistake(
            "a semi-Markov chain with an absorbing state has no equilibrium to start in", link.span, hint
        )
    if not recurrent_states(draft.allowed):
        hint = "It has several sets of states that it can never leave. Use `InitialFixed` or a prior."
        raise Mistake("this chain has no unique equilibrium", link.span, hint)


def check_durations(draft: Draft, given: Given) -> tuple[Density | None, ...]:
    specs = densities_in(given, "`duration`")
    leaving = [k for k, row in enumerate(draft.allowed) if any(row)]
    if not leaving:
        raise Mistake("no state can be left, so none has a duration", given.span, "Leave `duration` out.")
    fits = [
        (1, "for every state"),
        (draft.K, "one per state"),
        (len(leaving), "one per state that can be left"),
    ]
    if len(specs) not in dict(fits):
        raise wrong_count(f"with K = {draft.K}, `duration`", specs, fits, given)
    by_state: dict[Key, Spec] = {
        k: specs[k if len(specs) == draft.K else i % len(specs)] for i, k in enumerate(leaving)
    }
    site = Site(Place("a duration", (STATE,), longest_lag=0), "duration.")
    draft.each(lambda spec: refuse_prior_options(draft, site.place, spec), dict.fromkeys(specs))
    filled = fill_densities(draft, site, by_state)
    for key, each in filled.items():
        support = each.form.family.support
        if support.space != "integer" or support.rank:
            hint = "A stay lasts 1 + a count, such as `Poisson` or `NegativeBinomialLocation`."
            raise Mistake(f"`{by_state[key].name}` cannot describe a duration", by_state[key].span, hint)
    durations = settle(draft, site, filled)
    if any(law and law.zero is not None and not law.family.stay_offset for law in durations):
        raise Mistake("a `Categorical` duration has no zero to inflate", given.span)
    return durations
