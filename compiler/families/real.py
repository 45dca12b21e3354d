"""Families on the real line or an interval of it."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import sympy
from sympy import Abs, log, nan, oo, pi

from hmmc.compiler.families.expansions import LogBeta, LogRisingRatio
from hmmc.compiler.families.lazy import special, stats
from hmmc.compiler.families.record import OPEN_UNIT, POSITIVE, REAL, Argument, Family, Formulas, Native
from hmmc.compiler.families.tails import LogBetaInc, LogCauchyCdf, LogLaplaceCdf, LogStudentCdf
from hmmc.compiler.families.weighted import Weighted
from hmmc.compiler.functions import HALF, Log1p, LogPhi, SafeLog, where
from hmmc.compiler.symbols import Expr
from hmmc.grammar.diagnostics import HmmcError

_MU = Argument("mu", REAL, role="location")
_SIGMA = Argument("sigma", POSITIVE, role="spread")


def _symmetric(
    log_density: Callable[..., Expr],
    standard_log_cdf: Callable[..., Expr],
    mean: Callable[..., Expr],
    variance: Callable[..., Expr],
) -> Formulas:
    return Formulas(
        log_density=log_density,
        log_cdf=lambda y, mu, sigma, *shape: standard_log_cdf((y - mu) / sigma, *shape),
        log_survival=lambda y, mu, sigma, *shape: standard_log_cdf((mu - y) / sigma, *shape),
        mean=mean,
        variance=variance,
    )


def gaussian_log_density(y: Expr, mu: Expr, sigma: Expr) -> Expr:
    return -((y - mu) ** 2) / (2 * sigma**2) - log(sigma) - log(2 * pi) / 2


GAUSSIAN = Family(
    name="Gaussian",
    description="Normal, with mean `mu` and standard deviation `sigma`.",
    arguments=(_MU, _SIGMA),
    support=REAL,
    formulas=_symmetric(gaussian_log_density, LogPhi, lambda mu, sigma: mu, lambda mu, sigma: sigma**2),
    draw=lambda rng, mu, sigma: rng.normal(mu, sigma),
    quantile=lambda p, mu, sigma: mu + sigma * special.ndtri(p),
    estimate=lambda data: (data.mean, data.sd),
    location_scale=True,
    stan=Native.parse("normal", "mu sigma"),
    numpyro=Native.parse("Normal", "mu sigma"),
)

CAUCHY = Family(
    name="Cauchy",
    description="Very heavy tails around the median `mu`, with scale `sigma`; it has no mean.",
    arguments=(_MU, _SIGMA),
    support=REAL,
    formulas=_symmetric(
        lambda y, mu, sigma: -Log1p((y - mu) ** 2 / sigma**2) - log(sigma) - log(pi),
        LogCauchyCdf,
        mean=lambda mu, sigma: nan,
        variance=lambda mu, sigma: nan,
    ),
    draw=lambda rng, mu, sigma: mu + sigma * rng.standard_cauchy(np.broadcast(mu, sigma).shape),
    quantile=lambda p, mu, sigma: stats.cauchy.ppf(p, mu, sigma),
    estimate=lambda data: (data.median, data.median_deviation),
    location_scale=True,
    stan=Native.parse("cauchy", "mu sigma"),
    numpyro=Native.parse("Cauchy", "mu sigma"),
)


def _student_log_density(y: Expr, mu: Expr, sigma: Expr, nu: Expr) -> Expr:
    constant = LogRisingRatio(nu / 2, HALF) - log(sigma) - log(2 * pi) / 2
    return constant - (nu + 1) / 2 * Log1p((y - mu) ** 2 / (nu * sigma**2))


STUDENT = Family(
    name="Student",
    description="Student's t, with centre `mu`, scale `sigma` and `nu` degrees of freedom.",
    arguments=(_MU, _SIGMA, Argument("nu", POSITIVE)),
    support=REAL,
    formulas=_symmetric(
        _student_log_density,
        LogStudentCdf,
        mean=lambda mu, sigma, nu: where(nu > 1, mu, nan),
        variance=lambda mu, sigma, nu: where(nu > 2, sigma**2 * nu / (nu - 2), where(nu > 1, oo, nan)),
    ),
    draw=lambda rng, mu, sigma, nu: mu + sigma * rng.standard_t(nu, np.broadcast(mu, sigma, nu).shape),
    quantile=lambda p, mu, sigma, nu: stats.t.ppf(p, nu, mu, sigma),
    estimate=lambda data: (data.median, data.median_deviation / 0.727, 5.0),  # t's upper quartile at 5
    location_scale=True,
    stan=Native.parse("student_t", "nu mu sigma"),
    numpyro=Native.parse("StudentT", "nu mu sigma"),
)

LAPLACE = Family(
    name="Laplace",
    description="Double exponential, with centre `mu` and scale `sigma`.",
    arguments=(_MU, _SIGMA),
    support=REAL,
    formulas=_symmetric(
        lambda y, mu, sigma: -Abs(y - mu) / sigma - log(2 * sigma),
        LogLaplaceCdf,
        mean=lambda mu, sigma: mu,
        variance=lambda mu, sigma: 2 * sigma**2,
    ),
    draw=lambda rng, mu, sigma: rng.laplace(mu, sigma),
    quantile=lambda p, mu, sigma: stats.laplace.ppf(p, mu, sigma),
    estimate=lambda data: (data.median, data.sd / np.sqrt(2)),
    location_scale=True,
    stan=Native.parse("double_exponential", "mu sigma"),
    numpyro=Native.parse("Laplace", "mu sigma"),
)


def _beta_estimate(data: Weighted) -> tuple[Any, Any]:
    total = max(data.mean * (1 - data.mean) / data.sd**2 - 1, 0.1)
    return total * data.mean, total * (1 - data.mean)


BETA = Family(
    name="Beta",
    description="Between 0 and 1, with mean `alpha / (alpha + beta)`.",
    arguments=(Argument("alpha", POSITIVE), Argument("beta", POSITIVE)),
    support=OPEN_UNIT,
    formulas=Formulas(
        log_density=lambda y, a, b: (a - 1) * log(y) + (b - 1) * Log1p(-y) - LogBeta(a, b),
        log_cdf=lambda y, a, b: LogBetaInc(a, b, y, 1 - y),
        log_survival=lambda y, a, b: LogBetaInc(b, a, 1 - y, y),
        mean=lambda a, b: a / (a + b),
        variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    ),
    draw=lambda rng, a, b: np.clip(rng.beta(a, b), np.finfo(float).tiny, np.nextafter(1, 0)),
    quantile=lambda p, a, b: special.betaincinv(a, b, p),
    estimate=_beta_estimate,
    stan=Native.parse("beta", "alpha beta"),
    numpyro=Native.parse("Beta", "alpha beta"),
)


def _uniform_log_density(y: Expr, lower: Expr, upper: Expr) -> Expr:
    width = where(upper > lower, upper - lower, 1)
    return where((y >= lower) & (y <= upper), 0, -oo) - log(width)


def _uniform_estimate(data: Weighted) -> tuple[Any, Any]:
    held = data.y[data.weights > 0]
    return held.min() - data.sd / 10, held.max() + data.sd / 10


UNIFORM = Family(
    name="Uniform",
    description="Flat from `lower` to `upper`.",
    arguments=(Argument("lower", REAL), Argument("upper", REAL)),
    support=REAL,
    ends=lambda lower, upper: (lower, upper),
    formulas=Formulas(
        log_density=_uniform_log_density,
        log_cdf=lambda y, lower, upper: SafeLog((y - lower) / (upper - lower)),
        log_survival=lambda y, lower, upper: SafeLog((upper - y) / (upper - lower)),
        mean=lambda lower, upper: (lower + upper) / 2,
        variance=lambda lower, upper: (upper - lower) ** 2 / 12,
    ),
    draw=lambda rng, lower, upper: rng.uniform(lower, upper),
    quantile=lambda p, lower, upper: lower + p * (upper - lower),
    estimate=_uniform_estimate,
    stan=Native.parse("uniform", "lower upper"),
    numpyro=Native.parse("Uniform", "lower upper"),
)


def _refuse_draw(*_: Any) -> NoReturn:
    raise HmmcError("ImproperUniform() cannot be drawn from. Give a proper density, or both bounds.")


IMPROPER_UNIFORM = Family(
    name="ImproperUniform",
    description="Flat over its whole range; it is proper only between two bounds.",
    arguments=(),
    support=REAL,
    formulas=Formulas(
        log_density=lambda y: sympy.S.Zero,
        log_cdf=lambda y: nan,
        log_survival=lambda y: nan,
        mean=lambda: nan,
        variance=lambda: nan,
        log_between=lambda lower, upper: log(where(upper - lower < 1e300, upper - lower, 1)),
    ),
    draw=_refuse_draw,
    proper=False,
)
