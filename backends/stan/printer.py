"""sympy expressions as Stan's.

Every variable that an expression reads is real, so the only integers are literals, and a quotient of two
of those is a `Rational`, which is printed as a real. Powers are function calls, free of precedence.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from typing import Any, Self

import sympy
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.printer import Printer

from hmmc.backends.stan.names import Names, legal
from hmmc.compiler import functions
from hmmc.compiler.symbols import Arg, Column, Expr, Index, Ref

_LARGEST_INT = 2**31 - 1

_CALLS = {
    sympy.exp: "exp({})",
    sympy.log: "log({})",
    sympy.sin: "sin({})",
    sympy.cos: "cos({})",
    sympy.atan: "atan({})",
    sympy.Abs: "abs({})",
    functions.Log1p: "log1p({})",
    functions.Expm1: "expm1({})",
    functions.InvLogit: "inv_logit({})",
    functions.Phi: "Phi({})",
    functions.LogGamma: "lgamma({})",
    functions.BesselI0e: "bessel_i0e({})",
    functions.GammaP: "gamma_p({}, {})",
    functions.GammaQ: "gamma_q({}, {})",
    functions.BetaInc: "inc_beta({}, {}, {})",
}


@dataclass(frozen=True)
class Scope:
    """What the leaves of an expression are called at one place in the program."""

    arrays: Mapping[str, str] = field(default_factory=dict)  # by ident
    columns: Mapping[Any, str] = field(default_factory=dict)  # by `Column`
    # Arrays of reals, which must be converted where a vector or a matrix is wanted.
    plain: frozenset[str] = frozenset()
    running: Mapping[Index, str] = field(default_factory=dict)  # a factor that is absent reads the row
    symbols: Mapping[Any, str] = field(default_factory=dict)  # the rest; by default a symbol's own name
    row: str = "t"

    def at(self, running: Index, position: str) -> Self:
        return replace(self, running={**self.running, running: position})

    def at_row(self, row: str) -> Self:
        return replace(self, row=row)

    def knowing(self, symbols: Mapping[Any, str]) -> Self:
        return replace(self, symbols={**self.symbols, **symbols})

    def scalar(self, expr: Expr) -> str:
        return _StanPrinter(self).doprint(sympy.sympify(expr))

    def row_vector(self, arg: Arg) -> str:
        if isinstance(arg, tuple):
            return f"[{', '.join(map(self.scalar, arg))}]"
        return f"{self.vector(arg)}'"

    def vector(self, arg: Arg) -> str:
        if isinstance(arg, tuple):
            return f"{self.row_vector(arg)}'"
        return f"to_vector({self.leaf(arg)})" if arg.ident in self.plain else self.leaf(arg)

    def matrix(self, arg: Arg) -> str:
        if isinstance(arg, tuple):
            return f"[{', '.join(map(self.row_vector, arg))}]"
        return f"to_matrix({self.leaf(arg)})" if arg.ident in self.plain else self.leaf(arg)

    def of_rank(self, rank: int, arg: Arg) -> str:
        return (self.scalar, self.vector, self.matrix)[rank](arg)

    def leaf(self, symbol: Expr) -> str:
        if symbol in self.symbols:
            return self.symbols[symbol]
        if isinstance(symbol, Ref):
            return self.entry(symbol.ident, [self.position(index) for index in symbol.index])
        return f"{self.columns[symbol]}[{self.row}]" if isinstance(symbol, Column) else symbol.name

    def entry(self, ident: str, positions: Sequence[str]) -> str:
        return indexed(self.arrays[ident], positions)

    def position(self, index: Index) -> str:
        if isinstance(index, int):
            return str(index + 1)
        return self.running[index] if index in self.running else self.leaf(index)


def indexed(name: str, positions: Sequence[str]) -> str:
    return f"{name}[{', '.join(positions)}]" if positions else name


def int_array(positions: Iterable[int]) -> str:
    """Positions that count from 0, as an array of Stan's."""
    return "{" + ", ".join(str(position + 1) for position in positions) + "}"


def function_name(composite: type[functions.Composite]) -> str:
    return legal(composite.snake_name())


def branches(choice: Expr) -> tuple[Expr, Expr, Expr]:
    """A `Piecewise` as a condition and two values.

    Stan evaluates only the branch that it takes, so neither needs to test the condition again.
    """
    (then, condition), *others = choice.args
    otherwise = sympy.Piecewise(*others)
    return condition, then.xreplace({condition: sympy.true}), otherwise.xreplace({condition: sympy.false})


def shared_parts(
    exprs: Sequence[Expr], scope: Scope, names: Names, *, in_branches: bool = True
) -> tuple[list[str], list[Expr]]:
    """Declarations of the parts that repeat, and the expressions in terms of those.

    A part is evaluated even if its branch is not taken, so `in_branches` says whether that is harmless.
    """
    if not in_branches and any(expr.has(sympy.Piecewise) for expr in exprs):
        return [], list(exprs)
    symbols = (sympy.Symbol(names.claim(f"part_{n}"), real=True) for n in count(1))
    parts, results = sympy.cse(list(exprs), symbols, order="none")
    kinds = ["real" if isinstance(part, sympy.Expr) else "int" for _, part in parts]
    return [f"{kind} {s} = {scope.scalar(p)};" for kind, (s, p) in zip(kinds, parts, strict=True)], results


class _StanPrinter(Printer):
    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope

    def emptyPrinter(self, expr: Expr) -> str:
        raise NotImplementedError(f"Stan has no form for {type(expr).__name__}")

    def _print(self, expr: Expr, **options: Any) -> str:
        # sympy dispatches on the names of classes, some of which ours share.
        if expr.is_Symbol:
            return self._scope.leaf(expr)
        if expr.func in _CALLS:
            return _CALLS[expr.func].format(*map(self._print, expr.args))
        if isinstance(expr, functions.Composite):
            return f"{function_name(expr.func)}({', '.join(map(self._print, expr.args))})"
        return super()._print(expr, **options)

    def _operand(self, expr: Expr, level: int) -> str:
        """In brackets, unless it binds tighter than `level`."""
        text = self._print(expr)
        is_quotient = (expr.is_Pow and expr.exp.could_extract_minus_sign()) or (
            expr.is_Rational and "/" in text
        )
        binding = PRECEDENCE["Mul"] if is_quotient else precedence(expr)
        if expr.is_Rational and expr > 0 and not is_quotient:
            binding = PRECEDENCE["Atom"]
        return text if binding > level and not expr.is_Piecewise else f"({text})"

    def _print_Rational(self, number: Expr) -> str:
        if number.q == 1 and abs(number.p) <= _LARGEST_INT:
            return str(number.p)
        return f"{number.p}.0 / {number.q}" if _is_fraction(number) else self._print_Float(number)

    def _print_Float(self, number: Expr) -> str:
        value = float(number)
        if abs(value) == float("inf"):
            return self._print(sympy.oo * sympy.sign(number))
        return repr(value).removesuffix(".0") if abs(value) <= _LARGEST_INT else repr(value)

    def _print_Infinity(self, _: Expr) -> str:
        return "positive_infinity()"

    def _print_NegativeInfinity(self, _: Expr) -> str:
        return "negative_infinity()"

    def _print_NaN(self, _: Expr) -> str:
        return "not_a_number()"

    _print_ComplexInfinity = _print_NaN

    def _print_Pi(self, _: Expr) -> str:
        return "pi()"

    def _print_Exp1(self, _: Expr) -> str:
        return "e()"

    def _print_Add(self, expr: Expr) -> str:
        first, *rest = sorted(expr.as_ordered_terms(), key=_is_negated)
        text = self._term(first)
        for term in rest:
            text += f" - {self._term(_negated(term))}" if _is_negated(term) else f" + {self._term(term)}"
        return text

    def _term(self, term: Expr) -> str:
        return f"({self._print(term)})" if term.is_Piecewise or term.is_Add else self._print(term)

    def _print_Mul(self, expr: Expr) -> str:
        coefficient, factors = expr.as_coeff_mul(rational=False)
        above, below = [], []
        size = abs(coefficient)
        if size.is_Rational and _is_fraction(size):
            size, below = sympy.Integer(size.p), [str(size.q)]
        for factor in sorted(factors, key=lambda f: (bool(f.free_symbols), sympy.default_sort_key(f))):
            if factor.is_Pow and factor.exp.could_extract_minus_sign():
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self._operand(factor, PRECEDENCE["Mul"]))
        if not (size - 1).is_zero or not above:
            above.insert(0, self._print(size))
        text = ("-" if coefficient.is_extended_negative else "") + " * ".join(above)
        if not below:
            return text
        return f"{text} / {below[0]}" if len(below) == 1 else f"{text} / ({' * '.join(below)})"

    def _print_Pow(self, expr: Expr) -> str:
        if expr.exp.could_extract_minus_sign():
            return f"1 / {self._power(expr.base, -expr.exp)}"
        return self._power(expr.base, expr.exp)

    def _power(self, base: Expr, exponent: Expr) -> str:
        if exponent == 1:
            return self._operand(base, PRECEDENCE["Mul"])
        if name := {2: "square", functions.HALF: "sqrt"}.get(exponent):
            return f"{name}({self._print(base)})"
        return f"pow({self._print(base)}, {self._print(exponent)})"

    def _print_LogSumExp(self, expr: Expr) -> str:
        terms = list(map(self._print, expr.args))
        if expr.args[0] == 0 and len(terms) == 2:
            return f"log1p_exp({terms[1]})"
        return f"log_sum_exp({', '.join(terms)})" if len(terms) == 2 else f"log_sum_exp([{', '.join(terms)}])"

    def _print_Max(self, expr: Expr) -> str:
        return reduce("fmax({}, {})".format, map(self._print, expr.args))

    def _print_Min(self, expr: Expr) -> str:
        return reduce("fmin({}, {})".format, map(self._print, expr.args))

    def _print_Piecewise(self, expr: Expr) -> str:
        """A branch that is a whole number gets a point, so that the result is never an integer."""
        (value, condition), *others = expr.args
        if condition == sympy.true:
            return self._print(value)
        text = self._term(value) if value.is_Piecewise else self._print(value)
        otherwise = self._print(sympy.Piecewise(*others, evaluate=False)) if others else "not_a_number()"
        return f"{self._print(condition)} ? {text}{'.0' * text.lstrip('-').isdecimal()} : {otherwise}"

    def _print_Relational(self, expr: Expr) -> str:
        sides = (self._operand(side, PRECEDENCE["Relational"]) for side in expr.args)
        return f" {expr.rel_op} ".join(sides)

    def _print_And(self, expr: Expr) -> str:
        return " && ".join(self._operand(arg, PRECEDENCE["And"]) for arg in expr.args)

    def _print_Or(self, expr: Expr) -> str:
        return " || ".join(self._operand(arg, PRECEDENCE["And"]) for arg in expr.args)

    def _print_Not(self, expr: Expr) -> str:
        return f"!({self._print(expr.args[0])})"

    def _print_ITE(self, expr: Expr) -> str:
        return self._print(expr.to_nnf(simplify=False))

    def _print_BooleanAtom(self, expr: Expr) -> str:
        return str(int(bool(expr)))


def _is_fraction(number: Expr) -> bool:
    """Whether a rational is better shown as a quotient than as a decimal."""
    return 10**12 % number.q != 0 and max(abs(number.p), number.q) <= 10**6


def _is_negated(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_extended_negative)


def _negated(term: Expr) -> Expr:
    """-term, without sympy multiplying the sign through a sum."""
    coefficient, rest = term.as_coeff_Mul()
    if coefficient == -1 or rest == 1:
        return rest if coefficient == -1 else -coefficient
    return sympy.Mul(-coefficient, *sympy.Mul.make_args(rest), evaluate=False)
