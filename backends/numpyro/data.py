"""The arrays that a generated `model` takes, from bound data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numpyro.runtime.gaps import gap_patterns
from hmmc.backends.numpyro.runtime.lengths import stay_lengths
from hmmc.backends.numpyro.scope import Scope
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model


def program_data(model: Model, data: Data) -> dict[str, Any]:
    """As plain lists, for JSON."""
    return {name: array.tolist() for name, array in program_arrays(Scope(model), data).items()}


def program_arrays(scope: Scope, data: Data) -> dict[str, NDArray[Any]]:
    arrays = {"starts": data.starts} | {name: data.arrays[column] for column, name in scope.columns.items()}
    for emission in scope.model.emissions:
        scored = {scope.scored[column.name]: data.scored[column.name] for column in emission.columns}
        if emission.densities[0].family.support.rank:
            arrays["patterns"], arrays["pattern"] = gap_patterns(*scored.values())
        else:
            arrays |= scored
    if scope.model.durations:
        arrays["lengths"] = stay_lengths(data.starts)
    if data.possible is not None:
        arrays["possible"] = data.possible
    return arrays | level_arrays(scope, data)


def level_arrays(scope: Scope, data: Data) -> dict[str, NDArray[Any]]:
    """All that the priors need. A count travels as a length, which JAX knows while it traces."""
    return {name: np.arange(len(data.encoding.levels[source])) for source, name in scope.levels.items()}
