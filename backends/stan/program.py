"""The model as a Stan program."""

from typing import Any

import numpy as np

from hmmc.backends.stan.chain import markov_statements
from hmmc.backends.stan.constraints import Constraints
from hmmc.backends.stan.declarations import assembly, declaration
from hmmc.backends.stan.emissions import Emissions
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, mentioned, paragraphs, render, wrapped
from hmmc.backends.stan.library import library, link
from hmmc.backends.stan.loops import array_type, over, real_type
from hmmc.backends.stan.names import inert
from hmmc.backends.stan.printer import Scope, indexed
from hmmc.backends.stan.priors import prior_statements
from hmmc.backends.stan.semi_markov import semi_markov_statements
from hmmc.backends.stan.variables import stan_variables
from hmmc.compiler.ir import Derived, Model


def print_program(model: Model, *, priors: bool = True) -> str:
    """A program that needs nothing but Stan and the data of `program_data`.

    Its target holds every constant of the log-likelihood. A model with no parameter has no target, and
    generates `log_likelihood` instead.
    """
    interface = Interface(model)
    variables = stan_variables(interface)
    constraints = Constraints(interface, variables)
    blocks = {
        "parameters": [declaration(interface, v, constraints) for group in variables.values() for v in group],
        "transformed parameters": paragraphs(
            assembly(interface, p, variables[p.ident]) for p in model.parameters
        ),
    }
    emissions = Emissions(interface)
    total = "target" if model.parameters else "log_likelihood"
    constants = [f"{total} += {name};" for name in emissions.constants]
    recursion = semi_markov_statements if model.durations else markov_statements
    likelihood = paragraphs([emissions.statements, recursion(interface, total) + constants])
    derived = [_derived(interface, quantity) for quantity in model.derived]
    if model.parameters:
        prior = [line for p in model.parameters if priors for line in prior_statements(interface, p)]
        blocks["model"] = paragraphs([prior, likelihood])
    else:
        derived.insert(0, ["real log_likelihood = 0;", *block("", likelihood)])
    blocks["generated quantities"] = [line for lines in derived for line in lines]
    return _assembled(interface, emissions.prepared, constraints.functions, blocks)


def _assembled(
    interface: Interface, prepared: list[str], own_functions: list[str], blocks: dict[str, list[str]]
) -> str:
    """Put before the blocks just the functions, data and constants that they use."""
    model = interface.model
    code = "\n".join([*own_functions, *prepared, *(line for lines in blocks.values() for line in lines)])
    functions = [*link(code, library()), *own_functions]
    constants = {interface.scope.arrays[constant.ident]: constant.value for constant in model.constants}
    known = [f"int K = {model.K};{_state_names(model)}"]
    known += [_constant(name, constants[name]) for name in mentioned(code, constants)]
    inputs = {item.name: item for item in interface.inputs}
    used = mentioned(code, inputs)
    used += mentioned(" ".join(inputs[name].type for name in used), inputs)
    first = {
        "functions": paragraphs(function.splitlines() for function in functions),
        "data": [f"{i.type} {i.name};  // {i.comment}" for i in interface.inputs if i.name in used],
        "transformed data": known + prepared,
    }
    kind = "hidden semi-Markov" if model.durations else "hidden Markov"
    summary = f"A {kind} model with {model.K} state{'s' * (model.K > 1)}."
    lines = render("program.stan.jinja", title=inert(model.name), summary=summary, blocks=first | blocks)
    return "".join(f"{part}\n" for line in lines for part in wrapped(line))


def _state_names(model: Model) -> str:
    named = any(not label.isdecimal() for label in model.states)
    return f"  // states: {inert(', '.join(model.states))}" if named else "  // states"


def _constant(name: str, value: Any) -> str:
    def nested(part: Any) -> str:
        return f"{{{', '.join(map(nested, part))}}}" if np.ndim(part) else Scope().scalar(part)

    sizes = [str(size) for size in np.shape(value)]
    if len(sizes) == 1:
        return f"{real_type(sizes)} {name} = {Scope().vector(tuple(value))};"
    return f"{array_type(sizes, 'real')} {name} = {nested(value)};"


def _derived(interface: Interface, quantity: Derived) -> list[str]:
    name, rank = interface.scope.arrays[quantity.ident], len(quantity.event)
    sizes = interface.sizes(quantity.axes + quantity.event)
    kind = array_type(sizes[:-2], f"matrix[{', '.join(sizes[-2:])}]") if rank == 2 else real_type(sizes)
    if not quantity.axes:
        return [f"{kind} {name} = {interface.scope.of_rank(rank, quantity.expression)};"]

    def assign(scope: Scope, positions: list[str]) -> list[str]:
        return [f"{indexed(name, positions)} = {scope.of_rank(rank, quantity.expression)};"]

    return [f"{kind} {name};", *over(interface, quantity.axes, interface.scope, assign)]
