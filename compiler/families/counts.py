"""Families of counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from hmmc.compiler.families.expansions import LogChoose, LogRisingRatio
from hmmc.compiler.families.lazy import stats
from hmmc.compiler.families.record import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Argument,
    Domain,
    Family,
    Formulas,
)
from hmmc.compiler.families.tails import LogBetaInc, LogGammaP, LogGammaQ
from hmmc.compiler.families.weighted import Weighted, inside_unit
from hmmc.compiler.functions import (
    InvLogit,
    Log1p,
    LogGamma,
    LogOneMinusExp,
    Phi,
    SafeLog,
    SafeLog1m,
    times_log,
)
from hmmc.compiler.symbols import Expr, columns_in

_THETA = Argument("theta", PROBABILITY, role="location")
_LARGEST_RATE = 1e18  # NumPy's Poisson sampler refuses rates near the largest 64-bit integer


def _trials(successes: Expr, failures: Expr, theta: Expr) -> Expr:
    return times_log(successes, SafeLog(theta)) + times_log(failures, SafeLog1m(theta))


def _draw_poisson(rng: np.random.Generator, rate: Any) -> Any:
    return np.where(rate < _LARGEST_RATE, rng.poisson(np.minimum(rate, _LARGEST_RATE)), rate)


def _bernoulli_log_density(y: Expr, theta: Expr) -> Expr:
    if isinstance(theta, InvLogit | Phi) and columns_in(theta):
        # These links are symmetric, so a regression needs one of them per row and not two.
        return SafeLog(theta.func((2 * y - 1) * theta.args[0]))
    return _trials(y, 1 - y, theta)


BERNOULLI = Family(
    name="Bernoulli",
    description="1 with probability `theta`, otherwise 0.",
    arguments=(_THETA,),
    support=Domain("integer", 0, 0, 1, includes_lower=True, includes_upper=True),
    formulas=Formulas(
        log_density=_bernoulli_log_density,
        log_cdf=lambda y, theta: SafeLog1m(theta),
        log_survival=lambda y, theta: SafeLog(theta),
        mean=lambda theta: theta,
        variance=lambda theta: theta * (1 - theta),
    ),
    draw=lambda rng, theta: rng.binomial(1, theta),
    quantile=lambda p, theta: np.where(p > 1 - theta, 1.0, 0.0),
    estimate=lambda data: (inside_unit(data.mean),),
)


def _binomial_estimate(data: Weighted) -> tuple[Any, Any]:
    trials = max(data.y.max(), 1) if data.size is None else data.size
    return inside_unit(data.mean / (data.average(np.broadcast_to(trials, data.y.shape)) or 1)), trials


BINOMIAL = Family(
    name="Binomial",
    description="Successes in `N` trials, each with probability `theta`.",
    arguments=(_THETA, Argument("N", COUNT, role="size")),
    support=COUNT,
    ends=lambda theta, n: (0, n),
    formulas=Formulas(
        log_density=lambda y, theta, n: LogChoose(n, y) + _trials(y, n - y, theta),
        log_cdf=lambda y, theta, n: LogBetaInc(sympy.Max(n - y, 1), y + 1, 1 - theta, theta),
        log_survival=lambda y, theta, n: LogBetaInc(y + 1, sympy.Max(n - y, 1), theta, 1 - theta),
        mean=lambda theta, n: n * theta,
        variance=lambda theta, n: n * theta * (1 - theta),
    ),
    draw=lambda rng, theta, n: rng.binomial(np.asarray(n, dtype=np.int64), theta),
    quantile=lambda p, theta, n: np.maximum(stats.binom.ppf(p, n, theta), 0),
    estimate=_binomial_estimate,
)

POISSON = Family(
    name="Poisson",
    description="A count with mean and variance `lambda`.",
    arguments=(Argument("lambda", NON_NEGATIVE, role="location"),),
    support=COUNT,
    formulas=Formulas(
        log_density=lambda y, rate: times_log(y, SafeLog(rate)) - rate - LogGamma(y + 1),
        log_cdf=lambda y, rate: LogGammaQ(y + 1, rate),
        log_survival=lambda y, rate: LogGammaP(y + 1, rate),
        mean=lambda rate: rate,
        variance=lambda rate: rate,
    ),
    draw=_draw_poisson,
    quantile=lambda p, rate: np.maximum(stats.poisson.ppf(p, rate), 0),
    estimate=lambda data: (data.positive_mean,),
)

GEOMETRIC = Family(
    name="Geometric",
    description="Failures before the first success, which has probability `theta`.",
    arguments=(Argument("theta", Domain(lower=0, upper=1, includes_upper=True)),),
    support=COUNT,
    formulas=Formulas(
        log_density=lambda y, theta: _trials(sympy.S.One, y, theta),
        log_cdf=lambda y, theta: LogOneMinusExp(times_log(y + 1, SafeLog1m(theta))),
        log_survival=lambda y, theta: times_log(y + 1, SafeLog1m(theta)),
        mean=lambda theta: (1 - theta) / theta,
        variance=lambda theta: (1 - theta) / theta**2,
    ),
    draw=lambda rng, theta: rng.geometric(theta) - 1,
    quantile=lambda p, theta: np.maximum(stats.nbinom.ppf(p, 1, theta), 0),
    estimate=lambda data: (1 / (1 + data.positive_mean),),
)


def _negative_binomial(
    name: str,
    description: str,
    arguments: tuple[Argument, Argument],
    mean_and_shape: Callable[[Any, Any], tuple[Any, Any]],
    from_mean_and_shape: Callable[[Any, Any], tuple[Any, Any]],
) -> Family:
    def given(function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that ends in (mu, phi), as one that ends in the family's own two arguments."""
        return lambda *args: function(*args[:-2], *mean_and_shape(*args[-2:]))

    def log_density(y: Expr, mu: Expr, phi: Expr) -> Expr:
        """Each term tends to the Poisson's, or to zero, as phi grows."""
        poisson_part = times_log(y, SafeLog(mu)) - LogGamma(y + 1)
        return poisson_part + LogRisingRatio(phi, y) - y * Log1p(mu / phi) - phi * Log1p(mu / phi)

    def estimate(data: Weighted) -> tuple[Any, Any]:
        mu = data.positive_mean
        return from_mean_and_shape(mu, mu**2 / max(data.sd**2 - mu, mu / 10))

    return Family(
        name=name,
        description=description,
        arguments=arguments,
        support=COUNT,
        formulas=Formulas(
            log_density=given(log_density),
            log_cdf=given(lambda y, mu, phi: LogBetaInc(phi, y + 1, phi / (mu + phi), mu / (mu + phi))),
            log_survival=given(lambda y, mu, phi: LogBetaInc(y + 1, phi, mu / (mu + phi), phi / (mu + phi))),
            mean=given(lambda mu, phi: mu),
            variance=given(lambda mu, phi: mu + mu**2 / phi),
        ),
        draw=given(lambda rng, mu, phi: _draw_poisson(rng, rng.gamma(phi, mu / phi))),
        quantile=given(lambda p, mu, phi: np.maximum(stats.nbinom.ppf(p, phi, phi / (mu + phi)), 0)),
        estimate=estimate,
    )


NEGATIVE_BINOMIAL = _negative_binomial(
    "NegativeBinomial",
    "An overdispersed count with shape `alpha` and mean `alpha / beta`.",
    (Argument("alpha", POSITIVE), Argument("beta", POSITIVE)),
    mean_and_shape=lambda alpha, beta: (alpha / beta, alpha),
    from_mean_and_shape=lambda mu, phi: (phi, phi / mu),
)

NEGATIVE_BINOMIAL_LOCATION = _negative_binomial(
    "NegativeBinomialLocation",
    "An overdispersed count with mean `mu` and variance `mu + mu^2 / phi`.",
    (Argument("mu", NON_NEGATIVE, role="location"), Argument("phi", POSITIVE, role="concentration")),
    mean_and_shape=lambda mu, phi: (mu, phi),
    from_mean_and_shape=lambda mu, phi: (mu, phi),
)
