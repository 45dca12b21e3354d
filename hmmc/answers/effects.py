"""Transition probabilities, equilibria, arguments and means along covariates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.intervals import Interval, describe
from hmmc.answers.scenario import Scenario, build_scenario
from hmmc.compiler import laws, stays
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.observations import listed
from hmmc.compiler.equilibrium import recurrent_states
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Density, Model, Stationary, Values
from hmmc.compiler.naming import entries
from hmmc.compiler.reader import Arrays
from hmmc.compiler.symbols import Arg, Column, columns_in
from hmmc.fitting.optimum import Optimum
from hmmc.grammar.diagnostics import HmmcError, near_spelling

_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Quantity:
    features: tuple[Column, ...]
    # Of values and features: the labels and the (draws or none, cases or 1) array of each of its entries.
    entries: Callable[[Values, Arrays], Iterator[tuple[dict[str, Any], Array]]]
    angle: bool = False


def predict(
    ensemble: Ensemble,
    what: str,
    at: Any,
    probability: float,
    rng: np.random.Generator,
    optimum: Optimum | None,
) -> pd.DataFrame:
    """If the ensemble is an `optimum`, the intervals come from the draws near that."""
    interval, model = Interval.of(probability), ensemble.model
    quantity = _named(quantities(model, ensemble.data), what)
    scenario = build_scenario(ensemble, quantity.features, at, rng)
    labels, figures = _described(quantity, scenario, interval)
    if optimum and optimum.nearby:
        nearby = build_scenario(replace(ensemble, values=optimum.nearby), quantity.features, at, rng)
        with np.errstate(all="ignore"):
            figures[1:] = _described(quantity, _where_regular(nearby, optimum), interval)[1][1:]
    elif optimum:
        figures[1:] = np.nan
    columns = {str(name): np.tile(column, len(scenario.cases)) for name, column in labels.items()}
    columns |= {name: tables.state_column(model, columns[name]) for name in columns if name != "entry"}
    columns |= dict(zip(("mean", *interval.names), figures, strict=True))
    table = tables.beside(tables.repeated(scenario.cases, len(labels)), columns)
    table.attrs["held"] = scenario.held
    return table


def _described(quantity: Quantity, scenario: Scenario, interval: Interval) -> tuple[pd.DataFrame, Array]:
    """The labels of the quantity's entries, and (3, cases x entries): their means and intervals."""
    values, n, cases = scenario.ensemble.values, scenario.ensemble.size, len(scenario.cases)
    blocks = []
    for rows in np.array_split(np.arange(cases), min(cases, cases * n // _NUMBERS_AT_ONCE + 1)):
        arrays = {name: column[rows] for name, column in scenario.arrays.items()}
        labels, found = zip(*quantity.entries(values, arrays), strict=True)
        each = [describe(np.broadcast_to(e, (n, len(rows))).T, interval, angle=quantity.angle) for e in found]
        blocks.append(np.stack(each, axis=-1).reshape(3, -1))
    return pd.DataFrame(labels), np.hstack(blocks)


def _where_regular(scenario: Scenario, optimum: Optimum) -> Scenario:
    """An entry with no standard error becomes NaN, and so does all that depends on it."""
    ensemble = scenario.ensemble
    values: dict[str, Any] = {ident: array.copy() for ident, array in ensemble.values.items()}
    irregular = {name for name, estimate in optimum.parameters.items() if estimate.status != "regular"}
    for parameter in ensemble.model.parameters:
        for name, index in entries(parameter, ensemble.data.encoding):
            if name in irregular:
                values[parameter.ident][:, *index] = np.nan
                if parameter.space == "covariance":
                    values[parameter.ident][:, *index[:-2], index[-1], index[-2]] = np.nan
    return replace(scenario, ensemble=replace(ensemble, values=values))


def quantities(model: Model, data: Data) -> dict[str, Quantity]:
    """All that can be predicted, by name."""
    evaluator = Evaluator(model)
    found = {
        "transition": Quantity(model.transition_features, partial(_transition, evaluator)),
        "stationary": Quantity(
            model.transition_features + model.duration_features, partial(_stationary, model)
        ),
        "initial": Quantity(model.initial_features, partial(_by_state, partial(stays.initial_at, evaluator))),
    }
    for position, emission in enumerate(model.emissions):
        densities = [emission.in_state(state) for state in range(model.K)]
        texts = data.encoding.categories.get(emission.columns[0].source, ())
        headers = tuple(data.names[column.source] for column in emission.columns)
        found |= _arguments(evaluator, emission.prefix, densities, headers if len(headers) > 1 else texts)
        for j, column in enumerate(emission.columns):
            mean = partial(_by_state, partial(_mean, evaluator, position, j))
            angle = all(density.family.support.space == "circle" for density in densities)
            found[f"{data.names[column.source]}.mean"] = Quantity(emission.features, mean, angle)
    if model.durations:
        found |= _arguments(evaluator, "duration.", list(map(model.duration_in, range(model.K))), ())
        mean = partial(_by_state, partial(stays.mean_stays, evaluator))
        found["duration.mean"] = Quantity(model.duration_features, mean)
    return found


def _named(found: dict[str, Quantity], what: str) -> Quantity:
    """Where one column is observed, its name may be left off or put on."""
    columns = [
        name.removesuffix("mean") for name in found if name.endswith(".mean") and name != "duration.mean"
    ]
    variants = [columns[0] + what, what.removeprefix(columns[0])] if len(columns) == 1 else []
    for name in (what, *variants):
        if name in found:
            return found[name]
    hint = near_spelling(what, found)
    raise HmmcError(
        f"`{what}` cannot be predicted. {hint} Choose from {listed(tuple(found), 30)}.".replace("  ", " ")
    )


def _transition(
    evaluator: Evaluator, values: Values, arrays: Arrays
) -> Iterator[tuple[dict[str, Any], Array]]:
    matrices = evaluator.transition(values, arrays)
    for i, j in np.ndindex(matrices.shape[-3:-1]):
        yield {"from": i, "to": j}, matrices[..., i, j, :]


def _stationary(model: Model, values: Values, arrays: Arrays) -> Iterator[tuple[dict[str, Any], Array]]:
    """The long-run share of time in each state, if the covariates stayed as they are."""
    if not recurrent_states(model.allowed):
        raise HmmcError("The chain has no single equilibrium: where it ends up depends on where it starts.")
    return _by_state(
        partial(stays.initial_at, Evaluator(replace(model, initial=Stationary()))), values, arrays
    )


def _mean(evaluator: Evaluator, position: int, column: int, values: Values, arrays: Arrays) -> Array:
    return laws.emission_moments(evaluator, position, values, arrays)[0][..., column]


def _by_state(
    function: Callable[[Values, Arrays], Array], values: Values, arrays: Arrays
) -> Iterator[tuple[dict[str, Any], Array]]:
    return (({"state": k}, entry) for k, entry in enumerate(np.moveaxis(function(values, arrays), -2, 0)))


def _arguments(
    evaluator: Evaluator, prefix: str, densities: Sequence[Density | None], labels: tuple[str, ...]
) -> dict[str, Quantity]:
    """An argument has entries in the states whose family takes it."""
    args: dict[str, dict[int, Arg]] = {}
    linear = set()
    for state, density in enumerate(densities):
        for argument, arg in zip(density.family.arguments, density.args, strict=True) if density else ():
            args.setdefault(argument.name, {})[state] = arg
            if argument.domain.space != "circle":
                linear.add(argument.name)
        if density and density.zero is not None:
            args.setdefault("p", {})[state] = density.zero
            linear.add("p")
    return {
        prefix + name: Quantity(
            tuple(columns_in(tuple(each.values()))),
            partial(_argument, evaluator, each, labels),
            name not in linear,
        )
        for name, each in args.items()
    }


def _argument(
    evaluator: Evaluator, args: dict[int, Arg], labels: tuple[str, ...], values: Values, arrays: Arrays
) -> Iterator[tuple[dict[str, Any], Array]]:
    for state, arg in args.items():
        array = evaluator.arg(arg, values, arrays)
        event = array.shape[array.ndim - evaluator.event_rank(arg) :]
        for index in np.ndindex(event):
            entry = ",".join(labels[i] if i < len(labels) else str(i + 1) for i in index)
            yield {"state": state} | ({"entry": entry} if index else {}), array[..., 0, :, *index]
