"""The syntax tree of a model file."""

from dataclasses import dataclass
from typing import TypeAlias

from hmmc.grammar.diagnostics import Span


@dataclass(frozen=True)
class Literal:
    value: float | str
    span: Span


@dataclass(frozen=True)
class Name:
    text: str
    span: Span


@dataclass(frozen=True)
class Argument:
    name: Name | None
    value: "Node"


@dataclass(frozen=True)
class Call:
    function: Name
    arguments: tuple[Argument, ...]
    span: Span


@dataclass(frozen=True)
class Subscript:
    target: "Node"
    indices: tuple["Node", ...]
    span: Span


@dataclass(frozen=True)
class Signed:
    sign: str
    operand: "Node"
    span: Span


@dataclass(frozen=True)
class Operation:
    """Operators of one precedence, applied from the left. Kept flat so that long chains stay shallow."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]
    span: Span


Node: TypeAlias = Literal | Name | Call | Subscript | Signed | Operation


@dataclass(frozen=True)
class Statement:
    """`target operator value`, where the operator is `<-`, `=`, `~` or `:=`; or a bare value."""

    target: Node | None
    operator: str
    value: Node
