"""How answers are laid out for users: in their rows' order, under their own names."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers.ensemble import Array
from hmmc.compiler.data import cells
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.read import SEQUENCE
from hmmc.compiler.ir import Model
from hmmc.compiler.simulate.outputs import steps_of_rows


def state_column(model: Model, states: Array, out: Array | None = None) -> Any:
    """Positions from 0 as numbers from 1, written to `out` if it is given, or else as the states' names."""
    if model.states == tuple(str(k + 1) for k in range(model.K)):
        return np.add(states, 1, out=out)
    return pd.Categorical.from_codes(states, pd.Index(model.states))


def by_state(model: Model, stem: str, rows: Array, ending: str = "") -> dict[str, Array]:
    """A (K, n) array as the columns `stem_1`, `stem_2`, ..."""
    return {f"{stem}_{state}{ending}": row for state, row in zip(model.states, rows, strict=True)}


def in_table_order(data: Data, steps: Array) -> Array:
    """(..., T) in time order as (..., rows of the table), without the absent steps."""
    if len(data.table) == data.T and (data.rows[1:] > data.rows[:-1]).all():
        return steps
    return steps[..., steps_of_rows(data)]


def sequence_headers(model: Model, data: Data) -> list[str]:
    """The columns that tell sequences apart."""
    headers = [data.names.get(SEQUENCE, SEQUENCE), data.names.get(model.layout.sequence or "")]
    return [header for header in dict.fromkeys(headers) if header is not None and header in data.table]


def identifying_headers(model: Model, data: Data) -> list[str]:
    return sequence_headers(model, data) + ([data.names[model.layout.time]] if model.layout.time else [])


def sequence_labels(model: Model, data: Data) -> pd.DataFrame:
    """A row for each sequence."""
    return data.table[sequence_headers(model, data)].iloc[data.rows[data.starts[:-1]]].reset_index(drop=True)


def beside(inputs: pd.DataFrame, results: Mapping[str, Any]) -> pd.DataFrame:
    """The user's columns, then the results. A column whose name a result needs ends in `_input`."""
    texts = [dtype.kind == "O" for header, dtype in inputs.dtypes.items() if header != SEQUENCE]
    if texts and all(texts):  # as a text file's are
        inputs = cells.typed(inputs)
    taken = {*results, *inputs.columns}
    headers = [_carried(header, results, taken) for header in inputs.columns]
    ours = pd.DataFrame(results, index=inputs.index, copy=False)
    return pd.concat([inputs.set_axis(headers, axis="columns"), ours], axis="columns")


def _carried(header: str, needed: Collection[str], taken: Collection[str]) -> str:
    if header != SEQUENCE and header not in needed:
        return header
    name = "sequence" if header == SEQUENCE else header
    while name in taken:
        name += "_input"
    return name


def repeated(table: pd.DataFrame, times: int) -> pd.DataFrame:
    """Each row `times` over."""
    return table.iloc[np.arange(len(table)).repeat(times)].reset_index(drop=True)
