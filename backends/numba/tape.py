"""Prints a formula as straight-line code on lanes, and its derivatives by reverse accumulation.

Differentiating the whole formula with sympy takes long, and prints code that grows with the square of
its size. Here sympy gives only the derivative of each function.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from hmmc.compiler.functions import Composite, Expm1, InvLogit, Log1p, LogSumExp
from hmmc.compiler.numeric import program
from hmmc.compiler.symbols import Expr

_CALLS = {
    sympy.exp: "exp",
    sympy.log: "log",
    Log1p: "log1p",
    Expm1: "expm1",
    InvLogit: "inv_logit",
    LogSumExp: "log_sum_exp",
}
_CONDITIONS = {sympy.And: "&", sympy.Or: "|", sympy.Eq: "==", sympy.Ne: "!="}
_CONDITIONS |= {sympy.Lt: "<", sympy.Le: "<=", sympy.Gt: ">", sympy.Ge: ">="}
_CHOICES = {sympy.Max: ">", sympy.Min: "<"}
_STRUCTURE = (sympy.Add, sympy.Mul, sympy.Abs, sympy.Not, sympy.Piecewise, ExprCondPair)
_OPERANDS = sympy.symbols("operand:2", real=True)


def can_print(expr: Any) -> bool:
    """Whether the outermost operation has a form on lanes."""
    if isinstance(expr, Composite):
        return _can_print_body(expr.func)
    if expr.is_Pow:
        return bool(expr.exp.is_Number and float(2 * expr.exp).is_integer() and abs(expr.exp) <= 16)
    return expr.is_Atom or isinstance(expr, (*_CALLS, *_CONDITIONS, *_CHOICES, *_STRUCTURE))


@cache
def _can_print_body(composite: type[Composite]) -> bool:
    return all(not e.free_symbols or can_print(e) for e in sympy.preorder_traversal(composite.body()))


@dataclass(frozen=True)
class _Link:
    """How a variable's adjoint passes to one of its operands."""

    operand: str
    pull: Callable[[str], str]


class Tape:
    """Assignments to new variables, none of them computed twice."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._code: dict[str, str] = {}
        self._links: dict[str, list[_Link]] = {}  # of the variables that have derivatives

    def read(self, code: str, *, differentiable: bool = False) -> str:
        """The variable that holds an input."""
        name = self._assign(code)
        if differentiable:
            self._links[name] = []
        return name

    def lines(self, name: str, done: set[str]) -> Iterator[str]:
        """The assignments that a variable needs and `done` lacks; they are added to it.

        Each comes as late as it can, so that few values wait in registers.
        """
        if name not in done:
            done.add(name)
            for operand in re.findall(r"\bv\d+\b", self._code[name]):
                yield from self.lines(operand, done)
            yield f"{name} = {self._code[name]}"

    def value(self, expr: Any, known: dict[Any, str]) -> str:
        """The variable that holds `expr`. `known` has those of its symbols, and gains those of its parts."""
        if expr not in known:
            known[expr] = self._print(expr, known)
        return known[expr]

    def adjoints(self, result: str, seed: str, inputs: list[str]) -> list[str]:
        """The variables that hold `seed` times the derivative of `result` in each input."""
        adjoint = {result: seed}
        for name, links in reversed(list(self._links.items())):
            for link in links if name in adjoint else ():
                part, earlier = link.pull(adjoint[name]), adjoint.get(link.operand)
                adjoint[link.operand] = self._add(earlier, part) if earlier else part
        return [adjoint.get(name) or self._number(0) for name in inputs]

    def _assign(self, code: str, *links: _Link) -> str:
        if code not in self._names:
            name = self._names[code] = f"v{len(self._names)}"
            self._code[name] = code
            if active := [link for link in links if link.operand in self._links]:
                self._links[name] = active
        return self._names[code]

    def _print(self, expr: Any, known: dict[Any, str]) -> str:
        if isinstance(expr, sympy.Expr) and not expr.free_symbols:
            return self._number(expr)
        if expr.is_Pow:
            return self._power(self.value(expr.base, known), float(expr.exp))
        if isinstance(expr, sympy.Piecewise):
            chosen = self._number(sympy.nan)
            for branch, condition in reversed(expr.args):
                then = self.value(branch, known)
                chosen = (
                    then
                    if condition == sympy.true
                    else self._where(self.value(condition, known), then, chosen)
                )
            return chosen
        operands = [self.value(arg, known) for arg in expr.args]
        if isinstance(expr, Composite):
            return self.value(expr.body(), dict(zip(expr.parameters(), operands, strict=True)))
        if len(operands) == 1:
            return self._apply(expr.func, *operands)
        return reduce(lambda a, b: self._apply(expr.func, a, b), operands)

    def _apply(self, head: Any, *operands: str) -> str:
        a, b = operands[0], operands[-1]
        if head is sympy.Add:
            return self._add(a, b)
        if head is sympy.Mul:
            return self._multiply(a, b)
        if head is sympy.Not:
            return self._assign(f"~{a}")
        if head is sympy.Abs:
            zero = self._number(0)
            return self._where(self._assign(f"{a} < {zero}"), self._multiply(self._number(-1), a), a)
        if head in _CHOICES:
            return self._where(self._assign(f"{a} {_CHOICES[head]} {b}"), a, b)
        if head in _CONDITIONS:
            return self._assign(f"{a} {_CONDITIONS[head]} {b}")
        call, known = head(*_OPERANDS[: len(operands)]), dict(zip(_OPERANDS, operands, strict=False))
        links = (self._chain_rule(x, call.fdiff(i), known) for i, x in enumerate(operands, start=1))
        return self._assign(f"{_CALLS[head]}({', '.join(operands)})", *links)

    def _chain_rule(self, operand: str, derivative: Expr, known: Mapping[Any, str]) -> _Link:
        return _Link(operand, lambda adjoint: self._multiply(adjoint, self.value(derivative, dict(known))))

    def _number(self, number: Expr) -> str:
        return self._assign(f"spread({float(program(sympy.sympify(number))(float))!r})")

    def _add(self, a: str, b: str) -> str:
        return self._assign(f"{a} + {b}", _Link(a, str), _Link(b, str))

    def _multiply(self, a: str, b: str) -> str:
        links = _Link(a, lambda d: self._multiply(d, b)), _Link(b, lambda d: self._multiply(d, a))
        return self._assign(f"{a} * {b}", *links)

    def _where(self, condition: str, a: str, b: str) -> str:
        pull_a = _Link(a, lambda d: self._assign(f"where({condition}, {d}, 0.0)"))
        pull_b = _Link(b, lambda d: self._assign(f"where({condition}, 0.0, {d})"))
        return self._assign(f"where({condition}, {a}, {b})", pull_a, pull_b)

    def _power(self, base: str, exponent: float) -> str:
        """For a multiple of one half."""
        if exponent in (0, 1):
            return base if exponent else self._number(1)
        factor = self._assign(f"1.0 / {base}") if exponent < 0 else base
        whole, half = divmod(abs(exponent), 1)
        code = " * ".join([factor] * int(whole) + [f"sqrt({factor})"] * (half > 0))

        def pull(adjoint: str) -> str:
            slope = self._multiply(self._number(exponent), self._power(base, exponent - 1))
            return self._multiply(adjoint, slope)

        return self._assign(code, _Link(base, pull))
