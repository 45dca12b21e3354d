"""Splits a formula so that what depends on data alone, or on parameters alone, is not redone per row."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import sympy
from sympy import Add, Mul

from hmmc.compiler.functions import Function, Log1p, SafeLog, SafeLog1m, TimesLog
from hmmc.compiler.symbols import MOVE, STATE, Column, Expr, Ref, columns_in, refs_in

_Kind = Literal["number", "parameter", "data", "mixed"]
_LONGEST_NAME = 32
_FUNCTION_NAMES = {SafeLog: "log", SafeLog1m: "log1m"}
_POWER_NAMES = {-2: "inv_squared", -1: "inv", 2: "squared"}


@dataclass(frozen=True)
class Split:
    """The formula is `mixed + data_only`, once the hoisted names stand for their expressions.

    A hoisted `Ref` runs over `STATE` or `MOVE` if its expression does, and a hoisted `Column` has one
    number per row. Their expressions, and `data_only`, are in the model's own symbols.
    """

    parameters: dict[Ref, Expr]
    data: dict[Column, Expr]
    mixed: Expr
    data_only: Expr  # the same in every state, so a sampler need not add it row by row

    @property
    def linear(self) -> tuple[tuple[Expr, Expr], ...] | None:
        """`mixed` as a sum of (coefficient from parameters) * (statistic of the data), if it is one."""
        pairs = []
        for term in Add.make_args(self.mixed):
            if isinstance(term, TimesLog) and not (refs_in(term.args[0]) or columns_in(term.args[1])):
                pairs.append((term.args[1], term.args[0]))
                continue
            coefficient, statistic, rest = _factors(term)
            if rest != 1:
                return None
            pairs.append((coefficient, statistic))
        return tuple(pairs)

    @property
    def guarded(self) -> bool:
        """Whether a coefficient of `linear` may be -inf. It then counts as 0 where its statistic is 0."""
        return self.mixed.has(TimesLog)


def split(expr: Expr, prefix: str = "", taken: Iterable[str] = ()) -> Split:
    """New names avoid those `taken`; `prefix` goes before the ones that no symbol suggests."""
    own = {ref.ident for ref in refs_in(expr)} | {column.name for column in columns_in(expr)}
    hoister = _Hoister(prefix, {*taken, *own})
    terms = Add.make_args(expr)
    data_only = [term for term in terms if _kind(term) == "data"]
    mixed = hoister.sum([term for term in terms if _kind(term) != "data"], "offset")
    parameters = {symbol: piece for piece, symbol in hoister.names.items() if isinstance(symbol, Ref)}
    data = {symbol: piece for piece, symbol in hoister.names.items() if isinstance(symbol, Column)}
    return Split(parameters, data, mixed, Add(*data_only))


def _kind(expr: Expr) -> _Kind:
    if refs_in(expr):
        return "mixed" if columns_in(expr) else "parameter"
    return "data" if columns_in(expr) else "number"


def _factors(term: Expr) -> tuple[Expr, Expr, Expr]:
    """The products of a term's factors that hold no data, only data, and both."""
    groups: dict[_Kind, list[Expr]] = defaultdict(list)
    for factor in Mul.make_args(term):
        groups[_kind(factor)].append(factor)
    return Mul(*groups["number"], *groups["parameter"]), Mul(*groups["data"]), Mul(*groups["mixed"])


class _Hoister:
    def __init__(self, prefix: str, taken: set[str]) -> None:
        self.prefix, self.taken = prefix, taken
        self.names: dict[Expr, Any] = {}

    def rewrite(self, expr: Any) -> Any:
        if isinstance(expr, sympy.Expr) and _kind(expr) != "mixed":
            return self.hoist(expr)
        if expr.is_Add or expr.is_Mul:
            return self.sum(Add.make_args(expr))
        return expr.func(*map(self.rewrite, expr.args)) if expr.args else expr

    def sum(self, terms: Iterable[Expr], constant_name: str = "") -> Expr:
        """Terms that differ only in their parameter factors are merged, and so are those without any."""
        coefficients: dict[tuple[Expr, Expr], Expr] = defaultdict(lambda: sympy.S.Zero)
        data_terms = []
        for term in terms:
            if _kind(term) == "data":
                data_terms.append(term)
            else:
                coefficient, statistic, rest = _factors(term)
                coefficients[statistic, rest] += coefficient
        total = self.hoist(coefficients.pop((sympy.S.One, sympy.S.One), sympy.S.Zero), constant_name)
        for (statistic, rest), coefficient in coefficients.items():
            mixed = map(self.rewrite, Mul.make_args(rest))
            total += Mul(self.hoist(coefficient, kind="weight"), self.hoist(statistic), *mixed)
        return total + self.hoist(Add(*data_terms))

    def hoist(self, expr: Expr, name: str = "", kind: str = "term") -> Expr:
        unsigned = -expr if expr.as_coeff_Mul()[0] == -1 else expr
        if unsigned.is_Atom or not (expr.free_symbols or expr.has(Function)):
            return expr
        if unsigned != expr and _describe(unsigned):
            return -self.hoist(unsigned)
        if expr not in self.names:
            self.names[expr] = self._symbol(expr, _describe(expr) or self._fallback(expr, name, kind))
        return self.names[expr]

    def _fallback(self, expr: Expr, name: str, kind: str) -> str:
        sources = dict.fromkeys([ref.ident for ref in refs_in(expr)] + [c.name for c in columns_in(expr)])
        suggested = "_".join([*sources, kind])
        if name or not sources or len(suggested) > _LONGEST_NAME:
            return self.prefix + (name or kind)
        return suggested

    def _symbol(self, expr: Expr, stem: str) -> Ref | Column:
        name, count = stem, 1
        while name in self.taken:
            count += 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        if columns_in(expr):
            return Column(name, name)
        indices = {index for ref in refs_in(expr) for index in ref.index}
        return Ref(name, *(running for running in (STATE, MOVE) if running in indices))


def _describe(expr: Expr) -> str:
    """A name that spells the expression out, such as `log_sigma`, or nothing if there is no short one."""
    if isinstance(expr, Ref):
        return "_".join([expr.ident, *(str(i + 1) for i in expr.index if isinstance(i, int))])
    if isinstance(expr, Column):
        return expr.name
    if expr.is_Add and (1 - expr).is_Symbol:
        outer, operand = "one_minus", 1 - expr
    elif isinstance(expr, Log1p) and (-expr.args[0]).is_Symbol:
        outer, operand = "log1m", -expr.args[0]
    elif expr.is_Pow and expr.exp in _POWER_NAMES:
        outer, operand = _POWER_NAMES[expr.exp], expr.base
    elif expr.is_Function and len(expr.args) == 1:
        words = re.findall(r"[A-Za-z][a-z0-9]*", type(expr).__name__)
        outer, operand = _FUNCTION_NAMES.get(expr.func, "_".join(words).lower()), expr.args[0]
    else:
        return ""
    inner = _describe(operand)
    return f"{outer}_{inner}" if inner and len(outer + inner) < _LONGEST_NAME else ""
