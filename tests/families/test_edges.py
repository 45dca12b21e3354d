"""Values and JAX gradients at extreme arguments, against 60-digit arithmetic."""

from functools import cache

import jax
import jax.numpy as jnp
import jax.scipy.special
import mpmath as mp
import numpy as np
import pytest
import scipy
import sympy
from densities import at, density
from numpy.testing import assert_allclose

from hmmc.backends.numpyro import library
from hmmc.compiler import formula, functions
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.numeric import ARRAY_NAMES, SPECIAL_NAMES, Library, program
from hmmc.compiler.split import split
from hmmc.compiler.symbols import Column, Ref

JAX = Library(jnp, jax.scipy.special)
Y = Column("y", "y")


@pytest.fixture(autouse=True)
def precise():
    with mp.workdps(60), jax.enable_x64():
        yield


def value_and_gradient(function, name, y, args, free=None, **options):
    """Through the split form, as printers use it. Only the first `free` arguments are differentiated."""
    refs = [Ref(f"p{i}") for i in range(len(args))]
    options = {key: refs.pop() if value == "last" else value for key, value in options.items()}
    parts = split(function(density(name, *refs, **options), Y))
    free = len(args) if free is None else free

    def run(point):
        known = {Ref(f"p{i}"): jnp.asarray(v, float) for i, v in enumerate([*point, *args[free:]])}
        known[Y] = jnp.asarray(y, float)
        known |= {s: program(e, JAX)(known.get) for s, e in (parts.parameters | parts.data).items()}
        return program(parts.mixed + parts.data_only, JAX)(known.get)

    return jax.value_and_grad(run)(np.array(args[:free], dtype=float))


def negative_binomial(y, mu, phi):
    return mp.log(mp.binomial(y + phi - 1, y)) + y * mp.log(mu / (mu + phi)) + phi * mp.log(phi / (mu + phi))


def gamma(y, alpha, beta):
    return alpha * mp.log(beta * y) - beta * y - mp.loggamma(alpha) - mp.log(y)


def student(y, mu, sigma, nu):
    constant = mp.loggamma((nu + 1) / 2) - mp.loggamma(nu / 2) - mp.log(nu * mp.pi * sigma**2) / 2
    return constant - (nu + 1) / 2 * mp.log(1 + ((y - mu) / sigma) ** 2 / nu)


def von_mises(y, mu, kappa):
    return kappa * mp.cos(y - mu) - mp.log(2 * mp.pi * mp.besseli(0, kappa))


def wrapped_cauchy(y, mu, rho):
    return mp.log((1 - rho**2) / (2 * mp.pi * (1 + rho**2 - 2 * rho * mp.cos(y - mu))))


def gaussian(y, mu, sigma):
    return mp.log(mp.npdf(y, mu, sigma))


def poisson(y, rate):
    return y * mp.log(rate) - rate - mp.loggamma(y + 1)


def cut(log_density, *points):
    """Renormalised by quadrature over the intervals between `points`."""

    def renormalised(y, *args):
        here = log_density(y, *args)
        return -mp.log(
            mp.quad(lambda t: mp.exp(log_density(t, *args) - here), points, method="gauss-legendre")
        )

    return renormalised


def gaussian_between(lower, upper):
    def log_density(y, mu, sigma):
        ends = sorted(abs((end - mu) / sigma) for end in (lower, upper))
        return gaussian(y, mu, sigma) - mp.log(mp.ncdf(-ends[0]) - mp.ncdf(-ends[1]))

    return log_density


def student_above_zero(y, mu, sigma, nu):
    mass = 0.5 + mp.quad(lambda t: mp.exp(student(t, 0, 1, nu)), [0, mu / sigma], method="gauss-legendre")
    return student(y, mu, sigma, nu) - mp.log(mass)


EDGES = [
    *[("NegativeBinomialLocation", negative_binomial, 7, [4.5, phi], {}) for phi in (1e-8, 29.9, 2e8, 1e17)],
    ("NegativeBinomial", lambda y, a, b: negative_binomial(y, a / b, a), 7, [9e11, 2e11], {}),
    *[("Student", student, 2.5, [0.3, 1.2, nu], {}) for nu in (1e-3, 60, 1e9, 1e18)],
    ("Student", student, 1e100, [0.3, 1.2, 3], {}),
    ("Gamma", gamma, 2.0000003, [2**41, 2**40], {}),
    ("Gamma", gamma, 2.03, [2e4, 1e4], {}),
    ("Gamma", gamma, 1e-200, [1e-3, 2], {}),
    ("GammaLocation", lambda y, m, s: gamma(y, m**2 / s**2, m / s**2), 5e6 + 1.5, [5e6, 1], {}),
    ("InverseGamma", lambda y, a, b: gamma(1 / y, a, b) - 2 * mp.log(y), 0.50001, [2e10, 1e10], {}),
    ("Gaussian", gaussian, 5e6 + 0.25, [5e6, 0.01], {}),
    *[("VonMises", von_mises, 1 + kappa**-0.5, [1, kappa], {}) for kappa in (1e-3, 499, 501, 1e6, 1e12)],
    ("WrappedCauchy", wrapped_cauchy, 1 + 1e-6, [1, 1 - 2**-20], {}),
    ("Gaussian", gaussian_between(40, mp.inf), 40.01, [0, 1], {"lower": 40}),
    ("Gaussian", gaussian_between(40, 41), 40.01, [0, 1], {"lower": 40, "upper": 41}),
    ("Gaussian", gaussian_between(-9, -8), -8.5, [0, 1], {"lower": -9, "upper": -8}),
    (
        "Gamma",
        lambda y, a, b: gamma(y, a, b) - mp.log(mp.gammainc(a, 900 * b, regularized=True)),
        901,
        [2.5, 1],
        {"lower": 900},
    ),
    ("Poisson", lambda y, r: poisson(y, r) - mp.log(-mp.expm1(-r)), 2, [1e-12], {"lower": 1}),
    ("Poisson", lambda y, r: poisson(y, r) - mp.log(mp.gammainc(500, 0, r, True)), 501, [3], {"lower": 500}),
    ("VonMises", cut(von_mises, 2, 2.01, 2.05, 2.2, 3), 2.001, [0.1, 2000], {"lower": 2, "upper": 3}),
    ("VonMises", cut(von_mises, 0, 1.5, 3), 2, [0, 3], {"lower": 0, "upper": 3}),
    ("WrappedCauchy", cut(wrapped_cauchy, 2, 3), 2.5, [0.1, 0.999], {"lower": 2, "upper": 3}),
]


@pytest.mark.parametrize(("name", "exact", "y", "args", "options"), EDGES)
def test_value_and_gradient(name, exact, y, args, options):
    value, gradient = value_and_gradient(formula.log_density, name, y, args, **options)
    y, point = mp.mpf(y), [mp.mpf(arg) for arg in args]
    assert value == pytest.approx(float(exact(y, *point)), rel=1e-9)
    for i, arg in enumerate(point):
        step = (abs(arg) or 1) * mp.mpf(10) ** -25
        ahead, behind = (exact(y, *point[:i], arg + h, *point[i + 1 :]) for h in (step, -step))
        # A sampler moves a positive argument on the log scale.
        scale = float(abs(arg) or 1)
        assert gradient[i] * scale == pytest.approx(
            float((ahead - behind) / (2 * step)) * scale, rel=1e-7, abs=1e-9
        )


@pytest.mark.parametrize("mu", [0, 1e-7, 0.4])
def test_a_cut_student_has_a_gradient_with_its_centre_on_the_cut(mu):
    value, gradient = value_and_gradient(formula.log_density, "Student", 1.5, [mu, 2, 4], free=2, lower=0)
    assert value == pytest.approx(float(student_above_zero(1.5, mp.mpf(mu), mp.mpf(2), mp.mpf(4))), rel=1e-10)
    slope = mp.diff(lambda m: student_above_zero(1.5, m, mp.mpf(2), mp.mpf(4)), mu, h=1e-15)
    assert gradient[0] == pytest.approx(float(slope), rel=1e-7)


@pytest.mark.parametrize(
    ("name", "y", "args", "expected", "options"),
    [
        ("Bernoulli", 0, [0], 0, {}),
        ("Bernoulli", 1, [0], -np.inf, {}),
        ("Bernoulli", 1, [1], 0, {}),
        ("Bernoulli", 0, [1], -np.inf, {}),
        ("Binomial", 5, [1, 5], 0, {}),
        ("Binomial", 0, [0.5, 0], 0, {}),
        ("Binomial", 6, [1, 5], -np.inf, {}),
        ("Poisson", 0, [0], 0, {}),
        ("Poisson", 1, [0], -np.inf, {}),
        ("Geometric", 0, [1], 0, {}),
        ("NegativeBinomialLocation", 0, [0, 2], 0, {}),
        ("Exponential", 0, [2], np.log(2), {}),
        ("Uniform", 3, [0, 2], -np.inf, {}),
        ("Uniform", 1, [2, 0], -np.inf, {}),
        ("Gaussian", 0, [0, 1], np.log(2 / np.pi) / 2, {"lower": 0}),
        ("Cauchy", 0, [0, 1], np.log(2 / np.pi), {"lower": 0}),
        ("Laplace", 1, [0, 1], -1, {"lower": 0}),
        ("Gaussian", -1, [0, 1], -np.inf, {"lower": 0}),
        ("VonMises", 1, [0, 0], -np.log(2), {"lower": 0, "upper": 2}),
        ("WrappedCauchy", 1, [0, 0], -np.log(np.pi), {"lower": 0}),
        ("VonMises", 1, [0, 0], -np.log(2 * np.pi), {}),
        ("Poisson", 0, [800, 0], -800, {"zero": "last"}),
        ("Poisson", 3, [2, 1], -np.inf, {"zero": "last"}),
        ("Gamma", 0, [0.5, 1, 0.25], np.log(0.25), {"zero": "last"}),
        ("LogNormal", 0, [0, 1, 0], -np.inf, {"zero": "last"}),
    ],
)
def test_zeros_stay_exact_and_gradients_finite(name, y, args, expected, options):
    value, gradient = value_and_gradient(formula.log_density, name, y, args, **options)
    assert_allclose(value, expected, atol=1e-13)
    assert np.isfinite(gradient).all()
    fixed = density(name, *args[:-1], zero=args[-1]) if "zero" in options else density(name, *args, **options)
    assert_allclose(at(formula.log_density, fixed, y), expected, atol=1e-13)


def beta_ratio(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def summed(log_pmf, counts, *args):
    return mp.fsum(mp.exp(log_pmf(count, *map(mp.mpf, args))) for count in counts)


@pytest.mark.parametrize(
    ("function", "name", "y", "args", "exact"),
    [
        (formula.log_cdf, "Gaussian", -30.1, [0, 1], lambda: mp.ncdf(-30.1)),
        (formula.log_survival, "LogNormal", 1e30, [0, 1], lambda: mp.ncdf(-mp.log(1e30))),
        (formula.log_cdf, "Cauchy", -1e20, [0, 1], lambda: mp.atan(1e-20) / mp.pi),
        (
            formula.log_cdf,
            "Student",
            -1e40,
            [0, 1, 9],
            lambda: beta_ratio(4.5, 0.5, 9 / (9 + mp.mpf(1e80))) / 2,
        ),
        (formula.log_cdf, "Student", -50, [0, 1, 1e4], lambda: beta_ratio(5e3, 0.5, mp.mpf(0.8)) / 2),
        (formula.log_cdf, "Student", -3, [0, 1, 1e16], lambda: mp.ncdf(-3)),
        (formula.log_survival, "Poisson", 5000, [20], lambda: mp.gammainc(5001, 0, 20, True)),
        (formula.log_survival, "Poisson", 12_250, [1e4], lambda: summed(poisson, range(12_251, 12_500), 1e4)),
        (formula.log_cdf, "Poisson", 7900, [1e4], lambda: summed(poisson, range(7700, 7901), 1e4)),
        (formula.log_cdf, "Beta", 0.1, [400, 30], lambda: beta_ratio(400, 30, 0.1)),
        (formula.log_survival, "Binomial", 2700, [0.4, 5000], lambda: beta_ratio(2701, 2300, 0.4)),
        (
            formula.log_survival,
            "NegativeBinomialLocation",
            9000,
            [10, 2],
            lambda: beta_ratio(9001, 2, mp.mpf(10) / 12),
        ),
    ],
)
def test_far_tails(function, name, y, args, exact):
    assert at(function, density(name, *args), y)[0] == pytest.approx(float(mp.log(exact())), rel=1e-10)


@cache
def negative_binomial_in_jax(function):
    symbols = Y, Ref("mu"), Ref("phi")
    run = program(function(density("NegativeBinomialLocation", *symbols[1:]), Y), library.JAX)
    return jax.jit(lambda *values: run(dict(zip(symbols, jnp.array(values, float), strict=True)).get))


@pytest.mark.parametrize("phi", [1e6, 2e8, 1e13, 1e17])
@pytest.mark.parametrize(("y", "mu"), [(3, 5), (400, 5), (1, 30), (28, 30), (3, 50), (3, 500), (392, 500)])
def test_both_tails_of_a_negative_binomial_that_is_nearly_poisson(y, mu, phi):
    law = density("NegativeBinomialLocation", mu, phi)
    below = summed(negative_binomial, range(y + 1), mu, phi)
    above = 1 - below if below < 0.9 else summed(negative_binomial, range(y + 1, y + 30), mu, phi)
    for function, exact in ((formula.log_cdf, below), (formula.log_survival, above)):
        assert at(function, law, y)[0] == pytest.approx(float(mp.log(exact)), rel=1e-10)
        assert negative_binomial_in_jax(function)(y, mu, phi) == pytest.approx(float(mp.log(exact)), rel=1e-9)


@pytest.mark.parametrize("kappa", [0.0, 0.5, 17, 19, 40, 700, 1e6])
def test_the_von_mises_distribution_function(kappa):
    y = 0.3 + np.array([-3, -0.2, 0, 1, 2.5]) / np.sqrt(max(kappa, 1))
    log_scale = float(mp.log(2 * mp.pi * mp.besseli(0, kappa)) - kappa)
    start = max(-np.pi, 0.3 - 15 / np.sqrt(max(kappa, 1)))

    def height(t):
        return np.exp(-2 * kappa * np.sin((t - 0.3) / 2) ** 2 - log_scale)

    expected = [scipy.integrate.quad(height, start, end, epsabs=0, epsrel=1e-12)[0] for end in y]
    assert_allclose(at(formula.cdf, density("VonMises", 0.3, kappa), y), expected, rtol=1e-10)


def test_links_keep_their_tails():
    x = Column("x", "x")
    for link, exact in [(functions.InvLogit, -900), (functions.Phi, float(mp.log(mp.ncdf(-900))))]:
        for law in (density("Bernoulli", link(x)), density("Binomial", link(x), 1)):
            expr = formula.log_density(law, Y)
            assert program(expr)({x: np.float64(900), Y: np.float64(0)}.get) == pytest.approx(
                exact, rel=1e-12
            )


def test_a_multivariate_student_tends_to_the_gaussian():
    y, mu, sigma = np.array([[1.0, -2.0]]), np.zeros(2), np.array([[2.0, 0.5], [0.5, 1.0]])
    found = FAMILIES["MVStudent"].joint.log_density(np, scipy.special, y, mu, sigma, np.array(1e15))
    assert_allclose(found, scipy.stats.multivariate_normal(mu, sigma).logpdf(y), rtol=1e-13)


def test_every_primitive_has_a_numerical_meaning():
    assert set(functions.PRIMITIVES) <= set(ARRAY_NAMES) | set(SPECIAL_NAMES)


@pytest.mark.parametrize(
    "name", ["Student", "Gamma", "VonMises", "NegativeBinomialLocation", "Beta", "Poisson"]
)
def test_symbolic_derivatives_match_jax(name):
    args = [0.8, 1.7, 3.1][: len(FAMILIES[name].arguments)]
    refs = [Ref(f"p{i}") for i in range(len(args))]
    y = 2 if FAMILIES[name].support.space == "integer" else 0.6
    expr, known = (
        formula.log_density(density(name, *refs), Y),
        dict(zip([*refs, Y], np.array([*args, y]), strict=True)),
    )
    value, gradient = value_and_gradient(formula.log_density, name, y, args)
    assert program(expr)(known.get) == pytest.approx(value)
    assert_allclose([program(sympy.diff(expr, ref))(known.get) for ref in refs], gradient, rtol=1e-10)
