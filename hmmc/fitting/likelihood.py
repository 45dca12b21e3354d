"""The log-likelihood at given parameters, and the rows that it counts."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model, Values


def log_likelihood(model: Model, data: Data, values: Values, backend: str) -> float:
    """Stan runs its own program. For NumPyro it is the CPU recursion that `fit` uses, without JAX."""
    if backend == "stan":
        from hmmc.backends.stan import run

        total = run.log_likelihood(model, data, values)
    else:
        from hmmc.backends.numba import recursions
        from hmmc.backends.numba.chain import build_chain
        from hmmc.compiler.evaluate import Evaluator

        total = float(recursions.log_likelihood(build_chain(Evaluator(model), values, data)).sum())
    if not math.isfinite(total):
        from hmmc.fitting.impossible import check_possible

        check_possible(model, data, values)
    return total


def known_rows(data: Data) -> NDArray[Any]:
    """Whether each row rules out a state."""
    return np.zeros(data.T, bool) if data.possible is None else ~np.all(data.possible, axis=0)


def counted_rows(data: Data, scored: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """The rows with a known state, or with a value in a mask of `scored`. They are BIC's sample."""
    return np.flatnonzero(np.any([known_rows(data), *scored], axis=0))
