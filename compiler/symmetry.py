"""The permutations of the states that leave a model unchanged, and how they act on its parameters.

The model is spelt out as a set of facts, such as "the move from 1 to 2 has these log odds", in which
states are the only integers. A symmetry is a permutation that maps that set to itself.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike, NDArray

from hmmc.compiler.contrasts import Contrasts, contrasts, remeasured
from hmmc.compiler.data.bound import Data
from hmmc.compiler.functions import LogSumExp
from hmmc.compiler.ir import Axis, Constant, Density, Logit, Model, Parameter, Prior, Stationary, Values
from hmmc.compiler.permutations import Fact, Group, preserving
from hmmc.compiler.symbols import MOVE, STATE, Arg, Column, Index, Ref, entry

_STATE_AXES = ("state", "from", "to")
_COMMUTATIVE = (sympy.Add, sympy.Mul, sympy.Max, sympy.Min, sympy.And, sympy.Or, LogSumExp)


def symmetries(model: Model, data: Data | None = None) -> Group:
    """The permutations that leave the posterior density as it was.

    A `known` column tells all states apart unless `data` show that it treats some alike.
    """
    return _preserving(model, _known_sets(model, data), contrasts(model, keeping_prior=True))


def labellings(model: Model, data: Data | None = None) -> Group:
    """The permutations under which states are exchangeable: those, and any that only move a reference."""
    return _preserving(model, _known_sets(model, data), contrasts(model))


def _known_sets(model: Model, data: Data | None) -> tuple[frozenset[int], ...]:
    known: NDArray[Any] = np.zeros((0, model.K), bool)
    if data is not None and data.possible is not None:
        packed = np.unique(np.packbits(data.possible, axis=0), axis=1)
        known = np.unpackbits(packed, axis=0, count=model.K).T
    elif model.layout.known:
        known = np.eye(model.K, dtype=bool)
    return tuple(frozenset(np.flatnonzero(row).tolist()) for row in known)


def permute(model: Model, values: Values, order: ArrayLike) -> Values:
    """The parameters after one of the `labellings`, which makes old state `order[k]` the new state k.

    `order` is one permutation, or has the same leading axes as `values`, with one for each draw.
    """
    orders = np.reshape(order, (-1, model.K))
    permuted = dict(values)
    for parts in wholes(model):
        axes = parts[0].axes + parts[0].event
        arrays = [np.asarray(values[part.ident]) for part in parts]
        lead = arrays[0].ndim - len(axes)
        split = next((i for i, axis in enumerate(axes) if axis.kind == "state"), 0)
        whole = np.concatenate(arrays, axis=lead + split) if len(parts) > 1 else arrays[0]
        flat = whole.reshape(-1, *whole.shape[lead:])
        if parts[0] in contrasts(model):
            flat = remeasured(model, parts[0], flat, orders)
        else:
            flat = _reordered(model, parts, flat, orders)
        pieces = [flat.reshape(whole.shape)]
        if len(parts) > 1:
            ends = np.cumsum([array.shape[lead + split] for array in arrays])
            pieces = np.split(pieces[0], ends[:-1], axis=lead + split)
        permuted |= {part.ident: piece for part, piece in zip(parts, pieces, strict=True)}
    return permuted


def _reordered(model: Model, parts: list[Parameter], draws: NDArray[Any], orders: NDArray[Any]) -> Any:
    for i in range(draws.ndim - 1):
        sources = _sources(model, [(part.axes + part.event)[i] for part in parts], orders)
        if sources is not None:
            others = tuple(j for j in range(1, draws.ndim) if j != i + 1)
            draws = np.take_along_axis(draws, np.expand_dims(sources, others), axis=i + 1)
    return draws


def wholes(model: Model) -> list[list[Parameter]]:
    """The parameters, with those together that hold one quantity for different states."""
    found = defaultdict(list)
    for parameter in model.parameters:
        found[_identity(parameter)].append(parameter)
    return list(found.values())


def _identity(parameter: Parameter) -> Hashable:
    if all(axis.kind != "state" for axis in parameter.axes):
        return parameter.ident
    others = [axis for axis in parameter.axes + parameter.event if axis.kind != "state"]
    return f"{parameter.name} {parameter.space} {others}"


def _sources(model: Model, parts: list[Axis], orders: NDArray[Any]) -> NDArray[Any] | None:
    """The old position of each entry of an axis, for each order; None if the axis ignores states."""
    if parts[0].kind == "move":
        origins, destinations = np.array(model.moves, int).reshape(-1, 2).T
        position = np.zeros((model.K, model.K), int)
        position[origins, destinations] = range(len(origins))
        return position[orders[:, origins], orders[:, destinations]]
    if parts[0].kind in _STATE_AXES:
        states = [state for axis in parts for state in axis.states]
        place = np.zeros(model.K, int)
        place[states] = range(len(states))
        return place[orders[:, states]]
    return None


@lru_cache(maxsize=8)
def _preserving(model: Model, known: tuple[frozenset[int], ...], free: Contrasts) -> Group:
    """The `free` contrasts follow any permutation, so no fact mentions them."""
    facts = [*_chain_facts(model, free), *(("known", str(i), states) for i, states in enumerate(known))]
    for parameter in model.parameters:
        facts += () if parameter in free else _prior_facts(model, parameter)
    return preserving(facts, model.K)


def _chain_facts(model: Model, free: Contrasts) -> Iterator[Fact]:
    for i in range(model.K):
        here = _Place(model, state=i)
        for e, emission in enumerate(model.emissions):
            yield "emission", str(e), i, here.density(emission.densities[i % len(emission.densities)])
        if model.durations and (duration := model.durations[i % len(model.durations)]):
            yield "duration", i, here.density(duration)
        if not (isinstance(model.initial, Stationary) or free.start):
            yield "initial", i, here.term(entry(model.initial, i))
        for j in itertools.compress(range(model.K), model.allowed[i]):
            if isinstance(model.transition, Logit):
                yield "allowed", i, j
            else:
                yield "transition", i, j, here.term(entry(entry(model.transition, i), j))
    if isinstance(model.transition, Logit) and not free.moves:
        for m, move in enumerate(model.moves):
            yield "log odds", move, _Place(model, move=m).term(model.transition.log_odds)


def _prior_facts(model: Model, parameter: Parameter) -> Iterator[Fact]:
    name = _identity(parameter)
    positions = [
        range(len(model.moves if axis.kind == "move" else axis.states))
        if axis.kind in (*_STATE_AXES, "move")
        else range(len(parameter.priors) if i == 0 else 1)
        for i, axis in enumerate(parameter.axes)
    ]
    for index in itertools.product(*positions):
        running = dict(zip((axis.kind for axis in parameter.axes), index, strict=True))
        states = [a.states[i] for a, i in zip(parameter.axes, index, strict=True) if a.kind in _STATE_AXES]
        here = _Place(model, states[0] if states else 0, running.get("move", 0))
        subject = name, tuple(map(here.position, parameter.axes, index))
        prior = parameter.priors[index[0] if len(parameter.priors) > 1 else 0]
        if parameter.event and parameter.event[0].kind in _STATE_AXES:
            free = parameter.mask[index[0]] if parameter.mask else itertools.repeat(True)
            for n, state in enumerate(itertools.compress(parameter.event[0].states, free)):
                yield "prior", subject, state, here.share(prior, n)
        else:
            yield "prior", subject, tuple(map(here.density, prior if isinstance(prior, tuple) else [prior]))
    if parameter.ordered:
        yield "ordered", name, next(axis.states for axis in parameter.axes if axis.kind == "state")


@dataclass(frozen=True)
class _Place:
    """Spells expressions as parts of facts, with the running indices held at one state and one move."""

    model: Model
    state: int = 0
    move: int = 0

    def density(self, density: Density) -> Fact:
        return density.family.name, self.term(density.parts)

    def share(self, prior: Prior, position: int) -> Fact:
        """What a prior on a vector says about one of its entries."""
        if isinstance(prior, tuple):
            return self.density(prior[position]) if prior else None
        if not prior.family.support.rank:
            return self.density(prior)
        return prior.family.name, tuple(self.term(entry(arg, position)) for arg in prior.args)

    def term(self, arg: Arg) -> Fact:
        if arg is None or isinstance(arg, Column):
            return arg
        if isinstance(arg, tuple):
            return tuple(map(self.term, arg))
        if isinstance(arg, Ref):
            return self._reference(arg)
        if arg.is_Atom:
            return _numbers(float(arg)) if arg.is_number else str(arg)
        parts = tuple(map(self.term, arg.args))
        if isinstance(arg, _COMMUTATIVE):
            return type(arg).__name__, frozenset((part, str(n)) for part, n in Counter(parts).items())
        return type(arg).__name__, parts

    def position(self, axis: Axis, index: Index) -> Fact:
        if axis.kind == "move":
            return self.model.moves[index if isinstance(index, int) else self.move]
        if axis.kind in _STATE_AXES:
            return axis.states[index] if isinstance(index, int) else self.state
        return str(index)

    def _reference(self, ref: Ref) -> Fact:
        array = self.model.array(ref.ident)
        if not isinstance(array, Constant):
            return _identity(array), tuple(map(self.position, array.axes + array.event, ref.index))
        held: dict[Index, int] = {STATE: self.state, MOVE: self.move}
        factors = tuple(i for i in ref.index if isinstance(i, Column))
        value = _numbers(_picked(array.value, [held.get(i, i) for i in ref.index]))
        return (factors, value) if factors else value


def _picked(value: Any, index: list[Index]) -> Any:
    """Part of a nest of tuples; a factor keeps all its levels."""
    if not index:
        return value
    if isinstance(index[0], int):
        return _picked(value[index[0]], index[1:])
    return tuple(_picked(level, index[1:]) for level in value)


def _numbers(value: Any) -> Fact:
    """Rounded, so that `1 - 0.9` is the same as `0.1`."""
    return tuple(map(_numbers, value)) if isinstance(value, tuple) else f"{value + 0.0:.13g}"
