"""Where the states are plain to see, estimates and standard errors have closed forms."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from segmentations import Stay, law, sum_over_stays

import hmmc
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.fitting.optimize import optimize
from hmmc.fitting.optimum import Optimum
from hmmc.grammar.diagnostics import DataError, HmmcError

GAUSSIAN = "hmm(2, 1, Gaussian(Gaussian(0, 100), Exponential(0.1)))"
REGRESSION = """a[state] ~ Gaussian(0, 1)
                b[state] ~ Gaussian(0, 1)
                gap := b[2] - b[1]
                hmm(2, 1, Gaussian(a[state] + b[state] * x, Exponential(1)), covariates = c("x"))"""
PATH = np.tile(np.repeat([0, 1], [12, 8]), 10)
NOISE = np.random.default_rng(0).normal(size=(2, len(PATH)))
APART = 40.0 * PATH + (1 + PATH) * NOISE[0]


def fit(text, mle=True, backend="numpyro", **columns):
    model = check_text(text)
    return optimize(model, bind(model, pd.DataFrame(columns)), mle=mle, backend=backend, seed=1)


def assert_estimate(optimum, name, estimate, se):
    found = optimum.parameters[name]
    assert found.estimate == pytest.approx(estimate, abs=se * 1e-3, rel=0)
    assert found.se == pytest.approx(se, rel=1e-3)


@pytest.fixture(scope="module")
def plain():
    return fit(GAUSSIAN, y=APART)


def test_estimates_and_standard_errors_match_the_closed_form(plain):
    for k, (leaves, chances) in enumerate([(10, 120), (9, 79)]):
        y, p = APART[k == PATH], leaves / chances
        assert_estimate(plain, f"mu[{k + 1}]", y.mean(), y.std() / math.sqrt(len(y)))
        assert_estimate(plain, f"sigma[{k + 1}]", y.std(), y.std() / math.sqrt(2 * len(y)))
        assert_estimate(plain, f"transition[{k + 1},{2 - k}]", p, math.sqrt(p * (1 - p) / chances))
    assert plain.aic == pytest.approx(14 - 2 * plain.log_likelihood)
    assert plain.bic == pytest.approx(7 * math.log(200) - 2 * plain.log_likelihood)
    assert plain.warnings == ()


def test_the_start_of_one_sequence_is_on_a_boundary(plain):
    table = plain.summary()
    assert list(table.index[table["status"] != "regular"]) == ["initial[1]", "initial[2]"]
    assert table.loc["initial[1]", "estimate"] == pytest.approx(1, abs=1e-5)
    assert math.isnan(table.loc["initial[1]", "se"])
    assert str(plain).count("on a boundary") == 2


def test_the_record_survives_strict_json(plain):
    record = json.loads(json.dumps(plain.to_json(), allow_nan=False))
    assert record["parameters"]["initial[1]"]["se"] is None
    assert repr(Optimum.from_json(record, plain.values)) == repr(plain)


@pytest.mark.parametrize(("offset", "unit", "x_offset", "x_unit"), [(5e6, 3, 0, 1e3), (0, 1e-6, 2000, 1)])
def test_units_do_not_change_the_fit(offset, unit, x_offset, x_unit):
    x = NOISE[1]
    y = 3.0 * PATH + (1 - 1.5 * PATH) * x + NOISE[0]
    usual = fit(REGRESSION, y=y, x=x)
    odd = fit(REGRESSION, y=offset + unit * y, x=x_offset + x_unit * x)
    assert odd.log_likelihood + len(y) * math.log(unit) == pytest.approx(usual.log_likelihood, abs=1e-4)
    for name, factor in [("b[1]", unit / x_unit), ("gap", unit / x_unit), ("sigma[2]", unit)]:
        assert_estimate(
            odd, name, usual.parameters[name].estimate * factor, usual.parameters[name].se * factor
        )


def test_a_derived_quantity_has_the_standard_error_of_least_squares():
    x = NOISE[1]
    y = APART + (1 + PATH) * x
    lines = [np.polyfit(x[k == PATH], y[k == PATH], 1, cov=True) for k in (0, 1)]
    variance = sum(cov[0, 0] * (n - 2) / n for (_, cov), n in zip(lines, (120, 80), strict=True))
    assert_estimate(fit(REGRESSION, y=y, x=x), "gap", lines[1][0][0] - lines[0][0][0], math.sqrt(variance))


def test_a_constant_covariate_is_not_identified():
    found = fit(REGRESSION, y=APART, x=np.full(len(PATH), 3.0))
    loose = {name for name, each in found.parameters.items() if each.status == "unidentified"}
    assert loose == {"a[1]", "a[2]", "b[1]", "b[2]", "gap"}
    assert "do not identify" in found.warnings[0]
    assert min(found.parameters[f"sigma[{k}]"].se for k in (1, 2)) == pytest.approx(
        APART[PATH == 0].std() / math.sqrt(240), rel=1e-3
    )


def test_a_posterior_mode_has_no_jacobian_and_bounds_hold_without_priors():
    text, y = "hmm(1, 1, Poisson(Gamma(3, 20, bounds = list(NULL, 2))))", [1, 4, 2, 7]
    assert_estimate(fit(text, mle=False, y=y), "lambda[1]", 16 / 24, 4 / 24)
    rate = fit(text, y=y).parameters["lambda[1]"]
    assert (rate.estimate, rate.status) == (pytest.approx(2, abs=1e-5), "boundary")


def test_a_collapse_on_tied_values_is_listed_but_is_not_the_answer():
    y = 6.0 * PATH + NOISE[0]
    y[40:120] = -1.5
    found = fit(GAUSSIAN, y=y)
    assert min(found.parameters[f"sigma[{k}]"].estimate for k in (1, 2)) > 0.5
    assert [optimum.problem is None for optimum in found.optima] == [True, False]
    assert "the 80 rows where `y` is -1.5" in found.warnings[0]


def test_a_spread_that_is_kept_from_zero_is_no_collapse():
    found = fit(GAUSSIAN.replace("(0.1)", "(0.1, bounds = list(0.001, NULL))"), y=APART * PATH)
    spread = found.parameters["sigma[1]"]
    assert (spread.estimate, spread.status) == (pytest.approx(0.001), "boundary")


def test_a_bounded_spread_is_found_on_ties_that_are_scattered_within_a_cluster():
    y = 4.0 * PATH + NOISE[0]
    y[::4] = 0.5
    found = fit(GAUSSIAN.replace("(0.1)", "(0.1, bounds = list(0.001, NULL))"), y=y).summary()["estimate"]
    expected = [0.5, 0.001, y[y != 0.5].mean(), y[y != 0.5].std()]
    np.testing.assert_allclose(found[["mu[1]", "sigma[1]", "mu[2]", "sigma[2]"]], expected, rtol=0.01)


def test_a_semi_markov_maximum_is_that_of_a_sum_over_all_stays():
    rng = np.random.default_rng(0)
    y = rng.normal(2.0 * np.repeat(np.tile([0, 1], 8), 1 + rng.poisson(np.tile([6, 3], 8))))

    def log_likelihood(x):
        stays = [[Stay(law(stats.poisson(rate))) for rate in x[4:]]] * len(y)
        switch = np.array([[-np.inf, 0], [0, -np.inf]])
        moves = np.broadcast_to(switch[..., None], (2, 2, len(y)))
        return sum_over_stays(stats.norm.logpdf(y, x[:2, None], x[2:4, None]), switch[1], moves, stays)

    exact = minimize(lambda x: -log_likelihood(x), [0, 2, 1, 1, 6, 3], bounds=[(-9, 9)] * 2 + [(0.1, 20)] * 4)
    found = fit("hmm(2, 1, Gaussian(Gaussian(0, 9), Exponential(1)), duration = Poisson(Gamma(2, 1)))", y=y)
    names = [f"{name}[{k}]" for name in ("mu", "sigma", "duration.lambda") for k in (1, 2)]
    assert found.log_likelihood == pytest.approx(-exact.fun, abs=1e-4)
    np.testing.assert_allclose(found.summary()["estimate"][names], exact.x, atol=2e-3)
    assert found.free_parameters == 7 and found.warnings == ()


def test_bic_counts_a_row_with_only_a_known_state_as_compare_does():
    model = hmmc.parse('hmm(2, 1, Poisson(Gamma(2, 0.5)), known = "seen")')
    y, seen = [9, 7, None, 1, 0, None, 1, 8], [1, 1, 1, 2, None, None, 2, 1]
    found = model.optimize(pd.DataFrame({"y": y, "seen": seen}), mle=True)
    assert found.result.bic == pytest.approx(5 * math.log(7) - 2 * found.result.log_likelihood)
    np.testing.assert_allclose(hmmc.compare(found, found)["bic"], found.result.bic)


def test_data_with_no_regular_optimum_are_refused():
    with pytest.raises(DataError, match=r"No regular optimum.*collapses.*`y` is"):
        fit(GAUSSIAN, y=np.full(len(PATH), 2.0))


def test_an_unbounded_posterior_and_an_unvisited_state_are_reported():
    text = """hmm(3, 1, Gaussian(0, 1) + Gaussian(40, 2) + Gaussian(500, 1),
                  InitialFixed(c(1, 0, 0)), Dirichlet(c(0.5, 0.5, 0.5)))"""
    found = fit(text, mle=False, y=APART)
    assert "unbounded" in found.warnings[0] and "`transition[1,3]` goes to 0" in found.warnings[0]
    assert any("State 3 is never visited" in warning for warning in found.warnings)
    assert found.parameters["transition[1,3]"].status == "boundary"


def test_a_local_mode_of_an_unbounded_posterior_is_called_one():
    text = "hmm(2, 1, Gaussian(0, 1) + Gaussian(2, 1), InitialFixed(c(1, 0)), Dirichlet(c(0.5, 0.5)))"
    found = fit(text, mle=False, y=2.0 * PATH + NOISE[0])
    assert {each.status for each in found.parameters.values()} == {"regular"}
    assert "unbounded" in found.warnings[0]


def test_maximum_likelihood_refuses_random_effects():
    text = 'tau ~ Exponential(1)\nz[id] ~ Gaussian(0, tau)\nhmm(1, 1, Gaussian(z[id], 1), sequence = "id")'
    with pytest.raises(HmmcError, match="random effects `z`"):
        fit(text, y=[0.0, 1.0], id=["a", "b"])


@pytest.mark.stan
def test_stan_agrees(plain):
    found = fit(GAUSSIAN, backend="stan", y=APART)
    assert found.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_estimate(found, "mu[2]", plain.parameters["mu[2]"].estimate, plain.parameters["mu[2]"].se)
