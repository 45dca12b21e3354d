"""The `parameters` block, and the `transformed parameters` that put parts together."""

from collections.abc import Sequence

from hmmc.backends.stan.constraints import Constraints
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.loops import array_type, over, real_type
from hmmc.backends.stan.names import inert
from hmmc.backends.stan.printer import Scope, indexed, int_array
from hmmc.backends.stan.variables import Variable, ordered_type
from hmmc.compiler.ir import Parameter

_MATRIX_TYPES = {"cholesky_corr": "cholesky_factor_corr", "covariance": "cov_matrix"}


def declaration(interface: Interface, variable: Variable, constraints: Constraints) -> str:
    parameter = variable.parameter
    sizes = interface.sizes(variable.axes + parameter.event)
    if parameter.space in _MATRIX_TYPES:
        kind = array_type(sizes[:-2], f"{_MATRIX_TYPES[parameter.space]}[{sizes[-1]}]")
    elif parameter.space == "simplex":
        kind = array_type(sizes[:-1], f"simplex[{len(variable.entries) if parameter.mask else sizes[-1]}]")
    elif parameter.ordered and variable.position is None:
        kind = f"{ordered_type(parameter)}[{sizes[0]}]"
    else:
        kind = real_type(sizes, "" if parameter.space == "circle" else constraints.of(variable))
    return f"{kind} {variable.name};{_remark(variable)}"


def assembly(interface: Interface, parameter: Parameter, parts: Sequence[Variable]) -> list[str]:
    """The statements that make a parameter from its parts; none if it is declared as it is."""
    name, axes = interface.scope.arrays[parameter.ident], parameter.axes + parameter.event
    if [part.name for part in parts] == [name]:
        return []
    declared = f"{real_type(interface.sizes(axes))} {name}"
    if parameter.ordered:
        return [f"{declared} = [{', '.join(part.name for part in parts)}]';"]
    if parameter.space == "circle":

        def wrap(_: Scope, positions: list[str]) -> list[str]:
            target = indexed(name, positions) if axes else declared
            return [f"{target} = angle_jacobian({indexed(parts[0].name, positions)});"]

        return [f"{declared};"] * bool(axes) + over(interface, axes, interface.scope, wrap)
    lines = [f"{declared};"]
    if parameter.mask:
        count, size = interface.sizes(axes)
        lines = [f"{declared} = rep_array(zeros_vector({size}), {count});"]
        lines += [
            f"{name}[{i}, {r.index(True) + 1}] = 1;" for i, r in enumerate(parameter.mask, 1) if sum(r) == 1
        ]
    return lines + [line for part in parts for line in _simplex_part(interface, name, part)]


def _simplex_part(interface: Interface, name: str, part: Variable) -> list[str]:
    row = [] if part.position is None else [str(part.position + 1)]
    entries = [int_array(part.entries)] if part.parameter.mask else []

    def assign(scope: Scope, positions: list[str]) -> list[str]:
        value = indexed(part.name, positions)
        if part.floor:
            value = f"{scope.vector(part.floor)} + {scope.scalar(1 - sum(part.floor))} * {value}"
        return [f"{indexed(name, row + positions + entries)} = {value};"]

    return over(interface, part.axes, interface.scope, assign)


def _remark(variable: Variable) -> str:
    parameter = variable.parameter
    if variable.floor:
        return f"  // shares of what the floor of {inert(parameter.name)} leaves"
    if parameter.mask and variable.position is not None:
        return f"  // the moves allowed from state {variable.position + 1}"
    return f"  // {inert(parameter.name)}" if parameter.name != parameter.ident else ""
