"""Observations that depend on earlier ones, which must be drawn a row at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.ir import Density, Values
from hmmc.compiler.numeric import program
from hmmc.compiler.reader import Reader
from hmmc.compiler.simulate.draws import Law, draw
from hmmc.compiler.symbols import Arg, Column, columns_in


@dataclass(frozen=True, eq=False)
class RowDrawer:
    """Makes functions of a row. All that does not read the `changing` columns is computed beforehand."""

    reader: Reader
    values: Values
    arrays: dict[str, NDArray[Any]]
    changing: frozenset[Column]
    rows: int
    rng: np.random.Generator

    def sampler(self, density: Density) -> Callable[[int], Any]:
        """`density` is that of one state."""
        if not (density.is_cut or density.zero is not None):
            args = [self._at_row(arg) for arg in density.args]
            return lambda t: density.family.draw(self.rng, *[arg(t) for arg in args])
        parts = (*density.args, density.lower, density.upper, density.zero)
        read = {part: self._at_row(part) for part in parts if part is not None}
        return lambda t: draw(self.reader, Law.of(density, (1,), lambda arg: read[arg](t)), self.rng)[0]

    def _at_row(self, arg: Arg) -> Callable[[int], Any]:
        if self.changing.isdisjoint(columns_in(arg)):
            table = self.reader.arg(arg, self.values, self.arrays)[0]
            return np.broadcast_to(table, (self.rows, *table.shape[1:])).__getitem__
        if isinstance(arg, tuple):
            entries = [self._at_row(entry) for entry in arg]
            return lambda t: np.array([entry(t) for entry in entries])
        if isinstance(arg, Column):
            return self.arrays[arg.name].__getitem__
        steps = program(arg)
        leaves = {symbol: self._at_row(symbol) for symbol in steps.symbols}
        return lambda t: steps(lambda symbol: leaves[symbol](t))
