"""What the expressions of a model file evaluate to.

A scalar is a float, a string or a sympy expression. `NULL` is None and a vector is a tuple of scalars.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import sympy

from hmmc.compiler.ir import Axis
from hmmc.compiler.symbols import Arg, Expr, Index, Ref, map_scalars
from hmmc.grammar.diagnostics import Diagnostic, Span

Value: TypeAlias = Any


class Mistake(Exception):
    """Stops the check of one part of a model. Without a message, its cause is already reported."""

    def __init__(self, message: str = "", span: Span | None = None, hint: str = "") -> None:
        self.diagnostic = Diagnostic(message, span, hint) if message else None


@dataclass(frozen=True)
class Broken:
    """Stands for a value whose mistake is already reported."""


@dataclass(frozen=True, eq=False)
class Given:
    """A value and the place that gave it."""

    content: Value
    span: Span | None
    labels: tuple[str, ...] = ()  # for a `c(...)`, its entries as they were typed

    @property
    def value(self) -> Value:
        if isinstance(self.content, Broken):
            raise Mistake()
        return self.content


class Word(str):
    """An index written without quotes, such as `state` or `rest`."""


@dataclass(frozen=True)
class Matrix:
    rows: tuple[tuple[Value, ...], ...]


@dataclass(frozen=True)
class Listing:
    """A `list(...)`, with each entry's name if it has one."""

    items: tuple[tuple[str | None, Given], ...]


@dataclass(frozen=True, eq=False)
class Spec:
    """A density or link as written. It becomes parameters anew in each place that uses it."""

    name: str
    arguments: dict[str, Given]
    span: Span | None

    @cached_property
    def size(self) -> int:
        """How many densities it has, with its abbreviations written out."""
        return 1 + sum(spec.size for given in self.arguments.values() for spec in specs_of(given.content))

    def need(self, name: str) -> Given:
        if name not in self.arguments:
            hint = f"Give `{name} =` a prior or a fixed value."
            raise Mistake(f"`{self.name}` needs its argument `{name}`", self.span, hint)
        return self.arguments[name]


@dataclass(frozen=True)
class Chain:
    """Densities joined by `+`."""

    specs: tuple[Spec, ...]


@dataclass(frozen=True)
class Array:
    """A named parameter or derived quantity that has axes left to index.

    `body` is the value of one position, in terms of the `running` index of each axis.
    """

    name: str
    axes: tuple[Axis, ...]
    running: tuple[Index, ...]
    body: Value


def is_scalar(value: Value) -> bool:
    return isinstance(value, float | sympy.Expr)


def rows_of(value: Value) -> tuple[tuple[Value, ...], ...]:
    """A matrix's rows. A vector or a scalar is one row."""
    return value.rows if isinstance(value, Matrix) else (value if isinstance(value, tuple) else (value,),)


def specs_of(value: Value) -> tuple[Spec, ...]:
    return value.specs if isinstance(value, Chain) else (value,) if isinstance(value, Spec) else ()


def to_expr(value: float | Expr) -> Expr:
    if not isinstance(value, float):
        return value
    return sympy.Integer(int(value)) if value.is_integer() and abs(value) < 2**31 else sympy.Float(value)


def to_arg(value: Value) -> Arg:
    return map_scalars(to_expr, value.rows if isinstance(value, Matrix) else value)


def entries_of(ref: Ref, shape: tuple[int, ...]) -> Arg:
    """The entries of a whole vector or matrix."""
    if not shape:
        return ref
    return tuple(entries_of(Ref(ref.ident, *ref.index, i), shape[1:]) for i in range(shape[0]))


def describe(value: Value) -> str:
    match value:
        case None:
            return "NULL"
        case float():
            return f"{value:.10g}".replace("inf", "Inf")
        case str():
            return f'the text "{value[:40]}"'
        case tuple():
            return f"a vector of {len(value)}"
        case Matrix(rows):
            return f"a {len(rows)} x {len(rows[0])} matrix"
        case Listing():
            return "a list"
        case Spec():
            return f"`{value.name}(...)`"
        case Chain(specs):
            return f"a chain of {len(specs)} densities"
        case Array():
            return f"the whole of `{value.name}`"
    return "an expression"


def whole_number(given: Given, subject: str, lowest: int, highest: int) -> int:
    value = given.value
    value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    if not (isinstance(value, float) and value.is_integer() and lowest <= value <= highest):
        message = f"{subject} must be a whole number from {lowest} to {highest:,}, not {describe(value)}"
        raise Mistake(message, given.span, f"Write it as in `{max(lowest, min(2, highest))}`.")
    return int(value)


def flag(given: Given | None, subject: str) -> bool:
    if given is not None and not (isinstance(given.value, float) and given.value in (0, 1)):
        raise Mistake(f"{subject} must be TRUE or FALSE, not {describe(given.value)}", given.span)
    return given is not None and given.value == 1


def texts(given: Given, subject: str) -> tuple[str, ...]:
    """Distinct names, written as one string or as a vector of them."""
    names = given.value if isinstance(given.value, tuple) else (given.value,)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise Mistake(f"{subject} takes names in quotes", given.span, 'Write them as in `c("a", "b")`.')
    if len(set(names)) < len(names):
        raise Mistake(f"{subject} has a name twice", given.span, "Give each a name of its own.")
    return names
