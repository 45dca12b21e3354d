"""Where the truth falls among a posterior's draws, for each quantity."""

from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from hmmc.answers.ensemble import Ensemble, evenly_spaced
from hmmc.answers.paths import draw_paths
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.naming import entries, entry_name
from hmmc.compiler.symmetry import permute
from hmmc.fitting.convergence import diagnose
from hmmc.fitting.draws import flatten, take
from hmmc.fitting.posterior import Posterior
from hmmc.fitting.relabel import fixed_labels, fixed_order
from hmmc.fitting.summary import quantities

MOST_DRAWS: Final = 128  # that the truth is ranked among; more would add almost no power
_TIE = 1e-12  # values this near, relatively, may differ by rounding alone
_HUGE = 1e150


@dataclass(frozen=True, eq=False)
class Truth:
    """What a data set was simulated from, labelled as the draws will be."""

    named: dict[str, float]  # by shown name
    values: Values | None = None  # in the fitted model's terms, where that is possible
    time: NDArray[Any] | None = None  # the steps spent in each of the fitted model's states


def own_truth(model: Model, data: Data, values: Values, path: NDArray[Any]) -> Truth:
    order = fixed_order(model, data, values)
    values = permute(model, values, order)
    return Truth(_named(model, data.encoding, values), values, np.bincount(path, minlength=model.K)[order])


def borrowed_truth(model: Model, data: Data, named: dict[str, float], example: Values) -> Truth:
    """Another model's truth. `example` is any point of `model`, for the entries that never vary."""
    values = {ident: np.array(array) for ident, array in example.items()}
    for parameter in model.parameters:
        for name, index in entries(parameter, data.encoding):
            if name not in named:
                return Truth(named)
            values[parameter.ident][index] = named[name]
            if parameter.space == "covariance":
                values[parameter.ident][*index[:-2], index[-1], index[-2]] = named[name]
    values = fixed_labels(model, data, values)
    return Truth(_named(model, data.encoding, values), values)


def rank_truth(
    evaluator: Evaluator, data: Data, truth: Truth, posterior: Posterior, rng: np.random.Generator
) -> dict[str, float]:
    """The `rank` of each quantity that the truth has, among as many draws as that quantity's ESS."""
    model, (chains, length) = evaluator.model, posterior.stats["mode"].shape
    kept = slice(None), evenly_spaced(length, max(1, min(length, MOST_DRAWS // chains)))
    values = fixed_labels(model, data, flatten(model, take(posterior.values, kept)))
    ensemble = Ensemble(evaluator, data, values, posterior.mode)
    found = _parameters(ensemble, truth)
    if truth.values is not None:
        true = replace(ensemble, values=flatten(model, truth.values))
        found["log-likelihood"] = np.vstack([true.log_likelihoods(), ensemble.log_likelihoods()]).sum(axis=1)
    if truth.time is not None and model.K > 1:
        drawn = [np.bincount(path, minlength=model.K) for path in draw_paths(ensemble, ensemble.size, rng)]
        for state, times in zip(model.states, np.transpose([truth.time, *drawn]), strict=True):
            found[entry_name("time in state", (state,))] = times
    table = np.nan_to_num(np.array(list(found.values()), float), nan=-_HUGE).clip(-_HUGE, _HUGE)
    draws = table[:, 1:].reshape(len(table), chains, -1)
    ess = np.fmin(*diagnose(draws, posterior.stats["mode"][kept])[:, :2].T)
    return {
        name: rank(row[0], thinned(row[1:], n), rng) for name, row, n in zip(found, table, ess, strict=True)
    }


def thinned(draws: NDArray[Any], ess: float) -> NDArray[Any]:
    """Evenly spaced draws, as many as are effectively independent. A constant has no ESS, and keeps all."""
    return draws[evenly_spaced(len(draws), max(1, int(np.fmin(ess, len(draws)))))]


def rank(truth: float, draws: NDArray[Any], rng: np.random.Generator) -> float:
    """A random point of the truth's place among the draws, on (0, 1).

    Each of the n + 1 places is an equal part of the interval, and ties share theirs. So the result is exactly
    uniform for any n and any discrete quantity, and runs that were thinned differently can be pooled.
    """
    tied = np.isclose(draws, truth, rtol=_TIE, atol=0)
    below = np.count_nonzero((draws < truth) & ~tied)
    return float((below + rng.random() * (np.count_nonzero(tied) + 1)) / (len(draws) + 1))


def _parameters(ensemble: Ensemble, truth: Truth) -> dict[str, NDArray[Any]]:
    """The truth and then the draws. Angles are turns from their common mean direction, which favours none."""
    found = {}
    for names, draws, angle in quantities(ensemble.model, ensemble.data.encoding, ensemble.values):
        for name, row in zip(names, draws, strict=True):
            if name in truth.named:
                found[name] = np.append(truth.named[name], row)
                if angle:
                    arrows = np.exp(1j * found[name])
                    found[name] = np.angle(arrows * arrows.sum().conjugate())
    return found


def _named(model: Model, encoding: Encoding, values: Values) -> dict[str, float]:
    return {
        name: float(value)
        for names, entry_values, _ in quantities(model, encoding, values)
        for name, value in zip(names, entry_values, strict=True)
    }
