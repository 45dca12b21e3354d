"""What a declaration has in angle brackets: bounds, or the offset and multiplier of a random effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, mentioned
from hmmc.backends.stan.loops import held, over, real_type, running_index
from hmmc.backends.stan.printer import Scope, indexed
from hmmc.backends.stan.variables import Variable, Variables
from hmmc.compiler.ir import Axis, Density
from hmmc.compiler.symbols import STATE, Expr, Ref, at, refs_in

_OPEN = {"lower": -sympy.oo, "upper": sympy.oo, "offset": 0, "multiplier": 1}


@dataclass(frozen=True)
class _DeclaredScope(Scope):
    """A declaration cannot see the transformed parameters, so it reads their parts."""

    variables: Variables = field(default_factory=dict)

    def entry(self, ident: str, positions: Sequence[str]) -> str:
        if ident not in self.variables:
            return super().entry(ident, positions)
        first, names = self.variables[ident][0], [part.name for part in self.variables[ident]]
        if first.position is not None:
            (state,) = positions
            return names[int(state) - 1] if state.isdecimal() else f"[{', '.join(names)}][{state}]"
        text = indexed(first.name, positions)
        return f"atan2(sin({text}), cos({text}))" if first.parameter.space == "circle" else text


class Constraints:
    """`functions` gains one for each array of them that takes a loop to fill."""

    def __init__(self, interface: Interface, variables: Variables) -> None:
        self._interface, self._variables = interface, variables
        self._scope = _DeclaredScope(**vars(interface.scope), variables=variables)
        self.functions: list[str] = []

    def of(self, variable: Variable) -> str:
        priors = [prior for prior in variable.parameter.priors if isinstance(prior, Density)]
        if variable.position is None:
            texts = {
                word: self._array(variable, word, values)
                for word, values in _wanted(variable, priors).items()
            }
        else:
            texts = self._in_order(variable, priors)
        listed = ", ".join(f"{word}={text}" for word, text in texts.items() if text)
        return f"<{listed}>" if listed else ""

    def _in_order(self, variable: Variable, priors: Sequence[Density]) -> dict[str, str]:
        """Above the state before, and low enough to leave room for those after."""
        parts = self._variables[variable.parameter.ident]
        position, states = parts.index(variable), variable.parameter.axes[0].states
        ranges = [at(priors[p % len(priors)].range, STATE, state) for p, state in enumerate(states)]
        own, upper = ranges[position][0], sympy.Min(*(upper for _, upper in ranges[position:]))
        implied = any(lower == own or (lower - own).is_extended_positive for lower, _ in ranges[:position])
        lower = "" if implied else self._array(variable, "lower", [own])
        if position:
            before = parts[position - 1].name
            lower = f"fmax({before}, {lower})" if lower else before
        return {"lower": lower, "upper": self._array(variable, "upper", [upper])}

    def _array(self, variable: Variable, word: str, values: Sequence[Expr]) -> str:
        """A scalar or an array like the variable, from one expression or one for each first position."""
        if all(value == _OPEN[word] for value in values):
            return ""
        axes = variable.axes + variable.parameter.event
        differ = len(set(values)) > 1
        running = {index for ref in refs_in(tuple(values)) for index in ref.index}
        varying = [i for i, axis in enumerate(axes) if running_index(axis) in running or (differ and i == 0)]
        if not varying:
            text = self._scope.scalar(values[0])
            return f"({text})" if "?" in text else text  # a comparison would close the angle brackets
        if varying != [len(axes) - 1] or axes[-1].kind == "level":
            return self._filled_by_function(variable, word, values if differ else values[:1])
        text = self._vector(axes[-1], values)
        for axis in reversed(axes[:-1]):
            text = f"rep_array({text}, {self._interface.size(axis)})"
        return text

    def _vector(self, axis: Axis, values: Sequence[Expr]) -> str:
        first = values[0]
        if len(values) == 1 and isinstance(first, Ref) and first.index == (running_index(axis),):
            in_parts = len(self._variables.get(first.ident, ())) > 1
            if self._interface.model.array(first.ident).axes == (axis,) and not in_parts:
                return self._scope.entry(first.ident, [])
        positions = range(len(axis.labels))
        return (
            f"[{', '.join(held(self._scope, axis, p).scalar(values[p % len(values)]) for p in positions)}]'"
        )

    def _filled_by_function(self, variable: Variable, word: str, values: Sequence[Expr]) -> str:
        axes = variable.axes + variable.parameter.event

        def fill(scope: Scope, value: Expr, fixed: list[str]) -> list[str]:
            def assign(scope: Scope, positions: list[str]) -> list[str]:
                return [f"{indexed(variable.name, fixed + positions)} = {scope.scalar(value)};"]

            return over(self._interface, axes[len(fixed) :], scope, assign)

        body = [f"{real_type(self._interface.sizes(axes))} {variable.name};"]
        if len(values) == 1:
            body += fill(self._scope, values[0], [])
        else:
            for position, value in enumerate(values):
                body += fill(held(self._scope, axes[0], position), value, [str(position + 1)])
        types = self._argument_types()
        arguments = [name for name in mentioned("\n".join(body), types) if name != variable.name]
        name = self._interface.names.claim(f"{variable.name}_{word}")
        header = f"{_unsized(len(axes))} {name}({', '.join(f'{types[a]} {a}' for a in arguments)})"
        comment = f"// The `{word}` of each entry of {variable.name}."
        self.functions.append("\n".join([comment, *block(header, [*body, f"return {variable.name};"])]))
        return f"{name}({', '.join(arguments)})"

    def _argument_types(self) -> dict[str, str]:
        types = dict.fromkeys(["K", *self._interface.levels.values()], "int")
        for constant in self._interface.model.constants:
            rank = np.ndim(constant.value)
            types[self._scope.arrays[constant.ident]] = _unsized(rank, "real" if rank > 1 else "vector")
        for variable in (variable for group in self._variables.values() for variable in group):
            element = "matrix" if variable.parameter.space in ("cholesky_corr", "covariance") else "vector"
            types[variable.name] = _unsized(len(variable.axes + variable.parameter.event), element)
        return types


def _wanted(variable: Variable, priors: Sequence[Density]) -> dict[str, Sequence[Expr]]:
    """A random effect is non-centred, since its groups may say little about their own values."""
    prior = priors[0]
    if variable.parameter.random_effect and len(priors) == 1 and not prior.is_cut:
        location, spread = prior.family.position("location"), prior.family.position("spread")
        if prior.family.location_scale and location is not None and spread is not None:
            return {"offset": [prior.args[location]], "multiplier": [prior.args[spread]]}
    lower, upper = zip(*(prior.range for prior in priors), strict=True)
    return {"lower": lower, "upper": upper}


def _unsized(rank: int, element: str = "vector") -> str:
    """The type of a function's argument."""
    outer = rank - ("real", "vector", "matrix").index(element)
    return "real" if not rank else f"array[{',' * (outer - 1)}] {element}" if outer else element
