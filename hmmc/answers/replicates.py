"""Posterior predictive checks: data simulated from the fit, and statistics of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.compiler.data.bind import bind, blank
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.headers import other_names
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.naming import by_name
from hmmc.compiler.simulate.series import Simulation, Simulator, as_table
from hmmc.fitting.draws import take

Statistic: TypeAlias = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class Replicate:
    """New states and observations for a table's rows, at one draw of the parameters."""

    model: Model
    data: Data
    values: Values
    simulation: Simulation

    @property
    def states(self) -> Array:
        """(T,) in time order, counted from 0."""
        return self.simulation.states

    @property
    def observed(self) -> dict[str, Array]:
        """As `observations` gives the real ones."""
        return observations(self.model, replace(self.data, arrays=self.simulation.observed))

    def table(self) -> pd.DataFrame:
        """As `Model.simulate` gives."""
        table = as_table(self.model, self.data, self.simulation)
        drawn = by_name(self.model, self.data.encoding, self.values)
        table.attrs["parameters"] = {name: float(value) for name, value in drawn.items()}
        return table


def observations(model: Model, data: Data) -> dict[str, Array]:
    """By header: (T,) in time order, with NaN in the gaps. Text categories are numbered from 1."""
    return {
        data.names[column.source]: np.where(data.present[column.name], data.arrays[column.name], np.nan)
        for column in model.observed
    }


def replicates(ensemble: Ensemble, n: int, rng: np.random.Generator) -> Iterator[Replicate]:
    """Each is from another draw, for as long as there are draws."""
    simulator, order = Simulator(ensemble.model), rng.permutation(ensemble.size)
    for number in range(n):
        values = take(ensemble.values, order[number % len(order)])
        yield Replicate(ensemble.model, ensemble.data, values, simulator.simulate(values, ensemble.data, rng))


def template(model: Model, fitted: Data, T: int) -> Data:
    """One sequence of T rows that starts with the fitted values which its lags need."""
    table = blank(model, T).table.drop(columns=model.observed[0].source)
    early = min(T, fitted.starts[1], max((column.lag for column in model.features), default=0))
    data = bind(
        model,
        table.assign(**{fitted.names[column.source]: np.nan for column in model.observed}),
        fitted.encoding,
        observed=False,
    )
    for column in model.observed:
        data.arrays[column.name][:early] = fitted.arrays[column.name][:early]
    return data


def reads_covariates(model: Model) -> bool:
    layout = model.layout
    return bool(set(other_names(model)) - {layout.sequence, layout.time, layout.known})


def _lag_one(values: Array) -> float:
    centred = values - values.mean()
    return float(centred[1:] @ centred[:-1] / (centred @ centred)) if centred.any() else np.nan


USUAL_STATISTICS: Mapping[str, Statistic] = {
    "mean": np.mean,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "autocorrelation": _lag_one,
}


def statistic_table(
    ensemble: Ensemble, statistics: Mapping[str, Statistic], n: int, rng: np.random.Generator
) -> pd.DataFrame:
    """A row for each replicate, column and statistic, with the `replicated` and the `observed` value.

    A statistic takes one column's values in time order, sequence after sequence, without the gaps.
    """

    def measured(columns: dict[str, Array]) -> list[float]:
        seen = [values[~np.isnan(values)] for values in columns.values()]
        return [float(f(values)) if len(values) else np.nan for values in seen for f in statistics.values()]

    real = observations(ensemble.model, ensemble.data)
    cases = pd.DataFrame([(c, name) for c in real for name in statistics], columns=["column", "statistic"])
    table = tables.repeated(cases.assign(observed=measured(real)), n)
    table.insert(2, "replicate", np.tile(np.arange(1, n + 1), len(cases)))
    simulated = [measured(replicate.observed) for replicate in replicates(ensemble, n, rng)]
    return table.assign(replicated=np.ravel(simulated, order="F"))
