"""How a table's rows become sequences on a grid of time, and how columns become features.

Generated NumPyro modules embed these functions' source. So each one stands alone: it names only `np`,
`pd`, `re` and `Any`, and raises a plain ValueError. Errors call a row by its label in the index.

`codes` numbers each table row's sequence. `rows` lists the table's rows in time order, sequence after
sequence, with -1 for an absent step. `starts` holds each sequence's first place in `rows`, then the end.
"""

import re
from typing import Any

import numpy as np
import pandas as pd


def sequence_codes(column: pd.Series) -> np.ndarray:
    """Number the sequences from 0, in order of first appearance."""
    codes = pd.factorize(column)[0]
    if (codes < 0).any():
        row = column.index[int(np.argmax(codes < 0))]
        raise ValueError(f"row {row}, column `{column.name}`: the cell is empty. Name the row's sequence.")
    return codes.astype(np.int64, copy=False)


def group_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rows` and `starts` when each sequence's rows are consecutive steps."""
    return np.argsort(codes, kind="stable"), np.append(0, np.cumsum(np.bincount(codes)))


def parse_dates(column: pd.Series) -> pd.Series:
    """Dates from text such as 2024-01-31 10:00, 1948-03, 1948m3, 1954Q3 or 31/01/2024.

    Times with a zone are compared in UTC, unless all show one time of day: those are a daily series,
    which follows the local clock through daylight saving.
    """
    if column.dtype.kind in "mM":
        dates = column + pd.Timestamp(0) if column.dtype.kind == "m" else column
        local, utc = dates.dt.tz_localize(None), pd.to_datetime(dates, utc=True).dt.tz_localize(None)
        return local if (local - local.dt.normalize()).nunique() == 1 else utc
    text = column.astype(str).str.strip()
    if re.fullmatch(r"\d{4}([Mm]\d?|\d)\d", text.iloc[0]):
        text = text.str.replace(r"^(\d{4})[Mm]?(\d\d?)$", r"\1-\2", regex=True)
    if "Q" in text.iloc[0].upper():
        text = text.str.upper().str.replace(r"^Q(\d)\W*(\d{4})$", r"\2Q\1", regex=True)
        for quarter, month in enumerate(["01", "04", "07", "10"], start=1):
            text = text.str.replace(rf"\W?Q{quarter}$", f"-{month}", regex=True)
    if re.search(zone := r"(:[\d.]+) ?(Z|UTC|[+-]\d\d(:?\d\d)?)$", text.iloc[0]):
        local = text.str.replace(zone, r"\1", regex=True)
        text = local if local.str.replace(r"^[^T ]*", "", regex=True).nunique() == 1 else text
    formats = ["ISO8601"]
    if short := re.match(r"\d\d?([-/.])\d\d?\1(\d+)(.*)", text.iloc[0]):
        mark, year, clock = short[1], "%Y" if len(short[2]) == 4 else "%y", short[3].upper()
        hours = ["%I" if "M" in clock else "%H", "%M", "%S"][: clock.count(":") + 1]
        clock = clock and " " + ":".join(hours) + (" %p" if "M" in clock else "")
        orders = ["%d.%m."] if mark == "." else [f"%d{mark}%m{mark}", f"%m{mark}%d{mark}"]
        formats = [order + year + clock for order in orders]
    elif re.search(r"[A-Za-z]{3}", text.iloc[0]) and text.str.contains(r"\d{4}|\d\W+\w+\W+\d").all():
        formats = ["mixed"]  # the month has a name, so it cannot be taken for the day
    readings = [pd.to_datetime(text.astype(object), format=f, errors="coerce", utc=True) for f in formats]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.isna().any():
        at, problem = int(best.isna().argmax()), "cannot be read as a date"
    elif others and others[0].notna().all() and (others[0] != best).any():
        at, problem = int((others[0] != best).argmax()), "is ambiguous: day or month may come first"
    else:
        return best.dt.tz_localize(None)
    place = f"row {column.index[at]}, column `{column.name}`"
    raise ValueError(
        f"{place}: `{column.iloc[at]}` {problem}. Write dates as 2024-01-31 or 2024-01-31 10:00."
    )


def parse_step(step: Any) -> tuple[float, str]:
    """A step such as "3 hours" or "1 year", as a count of the unit "second" or "month"."""
    months = {"month": 1, "quarter": 3, "year": 12}
    seconds = {"millisecond": 1e-3, "second": 1, "sec": 1, "minute": 60, "min": 60, "hour": 3600}
    seconds |= {"day": 86400, "week": 604800}
    parts = re.fullmatch(r"\s*(\d*\.?\d+)?\s*([a-z]+?)s?\s*", str(step).lower())
    if not parts or parts[2] not in months | seconds or float(parts[1] or 1) == 0:
        raise ValueError(f'the times are dates, so `step` must be like "1 day" or "3 months", not {step}.')
    return float(parts[1] or 1) * (months | seconds)[parts[2]], "month" if parts[2] in months else "second"


def date_numbers(dates: pd.Series, codes: np.ndarray, unit: str | None) -> np.ndarray:
    """Dates as a count of `unit`. With none given, that is months if they all fall whole months apart."""
    if unit != "second":
        # A short month ends early: the 31st of January and the 28th of February are one month apart.
        usual = np.minimum(dates.dt.day.groupby(codes).transform("max"), dates.dt.days_in_month)
        months = (12 * dates.dt.year + dates.dt.month + (dates.dt.day - usual) / 31).to_numpy(float)
        one_time_of_day = (dates - dates.dt.normalize()).groupby(codes).nunique().max() == 1
        if unit == "month" or (one_time_of_day and (months % 1 == 0).all()):
            return months
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def grid_rows(
    column: pd.Series, times: np.ndarray, codes: np.ndarray, step: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` and `starts` on a grid of `times`, whose step is their smallest spacing unless it is given."""
    order = np.lexsort((times, codes))
    follows = np.append(False, np.diff(codes[order]) == 0)
    gaps = np.diff(times[order], prepend=np.nan)
    size = step or np.min(gaps[follows & (gaps > 0)], initial=np.finfo(float).max)
    steps = np.where(follows, gaps, size) / size
    whole = np.rint(steps)
    grid = "`step`" if step else "the smallest spacing"
    problems = {
        "repeats the time of {}. Remove one, or name the column that tells them apart as `sequence`": (
            steps < 1e-9
        ),
        f"is off the grid: the time since {{}} is no multiple of {grid}. Round the times or set `step`": (
            (np.abs(steps - whole) > 1e-4) | (whole == 0)
        ),
        "is too long after {}: the gaps add up to over a million absent steps. Check the times and `step`": (
            (whole.sum() - len(order) > max(1e6, 10 * len(order))) & (whole == whole.max())
        ),
    }
    for problem, found in problems.items():
        if found.any():
            before, at = order[np.argmax(found) - 1], order[np.argmax(found)]
            other = f"row {column.index[before]} (`{column.iloc[before]}`)"
            place = f"row {column.index[at]}, column `{column.name}`"
            raise ValueError(f"{place}: `{column.iloc[at]}` {problem.format(other)}.")
    places = np.cumsum(whole.astype(np.int64)) - 1
    rows = np.full(places[-1] + 1, -1)
    rows[places] = order
    return rows, np.append(places[~follows], len(rows))


def take_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A column in time order, with NaN in absent steps."""
    return np.append(values, np.nan)[rows]


def carry_over(values: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Fill a covariate's absent steps in each sequence where it never changes."""
    lowest, highest = np.fmin.reduceat(values, starts[:-1]), np.fmax.reduceat(values, starts[:-1])
    constant = np.repeat(np.where(lowest == highest, lowest, np.nan), np.diff(starts))
    return np.where(rows < 0, constant, values)


def lagged(values: np.ndarray, starts: np.ndarray, lag: int) -> np.ndarray:
    """The value `lag` rows earlier in the same sequence, and NaN where there is none."""
    age = np.arange(len(values)) - np.repeat(starts[:-1], np.diff(starts))
    return np.where(age >= lag, np.roll(values, lag), np.nan)


def centre_and_scale(values: np.ndarray, name: str) -> tuple[float, float]:
    """The mean and the sample standard deviation of the values that are there, as R's `scale` takes them."""
    present = values[~np.isnan(values)]
    if len(present) == 0 or present.min() == present.max():
        raise ValueError(f"column `{name}` does not vary, so it cannot be scaled. Take it out of the model.")
    return float(present.mean()), float(present.std(ddof=1))


def sorted_levels(labels: Any) -> tuple[str, ...]:
    """The distinct labels in natural order: numbers by value, and elk-2 before elk-10."""

    def key(label: str) -> tuple[Any, ...]:
        if re.fullmatch(r"[+-]?\d+\.?\d*", label):
            return 0, float(label), label
        parts = re.split(r"(\d+)", label.casefold())
        return 1, [float(part) if i % 2 else part for i, part in enumerate(parts)], label

    return tuple(sorted(set(labels), key=key))
