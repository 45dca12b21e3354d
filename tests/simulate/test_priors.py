"""Prior draws against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.simulate.priors import draw_prior, extend_levels
from hmmc.grammar.diagnostics import HmmcError

LEVEL = 1e-4  # of each test of a distribution


def draws(name, arguments, named="", count=2000, encoding=None):
    model = check_text(f"{named}\nhmm({arguments})")
    values = draw_prior(model, encoding, np.random.default_rng(1), count)
    return next(values[p.ident] for p in model.parameters if p.name == name)


def assert_follows(sample, cdf):
    assert stats.kstest(sample, cdf).pvalue > LEVEL


def by_quadrature(log_density, grid):
    logs = log_density(grid)
    areas = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), grid, initial=0)
    return lambda x: np.interp(x, grid, areas / areas[-1])


def cut(law, lower, upper):
    return lambda x: (law.sf(lower) - law.sf(x)) / (law.sf(lower) - law.sf(upper))


@pytest.mark.parametrize(
    ("prior", "cdf"),
    [
        ("Gaussian(0, 2)", stats.halfnorm(scale=2).cdf),
        ("Student(0, 10, 1)", stats.halfcauchy(scale=10).cdf),
        ("Gaussian(-50, 1)", stats.truncnorm(50, np.inf, loc=-50).cdf),
        ("Gaussian(100, 1, bounds = list(1, 2))", stats.truncnorm(-99, -98, loc=100).cdf),
        ("Gamma(2, 3, trunc = list(30, 31))", cut(stats.gamma(2, scale=1 / 3), 30, 31)),
        ("LogNormal(0, 1, bounds = list(1, 1.0001))", cut(stats.lognorm(1), 1, 1.0001)),
        ("ImproperUniform(bounds = list(NULL, 4))", stats.uniform(0, 4).cdf),
    ],
)
def test_a_cut_prior(prior, cdf):
    assert_follows(draws("sigma", f"K = 2, R = 1, observation = Gaussian(0, {prior})")[:, 1], cdf)


def test_an_improper_prior_is_refused_by_name():
    with pytest.raises(HmmcError, match=r"`mu` cannot be drawn.*ImproperUniform"):
        draws("mu", "K = 1, R = 1, observation = Gaussian(ImproperUniform(), 1)")


def test_ordered_identical_priors_are_order_statistics():
    mu = draws("mu", "K = 3, R = 1, observation = Gaussian(Uniform(0, 1, ordered = TRUE), 1)", count=600)
    for k in range(3):
        assert_follows(mu[:, k], stats.beta(k + 1, 3 - k).cdf)


@pytest.mark.parametrize(("first", "count"), [(0.5, 600), (12, 40)])
def test_ordered_different_priors_are_their_product_even_when_order_is_rare(first, count):
    priors = [f"Gaussian(Gaussian({m}, {s}, ordered = TRUE), 1)" for m, s in [(first, 1), (0, 2)]]
    mu = draws("mu", f"K = 2, R = 1, observation = {' + '.join(priors)}", count=count)
    grid = np.linspace(-10, 20, 6000)
    assert_follows(
        mu[:, 0], by_quadrature(lambda x: stats.norm.logpdf(x, first) + stats.norm.logsf(x, 0, 2), grid)
    )
    assert_follows(mu[:, 1] - mu[:, 0], stats.truncnorm(first / 5**0.5, np.inf, -first, 5**0.5).cdf)


def initial(priors, K=2, count=600):
    return draws("initial", f"K = {K}, R = 1, observation = Gaussian(0, 1), initial = {priors}", count=count)


@pytest.mark.parametrize(
    ("a1", "b1", "a2", "b2"),
    [(2, 3, 4, 1), (0.7, 0.7, 0.7, 0.7), (0.3, 0.5, 0.8, 2), (900, 100, 800, 50), (0.05, 1, 3, 1)],
)
def test_two_beta_factors_make_one_beta(a1, b1, a2, b2):
    first = initial(f"Beta({a1}, {b1}) + Beta({a2}, {b2})")[:, 0]
    assert_follows(first, stats.beta(a1 + b2 - 1, b1 + a2 - 1).cdf)


def test_beta_factors_with_b_of_one_make_a_dirichlet():
    shapes = [0.2, 1, 5, 0.6, 30]
    shares = initial(" + ".join(f"Beta({a}, 1)" for a in shapes), K=5, count=400)
    np.testing.assert_allclose(shares.sum(1), 1)
    for j, a in enumerate(shapes):
        assert_follows(shares[:, j], stats.beta(a, sum(shapes) - a).cdf)


def test_factors_of_any_family_with_a_floor():
    factors = [stats.norm(0.6, 0.1), stats.gamma(2, scale=0.25), stats.beta(2, 0.5)]
    shares = initial("Gaussian(0.6, 0.1) + Gamma(2, 4, bounds = list(0.2, NULL)) + Beta(2, 0.5)", K=3)
    grid = np.linspace(0.0005, 0.9995, 1000)
    first, second = grid[:, None], grid[None]
    joint = (
        factors[0].pdf(first) * factors[1].pdf(second) * factors[2].pdf(1 - first - second) * (second > 0.2)
    )
    for j in (0, 1):
        assert_follows(
            shares[:, j], lambda x, j=j: np.interp(x, grid + 0.0005, joint.sum(1 - j).cumsum() / joint.sum())
        )


def test_a_rows_prior_covers_its_allowed_entries():
    allowed = "allowed = rbind(c(1, 1, 0), c(1, 1, 1), c(0, 0, 1))"
    matrix = draws("transition", f"K = 3, R = 1, observation = Gaussian(0, 1), {allowed}")
    assert (matrix[:, 0, 2] == 0).all()
    assert (matrix[:, 2] == [0, 0, 1]).all()
    assert_follows(matrix[:, 0, 0], stats.uniform.cdf)
    assert_follows(matrix[:, 1, 2], stats.beta(1, 2).cdf)


def test_an_angle_is_reported_on_the_circle():
    mu = draws("mu", "K = 1, R = 1, observation = VonMises(VonMises(3, 2), 1)")[:, 0]
    assert_follows(mu, by_quadrature(lambda x: 2 * np.cos(x - 3), np.linspace(-np.pi, np.pi, 2000)))


def test_matrices():
    factor = draws("L", "K = 2, R = 3, observation = MVGaussianCor(c(0, 0, 0), LKJCor(2))")[:, 1]
    assert_follows((factor @ factor.mT)[:, 2, 1], stats.beta(2.5, 2.5, -1, 2).cdf)
    sigma = draws("sigma", "K = 2, R = 2, observation = MVGaussian(c(0, 0), Wishart(5, diag(c(1, 3))))")
    assert_follows(sigma[:, 0, 1, 1], stats.chi2(5, scale=3).cdf)


PANEL = check_text("""
    tau[state] ~ Exponential(1)
    z[id, state] ~ Gaussian(0, tau[state])
    hmm(K = 2, R = 1, observation = Gaussian(z[id, state], 1))
""")


def test_random_effects_follow_their_own_draws_hyperparameters_and_extend_to_new_levels():
    rng = np.random.default_rng(2)
    values = draw_prior(PANEL, Encoding(levels={"id": ("a", "b")}), rng, 1200)
    values = {ident: value.reshape(4, 300, *value.shape[1:]) for ident, value in values.items()}
    extended = extend_levels(PANEL, values, Encoding(levels={"id": ("a", "b", "c")}), rng)
    np.testing.assert_array_equal(extended["z"][:, :, :2], values["z"])
    for level in range(3):
        assert_follows((extended["z"][:, :, level] / values["tau"]).ravel(), stats.norm.cdf)
