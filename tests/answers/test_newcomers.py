"""Effects of new levels given their own rows, against conjugate posteriors and sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from fits import fit_at
from scipy import stats
from scipy.special import softmax

import hmmc

SHIFTED = """tau ~ Exponential(1); z[id] ~ Gaussian(0, tau); m[state] ~ Gaussian(0, 0.3)
hmm(K = {}, columns = c("y"), sequence = "id", observation = Gaussian(m[state] + z[id], 1){})"""
COIN = ", initial = InitialFixed(c(0.5, 0.5)), transition = TransitionFixed(matrix(0.5, 2, 2))"
OLD = {"id": ["old"], "y": [0.0]}


def is_uniform(places):
    return stats.kstest(np.ravel(places), "uniform").pvalue > 1e-3


def test_each_draw_takes_the_effect_that_its_own_parameters_and_the_levels_rows_give():
    fit, counts = fit_at(SHIFTED.format(1, ""), OLD, 1000, tau=np.linspace(0.5, 2, 1000)), [500, 1, 20]
    new = pd.DataFrame({"id": np.repeat(["a", "b", "old"], counts)})
    new["y"] = np.random.default_rng(1).normal(np.repeat([2, -1, 0], counts))
    values, means = fit.ensemble(new).values, new.groupby("id")["y"].mean().to_numpy()[:2]
    precision = values["tau"][:, None] ** -2 + counts[:2]
    posterior = stats.norm(counts[:2] * (means - values["m"]) / precision, precision**-0.5)
    assert all(map(is_uniform, posterior.cdf(values["z"][:, 1:]).T))
    assert np.isin(values["z"][:, 0], fit.result.values["z"]).all()
    ahead = fit.forecast(1, new).iloc[0]
    assert ahead["y_mean"] == pytest.approx(means[0], abs=0.02)
    assert ahead["y_q95"] - ahead["y_q05"] == pytest.approx(2 * stats.norm.ppf(0.95), abs=0.02)
    assert fit.forecast(1, new).iloc[0].equals(ahead)


def test_both_modes_of_an_effect_get_their_weights_and_the_path_is_the_heavier_ones():
    fit = fit_at(SHIFTED.format(2, COIN), OLD, tau=3, m=[-3, 3])
    y, z = np.random.default_rng(2).normal(1, 1, 25), np.linspace(-12, 12, 2401)[:, None]
    each = stats.norm.pdf(y, z - 3), stats.norm.pdf(y, z + 3)
    weights = softmax(stats.norm.logpdf(z[:, 0], 0, 3) + np.log(sum(each)).sum(1))
    decoded = fit.decode({"id": "new", "y": y})
    np.testing.assert_allclose(decoded["smoothed_2"], weights @ (each[1] / sum(each)), atol=0.03)
    assert (decoded["state"] == 2).all()


def test_effects_on_moves_are_learnt_from_the_moves():
    text = """tau ~ Exponential(1); z[id, move] ~ Gaussian(-1, tau)
    hmm(K = 3, columns = c("y"), sequence = "id", known = "state", observation = Gaussian(0, 1),
      transition = TransitionLogit(z[id, move]))"""
    new = hmmc.parse(text.replace("z[id, move]))", "-1.5))")).simulate(like={"id": ["new"] * 500}, seed=1)
    drawn = fit_at(text, new[:2].assign(id="old"), tau=2).ensemble(new).values["z"][:, 1]
    counts, z = pd.crosstab(new["state"].shift(), new["state"]).to_numpy(), np.linspace(-4, 1, 501)
    for origin, row in enumerate(counts):
        first, second = (n * z + stats.norm.logpdf(z, -1, 2) for n in np.delete(row, origin))
        joint = softmax(first[:, None] + second - row.sum() * np.log1p(np.exp(z)[:, None] + np.exp(z)))
        assert is_uniform(np.interp(drawn[:, 2 * origin], z + 0.005, joint.sum(1).cumsum()))


@pytest.mark.parametrize(
    ("prior", "density", "y", "posterior"),
    [
        ("Gaussian(0, a)", "Gaussian(z[id], 0.5)", [100], stats.norm(400 / 4.25, 4.25**-0.5)),
        ("Exponential(a)", "Poisson(z[id])", [0] * 30, stats.expon(scale=1 / 32)),
        (
            "Gaussian(0, a, bounds = list(1, NULL))",
            "Gaussian(z[id], 2)",
            [2],
            stats.truncnorm(0, 99, 1, 2**0.5),
        ),
        ("Dirichlet(c(a, a, a))", "Categorical(z[id])", [1] * 40 + [2] * 9, stats.beta(42, 13)),
        ("VonMises(0, a)", "VonMises(z[id], 3)", [np.pi] * 9, None),
    ],
)
def test_effects_go_as_far_as_the_rows_say_and_stay_in_their_spaces(prior, density, y, posterior):
    text = f"""a ~ Gamma(2, 1); z[id] ~ {prior}
    hmm(K = 1, columns = c("y"), sequence = "id", observation = {density})"""
    fit = fit_at(text, {"id": ["old"], "y": y[:1]}, a=2)
    drawn = fit.ensemble({"id": "new", "y": y}).values["z"][:, 1].reshape(4000, -1)[:, 0]
    assert is_uniform(
        posterior.cdf(drawn) if posterior else stats.vonmises(25).cdf(drawn % (2 * np.pi) - np.pi)
    )


def test_levels_that_share_a_sequence_and_crossed_factors():
    text = """tau ~ Exponential(1); z[id] ~ Gaussian(0, tau); w[day] ~ Gaussian(0, tau)
    hmm(K = 1, columns = c("y"), sequence = "id", observation = Gaussian(z[id] + w[day], 1))"""
    new = pd.DataFrame({"id": list("aaabbb"), "day": list("xxyxyy"), "y": [3, 2, 0, 1, -2, -1.0]})
    values = fit_at(text, OLD | {"day": ["once"]}, tau=1).ensemble(new).values
    design = pd.get_dummies(new[["id", "day"]]).to_numpy(float)
    precision = np.eye(4) + design.T @ design
    errors = np.c_[values["z"][:, 1:], values["w"][:, 1:]] - np.linalg.solve(precision, design.T @ new["y"])
    assert is_uniform(stats.norm.cdf(errors @ np.linalg.cholesky(precision)))


def test_simulating_like_a_table_draws_its_new_levels_from_the_population():
    fit = fit_at(SHIFTED.format(1, ""), OLD, 500, tau=2, m=0)
    drawn = [each.observed["y"][0] for each in fit.replicates(500, like={"id": ["new"], "y": [9.0]})]
    assert is_uniform(stats.norm(0, np.sqrt(5)).cdf(drawn))
