"""Simulated futures, for laws that depend on values which are yet to be observed.

All futures advance together, a row at a time. Arrays are (draws, 1, particles), as `Reader` lays out
(draws, states, rows), and the particles of one sequence lie side by side.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.forecasting.extension import fed_features
from hmmc.answers.forecasting.outset import Outset, origins, rows_from, set_out
from hmmc.compiler.data.features import from_observed
from hmmc.compiler.ir import Density
from hmmc.compiler.simulate.draws import Law, draw, pick

_FEWEST, _MOST = 4096, 2**18  # futures for each sequence
_STEPS_IN_ALL = 2**24
_OUTSET_NUMBERS = 2**23
_FEWEST_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Cloud:
    """The futures of some sequences at one row of each. Arrays end in (sequences, futures)."""

    sequences: Array
    h: int  # from 0
    weights: Array | None  # None where they are equal
    chances: Array  # (K, ...): of the states, given each future's earlier rows
    observed: dict[str, Array]  # by source


def simulate_ahead(ensemble: Ensemble, ahead: Array, rng: np.random.Generator) -> Iterator[Cloud]:
    """Missing values at the end of a sequence are simulated too; their rows' data weigh the futures."""
    first = origins(ensemble.model, ensemble.data, ahead)
    if not (steps := len(rows_from(ensemble.data, first))):
        return
    futures = int(np.clip(_STEPS_IN_ALL // steps, _FEWEST, _MOST))
    ensemble = ensemble.thinned(
        np.clip(_OUTSET_NUMBERS // (ensemble.model.K * steps), _FEWEST_DRAWS, futures)
    )
    outset, backlogs = set_out(ensemble, first), ahead[:, 0] - 1 - first
    for backlog in np.unique(backlogs[first >= 0]).tolist():
        group = np.flatnonzero((backlogs == backlog) & (first >= 0))
        for sequences in np.array_split(group, -(-len(group) // (_MOST // futures))):
            swarm = _Swarm(ensemble, outset, first[sequences], futures // ensemble.size, rng)
            for h in range(-backlog, ahead.shape[1]):
                chances = swarm.advance(weigh=h < 0)
                if h >= 0:
                    weights = swarm.by_sequence(swarm.weights) if backlog else None
                    observed = {source: swarm.by_sequence(lags[0]) for source, lags in swarm.recent.items()}
                    yield Cloud(
                        sequences, h, weights, np.stack(list(map(swarm.by_sequence, chances))), observed
                    )


class _Swarm:
    def __init__(
        self, ensemble: Ensemble, outset: Outset, first: Array, copies: int, rng: np.random.Generator
    ) -> None:
        self._ensemble, self._outset, self._copies, self._rng = ensemble, outset, copies, rng
        self._model, self._data, self._rows = ensemble.model, ensemble.data, first.repeat(copies)
        self._places = np.searchsorted(outset.rows, self._rows)
        self._shape = (ensemble.size, 1, len(self._rows))
        self._fed = fed_features(self._model)
        self._depth = max(column.lag for column in self._fed)
        self._state = self._picked(outset.filtered[..., self._places])
        self._left = np.full(self._shape, -1.0)  # rows of its stay after this one; negative in the first stay
        self.weights = np.ones(self._shape)
        self.recent = {  # by source: the latest values first
            c.source: [self._data.arrays[c.name][(self._rows - lag).clip(0)] for lag in range(self._depth)]
            for c in self._model.observed
        }

    def by_sequence(self, array: Array) -> Array:
        grouped = np.broadcast_to(array, self._shape).reshape(self._shape[0], -1, self._copies)
        return grouped.swapaxes(0, 1).reshape(grouped.shape[1], -1)

    def advance(self, weigh: bool) -> list[Array]:
        """Simulates the next row, and gives the chance that each state had."""
        self._rows, self._places = self._rows + 1, self._places + 1
        arrays = {c.name: self._data.arrays[c.name][self._rows] for c in self._model.features}
        for c in self._fed:
            arrays[c.name] = from_observed(c, self.recent[c.source][c.lag - 1], self._data.encoding)
        chances = self._move(arrays)
        if weigh:
            self.weights = self.weights * self._in_state(self._outset.evidence)
        for emission in self._model.emissions:
            values = np.empty((*self._shape, len(emission.columns)))
            for state in range(self._model.K):
                mine = self._state == state
                values[mine] = self._drawn(emission.in_state(state), arrays, mine).reshape(
                    -1, values.shape[-1]
                )
            for j, column in enumerate(emission.columns):
                kept, real = self._data.present[column.name][self._rows], self._data.arrays[column.name]
                latest = np.where(kept, real[self._rows], values[..., j])
                self.recent[column.source] = [latest, *self.recent[column.source][: self._depth - 1]]
        return np.split(chances, self._model.K, axis=1)

    def _move(self, arrays: dict[str, Array]) -> Array:
        (n, _, particles), K = self._shape, self._model.K
        matrices = self._ensemble.evaluator.transition(self._ensemble.values, arrays)
        chances = np.take_along_axis(
            np.broadcast_to(matrices, (n, K, K, particles)), self._state[:, None], 1
        )[:, 0]
        if self._outset.goes_on is None:
            self._state = self._picked(chances)
            return chances
        lasts = self._rng.random(self._shape) < self._in_state(self._outset.goes_on)
        ends = np.where(self._left < 0, ~lasts, self._left == 0) & chances.any(1, keepdims=True)
        chances = np.where(ends, chances, np.arange(K)[:, None] == self._state)
        self._state = self._picked(chances)
        for state in range(K):
            mine, density = ends & (self._state == state), self._model.duration_in(state)
            self._left[mine] = (
                self._drawn(density, arrays, mine) + density.family.stay_offset if density else np.inf
            )
        self._left -= 1
        return chances

    def _in_state(self, table: Array) -> Array:
        return table[np.arange(self._shape[0])[:, None, None], self._state, self._places]

    def _picked(self, chances: Array) -> Array:
        flat = np.moveaxis(chances, 1, 0).reshape(self._model.K, -1)
        return pick(flat, self._rng, flat.shape[1]).reshape(self._shape)

    def _drawn(self, density: Density, arrays: dict[str, Array], chosen: Array) -> Array:
        if not chosen.any():
            return np.empty(0)
        reader, values = self._ensemble.evaluator, self._ensemble.values
        law = Law.of(density, self._shape, lambda arg: reader.arg(arg, values, arrays))
        return draw(reader, law.take(np.flatnonzero(chosen)), self._rng)
