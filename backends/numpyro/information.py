"""How much the data say about each entry of a random effect."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.ir import Parameter
from hmmc.compiler.naming import shape_of

if TYPE_CHECKING:
    from hmmc.backends.numpyro.density import LogDensity

_NUDGE = 1e-3


def information(density: "LogDensity", x: NDArray[Any], effect: Parameter) -> NDArray[Any]:
    """The likelihood's curvature at `x`, on the natural scale. Levels share no rows, so they move at once."""
    shape = shape_of(effect, density.data.encoding)
    found = np.zeros(shape)
    if effect.space != "real":
        return found
    places = np.arange(density.size)[density.coordinates[effect.ident]].reshape(shape)
    apart = [
        1 if axis.kind == "level" else n for axis, n in zip(effect.axes + effect.event, shape, strict=True)
    ]
    groups = np.broadcast_to(np.arange(math.prod(apart)).reshape(apart), shape)
    for group in range(math.prod(apart)):
        chosen = groups == group
        ends = np.array([x, x])
        ends[:, places[chosen]] += [[-_NUDGE], [_NUDGE]]
        before, after = (density.value_and_grad(end, prior=False, jacobian=False)[1] for end in ends)
        moved = np.diff(density.values(ends)[effect.ident], axis=0)[0][chosen]
        found[chosen] = 2 * _NUDGE * (before - after)[places[chosen]] / np.maximum(moved**2, 1e-200)
    return np.maximum(found, 0)
