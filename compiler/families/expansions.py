"""Special functions, by series where their plain forms would overflow or cancel."""

import sympy
from sympy import Rational, log, oo, pi

from hmmc.compiler.functions import HALF, BesselI0e, Composite, Log1p, LogGamma, polynomial, where
from hmmc.compiler.symbols import Expr


class StirlingSeries(Composite):
    """lgamma(x) less Stirling's approximation, for x of 8 or more."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        terms = [sympy.bernoulli(n) / (n * (n - 1)) for n in range(2, 16, 2)]
        return polynomial(x**-2, terms) / x


class StirlingError(Composite):
    """lgamma(x) less Stirling's approximation; differences of this lose no digits at large x."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        small, large = where(x < 8, x, 8), where(x < 8, 8, x)
        plain = LogGamma(small) - (small - HALF) * log(small) + small - log(2 * pi) / 2
        return where(x < 8, plain, StirlingSeries(large))


class LogRisingRatio(Composite):
    """lgamma(x + n) - lgamma(x) - n log(x), which vanishes as x grows."""

    @classmethod
    def eval(cls, x: Expr, n: Expr) -> Expr:
        return sympy.S.Zero if n.is_zero else None

    @staticmethod
    def formula(x: Expr, n: Expr) -> Expr:
        # Eight steps up, Stirling's series holds for every x: no branch, and no slow lgamma per row.
        steps, far = sympy.Mul(*(1 + n / (x + j) for j in range(8))), x + 8
        series = StirlingSeries(far + n) - StirlingSeries(far)
        return (far + n - HALF) * Log1p(n / far) + n * (Log1p(8 / x) - 1) + series - log(steps)


class LogBeta(Composite):
    """The log of the beta function, accurate when either shape is huge."""

    @staticmethod
    def formula(a: Expr, b: Expr) -> Expr:
        errors = StirlingError(a) + StirlingError(b) - StirlingError(a + b)
        return errors + log(2 * pi * (1 / a + 1 / b)) / 2 - a * Log1p(b / a) - b * Log1p(a / b)


class LogChoose(Composite):
    """The log of the binomial coefficient, or -inf where k exceeds n."""

    @staticmethod
    def formula(n: Expr, k: Expr) -> Expr:
        return where(k > n, -oo, -log(n + 1) - LogBeta(k + 1, sympy.Abs(n - k) + 1))


class LogBelowTangent(Composite):
    """log(1 + d) - d, given log(1 + d); a series takes over where the two would cancel."""

    @staticmethod
    def formula(d: Expr, log_ratio: Expr) -> Expr:
        near = sympy.Abs(d) < Rational(1, 100)
        small = where(near, d, 0)
        series = small**2 * polynomial(small, [Rational((-1) ** (n + 1), n) for n in range(2, 9)])
        return where(near, series, log_ratio - d)


class LogBesselI0e(Composite):
    """log(I0(x)) - x, for any x from 0 up."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        small, large = where(x < 500, x, 500), where(x < 500, 500, x)
        terms = [Rational(*ratio) for ratio in ((1, 8), (1, 16), (25, 384), (13, 128), (1073, 5120))]
        series = polynomial(1 / large, terms) / large - log(2 * pi * large) / 2
        return where(x < 500, log(BesselI0e(small)), series)
