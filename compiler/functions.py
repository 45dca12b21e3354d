"""The functions that formulas may call, beyond sympy's own.

A formula holds numbers (infinities and NaN too), `+ * **`, `exp log sin cos atan Abs Max Min`,
`Piecewise` on relations joined by `And` and `Or`, and two kinds of `Function`. A printer maps each of
`PRIMITIVES` to its own library. A `Composite` has a body in the same language, which a printer emits
as a helper or inlines. Those that only families need are in `families/expansions.py` and `tails.py`.

JAX differentiates the branch of a `Piecewise` that is not taken, and zero times infinity is NaN. So
wherever a branch could overflow or leave its domain, its input is first replaced by a harmless one.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import mpmath
import sympy
from sympy import Rational, exp, log, oo, pi
from sympy.core.function import ArgumentIndexError

from hmmc.compiler.symbols import Expr

HALF = Rational(1, 2)


class Piecewise(sympy.Piecewise):
    """sympy's own moves a power inside the branches, where it would meet the value that was replaced.

    It keeps the name, since sympy's printers dispatch on it.
    """

    def _eval_power(self, exponent: Expr) -> None:
        return None


def where(condition: Any, then: Expr, otherwise: Expr) -> Expr:
    """A two-way `Piecewise`, free of the `ITE` that sympy makes of a `Piecewise` inside a condition."""
    pair = sympy.functions.elementary.piecewise.ExprCondPair(then, condition)
    condition = pair.cond.replace(sympy.ITE, lambda a, b, c: (a & b) | (~a & c))
    return Piecewise((then, condition), (otherwise, True))


def polynomial(x: Expr, coefficients: Sequence[Expr]) -> Expr:
    """Horner's form, from the constant term up."""
    first, *rest = coefficients
    return first + x * polynomial(x, rest) if rest else sympy.sympify(first)


class Function(sympy.Function):
    is_real = True

    @classmethod
    def snake_name(cls) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()


class Primitive(Function):
    """A function that Stan, SciPy and JAX all have."""

    exact: ClassVar[Callable[..., Any] | None] = None  # in mpmath, for arguments that are constants

    def _eval_evalf(self, precision: int) -> Expr:
        exact, args = type(self).exact, [arg.evalf(30) for arg in self.args]
        if exact is None or not all(arg.is_Float or arg.is_zero for arg in args):
            return None
        with mpmath.workprec(precision + 20):
            return sympy.Expr._from_mpmath(exact(*map(mpmath.mpf, args)), precision)


class Log1p(Primitive):
    exact = mpmath.log1p

    @classmethod
    def eval(cls, x: Expr) -> Expr:
        return sympy.S.Zero if x.is_zero else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])


class Expm1(Primitive):
    exact = mpmath.expm1

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[0])


class InvLogit(Primitive):
    exact = mpmath.sigmoid

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * InvLogit(-self.args[0])


class Phi(Primitive):
    """The standard normal distribution function."""

    exact = mpmath.ncdf

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(-(self.args[0] ** 2) / 2) / sympy.sqrt(2 * pi)


class LogSumExp(Primitive):
    """Of two or more terms."""

    exact = staticmethod(lambda *xs: mpmath.log(mpmath.fsum(map(mpmath.exp, xs))))

    @classmethod
    def eval(cls, *terms: Expr) -> Expr:
        kept = [term for term in terms if term != -oo]
        if len(kept) < 2:
            return kept[0] if kept else -oo
        return cls(*kept) if len(kept) < len(terms) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(self.args[argindex - 1] - self)


class LogGamma(Primitive):
    exact = mpmath.loggamma

    @classmethod
    def eval(cls, x: Expr) -> Expr:
        return sympy.S.Zero if x in (1, 2) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Digamma(self.args[0])


class Digamma(Primitive):
    """Found only in symbolic derivatives."""

    exact = mpmath.digamma


class BesselI0e(Primitive):
    """exp(-x) I0(x). Densities call it only below 500, where the unscaled function is finite too."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return BesselI1e(self.args[0]) - self


class BesselI1e(Primitive):
    """exp(-x) I1(x). Found only in symbolic derivatives and in moments."""


class GammaP(Primitive):
    """The regularised lower incomplete gamma function of (a, x). It has no symbolic derivative in a."""

    def fdiff(self, argindex: int = 1) -> Expr:
        if argindex != 2:
            raise ArgumentIndexError(self, argindex)
        a, x = self.args
        return exp((a - 1) * log(x) - x - LogGamma(a))


class GammaQ(Primitive):
    """1 - GammaP(a, x)."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return -GammaP(*self.args).fdiff(argindex)


class BetaInc(Primitive):
    """The regularised incomplete beta function of (a, b, x). It has no symbolic derivative in a or b."""

    def fdiff(self, argindex: int = 1) -> Expr:
        if argindex != 3:
            raise ArgumentIndexError(self, argindex)
        a, b, x = self.args
        return exp((a - 1) * log(x) + (b - 1) * Log1p(-x) + LogGamma(a + b) - LogGamma(a) - LogGamma(b))


PRIMITIVES: tuple[type[Primitive], ...] = tuple(Primitive.__subclasses__())


class Composite(Function):
    """A function defined by a formula. The first line of its docstring can serve as a comment."""

    formula: ClassVar[Callable[..., Expr]]

    @classmethod
    def parameters(cls) -> tuple[sympy.Symbol, ...]:
        return tuple(sympy.Symbol(name, real=True) for name in inspect.signature(cls.formula).parameters)

    @classmethod
    @cache
    def body(cls) -> Expr:
        """In terms of `parameters`. It repeats subexpressions, so pass it through `sympy.cse`."""
        return cls.formula(*cls.parameters())

    def fdiff(self, argindex: int = 1) -> Expr:
        slope = self.body().diff(self.parameters()[argindex - 1])
        return slope.xreplace(dict(zip(self.parameters(), self.args, strict=True)))

    def _eval_evalf(self, precision: int) -> None:
        return None


def composites_in(*exprs: Expr) -> list[type[Composite]]:
    """The composites that the expressions need, each after those that it calls."""
    found: list[type[Composite]] = []
    for composite in sorted({call.func for e in exprs for call in e.atoms(Composite)}, key=str):
        found += [*composites_in(composite.body()), composite]
    return list(dict.fromkeys(found))


class SafeLog(Composite):
    """log(p), with a finite gradient at p = 0."""

    @classmethod
    def eval(cls, p: Expr) -> Expr:
        if p.is_Number:
            return log(p) if p > 0 else -oo
        if isinstance(p, exp):
            return p.args[0]
        if isinstance(p, InvLogit):
            return -LogSumExp(0, -p.args[0])
        return LogPhi(p.args[0]) if isinstance(p, Phi) else None

    @staticmethod
    def formula(p: Expr) -> Expr:
        return where(p <= 0, -oo, log(where(p <= 0, 1, p)))


class SafeLog1m(Composite):
    """log(1 - p), with a finite gradient at p = 1."""

    @classmethod
    def eval(cls, p: Expr) -> Expr:
        if p.is_Number:
            return Log1p(-p) if p < 1 else -oo
        return SafeLog(p.func(-p.args[0])) if isinstance(p, InvLogit | Phi) else None

    @staticmethod
    def formula(p: Expr) -> Expr:
        return where(p >= 1, -oo, Log1p(-where(p >= 1, 0, p)))


class TimesLog(Composite):
    """count * log_p, which is 0 for a count of 0 even where log_p is -inf."""

    @classmethod
    def eval(cls, count: Expr, log_p: Expr) -> Expr:
        if count.is_Number:
            return count * log_p if count > 0 else sympy.S.Zero
        return sympy.S.Zero if log_p.is_zero else None

    @staticmethod
    def formula(count: Expr, log_p: Expr) -> Expr:
        return count * where(count > 0, log_p, 0)


def times_log(count: Expr, log_p: Expr) -> Expr:
    """`TimesLog`, or a plain product if the logarithm, from `SafeLog` or `SafeLog1m`, is surely finite."""
    return TimesLog(count, log_p) if log_p.has(SafeLog, SafeLog1m, -oo) else count * log_p


class LogOneMinusExp(Composite):
    """log(1 - exp(x)), with a finite gradient at x = 0."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return where(x < -1, Log1p(-exp(where(x < -1, x, -1))), SafeLog(-Expm1(where(x > 0, 0, x))))


class LogPhi(Composite):
    """The log of the standard normal distribution function, however far into the tail."""

    @classmethod
    def eval(cls, z: Expr) -> Expr:
        return -log(2) if z.is_zero else None

    @staticmethod
    def formula(z: Expr) -> Expr:
        near, far = where(z < -30, 0, z), where(z < -30, -z, 30)
        series = polynomial(far**-2, [1, -1, 3, -15, 105, -945, 10395])
        return where(z < -30, log(series / far) - far**2 / 2 - log(2 * pi) / 2, log(Phi(near)))


class WrapAngle(Composite):
    """The same direction, between -pi and pi."""

    @classmethod
    def eval(cls, angle: Expr) -> Expr:
        return angle if not angle.free_symbols and abs(angle) <= pi else None

    @staticmethod
    def formula(angle: Expr) -> Expr:
        turned = 2 * sympy.atan(sympy.sin(angle / 2) / sympy.cos(angle / 2))
        return where(sympy.Abs(angle) <= pi, angle, turned)
