"""What a generated `prepare` needs to turn a tidy table into arrays.

hmmc itself reads untidy files too, and checks more. The layout of rows and lags is shared with it.
"""

import os
from typing import Any

import numpy as np
import pandas as pd

from hmmc.compiler.data.cells import label, labels
from hmmc.compiler.data.layout import date_numbers, grid_rows, parse_dates, parse_step, sorted_levels


def as_table(table: Any, *named: str) -> pd.DataFrame:
    """A data frame, a dict of columns or the path of a CSV file, with its rows counted from 1.

    In a file, an empty line is a missing step, and `007` or `NA` in the `named` columns stays a name.
    """
    if isinstance(table, str | os.PathLike):
        texts = pd.read_csv(table, skip_blank_lines=False, dtype=str, na_values="", keep_default_na=False)
        table = pd.read_csv(table, skip_blank_lines=False).assign(**texts[list(named)])
    table = pd.DataFrame(table)
    return table.set_axis(range(1, len(table) + 1))


def with_observed(table: pd.DataFrame, observed: list[str], claimed: list[str]) -> pd.DataFrame:
    """If the table lacks the `observed` names, they go to its only columns that are not `claimed`."""
    spare = [name for name in table if name not in claimed]
    if len(spare) != len(observed) or set(spare) & set(observed):
        return table
    return table.rename(columns=dict(zip(spare, observed, strict=True)))


def time_grid(column: pd.Series, codes: np.ndarray, step: float | str | None) -> tuple[Any, Any]:
    """`rows` and `starts` from a column of numbers or dates."""
    if column.isna().any():
        raise ValueError(f"row {column.isna().idxmax()}, column `{column.name}`: the time is missing.")
    if column.dtype.kind in "fiu" and not isinstance(step, str):
        return grid_rows(column, column.to_numpy(float), codes, step)
    count, unit = (None, None) if step is None else parse_step(step)
    return grid_rows(column, date_numbers(parse_dates(column), codes, unit), codes, count)


def numbers(column: pd.Series) -> np.ndarray:
    """A column as floats, with NaN where it is missing."""
    return pd.to_numeric(column).to_numpy(float, na_value=np.nan)


def level_positions(column: pd.Series, levels: tuple[str, ...] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the sorted labels, or NaN, and then all the positions."""
    codes, texts = labels(column, None)
    levels = (*levels, *sorted_levels(set(texts) - set(levels)))
    return np.array([*map(levels.index, texts), np.nan])[codes], np.arange(len(levels))


def categories(column: pd.Series) -> np.ndarray:
    """Categories as numbers from 1. Text is numbered in sorted order."""
    is_text = (pd.to_numeric(column, errors="coerce").isna() & column.notna()).any()
    return level_positions(column)[0] + 1 if is_text else numbers(column)


def equals(column: pd.Series, text: str) -> np.ndarray:
    """1 where a column holds `text`, 0 where it holds another, and NaN where it is missing."""
    codes, texts = labels(column, [text])
    return np.array([*(found == label(text) for found in texts), np.nan])[codes]


def standardised(values: np.ndarray, centre: float, scale: float) -> np.ndarray:
    return (values - centre) / scale


def possible_states(column: pd.Series, states: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
    """(K, T): the states that each row may be in, from cells such as 2, `resting` or `1|2`."""
    position = {str(k + 1): k for k in range(len(states))} | {name: k for k, name in enumerate(states)}
    codes, texts = labels(column, states)
    sets = np.ones((len(states), len(texts) + 1), dtype=bool)
    for code, text in enumerate(texts):
        named = [position[label(part)] for part in ([text] if text in position else text.split("|"))]
        sets[:, code] = np.isin(range(len(states)), named)
    return sets[:, np.append(codes, -1)[rows]]


def first_rows(starts: np.ndarray) -> np.ndarray:
    """True at the first row of each sequence."""
    return np.isin(np.arange(starts[-1]), starts)


def filled(values: np.ndarray, stand_in: float | None = None) -> np.ndarray:
    """With a harmless value in the gaps: terms that are masked out must still have finite gradients."""
    there = ~np.isnan(values)
    if stand_in is None:
        stand_in = values[there][0] if there.any() else 0.5
    return np.where(there, values, stand_in)


def required(values: np.ndarray, needed: Any, rows: np.ndarray, name: str) -> np.ndarray:
    """A covariate, which may be missing only where it is not `needed`."""
    if len(lacking := rows[np.isnan(values) & needed]):
        place = f"row {lacking[0] + 1}" if lacking[0] >= 0 else "an absent step"
        raise ValueError(f"{place} needs a value of `{name}` that is missing.")
    return filled(values)
