"""The time stamps that follow each sequence."""

from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers.ensemble import Array
from hmmc.compiler.data import cells, layout
from hmmc.compiler.data.arrange import as_data_errors, numbers_are_dates
from hmmc.compiler.data.bound import Data


def read_times(column: pd.Series, step: Any) -> Array:
    """As numbers or as dates. Dates with a zone are as `layout.parse_dates` leaves them."""
    numbers = cells.plain_numbers(column)
    if numbers is not None and not numbers_are_dates(numbers, step):
        return numbers
    with as_data_errors():
        return layout.parse_dates(column).to_numpy("datetime64[us]")


def times_ahead(data: Data, header: str, step: Any, horizon: int) -> Array | None:
    """(S, horizon), or None if no sequence has two rows to show an unstated step."""
    steps = np.flatnonzero(data.rows >= 0)
    times = read_times(data.table[header], step)[data.rows[steps]]
    bounds = np.searchsorted(steps, data.starts)
    first, last, h = bounds[:-1], bounds[1:] - 1, np.arange(1, horizon + 1)
    spanned = (steps[last] - steps[first]).sum()
    if step is None and not spanned:
        return None

    def spacing(numbers: Array) -> float:
        return float((numbers[last] - numbers[first]).sum() / spanned)

    if times.dtype.kind == "f":
        size = step or spacing(times)
        return np.round(times[last, None] + size * h, 9 - int(np.floor(np.log10(size))))
    size, unit = (None, None) if step is None else layout.parse_step(step)
    dates, codes = pd.Series(times), np.arange(len(first)).repeat(np.diff(bounds))
    numbers = layout.date_numbers(dates, codes, unit)
    offsets = (size or spacing(numbers)) * h
    if unit == "second" or not np.array_equal(numbers, layout.date_numbers(dates, codes, "month")):
        return times[last, None] + np.rint(1e6 * offsets).astype("timedelta64[us]")
    return _months_later(times[last], np.maximum.reduceat(dates.dt.day.to_numpy(), first), offsets)


def _months_later(dates: Array, usual_days: Array, offsets: Array) -> Array:
    """On each sequence's usual day of the month, or on the last day of a shorter month."""
    months = dates.astype("datetime64[M]")[:, None] + np.rint(offsets).astype(int)
    days = np.minimum(
        months.astype("datetime64[D]") + usual_days[:, None] - 1, (months + 1).astype("datetime64[D]") - 1
    )
    return days + (dates - dates.astype("datetime64[D]"))[:, None]


def shown_like(column: pd.Series, times: Array) -> Any:
    """With the column's zone, or as whole numbers or lengths of time if it holds those."""
    if times.dtype.kind == "f":
        return cells.whole(times)
    if column.dtype.kind == "m":
        return times - np.datetime64(0, "us")
    if not isinstance(column.dtype, pd.DatetimeTZDtype):
        return times
    if (layout.parse_dates(column) == column.dt.tz_localize(None)).all():
        return pd.DatetimeIndex(times).tz_localize(column.dt.tz, np.ones(len(times), bool), "shift_forward")
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(column.dt.tz)
