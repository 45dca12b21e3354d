"""What a guessed path of states asks of each part of a model: its densities, stays, moves and start."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmmc.compiler.data.bound import Data
from hmmc.compiler.families.record import PROBABILITY, REAL, Domain, Family
from hmmc.compiler.ir import Density, Logit, Model, Parameter, Stationary, Values
from hmmc.compiler.symbols import MOVE, STATE, Arg, Column, Ref, columns_in, refs_in
from hmmc.fitting.curvature import Array
from hmmc.fitting.matching import Cases, Target, link, read
from hmmc.fitting.partitions import Path

_MOST_ROWS = 5000  # of one state; more would not improve a start
_MOST_CASES = 200  # of a move or a first row, where the same is wanted in all
_RARE = 10  # times that a move is made
_STEEP = 50.0  # log odds for each standard deviation of a covariate


@dataclass(frozen=True, eq=False)
class Sample:
    """The values that one state's density should describe, and the rows where they stand."""

    density: Density
    state: int
    y: Array
    rows: Array
    weights: Array


def emission_samples(model: Model, data: Data, path: Path, skip_empty: bool, loan: float) -> Iterator[Sample]:
    """A state with too few distinct values borrows from all rows. A `loan` of 1 keeps it from collapsing."""
    whole = any(parameter.random_effect for parameter in model.parameters)
    for emission in model.emissions:
        seen = np.flatnonzero(np.all([data.scored[column.name] for column in emission.columns], axis=0))
        columns, labels = [data.arrays[column.name] for column in emission.columns], path[seen]
        for state in range(model.K if len(seen) else 0):
            density = emission.densities[state % len(emission.densities)]
            rows = seen[labels == state]
            if not len(rows) and skip_empty:
                continue
            rows = rows if whole else _thinned(rows, _MOST_ROWS)
            weights = np.ones(len(rows))
            if len(rows) < 2 + len(columns) or (_is_continuous(density) and not np.ptp(columns[0][rows])):
                others = _thinned(seen, _MOST_CASES)
                weights = np.append(weights, np.full(len(others), loan * (1 + len(rows) / 10) / len(others)))
                rows = np.append(rows, others)
            y = np.stack([column[rows] for column in columns], axis=-1)
            yield Sample(density, state, y if density.family.support.rank else y[:, 0], rows, weights)


def stay_samples(model: Model, data: Data, path: Path) -> Iterator[Sample]:
    begins = np.union1d(np.flatnonzero(np.diff(path)) + 1, data.starts) if model.durations else data.starts
    for state in range(model.K if model.durations else 0):
        density, own = model.durations[state % len(model.durations)], path[begins[:-1]] == state
        if density and own.any():
            counts = np.diff(begins)[own] - density.family.stay_offset
            yield Sample(density, state, counts.astype(float), begins[:-1][own], np.ones(len(counts)))


def density_targets(sample: Sample, data: Data, values: Values, net: bool = False) -> Iterator[Target]:
    """Each argument should be its family's guess, and a location should also follow the rows.

    With `net`, the guesses are made from what is left once the location at `values` is taken out.
    """
    density, family = sample.density, sample.density.family
    if density.zero is not None:
        zeros = np.average(sample.y == 0, weights=sample.weights) / (1 if _is_continuous(density) else 2)
        yield from _targets(density.zero, PROBABILITY, _cases(sample, data), zeros, sample.weights)
        kept = sample.y != 0
        sample = replace(sample, y=sample.y[kept], rows=sample.rows[kept], weights=sample.weights[kept])
    if not len(sample.y):
        return
    cases, location = _cases(sample, data), family.position("location")
    size = _size(density, values, cases)
    y = sample.y if size is None or family.support.rank else np.minimum(sample.y, size)
    if net and location is not None and family.arguments[location].domain.lower == -np.inf:
        y = _net_of(density.args[location], family, y, values, cases)
    guesses = family.guess(y, sample.weights, size)
    for position, (argument, arg, goal) in enumerate(
        zip(family.arguments, density.args, guesses, strict=False)
    ):
        if argument.role == "size" or (net and position == location):
            continue
        weights = sample.weights
        shift: Any = 0.0
        if position == location and not (isinstance(arg, Ref) and not columns_in(arg)):
            shift = _working_residuals(family, argument.domain, y, goal, size)
            weights = weights / (np.mean(np.square(shift)) or 1)
        yield from _targets(arg, argument.domain, cases, goal, weights, shift)


def chain_targets(model: Model, data: Data, path: Path) -> Iterator[Target]:
    """The moves and the start should have the path's frequencies, whatever the covariates."""
    K, first = model.K, data.starts[:-1]
    later, shares = _later_rows(data), move_shares(path, data, np.array(model.allowed))
    rows = _thinned(later, _MOST_CASES) if model.transition_features and len(later) else first[:1]
    if not isinstance(model.transition, Logit):
        cases = {column: data.arrays[column.name][rows] for column in model.transition_features}
        yield from _entries(model.transition, PROBABILITY, cases, shares, np.ones(len(rows)))
    elif model.moves:
        yield _log_odds_target(model, model.transition, data, rows, shares)
    if not isinstance(model.initial, Stationary):
        rows = _thinned(first, _MOST_CASES)
        cases = {column: data.arrays[column.name][rows] for column in model.initial_features}
        opening = (np.bincount(path[first], minlength=K) + 1) / (len(first) + K)
        yield from _entries(model.initial, PROBABILITY, cases, opening, np.ones(len(rows)))


def separating_targets(model: Model, data: Data, path: Path, values: Values) -> Iterator[Target]:
    """Each confines one rare move to one end of a covariate's range, and leaves the other moves as they are.

    As in a logistic regression with few events, the likelihood can be highest where that is a sheer step.
    """
    covariates = [column for column in model.transition_features if not column.factor]
    rows = _thinned(_later_rows(data), _MOST_CASES)
    if not (isinstance(model.transition, Logit) and covariates and len(rows)):
        return
    cases, counts = _move_cases(model, data, rows), _move_counts(path, data, model.K)
    odds = read(model.transition.log_odds, values, cases)
    rare = [move for move, pair in enumerate(model.moves) if counts[pair] <= _RARE]
    for move, column, side in itertools.product(rare, covariates, (-1, 1)):
        x = side * cases[column] / (cases[column].std() or 1)
        goal = np.where(cases[MOVE] == move, _STEEP * (x - np.quantile(x, 0.98)), odds)
        yield Target(model.transition.log_odds, REAL, cases, goal, np.ones(len(goal)))


def move_shares(path: Path, data: Data, allowed: Array) -> Array:
    """(K, K): about how often the path takes each allowed move, and never exactly zero."""
    counts = _move_counts(path, data, len(allowed)) * allowed
    totals = counts.sum(axis=1, keepdims=True)
    return _softened(counts / np.maximum(totals, 1), totals, allowed)


def prior_targets(parameter: Parameter, values: Values) -> Iterator[Target]:
    """The hyperparameters should describe the entries of the parameter that they govern."""
    prior, value = parameter.priors[0], values[parameter.ident]
    if not isinstance(prior, Density) or prior.family.joint or len(parameter.priors) > 1 or not np.ptp(value):
        return
    running = {"state": STATE, "from": STATE, "move": MOVE}
    grid = np.indices(value.shape).reshape(value.ndim, -1)
    cases = {running.get(axis.kind, axis.column): at for axis, at in zip(parameter.axes, grid, strict=False)}
    weights = np.ones(value.size)
    guesses = prior.family.guess(value.ravel(), weights)
    for argument, arg, goal in zip(prior.family.arguments, prior.args, guesses, strict=False):
        yield from _targets(arg, argument.domain, cases, goal, weights)


def _log_odds_target(model: Model, logit: Logit, data: Data, rows: Array, shares: Array) -> Target:
    origins, destinations = np.transpose(model.moves)
    references = [model.references[origin] for origin in origins]
    odds = np.log(shares[origins, destinations] / shares[origins, references])
    cases = _move_cases(model, data, rows)
    return Target(logit.log_odds, REAL, cases, odds[cases[MOVE]], np.ones(len(cases[MOVE])))


def _move_cases(model: Model, data: Data, rows: Array) -> Cases:
    """Every move at each of the rows."""
    moves, rows = np.repeat(np.arange(len(model.moves)), len(rows)), np.tile(rows, len(model.moves))
    return {MOVE: moves} | {column: data.arrays[column.name][rows] for column in model.transition_features}


def _move_counts(path: Path, data: Data, K: int) -> Array:
    later = _later_rows(data)
    return np.bincount(path[later - 1] * K + path[later], minlength=K * K).reshape(K, K)


def _later_rows(data: Data) -> Array:
    """Those that a move leads into."""
    return np.delete(np.arange(data.T), data.starts[:-1])


def _targets(
    arg: Arg, domain: Domain, cases: Cases, goal: Any, weights: Array, shift: Any = 0.0
) -> Iterator[Target]:
    if domain.upper == 1 and domain.space in ("real", "simplex"):
        shares = goal if domain.rank else np.array([goal, 1 - goal])
        shares = _softened(shares, weights.sum(), np.ones(len(shares)))
        goal = shares if domain.rank else shares[0]
    return _entries(arg, domain, cases, goal, weights, shift)


def _entries(
    arg: Arg, domain: Domain, cases: Cases, goal: Any, weights: Array, shift: Any = 0.0
) -> Iterator[Target]:
    """A target for each entry of an argument that has a parameter in it."""
    if isinstance(arg, Ref) and np.ndim(goal) and columns_in(arg):
        arg = tuple(Ref(arg.ident, *arg.index, position) for position in range(len(goal)))
    if isinstance(arg, tuple):
        for position, entry in enumerate(arg):
            own = shift[:, position] if np.ndim(shift) else shift
            yield from _entries(entry, domain, cases, goal[position], weights, own)
    elif arg.free_symbols and (isinstance(arg, Ref) or refs_in(arg)):
        yield Target(arg, domain, cases, goal, weights, shift)


def _softened(shares: Array, count: Any, allowed: Array) -> Array:
    """Moved towards equal shares, because a climb that starts near zero stays there."""
    mixed = (
        count * shares + (1 + count / 100) * allowed / np.maximum(allowed.sum(-1, keepdims=True), 1)
    ) * allowed
    return mixed / np.maximum(mixed.sum(-1, keepdims=True), np.finfo(float).tiny)


def _cases(sample: Sample, data: Data) -> Cases:
    columns: list[Column] = columns_in(sample.density.parts)
    return {STATE: sample.state} | {column: data.arrays[column.name][sample.rows] for column in columns}


def _size(density: Density, values: Values, cases: Cases) -> Any:
    """The number of trials or of categories, where the family has one."""
    if (position := density.family.position("size")) is not None:
        return read(density.args[position], values, cases)
    if density.family.name == "Categorical":
        theta = density.args[0]
        return len(theta) if isinstance(theta, tuple) else values[theta.ident].shape[-1]
    return None


def _working_residuals(family: Family, domain: Domain, y: Array, location: Any, size: Any) -> Array:
    """How far each row would move the location on its link scale, as in a generalised linear model."""
    if domain.space == "circle":
        return np.sin(y - location)
    if domain.lower == -np.inf:
        return link(family.support, y)[0] - location
    if domain.upper == 1 and size is None and family.support.upper > 1:
        return np.zeros(len(y))  # a chance of stopping, which is not the mean
    return ((y if size is None else y / np.maximum(size, 1)) - location) * link(domain, location)[1]


def _net_of(location: Arg, family: Family, y: Array, values: Values, cases: Cases) -> Array:
    if isinstance(location, tuple):
        return y - np.stack([read(entry, values, cases) + np.zeros(len(y)) for entry in location], axis=-1)
    fitted = read(location, values, cases)
    return y / np.exp(fitted) if family.support.lower == 0 else y - fitted


def _is_continuous(density: Density) -> bool:
    return density.family.support.space != "integer"


def _thinned(rows: Array, most: int) -> Array:
    """Not at a fixed stride, which could fall in step with a season or a sequence length."""
    if len(rows) <= most:
        return rows
    return rows[(np.arange(most) * 0.6180339887 % 1 * len(rows)).astype(np.int64)]
