"""A table's rows put in sequence and in time order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells, layout
from hmmc.compiler.data.read import SEQUENCE
from hmmc.compiler.ir import Layout
from hmmc.grammar.diagnostics import DataError


@dataclass(frozen=True, eq=False)
class Arranged:
    """The fields that `Data` has under the same names, and ways to read columns through them."""

    table: pd.DataFrame
    names: dict[str, str]
    rows: NDArray[Any]
    starts: NDArray[Any]
    row_numbers: NDArray[Any] | None
    in_order: bool  # `rows` is 0, 1, 2, ...
    notes: tuple[str, ...]

    def column(self, name: str) -> pd.Series:
        return _numbered(self.table[self.names[name]], self.row_numbers)

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.in_order else layout.take_rows(values, self.rows)

    def covariate(self, values: NDArray[Any]) -> NDArray[Any]:
        values = self.take(values)
        gaps = len(self.rows) > len(self.table)
        return layout.carry_over(values, self.rows, self.starts) if gaps else values


def arrange(table: pd.DataFrame, spec: Layout, names: dict[str, str]) -> Arranged:
    if spec.sequence is None and spec.time is None and SEQUENCE not in table:
        return Arranged(table, names, np.arange(len(table)), np.array([0, len(table)]), None, True, ())
    notes, row_numbers = [], None
    if (spec.sequence or spec.time) and len(empty := cells.empty_rows(table)):
        kept = np.delete(np.arange(len(table)), empty)
        table, row_numbers = table.iloc[kept], kept + 1
        notes.append(f"{counted(len(empty), 'empty row')} dropped.")
    if table.empty:
        raise DataError("the table has no rows of data.")
    with as_data_errors():
        codes = table[SEQUENCE].to_numpy(np.int64) if SEQUENCE in table else np.zeros(len(table), np.int64)
        if spec.sequence:
            codes = codes * len(table) + _sequence_codes(_numbered(table[names[spec.sequence]], row_numbers))
        codes = pd.factorize(codes)[0]
        if spec.time:
            rows, starts = _on_grid(_numbered(table[names[spec.time]], row_numbers), codes, spec.step)
        else:
            rows, starts = layout.group_rows(codes)
    absent, shuffled = len(rows) - len(table), bool((np.diff(rows[rows >= 0]) < 0).any())
    if shuffled:
        order = " and ".join(f"`{names[name]}`" for name in (spec.sequence, spec.time) if name)
        notes.append(f"Rows were put in order of {order or 'sequence'}.")
    if absent:
        notes.append(f"{counted(absent, 'absent step')} treated as missing.")
    return Arranged(table, names, rows, starts, row_numbers, not (absent or shuffled), tuple(notes))


def row_name(rows: NDArray[Any], row_numbers: NDArray[Any] | None, t: int) -> str:
    """What the user calls step `t`: its row in their table, counted from 1 under the header."""
    if rows[t] < 0:
        return f"the absent step after {row_name(rows, row_numbers, int(np.flatnonzero(rows[:t] >= 0)[-1]))}"
    return f"row {rows[t] + 1 if row_numbers is None else row_numbers[rows[t]]}"


def counted(count: Any, noun: str) -> str:
    return f"1 {noun} was" if count == 1 else f"{count:,} {noun}s were"


@contextmanager
def as_data_errors() -> Iterator[None]:
    """The functions of `layout` cannot name DataError."""
    try:
        yield
    except ValueError as error:
        raise DataError(str(error)) from None


def _numbered(column: pd.Series, row_numbers: NDArray[Any] | None) -> pd.Series:
    if pd.api.types.is_list_like(column.iloc[0]):
        raise DataError(
            f"the cells of `{column.name}` hold lists. Give several sequences as a list of tables."
        )
    index = pd.RangeIndex(1, len(column) + 1) if row_numbers is None else row_numbers
    return pd.Series(column.array, index=index, name=column.name, dtype=column.dtype, copy=False)


def _sequence_codes(column: pd.Series) -> NDArray[Any]:
    if column.dtype.kind == "O":
        codes = cells.labels(column, names=None)[0]
        column = pd.Series(codes, index=column.index, name=column.name).where(codes >= 0)
    return layout.sequence_codes(column)


def _on_grid(column: pd.Series, codes: NDArray[Any], step: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    times = cells.plain_numbers(column)
    if times is not None:
        missing = ~np.isfinite(times)
    else:
        missing = (
            column.isna() | column.isin(["", "NA"]) if column.dtype.kind == "O" else column.isna()
        ).values
    if missing.any():
        raise DataError(
            f"{cells.place(column, np.argmax(missing))}: the time is missing. Every row needs one."
        )
    if times is None or numbers_are_dates(times, step):
        dates = layout.parse_dates(column)
        step, unit = (None, None) if step is None else layout.parse_step(step)
        times = layout.date_numbers(dates, codes, unit)
    return layout.grid_rows(column, times, codes, step)


def numbers_are_dates(times: NDArray[Any], step: Any) -> bool:
    return isinstance(step, str) or (step is None and _are_compact_dates(times))


def _are_compact_dates(times: NDArray[Any]) -> bool:
    """Whether numbers read as 20240131 or 202401, whose differences are not lengths of time."""
    days = times * 100 + 1 if times.max() < 1e6 else times
    month, day = days // 100 % 100, days % 100
    fits = (days > 18e6) & (days < 22e6) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return bool(fits.all() and (times % 1 == 0).all())
