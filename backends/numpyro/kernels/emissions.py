"""Chooses how each emission's log density is computed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import sympy
from jax.scipy.linalg import solve_triangular

from hmmc.backends.numpyro.kernels.rows import RowArrays, RowFormula, Supplied, placeholder
from hmmc.backends.numpyro.kernels.tables import Table, is_discrete
from hmmc.compiler import formula
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.families.elliptical import MV_GAUSSIAN, MV_GAUSSIAN_COR, MV_STUDENT
from hmmc.compiler.functions import Log1p
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.symbols import columns_in

# A kernel for an elliptical density grows with the square of its dimension, and so does its compile time.
_LARGEST_PRINTED_DIMENSION = 16

# The Cholesky factor of each one's scale matrix, from its arguments after the centre.
_FACTORS: dict[Any, Callable[..., Array]] = {
    MV_GAUSSIAN: jnp.linalg.cholesky,
    MV_GAUSSIAN_COR: lambda correlation, sigma: sigma[..., None] * correlation,
    MV_STUDENT: lambda sigma, nu: jnp.linalg.cholesky(sigma),
}


class EmissionRows:
    """Printed formulas where there are any, and otherwise a table of the whole density.

    A row with only some of a vector's entries also needs the table. The structure of the prepared arrays
    records the choice, since a compiled program depends on nothing else about the data.
    """

    def __init__(self, reader: Reader, emission: Emission) -> None:
        self._reader, self._emission = reader, emission

    def prepare(self, data: Data) -> dict[str, list[RowArrays]]:
        seen = np.array([data.scored[column.name] for column in self._emission.columns])
        printed = all(map(self._can_print, self._emission.densities)) and (seen == seen[0]).all()
        choice = "printed" if printed else "tabled"
        return {choice: [rows.prepare(data, seen.max(axis=0)) for rows in self._formulas(choice)]}

    def parts(self, arrays: dict[str, list[RowArrays]]) -> list[tuple[RowFormula, RowArrays]]:
        ((choice, prepared),) = arrays.items()
        return list(zip(self._formulas(choice), prepared, strict=True))

    def _formulas(self, choice: str) -> list[RowFormula]:
        return self._printed if choice == "printed" else self._tabled

    def _can_print(self, density: Density) -> bool:
        family = density.family
        if family in _FACTORS:
            return len(self._emission.columns) <= _LARGEST_PRINTED_DIMENSION and not columns_in(
                density.args[1:]
            )
        # Looking a category up is quicker than its formula, unless each row has its own probabilities.
        by_row = not all(is_discrete(self._reader.model, column) for column in self._emission.features)
        return family.formulas is not None and (family.joint is None or by_row)

    @cached_property
    def _tabled(self) -> list[RowFormula]:
        alone = Evaluator(replace(self._reader.model, emissions=(self._emission,)), self._reader.library)
        table = Table(self._emission.columns + self._emission.features, alone.log_density, alone.prepare)
        return [RowFormula.of_table(self._reader, table, self._reader.model.K)]

    @cached_property
    def _printed(self) -> list[RowFormula]:
        densities = self._emission.densities
        if len(densities) == 1:
            return [self._print(densities[0], range(self._reader.model.K))]
        return [self._print(density, range(k, k + 1)) for k, density in enumerate(densities)]

    def _print(self, density: Density, states: range) -> RowFormula:
        if density.family in _FACTORS:
            return self._elliptical(density, states)
        spelled = formula.spelled_out(density, self._reader.model)
        return RowFormula(self._reader, formula.log_density(spelled, self._emission.columns[0]), states)

    def _elliptical(self, density: Density, states: range) -> RowFormula:
        """The log density at the centre, and how it falls with the whitened distance from there."""
        reader, size, joint = self._reader, len(self._emission.columns), density.family.joint
        assert joint is not None
        lower = np.tril_indices(size)
        whiten = {(i, j): placeholder(f"whiten_{i}_{j}") for i in range(size) for j in range(i + 1)}
        centre = formula.spelled_out(density, reader.model).args[0]
        centred = [y - mu for y, mu in zip(self._emission.columns, centre, strict=True)]
        white = (sympy.Add(*(whiten[i, j] * centred[j] for j in range(i + 1))) for i in range(size))
        distance, nu = sympy.Add(*(entry**2 for entry in white)), density.args[-1]
        fall = (nu + size) * Log1p(distance / nu) if density.family is MV_STUDENT else distance

        def supply(values: Arrays) -> Array:
            args = [reader.arg(arg, values, {}) for arg in density.args[1:]]
            origin = jnp.zeros((1, 1, size))
            peak = joint.log_density(jnp, reader.library.special, origin, origin, *args)
            factor = _FACTORS[density.family](*args)[:, 0]
            inverse = solve_triangular(factor, jnp.broadcast_to(jnp.eye(size), factor.shape), lower=True)
            count = len(peak)
            return jnp.hstack([peak, jnp.broadcast_to(inverse[:, *lower], (count, len(whiten)))])

        supplied = Supplied([placeholder("peak"), *whiten.values()], supply)
        return RowFormula(reader, placeholder("peak") - fall / 2, states, supplied=supplied)
