"""A simulation, and its two uses: as data to fit, and as a table to show."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells, layout
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.features import from_observed
from hmmc.compiler.data.read import SEQUENCE
from hmmc.compiler.ir import Model


@dataclass(frozen=True, eq=False)
class Simulation:
    """(T,) arrays in the template's time order, its gaps and absent steps included."""

    states: NDArray[Any]  # from 0
    # How many rows of its stay follow each row: -1 in a given row or an absorbing state. None if Markov.
    remaining: NDArray[Any] | None
    observed: dict[str, NDArray[Any]]  # by `Column.name`; NaN only where a covariate is missing


def as_data(model: Model, data: Data, simulation: Simulation) -> Data:
    """The simulation with the template's gaps and encoding, and its state wherever the template knew any."""
    arrays, sources = dict(data.arrays), {}
    for column in model.observed:
        present, values = data.present[column.name], simulation.observed[column.name]
        arrays[column.name] = np.where(present, values, data.arrays[column.name])
        sources[column.source] = np.where(present, values, np.nan)
    for column in model.features:
        if column.source in sources:
            values = from_observed(column, sources[column.source], data.encoding)
            values = layout.lagged(values, data.starts, column.lag)
            arrays[column.name] = np.where(data.present[column.name], values, data.arrays[column.name])
    possible = data.possible
    if possible is not None:
        possible = possible.all(axis=0) | (np.arange(model.K)[:, None] == simulation.states)
    table = _filled_template(model, data, simulation)
    names = {name: name for name in [model.layout.known] if name} | data.names
    return replace(data, arrays=arrays, possible=possible, table=table, names=names)


def as_table(model: Model, data: Data, simulation: Simulation) -> pd.DataFrame:
    """A row per template row: the columns that the model reads, `state` and, with durations, `remaining`.

    The model can be fitted to it as it stands. So where the model itself reads a column called `state` or
    `remaining`, that keeps its name, and the hidden one ends in `_simulated`.
    """
    steps = steps_of_rows(data)
    table = cells.typed(_filled_template(model, data, simulation))
    hidden = {"state": _state_labels(model)[simulation.states[steps]]}
    if simulation.remaining is not None:
        hidden["remaining"] = cells.whole(
            np.where(simulation.remaining < 0, np.nan, simulation.remaining)[steps]
        )
    return table.assign(**{f"{name}_simulated" if name in table else name: v for name, v in hidden.items()})


def steps_of_rows(data: Data) -> NDArray[Any]:
    """Each table row's place in time order."""
    steps = np.empty(len(data.table), dtype=np.int64)
    steps[data.rows[data.rows >= 0]] = np.flatnonzero(data.rows >= 0)
    return steps


def _state_labels(model: Model) -> NDArray[Any]:
    numbers = np.arange(1, model.K + 1)
    return numbers if model.states == tuple(map(str, numbers)) else np.array(model.states, dtype=object)


def _filled_template(model: Model, data: Data, simulation: Simulation) -> pd.DataFrame:
    steps, known = steps_of_rows(data), model.layout.known
    simulated = {data.names[column.source] for column in model.observed} | {data.names.get(known or "")}
    read = {*data.names.values(), SEQUENCE} - simulated
    columns = {header: column.array for header, column in data.table.items() if header in read}
    for emission in model.emissions:
        for column in emission.columns:
            values: Any = np.where(data.present[column.name], simulation.observed[column.name], np.nan)[steps]
            if texts := data.encoding.categories.get(column.source):
                unseen = map(str, range(len(texts) + 1, int(np.nanmax(values, initial=0)) + 1))
                values = np.array([None, *texts, *unseen], dtype=object)[np.nan_to_num(values).astype(int)]
            elif all(density.family.support.space == "integer" for density in emission.densities):
                values = cells.whole(values)
            columns[data.names[column.source]] = values
    if known and data.possible is not None and (known in data.names or known != "state"):
        revealed = np.where(data.possible.all(axis=0), -1, simulation.states)[steps]
        columns[data.names.get(known, known)] = np.array([*model.states, None], dtype=object)[revealed]
    return pd.DataFrame(columns, copy=False)
