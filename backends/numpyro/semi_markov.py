"""The lines of a generated module that give the laws of the stays and sum over them."""

from collections.abc import Callable

import sympy

from hmmc.backends.numpyro.printer import Block, Frame, Line
from hmmc.compiler import stays
from hmmc.compiler.ir import Density, Stationary
from hmmc.compiler.symbols import STATE, Expr

_STAYS = Frame(2, {STATE: 0}, rows="[row]")
_LENGTH = sympy.Symbol("length", real=True)


def write_semi_markov(block: Block, initial: str, transition: str, log_density: str) -> str:
    """Adds the lines to `block`, and gives the value to return."""
    model = block.model
    block.comment("A stay that begins at `row` lasts `length` rows, or longer: the log probabilities.")
    log_stay = _define(block, "log_stay", stays.log_stay, -sympy.oo)
    laws = [_define(block, "log_longer", stays.log_longer_stay, sympy.S.Zero)]
    if isinstance(model.initial, Stationary):
        laws.append(_define(block, "log_rest", stays.log_rest_of_stay, sympy.S.Zero))
    longest = sympy.Max(*(stays.longest_stay(d) for d in stays.stay_densities(model) if d))
    lengths = f"lengths[:{int(longest)}]" if longest.is_Number and longest.is_finite else "lengths"
    if not model.duration_features:
        log_stay = f"{log_stay}({lengths}, 0)"
    recursion = "semi_markov_in_equilibrium" if isinstance(model.initial, Stationary) else "semi_markov"
    return f"{recursion}({', '.join([initial, transition, log_density, 'starts', lengths, log_stay, *laws])})"


def _define(block: Block, name: str, formula: Callable[[Density, Expr], Expr], absorbed: Expr) -> str:
    """A function of (length, row) over the states. An absorbing state has the value `absorbed`."""
    body = Block(block.scope)
    body.arrays, body.known = block.arrays, {_LENGTH: "length"}
    body.assign("length", "length.astype(float)")
    densities = stays.stay_densities(block.model)
    parts = [body.code(formula(density, _LENGTH) if density else absorbed, _STAYS) for density in densities]
    value = parts[0] if len(parts) == 1 else f"stack({', '.join(parts)}, length, axis=0)[:K]"
    name = block.scope.fresh(name)
    block.lines.append(Line(f"{name}(length, row)", value, body=tuple(body.lines)))
    return name
