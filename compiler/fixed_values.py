"""Reads the values at which a user holds a parameter, and checks them against its range."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.check.slots import SUM_TOLERANCE, is_correlation_factor
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.ir import Axis, Density, Model, Parameter
from hmmc.compiler.naming import entry_name
from hmmc.compiler.symbols import MOVE, STATE
from hmmc.grammar.diagnostics import HmmcError, near_spelling

Entries = dict[tuple[str, ...], float]  # by their labels


def read_entries(model: Model, name: str, value: Any) -> tuple[Parameter, Entries]:
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise HmmcError(f"`{name}` must be fixed at finite numbers, not {value!r}.")
    for parameter in model.parameters:
        axes = parameter.axes + parameter.event
        shape = tuple(None if axis.kind == "level" else len(axis.labels) for axis in axes)
        if name == parameter.name and array.shape == shape:
            labels = product(*(axis.labels for axis in axes))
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
    by_number = {str(k + 1): label for k, label in zip(axis.states, axis.labels, strict=False)}
    return by_number.get(written, written)


def as_array(
    model: Model, parameter: Parameter, entries: Entries, saved: bool
) -> tuple[tuple[Axis, ...], NDArray[Any]]:
    """The labelled axes and the checked values, with NaN for those that are neither given nor implied.

    A `saved` fit of format 1 may hold values out of order, or part of a vector of probabilities, which was
    then left free.
    """
    axes = tuple(
        _labelled(model, axis, {labels[i] for labels in entries})
        for i, axis in enumerate(parameter.axes + parameter.event)
    )
    positions = [{label: i for i, label in enumerate(axis.labels)} for axis in axes]
    array = np.full([len(axis.labels) for axis in axes], np.nan)
    for labels, value in entries.items():
        array[tuple(known[label] for known, label in zip(positions, labels, strict=True))] = value
    array = _completed(parameter, array)
    if parameter.space == "simplex":
        array[saved & np.isnan(array).any(axis=-1)] = np.nan
        return axes, _probabilities(parameter, array)
    if parameter.space == "real" and not saved:
        _check_ranges(model, parameter, array)
    elif parameter.space not in ("real", "circle"):
        _check_matrices(parameter, array[~np.isnan(array).any(axis=(-2, -1))])
    return axes, array


def _labelled(model: Model, axis: Axis, written: set[str]) -> Axis:
    """The axis with the labels that data would give it."""
    if axis.column is None or written <= set(axis.labels):
        return axis
    from hmmc.compiler.data.layout import sorted_levels

    source = axis.column.source
    if axis.kind == "category":
        if len(written) != len(axis.labels):
            raise HmmcError(f"`{source}` has {len(axis.labels)} categories, not {sorted(written)}.")
        return replace(axis, labels=sorted_levels(written))
    new = sorted_levels(written.difference(axis.labels))
    for constant in model.constants:
        if axis in constant.axes:
            raise HmmcError(f"`{constant.name}` is fixed without the level `{new[0]}` of `{source}`.")
    return replace(axis, labels=(*axis.labels, *new))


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


def _probabilities(parameter: Parameter, array: NDArray[Any]) -> NDArray[Any]:
    """Rows that are given in full are rescaled to sum to exactly 1."""
    free = np.ones(array.shape, bool) if parameter.mask is None else np.array(parameter.mask)
    sums = array.sum(-1, keepdims=True)
    wrong_sum = np.abs(sums - free.any(-1, keepdims=True)) > SUM_TOLERANCE
    if (array < 0).any() or array[~free].any() or wrong_sum.any():
        raise HmmcError(f"`{parameter.name}` must be allowed probabilities that sum to 1.")
    return array / np.where(sums > 0, sums, 1)


def _check_matrices(parameter: Parameter, matrices: NDArray[Any]) -> None:
    if parameter.space == "cholesky_corr":
        if not is_correlation_factor(matrices):
            raise HmmcError(f"`{parameter.name}` must be the Cholesky factor of a correlation.")
    elif not (np.allclose(matrices, matrices.mT) and (np.linalg.eigvalsh(matrices) > 0).all()):
        raise HmmcError(f"`{parameter.name}` must be symmetric and positive definite.")


def _check_ranges(model: Model, parameter: Parameter, array: NDArray[Any]) -> None:
    """The checker's proofs rest on the order, and on the range of each position's own prior."""
    if parameter.ordered and (np.diff(array) < 0).any():
        raise HmmcError(f"`{parameter.name}` is ordered, so its values must increase over the states.")
    for name, prior, values in _by_prior(parameter, array):
        bounds = [Bounds(model.array)(end) for end in prior.range]
        lower, upper = bounds[0][0], bounds[1][1]
        if ((values < lower) | (values > upper)).any():
            raise HmmcError(f"`{name}` must be from {lower:g} to {upper:g}.")


def _by_prior(parameter: Parameter, array: NDArray[Any]) -> Iterator[tuple[str, Density, NDArray[Any]]]:
    """The name, prior and values of each state or move, or else of the whole."""
    priors = [prior for prior in parameter.priors if isinstance(prior, Density)]
    first = parameter.axes[0] if parameter.axes else None
    if first is None or first.kind not in (STATE, MOVE):
        yield parameter.name, priors[0], array
        return
    for i, (label, prior) in enumerate(zip(first.labels, cycle(priors))):
        held = prior.at(STATE, first.states[i]) if first.states else prior.at(MOVE, i)
        yield entry_name(parameter.name, (label,)), held, array[i]
