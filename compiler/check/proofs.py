"""What sympy can prove about expressions for every value of the parameters.

Interval arithmetic settles most cases, but not those where a parameter appears twice, as in
`1 - p * q - p * (1 - q)`. For those, each bounded quantity is written as a ratio of positive unknowns,
after which the factored expression shows its sign.
"""

import math

import sympy

from hmmc.compiler.check.draft import Draft
from hmmc.compiler.families.record import NON_NEGATIVE, REAL, Domain
from hmmc.compiler.functions import InvLogit, LogSumExp, Phi
from hmmc.compiler.ir import Parameter
from hmmc.compiler.symbols import Expr, Ref, refs_in

# Polynomial algebra takes exponential time, so it is tried on small expressions only.
_MAX_UNKNOWNS = 8
_MAX_DEGREE = 12
_MAX_WHOLE = 10**60  # of a coefficient's numerator and denominator
_MAX_EXPANDED_TERMS = 3_000


def stays_in(draft: Draft, expr: Expr, domain: Domain) -> bool:
    if draft.bounds.stays_in(expr, domain):
        return True
    if domain.space == "integer" or expr.is_number or not draft.bounds.stays_in(expr, REAL):
        return False
    above = math.isinf(domain.lower) or is_non_negative(draft, expr - int(domain.lower))
    return above and (math.isinf(domain.upper) or is_non_negative(draft, int(domain.upper) - expr))


def is_non_negative(draft: Draft, expr: Expr) -> bool:
    if draft.bounds.stays_in(expr, NON_NEGATIVE):
        return True
    if any(1 - expr in entries for entries in draft.simplexes):
        return True
    expr = _as_ratio(draft, expr)
    unknowns = _unknowns(expr)
    if len(unknowns) > _MAX_UNKNOWNS:
        return False
    expr = _substituted(expr, {unknown: _over_positives(draft, unknown) for unknown in unknowns})
    return _is_small(expr) and bool(draft.bounds.stays_in(sympy.factor(expr), NON_NEGATIVE))


def total(draft: Draft, entries: tuple[Expr, ...]) -> Expr:
    """The sum of the entries, in its simplest form."""
    rest = [entry for entry in entries if entry != 0]
    if frozenset(rest) in draft.simplexes and len(rest) == len(rest[0].atoms(LogSumExp).pop().args):
        return sympy.S.One
    result = sympy.Add(*rest)
    if result.is_number:
        return result
    result = _as_ratio(draft, result)
    plain = _substituted(result, {unknown: sympy.Dummy() for unknown in _unknowns(result)})
    if _is_small(plain) and (simple := sympy.cancel(plain)).is_number:
        return simple
    if len(result.atoms(sympy.Piecewise)) in range(1, _MAX_UNKNOWNS):
        # Branch by branch, for the first condition.
        test = min((p.args[0].cond for p in result.atoms(sympy.Piecewise)), key=str)
        sums = {total(draft, (result.xreplace({test: truth}),)) for truth in (sympy.true, sympy.false)}
        if len(sums) == 1:
            return sums.pop()
    return sympy.Add(*rest)


def _as_ratio(draft: Draft, expr: Expr) -> Expr:
    """The same value in exact numbers, with the ties between its functions and entries written out."""
    expr = expr.xreplace({x: sympy.Rational(repr(float(x))) for x in expr.atoms(sympy.Float)})
    expr = expr.replace(InvLogit, lambda x: sympy.exp(x) / (1 + sympy.exp(x)))
    expr = expr.replace(Phi, lambda x: 1 - Phi(-x) if x.could_extract_minus_sign() else Phi(x))
    expr = expr.replace(LogSumExp, lambda *xs: sympy.log(sympy.Add(*map(sympy.exp, xs))))
    expr = expr.replace(sympy.exp, lambda x: sympy.Mul(*map(sympy.exp, sympy.Add.make_args(x))))
    shares = {}
    for ref in refs_in(expr):
        array = draft.arrays[ref.ident]
        if isinstance(array, Parameter) and array.space == "simplex":
            whole = Ref(ref.ident, *ref.index[:-1])
            weights = [sympy.Symbol(f"{whole} {label}", positive=True) for label in array.event[0].labels]
            shares[ref] = weights[int(ref.index[-1])] / sympy.Add(*weights)
    return expr.xreplace(shares)


def _is_rational_step(expr: Expr) -> bool:
    return bool(expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer))


def _unknowns(expr: Expr) -> set[Expr]:
    """The quantities in which an expression is a ratio of polynomials."""
    if _is_rational_step(expr):
        return set().union(*map(_unknowns, expr.args))
    if isinstance(expr, sympy.exp) and expr.exp.could_extract_minus_sign():
        return {sympy.exp(-expr.exp)}
    return set() if expr.is_Rational else {expr}


def _substituted(expr: Expr, values: dict[Expr, Expr]) -> Expr:
    inverses = {1 / unknown: 1 / value for unknown, value in values.items() if isinstance(unknown, sympy.exp)}
    return expr.xreplace(values | inverses)


def _over_positives(draft: Draft, unknown: Expr) -> Expr:
    lower, upper = map(float, draft.bounds(unknown))
    t = sympy.Dummy(positive=True)
    if math.isfinite(lower) and math.isfinite(upper):
        return (sympy.Rational(repr(lower)) + sympy.Rational(repr(upper)) * t) / (1 + t)
    if math.isfinite(lower) or math.isfinite(upper):
        return sympy.Rational(repr(lower)) + t if math.isfinite(lower) else sympy.Rational(repr(upper)) - t
    return sympy.Dummy(real=True)


def _is_small(expr: Expr) -> bool:
    if any(max(abs(number.p), number.q) > _MAX_WHOLE for number in expr.atoms(sympy.Rational)):
        return False
    if any(power.exp.is_Integer and abs(power.exp) > _MAX_DEGREE for power in expr.atoms(sympy.Pow)):
        return False
    return all(_expanded_terms(part) <= _MAX_EXPANDED_TERMS for part in expr.as_numer_denom())


def _expanded_terms(expr: Expr) -> int:
    if not _is_rational_step(expr):
        return 1
    if expr.is_Pow:
        power = abs(int(expr.exp))
        return min(math.comb(_expanded_terms(expr.base) + power - 1, power), _MAX_EXPANDED_TERMS + 1)
    return int((sum if expr.is_Add else math.prod)(map(_expanded_terms, expr.args)))
