"""The arrays that one simulation fills in, and which of their cells it may draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmc.compiler.data.arrange import row_name
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.features import from_observed
from hmmc.compiler.data.needs import ages
from hmmc.compiler.data.support import inside
from hmmc.compiler.ir import Emission, Model
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import HmmcError, near_spelling

TOO_WIDE = "The parameters may make an autoregression explode; narrow their priors or fix them."


@dataclass(frozen=True, eq=False)
class Canvas:
    model: Model
    data: Data
    states: NDArray[Any]  # (T,), with -1 until a row's state is drawn
    observed: dict[str, NDArray[Any]]  # by source
    arrays: dict[str, NDArray[Any]]  # the features; `feed` updates those of observed columns
    ages: NDArray[Any]
    drawn: NDArray[Any]  # (emissions, T): the terms to draw
    kept: dict[str, NDArray[Any]]  # by source, (T,): the cells that hold real observations

    def write(self, position: int, rows: Any, draws: Any) -> None:
        columns = self.model.emissions[position].columns
        if len(columns) == 1 and np.ndim(draws) == np.ndim(rows):
            self.observed[columns[0].source][rows] = draws
            return
        for j, column in enumerate(columns):
            values = self.observed[column.source]
            values[rows] = np.where(self.kept[column.source][rows], values[rows], draws[..., j])

    def feed(self, features: Sequence[Column], t: int) -> None:
        """Bring features of observed columns up to date at row t."""
        for column in features:
            if self.ages[t] >= column.lag:
                value = self.observed[column.source][t - column.lag]
                self.arrays[column.name][t] = from_observed(column, value, self.data.encoding)

    def finished(self) -> dict[str, NDArray[Any]]:
        """By `Column.name`, with NaN where a covariate was missing."""
        result = {}
        for emission, drawn in zip(self.model.emissions, self.drawn, strict=True):
            covariates = [column for column in emission.features if column.source not in self.observed]
            unknown = drawn & ~np.all([self.data.present[column.name] for column in covariates], axis=0)
            for column in emission.columns:
                values = result[column.name] = self.observed[column.source]
                if not (finite := np.isfinite(values) | unknown).all():
                    row = row_name(self.data.rows, self.data.row_numbers, int(np.argmin(finite)))
                    raise HmmcError(f"the simulated `{column.source}` overflows at {row}. {TOO_WIDE}")
                values[unknown & ~self.kept[column.source]] = np.nan
        return result


def prepare_canvas(
    model: Model, data: Data, given: NDArray[Any] | None, lag_start: Mapping[str, ArrayLike]
) -> Canvas:
    states = np.full(data.T, -1) if given is None else np.array(given, dtype=np.int64)
    observed = {column.source: data.arrays[column.name].copy() for column in model.observed}
    for name in lag_start.keys() - observed.keys():
        raise HmmcError(f"`{name}` has a starting value but is not observed. {near_spelling(name, observed)}")
    kept = {column.source: (states >= 0) & data.present[column.name] for column in model.observed}
    age, drawn = ages(data.starts), []
    for emission in model.emissions:
        early = age < max((column.lag for column in emission.features), default=0)
        held = early.copy()
        for column in emission.columns:
            if given is None:
                held |= data.present[column.name] & ~data.scored[column.name]
            if column.source in lag_start:
                rows = early & ~kept[column.source]
                observed[column.source][rows] = _starts(emission, column, lag_start, data)[age[rows]]
        drawn.append(~held & ~np.all([kept[column.source] for column in emission.columns], axis=0))
    arrays = {
        column.name: data.arrays[column.name].copy()
        if column.source in observed
        else data.arrays[column.name]
        for column in model.features
    }
    return Canvas(model, data, states, observed, arrays, age, np.array(drawn), kept)


def _starts(
    emission: Emission, column: Column, lag_start: Mapping[str, ArrayLike], data: Data
) -> NDArray[Any]:
    """A column's values in the rows that are too early for its lags."""
    count = max((feature.lag for feature in emission.features), default=0)
    labels = data.encoding.categories.get(column.source, ())
    given = [
        labels.index(v) + 1 if v in labels else v for v in np.atleast_1d(lag_start[column.source]).tolist()
    ]
    subject = f"the starting values of `{column.source}`"
    if count == 0:
        raise HmmcError(f"{subject} are not needed: its density reads no lag.")
    if len(given) not in (1, count) or any(isinstance(value, str) for value in given):
        raise HmmcError(
            f"{subject} must be one number{f', or {count}, earliest first' if count > 1 else ''}."
        )
    values = np.broadcast_to(np.array(given, dtype=float), count)
    allowed = [
        inside(d.family.support, values) | ((values == 0) & (d.zero is not None)) for d in emission.densities
    ]
    if not (np.isfinite(values) & np.any(allowed, axis=0)).all():
        raise HmmcError(f"{subject} are outside the support of {emission.densities[0].family.name}.")
    return values
