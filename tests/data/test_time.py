"""Sequences and the grid of time."""

import inspect
import io
import re
from typing import Any

import numpy as np
import pandas as pd
import pytest

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data import layout
from hmmc.compiler.data.bind import bind, blank, where
from hmmc.grammar.diagnostics import DataError


def model(options):
    return check_text(f"hmm(K = 2, R = 1, observation = Gaussian(0, 1), {options})")


def rows(times, step="NULL"):
    return bind(model(f'time = "t", step = {step}'), {"t": times, "y": np.ones(len(times))}).rows.tolist()


def test_interleaved_sequences_come_in_order_of_first_appearance():
    data = bind(model('sequence = "id"'), {"id": list("bacbab"), "y": [1, 2, 3, 4, 5, 6]})
    assert data.arrays["y"].tolist() == [1, 4, 6, 2, 5, 3]
    assert data.starts.tolist() == [0, 3, 5, 6]
    assert where(data, 1) == "row 4"


def test_each_sequence_has_its_own_grid():
    table = {"id": list("ababc"), "t": [7, 0.5, 1, 2.5, 4], "y": [1, 2, 3, 4, 5]}
    data = bind(model('sequence = "id", time = "t"'), table)
    assert data.rows.tolist() == [2, -1, -1, 0, 1, 3, 4]
    assert data.starts.tolist() == [0, 4, 6, 7]
    assert data.scored["y"].tolist() == [True, False, False, True, True, True, True]
    assert where(data, 2) == "the absent step after row 3"
    assert "2 absent steps were treated as missing." in data.notes


def test_rows_keep_their_numbers_when_empty_ones_are_dropped():
    data = bind(model('sequence = "id"'), io.StringIO("id,y\na,1\n\nb,2\n"))
    assert (data.T, where(data, 1), data.notes) == (2, "row 3", ("1 empty row was dropped.",))


PARIS = pd.to_datetime(["2024-03-30", "2024-03-31", "2024-04-02"]).tz_localize("Europe/Paris")


@pytest.mark.parametrize("give_step", [True, False])
@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([0.1, 0.2, 0.4], "0.1"),
        (["1999", "2000", "2002"], '"1 year"'),
        (["1954Q3", "1954Q4", "1955Q2"], '"3 months"'),
        (["Q3 1954", "Q4 1954", "Q2 1955"], '"1 quarter"'),
        (["1948-11", "1948-12", "1949-02"], '"1 month"'),
        (["1948M11", "1948M12", "1949M02"], '"month"'),
        (["1948m9", "1948m10", "1948m12"], '"1 month"'),
        ([194811, 194812, 194902], '"1 month"'),
        (["Nov 1948", "Dec 1948", "Feb 1949"], '"1 month"'),
        (["2023-12-31", "2024-01-31", "2024-03-31"], '"1 month"'),
        (["2024-01-30", "2024-02-29", "2024-04-30"], '"1 month"'),
        (["2023-03-31", "2023-06-30", "2023-12-31"], '"3 months"'),
        ([20240228, 20240229, 20240302], '"1 day"'),
        (["30/01/2024", "31/01/2024", "02/02/2024"], '"1 day"'),
        (["1/30/24 11:00 PM", "1/31/24 12:00 AM", "1/31/24 2:00 AM"], '"1 hour"'),
        (["01.02.2024", "02.02.2024", "04.02.2024"], '"1 day"'),
        (["1 Feb 2024", "8 Feb 2024", "22 Feb 2024"], '"1 week"'),
        (["2024-01-01 23:30", "2024-01-02T00:00:00", "2024-01-02 01:00"], '"30 minutes"'),
        (["2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00", "2024-10-27T03:00Z"], '"1 hour"'),
        (PARIS, '"1 day"'),
        (PARIS.astype(str), '"1 day"'),
        (PARIS.date, '"1 day"'),
        (pd.date_range("2024-03-31 01:00", periods=4, freq="h", tz="Europe/Paris")[[0, 1, 3]], '"1 hour"'),
        (pd.period_range("2020Q4", periods=4, freq="Q")[[0, 1, 3]], '"3 months"'),
        (pd.to_timedelta([0, 10, 30], unit="s"), '"10 seconds"'),
    ],
)
def test_an_absent_step_is_found(times, step, give_step):
    assert rows(times, step if give_step else "NULL") == [0, 1, -1, 2]


def test_a_long_series_of_decimal_times_stays_on_its_grid():
    assert rows(np.arange(200_000) * 0.1 + 5000) == list(range(200_000))


@pytest.mark.parametrize(
    ("times", "step", "says"),
    [
        ([1, 2, 1], "1", r"row 3, column `t`: `1` repeats the time of row 1"),
        ([1, 1], "NULL", "repeats the time"),
        ([1, 2, 3.5], "1", r"row 3, column `t`: `3.5` is off the grid"),
        ([0, 2, 5], "NULL", "smallest spacing"),
        (["2024-01-01", "2024-02-15"], '"1 month"', "off the grid"),
        (["2024-01-01 00:00", "2024-01-01 01:00:30"], '"1 hour"', "off the grid"),
        (["01/02/2024", "01/03/2024"], "NULL", r"row 1, column `t`: `01/02/2024` is ambiguous"),
        (["2024-01-01", "2024-02-30"], "NULL", r"row 2, column `t`: `2024-02-30` cannot be read as a date"),
        (["Mon", "Tue"], "NULL", "cannot be read as a date"),
        (["2024-01-01", None], "NULL", "row 2, column `t`: the time is missing"),
        ([1, np.nan], "NULL", "row 2, column `t`: the time is missing"),
        (["2024-01-01", "2024-01-02"], "1", 'must be like "1 day"'),
        ([1, 2, 1e15], "1", r"row 3.*over a million absent steps"),
    ],
)
def test_bad_times_are_named(times, step, says):
    with pytest.raises(DataError, match=says):
        rows(times, step)


@pytest.mark.parametrize("step", ["NULL", "0.25", '"90 minutes"', '"3 months"'])
def test_a_blank_template_has_no_gaps(step):
    assert blank(model(f'sequence = "id", time = "t", step = {step}'), 30).rows.tolist() == list(range(30))


def test_layout_functions_name_nothing_that_a_generated_module_lacks():
    for name, function in inspect.getmembers(layout, inspect.isfunction):
        scope = {"np": np, "pd": pd, "re": re, "Any": Any}
        exec(inspect.getsource(function), scope)
        assert not set(scope[name].__code__.co_names) & (vars(layout).keys() - scope.keys())
