"""The evaluator on whole models, against arrays worked out with SciPy and by hand."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pandas as pd
import pytest
import scipy
from family_cases import CASES, COVARIANCE, MEAN, MULTIVARIATE
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from hmmc.compiler import formula, laws
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.equilibrium import equilibrium
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.numeric import Library
from hmmc.compiler.stays import log_longer_stay, log_stay

JAX = Library(jnp, jax.scipy.special)
X = np.array([0.5, -1.0, 2.0, 0.0])
MU = np.array([-1.0, 2.0])


def read(text, **columns):
    model = check_text(text)
    return Evaluator(model), bind(model, pd.DataFrame(columns)) if columns else None


def one_state(case, rows):
    rows = np.reshape(rows, (len(rows), -1))
    names = ["y"] if case.R == 1 else [f"y{j + 1}" for j in range(case.R)]
    return read(
        f"hmm(K = 1, R = {case.R}, observation = {case.text})", **dict(zip(names, rows.T, strict=True))
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_family_with_a_missing_row(case):
    evaluator, data = one_state(case, [case.values[0], np.nan * np.array(case.values[0]), *case.values[1:]])
    assert_allclose(evaluator.log_density({}, data), [np.insert(case.log_density(), 1, 0)], rtol=1e-11)


def marginal(case, row):
    seen = ~np.isnan(row)
    if case.name == "Dirichlet":
        alpha = np.array(case.args["alpha"])
        return stats.dirichlet([*alpha[seen], alpha[~seen].sum()]).logpdf([*row[seen], 1 - row[seen].sum()])
    if case.name == "Multinomial":
        theta = np.array(case.args["theta"])
        return stats.multinomial(6, [*theta[seen], theta[~seen].sum()]).logpmf(
            [*row[seen], 6 - row[seen].sum()]
        )
    law = stats.multivariate_t if case.name == "MVStudent" else stats.multivariate_normal
    freedom = [case.args["nu"]] if case.name == "MVStudent" else []
    return law(np.array(MEAN)[seen], COVARIANCE[seen][:, seen], *freedom).logpdf(row[seen])


@pytest.mark.parametrize("case", MULTIVARIATE, ids=str)
def test_missing_entries_are_marginalised(case):
    whole = np.array(case.values[0], dtype=float)
    rows = np.where([[1, 0, 1], [0, 0, 1], [1, 0, 1], [0, 1, 0]], whole, np.nan)
    evaluator, data = one_state(case, [whole, *rows])
    expected = [[case.log_density()[0], *(marginal(case, row) for row in rows)]]
    assert_allclose(evaluator.log_density({}, data), expected, rtol=1e-11)
    with jax.enable_x64():
        traced = Evaluator(evaluator.model, JAX)
        found = jax.jit(lambda a, s: traced.log_density({}, replace(data, arrays=a, scored=s)))
        assert_allclose(found(data.arrays, data.scored), expected, rtol=1e-11)


@pytest.mark.parametrize("case", MULTIVARIATE, ids=str)
def test_marginal_laws(case):
    evaluator, _ = one_state(case, case.values)
    draws, y = case.reference.rvs(100_000, random_state=1), np.array(case.values, dtype=float)
    mean, variance = laws.emission_moments(evaluator, 0, {}, {})
    assert_allclose(mean[0, 0], draws.mean(0), rtol=0.05)
    assert_allclose(variance[0, 0], draws.var(0), rtol=0.05)
    for j, column in enumerate(evaluator.model.observed):
        log_cdf = laws.column_at(evaluator, column, formula.log_cdf, y[:, j], {}, {})[0]
        assert_allclose(np.exp(log_cdf), (draws[:, j, None] <= y[:, j]).mean(0), atol=0.01)


REGRESSION = """
a[state] ~ Gaussian(0, 10)
tau ~ Exponential(2)
z[animal, state] ~ Gaussian(0, tau)
g[move] ~ Gaussian(-2, 1)
gap := a[2] - a[1]
twice[state] := 2 * a[state]
hmm(K = 2, columns = c("y"), covariates = c("x"), sequence = "animal", known = "s",
    observation = Gaussian(mu = a[state] + x * tau + z[animal, state], sigma = 0.5),
    initial = Stationary(), transition = TransitionLogit(g[move] + x))
"""
REGRESSION_VALUES = {
    "a": MU,
    "tau": np.array(0.3),
    "z": np.array([[0.1, 0.2], [-0.3, 0.4]]),
    "g": np.array([-1.0, 0.5]),
}


@pytest.fixture(scope="module")
def regression():
    return read(REGRESSION, y=[0.1, np.nan, 2.0, -1.0], x=X, animal=list("ppqq"), s=[None, None, "2", None])


def test_covariates_factors_gaps_and_known_states(regression):
    evaluator, data = regression
    mean = MU[:, None] + 0.3 * X + REGRESSION_VALUES["z"][[0, 0, 1, 1]].T
    expected = stats.norm(mean, 0.5).logpdf([0.1, 0, 2, -1]) * [1, 0, 1, 1]
    assert_allclose(evaluator.emission(0, REGRESSION_VALUES, data), expected)
    expected[0, 2] = -np.inf
    assert_allclose(evaluator.log_density(REGRESSION_VALUES, data), expected)


def test_moves_and_the_equilibrium_follow_the_covariates(regression):
    evaluator, data = regression
    up, down = scipy.special.expit(REGRESSION_VALUES["g"][:, None] + X)
    assert_allclose(evaluator.transition(REGRESSION_VALUES, data.arrays), [[1 - up, up], [down, 1 - down]])
    assert_allclose(
        evaluator.initial(REGRESSION_VALUES, data), (np.array([down, up]) / (up + down))[:, [0, 2]]
    )


def test_the_prior_and_derived_quantities(regression):
    evaluator, values = regression[0], REGRESSION_VALUES
    terms = [
        stats.norm(0, 10).logpdf(MU),
        stats.expon(scale=0.5).logpdf(0.3),
        stats.norm(0, 0.3).logpdf(values["z"]),
        stats.norm(-2, 1).logpdf(values["g"]),
    ]
    assert evaluator.log_prior(values) == pytest.approx(sum(np.sum(term) for term in terms))
    assert {name: value.tolist() for name, value in evaluator.derived(values).items()} == {
        "gap": 3,
        "twice": [-2, 4],
    }


def test_batched_draws_equal_single_ones(regression):
    evaluator, data = regression
    factors = np.arange(1.0, 7).reshape(2, 3)
    batch = {name: np.multiply.outer(factors, value) for name, value in REGRESSION_VALUES.items()}
    for function in [
        lambda values: evaluator.log_density(values, data),
        lambda values: evaluator.transition(values, data.arrays),
        lambda values: evaluator.initial(values, data),
        lambda values: evaluator.derived(values)["twice"],
        lambda values: laws.emission_moments(evaluator, 0, values, data.arrays)[0],
        evaluator.log_prior,
    ]:
        assert_allclose(
            function(batch)[1, 0], function({name: 4 * v for name, v in REGRESSION_VALUES.items()})
        )


def test_jax_gives_the_same_values_and_their_gradient(regression):
    evaluator, data = regression

    def total(evaluator, values, prepared):
        density = evaluator.emission(0, values, prepared).sum()
        moves = (
            evaluator.transition(values, data.arrays)[0, 1].sum() + evaluator.initial(values, data)[0].sum()
        )
        return density + moves + evaluator.log_prior(values)

    with jax.enable_x64():
        traced = Evaluator(evaluator.model, JAX)
        function = jax.jit(jax.value_and_grad(lambda values, prepared: total(traced, values, prepared)))
        value, gradient = jax.device_get(function(REGRESSION_VALUES, traced.prepare(data)))
    assert value == pytest.approx(total(evaluator, REGRESSION_VALUES, data), rel=1e-12)
    for name, slope in gradient.items():
        ahead, behind = (
            total(evaluator, REGRESSION_VALUES | {name: REGRESSION_VALUES[name] + h}, data)
            for h in (1e-6, -1e-6)
        )
        assert slope.sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_states_with_different_families_over_many_blocks():
    y = np.random.default_rng(1).gamma(2, size=20_000)
    evaluator, data = read("hmm(K = 2, R = 1, observation = Gaussian(1, 2) + Gamma(3, 1))", y=y)
    values = {"initial": np.full(2, 0.5), "transition": np.full((2, 2), 0.5)}
    assert_allclose(
        evaluator.log_density(values, data), [stats.norm(1, 2).logpdf(y), stats.gamma(3).logpdf(y)]
    )


def test_cuts_that_differ_by_state_and_may_be_open():
    y = np.array([0.5, 2.0, 4.0])
    text = "Gamma(2, 1, trunc = list(1, NULL)) + Gamma(2, 1, trunc = list(NULL, 3))"
    evaluator, data = read(f"hmm(K = 2, R = 1, observation = {text})", y=y)
    law = stats.gamma(2)
    expected = [law.pdf(y) * (y >= 1) / law.sf(1), law.pdf(y) * (y <= 3) / law.cdf(3)]
    assert_allclose(np.exp(evaluator.log_density({}, data)), expected)


def test_a_categorical_regression():
    text = """b[state] ~ Gaussian(0, 1)
    hmm(K = 2, R = 1, covariates = c("x"), observation = Categorical(softmax(c(0, b[state] * x, x))))"""
    evaluator, data = read(text, y=[1, 2, 3, 2], x=X)
    logits = np.stack(np.broadcast_arrays(0, MU[:, None] * X, X), axis=-1)
    expected = scipy.special.log_softmax(logits, axis=-1)[:, range(4), [0, 1, 2, 1]]
    assert_allclose(evaluator.log_density({"b": MU}, data), expected)


def test_a_vector_autoregression():
    text = """b[state] ~ Gaussian(0, 1)
    hmm(K = 2, R = 2, observation = MVGaussian(c(b[state] * lag(y1), 1), rbind(c(2, 1), c(1, 3))))"""
    evaluator, data = read(text, y1=X, y2=X**2)
    law = stats.multivariate_normal([0, 1], [[2, 1], [1, 3]])
    expected = [[0, *law.logpdf(np.c_[X[1:] - b * X[:-1], X[1:] ** 2])] for b in MU]
    assert_allclose(evaluator.log_density({"b": MU}, data), expected)


def test_forbidden_moves_are_exactly_zero_and_huge_odds_do_not_overflow():
    evaluator, _ = read("""g[move] ~ Gaussian(0, 1)
    hmm(K = 3, R = 1, observation = Gaussian(0, 1), transition = TransitionLogit(g[move]),
        allowed = rbind(c(1, 1, 0), c(1, 0, 1), c(0, 0, 1)))""")
    found = evaluator.transition({"g": np.array([2000.0, 0.0])}, {})[..., 0]
    assert_array_equal(found, [[0, 1, 0], [0.5, 0, 0.5], [0, 0, 1]])


def test_priors_on_simplexes_and_cut_priors():
    evaluator, _ = read("""hmm(K = 3, R = 1, observation = Gaussian(0, sigma = Gaussian(1, 2)),
        initial = Dirichlet(c(1, 2, 3)), transition = Dirichlet(c(2, 3, 4)),
        allowed = rbind(c(1, 0, 1), c(1, 1, 1), c(0, 0, 1)))""")
    shares, sigma = np.array([0.2, 0.3, 0.5]), np.array([0.5, 1, 3])
    values = {"sigma": sigma, "initial": shares, "transition": np.array([[0.4, 0, 0.6], shares, [0, 0, 1]])}
    expected = stats.truncnorm(-0.5, np.inf, 1, 2).logpdf(sigma).sum() + stats.dirichlet([1, 2, 3]).logpdf(
        shares
    )
    expected += stats.beta(2, 4).logpdf(0.4) + stats.dirichlet([2, 3, 4]).logpdf(shares)
    assert evaluator.log_prior(values) == pytest.approx(expected)


def test_stays():
    evaluator, _ = read("""hmm(K = 3, R = 1, observation = Gaussian(0, 1),
        duration = Poisson(2.5) + Categorical(c(0.2, 0.3, 0.5), trunc = list(2, NULL)) + Bernoulli(0.25))""")
    lengths, poisson = np.arange(1, 5), stats.poisson(2.5, loc=1)
    pmf = np.array([poisson.pmf(lengths), [0, 0.375, 0.625, 0], [0.75, 0.25, 0, 0]])
    for law, expected in zip(evaluator.model.durations, pmf, strict=True):
        exactly, longer = (evaluator.at(f, law, lengths, {}, {})[0] for f in (log_stay, log_longer_stay))
        assert_allclose(np.exp(exactly), expected)
        assert_allclose(np.exp(longer), 1 - expected.cumsum(), atol=1e-15)


def test_the_equilibrium_of_a_sticky_chain_with_a_transient_state():
    rates = np.array([[0, 1, 0, 2], [0, 0, 3, 1], [0, 2, 0, 5], [0, 4, 1, 0]], dtype=float)
    expected = scipy.linalg.null_space((rates - np.diag(rates.sum(1))).T)[1:, 0]
    matrix = 1e-20 * rates + np.eye(4)
    found = equilibrium(np, matrix[..., None], (matrix > 0).tolist())[:, 0]
    assert found[0] == 0
    assert_allclose(found[1:], expected / expected.sum(), rtol=1e-13)
