"""The hidden path. A Markov chain is walked as a semi-Markov one whose stays all last one row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler import stays
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Density, Stationary, Values
from hmmc.compiler.simulate.draws import Law, draw, pick, pick_by_log
from hmmc.compiler.symbols import Column

FOREVER = 2**62  # the length of a stay in an absorbing state
_Lookup = Callable[[tuple[int, int]], int]  # by a free row's position among the free rows, and a state


@dataclass(frozen=True, eq=False)
class Walk:
    """One path through the rows where `given` is -1. Each run of them goes on from the row before it."""

    evaluator: Evaluator
    durations: tuple[Density | None, ...]  # one per state; empty in a Markov model
    values: Values
    arrays: dict[str, NDArray[Any]]
    starts: NDArray[Any]
    given: NDArray[Any]
    rng: np.random.Generator

    @cached_property
    def free(self) -> NDArray[Any]:
        return np.flatnonzero(self.given < 0)

    def steps(self, lazily: bool) -> Iterator[tuple[int, int]]:
        """Each free row's state, and how many rows of its stay follow it.

        `lazily` reads a row's covariates only on reaching it, so that the caller can fill them in.
        """
        move, stay = self._move_now if lazily else self._moves(), self._stays()
        for begin, end, state, left in zip(*(part.tolist() for part in self._runs()), strict=True):
            for i in range(begin, end):
                if not left:
                    state = move((i, state))
                    left = stay((i, state))
                left -= 1
                yield state, left

    def _at(self, columns: tuple[Column, ...], rows: Any) -> dict[str, NDArray[Any]]:
        return {column.name: self.arrays[column.name][rows] for column in columns}

    def _matrices(self, rows: Any) -> NDArray[Any]:
        return self.evaluator.transition(
            self.values, self._at(self.evaluator.model.transition_features, rows)
        )

    def _moves(self) -> _Lookup:
        """The move from every state into every free row, drawn at once; the walk uses one of each row's."""
        table = np.empty((len(self.free), self.evaluator.model.K), dtype=np.int16)
        for origin, weights in enumerate(self._matrices(self.free)):
            table[:, origin] = pick(weights, self.rng, len(self.free))
        return table.data.__getitem__

    def _move_now(self, key: tuple[int, int]) -> int:
        i, origin = key
        return int(pick(self._matrices(self.free[i : i + 1])[origin], self.rng, 1)[0])

    def _stays(self) -> _Lookup:
        if not self.durations:
            return lambda _: 1
        if self.evaluator.model.duration_features:
            table = np.array([self._lengths(state, self.free) for state in range(len(self.durations))])
            return np.ascontiguousarray(table.T).data.__getitem__
        pools = [self._pool(state) for state in range(len(self.durations))]
        return lambda key: next(pools[key[1]])

    def _pool(self, state: int) -> Iterator[int]:
        for doubling in count(5):
            yield from self._lengths(state, np.zeros(2**doubling, dtype=np.int64)).tolist()

    def _lengths(self, state: int, rows: NDArray[Any], least: NDArray[Any] | None = None) -> NDArray[Any]:
        """Of stays that begin at `rows` and are known to last `least` rows or more."""
        density = self.durations[state]
        if density is None:
            return np.full(len(rows), FOREVER)
        arrays, offset = self._at(self.evaluator.model.duration_features, rows), density.family.stay_offset
        law = Law.at_rows(density, self.evaluator, self.values, arrays, len(rows))
        if least is not None:
            zero = None if law.zero is None else np.where(least > offset, 0, law.zero)
            law = replace(law.within(least - offset, np.inf), zero=zero)
        return np.minimum(draw(self.evaluator, law, self.rng) + offset, FOREVER).astype(np.int64)

    def _lengths_under_way(self, state: int, rows: NDArray[Any], least: NDArray[Any]) -> NDArray[Any]:
        """How many rows are seen of stays that were under way at `rows`, given that it is `least` or more.

        In equilibrium r rows are left with a chance in proportion to P(length >= r). That never rises, so
        its values at the starts of blocks that double in width are an envelope for rejection.
        """
        density = self.durations[state]
        if density is None:
            return np.full(len(rows), FOREVER)
        arrays = self._at(self.evaluator.model.duration_features, rows)

        def log_chance(lengths: NDArray[Any]) -> NDArray[Any]:
            return self.evaluator.at(stays.log_longer_stay, density, lengths - 1, self.values, arrays)

        widths = 2 ** np.arange(52)[:, None]
        firsts = widths - 1 + (least[:1] if (least == least[0]).all() else least)
        heights = np.nan_to_num(log_chance(firsts), nan=-np.inf, neginf=-np.inf)
        lengths = np.where(heights[0] == -np.inf, least, 0)  # a given stay may be longer than its law allows
        while (pending := lengths == 0).any():
            blocks = pick_by_log(heights.clip(-1e300) + np.log(widths), self.rng, len(rows))
            proposals = least + 2**blocks - 1 + self.rng.integers(2**blocks)
            height = np.broadcast_to(heights, (len(widths), len(rows)))[blocks, np.arange(len(rows))]
            accepted = height - self.rng.standard_exponential(len(rows)) < log_chance(proposals)[0]
            lengths = np.where(pending & accepted, proposals, lengths)
        return lengths

    def _runs(self) -> tuple[NDArray[Any], ...]:
        """Each run's first and last-plus-one place among the free rows, its state and the rows left in it."""
        model, free = self.evaluator.model, self.free
        opens = np.zeros(len(self.given), dtype=bool)
        opens[self.starts[:-1]] = True
        begins = np.flatnonzero(opens[free] | (np.diff(free, prepend=-2) > 1))
        rows = free[begins]
        fresh, states = opens[rows], self.given[rows - 1]
        if fresh.any():
            initial = stays.initial_at(
                self.evaluator, self.values, self._at(model.initial_features, rows[fresh])
            )
            states[fresh] = pick(initial, self.rng, int(fresh.sum()))
        left = self._rows_left(rows, states, opens) if self.durations else fresh.astype(np.int64)
        return begins, np.append(begins[1:], len(free)), states, left

    def _rows_left(self, rows: NDArray[Any], states: NDArray[Any], opens: NDArray[Any]) -> NDArray[Any]:
        """Of the stays that begin their sequence at `rows`, or that hold in the given row before."""
        changes = np.flatnonzero(opens | (np.diff(self.given, prepend=-2) != 0))
        began = np.where(opens[rows], rows, changes[np.searchsorted(changes, rows) - 1])
        least = np.maximum(rows - began, 1)
        under_way = opens[began] & isinstance(self.evaluator.model.initial, Stationary)
        lengths = np.zeros(len(rows), dtype=np.int64)
        for state in np.unique(states):
            for chosen, law in ((under_way, self._lengths_under_way), (~under_way, self._lengths)):
                if (mine := chosen & (states == state)).any():
                    lengths[mine] = law(state, began[mine], least[mine])
        return np.maximum(lengths, least) - (rows - began)
