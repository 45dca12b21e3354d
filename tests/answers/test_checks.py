"""Residuals, replicates, and quantities along covariates."""

import numpy as np
import pandas as pd
import pytest
from fits import fit_at
from scipy import stats
from scipy.special import expit, logit

import hmmc

START = "K = 2, initial = InitialFixed(c(0.5, 0.5))"
MARKOV = "transition = TransitionFixed(rbind(c(0.9, 0.1), c(0.2, 0.8)))"
COLUMNS = """observation = list(
  level = Gaussian(0.5 * lag(level), 1) + Student(3, 2, 4), count = Poisson(0.3) + Poisson(4),
  step = ZeroInflated(Gamma(2, 1), 0.4) + Gamma(9, 1), turn = WrappedCauchy(3, 0.7) + WrappedCauchy(0, 0.2),
  kind = Categorical(c(0.7, 0.2, 0.1)) + Categorical(c(0.1, 0.3, 0.6)))"""
JOINT = "R = 2, observation = MVGaussian(c(0, 0), rbind(c(1, 0.9), c(0.9, 1))) + MVGaussian(c(2, 1), diag(2))"


@pytest.mark.parametrize("parts", [(MARKOV, COLUMNS), ("duration = Poisson(4) + Poisson(9)", JOINT)])
def test_residuals_are_independent_normals_under_the_true_model(parts):
    text = f"hmm({START}, {', '.join(parts)})"
    fit = fit_at(text, hmmc.parse(text).simulate(T=4000, seed=1))
    residuals = fit.residuals()
    for _, column in residuals.items():
        assert stats.kstest(column.dropna(), "norm").pvalue > 1e-3
        assert abs(column.autocorr()) < 3.5 / np.sqrt(4000)
    assert residuals.equals(fit.residuals())


def test_residuals_keep_their_digits_in_both_tails():
    fit = fit_at("hmm(K = 1, R = 1, observation = Gaussian(Gaussian(0, 1), 2))", [1, 41, np.nan, -39], mu=1)
    np.testing.assert_allclose(fit.residuals()["y"], [0, 20, np.nan, -20], atol=1e-9)


def test_replicates_have_the_tables_shape_and_the_posteriors_spread():
    table = pd.DataFrame({"id": list("aaabb"), "height": [1, np.nan, 2, 0, 5]})
    fit = fit_at('hmm(K = 1, R = 1, sequence = "id", observation = Gaussian(Gaussian(7, 3), 1))', table, 500)
    simulated = fit.simulate(seed=2)
    assert list(simulated["id"]) == list("aaabb") and simulated["height"].isna().equals(
        table["height"].isna()
    )
    assert simulated.equals(fit.simulate(seed=2))
    assert fit.simulate(T=9)["height"].count() == 9
    means = fit.statistics({"mean": np.mean}, n=500)
    assert (means["observed"] == 2).all()
    assert stats.kstest(means["replicated"], stats.norm(7, np.sqrt(9.25)).cdf).pvalue > 1e-3


def test_a_simulation_keeps_categories_and_starts_from_the_fitted_lags():
    text = "hmm(K = 1, observation = list(y = Gaussian(lag(y), 1e-9), w = Categorical(c(0.5, 0.5))))"
    simulated = fit_at(text, {"y": [70.0, 70.0], "w": ["dry", "wet"]}).simulate(T=40, seed=1)
    np.testing.assert_allclose(simulated["y"], 70)
    assert set(simulated["w"]) == {"dry", "wet"}


EFFECTS = """g[move] ~ Gaussian(-1, 1); b ~ Gaussian(0, 1); c[sex] ~ Gaussian(0, 1); z[id] ~ Gaussian(b, 2)
hmm(K = 2, sequence = "id", covariates = c("temp"),
  transition = TransitionLogit(g[move] + b * scale(temp) + z[id]),
  observation = list(step = LogNormal(c[sex] + temp, 0.5), turn = VonMises(VonMises(pi, 50), 1)))"""
ANIMALS = pd.DataFrame({"id": list("aab"), "sex": list("MMF"), "temp": [0, 10, 20], "step": 1.0, "turn": 0.0})


def test_moves_and_equilibria_along_a_covariate_on_its_own_scale():
    fit, grid = fit_at(EFFECTS, ANIMALS, 200), np.array([0, 25])
    g, b, z = (fit.result.values[name][0] for name in "gbz")
    leave = expit(g[..., None] + b[:, None, None] * ((grid - 10) / 10 + 1))
    moves = fit.predict("transition", at={"temp": grid}).query("`from` == 1 and to == 2")
    np.testing.assert_allclose(
        moves[["mean", "q05"]].T, [leave[:, 0].mean(0), np.quantile(leave[:, 0], 0.05, 0)]
    )
    shares = fit.predict("stationary", at={"temp": grid}).query("state == 1")
    np.testing.assert_allclose(shares["mean"], (leave[:, 1] / leave.sum(1)).mean(0))
    own = fit.predict("transition", at={"id": ["b", "new"]})
    assert own["mean"][1] == pytest.approx(expit(g[:, 0] + z[:, 1]).mean())
    assert own.attrs["held"] == {"temp": 10}


def test_arguments_and_means():
    fit = fit_at(EFFECTS, ANIMALS, 200, c=[1, 2])
    mu = fit.predict("step.mu", at={"temp": [3]})
    assert list(mu["mean"]) == [5, 5] and mu.attrs["held"] == {"sex": "M"}
    assert fit.predict("step.mean", at={"temp": 0, "sex": "F"})["mean"][0] == pytest.approx(np.exp(1.125))
    turn = fit.predict("turn.mu").iloc[0]
    assert abs(turn["mean"]) > 3.1 and turn["q05"] > 2.8 and turn["q95"] < -2.8
    with pytest.raises(hmmc.HmmcError, match=r"Did you mean `step\.mu`"):
        fit.predict("step.nu")
    with pytest.raises(hmmc.HmmcError, match="no covariate `tmp`"):
        fit.predict("transition", at={"tmp": [1]})


def test_the_equilibrium_of_a_semi_markov_model_weighs_the_stays():
    text = """hmm(K = 2, columns = c("y"), covariates = c("x"), duration = Poisson(exp(x)) + Poisson(5),
      observation = Categorical(c(0.25, 0.75)))"""
    fit = fit_at(text, {"x": [0, 1], "y": ["dry", "wet"]})
    np.testing.assert_allclose(fit.predict("duration.mean", at={"x": 0})["mean"], [2, 6])
    np.testing.assert_allclose(fit.predict("duration.lambda", at={"x": 0})["mean"], [1, 5])
    np.testing.assert_allclose(fit.predict("stationary", at={"x": 0})["mean"], [0.25, 0.75])
    assert fit.predict("theta").iloc[1].tolist()[:3] == [1, "wet", 0.75]


def test_an_optimum_has_the_bands_of_a_logistic_regression(tmp_path):
    """With every state known, the moves from one state are a logistic regression. The start is certain."""
    text = """a[move] ~ Gaussian(-1, 1); b[move] ~ Gaussian(0, 1)
    hmm(K = 2, columns = c("y"), covariates = c("x"), known = "state", observation = Gaussian(0, 1),
      transition = TransitionLogit(a[move] + b[move] * x))"""
    model, x = hmmc.parse(text), np.random.default_rng(1).normal(size=400)
    table = model.simulate(like={"x": x}, seed=1)
    model.optimize(table, mle=True).save(tmp_path / "fit.nc")
    fit, cases = hmmc.load_fit(tmp_path / "fit.nc"), np.array([[1, -1], [1, 2]])
    estimate = fit.summary()["estimate"][["a[1>2]", "b[1>2]"]].to_numpy()
    rows = np.c_[np.ones(400), x][1:][table["state"][:-1] == 1]
    chance = expit(rows @ estimate)
    covariance = np.linalg.inv(rows.T * chance * (1 - chance) @ rows)
    se = np.sqrt(np.diag(cases @ covariance @ cases.T))
    moves = fit.predict("transition", at={"x": cases[:, 1]}).query("`from` == 1 and to == 2")
    scores = (logit(moves[["mean", "q05", "q95"]].to_numpy().T) - cases @ estimate) / se
    np.testing.assert_allclose(scores[0], 0, atol=1e-9)
    np.testing.assert_allclose(scores[1:].T, [stats.norm.ppf([0.05, 0.95])] * 2, atol=0.1)
    start = fit.predict("initial")
    assert start["mean"].max() == pytest.approx(1) and start[["q05", "q95"]].isna().all(axis=None)
