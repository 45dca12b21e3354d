"""The data with rows to forecast after each sequence. To the recursions, those are missing rows."""

import logging
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.ensemble import Array
from hmmc.answers.forecasting import clock
from hmmc.answers.forecasting.future import arrange_future
from hmmc.compiler.data import layout
from hmmc.compiler.data.arrange import Arranged
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.data.features import FeatureReader, from_observed
from hmmc.compiler.data.needs import check_conditions
from hmmc.compiler.data.observations import listed
from hmmc.compiler.ir import Model
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import DataError

_log = logging.getLogger("hmmc")


@dataclass(frozen=True, eq=False)
class Extension:
    data: Data
    ahead: Array  # (S, horizon): the rows to forecast
    times: dict[str, Any]  # the time column of those rows, by its header, if there is one


def fed_features(model: Model) -> list[Column]:
    """The features that are lags of what is observed."""
    observed = {column.source for column in model.observed}
    return [column for column in model.features if column.source in observed]


def extend(model: Model, data: Data, horizon: int, future: Any) -> Extension:
    header = data.names.get(model.layout.time or "")
    times = clock.times_ahead(data, header, model.layout.step, horizon) if header else None
    stamps = (
        {header: clock.shown_like(data.table[header], times.ravel())} if header and times is not None else {}
    )
    try:
        given = None if future is None else arrange_future(model, data, future, horizon, times)
        splice = _Splice(model, data, horizon, given, stamps, deepcopy(data.encoding))
        extended = splice.extended()
        _check_covariates(model, extended, splice.ahead, given)
        if given is not None:
            scored = dict.fromkeys(extended.scored, ~splice.past)
            check_conditions(model, replace(extended, scored=scored, row_numbers=None), observed=False)
    except DataError as error:
        raise error if future is None else DataError(f"In the future table: {error}") from None
    return Extension(extended, splice.ahead, stamps)


class _Splice:
    def __init__(
        self,
        model: Model,
        data: Data,
        horizon: int,
        given: Arranged | None,
        stamps: dict[str, Any],
        encoding: Encoding,
    ) -> None:
        self._model, self._data, self._given, self._stamps = model, data, given, stamps
        self._encoding = encoding
        self._starts = data.starts + horizon * np.arange(len(data.starts))
        self.ahead = self._starts[1:, None] - horizon + np.arange(horizon)
        self.past = np.ones(self._starts[-1], bool)
        self.past[self.ahead] = False

    def extended(self) -> Data:
        """A row to forecast is numbered by its row of the future table, for errors to name."""
        data = self._data
        arrays = {name: self._joined(array, array[0]) for name, array in data.arrays.items()}
        present = {name: self._joined(there, False) for name, there in data.present.items()}
        for column in self._model.features:
            values = layout.lagged(self._before_lag(column), self._starts, column.lag)[self.ahead]
            present[column.name][self.ahead] = ~np.isnan(values)
            arrays[column.name][self.ahead] = np.where(np.isnan(values), arrays[column.name][0], values)
        return replace(
            data,
            arrays=arrays,
            present=present,
            scored={name: self._joined(scored, False) for name, scored in data.scored.items()},
            starts=self._starts,
            possible=None if data.possible is None else self._joined(data.possible, True),
            encoding=self._encoding,
            rows=self._joined(data.rows, -1 if self._given is None else self._given.rows),
        )

    def _joined(self, past: Array, ahead: Any) -> Array:
        whole = np.empty((*past.shape[:-1], len(self.past)), past.dtype)
        whole[..., self.past], whole[..., ~self.past] = past, ahead
        return whole

    def _before_lag(self, column: Column) -> Array:
        """NaN where it is not known."""
        data, source = self._data, column.source
        for observed in self._model.observed:
            if observed.source == source:
                values = np.where(data.present[observed.name], data.arrays[observed.name], np.nan)
                return self._joined(from_observed(column, values, data.encoding), np.nan)
        if column.lag:
            past = self._read(
                column, Arranged(data.table, data.names, data.rows, data.starts, None, False, ())
            )
        else:
            past = np.where(data.present[column.name], data.arrays[column.name], np.nan)
        if self._given is not None and source in self._given.names:
            return self._joined(past, self._read(column, self._given))
        if data.names[source] in self._stamps:
            rows = np.arange(self.ahead.size)
            stamps = Arranged(pd.DataFrame(self._stamps), data.names, rows, rows[:1], None, True, ())
            return self._joined(past, self._read(column, stamps))
        return self._joined(past, self._carried(source, past).repeat(self.ahead.shape[1]))

    def _read(self, column: Column, table: Arranged) -> Array:
        now = Column(column.name, column.source, 0, column.scaled, column.equals, column.factor)
        return FeatureReader(self._model, table, {}, self._encoding, learn=False).read(now)

    def _carried(self, source: str, past: Array) -> Array:
        """Each sequence's value of a covariate that changes within none of them, and otherwise NaN."""
        first = self._data.starts[:-1]
        lowest, highest = np.fmin.reduceat(past, first), np.fmax.reduceat(past, first)
        if (lowest < highest).any():
            return np.full(len(first), np.nan)
        if (header := self._data.names[source]) not in tables.sequence_headers(self._model, self._data):
            _log.warning("note: `%s` never changes within a sequence, so it is carried forward.", header)
        return lowest


def _check_covariates(model: Model, data: Data, ahead: Array, given: Arranged | None) -> None:
    read = [column for emission in model.emissions for column in emission.features]
    read += [*model.transition_features, *model.duration_features]
    wanting = [c for c in read if c not in fed_features(model) and not data.present[c.name][ahead].all()]
    absent = [data.names[c.source] for c in wanting if given is None or c.source not in given.names]
    if absent and given is None:
        raise DataError(
            f"the forecast needs future values of {listed(tuple(dict.fromkeys(absent)))}. Give a table with "
            "a row for each step, with `--future DATA`, or `future=` in Python."
        )
    if absent:
        raise DataError(f"it lacks {listed(tuple(dict.fromkeys(absent)))}, which the forecast needs.")
    for column in wanting:
        s, h = np.argwhere(~data.present[column.name][ahead])[0]
        place = f"row {data.rows[ahead[s, h - column.lag]] + 1}" if h >= column.lag else "the end of the data"
        raise DataError(f"{place}, column `{data.names[column.source]}`: the value is missing. Fill it in.")
