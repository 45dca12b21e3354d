"""The priors' statements: Stan's own distributions where it has them, and the family's formula otherwise."""

from collections.abc import Sequence

import sympy

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.loops import held, over, running_index
from hmmc.backends.stan.printer import Scope, indexed, int_array
from hmmc.compiler import formula
from hmmc.compiler.ir import Axis, Density, Model, Parameter, Prior
from hmmc.compiler.symbols import Arg, Expr, refs_in

_VALUE = sympy.Symbol("_value", real=True)


def prior_statements(interface: Interface, parameter: Parameter) -> list[str]:
    if len(parameter.priors) == 1 and parameter.mask is None:
        return _block(interface, parameter, parameter.priors[0], None)
    return [
        line
        for position in range(len(parameter.mask or parameter.priors))
        if parameter.mask is None or sum(parameter.mask[position]) > 1
        for line in _block(interface, parameter, parameter.priors[position % len(parameter.priors)], position)
    ]


def _block(interface: Interface, parameter: Parameter, prior: Prior, position: int | None) -> list[str]:
    """For the whole parameter, or for one position of its first axis."""
    name, scope, axes, fixed = interface.scope.arrays[parameter.ident], interface.scope, parameter.axes, []
    if position is not None:
        scope, axes, fixed = held(scope, axes[0], position), axes[1:], [str(position + 1)]
    entries = _free_entries(parameter, position)

    def each(density: Density, axes: Sequence[Axis], last: Sequence[str] = ()) -> list[str]:
        if _is_flat(density):
            return []

        def body(scope: Scope, positions: list[str]) -> list[str]:
            return _statements(density, indexed(name, [*fixed, *positions, *last]), scope, interface.model)

        return over(interface, axes, scope, body)

    if isinstance(prior, tuple) and len(set(prior)) == 1:
        prior = prior[0]
    every, free = axes + parameter.event, [int_array(entries)] if parameter.mask else []
    if isinstance(prior, Density):
        if prior.family.support.rank:
            return each(prior, axes, free)
        if every and _takes_vector(prior, every[-1], interface.model):
            return each(prior, every[:-1], free)
        if not parameter.mask:
            return each(prior, every)
        prior = (prior,) * len(entries)
    return [line for j, f in zip(entries, prior, strict=True) for line in each(f, axes, [str(j + 1)])]


def _free_entries(parameter: Parameter, position: int | None) -> list[int]:
    if parameter.mask and position is not None:
        return [j for j, free in enumerate(parameter.mask[position]) if free]
    return list(range(len(parameter.event[-1].labels))) if parameter.event else []


def _statements(density: Density, value: str, scope: Scope, model: Model) -> list[str]:
    """The declaration keeps the value within the cut, so only the cut's probability is left to add."""
    family = density.family
    if family.stan and not density.wound:
        pairs = zip(family.arguments, density.args, strict=True)
        arguments = {slot.name: scope.of_rank(slot.domain.rank, arg) for slot, arg in pairs}
        listed = ", ".join(argument.format(**arguments) for argument in family.stan.arguments)
        lines = [f"{value} ~ {family.stan.name}({listed});"]
    else:
        term = formula.log_density(Density(family, density.args, wound=density.wound), _VALUE)
        lines = [f"// {value} ~ {family.name}", f"target += {scope.knowing({_VALUE: value}).scalar(term)};"]
    if (normaliser := _varying_normaliser(density, model)) is not None:
        lines += ["// The cut prior is renormalised.", f"target += {scope.scalar(-normaliser)};"]
    return lines


def _varying_normaliser(density: Density, model: Model) -> Expr | None:
    """The log probability within the cut, if it depends on parameters."""

    def varies(arg: Arg) -> bool:
        return any(isinstance(model.array(ref.ident), Parameter) for ref in refs_in(arg))

    normaliser = formula.log_normaliser(density) if density.is_cut and varies(density.parts) else None
    return normaliser if varies(normaliser) else None


def _is_flat(density: Density) -> bool:
    family = density.family
    if family.formulas is None or refs_in(density.args):
        return False
    term = formula.log_density(Density(family, density.args), _VALUE)
    return not term.replace(lambda e: e.is_Piecewise, _without_walls).has(_VALUE)


def _without_walls(choice: Expr) -> Expr:
    finite = {value for value, _ in choice.args if value != -sympy.oo}
    return finite.pop() if len(finite) == 1 else choice


def _takes_vector(density: Density, axis: Axis, model: Model) -> bool:
    """Whether one statement can cover a whole axis."""
    runs = any(running_index(axis) in ref.index for ref in refs_in(density.parts))
    native = bool(density.family.stan) and not density.wound
    return native and not runs and _varying_normaliser(density, model) is None
