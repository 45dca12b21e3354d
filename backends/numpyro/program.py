"""Prints a model as a NumPyro module that runs without hmmc. Nothing here imports JAX."""

import sys
from collections import defaultdict
from functools import cache

import jinja2

from hmmc.backends.numpyro.embed import embed, names_read
from hmmc.backends.numpyro.likelihood import write_likelihood
from hmmc.backends.numpyro.preparation import write_preparation
from hmmc.backends.numpyro.printer import Block, composite_functions
from hmmc.backends.numpyro.priors import has_hyperparameters, write_priors
from hmmc.backends.numpyro.scope import Scope
from hmmc.backends.numpyro.wrapping import fitted, mapping
from hmmc.compiler.ir import Model


def print_program(model: Model) -> str:
    scope = Scope(model)
    prior, likelihood, preparation = Block(scope), Block(scope), Block(scope)
    write_priors(prior)
    result = write_likelihood(likelihood)
    arrays = write_preparation(preparation)
    lines = [*likelihood.lines, *(inner for line in likelihood.lines for inner in line.body or ())]
    read = names_read("\n".join([result, *(line.value for line in lines)]))
    functions = _template("functions").render(
        prior=prior,
        has_hyperparameters=has_hyperparameters(model),
        levels=list(scope.levels.values()),
        parameters={p.ident: scope.arrays[p.ident] for p in model.parameters},
        likelihood=likelihood,
        result=result,
        rows=scope.columns[model.observed[0].name],
        data=[name for name in arrays if name in read],
        preparation=preparation,
        arrays=arrays,
    )
    formulas = _template("formulas").render(formulas=composite_functions(scope))
    runtime = embed(functions + formulas, scope.modules)
    return _template("program").render(
        model=model,
        imports=_import_groups([("", "numpyro"), *runtime.imports]),
        functions=functions,
        formulas=formulas,
        helpers=runtime.definitions,
    )


def _import_groups(imports: list[tuple[str, str]]) -> list[list[str]]:
    """The standard library's statements, and then the others."""
    names = defaultdict(list)
    for origin, name in sorted(imports):
        names[origin].append(name)
    statements = [f"import {name}" for name in names.pop("")]
    statements += [f"from {origin} import {', '.join(found)}" for origin, found in names.items()]
    standard = [line for line in statements if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    return [group for group in (standard, [line for line in statements if line not in standard]) if group]


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hmmc.backends.numpyro"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(fitted=fitted, mapping=mapping, literal=repr)
    return environment.get_template(f"{name}.py.jinja")
