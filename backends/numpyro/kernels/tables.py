"""What depends on both parameters and data, yet is left to JAX: once for each distinct row of its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.backends.numba.layout import to_lanes
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays
from hmmc.compiler.symbols import Column

_FEWEST_ENTRIES = 32


class TableArrays(NamedTuple):
    entries: Any  # what `Table.evaluate` takes
    index: Array  # (N, LANES): each row's entry


@dataclass(frozen=True)
class Table:
    """`evaluate(values, entries)` is (states or 1, entries), where `entries` comes from `read`.

    That is given the data at the rows to evaluate, with no column but `columns`.
    """

    columns: Sequence[Column]
    evaluate: Callable[[Arrays, Any], Array]
    read: Callable[[Data], Any] = lambda data: data.arrays
    per_sequence: bool = False  # its columns are read at each sequence's first row

    def prepare(self, model: Model, data: Data) -> TableArrays:
        rows = data.starts[:-1] if self.per_sequence else np.arange(data.T)
        index = np.arange(len(rows))
        if all(is_discrete(model, column) for column in self.columns):
            candidates = self._take(data, rows)
            first, index = _distinct([*candidates.arrays.values(), *candidates.scored.values()], len(rows))
            rows = rows[first]
        if self.per_sequence:
            index = index.repeat(np.diff(data.starts))
        return TableArrays(self.read(self._take(data, rows)), to_lanes(index))

    def _take(self, data: Data, rows: NDArray[Any]) -> Data:
        names = [column.name for column in self.columns]
        arrays = {name: data.arrays[name][rows] for name in names}
        scored = {name: data.scored[name][rows] for name in names if name in data.scored}
        return replace(data, arrays=arrays, scored=scored, possible=None)


def is_discrete(model: Model, column: Column) -> bool:
    """From the model alone, so that every table of the same size runs the same program."""
    counts = (e for e in model.emissions if all(d.family.support.space == "integer" for d in e.densities))
    return column.factor or column.equals is not None or any(column in e.columns for e in counts)


def _distinct(columns: Sequence[NDArray[Any]], length: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """One row of each kind, and each row's position among those."""
    kind = np.zeros(length, np.int64)
    for column in columns:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        kind = pd.factorize(kind * len(levels) + codes)[0]
    return one_of_each(kind), kind


def one_of_each(kind: NDArray[Any]) -> NDArray[Any]:
    """A position of each kind, padded to a power of two since each new size needs a new program."""
    positions = np.zeros(min(max(1 << int(kind.max()).bit_length(), _FEWEST_ENTRIES), len(kind)), np.int64)
    positions[kind] = np.arange(len(kind))
    return positions
