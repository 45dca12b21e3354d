"""Holds parameters of a checked model at given values."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.check.slots import describe_domain
from hmmc.compiler.equilibrium import recurrent_states
from hmmc.compiler.fixed_values import Entries, as_array, read_entries
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.ir import Constant, Density, Logit, Model, Parameter, Stationary, prior_at
from hmmc.compiler.naming import entry_name
from hmmc.compiler.symbols import STATE, Arg, Ref, columns_in, map_scalars, refs_in, replace_refs, scalars
from hmmc.grammar.diagnostics import HmmcError


def fix(model: Model, given: Mapping[str, Any], *, saved: bool = False) -> Model:
    """`given` maps the names of entries, such as `mu[1]`, to numbers, or those of arrays to arrays.

    Derived quantities in it are passed over, so that a column of a summary can be given as it is.
    The values of a `saved` fit are read as they were when it was made: see `as_array`.
    """
    found: dict[str, Entries] = defaultdict(dict, {p.ident: {} for p in model.parameters if _is_one(p)})
    for name, value in given.items():
        if not any(name.partition("[")[0] == derived.name for derived in model.derived):
            parameter, entries = read_entries(model, name, value)
            found[parameter.ident] |= entries
    for ident in [parameter.ident for parameter in model.parameters if parameter.ident in found]:
        model = _hold(model, next(p for p in model.parameters if p.ident == ident), found[ident], saved)
    _check_arguments(model)
    return model


def _is_one(parameter: Parameter) -> bool:
    """The correlation of a single column can only be 1, so no summary shows it."""
    single = parameter.space == "cholesky_corr" and len(parameter.event[0].labels) == 1
    return single and all(axis.kind != "level" for axis in parameter.axes)


def _hold(model: Model, parameter: Parameter, entries: Entries, saved: bool) -> Model:
    labelled, array = as_array(model, parameter, entries, saved)
    if np.isnan(array).any():
        if _can_split(model, parameter, array):
            return _hold_some_states(model, parameter, array)
        first = np.argwhere(np.isnan(array))[0]
        absent = entry_name(parameter.name, tuple(a.labels[i] for a, i in zip(labelled, first, strict=True)))
        raise HmmcError(f"`{parameter.name}` can be fixed only as a whole, and `{absent}` has no value.")
    pairs = zip(parameter.axes + parameter.event, labelled, strict=True)
    axes = tuple(new if old.kind == "level" else old for old, new in pairs)
    constant = Constant(parameter.name, parameter.ident, axes, _nested(array))
    others = tuple(p for p in model.parameters if p is not parameter)
    model = replace(model, parameters=others, constants=(*model.constants, constant))
    for axis in axes:
        if axis.kind == "level" and axis.column:
            model = model.with_levels(axis.column, axis.labels)
    return _chain_written_out(model, constant)


def _nested(array: NDArray[Any]) -> Any:
    return tuple(map(_nested, array)) if array.ndim else float(array)


def _check_arguments(model: Model) -> None:
    """The end of a parameter's range, such as a spread of 0, may lie outside an argument's domain."""
    densities = [e.in_state(k) for e in model.emissions for k in range(model.K)]
    densities += filter(None, map(model.duration_in, range(model.K) if model.durations else ()))
    densities += [prior for p in model.parameters for prior in p.priors if isinstance(prior, Density)]
    constants = {constant.ident for constant in model.constants}
    for density in densities:
        for argument, arg in zip(density.family.arguments, density.args, strict=True):
            known = not columns_in(arg) and all(ref.ident in constants for ref in refs_in(arg))
            if known and not all(Bounds(model.array).stays_in(e, argument.domain) for e in scalars(arg)):
                subject = f"`{argument.name}` of `{density.family.name}`"
                raise HmmcError(f"{subject} must be {describe_domain(argument.domain)}.")


def _chain_written_out(model: Model, constant: Constant) -> Model:
    """A fixed start or matrix is held as numbers, as when a file gives it."""
    for slot in ("initial", "transition"):
        if getattr(model, slot) == Ref(constant.ident):
            numbers = map_scalars(
                lambda p: sympy.Integer(p) if p in (0, 1) else sympy.Float(p), constant.value
            )
            model = replace(model, constants=model.constants[:-1], **{slot: numbers})
            if slot == "transition":
                model = _with_zeros(model, constant.value)
    return model


def _with_zeros(model: Model, rows: Any) -> Model:
    allowed = tuple(tuple(p > 0 for p in row) for row in rows)
    if isinstance(model.initial, Stationary) and not recurrent_states(allowed):
        raise HmmcError("With this `transition` the chain has no unique equilibrium to start in.")
    return replace(model, allowed=allowed)


def _can_split(model: Model, parameter: Parameter, array: NDArray[Any]) -> bool:
    """Whether whole states are given, of a parameter that only densities of data run over."""
    if [axis.kind for axis in parameter.axes] != ["state"] or parameter.ordered:
        return False
    absent = np.isnan(array).reshape(len(array), -1)
    link = model.transition.log_odds if isinstance(model.transition, Logit) else model.transition
    priors = [d.parts for p in model.parameters for prior in p.priors for d in scalars(prior)]
    start = None if isinstance(model.initial, Stationary) else model.initial
    elsewhere: Arg = (
        link,
        start,
        *priors,
        *(d.expression for d in model.derived),
        *(c.expression for c in model.conditions),
    )
    return bool((absent.any(1) == absent.all(1)).all()) and all(
        r.ident != parameter.ident for r in refs_in(elsewhere)
    )


def _hold_some_states(model: Model, parameter: Parameter, array: NDArray[Any]) -> Model:
    axis = parameter.axes[0]
    free = [i for i, entry in enumerate(array) if np.isnan(entry).all()]

    def substitute(arg: Arg) -> Arg:
        if isinstance(arg, tuple):
            return tuple(map(substitute, arg))
        if isinstance(arg, Ref) and arg.ident == parameter.ident:
            if arg.index[0] in free:
                return Ref(arg.ident, free.index(arg.index[0]), *arg.index[1:])
            return map_scalars(sympy.Float, _nested(array[tuple(map(int, arg.index))]))
        return replace_refs(arg, lambda ref: substitute(ref) if ref.ident == parameter.ident else ref)

    def by_state(densities: tuple[Any, ...]) -> tuple[Any, ...]:
        if all(ref.ident != parameter.ident for d in densities if d for ref in refs_in(d.parts)):
            return densities
        return tuple(
            d and d.at(STATE, k).map(substitute)
            for k, d in enumerate(densities * (model.K // len(densities)))
        )

    priors = parameter.priors * (len(array) // len(parameter.priors))
    rest = replace(
        parameter,
        axes=(
            replace(
                axis, labels=tuple(axis.labels[i] for i in free), states=tuple(axis.states[i] for i in free)
            ),
        ),
        priors=tuple(prior_at(priors[i], STATE, axis.states[i]) for i in free),
    )
    return replace(
        model,
        parameters=tuple(rest if p is parameter else p for p in model.parameters),
        emissions=tuple(replace(e, densities=by_state(e.densities)) for e in model.emissions),
        durations=by_state(model.durations),
    )
