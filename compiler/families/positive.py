"""Families of positive reals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sympy import Min, exp, log, oo, pi

from hmmc.compiler.families.expansions import LogBelowTangent, StirlingError
from hmmc.compiler.families.lazy import special
from hmmc.compiler.families.real import gaussian_log_density
from hmmc.compiler.families.record import NON_NEGATIVE, POSITIVE, REAL, Argument, Family, Formulas, Native
from hmmc.compiler.families.tails import LogGammaP, LogGammaQ
from hmmc.compiler.families.weighted import Weighted
from hmmc.compiler.functions import Expm1, LogGamma, LogOneMinusExp, LogPhi, where
from hmmc.compiler.symbols import Expr

_SHAPE = Argument("alpha", POSITIVE)
_BETA = Argument("beta", POSITIVE)


def _positive(draws: Any) -> Any:
    """With a small shape a draw can underflow to zero, which is outside the support."""
    return np.maximum(draws, np.finfo(float).tiny)


def _gamma_kernel(y: Expr, log_y: Expr, shape: Expr, mean: Expr) -> Expr:
    """The log density of log(y), with no logarithm that mixes y and the arguments.

    The usual terms grow with the shape and cancel, so they are used only for a shape known to be small.
    """
    if shape.is_Number and shape < 1000:
        return shape * log_y - shape / mean * y + shape * log(shape / mean) - LogGamma(shape)
    below_peak = LogBelowTangent(y / mean - 1, log_y - log(mean))
    return shape * below_peak + log(shape / (2 * pi)) / 2 - StirlingError(shape)


def _gamma_formulas(shape_and_mean: Callable[[Expr, Expr], tuple[Expr, Expr]]) -> Formulas:
    def tail(function: Any) -> Callable[..., Expr]:
        def log_tail(y: Expr, *args: Expr) -> Expr:
            shape, mean = shape_and_mean(*args)
            return function(shape, y * shape / mean)

        return log_tail

    return Formulas(
        log_density=lambda y, *args: _gamma_kernel(y, log(y), *shape_and_mean(*args)) - log(y),
        log_cdf=tail(LogGammaP),
        log_survival=tail(LogGammaQ),
        mean=lambda *args: shape_and_mean(*args)[1],
        variance=lambda *args: shape_and_mean(*args)[1] ** 2 / shape_and_mean(*args)[0],
    )


def _gamma_estimate(data: Weighted) -> tuple[Any, Any]:
    return (data.positive_mean / data.sd) ** 2, data.positive_mean / data.sd**2


GAMMA = Family(
    name="Gamma",
    aliases=("GammaDensity",),
    description="Gamma, with shape `alpha` and rate `beta`.",
    arguments=(_SHAPE, _BETA),
    support=POSITIVE,
    formulas=_gamma_formulas(lambda alpha, beta: (alpha, alpha / beta)),
    draw=lambda rng, alpha, beta: _positive(rng.gamma(alpha, 1 / beta)),
    quantile=lambda p, alpha, beta: special.gammaincinv(alpha, p) / beta,
    estimate=_gamma_estimate,
    stan=Native.parse("gamma", "alpha beta"),
    numpyro=Native.parse("Gamma", "alpha beta"),
)

GAMMA_LOCATION = Family(
    name="GammaLocation",
    description="Gamma, with mean `mu` and standard deviation `sigma`.",
    arguments=(Argument("mu", POSITIVE, role="location"), Argument("sigma", POSITIVE, role="spread")),
    support=POSITIVE,
    formulas=_gamma_formulas(lambda mu, sigma: (mu**2 / sigma**2, mu)),
    draw=lambda rng, mu, sigma: _positive(rng.gamma((mu / sigma) ** 2, sigma**2 / mu)),
    quantile=lambda p, mu, sigma: special.gammaincinv((mu / sigma) ** 2, p) * sigma**2 / mu,
    estimate=lambda data: (data.positive_mean, data.sd),
)

INVERSE_GAMMA = Family(
    name="InverseGamma",
    description="The reciprocal of a gamma, with shape `alpha` and scale `beta`.",
    arguments=(_SHAPE, _BETA),
    support=POSITIVE,
    formulas=Formulas(
        log_density=lambda y, alpha, beta: _gamma_kernel(1 / y, -log(y), alpha, alpha / beta) - log(y),
        log_cdf=lambda y, alpha, beta: LogGammaQ(alpha, beta / y),
        log_survival=lambda y, alpha, beta: LogGammaP(alpha, beta / y),
        mean=lambda alpha, beta: where(alpha > 1, beta / (alpha - 1), oo),
        variance=lambda alpha, beta: where(alpha > 2, beta**2 / ((alpha - 1) ** 2 * (alpha - 2)), oo),
    ),
    draw=lambda rng, alpha, beta: 1 / _positive(rng.gamma(alpha, 1 / beta)),
    quantile=lambda p, alpha, beta: beta / special.gammainccinv(alpha, p),
    estimate=lambda data: _gamma_estimate(data.map(np.reciprocal)),
    stan=Native.parse("inv_gamma", "alpha beta"),
    numpyro=Native.parse("InverseGamma", "alpha beta"),
)

EXPONENTIAL = Family(
    name="Exponential",
    description="Exponential, with rate `beta`.",
    arguments=(_BETA,),
    support=NON_NEGATIVE,
    formulas=Formulas(
        log_density=lambda y, beta: log(beta) - beta * y,
        log_cdf=lambda y, beta: LogOneMinusExp(-beta * y),
        log_survival=lambda y, beta: -beta * y,
        mean=lambda beta: 1 / beta,
        variance=lambda beta: 1 / beta**2,
    ),
    draw=lambda rng, beta: rng.exponential(1 / beta),
    quantile=lambda p, beta: -np.log1p(-p) / beta,
    estimate=lambda data: (1 / data.positive_mean,),
    stan=Native.parse("exponential", "beta"),
    numpyro=Native.parse("Exponential", "beta"),
)

LOG_NORMAL = Family(
    name="LogNormal",
    description="Its logarithm is normal, with mean `mu` and standard deviation `sigma`.",
    arguments=(Argument("mu", REAL, role="location"), Argument("sigma", POSITIVE, role="spread")),
    support=POSITIVE,
    formulas=Formulas(
        log_density=lambda y, mu, sigma: gaussian_log_density(log(y), mu, sigma) - log(y),
        log_cdf=lambda y, mu, sigma: LogPhi((log(y) - mu) / sigma),
        log_survival=lambda y, mu, sigma: LogPhi((mu - log(y)) / sigma),
        mean=lambda mu, sigma: exp(mu + sigma**2 / 2),
        variance=lambda mu, sigma: Expm1(sigma**2) * exp(2 * mu + sigma**2),
    ),
    draw=lambda rng, mu, sigma: _positive(rng.lognormal(mu, sigma)),
    quantile=lambda p, mu, sigma: np.exp(mu + sigma * special.ndtri(p)),
    estimate=lambda data: (data.map(np.log).mean, data.map(np.log).sd),
    stan=Native.parse("lognormal", "mu sigma"),
    numpyro=Native.parse("LogNormal", "mu sigma"),
)


def _weibull_log_hazard(y: Expr, alpha: Expr, sigma: Expr) -> Expr:
    """The log of the cumulative hazard."""
    return alpha * (log(y) - log(sigma))


def _weibull_log_density(y: Expr, alpha: Expr, sigma: Expr) -> Expr:
    # Capped short of overflow, which would make the gradient NaN even in a state of no weight.
    log_hazard = _weibull_log_hazard(y, alpha, sigma)
    return log(alpha) - log(y) + log_hazard - exp(Min(log_hazard, 600))


def _weibull_estimate(data: Weighted) -> tuple[Any, Any]:
    logs = data.map(np.log)
    alpha = np.pi / np.sqrt(6) / logs.sd
    return alpha, np.exp(logs.mean + np.euler_gamma / alpha)


WEIBULL = Family(
    name="Weibull",
    description="Weibull, with shape `alpha` and scale `sigma`.",
    arguments=(_SHAPE, Argument("sigma", POSITIVE, role="spread")),
    support=POSITIVE,
    formulas=Formulas(
        log_density=_weibull_log_density,
        log_cdf=lambda y, *args: LogOneMinusExp(-exp(_weibull_log_hazard(y, *args))),
        log_survival=lambda y, *args: -exp(_weibull_log_hazard(y, *args)),
        mean=lambda alpha, sigma: sigma * exp(LogGamma(1 + 1 / alpha)),
        variance=lambda alpha, sigma: (
            sigma**2 * (exp(LogGamma(1 + 2 / alpha)) - exp(2 * LogGamma(1 + 1 / alpha)))
        ),
    ),
    draw=lambda rng, alpha, sigma: _positive(sigma * rng.weibull(alpha, np.broadcast(alpha, sigma).shape)),
    quantile=lambda p, alpha, sigma: sigma * (-np.log1p(-p)) ** (1 / alpha),
    estimate=_weibull_estimate,
    stan=Native.parse("weibull", "alpha sigma"),
    numpyro=Native.parse("Weibull", "sigma alpha"),
)
