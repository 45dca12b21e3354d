"""Comparisons, against the exact predictive densities of conjugate models."""

import numpy as np
import pandas as pd
import pytest
from fits import fit_at
from scipy import stats

import hmmc
from hmmc.answers.comparison import psis, schemes

Y = np.random.default_rng(1).normal(1, 1, 60)


def regression(table, lag, draws=4000, seed=0):
    """Exact draws for y = m + 0.3 y[t - lag] + noise under a flat prior, and y less its lag term."""
    table = pd.DataFrame(table)
    rest = table["y"] - (0.3 * table.groupby("id")["y"].shift(lag) if lag else 0)
    m = np.random.default_rng(seed).normal(rest.mean(), rest.count() ** -0.5, draws)
    mean = f"m + 0.3 * lag(y, {lag})" if lag else "m"
    text = f"""m ~ Gaussian(0, 1e6)
    hmm(K = 1, columns = c("y"), sequence = "id", observation = Gaussian({mean}, 1))"""
    return fit_at(text, table, draws, m=m), rest


def predictive(value, given):
    return stats.norm.logpdf(value, given.mean(), np.sqrt(1 + 1 / given.count()))


@pytest.mark.parametrize("kept", [2**24, 2**16])
def test_rows_are_left_out_one_at_a_time(monkeypatch, kept):
    monkeypatch.setattr(psis, "_KEPT_NUMBERS", kept)
    fit, y = regression({"id": 1, "y": Y}, 0)
    fixed = fit_at('hmm(K = 1, columns = c("y"), observation = Gaussian(0, 1))', Y)
    table = hmmc.compare({"fixed": fixed, "free": fit})
    assert list(table.index) == ["free", "fixed"] and set(table["by"]) == {"rows"}
    assert table["elpd"]["free"] == pytest.approx(sum(predictive(y[t], y.drop(t)) for t in y.index), abs=0.08)
    assert table["elpd"]["fixed"] == pytest.approx(stats.norm.logpdf(Y).sum())
    assert table["p"]["free"] == pytest.approx(Y.var(), abs=0.08)


def test_lagged_models_leave_out_sequences_and_score_the_same_rows():
    ids = np.arange(60) // 3
    fits = {lag: regression({"id": ids, "y": Y}, lag) for lag in (0, 2)}
    table = hmmc.compare({lag: fit for lag, (fit, _) in fits.items()})
    assert set(table["by"]) == {"sequences"} and "want of a lag" in table.attrs["method"]
    exact = sum(predictive(fits[2][1][t], fits[2][1].drop(t)) for t in range(2, 60, 3))
    assert table["elpd"]["2"] == pytest.approx(exact, abs=0.08)
    exact = sum(predictive(Y[t], fits[0][1][ids != ids[t]]) for t in range(2, 60, 3))
    assert table["elpd"]["0"] == pytest.approx(exact, abs=0.08)


def test_a_single_lagged_series_leaves_the_future_out():
    fits = {lag: regression({"id": 1, "y": Y}, lag) for lag in (0, 2)}
    table = hmmc.compare({lag: fit for lag, (fit, _) in fits.items()}, refit=False)
    assert set(table["by"]) == {"future"}
    for lag, (_, y) in fits.items():
        assert table["elpd"][str(lag)] == pytest.approx(
            sum(predictive(y[t], y[:t]) for t in range(31, 60)), abs=0.15
        )
    with pytest.raises(hmmc.HmmcError, match="leaks"):
        hmmc.compare([fit for fit, _ in fits.values()], by="rows")


def test_weights_that_fail_are_reported_or_replaced_by_a_refit():
    shifted = {"id": 1, "y": Y + 3 * (np.arange(60) >= 40)}
    fit, y = regression(shifted, 1)
    assert "Pareto k is too high" in hmmc.compare(fit, fit, refit=False).attrs["warnings"][0]

    def refit(data):
        seen = np.flatnonzero(data.scored["y"]).max() + 1
        return regression({"id": 1, "y": shifted["y"][:seen]}, 1, seed=seen)[0].ensemble()

    elpd, _, k = schemes.by_future(fit.ensemble(), None, np.arange(30, 60), refit)
    assert not (k > 0.7).any()
    assert elpd.sum() == pytest.approx(sum(predictive(y[t], y[:t]) for t in range(30, 60)), abs=1)


@pytest.mark.parametrize(
    ("table", "more", "message"),
    [
        ({"y": Y[:-1]}, "", "60 and 59 steps"),
        ({"y": np.where(np.arange(60) == 6, 0, Y)}, "", "row 7, column `y`"),
        ({"y": Y, "id": np.arange(60) // 30}, ', sequence = "id"', "different sequences"),
        ({"y": Y, "s": ["", "2"] * 30}, ', known = "s"', "known states are data"),
    ],
)
def test_fits_of_different_data_are_refused(table, more, message):
    text = 'hmm(K = 2, columns = c("y"), observation = Gaussian(Gaussian(0, 1), 1){})'
    with pytest.raises(hmmc.HmmcError, match=message):
        hmmc.compare(fit_at(text.format(""), Y), fit_at(text.format(more), table))
