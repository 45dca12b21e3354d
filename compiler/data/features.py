"""The columns that expressions read: covariates, factors, comparisons with text, and their lags."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells, layout
from hmmc.compiler.data.arrange import Arranged, as_data_errors
from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.data.observations import listed
from hmmc.compiler.ir import Axis, Constant, Model, Parameter
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import DataError, near_spelling


@dataclass(frozen=True)
class FeatureReader:
    """Reads features in time order, with NaN where they are missing, and completes `encoding` as it goes."""

    model: Model
    table: Arranged
    observed: dict[str, NDArray[Any]]  # by source, with NaN where missing
    encoding: Encoding
    learn: bool  # this is the table being fitted

    def read(self, column: Column) -> NDArray[Any]:
        if column.source in self.observed:
            self._learn_scale(column, self.observed[column.source])
            values = from_observed(column, self.observed[column.source], self.encoding)
        else:
            values = self.table.covariate(self._covariate(column))
        return layout.lagged(values, self.table.starts, column.lag) if column.lag else values

    def _covariate(self, column: Column) -> NDArray[Any]:
        series = self.table.column(column.source)
        if column.factor:
            return self._positions(column.source, series)
        if column.equals is not None:
            codes, texts = cells.labels(series, [column.equals])
            if self.learn and cells.label(column.equals) not in texts:
                raise _never_holds(str(series.name), column.equals, layout.sorted_levels(texts))
            return np.array([*(text == cells.label(column.equals) for text in texts), np.nan])[codes]
        values = cells.numbers(series)
        self._learn_scale(column, values)
        return _scaled(column, values, self.encoding)

    def _positions(self, source: str, series: pd.Series) -> NDArray[Any]:
        arrays = [array for array, _ in _level_axes(self.model, source)]
        random = all(isinstance(array, Parameter) and array.random_effect for array in arrays)
        levels = self._given_levels(source)
        names_things = random or source == self.model.layout.sequence
        codes, texts = cells.labels(series, None if names_things else levels or ())
        new = layout.sorted_levels(set(texts).difference(levels or ()))
        # Levels that a model only picks, as in `b["M"]`, leave room for the table's others.
        settled = source in self.encoding.levels or any(isinstance(array, Constant) for array in arrays)
        if not settled and (absent := [level for level in levels or () if level not in texts]):
            raise DataError(
                f"the model picks the level `{absent[0]}`, but column `{series.name}` holds only "
                f"{listed(layout.sorted_levels(texts))}. {near_spelling(absent[0], texts)}".rstrip()
            )
        if new and levels and settled and not random:
            hint = near_spelling(new[0], levels) or "Only a random effect extends to new levels."
            raise DataError(
                f"{cells.place(series, np.argmax(codes == texts.index(new[0])))}: `{new[0]}` is a new level; "
                f"the model knows {listed(levels)}. {hint}"
            )
        levels = self.encoding.levels[source] = (*(levels or ()), *new)
        if not levels:
            raise DataError(f"column `{series.name}` is empty, so it has no levels.")
        positions = {level: position for position, level in enumerate(levels)}
        return np.array([*(positions[text] for text in texts), np.nan])[codes]

    def _given_levels(self, source: str) -> tuple[str, ...] | None:
        written = (axis.labels for _, axis in _level_axes(self.model, source) if axis.labels)
        return self.encoding.levels.get(source) or next(written, None)

    def _learn_scale(self, column: Column, values: NDArray[Any]) -> None:
        source = column.source
        if column.scaled and source not in self.encoding.scales:
            with as_data_errors():
                self.encoding.scales[source] = layout.centre_and_scale(values, self.table.names[source])


def from_observed(column: Column, values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    """A feature of an observed column, before its lag, from that column's numbers. NaN stays NaN."""
    if column.equals is None:
        return _scaled(column, values, encoding)
    categories = encoding.categories.get(column.source, ())
    number = (
        categories.index(column.equals) + 1 if column.equals in categories else cells.number(column.equals)
    )
    if number is None:
        raise _never_holds(column.source, column.equals, categories)
    return np.where(np.isnan(values), np.nan, values == number)


def _scaled(column: Column, values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    if not column.scaled:
        return values
    centre, spread = encoding.scales[column.source]
    return (values - centre) / spread


def _level_axes(model: Model, source: str) -> Iterator[tuple[Parameter | Constant, Axis]]:
    arrays: tuple[Parameter | Constant, ...] = (*model.parameters, *model.constants)
    for array in arrays:
        for axis in array.axes:
            if axis.kind == "level" and axis.column is not None and axis.column.source == source:
                yield array, axis


def _never_holds(header: str, text: str, labels: tuple[str, ...]) -> DataError:
    return DataError(
        f'the model compares column `{header}` with "{text}", which it never holds. '
        f"It holds {listed(labels) or 'no text'}. {near_spelling(text, labels)}".rstrip()
    )
