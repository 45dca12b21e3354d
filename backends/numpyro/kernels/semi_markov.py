"""The tuned log-likelihood of a semi-Markov model: densities and laws in JAX, the recursion in a kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hmmc.backends.numba import ffi
from hmmc.backends.numba.chain import Chain
from hmmc.backends.numba.semi_markov.backward import differentiate
from hmmc.backends.numba.semi_markov.recursions import kernel_inputs
from hmmc.backends.numpyro.kernels.chain import floats
from hmmc.backends.numpyro.library import JAX
from hmmc.compiler import stays
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator, PreparedData
from hmmc.compiler.ir import Model
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays


class SemiMarkovArrays(NamedTuple):
    starts: Array
    observed: PreparedData
    initial: Arrays
    transition: Arrays
    layout: stays.StayLayout


class SemiMarkov:
    def __init__(self, model: Model) -> None:
        self._model, self._evaluator = model, Evaluator(model, JAX)

    def prepare(self, data: Data) -> SemiMarkovArrays:
        model, layout = self._model, stays.lay_out(self._model, data)
        columns = {name: _padded(column, data.T) for name, column in layout.columns.items()}
        return SemiMarkovArrays(
            data.starts,
            self._evaluator.prepare(data),
            stays.first_rows(model, data),
            {column.name: data.arrays[column.name] for column in model.transition_features},
            layout._replace(columns=columns),
        )

    def log_likelihood(self, values: Arrays, arrays: SemiMarkovArrays) -> Array:
        chain = Chain(
            stays.initial_at(self._evaluator, values, arrays.initial),
            self._evaluator.transition(values, arrays.transition),
            self._evaluator.log_density(values, arrays.observed),
            arrays.starts,
            stays.evaluate_stays(self._evaluator, values, arrays.layout),
        )
        inputs = kernel_inputs(chain)
        return _recursion(tuple(jnp.asarray(x, float) for x in inputs[:4]), inputs[4:])


def _padded(column: Array, most: int) -> Array:
    """To a power of two, since a program must be compiled again for each new size."""
    size = min(1 << (len(column) - 1).bit_length(), most)
    return np.pad(column, (0, size - len(column)), mode="edge")


@jax.custom_vjp
def _recursion(numbers: tuple[Array, ...], layout: tuple[Array, ...]) -> Array:
    return _value_and_gradient(numbers, layout)[0]


def _value_and_gradient(numbers: tuple[Array, ...], layout: tuple[Array, ...]) -> tuple[Array, Any]:
    _, starts, _ = layout
    results = [floats(len(starts) - 1), *(floats(*x.shape) for x in numbers)]
    log_likelihoods, *gradient = ffi.call(differentiate, results, *numbers, *layout)
    return log_likelihoods.sum(), tuple(gradient)


_recursion.defvjp(_value_and_gradient, lambda gradient, d: (tuple(d * g for g in gradient), None))
