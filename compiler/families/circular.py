"""Families of angles, in radians. Their distribution functions run from -pi to pi."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sympy import cos, log, pi, sin

from hmmc.compiler.families.expansions import LogBesselI0e
from hmmc.compiler.families.lazy import stats
from hmmc.compiler.families.record import ANGLE, NON_NEGATIVE, Argument, Domain, Family, Formulas, Native
from hmmc.compiler.families.tails import LogVonMisesArc, LogWrappedCauchyArc
from hmmc.compiler.families.weighted import Weighted
from hmmc.compiler.functions import BesselI0e, BesselI1e, Log1p, WrapAngle
from hmmc.compiler.symbols import Expr

_MU = Argument("mu", ANGLE, role="location")


def wrap(angle: Any) -> Any:
    """The same direction in (-pi, pi]."""
    return np.pi - np.mod(np.pi - angle, 2 * np.pi)


def _squared_chord(y: Expr, mu: Expr) -> Expr:
    """2 - 2 cos(y - mu), with no trigonometry that mixes the two and no cancellation when they are close."""
    return (cos(y) - cos(mu)) ** 2 + (sin(y) - sin(mu)) ** 2


def _formulas(log_density: Callable[..., Expr], log_arc: Any, resultant: Callable[[Expr], Expr]) -> Formulas:
    def log_between(lower: Expr, upper: Expr, mu: Expr, concentration: Expr) -> Expr:
        return log_arc(lower - mu, upper - lower, concentration)

    return Formulas(
        log_density=log_density,
        log_cdf=lambda y, *args: log_between(-pi, y, *args),
        log_survival=lambda y, *args: log_between(y, pi, *args),
        mean=lambda mu, concentration: WrapAngle(mu),
        variance=lambda mu, concentration: 1 - resultant(concentration),
        log_between=log_between,
    )


def _von_mises_quantile(p: Any, mu: Any, kappa: Any) -> Any:
    kappa = np.maximum(kappa, 1e-300)
    return wrap(mu + stats.vonmises.ppf(np.mod(p + stats.vonmises.cdf(-np.pi - mu, kappa), 1), kappa))


def _von_mises_estimate(data: Weighted) -> tuple[Any, Any]:
    mu, length = data.direction
    return mu, length * (2 - length**2) / (1 - length**2)


VON_MISES = Family(
    name="VonMises",
    description="An angle around the direction `mu`, with concentration `kappa`.",
    arguments=(_MU, Argument("kappa", NON_NEGATIVE, role="concentration")),
    support=ANGLE,
    formulas=_formulas(
        lambda y, mu, kappa: -kappa * _squared_chord(y, mu) / 2 - LogBesselI0e(kappa) - log(2 * pi),
        LogVonMisesArc,
        resultant=lambda kappa: BesselI1e(kappa) / BesselI0e(kappa),
    ),
    draw=lambda rng, mu, kappa: wrap(mu + rng.vonmises(0, kappa, np.broadcast(mu, kappa).shape)),
    quantile=_von_mises_quantile,
    estimate=_von_mises_estimate,
    stan=Native.parse("von_mises", "mu kappa"),
    numpyro=Native.parse("VonMises", "mu kappa"),
)


def _wrapped_cauchy_log_density(y: Expr, mu: Expr, rho: Expr) -> Expr:
    return Log1p(rho) + Log1p(-rho) - log(2 * pi) - log((1 - rho) ** 2 + rho * _squared_chord(y, mu))


def _wrapped_cauchy_quantile(p: Any, mu: Any, rho: Any) -> Any:
    scale = (1 - rho) / (1 + rho)
    start = np.arctan(np.tan((-np.pi - mu) / 2) / scale)
    return wrap(mu + 2 * np.arctan(scale * np.tan(start + np.pi * p)))


WRAPPED_CAUCHY = Family(
    name="WrappedCauchy",
    description="An angle with heavy tails around the direction `mu`, with mean resultant length `rho`.",
    arguments=(_MU, Argument("rho", Domain(lower=0, upper=1, includes_lower=True), role="concentration")),
    support=ANGLE,
    formulas=_formulas(_wrapped_cauchy_log_density, LogWrappedCauchyArc, resultant=lambda rho: rho),
    draw=lambda rng, mu, rho: _wrapped_cauchy_quantile(rng.random(np.broadcast(mu, rho).shape), mu, rho),
    quantile=_wrapped_cauchy_quantile,
    estimate=lambda data: data.direction,
)
