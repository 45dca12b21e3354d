"""Forecast pseudo-residuals: each value's place in its predictive law, as a standard normal quantile."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hmmc.answers import tables
from hmmc.answers.decoding import best_chain
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.backends.numba import recursions
from hmmc.compiler import formula, laws
from hmmc.compiler.symbols import Column

_FEWEST_DRAWS, _MOST_DRAWS = 20, 400
_ROWS_IN_ALL = 2_000_000  # over the draws
_FAR = 1e-6  # in a tail this small, one less the distribution function has lost too many digits


def residual_table(ensemble: Ensemble, rng: np.random.Generator) -> pd.DataFrame:
    data = ensemble.data
    columns = {name: tables.in_table_order(data, z) for name, z in pseudo_residuals(ensemble, rng).items()}
    return tables.beside(data.table[tables.identifying_headers(ensemble.model, data)], columns)


def pseudo_residuals(ensemble: Ensemble, rng: np.random.Generator) -> dict[str, Array]:
    """By header: (T,) in time order, with NaN where a value is not scored.

    The law is that of one column given the earlier rows and the row's own known state, averaged over
    draws. A value that has mass of its own takes a uniform place within it.
    """
    best_chain(ensemble)
    data, found = ensemble.data, {}
    ensemble = ensemble.thinned(_MOST_DRAWS).affordable(_ROWS_IN_ALL, _FEWEST_DRAWS)
    for column, tails in zip(ensemble.model.observed, ensemble.total(_summed_tails), strict=True):
        below, at_most, above, at_least = tails / (tails[1] + tails[2])
        place = rng.random(data.T)
        left, right = below + place * (at_most - below), at_least + place * (above - at_least)
        z = ndtri(np.minimum(left, right).clip(np.finfo(float).tiny))
        found[data.names[column.source]] = np.where(
            data.scored[column.name], np.where(left < right, z, -z), np.nan
        )
    return found


def _summed_tails(batch: Ensemble) -> list[Array]:
    """For each column, (4, T): the chances of less, of at most, of more and of at least its values."""
    data = batch.data
    weights = batch.by_draw(recursions.predict(batch.chain()))
    if data.possible is not None:
        weights = weights * data.possible
        weights /= np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
    found = []
    for emission in batch.model.emissions:
        for column in emission.columns:
            y = data.arrays[column.name]
            at_most, above = below, at_least = _tails(batch, column, weights, y)
            if emission.densities[0].family.support.space == "integer":
                below, at_least = _tails(batch, column, weights, y - 1)
            elif any(density.zero is not None for density in emission.densities):
                below, at_least = np.where(y == 0, 0, at_most), np.where(y == 0, at_most + above, above)
            found.append(np.stack([below, at_most, above, at_least]))
    return found


def _tails(batch: Ensemble, column: Column, weights: Array, y: Array) -> tuple[Array, Array]:
    def chance(tail: laws.Tail, rows: Array | slice) -> Array:
        arrays = {name: values[rows] for name, values in batch.data.arrays.items()}
        logs = laws.column_at(batch.evaluator, column, tail, y[rows], batch.values, arrays)
        return (weights[..., rows] * np.exp(logs)).sum((0, 1))

    at_most = chance(formula.log_cdf, slice(None))
    above = weights.sum((0, 1)) - at_most
    if len(far := np.flatnonzero(above < _FAR * batch.size)):
        above[far] = chance(formula.log_survival, far)
    return at_most, above
