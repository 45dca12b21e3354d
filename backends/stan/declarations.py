"""The `parameters` block, and the `transformed parameters` that put parts together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, mentioned
from hmmc.backends.stan.loops import array_type, held, over, real_type, running_index
from hmmc.backends.stan.names import inert
from hmmc.backends.stan.printer import Scope, indexed, int_array
from hmmc.backends.stan.variables import Variable, ordered_type
from hmmc.compiler.ir import Axis, Density, Parameter
from hmmc.compiler.symbols import STATE, Expr, Ref, at, refs_in

_MATRIX_TYPES = {"cholesky_corr": "cholesky_factor_corr", "covariance": "cov_matrix"}


@dataclass(frozen=True)
class _PartsScope(Scope):
    """A declaration cannot see the transformed parameters, so it reads their parts."""

    variables: Mapping[str, Sequence[Variable]] = field(default_factory=dict)

    def entry(self, ident: str, positions: Sequence[str]) -> str:
        if ident not in self.variables:
            return super().entry(ident, positions)
        first = self.variables[ident][0]
        if first.position is None:
            text = indexed(first.name, positions)
            return f"atan2(sin({text}), cos({text}))" if first.parameter.space == "circle" else text
        parts, others = [variable.name for variable in self.variables[ident]], list(positions)
        chosen = others.pop(first.along)
        return indexed(
            parts[int(chosen) - 1] if chosen.isdecimal() else f"{{{', '.join(parts)}}}[{chosen}]", others
        )


class Declarations:
    """`functions` gains one for each array of bounds that takes a loop to fill."""

    def __init__(self, interface: Interface, variables: Mapping[str, Sequence[Variable]]) -> None:
        self._interface, self._variables = interface, variables
        self._scope = _PartsScope(**vars(interface.scope), variables=variables)
        self.functions: list[str] = []

    def parameters(self) -> list[str]:
        return [
            f"{self._type(variable)} {variable.name};{_remark(variable)}"
            for group in self._variables.values()
            for variable in group
        ]

    def transformed(self) -> list[list[str]]:
        """A paragraph for each parameter that is not declared as it is."""
        groups = []
        for parameter in self._interface.model.parameters:
            name, parts = self._scope.arrays[parameter.ident], self._variables[parameter.ident]
            if [part.name for part in parts] != [name]:
                assemble = {"circle": self._angle, "simplex": self._simplex}.get(
                    parameter.space, self._ordered
                )
                kind = real_type(self._sizes(parameter.axes + parameter.event))
                groups.append(assemble(parameter, parts, f"{kind} {name}"))
        return groups

    def _sizes(self, axes: Sequence[Axis]) -> list[str]:
        return [self._interface.size(axis) for axis in axes]

    def _type(self, variable: Variable) -> str:
        parameter = variable.parameter
        sizes = self._sizes(variable.axes + parameter.event)
        if parameter.space in _MATRIX_TYPES:
            return array_type(sizes[:-2], f"{_MATRIX_TYPES[parameter.space]}[{sizes[-1]}]")
        if parameter.space == "simplex":
            return array_type(
                sizes[:-1], f"simplex[{len(variable.entries) if parameter.mask else sizes[-1]}]"
            )
        if parameter.ordered and variable.position is None:
            return array_type(sizes[:-1], f"{ordered_type(parameter)}[{sizes[-1]}]")
        constraints = {} if parameter.space == "circle" else self._constraints(variable)
        listed = ", ".join(f"{word}={text}" for word, text in constraints.items() if text)
        return real_type(sizes, f"<{listed}>" if listed else "")

    def _constraints(self, variable: Variable) -> dict[str, str | None]:
        priors = [prior for prior in variable.parameter.priors if isinstance(prior, Density)]
        if variable.position is not None:
            return self._ordered_bounds(variable, priors)
        lower, upper = zip(*(prior.range for prior in priors), strict=True)
        bounds = {
            "lower": self._array(variable, "lower", lower, -sympy.oo),
            "upper": self._array(variable, "upper", upper, sympy.oo),
        }
        if any(bounds.values()) or not variable.parameter.random_effect:
            return bounds
        if not all(prior.family.location_scale for prior in priors):
            return {}
        return {
            "offset": self._array(variable, "offset", [_with_role(p, "location") for p in priors], 0),
            "multiplier": self._array(variable, "multiplier", [_with_role(p, "spread") for p in priors], 1),
        }

    def _ordered_bounds(self, variable: Variable, priors: Sequence[Density]) -> dict[str, str | None]:
        """Above the state before, and low enough to leave room for those after."""
        parts = self._variables[variable.parameter.ident]
        position = parts.index(variable)
        states = variable.parameter.axes[variable.along].states
        ranges = [at(priors[p % len(priors)].range, STATE, state) for p, state in enumerate(states)]
        upper = sympy.Min(*(upper for _, upper in ranges[position:]))
        own = ranges[position][0]
        implied = any(lower == own or (lower - own).is_extended_positive for lower, _ in ranges[:position])
        lower = None if implied else self._array(variable, "lower", [own], -sympy.oo)
        if position:
            before = parts[position - 1].name
            lower = f"fmax({before}, {lower})" if lower else before
        return {"lower": lower, "upper": self._array(variable, "upper", [upper], sympy.oo)}

    def _array(self, variable: Variable, word: str, values: Sequence[Expr], default: Expr) -> str | None:
        """A scalar or an array like the variable, from one expression or one for each first position."""
        if all(value == default for value in values):
            return None
        axes, values = (
            variable.axes + variable.parameter.event,
            values[:1] if len(set(values)) == 1 else values,
        )
        running = {index for ref in refs_in(tuple(values)) for index in ref.index}
        varying = [
            i for i, axis in enumerate(axes) if running_index(axis) in running or (len(values) > 1 and not i)
        ]
        if not varying:
            return _bracketed(self._scope.scalar(values[0]))
        if varying != [len(axes) - 1] or axes[-1].kind == "level":
            return self._filled_by_function(variable, word, values)
        vector, outer = self._vector(axes[-1], values), self._sizes(axes[:-1])
        for size in reversed(outer):
            vector = f"rep_array({vector}, {size})"
        return vector

    def _vector(self, axis: Axis, values: Sequence[Expr]) -> str:
        (first, *others), count = values, len(axis.labels)
        if not others and isinstance(first, Ref) and first.index == (running_index(axis),):
            whole = self._interface.model.array(first.ident).axes == (axis,)
            if whole and len(self._variables.get(first.ident, "1")) == 1:
                return self._scope.entry(first.ident, [])
        entries = (held(self._scope, axis, p).scalar(values[p % len(values)]) for p in range(count))
        return f"[{', '.join(entries)}]'"

    def _filled_by_function(self, variable: Variable, word: str, values: Sequence[Expr]) -> str:
        axes = variable.axes + variable.parameter.event

        def fill(scope: Scope, value: Expr, axes: Sequence[Axis], fixed: list[str]) -> list[str]:
            def assign(scope: Scope, positions: list[str]) -> list[str]:
                return [f"{indexed(variable.name, fixed + positions)} = {scope.scalar(value)};"]

            return over(self._interface, axes, scope, assign)

        body = [f"{real_type(self._sizes(axes))} {variable.name};"]
        if len(values) == 1:
            body += fill(self._scope, values[0], axes, [])
        else:
            for position, value in enumerate(values):
                body += fill(held(self._scope, axes[0], position), value, axes[1:], [str(position + 1)])
        types = self._argument_types()
        arguments = [name for name in mentioned("\n".join(body), types) if name != variable.name]
        name = self._interface.names.claim(f"{variable.name}_{word}")
        header = f"{_unsized(len(axes))} {name}({', '.join(f'{types[a]} {a}' for a in arguments)})"
        comment = f"// The {word} {'bound ' * (word in ('lower', 'upper'))}of each entry of {variable.name}."
        self.functions.append("\n".join([comment, *block(header, [*body, f"return {variable.name};"])]))
        return f"{name}({', '.join(arguments)})"

    def _argument_types(self) -> dict[str, str]:
        types = dict.fromkeys(["K", *self._interface.levels.values()], "int")
        for constant in self._interface.model.constants:
            rank = np.ndim(constant.value)
            types[self._scope.arrays[constant.ident]] = _unsized(rank, "real" if rank > 1 else "vector")
        for variable in (variable for group in self._variables.values() for variable in group):
            element = "matrix" if variable.parameter.space in _MATRIX_TYPES else "vector"
            types[variable.name] = _unsized(len(variable.axes + variable.parameter.event), element)
        return types

    def _angle(self, parameter: Parameter, parts: Sequence[Variable], declaration: str) -> list[str]:
        name, axes = self._scope.arrays[parameter.ident], parameter.axes + parameter.event
        if not axes:
            return [f"{declaration} = angle_jacobian({parts[0].name});"]

        def assign(_: Scope, positions: list[str]) -> list[str]:
            return [f"{indexed(name, positions)} = angle_jacobian({indexed(parts[0].name, positions)});"]

        return [f"{declaration};", *over(self._interface, axes, self._scope, assign)]

    def _ordered(self, parameter: Parameter, parts: Sequence[Variable], declaration: str) -> list[str]:
        name, axes = self._scope.arrays[parameter.ident], parameter.axes + parameter.event
        if len(axes) == 1:
            return [f"{declaration} = [{', '.join(part.name for part in parts)}]';"]

        def assign(scope: Scope, positions: list[str]) -> list[str]:
            return [f"{indexed(name, positions)} = {scope.entry(parameter.ident, positions)};"]

        return [f"{declaration};", *over(self._interface, axes, self._scope, assign)]

    def _simplex(self, parameter: Parameter, parts: Sequence[Variable], declaration: str) -> list[str]:
        name = self._scope.arrays[parameter.ident]
        lines = [f"{declaration};"]
        if parameter.mask:
            count, size = self._sizes(parameter.axes + parameter.event)
            lines = [f"{declaration} = rep_array(zeros_vector({size}), {count});"]
            rows = enumerate(parameter.mask, 1)
            lines += [f"{name}[{i}, {row.index(True) + 1}] = 1;" for i, row in rows if sum(row) == 1]
        for part in parts:
            lines += self._simplex_part(name, part)
        return lines

    def _simplex_part(self, name: str, part: Variable) -> list[str]:
        def assign(scope: Scope, positions: list[str]) -> list[str]:
            value = indexed(part.name, positions)
            if part.floor:
                value = f"{scope.vector(part.floor)} + {scope.scalar(1 - sum(part.floor))} * {value}"
            row = [] if part.position is None else [str(part.position + 1)]
            entries = [int_array(part.entries)] if part.parameter.mask else []
            return [f"{indexed(name, row + positions + entries)} = {value};"]

        return over(self._interface, part.axes, self._scope, assign)


def _with_role(prior: Density, role: str) -> Expr:
    return next(
        arg for slot, arg in zip(prior.family.arguments, prior.args, strict=True) if slot.role == role
    )


def _bracketed(text: str) -> str:
    """Between angle brackets, a comparison needs round ones."""
    return f"({text})" if "?" in text else text


def _unsized(rank: int, element: str = "vector") -> str:
    outer = rank - {"real": 0, "vector": 1, "matrix": 2}[element]
    return "real" if not rank else f"array[{',' * (outer - 1)}] {element}" if outer else element


def _remark(variable: Variable) -> str:
    parameter = variable.parameter
    if variable.floor:
        return f"  // shares of what the floor of {inert(parameter.name)} leaves"
    if parameter.mask and variable.position is not None:
        return f"  // the moves allowed from state {variable.position + 1}"
    return f"  // {inert(parameter.name)}" if parameter.name != parameter.ident else ""
