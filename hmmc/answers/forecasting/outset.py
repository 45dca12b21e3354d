"""Where simulated futures set out from: each sequence's last row that leaves no lag missing."""

from dataclasses import dataclass, replace

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.forecasting.extension import fed_features
from hmmc.backends.numba import recursions
from hmmc.compiler.data import layout
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model


@dataclass(frozen=True, eq=False)
class Outset:
    """Each array is (draws, K, rows), over the rows from each origin to its sequence's end."""

    rows: Array
    filtered: Array  # at an origin, the state's probabilities
    evidence: Array  # what a later row that holds data says of its state, as a factor whose mean is 1
    # With durations: the chance that the stay at the origin, if it lasted until a row, includes it.
    goes_on: Array | None


def origins(model: Model, data: Data, ahead: Array) -> Array:
    """(S,), with -1 for a sequence that has none. Every later row must have its covariates."""
    fed, complete, covered = fed_features(model), np.ones(data.T, bool), np.ones(data.T, bool)
    for column in model.observed:
        present = np.where(data.present[column.name], 1.0, np.nan)
        for lag in range(max((c.lag for c in fed if c.source == column.source), default=0)):
            complete &= layout.lagged(present, data.starts, lag) == 1
    for column in {c for emission in model.emissions for c in emission.features}.difference(fed):
        covered &= data.present[column.name]
    complete[ahead] = False
    last, lacking = (
        np.maximum.reduceat(np.where(rows, np.arange(data.T), -1), data.starts[:-1])
        for rows in (complete, ~covered)
    )
    return np.where(last >= lacking, last, -1)


def rows_from(data: Data, first: Array) -> Array:
    """Every row from each sequence's `first` on."""
    first = np.repeat(first, np.diff(data.starts))
    return np.flatnonzero((first >= 0) & (np.arange(data.T) >= first))


def set_out(ensemble: Ensemble, first: Array) -> Outset:
    rows = rows_from(ensemble.data, first)

    def filters(batch: Ensemble) -> Array:
        chain = batch.chain()
        both = recursions.predict(chain), recursions.smooth(chain).filtered
        return np.stack([batch.by_draw(each)[..., rows] for each in both], axis=1)

    predicted, filtered = ensemble.gather(filters).swapaxes(0, 1)
    evidence = np.divide(filtered, predicted, out=np.ones_like(filtered), where=predicted > 0)
    if not ensemble.model.durations:
        return Outset(rows, filtered, evidence, None)
    lasting = [_goes_on(ensemble, state, rows, first) for state in range(ensemble.model.K)]
    return Outset(rows, filtered, evidence, np.stack(lasting, axis=1))


def _goes_on(ensemble: Ensemble, state: int, rows: Array, first: Array) -> Array:
    """Where the state is known from the origin on, its predicted probability is that of the stay's going on.

    That sums over the unknown age of the stay.
    """
    data, K = ensemble.data, ensemble.model.K
    possible = np.ones((K, data.T), bool) if data.possible is None else data.possible.copy()
    possible[:, rows] = np.arange(K)[:, None] == state
    seen = np.ones(data.T, bool)
    seen[np.setdiff1d(rows, first)] = False
    held = replace(data, possible=possible, scored={name: each & seen for name, each in data.scored.items()})
    return replace(ensemble, data=held).gather(
        lambda batch: batch.by_draw(recursions.predict(batch.chain()))[:, state, rows]
    )
