"""Parameters as labelled arrays under the names that users see, and back.

Idents, and the way in which the checker splits a parameter over states, may change between versions. So a
variable is found again by its `name` attribute, and its entries by their labels.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from hmmc.answers.replicates import observations
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Axis, Model, Values
from hmmc.compiler.naming import Shown, axis_labels, shape_of
from hmmc.fitting.draws import leading_shape, take
from hmmc.fitting.optimum import Optimum
from hmmc.fitting.posterior import Posterior

SAMPLE_DIMS = ("chain", "draw")
_OF_STATES = ("state", "from", "to")


def build_tree(model: Model, data: Data, result: Posterior | Optimum) -> xr.DataTree:
    """`mode` is laid out as `posterior` is, with one draw, and so are the draws `nearby` an optimum."""
    best = result.values if isinstance(result, Optimum) else result.mode
    point = {ident: np.asarray(value)[None, None] for ident, value in best.items()}
    groups = {}
    if isinstance(result, Posterior):
        shape = result.stats["diverging"].shape
        groups["posterior"] = _parameters(model, data.encoding, result.values, shape)
        stats = {name: (SAMPLE_DIMS, stat) for name, stat in result.stats.items()}
        groups["sample_stats"] = xr.Dataset(stats, _sample_coords(shape))
    elif result.nearby:
        chain = take(result.nearby, None)
        groups["nearby"] = _parameters(model, data.encoding, chain, leading_shape(model, chain))
    groups["mode"] = _parameters(model, data.encoding, point, (1, 1))
    groups["observed_data"] = _observed(model, data)
    return xr.DataTree.from_dict(groups)


def read_values(model: Model, encoding: Encoding, group: xr.Dataset) -> Values:
    """Every array starts with (chain, draw). Raises a LookupError for a parameter that is not there."""
    values = {}
    for parameter in model.parameters:
        axes = parameter.axes + parameter.event
        for variable in group.data_vars.values():
            if variable.attrs["name"] == parameter.name and variable.ndim == len(axes) + 2:
                array = _selected(variable, [axis_labels(axis, encoding) for axis in axes])
                if array is not None and not np.isnan(array).all():
                    values[parameter.ident] = np.ascontiguousarray(array)
        if parameter.ident not in values:
            raise LookupError(f"it has no values of `{parameter.name}`")
    return values


def _selected(variable: xr.DataArray, wanted: list[tuple[str, ...]]) -> NDArray[Any] | None:
    array = variable.to_numpy()
    for axis, labels in enumerate(wanted, 2):
        saved = tuple(map(str, variable[variable.dims[axis]].to_numpy()))
        if not set(labels) <= set(saved):
            return None
        if labels != saved:
            array = array.take([saved.index(label) for label in labels], axis)
    return array


def _parameters(model: Model, encoding: Encoding, values: Values, batch: tuple[int, ...]) -> xr.Dataset:
    """Parameters that share a name make one variable, which is NaN in a state that has none of them."""
    with np.errstate(all="ignore"):
        everything = values | Evaluator(model).derived(values)
    arrays: list[Shown] = [*model.parameters, *model.derived]
    dimensions = _Dimensions(model, encoding, {_plain(array.name) for array in arrays})
    merged: dict[tuple[str, tuple[str, ...]], NDArray[Any]] = {}
    for array in arrays:
        axes = array.axes + array.event
        dims = dimensions.of(axes)
        if (array.name, dims) not in merged:
            merged[array.name, dims] = np.full((*batch, *(len(dimensions.labels[d]) for d in dims)), np.nan)
        sizes = zip(axes, shape_of(array, encoding), strict=True)
        places: Any = np.ix_(*(axis.states or range(size) for axis, size in sizes))
        merged[array.name, dims][..., *places] = everything[array.ident]
    variables: dict[str, Any] = {}
    for (name, dims), whole in merged.items():
        key = _unused(_plain(name), {*variables, *dimensions.labels, *SAMPLE_DIMS})
        variables[key] = (SAMPLE_DIMS + dims, whole, {"name": name})
    coords = {dim: _coordinate(labels) for dim, labels in dimensions.labels.items()}
    return xr.Dataset(variables, _sample_coords(batch) | coords)


class _Dimensions:
    """Axes of one kind share a dimension if they have the same labels. The others are `term_2` and so on."""

    def __init__(self, model: Model, encoding: Encoding, reserved: set[str]) -> None:
        self._model, self._encoding, self._reserved = model, encoding, reserved | set(SAMPLE_DIMS)
        self.labels: dict[str, tuple[str, ...]] = {}

    def of(self, axes: Sequence[Axis]) -> tuple[str, ...]:
        dims: list[str] = []
        for axis in axes:
            labels = self._model.states if axis.kind in _OF_STATES else axis_labels(axis, self._encoding)
            stem = _plain(axis.column.source) if axis.kind == "level" and axis.column else axis.kind
            free = (name for name in _variants(stem) if name not in self._reserved and name not in dims)
            dims.append(next(name for name in free if self.labels.setdefault(name, labels) == labels))
        return tuple(dims)


def _observed(model: Model, data: Data) -> xr.Dataset:
    """In time order, sequence after sequence."""
    variables: dict[str, Any] = {}
    for header, values in observations(model, data).items():
        variables[_unused(_plain(header), variables)] = (values, {"name": header})
    dim = _unused("row", variables)
    return xr.Dataset({name: (dim, *parts) for name, parts in variables.items()})


def _sample_coords(shape: tuple[int, ...]) -> dict[str, Any]:
    return {dim: np.arange(size) for dim, size in zip(SAMPLE_DIMS, shape, strict=True)}


def _coordinate(labels: tuple[str, ...]) -> NDArray[Any]:
    numbers = np.arange(1, len(labels) + 1)
    return numbers if labels == tuple(map(str, numbers)) else np.array(labels, dtype=object)


def _plain(name: str) -> str:
    """A name that NetCDF can hold, where a slash would separate groups."""
    name = "".join(c if c.isprintable() and c != "/" else "_" for c in name.strip())
    return name if name[:1].isalnum() else f"x{name}"


def _variants(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}_{number}" for number in count(2))


def _unused(stem: str, taken: Collection[str]) -> str:
    return next(name for name in _variants(stem) if name not in taken)
