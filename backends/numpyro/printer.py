"""Prints the IR's expressions as jax.numpy code."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from hmmc.backends.numpyro.scope import Scope
from hmmc.compiler import functions
from hmmc.compiler.ir import Axis, Constant
from hmmc.compiler.numeric import ARRAY_NAMES, SPECIAL_NAMES
from hmmc.compiler.symbols import MOVE, STATE, Arg, Column, Expr, Index, Ref, columns_in, refs_in, scalars

_IN_RUNTIME = (functions.BetaInc, functions.LogSumExp, functions.SafeLog)  # under their snake names
_SHARED_SIZE = 8  # a repeated subexpression gets its own line if it has this many nodes, or is a call


@dataclass(frozen=True)
class Frame:
    """The dimensions against which an expression broadcasts, and which running index lies along each."""

    rank: int = 0
    slots: Mapping[Index, int] = field(default_factory=dict)
    rows: str = ""  # a subscript that picks the rows at which columns are read

    @classmethod
    def over(cls, axes: Sequence[Axis], padding: int = 0) -> "Frame":
        """For a prior or a derived quantity; `padding` dimensions follow its axes."""
        slots: dict[Index, int] = {}
        for slot, axis in enumerate(axes):
            if axis.kind in ("state", "from", "to", "move"):
                slots.setdefault(MOVE if axis.kind == "move" else STATE, slot)
            elif axis.kind == "level" and axis.column is not None:
                slots[axis.column] = slot
        return cls(len(axes) + padding, slots)


STATES_BY_ROWS = Frame(2, {STATE: 0, MOVE: 0})


@dataclass(frozen=True)
class Line:
    """`target = value`. With no target it is an expression, and with no value a comment."""

    target: str = ""
    value: str = ""
    comment: str = ""
    # Of a function, with `target` its signature and `value` its result.
    body: tuple["Line", ...] | None = None


class Block:
    """The lines of one function, and the names of the arrays that they read."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.model = scope, scope.model
        self.lines: list[Line] = []
        self.arrays: dict[str, None] = {}  # idents of parameters and constants
        self.known: dict[Any, str] = {}  # symbols and subexpressions that have a name here

    def comment(self, text: str) -> None:
        self.lines.append(Line(comment=text))

    def assign(self, target: str, value: str) -> str:
        self.lines.append(Line(target, value))
        return target

    def code(self, arg: Arg, frame: Frame = STATES_BY_ROWS) -> str:
        """An argument, whose vectors and matrices follow the frame's dimensions. It may add lines."""
        return _Printer(self, frame, _repeated(scalars(arg))).arg(arg)

    def constants(self) -> list[Line]:
        """Defines the constants that the lines read."""
        used = [constant for constant in self.model.constants if constant.ident in self.arrays]
        return [Line(self.scope.arrays[c.ident], f"jnp.array({_literal(c.value)})") for c in used]


def composite_functions(scope: Scope) -> list[Line]:
    """A definition of each composite that has been called."""
    calls = [composite(*composite.parameters(), evaluate=False) for composite in scope.composites]
    lines = []
    for composite in (c for c in functions.composites_in(*calls) if c not in _IN_RUNTIME):
        block = Block(scope.local())
        value = block.code(composite.body(), Frame())
        signature = f"{composite.snake_name()}({', '.join(map(str, composite.parameters()))})"
        lines.append(Line(signature, value, (composite.__doc__ or "").splitlines()[0], tuple(block.lines)))
    return lines


class _Printer(StrPrinter):
    def __init__(self, block: Block, frame: Frame, repeated: set[Expr]) -> None:
        super().__init__()
        self._block, self._frame, self._repeated = block, frame, repeated
        self._names = dict(block.known)

    def arg(self, arg: Arg) -> str:
        if not isinstance(arg, tuple):
            return self._print(arg)
        if not columns_in(arg) and not any(i in (STATE, MOVE) for ref in refs_in(arg) for i in ref.index):
            return f"jnp.array({self._nested(arg)})"
        axis = "" if self._event_rank(arg) == 1 else ", axis=-2"
        return f"stack({', '.join(map(self.arg, arg))}{axis})"

    def _nested(self, arg: Arg) -> str:
        if isinstance(arg, tuple):
            return f"[{', '.join(map(self._nested, arg))}]"
        return _literal(arg) if arg.is_Integer else self._print(arg)

    def _event_rank(self, arg: Arg) -> int:
        if isinstance(arg, tuple):
            return 1 + self._event_rank(arg[0])
        if not isinstance(arg, Ref):
            return 0
        array = self._block.model.array(arg.ident)
        rank = np.ndim(array.value) if isinstance(array, Constant) else len(array.axes + array.event)
        return rank - len(arg.index)

    def _print(self, expr: Any, **settings: Any) -> str:
        if expr not in self._names and expr in self._repeated:
            value = super()._print(expr, **settings)
            stem = "part" if isinstance(expr, sympy.Expr) else "case"
            self._names[expr] = self._block.assign(self._block.scope.numbered(stem), value)
        return self._names.get(expr) or super()._print(expr, **settings)

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        return self._print(item) if item in self._repeated else super().parenthesize(item, level, strict)

    def emptyPrinter(self, expr: Any) -> str:
        raise NotImplementedError(f"JAX has no spelling for {type(expr).__name__}")

    def _print_Column(self, column: Column) -> str:
        return self._block.scope.columns[column.name] + self._frame.rows

    def _print_Ref(self, ref: Ref) -> str:
        self._block.arrays[ref.ident] = None
        name, frame = self._block.scope.arrays[ref.ident], self._frame
        running = [index for index in ref.index if not isinstance(index, int)]
        if len(running) > 1 or (running and running[0] not in frame.slots):
            return f"{name}[{', '.join(self._positions(name, *pair) for pair in enumerate(ref.index))}]"
        parts = [str(index) if isinstance(index, int) else ":" for index in ref.index]
        parts += ["None"] * (frame.rank - 1 - frame.slots[running[0]] if running else 0)
        return name if parts in ([], [":"]) else f"{name}[{', '.join(parts)}]"

    def _positions(self, name: str, axis: int, index: Index) -> str:
        """One of several indices that broadcast against each other."""
        if index not in self._frame.slots:
            return self._print(index) if isinstance(index, Column) else str(index)
        after = self._frame.rank - 1 - self._frame.slots[index]
        return f"jnp.arange({name}.shape[{axis}])" + (f"[:{', None' * after}]" if after else "")

    def _print_Number(self, number: Expr) -> str:
        return _literal(number)

    _print_Float = _print_Infinity = _print_NegativeInfinity = _print_NaN = _print_Exp1 = _print_Number

    def _print_Rational(self, number: Expr) -> str:
        return str(number) if max(abs(number.p), number.q) < 2**31 else _literal(number)

    _print_Integer = _print_Rational

    def _print_ComplexInfinity(self, _: Expr) -> str:
        return "jnp.nan"

    def _print_Pi(self, _: Expr) -> str:
        return "jnp.pi"

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        if power.exp == sympy.S.Half:
            return f"jnp.sqrt({self._print(power.base)})"
        if power.exp.is_Rational and power.exp < 0:
            inverse = power.base if power.exp == -1 else sympy.Pow(power.base, -power.exp, evaluate=False)
            return f"1/{self.parenthesize(inverse, PRECEDENCE['Mul'])}"
        return "**".join(self.parenthesize(part, PRECEDENCE["Pow"]) for part in power.args)

    def _print_Piecewise(self, piecewise: Expr) -> str:
        code = "jnp.nan"
        for value, condition in reversed(piecewise.args):
            branch = self._print(value)
            code = (
                branch
                if condition == sympy.true
                else f"jnp.where({self._print(condition)}, {branch}, {code})"
            )
        return code

    def _print_Relational(self, relation: Any) -> str:
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"

    def _print_And(self, condition: Any) -> str:
        return " & ".join(self.parenthesize(part, PRECEDENCE["Atom"]) for part in condition.args)

    def _print_Or(self, condition: Any) -> str:
        return " | ".join(self.parenthesize(part, PRECEDENCE["Atom"]) for part in condition.args)

    def _print_Function(self, call: Any) -> str:
        # Some of JAX's special functions refuse an integer.
        head, args = call.func, [_literal(a) if a.is_Integer else self._print(a) for a in call.args]
        if head in _IN_RUNTIME:
            name = head.snake_name()
        elif issubclass(head, functions.Composite):
            self._block.scope.composites[head] = None
            name = head.snake_name()
        elif head in (sympy.Max, sympy.Min):
            return reduce(lambda a, b: f"jnp.{ARRAY_NAMES[head]}({a}, {b})", args)
        else:
            name = f"special.{SPECIAL_NAMES[head]}" if head in SPECIAL_NAMES else f"jnp.{ARRAY_NAMES[head]}"
        return f"{name}({', '.join(args)})"

    _print_LatticeOp = _print_Not = _print_ITE = _print_Function


def _repeated(exprs: Iterable[Expr]) -> set[Expr]:
    counts: Counter[Expr] = Counter()
    waiting = list(exprs)
    while waiting:
        counts[expr := waiting.pop()] += 1
        if counts[expr] == 1:
            waiting += expr.args
    return {expr for expr, count in counts.items() if count > 1 and _is_worth_a_name(expr)}


def _is_worth_a_name(expr: Any) -> bool:
    if isinstance(expr, sympy.Tuple):  # a branch of a `Piecewise`
        return False
    return isinstance(expr, functions.Function) or len(list(sympy.preorder_traversal(expr))) >= _SHARED_SIZE


def _literal(value: Any) -> str:
    """A number, or nested tuples of them, with every digit."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    number = float(value)
    return (
        repr(number)
        if math.isfinite(number)
        else repr(number).replace("inf", "jnp.inf").replace("nan", "jnp.nan")
    )
