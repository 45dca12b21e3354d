"""Exact means of a Markov-switching autoregression whose means are affine in the lags.

Given the state now, earlier values say nothing more about the next state. So it is enough to carry each
lag's mean given the state, and to put that in place of the lag.
"""

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.forecasting.extension import fed_features
from hmmc.compiler import laws
from hmmc.compiler.data.features import from_observed
from hmmc.compiler.families.record import REAL, REAL_VECTOR
from hmmc.compiler.ir import Density, Model
from hmmc.compiler.symbols import Column, columns_in, scalars


def has_affine_means(model: Model) -> bool:
    fed = set(fed_features(model))
    if model.durations or fed & set(model.transition_features) or any(c.equals is not None for c in fed):
        return False
    return bool(fed) and all(_is_affine(d, fed) for emission in model.emissions for d in emission.densities)


def _is_affine(density: Density, fed: set[Column]) -> bool:
    family, location = density.family, density.family.position("location")
    if family.support.space == "circle":
        return False
    if fed.isdisjoint(columns_in(density.parts)):
        return True
    if density.is_cut or density.zero is not None:
        return False
    if location is not None and family.support in (REAL, REAL_VECTOR):
        means = list(scalars(density.args[location]))
    elif family.formulas and not family.joint:
        means = [family.formulas.mean(*density.args)]
    else:
        return False
    return all(
        mean.is_polynomial(*fed) and all(fed.isdisjoint(mean.diff(column).free_symbols) for column in fed)
        for mean in means
    )


def affine_means(batch: Ensemble, ahead: Array, chances: Array) -> Array:
    """(columns, S, horizon), summed over the draws. `chances` is (draws, K, S, horizon), of the states.

    It is NaN where a lag that it needs is missing.
    """
    model, data, (n, K, S, horizon) = batch.model, batch.data, chances.shape
    fed, sources = fed_features(model), [column.source for column in model.observed]
    earlier = ahead[:, 0] - np.arange(1, max(column.lag for column in fed) + 1)[:, None]
    usable, earlier = earlier >= data.starts[:-1], earlier.clip(0)
    known = [
        np.where(usable & data.present[c.name][earlier], data.arrays[c.name][earlier], np.nan)
        for c in model.observed
    ]
    lags = np.broadcast_to(np.array(known)[:, :, None, None], (len(sources), len(earlier), n, K, S))
    totals = np.empty((len(sources), S, horizon))
    for h in range(horizon):
        arrays = {column.name: data.arrays[column.name][ahead[:, h]] for column in model.features}
        if h:
            moves = chances[:, :, None, :, h - 1] * batch.evaluator.transition(batch.values, arrays)
            origins = moves / np.maximum(chances[:, None, :, :, h], np.finfo(float).tiny)
            lags = np.einsum("clnis,nijs->clnjs", lags, origins)
        arrays = {name: np.tile(values, K) for name, values in arrays.items()}
        for column in fed:
            values = lags[sources.index(column.source), column.lag - 1].reshape(n, 1, K * S)
            arrays[column.name] = from_observed(column, values, data.encoding)
        means = np.concatenate([_own_means(batch, i, arrays, S) for i in range(len(model.emissions))])
        totals[..., h] = (chances[..., h] * means).sum((1, 2))
        lags = np.concatenate([means[:, None], lags[:, :-1]], axis=1)
    return totals


def _own_means(batch: Ensemble, position: int, arrays: dict[str, Array], S: int) -> Array:
    """(columns, draws, K, S): each state's mean at its own lags, which `arrays` has state by state."""
    n, K = batch.size, batch.model.K
    means = laws.emission_moments(batch.evaluator, position, batch.values, arrays)[0]
    return np.einsum(
        "nkksc->cnks", np.broadcast_to(means, (n, K, K * S, means.shape[-1])).reshape(n, K, K, S, -1)
    )
