"""Guesses what each column of a table is for, where there is no model yet to say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hmmc.compiler.data import cells
from hmmc.compiler.data.arrange import arrange, numbers_are_dates
from hmmc.compiler.data.headers import ROW_NAMES, require_header
from hmmc.compiler.data.layout import parse_dates
from hmmc.compiler.ir import Layout
from hmmc.grammar.diagnostics import DataError

MAX_CATEGORIES = 20
_FEWEST_STEPS = 5  # that can show a pattern
_ENDS_IN_ID = re.compile(r".*([_. -]id|I[Dd])")  # birdID and bird_id, but not lipid
_DATE = re.compile(r"\d{4}([-/]\d\d\b|-?Q\d)|\d\d?([-/.])\d\d?\2\d\d")

# These match folded headers.
_SEQUENCE = re.compile(
    r"p?id|(animal|bird|individual|participant|patient|person|sequence|series|subj|subject|tag|track|trip)"
    r"(id|name|no|nr|number|localidentifier)?"
)
_TIME = re.compile(r"t|time(stamp)?|(obs(ervation)?)?date(time)?|year|quarter|month|week|day|hour")
_PLACE = re.compile(r"(location)?(lat|long?)|latitude|longitude|(utm)?(easting|northing)")
_BOOKKEEPING = re.compile(r"row|index|(true)?state|remaining")
_ANGLE = re.compile(r".*(angle|bearing|direction|heading).*|turn")


@dataclass(frozen=True)
class Roles:
    """A table's headers, by what a first model does with them."""

    observed: list[str]
    sequence: str | None
    time: str | None
    unused: list[str]
    objections: dict[str, str]  # why each unused column of times cannot be the time
    covariates: list[str]  # the unused measurements that are numbers and have no gaps


def guess_roles(table: pd.DataFrame, columns: Sequence[str], sequence: str | None) -> Roles:
    """`columns` and `sequence` are the user's choices, if any."""
    headers = list(table.columns)
    observed = [require_header(name, headers) for name in columns]
    spare = [h for h in headers if h not in observed and headers.count(h) == 1 and not ROW_NAMES.fullmatch(h)]
    sequence = require_header(sequence, headers) if sequence else _find_sequence(table[spare])
    measured = [header for header in spare if header != sequence and _is_measured(table[header])]
    observed = observed or _find_observed(table, measured, sequence)
    spare = [header for header in spare if header not in (sequence, *observed)]
    objections = {h: _objection(table, h, sequence) for h in spare if _holds_times(table[h])}
    time = next((header for header, objection in objections.items() if not objection), None)
    return Roles(
        observed=observed,
        sequence=sequence,
        time=time,
        unused=[header for header in spare if header != time],
        objections={} if time else objections,
        covariates=[header for header in measured if header in spare and _is_complete(table[header])],
    )


def names_an_angle(header: object) -> bool:
    return _is_named(header, _ANGLE)


def _is_named(header: object, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(cells.folded(header)) for pattern in patterns)


def _is_identifier(header: object) -> bool:
    return _is_named(header, _SEQUENCE) or bool(_ENDS_IN_ID.fullmatch(str(header)))


def _find_sequence(table: pd.DataFrame) -> str | None:
    """An `id` that hardly repeats numbers the rows, which would each become a sequence."""
    named = filter(_is_identifier, table.columns)
    return next((header for header in named if 2 * table[header].nunique() <= len(table)), None)


def _is_measured(column: pd.Series) -> bool:
    """Whether it varies, and is not a time, a place, a name, a count of the rows or free text."""
    if _holds_times(column) or _is_identifier(column.name) or _is_named(column.name, _PLACE, _BOOKKEEPING):
        return False
    values = cells.plain_numbers(column)
    if values is None:
        return 1 < len(cells.labels(column)[1]) <= min(MAX_CATEGORIES, len(column) / 2)
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any()) and not (len(steps) >= _FEWEST_STEPS and np.allclose(steps, steps[0], atol=0))


def _find_observed(table: pd.DataFrame, measured: list[str], sequence: str | None) -> list[str]:
    if not measured:
        raise DataError("no column looks like an observation. Say which to use with `--columns`.")
    if any(map(names_an_angle, measured)):  # then it is a track, and these are its places
        measured = [header for header in measured if cells.folded(header) not in ("x", "y")]
    if sequence is None:
        return measured
    return [header for header in measured if _moves_within(table[header], table[sequence])] or measured


def _moves_within(column: pd.Series, sequences: pd.Series) -> bool:
    """False for what stays the same in each sequence, as a sex does, or always rises, as an age does."""
    values = cells.plain_numbers(column)
    if values is None:
        return bool(column.groupby(sequences).nunique().max() > 1)
    steps = pd.Series(values).groupby(sequences.to_numpy()).diff().dropna()
    return len(steps) < _FEWEST_STEPS or not ((steps == 0).all() or (steps > 0).all())


def _is_complete(column: pd.Series) -> bool:
    values = cells.plain_numbers(column)
    return values is not None and bool(np.isfinite(values).all())


def _holds_times(column: pd.Series) -> bool:
    return (
        _is_named(column.name, _TIME) or column.dtype.kind in "mM" or bool(_DATE.match(str(column.iloc[0])))
    )


def _objection(table: pd.DataFrame, time: str, sequence: str | None) -> str:
    """Why these times make no useful grid, or nothing."""
    try:
        names = {header: header for header in table.columns}
        absent = len(arrange(table, Layout(sequence, time), names).rows) - len(table)
    except DataError as error:
        return str(error)
    if absent > len(table):
        return "most steps would be absent."
    if 4 * absent > len(table) and _skips_weekends(table[time]):
        return "every weekend would be two missing steps."
    return ""


def _skips_weekends(column: pd.Series) -> bool:
    numbers = cells.plain_numbers(column)
    are_dates = numbers is None or numbers_are_dates(numbers, None)
    return are_dates and set(parse_dates(column).dt.day_of_week) == set(range(5))
