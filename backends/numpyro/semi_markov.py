"""The lines of a generated module that give the laws of the stays and sum over them."""

import sympy

from hmmc.backends.numpyro.printer import Block, Frame, Line
from hmmc.compiler import stays
from hmmc.compiler.ir import Stationary
from hmmc.compiler.symbols import STATE, Expr

_STAYS = Frame(2, {STATE: 0}, rows="[row]")
_LENGTH = sympy.Symbol("length", real=True)


def write_semi_markov(block: Block, initial: str, transition: str, log_density: str) -> str:
    """Adds the lines to `block`, and gives the value to return."""
    densities = stays.stay_densities(block.model)
    block.comment("The law of a stay that begins at `row`.")
    log_stays = [stays.log_stay(density, _LENGTH) if density else -sympy.oo for density in densities]
    laws = [_define(block, "log_stay", "length, row", log_stays)]
    # With an absorbing state, a unique equilibrium lies wholly in it and is no different from a fresh start.
    if isinstance(block.model.initial, Stationary) and None not in densities:
        laws.append(_define(block, "mean_stay", "row", [stays.mean_stay(d) for d in densities if d]))
    longest = sympy.Max(*(stays.longest_stay(density) if density else sympy.oo for density in densities))
    lengths = f"lengths[:{int(longest)}]" if longest.is_Number and longest.is_finite else "lengths"
    return f"semi_markov({', '.join([initial, transition, log_density, 'starts', lengths, *laws])})"


def _define(block: Block, name: str, arguments: str, formulas: list[Expr]) -> str:
    """A local function, from one formula that runs over the states or from one for each."""
    body = Block(block.scope)
    body.arrays, body.known = block.arrays, {_LENGTH: "length"}
    parts = [body.code(formula, _STAYS) for formula in formulas]
    value = parts[0] if len(parts) == 1 else f"stack({', '.join(parts)}, axis=0).reshape(K, -1)"
    name = block.scope.fresh(name)
    block.lines.append(Line(f"{name}({arguments})", value, body=tuple(body.lines)))
    return name
