"""Any DataFrame as arrays of numbers and a description that JSON holds."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def pack_frame(table: pd.DataFrame) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Text and dates are stored once each, with their position for each row."""
    numbered = table.index.equals(pd.RangeIndex(len(table))) and table.index.name is None
    levels = [] if numbered else [table.index.get_level_values(i) for i in range(table.index.nlevels)]
    parts: dict[str, list[Any]] = {"columns": [column for _, column in table.items()], "index": levels}
    description: dict[str, Any] = {kind: [] for kind in parts}
    arrays = {}
    for kind, columns in parts.items():
        for position, column in enumerate(columns):
            entry = {"name": _plain(column.name), "dtype": str(column.dtype)}
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu" and column.dtype != "f2":
                arrays[f"{kind}_{position}"] = column.to_numpy()
            else:
                arrays[f"{kind}_{position}"], distinct = _factorised(column)
                entry["cells"] = [_plain(cell) for cell in distinct]
            description[kind].append(entry)
    return description, arrays


def unpack_frame(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    columns, levels = (
        [_column(entry, arrays[f"{kind}_{i}"]) for i, entry in enumerate(description[kind])]
        for kind in ("columns", "index")
    )
    table = pd.concat(columns, axis="columns")
    if levels:
        table.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
    return table


def _factorised(column: Any) -> tuple[NDArray[Any], list[Any]]:
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells such as lists, which only ride along
        codes, distinct = pd.factorize(column.map(str))
    return codes, distinct.tolist()


def _plain(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _column(entry: Mapping[str, Any], array: NDArray[Any]) -> pd.Series:
    if "cells" not in entry:
        return pd.Series(array, name=entry["name"])
    distinct = pd.Series([*entry["cells"], *([None] if (array < 0).any() else [])], dtype=object)
    with suppress(TypeError, ValueError):  # a type that this pandas lacks stays as plain cells
        if entry["dtype"] != "str" or pd.api.types.pandas_dtype("str").kind == "O":
            distinct = distinct.astype(entry["dtype"])
    return distinct.iloc[array].reset_index(drop=True).rename(entry["name"])
