"""Holds parameters of a checked model at given values."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.check.chain import has_one_equilibrium
from hmmc.compiler.check.densities import held
from hmmc.compiler.check.slots import SUM_TOLERANCE, describe_domain
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.ir import Axis, Constant, Density, Logit, Model, Parameter, Stationary
from hmmc.compiler.naming import entry_name
from hmmc.compiler.symbols import STATE, Arg, Ref, columns_in, map_scalars, refs_in, replace_refs, scalars
from hmmc.grammar.diagnostics import HmmcError, near_spelling

Entries = dict[tuple[str, ...], float]  # by their labels


def fix(model: Model, given: Mapping[str, Any]) -> Model:
    """`given` maps the names of entries, such as `mu[1]`, to numbers, or those of arrays to arrays.

    Derived quantities in it are passed over, so that a column of a summary can be given as it is.
    """
    found: dict[str, Entries] = defaultdict(dict)
    for name, value in given.items():
        if not any(name.partition("[")[0] == derived.name for derived in model.derived):
            parameter, entries = _read(model, name, value)
            found[parameter.ident] |= entries
    for parameter in model.parameters:
        if parameter.ident in found:
            model = _hold(model, parameter, found[parameter.ident])
    _check_arguments(model)
    return model


def _read(model: Model, name: str, value: Any) -> tuple[Parameter, Entries]:
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise HmmcError(f"`{name}` must be fixed at finite numbers, not {value!r}.")
    for parameter in model.parameters:
        axes = parameter.axes + parameter.event
        if name == parameter.name and array.shape == tuple(len(axis.labels) for axis in axes):
            labels = (
                tuple(a.labels[i] for a, i in zip(axes, index, strict=True))
                for index in np.ndindex(array.shape)
            )
            return parameter, dict(zip(labels, array.ravel().tolist(), strict=True))
        pattern = rf"{re.escape(parameter.name)}\[{', ?'.join(map(_label_pattern, axes))}\]"
        if not array.ndim and (match := re.fullmatch(pattern, name)):
            return parameter, {tuple(map(_label, axes, match.groups())): float(array)}
    examples = [
        entry_name(p.name, tuple((axis.labels or ("LEVEL",))[0] for axis in p.axes + p.event))
        for p in model.parameters
    ]
    listed = f"Its parameters are named as in {', '.join(examples)}." if examples else "It has none."
    hint = near_spelling(name, examples) if "[" not in name else ""
    raise HmmcError(f"The model has no free parameter `{name}` of that shape. {hint or listed}")


def _label_pattern(axis: Axis) -> str:
    if axis.column is not None:
        return "(.+)"
    return f"({'|'.join(map(re.escape, [*axis.labels, *(str(k + 1) for k in axis.states)]))})"


def _label(axis: Axis, written: str) -> str:
    """A named state may also go by its number."""
    return {str(k + 1): label for k, label in zip(axis.states, axis.labels, strict=False)}.get(
        written, written
    )


def _labelled(axis: Axis, written: set[str]) -> Axis:
    """The axis with the labels that data would give it."""
    if axis.column is None or (axis.labels and written <= set(axis.labels)):
        return axis
    from hmmc.compiler.data.layout import sorted_levels

    if axis.labels and len(written) != len(axis.labels):
        raise HmmcError(f"`{axis.column.source}` has {len(axis.labels)} categories, not {sorted(written)}.")
    return replace(axis, labels=sorted_levels(list(written)))


def _hold(model: Model, parameter: Parameter, entries: Entries) -> Model:
    axes = parameter.axes + parameter.event
    labelled = tuple(_labelled(axis, {labels[i] for labels in entries}) for i, axis in enumerate(axes))
    positions = [{label: i for i, label in enumerate(axis.labels)} for axis in labelled]
    array = np.full([len(axis.labels) for axis in labelled], np.nan)
    for labels, value in entries.items():
        array[tuple(known[label] for known, label in zip(positions, labels, strict=True))] = value
    array = _completed(parameter, array)
    if parameter.space == "real":
        _check_ranges(model, parameter, array)
    _check_values(parameter, array)
    axes = tuple(new if old.kind == "level" else old for old, new in zip(axes, labelled, strict=True))
    if not np.isnan(array).any():
        constant = Constant(parameter.name, parameter.ident, axes, _nested(array))
        others = tuple(p for p in model.parameters if p is not parameter)
        return _chain_written_out(
            replace(model, parameters=others, constants=(*model.constants, constant)), constant
        )
    if not _can_split(model, parameter, array):
        first = np.argwhere(np.isnan(array))[0]
        absent = entry_name(
            parameter.name, tuple(axis.labels[i] for axis, i in zip(labelled, first, strict=True))
        )
        raise HmmcError(f"`{parameter.name}` can be fixed only as a whole, and `{absent}` has no value.")
    return _hold_some_states(model, parameter, array)


def _nested(array: NDArray[Any]) -> Any:
    return tuple(map(_nested, array)) if array.ndim else float(array)


def _completed(parameter: Parameter, array: NDArray[Any]) -> NDArray[Any]:
    """With the entries that the given ones imply."""
    if parameter.mask is not None:
        array = np.where(np.isnan(array) & ~np.array(parameter.mask), 0, array)
    if parameter.space == "simplex":
        rest = np.maximum(1 - np.nansum(array, -1, keepdims=True), 0)
        return np.where(np.isnan(array) & (np.isnan(array).sum(-1, keepdims=True) == 1), rest, array)
    if parameter.space == "covariance":
        return np.where(np.isnan(array), array.swapaxes(-1, -2), array)
    if parameter.space == "cholesky_corr":
        implied = np.where(np.tri(array.shape[-1]), np.nan, 0)
        implied[0, 0] = 1
        return np.where(np.isnan(array), implied, array)
    return array


def _check_values(parameter: Parameter, array: NDArray[Any]) -> None:
    rank = len(parameter.event)
    whole = array[~np.isnan(array).any(axis=tuple(range(-rank, 0)))]
    if parameter.space == "simplex":
        mask = (
            np.ones(whole.shape, bool)
            if parameter.mask is None or whole.shape != array.shape
            else np.array(parameter.mask)
        )
        sums = np.abs(whole.sum(-1) - mask.any(-1)) <= SUM_TOLERANCE
        valid, wanted = (
            (whole >= 0).all() and sums.all() and not whole[~mask].any(),
            "allowed probabilities that sum to 1",
        )
        array /= np.where(np.nansum(array, -1, keepdims=True) > 0, array.sum(-1, keepdims=True), 1)
    elif parameter.space == "covariance":
        valid = np.allclose(whole, whole.swapaxes(-1, -2)) and (np.linalg.eigvalsh(whole) > 0).all()
        wanted = "symmetric and positive definite"
    elif parameter.space == "cholesky_corr":
        valid = not np.triu(whole, 1).any() and np.allclose(
            np.linalg.norm(whole, axis=-1), 1, 0, SUM_TOLERANCE
        )
        valid, wanted = (
            valid and (whole.diagonal(0, -2, -1) > 0).all(),
            "the Cholesky factor of a correlation",
        )
    else:
        return
    if not valid:
        raise HmmcError(f"`{parameter.name}` must be {wanted}.")


def _check_ranges(model: Model, parameter: Parameter, array: NDArray[Any]) -> None:
    """The checker's proofs rest on the range of each position's own prior."""
    for index in [(i,) for i in range(len(array))] if len(parameter.priors) > 1 else [()]:
        lower, upper = Bounds(model.array)(Ref(parameter.ident, *index))
        if ((array[index] < lower) | (array[index] > upper)).any():
            name = entry_name(parameter.name, tuple(parameter.axes[0].labels[i] for i in index))
            raise HmmcError(f"`{name}` must be from {lower:g} to {upper:g}.")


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
    if isinstance(model.initial, Stationary) and not has_one_equilibrium(allowed):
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
        priors=tuple(held(priors[i], STATE, axis.states[i]) for i in free),
    )
    return replace(
        model,
        parameters=tuple(rest if p is parameter else p for p in model.parameters),
        emissions=tuple(replace(e, densities=by_state(e.densities)) for e in model.emissions),
        durations=by_state(model.durations),
    )
