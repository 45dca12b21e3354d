"""The portable log-likelihood of a generated module: the rows' densities, the moves, the start, the sum."""

from hmmc.backends.numpyro.printer import Block, Frame
from hmmc.backends.numpyro.semi_markov import write_semi_markov
from hmmc.compiler import formula
from hmmc.compiler.ir import Density, Emission, Logit, Stationary
from hmmc.compiler.split import split
from hmmc.compiler.symbols import Column, Expr, Ref, columns_in

_ROWS = Frame(1)
_FIRST_ROWS = Frame(1, rows="[first]")


def write_likelihood(block: Block) -> str:
    """Adds the lines to `block`, and gives the value to return."""
    log_density = _log_density(block)
    transition = _transition(block)
    if block.model.durations:
        return write_semi_markov(block, _initial(block, transition), transition, log_density)
    return f"forward({_initial(block, transition)}, {transition}, {log_density}, starts)"


def _formula(block: Block, expr: Expr, prefix: str) -> str:
    """Code for a formula over (states, rows), after lines for what depends on parameters or data alone."""
    parts = split(expr, prefix, [*block.scope.arrays, *block.scope.columns])
    hoisted: dict[Expr, Expr] = {**parts.parameters, **parts.data}
    names = {symbol: block.assign(_name(block, symbol), block.code(part)) for symbol, part in hoisted.items()}
    outside, block.known = block.known, block.known | names
    code = block.code(parts.mixed + parts.data_only)
    block.known = outside
    return code


def _name(block: Block, symbol: Ref | Column) -> str:
    return block.scope.numbered(symbol.ident if isinstance(symbol, Ref) else symbol.name)


def _log_density(block: Block) -> str:
    block.comment("The log density of each row in each state.")
    block.assign("log_density", "jnp.zeros((K, T))")
    for emission in block.model.emissions:
        _add_emission(block, emission)
    if block.model.layout.known:
        block.comment("Known states rule out the others.")
        block.assign("log_density", "jnp.where(possible, log_density, -jnp.inf)")
    return "log_density"


def _add_emission(block: Block, emission: Emission) -> None:
    scope, first = block.scope, emission.columns[0]
    columns = ", ".join(scope.columns[column.name] for column in emission.columns)
    families = dict.fromkeys(_describe(density) for density in emission.densities)
    block.comment(f"{columns}: {' or '.join(families)}.")
    multivariate = emission.densities[0].family.support.rank > 0
    if multivariate:
        block.assign("observed", f"stack({columns})")
        block.assign("gaps", "(patterns, pattern) if len(patterns) else None")
    terms = []
    for state, density in enumerate(emission.densities, 1):
        stem = first.name if len(emission.densities) == 1 else f"{first.name}_{state}"
        code = _density(block, density, first, f"{stem}_")
        terms.append(block.assign(scope.fresh(f"{stem}_term"), code))
    term = terms[0] if len(terms) == 1 else f"stack({', '.join(terms)}, axis=0).reshape(K, -1)"
    term = term if multivariate else f"jnp.where({scope.scored[first.name]}, {term}, 0)"
    block.assign("log_density", f"log_density + {term}")


def _describe(density: Density) -> str:
    return "zero-inflated " * (density.zero is not None) + "truncated " * density.is_cut + density.family.name


def _density(block: Block, density: Density, y: Column, prefix: str) -> str:
    family = density.family
    if family.formulas and (not family.joint or density.is_cut or density.zero is not None):
        return _formula(block, formula.log_density(formula.spelled_out(density, block.model), y), prefix)
    assert family.joint is not None
    args = ", ".join(map(block.code, density.args))
    args = f"observed, {args}, gaps" if family.support.rank else f"{block.code(y)}, {args}"
    return f"{family.joint.log_density.__name__}(jnp, special, {args})"


def _transition(block: Block) -> str:
    model, link = block.model, block.model.transition
    block.comment(
        "[i, j, t] is the probability of moving from i into j at row t; one matrix may serve all rows."
    )
    if isinstance(link, Logit) or isinstance(model.initial, Stationary):
        everything = all(map(all, model.allowed))
        block.assign("allowed", "[[True] * K] * K" if everything else str(list(map(list, model.allowed))))
    if isinstance(link, Logit):
        log_odds = block.assign(block.scope.fresh("log_odds"), block.code(link.log_odds))
        code = f"logit_matrix({log_odds}, allowed)"
    else:
        matrix = block.code(link, _ROWS)
        code = f"jnp.moveaxis({matrix}, 0, -1)" if columns_in(link) else f"{matrix}[..., None]"
    return block.assign(block.scope.fresh("matrices"), code)


def _initial(block: Block, transition: str) -> str:
    """(K, 1 or S). Under `Stationary` it is the equilibrium of the matrix, whatever the stays."""
    model = block.model
    block.comment("The distribution of the state in each sequence's first row.")
    if model.initial_features:
        block.assign("first", "starts[:-1]")
    if isinstance(model.initial, Stationary):
        code = f"equilibrium(jnp, {transition}{'[..., first]' * bool(model.transition_features)}, allowed)"
    else:
        code = block.code(model.initial, _FIRST_ROWS) + (".T" if model.initial_features else "[:, None]")
    return block.assign(block.scope.fresh("start"), code)
