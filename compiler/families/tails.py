"""Log distribution functions that stay finite and accurate where the probability itself underflows."""

import numpy as np
import sympy
from sympy import Abs, Float, atan, cos, exp, log, oo, pi, sin, sqrt

from hmmc.compiler.families.expansions import LogBesselI0e, LogBeta, LogRisingRatio
from hmmc.compiler.functions import (
    HALF,
    BetaInc,
    Composite,
    GammaP,
    GammaQ,
    Log1p,
    LogGamma,
    LogOneMinusExp,
    LogPhi,
    SafeLog,
    WrapAngle,
    where,
)
from hmmc.compiler.symbols import Expr

# Below this probability, over 21 standard deviations out, each level of the continued fractions gains
# more than two digits, so a fixed depth reaches float64's precision.
_FAR = Float(1e-100)
_DEPTH = 7
# One less a probability keeps ten digits down to here. A deeper fraction has as many from here on.
_THIN = Float(1e-6)
_BETA_DEPTH = 10
# Boost, which SciPy and Stan call, sums binomial terms for two whole shapes, and loses digits if one is huge.
_NOT_WHOLE = Float(1 + 1e-14)
_ARC_NODES = 24


class LogBetween(Composite):
    """The log probability of an interval, by subtracting on the side that does not cancel."""

    @staticmethod
    def formula(cdf_lower: Expr, cdf_upper: Expr, survival_lower: Expr, survival_upper: Expr) -> Expr:
        left = cdf_lower < survival_upper
        larger, smaller = where(left, cdf_upper, survival_lower), where(left, cdf_lower, survival_upper)
        return larger + LogOneMinusExp(smaller - where(larger < -1e300, 0, larger))


class LogGammaPFar(Composite):
    """The log of the lower incomplete gamma ratio for x far below a, by a continued fraction."""

    @staticmethod
    def formula(a: Expr, x: Expr) -> Expr:
        fraction = a + _DEPTH - x
        for n in range(_DEPTH, 0, -1):
            fraction = a + n - 1 - x + n * x / fraction
        return a * log(x) - x - LogGamma(a) - log(fraction)


class LogGammaQFar(Composite):
    """The log of the upper incomplete gamma ratio for x far above a, by a continued fraction."""

    @staticmethod
    def formula(a: Expr, x: Expr) -> Expr:
        fraction = x + 2 * _DEPTH + 1 - a
        for n in range(_DEPTH, 0, -1):
            fraction = x + 2 * n - 1 - a + n * (a - n) / fraction
        return a * log(x) - x - LogGamma(a) - log(fraction)


class LogGammaP(Composite):
    """The log of the regularised lower incomplete gamma function."""

    @staticmethod
    def formula(a: Expr, x: Expr) -> Expr:
        p = GammaP(a, NonZero(x))
        far = LogGammaPFar(a, where(p < _FAR, NonZero(x), a / 2))
        return where(x > 0, where(p < _FAR, far, log(where(p < _FAR, 1, p))), -oo)


class LogGammaQ(Composite):
    """The log of the regularised upper incomplete gamma function."""

    @staticmethod
    def formula(a: Expr, x: Expr) -> Expr:
        q = GammaQ(a, NonZero(x))
        far = LogGammaQFar(a, where(q < _FAR, NonZero(x), 2 * a + 100))
        return where(x > 0, where(q < _FAR, far, log(where(q < _FAR, 1, q))), 0)


class NonZero(Composite):
    """x, or a harmless stand-in where x is not positive."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return where(x > 0, x, HALF)


class LogBetaIncFar(Composite):
    """The log of the incomplete beta ratio for x far below the mean, by a continued fraction."""

    @staticmethod
    def formula(a: Expr, b: Expr, x: Expr, rest: Expr) -> Expr:
        # DiDonato and Morris's form, whose terms do not cancel when x is close to 1.
        gap = a * rest - b * x + 1

        def denominator(n: int) -> Expr:
            return n + n * (b - n) * x / (a + 2 * n - 1) + (a + n) * (gap + n * (1 + rest)) / (a + 2 * n + 1)

        fraction = denominator(_BETA_DEPTH)
        for n in range(_BETA_DEPTH, 0, -1):
            numerator = (a + n - 1) * (a + b + n - 1) * n * (b - n) * x**2 / (a + 2 * n - 1) ** 2
            fraction = (denominator(n - 1) if n > 1 else a * gap / (a + 1)) + numerator / fraction
        return -a * Log1p(rest / x) - b * Log1p(x / rest) - LogBeta(a, b) - log(fraction)


class LogBetaIncInside(Composite):
    """The log of the regularised incomplete beta function, for x and rest = 1 - x both positive."""

    @staticmethod
    def formula(a: Expr, b: Expr, x: Expr, rest: Expr) -> Expr:
        # Close to 1, x has lost digits that `rest` still has, and the logarithm's slope magnifies the loss.
        direct, from_rest = BetaInc(a, b * _NOT_WHOLE, x), 1 - BetaInc(b * _NOT_WHOLE, a, rest)
        gap = a * rest - b * x + 1
        slope = sympy.Max(gap, 1) / rest
        far = (direct < _FAR) | ((from_rest < _THIN) & (slope * _THIN > 1) & (gap > 10))
        value = where(far, 1, where((rest < x) & (direct * slope > 1), from_rest, direct))
        x, rest = where(far, x, a / (a + b + 1) / 100), where(far, rest, 1)
        return where(far, LogBetaIncFar(a, b, x, rest), log(value))


class LogBetaInc(Composite):
    """The log of the regularised incomplete beta function, given both x and rest = 1 - x."""

    @staticmethod
    def formula(a: Expr, b: Expr, x: Expr, rest: Expr) -> Expr:
        inside = (x > 0) & (rest > 0)
        value = LogBetaIncInside(a, b, where(inside, x, HALF), where(inside, rest, HALF))
        return where(inside, value, where(x > 0, 0, -oo))


class LogStudentCdf(Composite):
    """The log distribution function of Student's t."""

    @classmethod
    def eval(cls, t: Expr, nu: Expr) -> Expr:
        return -log(2) if t.is_zero else None

    @staticmethod
    def formula(t: Expr, nu: Expr) -> Expr:
        # The beta function's slope is infinite at t = 0, and at large nu Hill's normal form is better.
        central = t**2 * (1 + 1 / nu) < 1e-10
        line = HALF + where(central, t, 0) * exp(LogRisingRatio(nu / 2, HALF)) / sqrt(2 * pi)
        square, few = where(central, 1, t**2), where(nu < 1e6, nu, 1)
        many = where(nu < 1e6, 1, nu)
        by_beta = LogBetaInc(few / 2, HALF, few / (few + square), square / (few + square)) - log(2)
        tail = where(nu < 1e6, by_beta, LogPhi(-sqrt((many - HALF) * Log1p(square / many))))
        return where(central, log(line), where(t < 0, tail, Log1p(-exp(tail))))


class LogCauchyCdf(Composite):
    """The log distribution function of the standard Cauchy."""

    @classmethod
    def eval(cls, z: Expr) -> Expr:
        return -log(2) if z.is_zero else None

    @staticmethod
    def formula(z: Expr) -> Expr:
        return log(where(z < -1, atan(1 / where(z < -1, -z, 1)), pi / 2 + atan(z)) / pi)


class LogLaplaceCdf(Composite):
    """The log distribution function of the standard Laplace."""

    @staticmethod
    def formula(z: Expr) -> Expr:
        return where(z < 0, z - log(2), Log1p(-exp(-where(z < 0, 0, z)) / 2))


class VonMisesTail(Composite):
    """The integral of exp(kappa (cos(t) - 1) - shift) from `start` to pi, by Gauss-Legendre."""

    @staticmethod
    def formula(start: Expr, kappa: Expr, shift: Expr) -> Expr:
        # The nodes stop where the integrand has fallen by a factor of exp(36).
        short = kappa * cos(start / 2) ** 2 > 18
        reach = where(short, sin(start / 2) ** 2 + 18 / where(short, kappa, 1), HALF)
        width = where(short, 2 * atan(sqrt(reach / (1 - reach))), pi) - start
        nodes, weights = np.polynomial.legendre.leggauss(_ARC_NODES)
        points = [start + width * Float((node + 1) / 2) for node in nodes]
        heights = [exp(-2 * kappa * sin(point / 2) ** 2 - shift) for point in points]
        return width * sympy.Add(*(Float(w / 2) * h for w, h in zip(weights, heights, strict=True)))


class VonMisesSignedTail(Composite):
    """That integral for any `start` from 0 to 2 pi."""

    @staticmethod
    def formula(start: Expr, kappa: Expr, shift: Expr) -> Expr:
        return where(start < pi, 1, -1) * VonMisesTail(where(start < pi, start, 2 * pi - start), kappa, shift)


class LogVonMisesArc(Composite):
    """The log probability of an arc that begins at `start`, measured from the mean direction."""

    @staticmethod
    def formula(start: Expr, width: Expr, kappa: Expr) -> Expr:
        first = WrapAngle(start - pi) + pi
        holds_mean = first + width > 2 * pi
        last = first + width - where(holds_mean, 2 * pi, 0)
        shift = where(holds_mean, 0, -2 * kappa * sympy.Min(sin(first / 2) ** 2, sin(last / 2) ** 2))
        log_whole = log(2 * pi) + LogBesselI0e(kappa)
        tails = VonMisesSignedTail(first, kappa, shift) - VonMisesSignedTail(last, kappa, shift)
        return SafeLog(tails + where(holds_mean, exp(log_whole), 0)) + shift - log_whole


class LogWrappedCauchyArc(Composite):
    """The log probability of an arc that begins at `start`, measured from the mean direction."""

    @staticmethod
    def formula(start: Expr, width: Expr, rho: Expr) -> Expr:
        # The arc's image under the Moebius map that makes the density uniform has half-angle atan2(y, x).
        y = (1 - rho**2) * Abs(sin(width / 2))
        x = (1 - rho) ** 2 * cos(width / 2) + 4 * rho * sin(start / 2) * sin((start + width) / 2)
        steep = y > Abs(x)
        shallow = atan(y / where(steep, 1, x)) + where(x < 0, pi, 0)
        return SafeLog(where(steep, pi / 2 - atan(x / where(steep, y, 1)), shallow) / pi)
