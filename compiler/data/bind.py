"""Binding a table to a model: from the user's columns to checked arrays in time order."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data.arrange import Arranged, arrange, as_data_errors, counted, row_name
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.data.features import FeatureReader
from hmmc.compiler.data.headers import match_headers, observed_names, other_names
from hmmc.compiler.data.layout import parse_step
from hmmc.compiler.data.needs import check_conditions, check_covariates, scored_rows
from hmmc.compiler.data.observations import category_count, check_labels, listed, read_known, read_observed
from hmmc.compiler.data.read import read_table
from hmmc.compiler.data.support import check_support, typical_value
from hmmc.compiler.ir import Model
from hmmc.grammar.diagnostics import DataError


def bind(model: Model, source: Any, encoding: Encoding | None = None, *, observed: bool = True) -> Data:
    """Read `source` as the model's data, reusing the `encoding` of a fit if one is given.

    With `observed=False` it is a template to simulate into. Its observations are not checked, and an
    observed column that it lacks, or leaves empty, counts as present in each of its rows.
    """
    frame = read_table(source, observed_names(model), other_names(model))
    table = arrange(frame, model.layout, match_headers(model, list(frame.columns), encoding, observed))
    learnt = deepcopy(encoding or Encoding())
    columns = _observed_columns(model, table, learnt, learn=encoding is None)
    if not observed:
        columns = {name: values if _holds_any(values) else None for name, values in columns.items()}
    elif encoding is None and not any(map(_holds_any, columns.values())) and model.layout.known is None:
        raise DataError(f"there are no observations in {listed(tuple(table.names[c] for c in columns))}.")
    data = _assembled(model, table, columns, learnt, learn=encoding is None)
    check_covariates(model, data)
    data = check_conditions(model, data, observed)
    if observed:
        for emission in model.emissions:
            check_support(model, emission, data)
    return replace(data, notes=(*table.notes, *_notes(model, data, encoding)))


def blank(model: Model, T: int) -> Data:
    """A template of one sequence of `T` rows, for a model that reads no covariate."""
    layout = model.layout
    given = {layout.sequence, layout.time, layout.known}
    if needed := tuple(name for name in other_names(model) if name not in given):
        raise DataError(
            f"the model reads {listed(needed)}, so it needs a table to simulate into: "
            "give one with `--like DATA`, or `like=` in Python."
        )
    table: dict[str, Any] = {observed_names(model)[0]: np.full(T, np.nan)}
    if layout.sequence:
        table[layout.sequence] = np.ones(T, dtype=np.int64)
    if layout.time:
        table[layout.time] = _regular_times(layout.step, T)
    return bind(model, pd.DataFrame(table, copy=False), observed=False)


def _regular_times(step: float | str | None, T: int) -> NDArray[Any]:
    """`T` times a step apart, which begin at the year 2000 if they are dates."""
    if not isinstance(step, str):
        return np.arange(1, T + 1) * (step or 1)
    with as_data_errors():
        count, unit = parse_step(step)
    if unit == "month":
        return (np.datetime64("2000-01") + np.arange(T) * int(count)).astype("datetime64[s]")
    return np.datetime64("2000-01-01", "ms") + np.arange(T) * round(1000 * count)


def where(data: Data, t: int) -> str:
    """What the user calls step `t`, such as "row 7"."""
    return row_name(data.rows, data.row_numbers, t)


def _holds_any(values: NDArray[Any] | None) -> bool:
    return values is not None and not (np.isnan(values[0]) and np.isnan(values).all())


def _observed_columns(
    model: Model, table: Arranged, encoding: Encoding, learn: bool
) -> dict[str, NDArray[Any] | None]:
    columns: dict[str, NDArray[Any] | None] = dict.fromkeys(observed_names(model))
    for emission in model.emissions:
        count = category_count(model, emission)
        for column in emission.columns:
            if header := table.names.get(column.source):
                columns[column.source] = read_observed(column, count, table, encoding.categories, learn)
                if learn and count and column.source in encoding.categories:
                    check_labels(model, emission, header, encoding.categories[column.source], count)
                if learn and model.layout.default_columns and header != column.source:
                    encoding.headers[column.source] = header
    return columns


def _assembled(
    model: Model, table: Arranged, columns: dict[str, NDArray[Any] | None], encoding: Encoding, learn: bool
) -> Data:
    """Arrays with stand-ins in their gaps. A template's absent column is all stand-ins, and all present."""
    arrays, present, observed = {}, {}, {}
    for emission in model.emissions:
        typical = typical_value(emission)
        for column in emission.columns:
            values = columns[column.source]
            if values is None:
                values = np.where(table.rows < 0, np.nan, typical)
                encoding.scales.update(_unit_scales(model, column.source, encoding))
            observed[column.source], there = values, ~np.isnan(values)
            counts = emission.densities[0].family.support.space == "integer"
            stand_in = typical if counts or not there.any() else values[np.argmax(there)]
            arrays[column.name] = values if there.all() else np.where(there, values, stand_in)
            present[column.name] = there
    reader = FeatureReader(model, table, observed, encoding, learn)
    for column in model.features:
        if column.name not in arrays:
            values = reader.read(column)
            there = present[column.name] = ~np.isnan(values)
            values = np.where(there, values, values[np.argmax(there)] if there.any() else 1 - column.factor)
            arrays[column.name] = values.astype(np.int64) if column.factor else values
    return Data(
        arrays=arrays,
        scored=scored_rows(model, present, table.starts),
        starts=table.starts,
        possible=read_known(model, table),
        encoding=encoding,
        table=table.table,
        rows=table.rows,
        names={name: name for name in columns} | table.names,
        present=present,
        row_numbers=table.row_numbers,
    )


def _unit_scales(model: Model, source: str, encoding: Encoding) -> dict[str, tuple[float, float]]:
    """A column that is yet to be simulated has nothing to be scaled by."""
    scaled = any(column.scaled and column.source == source for column in model.features)
    return {source: (0.0, 1.0)} if scaled and source not in encoding.scales else {}


def _notes(model: Model, data: Data, fitted: Encoding | None) -> list[str]:
    notes = []
    for column in model.observed:
        header, present = data.names[column.source], data.present[column.name]
        count = np.count_nonzero(present)
        if missing := len(data.table) - count:
            notes.append(f"{counted(missing, 'value')} missing in `{header}`.")
        if left_out := count - np.count_nonzero(data.scored[column.name]):
            notes.append(f"{counted(left_out, 'value')} left out of `{header}` for want of a lag.")
        if fitted is None and (texts := data.encoding.categories.get(column.source)):
            notes.append(f"The categories of `{header}` are, in order, {listed(texts, most=20)}.")
    for source, levels in fitted.levels.items() if fitted else ():
        if new := data.encoding.levels[source][len(levels) :]:
            notes.append(
                f"New levels of `{data.names[source]}` are drawn from their population: {listed(new)}."
            )
    return notes
