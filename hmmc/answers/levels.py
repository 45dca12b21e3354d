"""Random effects for a level that stands for no one in particular."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.ir import Density, Model, Parameter, Values
from hmmc.compiler.naming import shape_of
from hmmc.compiler.reader import Reader


def at_centre(model: Model, values: Values, encoding: Encoding) -> Values:
    """`values`, with the levels that `encoding` has gained at the median of their population.

    Angles, vectors and cut priors have no such formula, and take the average of the fitted levels.
    """
    reader, extended = Reader(model), dict(values)
    batch = reader.batch_shape(values)
    for parameter in model.parameters:
        known, shape = values[parameter.ident], batch + shape_of(parameter, encoding)
        if np.shape(known) != shape:
            median = _median(reader, parameter, extended)
            whole = _padded(parameter, known, shape) if median is None else np.zeros(shape) + median
            whole[tuple(map(slice, known.shape))] = known
            extended[parameter.ident] = whole
    return extended


def _median(reader: Reader, parameter: Parameter, values: Values) -> NDArray[Any] | None:
    prior, *others = parameter.priors
    if others or parameter.space != "real" or not isinstance(prior, Density):
        return None
    if prior.is_cut or prior.family.quantile is None:
        return None
    args = (reader.over(arg, parameter.axes, values, padding=len(parameter.event)) for arg in prior.args)
    return prior.family.quantile(0.5, *args)


def _padded(parameter: Parameter, known: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    widths = [(0, size - had) for size, had in zip(shape, known.shape, strict=True)]
    if parameter.space == "circle":
        return np.angle(np.pad(np.exp(1j * known), widths, "mean"))
    return np.pad(known, widths, "mean")
