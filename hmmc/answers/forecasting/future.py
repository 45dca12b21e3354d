"""Which row of the table of future covariates belongs to each sequence and step."""

from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.ensemble import Array
from hmmc.answers.forecasting.clock import read_times
from hmmc.compiler.data import cells
from hmmc.compiler.data.arrange import Arranged
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.headers import find_header, other_names
from hmmc.compiler.data.read import SEQUENCE, read_table
from hmmc.compiler.ir import Model
from hmmc.grammar.diagnostics import DataError


def arrange_future(model: Model, data: Data, source: Any, horizon: int, times: Array | None) -> Arranged:
    """The table with `horizon` rows for each sequence of `data`.

    Rows are matched by their sequence, or serve all sequences if they name none. They are matched by
    their time, or taken in order if they have none.
    """
    sequence, time = model.layout.sequence, model.layout.time
    covariates = [name for name in other_names(model) if name not in (sequence, time, model.layout.known)]
    table = read_table(source, covariates, [*other_names(model), *data.names.values()])
    headers = list(table.columns)
    found = {
        n: find_header(data.names.get(n, n), headers) or find_header(n, headers) for n in other_names(model)
    }
    names = {name: header for name, header in found.items() if header}
    stamps = (
        read_times(table[names[time]], model.layout.step) if time in names and times is not None else None
    )
    labels = tables.sequence_labels(model, data)
    rows = np.empty((len(labels), horizon), np.int64)
    for s, own in enumerate(_rows_by_sequence(labels, table)):
        whose = f" for sequence `{labels.iloc[s, -1]!s}`" if len(labels) > 1 else ""
        if stamps is not None and times is not None:
            own = own[_at_times(stamps[own], times[s], whose)]
        if len(own) < horizon:
            raise DataError(f"it has {len(own)} row(s){whose}, but the horizon is {horizon}.")
        rows[s] = own[:horizon]
    return Arranged(table, names, rows.ravel(), horizon * np.arange(len(rows) + 1), None, False, ())


def _rows_by_sequence(labels: pd.DataFrame, table: pd.DataFrame) -> list[Array]:
    pairs = {own: found for own in labels.columns if (found := find_header(own, list(table.columns)))}
    if not pairs and SEQUENCE in table:  # a list, with a member for each sequence
        members = table.groupby(SEQUENCE).indices
        return [np.array(members.get(s + 1, []), np.int64) for s in range(len(labels))]
    if not pairs:
        return [np.arange(len(table))] * len(labels)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(_keys(table[list(pairs.values())])):
        groups.setdefault(key, []).append(row)
    return [np.array(groups.get(key, []), np.int64) for key in _keys(labels[list(pairs)])]


def _keys(table: pd.DataFrame) -> list[tuple[str, ...]]:
    return [tuple(map(cells.label, row)) for row in table.itertuples(index=False)]


def _at_times(stamps: Array, wanted: Array, whose: str) -> Array:
    if stamps.dtype.kind != wanted.dtype.kind:
        raise DataError("its times are not of the same kind, numbers or dates, as those of the data.")
    order = np.argsort(stamps, kind="stable")
    slack = 1e-12 * np.abs(wanted) if wanted.dtype.kind == "f" else 0
    first = np.searchsorted(stamps[order], wanted - slack, "left")
    counts = np.searchsorted(stamps[order], wanted + slack, "right") - first
    if (counts != 1).any():
        h = int(np.argmax(counts != 1))
        time = pd.Timestamp(wanted[h]) if wanted.dtype.kind == "M" else f"{wanted[h]:.15g}"
        raise DataError(
            f"it has {counts[h]} rows at the time {time}{whose}, which is step {h + 1}. Give one."
        )
    return order[first]
