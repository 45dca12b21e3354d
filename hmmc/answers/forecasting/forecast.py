"""State probabilities and predictive laws for the steps after each sequence.

A forecast is exact given the draws wherever its lags are known, and simulated elsewhere.
"""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.decoding import best_chain
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.forecasting.affine import affine_means, has_affine_means
from hmmc.answers.forecasting.extension import extend
from hmmc.answers.forecasting.mixture import Mixture, space_of
from hmmc.answers.forecasting.particles import Cloud, simulate_ahead
from hmmc.answers.forecasting.recent import recent
from hmmc.answers.intervals import Interval, describe
from hmmc.backends.numba import recursions
from hmmc.compiler import laws
from hmmc.compiler.data import cells
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.observations import category_count
from hmmc.compiler.ir import Emission
from hmmc.compiler.simulate.series import explained
from hmmc.compiler.symbols import Column
from hmmc.options import check_count

_log = logging.getLogger("hmmc")

_COMPONENTS = 2**19  # of all the mixtures whose quantiles are sought
_ANGLE_COST = 20  # a distribution function on the circle needs quadrature
_FEWEST_DRAWS = 200


@dataclass(frozen=True, eq=False)
class _Outlook:
    """One column's forecast. Arrays end in (S, horizon), and are NaN until they are found."""

    emission: Emission
    column: Column
    exact: Array  # where no simulation is needed
    has_mean: Array
    mean: Array
    ends: Array  # (2, ...)
    shares: Array  # (categories, ...), with none unless it is categorical


def forecast(
    ensemble: Ensemble, horizon: int, future: Any, probability: float, rng: np.random.Generator
) -> pd.DataFrame:
    model, data, interval = ensemble.model, ensemble.data, Interval.of(probability)
    best_chain(ensemble)
    extension = extend(model, data, check_count(horizon, "horizon"), future)
    ensemble, ahead = recent(ensemble.on(extension.data, rng).affordable(), extension.ahead)
    settled = np.logical_and.accumulate(_known(ensemble.data, model.transition_features, ahead), axis=1)
    chances, outlooks = _exact(ensemble, ahead, settled, interval)
    if not all(outlook.exact.all() for outlook in outlooks):
        with explained():
            for cloud in simulate_ahead(ensemble, ahead, rng):
                _record(cloud, chances, outlooks, interval)
    if lost := int(np.any([np.isnan(outlook.ends[0]) for outlook in outlooks], axis=(0, 2)).sum()):
        _log.warning("warning: %d sequence(s) lack the values that their lags need, and have gaps.", lost)
    labels = tables.repeated(tables.sequence_labels(model, data), horizon)
    columns = {"h": np.tile(np.arange(1, horizon + 1), len(ahead))}
    columns |= tables.by_state(model, "prob", chances.reshape(model.K, -1))
    for outlook in outlooks:
        columns |= _columns(data, outlook, interval)
    return tables.beside(labels.assign(**extension.times), columns)


def _known(data: Data, features: tuple[Column, ...], ahead: Array) -> Array:
    return np.all([np.ones(ahead.shape, bool), *(data.present[c.name][ahead] for c in features)], axis=0)


def _exact(
    ensemble: Ensemble, ahead: Array, settled: Array, interval: Interval
) -> tuple[Array, list[_Outlook]]:
    """The states' chances, (K, S, horizon), and the columns' forecasts, wherever no simulation is needed."""
    model, affine = ensemble.model, has_affine_means(ensemble.model)
    chances, means, variances, *later = ensemble.total(partial(_sums, ahead, affine))
    draws = chances.sum(0)
    cost = chances.size * (_ANGLE_COST if "circle" in map(space_of, model.emissions) else 1)
    few = ensemble.thinned(max(_COMPONENTS // cost, _FEWEST_DRAWS))
    weights = few.gather(partial(_state_chances, ahead)).reshape(few.size, model.K, -1)
    outlooks = []
    for j, (emission, column) in enumerate((e, column) for e in model.emissions for column in e.columns):
        exact = settled & _known(ensemble.data, emission.features, ahead)
        mean = np.angle(means[j]) if space_of(emission) == "circle" else means[j].real / draws
        ends, shares = (np.full((n, *ahead.shape), np.nan) for n in (2, category_count(model, emission) or 0))
        mixture, cases = Mixture(few, emission, column, ahead.ravel(), weights), np.flatnonzero(exact)
        spread = np.sqrt(variances[j] / draws)
        ends[:, exact] = [mixture.quantile(p, cases, mean[exact], spread[exact]) for p in interval.ends]
        if len(shares):
            below = [mixture.cdf(np.full(len(cases), y), cases) for y in range(len(shares) + 1)]
            shares[:, exact] = np.diff(below, axis=0)
        found = np.where(exact, mean, later[0][j] / draws if affine else np.nan)
        outlooks.append(_Outlook(emission, column, exact, np.isfinite(mean), found, ends, shares))
    return np.where(settled, chances / draws, np.nan), outlooks


def _state_chances(ahead: Array, batch: Ensemble) -> Array:
    """(draws, K, S, horizon). In rows with no data, both recursions give them; each is its kind's quicker."""
    chain = batch.chain()
    chances = recursions.predict(chain) if chain.stays else recursions.smooth(chain).filtered
    return batch.by_draw(chances)[..., ahead]


def _sums(ahead: Array, affine: bool, batch: Ensemble) -> list[Array]:
    """Over the draws: the states' chances, and each column's mean and its variance within a state.

    An angle's mean is its resultant, as a complex number.
    """
    chances, means, variances = _state_chances(ahead, batch), [], []
    weights = chances.reshape(*chances.shape[:2], -1, 1)
    for position, emission in enumerate(batch.model.emissions):
        arrays = {column.name: batch.data.arrays[column.name][ahead.ravel()] for column in emission.features}
        mean, variance = laws.emission_moments(batch.evaluator, position, batch.values, arrays)
        if space_of(emission) == "circle":
            mean = (1 - variance) * np.exp(1j * mean)
        with np.errstate(invalid="ignore"):
            means.append(np.where(weights > 0, weights * mean, 0).sum((0, 1)))
            variances.append(np.where(weights > 0, weights * variance, 0).sum((0, 1)))
    moments = [np.hstack(each).T.reshape(-1, *ahead.shape) for each in (means, variances)]
    return [chances.sum(0), *moments, *([affine_means(batch, ahead, chances)] if affine else [])]


def _record(cloud: Cloud, chances: Array, outlooks: list[_Outlook], interval: Interval) -> None:
    """Puts what was simulated wherever nothing exact is known."""

    def fill(found: Array, simulated: Array) -> None:
        known = found[..., cloud.sequences, cloud.h]
        found[..., cloud.sequences, cloud.h] = np.where(np.isnan(known), simulated, known)

    def average(values: Array) -> Array:
        return np.average(
            values, -1, None if cloud.weights is None else np.broadcast_to(cloud.weights, values.shape)
        )

    fill(chances, average(cloud.chances))
    for outlook in outlooks:
        if not outlook.exact[cloud.sequences, cloud.h].all():
            values, angle = cloud.observed[outlook.column.source], space_of(outlook.emission) == "circle"
            three = describe(values, interval, angle=angle, weights=cloud.weights, method="inverted_cdf")
            fill(outlook.mean, np.where(outlook.has_mean[cloud.sequences, cloud.h], three[0], np.nan))
            fill(outlook.ends, three[1:])
            for category, share in enumerate(outlook.shares, 1):
                fill(share, average(values == category))


def _columns(data: Data, outlook: _Outlook, interval: Interval) -> dict[str, Any]:
    header, texts = data.names[outlook.column.source], data.encoding.categories.get(outlook.column.source, ())
    columns: dict[str, Any] = {}
    if not texts:
        columns["mean"] = outlook.mean.ravel()
        for name, end in zip(interval.names, outlook.ends.reshape(2, -1), strict=True):
            columns[name] = cells.whole(end) if space_of(outlook.emission) == "integer" else end
    if count := len(outlook.shares):
        shares = outlook.shares.reshape(count, -1)
        labels = [*texts, *map(str, range(len(texts) + 1, count + 1))]
        columns |= {f"prob_{label}": share for label, share in zip(labels, shares, strict=True)}
        likeliest = pd.Series(np.array(labels if texts else range(1, count + 1))[shares.argmax(0)])
        columns["mode"] = likeliest.where(~np.isnan(shares[0])).array
    return {f"{header}_{name}": values for name, values in columns.items()}
