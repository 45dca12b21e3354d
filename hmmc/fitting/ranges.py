"""Where each parameter may lie, and a typical place within that, with no help from the data."""

import numpy as np

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.ir import Density, Model, Parameter, Values
from hmmc.compiler.naming import shape_of
from hmmc.compiler.reader import Reader
from hmmc.compiler.symbols import Expr
from hmmc.fitting.curvature import Array


class Ranges:
    def __init__(self, model: Model, encoding: Encoding) -> None:
        self._model, self._reader = model, Reader(model)
        self._shapes = {p.ident: shape_of(p, encoding) for p in model.parameters}
        self._ends = {
            p.ident: [d.range for d in _densities(p)] for p in model.parameters if p.space == "real"
        }

    def limits(self, parameter: Parameter, values: Values) -> tuple[Array, Array]:
        """The lower and upper ends of each entry of a real parameter."""
        lowers, uppers = zip(*self._ends[parameter.ident], strict=True)
        lower, upper = ([self._spread(end, parameter, values) for end in ends] for ends in (lowers, uppers))
        return _by_prior(lower), _by_prior(upper)

    def is_limited(self, parameter: Parameter, values: Values) -> bool:
        """Whether all its free coordinates are logs or log odds, which have no units."""
        if parameter.space != "real":
            return parameter.space in ("simplex", "cholesky_corr")
        lower, upper = self.limits(parameter, values)
        return bool((np.isfinite(lower) | np.isfinite(upper)).all())

    def typical(self) -> Values:
        """Near the middle of each prior."""
        values: Values = {}
        for parameter in self._model.parameters:
            shape = self._shapes[parameter.ident]
            if parameter.space in ("covariance", "cholesky_corr"):
                value = np.eye(shape[-1]) * np.ones(shape)
            elif parameter.space == "simplex":
                value = np.ones(shape)
            else:
                value = _by_prior([self._middle(d, parameter, values) for d in _densities(parameter)])
            values[parameter.ident] = self._admitted(parameter, value, values)
        return values

    def admit(self, values: Values) -> Values:
        """The values, moved strictly inside their bounds, orderings and spaces if they are not."""
        values = dict(values)
        for parameter in self._model.parameters:
            values[parameter.ident] = self._admitted(parameter, values[parameter.ident], values)
        return values

    def _admitted(self, parameter: Parameter, value: Array, values: Values) -> Array:
        if parameter.space == "simplex":
            return self._on_simplex(parameter, value, values)
        if parameter.space == "cholesky_corr":
            return value / np.linalg.norm(value, axis=-1, keepdims=True)
        if parameter.space != "real":
            return value
        lower, upper = self.limits(parameter, values)
        if parameter.ordered:
            axis = [axis.kind for axis in parameter.axes].index("state")
            return np.moveaxis(
                _increasing(*(np.moveaxis(a, axis, 0) for a in (value, lower, upper))), 0, axis
            )
        return _inside(value, lower, upper)

    def _on_simplex(self, parameter: Parameter, value: Array, values: Values) -> Array:
        free = np.array(parameter.mask) if parameter.mask else np.ones(value.shape, bool)
        floor = np.zeros(value.shape)
        for position, prior in enumerate(parameter.priors):
            if isinstance(prior, tuple) and any(factor.is_cut for factor in prior):
                rows = position if len(parameter.priors) > 1 else ...
                cuts = [self._reader.over(factor.lower, (), values) for factor in prior]
                floor[rows][free[rows]] = np.resize(np.maximum(cuts, 0), free[rows].sum())
        shares = _normalised(np.maximum(value, 1e-9) * free)
        above = _normalised(np.maximum(shares - floor, shares / 100))
        return floor + (1 - floor.sum(-1, keepdims=True)) * above

    def _middle(self, prior: Density, parameter: Parameter, values: Values) -> Array:
        """The median or, where a cut removes that, another quantile; 0 if the prior has none."""
        middle = np.zeros(self._shapes[parameter.ident])
        if prior.family.quantile is None or prior.family.joint:
            return middle
        args = [self._spread(arg, parameter, values) for arg in prior.args]
        lower, upper = (self._spread(end, parameter, values) for end in (prior.lower, prior.upper))
        for share in (0.25, 0.75, 0.5) if prior.is_cut else (0.5,):
            point = prior.family.quantile(share, *args)
            middle = np.where((lower < point) & (point < upper), point, middle)
        return middle

    def _spread(self, scalar: Expr, parameter: Parameter, values: Values) -> Array:
        """A part of a prior, for each entry of the parameter."""
        shape = self._shapes[parameter.ident]
        if scalar.is_Number:
            return np.full(shape, float(scalar))
        return self._reader.over(scalar, parameter.axes, values, padding=len(parameter.event)) + np.zeros(
            shape
        )


def _densities(parameter: Parameter) -> list[Density]:
    return [prior for prior in parameter.priors if isinstance(prior, Density)]


def _by_prior(arrays: list[Array]) -> Array:
    """Each position of the first axis from its own prior's array, if there are several."""
    return arrays[0] if len(arrays) == 1 else np.array([array[i] for i, array in enumerate(arrays)])


def _normalised(rows: Array) -> Array:
    return rows / np.maximum(rows.sum(-1, keepdims=True), np.finfo(float).tiny)


def _inside(value: Array, lower: Array, upper: Array) -> Array:
    """A value that is outside comes in by a share of its own miss, which keeps its order of magnitude."""
    if ((lower < value) & (value < upper)).all():
        return value
    nearest = np.clip(value, lower, upper)
    miss = np.maximum(np.abs(value - nearest) / 10, np.abs(nearest) * 1e-6)
    margin = np.minimum(np.where(miss > 0, miss, 0.1), (upper - lower) / 20)
    return np.where(value <= lower, nearest + margin, np.where(value >= upper, nearest - margin, value))


def _increasing(value: Array, lower: Array, upper: Array) -> Array:
    """Along the first axis. An entry is at least a small share of the whole range above the last."""
    value, upper = np.sort(value, axis=0), np.minimum.accumulate(upper[::-1])[::-1]
    gap = np.ptp(value, axis=0) / (100 * len(value))
    value[0] = _inside(value[0], lower[0], upper[0])
    for k in range(1, len(value)):
        value[k] = _inside(
            np.maximum(value[k], value[k - 1] + gap), np.maximum(lower[k], value[k - 1]), upper[k]
        )
    return value
