"""Formulas evaluated at every row by generated kernels, as differentiable JAX functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.backends.numba import ffi
from hmmc.backends.numba.jit import load_source
from hmmc.backends.numba.layout import LANES, to_lanes
from hmmc.backends.numba.rows import print_kernels
from hmmc.backends.numba.tape import can_print
from hmmc.backends.numpyro.kernels.chain import floats
from hmmc.backends.numpyro.kernels.tables import Table, TableArrays, is_discrete
from hmmc.compiler.data.bound import Data
from hmmc.compiler.functions import Composite
from hmmc.compiler.numeric import Array, program
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.split import split
from hmmc.compiler.symbols import Column, Expr, Ref, columns_in, refs_in

_ROW = Column("_row", "_row", factor=True)
_DATA_ONLY = Column("_data_only", "_data_only")


def placeholder(name: str) -> Ref:
    """A symbol that `split` leaves where it is, taking it to depend on parameters and data."""
    return Ref(f"_{name}", _ROW)


@dataclass(frozen=True)
class Supplied:
    """Placeholders for parameter-only terms that have no formula. `evaluate` is (states or 1, symbols)."""

    symbols: Sequence[Ref]
    evaluate: Callable[[Arrays], Array]


class RowArrays(NamedTuple):
    data: Array
    tables: tuple[TableArrays, ...]


class Inputs(NamedTuple):
    """What a kernel needs of the parameters."""

    terms: Array
    tables: tuple[Array, ...]


class RowFormula:
    """One formula for some of the states, or for the moves. Its parts go where each is cheapest.

    JAX computes those that hold no data, and tables of those that the kernels cannot print or that vary
    only by group. NumPy computes those that hold no parameter, once. The kernels do the rest.
    """

    def __init__(
        self,
        reader: Reader,
        formula: Expr,
        positions: range,
        tables: Mapping[Ref, Table] | None = None,
        supplied: Supplied | None = None,
    ) -> None:
        self.positions, self._reader, self._supplied = positions, reader, supplied
        self._tables = dict(tables or {})
        parts = split(self._tabulate(formula, {}))
        mixed = parts.mixed + (_DATA_ONLY if parts.data_only != 0 else 0)
        hoisted = parts.parameters | parts.data | {_DATA_ONLY: parts.data_only}
        given = list(supplied.symbols) if supplied else []
        self._tables = {symbol: table for symbol, table in self._tables.items() if mixed.has(symbol)}
        symbols = sorted(mixed.free_symbols - {*given, *self._tables}, key=str)
        self._terms = {s: hoisted.get(s, s) for s in symbols if isinstance(s, Ref)}
        self._data = {s: hoisted.get(s, s) for s in symbols if isinstance(s, Column)}
        self._source = print_kernels(mixed, [*self._terms, *given], list(self._data), list(self._tables))

    @classmethod
    def of_table(cls, reader: Reader, table: Table, count: int) -> "RowFormula":
        return cls(reader, placeholder("whole"), range(count), {placeholder("whole"): table})

    def _tabulate(self, expr: Any, found: dict[Expr, Ref]) -> Any:
        """Puts a placeholder for each part that is to be a table."""
        columns = columns_in(expr)
        if not (columns and refs_in(expr)):
            return expr
        if _ROW in columns or (can_print(expr) and not self._repeats(expr, columns)):
            return expr.func(*(self._tabulate(arg, found) for arg in expr.args)) if expr.args else expr
        if expr not in found:
            found[expr] = placeholder(f"table{len(found)}")
            self._tables[found[expr]] = Table(columns, partial(self._reader.arg, expr))
        return found[expr]

    def _repeats(self, expr: Any, columns: Sequence[Column]) -> bool:
        """Whether it has few distinct values, and costs more to compute than to look up."""
        if isinstance(expr, Composite) and expr.body().has(sympy.log):
            return all(is_discrete(self._reader.model, column) for column in columns)
        return isinstance(expr, sympy.Expr) and all(column.factor for column in columns)

    def prepare(self, data: Data, scored: NDArray[Any] | None = None) -> RowArrays:
        """The formula counts as 0 at rows that are not `scored`, and so at the padding, if that is given."""
        stacked = np.empty((1 + len(self._data), data.T))
        stacked[0] = 1.0 if scored is None else scored
        for row, expr in zip(stacked[1:], self._data.values(), strict=True):
            row[:] = program(expr)(lambda column: np.asarray(data.arrays[column.name], dtype=float))
        tables = tuple(table.prepare(self._reader.model, data) for table in self._tables.values())
        return RowArrays(to_lanes(stacked, None if scored is None else 0.0), tables)

    def inputs(self, values: Arrays, arrays: RowArrays) -> Inputs:
        def for_each(part: Array) -> Array:
            return jnp.broadcast_to(part, (len(self.positions), part.shape[-1]))

        terms = [self._reader.arg(expr, values, {}) for expr in self._terms.values()]
        terms += [self._supplied.evaluate(values)] if self._supplied else []
        pairs = zip(self._tables.values(), arrays.tables, strict=True)
        tables = tuple(for_each(table.evaluate(values, own.entries)) for table, own in pairs)
        return Inputs(jnp.hstack([for_each(term) for term in terms or [np.zeros((1, 1))]]), tables)

    def write(self, inputs: Inputs, arrays: RowArrays, rows: Any, adds: bool) -> Array:
        return ffi.call(load_source(self._source).value, [rows], *self._arguments(inputs, arrays, adds))[0]

    def pull_back(self, inputs: Inputs, arrays: RowArrays, cotangent: Array) -> Inputs:
        results = [floats(*part.shape) for part in (inputs.terms, *inputs.tables)]
        arguments = self._arguments(inputs, arrays, False)
        results.append(floats(*inputs.terms.shape, LANES))
        terms, *tables, _ = ffi.call(load_source(self._source).pull_back, results, *arguments, cotangent)
        return Inputs(terms, tuple(tables))

    def _arguments(self, inputs: Inputs, arrays: RowArrays, adds: bool) -> list[Array]:
        pairs = zip(inputs.tables, arrays.tables, strict=True)
        tables = [part for table, own in pairs for part in (table, own.index)]
        return [np.array([self.positions.start, adds]), inputs.terms, arrays.data, *tables]


def total(values: Arrays, parts: Sequence[tuple[RowFormula, RowArrays]], base: Array | None = None) -> Array:
    """(N, positions, LANES): the sum of the formulas, each at its own positions, and of `base`."""
    formulas, all_arrays = zip(*parts, strict=True)
    shape = floats(len(all_arrays[0].data), max(formula.positions.stop for formula in formulas), LANES)

    @jax.custom_vjp
    def evaluate(all_inputs: list[Inputs], all_arrays: Sequence[RowArrays], base: Array | None) -> Array:
        rows, filled = (shape, 0) if base is None else (base, shape.shape[1])
        for formula, inputs, arrays in zip(formulas, all_inputs, all_arrays, strict=True):
            rows = formula.write(inputs, arrays, rows, adds=formula.positions.start < filled)
            filled = max(filled, formula.positions.stop)
        return rows

    def pull_back(saved: Any, cotangent: Array) -> tuple[list[Inputs], None, None]:
        triples = zip(formulas, *saved, strict=True)
        return (
            [formula.pull_back(inputs, arrays, cotangent) for formula, inputs, arrays in triples],
            None,
            None,
        )

    evaluate.defvjp(lambda *arguments: (evaluate(*arguments), arguments[:2]), pull_back)
    return evaluate([formula.inputs(values, arrays) for formula, arrays in parts], all_arrays, base)
