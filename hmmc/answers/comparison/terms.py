"""The log probabilities of rows that cross-validation can use, although the rows depend on each other."""

from collections.abc import Callable

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import Chain
from hmmc.compiler.data.bound import Data


def given_the_others(batch: Ensemble, rest: Data | None) -> Array:
    """(draws, T): each row's log probability given all other rows. `rest` is as in `Common`."""
    return _terms(recursions.leave_one_out, batch, rest)[1]


def given_the_past(batch: Ensemble, rest: Data | None) -> Array:
    """(2, draws, T): given the earlier rows, that of all that a row holds, and that of its common part."""
    return _terms(recursions.predict, batch, rest)


def _terms(recursion: Callable[[Chain], Array], batch: Ensemble, rest: Data | None) -> Array:
    chain = batch.chain()
    with np.errstate(divide="ignore"):
        log_chances = np.log(batch.by_draw(recursion(chain)))
    whole = log_total(log_chances + batch.by_draw(chain.log_density), 1)
    if rest is None:
        return np.broadcast_to(whole, (2, *whole.shape))
    besides = log_total(log_chances + batch.evaluator.log_density(batch.values, rest), 1)
    return np.stack([whole, whole - besides])


def log_total(logs: Array, axis: int) -> Array:
    """As SciPy's `logsumexp`, which takes several times as long."""
    top = logs.max(axis, initial=-1e308)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - np.expand_dims(top, axis)).sum(axis))
