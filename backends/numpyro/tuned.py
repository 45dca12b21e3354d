"""The log-likelihood that fitting uses on a CPU: compiled kernels inside a JAX program."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hmmc.backends.numba.layout import LANES, PADDING, roles, to_lanes
from hmmc.backends.numpyro.kernels import chain, rows
from hmmc.backends.numpyro.kernels.emissions import EmissionRows
from hmmc.backends.numpyro.kernels.rows import RowArrays, RowFormula
from hmmc.backends.numpyro.kernels.semi_markov import SemiMarkov
from hmmc.backends.numpyro.kernels.tables import Table, is_discrete, one_of_each
from hmmc.backends.numpyro.library import JAX
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Logit, Model
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays


@dataclass(frozen=True, eq=False)
class Tuned:
    """`log_likelihood(values, arrays)` can be jitted and differentiated once, in reverse mode.

    It knows the data only through `arrays`, so one compiled program serves all with the same shapes.
    """

    arrays: Any
    log_likelihood: Callable[[Arrays, Any], Array]


def tuned_likelihood(model: Model, data: Data) -> Tuned:
    markov = SemiMarkov(model) if model.durations else _markov(model)
    return Tuned(markov.prepare(data), markov.log_likelihood)


class _MarkovArrays(NamedTuple):
    role: Array
    which: Array
    log_possible: Array | None
    emissions: list[Any]
    initial: RowArrays | None
    transition: RowArrays | None


class _Markov:
    def __init__(self, model: Model) -> None:
        self._model, self._evaluator = model, Evaluator(model, JAX)
        evaluator, K, link, features = self._evaluator, model.K, model.transition, model.transition_features
        self._emissions = [EmissionRows(evaluator, emission) for emission in model.emissions]
        self._initial = self._transition = None
        if model.initial_features:
            table = Table(model.initial_features, evaluator.initial_at, per_sequence=True)
            self._initial = RowFormula.of_table(evaluator, table, K)
        self._by_log_odds = isinstance(link, Logit) and not all(is_discrete(model, c) for c in features)
        if isinstance(link, Logit) and self._by_log_odds:
            self._transition = RowFormula(evaluator, link.log_odds, range(len(model.moves)))
        elif features:
            table = Table(features, lambda *given: evaluator.transition(*given).reshape(K * K, -1))
            self._transition = RowFormula.of_table(evaluator, table, K * K)

    def prepare(self, data: Data) -> _MarkovArrays:
        role = to_lanes(roles(data.starts), PADDING)
        which, transition = np.zeros(len(role), np.int64), None
        if self._transition:
            which, transition = np.arange(len(role)), self._transition.prepare(data)
            if not self._by_log_odds:
                which, transition = _without_repeats(transition)
        return _MarkovArrays(
            role,
            which,
            None if data.possible is None else to_lanes(np.where(data.possible, 0.0, -np.inf), 0.0),
            [emission.prepare(data) for emission in self._emissions],
            self._initial.prepare(data) if self._initial else None,
            transition,
        )

    def log_likelihood(self, values: Arrays, arrays: _MarkovArrays) -> Array:
        # One pass gives the value and the gradient, so all that is kept for later is the size of `values`.
        @jax.custom_vjp
        def value(values: Arrays, arrays: _MarkovArrays) -> Array:
            return chain.value_and_gradient(*self._chain(values, arrays), arrays.role, arrays.which)[0]

        def value_and_gradient(values: Arrays, arrays: _MarkovArrays) -> tuple[Array, Arrays]:
            parts, pull_back = jax.vjp(lambda values: self._chain(values, arrays), values)
            log_likelihood, cotangents = chain.value_and_gradient(*parts, arrays.role, arrays.which)
            return log_likelihood, pull_back(cotangents)[0]

        value.defvjp(value_and_gradient, lambda gradient, d: (jax.tree.map(lambda g: d * g, gradient), None))
        return value({p.ident: jnp.asarray(values[p.ident], float) for p in self._model.parameters}, arrays)

    def _chain(self, values: Arrays, arrays: _MarkovArrays) -> tuple[Array, Array, Array]:
        pairs = zip(self._emissions, arrays.emissions, strict=True)
        parts = [part for emission, own in pairs for part in emission.parts(own)]
        log_density = rows.total(values, parts, arrays.log_possible)
        return self._start(values, arrays.initial), self._moves(values, arrays.transition), log_density

    def _start(self, values: Arrays, arrays: RowArrays | None) -> Array:
        if self._initial is None or arrays is None:
            return jnp.broadcast_to(self._evaluator.initial_at(values, {}), (1, self._model.K, LANES))
        return rows.total(values, [(self._initial, arrays)])

    def _moves(self, values: Arrays, arrays: RowArrays | None) -> Array:
        K = self._model.K
        if self._transition is None or arrays is None:
            return self._evaluator.transition(values, {}).reshape(1, K, K)
        entries = rows.total(values, [(self._transition, arrays)])
        if self._by_log_odds:
            return chain.transition_from_log_odds(self._model, entries)
        return entries.reshape(-1, K, K, LANES)


def _without_repeats(arrays: RowArrays) -> tuple[Array, RowArrays]:
    """Steps at which no lane's matrix changes share one copy of it, as most do if it varies by group."""
    (table,) = arrays.tables
    which = np.diff(table.index, axis=0, prepend=table.index[:1]).any(axis=1).cumsum()
    steps = one_of_each(which)
    return which, RowArrays(arrays.data[steps], (table._replace(index=table.index[steps]),))


# Calibration prepares hundreds of tables for one model, and printing its kernels takes longer than that.
_markov = lru_cache(maxsize=16)(_Markov)
