"""Parameters that are log odds against a reference state which is only a convention.

`InitialSoftmax` measures against state 1, and a row that cannot stay against its lowest destination. When
states are renumbered, such parameters can be measured anew against the new reference, which leaves the
likelihood as it was. A prior that is not centred on zero says something of the reference, and so fixes it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from hmmc.compiler.ir import Density, Logit, Model, Parameter, Stationary
from hmmc.compiler.symbols import MOVE, Arg, Expr, Ref, refs_in, scalars

_SYMMETRIC = (
    "Gaussian",
    "Cauchy",
    "Student",
    "Laplace",
    "MVGaussian",
    "MVStudent",
)  # about the first argument


@dataclass(frozen=True)
class Contrasts:
    """Those of the start and those of the moves."""

    start: tuple[Parameter, ...] = ()
    moves: tuple[Parameter, ...] = ()

    def __contains__(self, parameter: Parameter) -> bool:
        return parameter in self.start or parameter in self.moves


@lru_cache(maxsize=16)
def contrasts(model: Model, *, keeping_prior: bool = False) -> Contrasts:
    """With `keeping_prior`, only those between two states, where a new reference just changes their sign."""
    loose = [row for i, row in enumerate(model.allowed) if not row[i]]
    several = any(sum(row) > 2 for row in loose)
    start, moves = _of_start(model), _of_moves(model) if loose else ()
    if several and (keeping_prior or any(parameter.random_effect for parameter in moves)):
        moves = ()
    return Contrasts(() if keeping_prior and model.K > 2 else start, moves)


def remeasured(model: Model, parameter: Parameter, draws: NDArray[Any], orders: NDArray[Any]) -> NDArray[Any]:
    """Draws of a contrast after old state `orders[draw, k]` has become state k. One order may serve all."""
    kinds = [axis.kind for axis in parameter.axes]
    if "move" in kinds:
        origins, destinations = np.transpose(model.moves)
        place = np.zeros((model.K, model.K), int)
        place[origins, destinations] = 1 + np.arange(len(origins))
        references = [model.references[origin] for origin in origins]
        own, base = (place[orders[:, origins], orders[:, ends]] for ends in (destinations, references))
    else:
        own, base = orders[:, 1:], orders[:, :1]
    axis = 1 + kinds.index("move" if "move" in kinds else "state")
    with_reference = np.insert(draws, 0, 0.0, axis=axis)
    others = [i for i in range(1, draws.ndim) if i != axis]
    own, base = (np.take_along_axis(with_reference, np.expand_dims(p, others), axis) for p in (own, base))
    return own - base


def _of_start(model: Model) -> tuple[Parameter, ...]:
    initial = model.initial
    if not isinstance(initial, tuple) or not all(isinstance(share, sympy.exp) for share in initial):
        return ()
    scores = [share.args[0] - initial[0].args[0] for share in initial[1:]]
    idents = {ref.ident for ref in refs_in(initial)}
    for parameter in model.parameters:
        if idents == {parameter.ident} and [a.states for a in parameter.axes] == [tuple(range(1, model.K))]:
            return (parameter,) if _is_neutral(parameter) and _follow_rows(scores) else ()
    return ()


def _follow_rows(scores: list[Expr]) -> bool:
    """Whether score i is one linear function of row i of an array."""
    first = refs_in(scores[0])
    rows = [{ref: Ref(ref.ident, i, *ref.index[1:]) for ref in first} for i in range(len(scores))]
    return _is_linear(scores[0], first) and [scores[0].xreplace(row) for row in rows] == scores


def _of_moves(model: Model) -> tuple[Parameter, ...]:
    if not isinstance(model.transition, Logit):
        return ()
    log_odds = model.transition.log_odds
    running = [ref for ref in refs_in(log_odds) if MOVE in ref.index]
    arrays = [model.array(ident) for ident in dict.fromkeys(ref.ident for ref in running)]
    found = tuple(array for array in arrays if isinstance(array, Parameter) and _is_neutral(array))
    elsewhere = {ref.ident for ref in refs_in(_outside_moves(model))}
    alone = len(found) == len(arrays) and not any(parameter.ident in elsewhere for parameter in found)
    return found if alone and _is_linear(log_odds, running) else ()


def _outside_moves(model: Model) -> Arg:
    densities = [*model.durations, *(density for e in model.emissions for density in e.densities)]
    for prior in (prior for parameter in model.parameters for prior in parameter.priors):
        densities += prior if isinstance(prior, tuple) else [prior]
    start = None if isinstance(model.initial, Stationary) else model.initial
    return start, *(density.parts for density in densities if density)


def _is_linear(expr: Expr, refs: list[Ref]) -> bool:
    """Whether it is a weighted sum of `refs`, with weights that no state or move changes."""
    weights = tuple(expr.diff(ref) for ref in refs)
    return expr.xreplace(dict.fromkeys(refs, sympy.S.Zero)) == 0 and _names_no_state(weights)


def _is_neutral(parameter: Parameter) -> bool:
    """Whether all entries have one prior, which is symmetric about zero."""
    prior = parameter.priors[0]
    if len(set(parameter.priors)) > 1 or parameter.ordered or not isinstance(prior, Density) or prior.is_cut:
        return False
    centred = prior.family.name in _SYMMETRIC and all(centre.is_zero for centre in scalars(prior.args[0]))
    return (centred or prior.family.name == "ImproperUniform") and _names_no_state(prior.args)


def _names_no_state(arg: Arg) -> bool:
    return not any(ref.index for ref in refs_in(arg))
