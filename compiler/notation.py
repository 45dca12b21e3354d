"""Prints the IR in the notation of a model file."""

import math
from typing import Any

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from hmmc.compiler.functions import LogSumExp
from hmmc.compiler.ir import Constant, Density, Model
from hmmc.compiler.naming import entry_name
from hmmc.compiler.symbols import Arg, Column, Expr, Ref

_SHOWN_ENTRIES = 12


def number(value: float) -> str:
    if math.isclose(abs(value), math.pi):
        return "pi" if value > 0 else "-pi"
    return f"{value:.10g}".replace("inf", "Inf")


class Notation(StrPrinter):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def arg(self, arg: Arg) -> str:
        if not isinstance(arg, tuple):
            return self.doprint(arg).replace("**", "^")
        shown = [*map(self.arg, arg[:_SHOWN_ENTRIES]), *["..."] * (len(arg) > _SHOWN_ENTRIES)]
        return f"{'rbind' if isinstance(arg[0], tuple) else 'c'}({', '.join(shown)})"

    def density(self, density: Density) -> str:
        names = (argument.name for argument in density.family.arguments)
        args = [f"{name} = {self.arg(arg)}" for name, arg in zip(names, density.args, strict=True)]
        if density.is_cut:
            ends = ("NULL" if end.is_infinite else self.arg(end) for end in (density.lower, density.upper))
            args.append(f"trunc = list({', '.join(ends)})")
        text = f"{density.family.name}({', '.join(args)})"
        return text if density.zero is None else f"ZeroInflated({text}, p = {self.arg(density.zero)})"

    def _print_Symbol(self, symbol: Any) -> str:
        if isinstance(symbol, Column):
            return _column(symbol)
        if not isinstance(symbol, Ref):
            return symbol.name
        array = self._model.array(symbol.ident)
        if isinstance(array, Constant) and all(isinstance(index, int) for index in symbol.index):
            value: Any = array.value
            for index in symbol.index:
                value = value[index]
            return self.arg(value) if np.ndim(value) else f"({number(value)})" if value < 0 else number(value)
        axes = array.axes if isinstance(array, Constant) else array.axes + array.event
        pairs = zip(axes, symbol.index, strict=False)
        return entry_name(
            array.name, tuple(a.labels[i] if isinstance(i, int) else self._print(i) for a, i in pairs)
        )

    def _print_float(self, value: float) -> str:
        return number(float(value))

    _print_Float = _print_Infinity = _print_NegativeInfinity = _print_float

    def _print_Function(self, call: Expr) -> str:
        name = {"InvLogit": "inv_logit", "Abs": "abs"}.get(type(call).__name__, type(call).__name__)
        return f"{name}({self.stringify(call.args, ', ')})"

    def _print_exp(self, call: Expr) -> str:
        for total in call.exp.atoms(LogSumExp):
            if (score := call.exp + total) in total.args:
                return f"softmax({self.arg(total.args)})[{total.args.index(score) + 1}]"
        return self._print_Function(call)

    def _print_Relational(self, test: Expr) -> str:
        if (
            isinstance(test.lhs, Column)
            and test.lhs.equals is not None
            and (test.rel_op, test.rhs) == ("!=", 0)
        ):
            return self._print(test.lhs)[1:-1]
        return f"{self._print(test.lhs)} {test.rel_op} {self._print(test.rhs)}"

    def _print_Piecewise(self, choice: Expr) -> str:
        (yes, test), *rest = choice.args
        no = sympy.Piecewise(*rest)
        if (yes, no) == (1, 0):
            return f"({self._print(test)})"
        return f"ifelse({self.stringify((test, yes, no), ', ')})"


def _column(column: Column) -> str:
    text = column.source if column.source.replace(".", "_").isidentifier() else f"`{column.source}`"
    if column.scaled:
        text = f"scale({text})"
    if column.lag:
        text = f"lag({text})" if column.lag == 1 else f"lag({text}, {column.lag})"
    return text if column.equals is None else f'({text} == "{column.equals}")'
