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
from hmmc.compiler.data.observations import category_count, listed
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
            self._learn_from_observed(column)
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
        if column.scaled:
            self._learn_scale(column.source, values)
        return _scaled(column, values, self.encoding)

    def _positions(self, source: str, series: pd.Series) -> NDArray[Any]:
        arrays = [array for array, _ in _level_axes(self.model, source)]
        random = all(isinstance(array, Parameter) and array.random_effect for array in arrays)
        levels = self._given_levels(source)
        names_things = random or source == self.model.layout.sequence
        codes, texts = cells.labels(series, None if names_things else levels or ())
        new = layout.sorted_levels(set(texts).difference(levels or ()))
        if new and levels is not None and not random:
            hint = near_spelling(new[0], levels) or "Only a random effect extends to new levels."
            raise DataError(
                f"{cells.place(series, np.argmax(codes == texts.index(new[0])))}: `{new[0]}` is a new level; "
                f"the model knows {listed(levels)}. {hint}"
            )
        levels = self.encoding.levels[source] = (*(levels or ()), *new)
        if not levels:
            raise DataError(f"column `{series.name}` is empty, so it has no levels.")
        return np.append(pd.Index(levels, dtype=object).get_indexer(texts), np.nan)[codes]

    def _given_levels(self, source: str) -> tuple[str, ...] | None:
        written = (axis.labels for _, axis in _level_axes(self.model, source) if axis.labels)
        return self.encoding.levels.get(source) or next(written, None)

    def _learn_scale(self, source: str, values: NDArray[Any]) -> None:
        if source not in self.encoding.scales:
            with as_data_errors():
                self.encoding.scales[source] = layout.centre_and_scale(values, self.table.names[source])

    def _learn_from_observed(self, column: Column) -> None:
        source, values = column.source, self.observed[column.source]
        if column.scaled:
            self._learn_scale(source, values)
        elif column.factor:
            self.encoding.levels[source] = self._given_levels(source) or self._observed_levels(source)

    def _observed_levels(self, source: str) -> tuple[str, ...]:
        """Every value that the density allows, where they are few, so that simulation meets no new one."""
        emission = next(e for e in self.model.emissions if any(c.source == source for c in e.columns))
        if count := category_count(self.model, emission):
            texts = self.encoding.categories.get(source, ())
            return (*texts, *map(str, range(len(texts) + 1, count + 1)))
        if all(density.family.name == "Bernoulli" for density in emission.densities):
            return ("0", "1")
        values = self.observed[source]
        return tuple(map(cells.label, np.unique(values[~np.isnan(values)])))


def from_observed(column: Column, values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    """A feature of an observed column, before its lag, from that column's numbers. NaN stays NaN."""
    if column.equals is not None:
        return np.where(np.isnan(values), np.nan, values == _observed_number(column, column.equals, encoding))
    if not column.factor:
        return _scaled(column, values, encoding)
    levels = encoding.levels[column.source]
    positions = np.full(np.shape(values), np.nan)
    for position, level in enumerate(levels):
        positions[values == _observed_number(column, level, encoding)] = position
    if (new := np.isnan(positions) & ~np.isnan(values)).any():
        raise DataError(
            f"column `{column.source}` takes the value {values[new][0]:g}, but as an index it has only the "
            f"levels {listed(levels)}."
        )
    return positions


def _observed_number(column: Column, text: str, encoding: Encoding) -> float:
    categories = encoding.categories.get(column.source, ())
    if text in categories:
        return categories.index(text) + 1.0
    number = cells.number(text)
    if number is None:
        raise _never_holds(column.source, text, categories)
    return number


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
