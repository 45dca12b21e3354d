"""Forecasts, against enumeration, closed forms and the simulator."""

from dataclasses import replace

import enumeration
import numpy as np
import pandas as pd
import pytest
from fits import columns, fit_at, points
from scipy import stats
from segmentations import CASES

import hmmc
from hmmc.answers.forecasting import recent

CHAIN = "initial = InitialFixed(c(0.5, 0.5)), transition = TransitionFixed(rbind(c(0.9, 0.1), c(0.3, 0.7)))"
A = np.array([[0.9, 0.1], [0.3, 0.7]])


def model(observation, more=""):
    return hmmc.parse(f'hmm(K = 2, columns = c("y"), observation = {observation}, {CHAIN}{more})')


def one_state(observation, more=""):
    return hmmc.parse(f'hmm(K = 1, columns = c("y"), observation = {observation}{more})')


def hidden_end(case, rows=3):
    """The case's first sequence, with its last rows unseen."""
    table = case.table[case.table["id"] == 0].copy()
    table.loc[table.index[-rows:], ["y", "s"]] = np.nan, ""
    return replace(case, table=table)


@pytest.mark.parametrize("name", CASES)
def test_a_stay_under_way_and_parameter_uncertainty(name):
    case = hidden_end(CASES[name])
    fit = fit_at(case.text, case.table[:-3])
    table = fit.forecast(3, future=case.table[-3:], interval=0.8)
    chances = np.array([enumeration.smoothed(case.paths(point))[:, -3:] for point in points(fit)])
    means = np.array([point["mu"] for point in points(fit)])[..., None]
    np.testing.assert_allclose(columns(table, "prob"), chances.mean(0), atol=1e-10)
    np.testing.assert_allclose(table["y_mean"], (chances * means).sum(1).mean(0), atol=1e-10)
    np.testing.assert_allclose(
        (chances * stats.norm.cdf(table["y_q90"], means)).sum(1).mean(0), 0.9, atol=1e-9
    )


@pytest.mark.parametrize("name", CASES)
def test_simulated_futures_carry_on_a_stay_as_exact_ones_do(name):
    case = hidden_end(CASES[name])
    lagged = case.text.replace("Gaussian(Gaussian(0, 1), 1)", "Gaussian(mu[state] + 1e-12 * lag(y), 1)")
    first = case.table[:1].assign(y=np.nan)
    fit = fit_at(f"mu[state] ~ Gaussian(0, 1)\n{lagged}", case.table[:2], draws=1, **case.values)
    exact = fit_at(case.text, pd.concat([first, case.table[1:2]]), draws=1, **case.values)
    pd.testing.assert_frame_equal(
        *(f.forecast(4, future=CASES[name].table[2:6].drop(columns="id")) for f in (fit, exact)), atol=0.025
    )


def test_counts_zeros_and_heavy_tails():
    table = model("Poisson(2) + Poisson(400)").forecast(30, [1, 3])
    cdf = columns(table, "prob").T @ stats.poisson([[2], [400]]).cdf(np.arange(600))
    np.testing.assert_array_equal(table[["y_q05", "y_q95"]].T, [(cdf < p).sum(1) for p in (0.05, 0.95)])
    row = one_state("ZeroInflated(Exponential(2), 0.2)").forecast(1, [1.0]).iloc[0]
    assert list(row[-3:]) == pytest.approx([0.4, 0, stats.expon.ppf(0.75 / 0.8, scale=0.5)], abs=1e-9)
    row = one_state("Cauchy(5e6, 0.01)").forecast(1, [5e6]).iloc[0]
    assert np.isnan(row["y_mean"])
    assert row["y_q95"] - 5e6 == pytest.approx(stats.cauchy.ppf(0.95, scale=0.01), rel=1e-6)


def test_an_interval_of_angles_wraps_past_pi():
    row = one_state("VonMises(3, 4)").forecast(1, [0.0]).iloc[0]
    turn = stats.vonmises.ppf(0.95, 4)
    assert list(row[-3:]) == pytest.approx([3, 3 - turn, 3 + turn - 2 * np.pi], abs=1e-7)


def test_text_categories_and_joint_columns():
    table = model("Categorical(c(0.8, 0.2)) + Categorical(c(0.1, 0.9))").forecast(
        2, {"y": ["dry", "wet", "wet"]}
    )
    np.testing.assert_allclose(table["y_prob_wet"], [0.2, 0.9] @ columns(table, "prob"))
    assert list(table["y_mode"]) == ["wet", "dry"] and "y_mean" not in table
    joint = hmmc.parse("hmm(K = 1, R = 2, observation = MVGaussian(c(1, 2), rbind(c(1, 1), c(1, 9))))")
    assert joint.forecast(1, np.zeros((2, 2)))["y2_q95"][0] == pytest.approx(stats.norm.ppf(0.95, 2, 3))


@pytest.mark.parametrize("missing", [0, 2])
def test_an_autoregression_has_its_closed_form(missing):
    table = one_state("Gaussian(1 + 0.5 * lag(y), 2)").forecast(4, [3.0, 10.0] + [np.nan] * missing)
    h = np.arange(1, 5) + missing
    mean, sd = 2 + 8 * 0.5**h, 2 * np.sqrt((1 - 0.25**h) / 0.75)
    np.testing.assert_allclose(table["y_mean"], mean, atol=0.02 if missing else 1e-12)
    np.testing.assert_allclose(table["y_q05"], stats.norm.ppf(0.05, mean, sd), atol=0.04)


def test_the_mean_of_a_switching_autoregression_is_exact():
    switching = model("Gaussian(1 + 0.5 * lag(y), 1) + Gaussian(-0.8 * lag(y) + 0.3 * lag(y, 2), 2)")
    y = [0.3, -1.0, 2.0, 1.5]
    now, wanted = columns(switching.decode(y), "filtered")[:, -1], 0
    for path in np.ndindex(2, 2, 2):
        means = list(y)
        for state in path:
            means.append(-0.8 * means[-1] + 0.3 * means[-2] if state else 1 + 0.5 * means[-1])
        wanted += (now @ A)[path[0]] * A[path[:-1], path[1:]].prod() * means[-1]
    assert switching.forecast(3, y)["y_mean"][2] == pytest.approx(wanted, abs=1e-12)


def test_other_columns_inform_a_missing_last_value():
    text = f"""hmm(K = 2, {CHAIN}, observation = list(
      y = Gaussian(lag(y), 0.01) + Gaussian(lag(y) + 1, 0.01), z = Gaussian(0, 1) + Gaussian(2, 1)))"""
    both, table = hmmc.parse(text), {"y": [0, 0, np.nan], "z": [0, 0, 2.5]}
    row = both.forecast(1, table).iloc[0]
    assert row["y_mean"] == pytest.approx(both.decode(table)["smoothed_2"][2] + row["prob_2"], abs=0.015)


def test_moves_that_depend_on_what_is_observed():
    text = """hmm(K = 2, columns = c("y"), observation = Bernoulli(0.3) + Bernoulli(0.9),
      initial = InitialFixed(c(1, 0)), transition = TransitionFixed(rbind(c(1 - p, p), c(1 - p, p))))"""
    table = hmmc.parse(f"p <- inv_logit(40 * lag(y) - 20)\n{text}").forecast(3, [0, 1])
    np.testing.assert_allclose(table["prob_2"], [1, 0.9, 0.84], atol=0.004)


@pytest.mark.parametrize(
    ("times", "later"),
    [
        ([1990, 1991, 1993], [1994, 1995]),
        ([0.1, 0.2, 0.3], [0.4, 0.5]),
        (["2023-10-31", "2023-11-30", "2024-01-31"], pd.to_datetime(["2024-02-29", "2024-03-31"])),
        (
            ["2024-01-01 22:00", "2024-01-01 22:30", "2024-01-01 23:30"],
            pd.date_range("2024-01-02", periods=2, freq="30min"),
        ),
        (
            pd.date_range("2024-03-28", periods=3, tz="Europe/Oslo"),
            pd.date_range("2024-03-31", periods=2, tz="Europe/Oslo"),
        ),
    ],
)
def test_time_is_carried_on(times, later):
    table = one_state("Gaussian(0, 1)", ', time = "t"').forecast(2, {"t": times, "y": [0.0, 1, 2]})
    assert list(table["t"]) == list(later)


def test_future_covariates_are_matched_carried_or_asked_for():
    more = ', sequence = "id", time = "t", covariates = c("x", "size", "t")'
    trend = one_state("Gaussian(x + 10 * lag(x) + 100 * size + 1000 * t, 1)", more)
    past = pd.DataFrame(
        {"id": list("aabb"), "t": [1, 2, 4, 5], "x": [1, 2, 3, 4], "size": [1, 1, 2, 2], "y": 0}
    )
    future = pd.DataFrame({"id": list("baba"), "t": [7, 3, 6, 4], "x": [8, 5, 7, 6]})
    table = trend.forecast(2, past, future=future)
    assert list(table["id"]) == list("aabb")
    np.testing.assert_allclose(table["y_mean"], [3125, 4156, 6247, 7278])
    np.testing.assert_allclose(trend.forecast(1, past, future={"x": [0]})["y_mean"], [3120, 6240])
    for given, message in [
        (None, "needs future values of `x`"),
        (future.drop(columns="x"), "lacks `x`"),
        (future[1:], "0 rows at the time 7 for sequence `b`"),
        (future.assign(x=[1, 1, np.nan, 1]), "row 3, column `x`"),
        ({"x": [1]}, "horizon is 2"),
    ]:
        with pytest.raises(hmmc.DataError, match=message):
            trend.forecast(2, past, future=given)


@pytest.mark.parametrize(
    ("leave", "mean", "shortened"),
    [(0.2, "m[state]", True), (0.2, "m[state] + sin(lag(y, 2))", True), (1e-9, "m[state] / 100", False)],
)
def test_early_rows_are_passed_over_only_where_they_change_nothing(monkeypatch, leave, mean, shortened):
    text = f"""m[state] ~ Gaussian(0, 2); e <- {leave}
    hmm(K = 2, columns = c("y"), sequence = "id", observation = Gaussian({mean}, 1),
      transition = TransitionFixed(rbind(c(1 - e, e), c(e, 1 - e))))"""
    table = pd.DataFrame({"id": np.repeat(list("abc"), [3000, 9, 2000])})
    table["y"] = np.random.default_rng(1).normal(size=len(table))
    table.loc[[2998, *range(4900, 5009)], "y"] = np.nan
    fit = fit_at(text, table, m=[[-1, 1], [0, 2], [-2, 1]])
    quick, ends = fit.forecast(3), fit.data.starts[1:, None] - 1
    assert (len(table) > recent.recent(fit.ensemble(), ends)[0].data.T) == shortened
    monkeypatch.setattr(recent, "_FEWEST_ROWS", len(table))
    pd.testing.assert_frame_equal(quick, fit.forecast(3), rtol=1e-8)
