"""Groups of permutations of the states, and how to find the one that preserves a set of facts.

A permutation is written as an `order`: new state k is old state `order[k]`. A group is held as a
stabiliser chain, so that even all 64! permutations take only about 64^2 / 2 arrays.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Order: TypeAlias = tuple[int, ...]
# A nest of tuples, and of frozensets where order is immaterial, in which every `int` is a state.
Fact: TypeAlias = Hashable


@dataclass(frozen=True, eq=False)
class Group:
    # Level k has one order for each state that can take place k while all earlier places keep theirs.
    # The first is the identity. Every member is one product of an order from each level.
    levels: tuple[NDArray[Any], ...]

    @cached_property
    def size(self) -> int:
        return math.prod(len(level) for level in self.levels)

    @cached_property
    def orbits(self) -> tuple[tuple[int, ...], ...]:
        """The sets of states that can take each other's places, lone states included."""
        images = np.concatenate(self.levels)
        lowest = np.arange(len(self.levels))
        while (lowest != (lower := lowest[images].min(axis=0))).any():
            lowest = lower
        return tuple(tuple(np.flatnonzero(lowest == k).tolist()) for k in np.unique(lowest))

    @property
    def is_free(self) -> bool:
        """Whether the states of each orbit can be rearranged in every way, whatever the others do."""
        return self.size == math.prod(math.factorial(len(orbit)) for orbit in self.orbits)

    def members(self) -> NDArray[Any]:
        """All `size` orders, the identity first."""
        orders = self.levels[0]
        for level in self.levels[1:]:
            orders = orders[:, level].reshape(-1, len(self.levels))
        return orders

    def greedy(self, cost: NDArray[Any]) -> NDArray[Any]:
        """For each (place, state) matrix in `cost`, the order that fills each place in turn most cheaply."""
        orders = np.tile(np.arange(len(self.levels)), (len(cost), 1))
        for place, level in enumerate(self.levels):
            offers = np.take_along_axis(cost[:, place], orders[:, level[:, place]], axis=1)
            orders = np.take_along_axis(orders, level[offers.argmin(axis=1)], axis=1)
        return orders

    def sorting(self, keys: NDArray[Any]) -> NDArray[Any]:
        """For each row of `keys`, the order that comes as near to sorting it upward as the group allows."""
        return self.greedy(np.broadcast_to(keys[:, None], (*keys.shape, keys.shape[1])))


def preserving(facts: Iterable[Fact], K: int) -> Group:
    """The group of all permutations of K states that map the set of facts to itself."""
    search = _Search(facts, K)
    generators: list[Order] = []
    levels = []
    for place in reversed(range(K)):
        reached = _transversal(place, generators, K)
        for state in range(place + 1, K):
            if state not in reached and (order := search.moving(place, state)):
                generators.append(order)
                reached = _transversal(place, generators, K)
        levels.append(np.array(list(reached.values())))
    return Group(tuple(reversed(levels)))


def _transversal(place: int, generators: list[Order], K: int) -> dict[int, Order]:
    """For each state that products of the generators bring to `place`, one product that does."""
    reached = {place: tuple(range(K))}
    waiting = [place]
    for state in waiting:
        for generator in generators:
            if generator[state] not in reached:
                reached[generator[state]] = tuple(generator[k] for k in reached[state])
                waiting.append(generator[state])
    return reached


class _Search:
    """Backtracking over orders, pruned by colours of pairs of states that every symmetry preserves."""

    def __init__(self, facts: Iterable[Fact], K: int) -> None:
        self.mentions = {fact: frozenset(_states_in(fact)) for fact in facts}
        self.about: list[list[Fact]] = [[] for _ in range(K)]
        for fact, states in self.mentions.items():
            for state in states:
                self.about[state].append(fact)
        self.colours = _pair_colours(self.mentions, K)
        profile = np.column_stack([self.colours.diagonal(), np.sort(self.colours, axis=1)])
        self.alike = (profile[:, None] == profile[None]).all(axis=2)

    def moving(self, place: int, state: int) -> Order | None:
        """A symmetry that leaves the earlier places alone and brings `state` to `place`."""
        if not self.alike[place, state]:
            return None
        swap = {k: k for k in range(len(self.about))} | {place: state, state: place}
        if self._holds(place, swap) and self._holds(state, swap):
            return tuple(swap.values())
        options = self.alike
        for k in range(place):
            options = self._narrowed(options, k, k)
        return self._complete({k: k for k in range(place)}, options, place, [state])

    def _complete(self, chosen: dict[int, int], options: NDArray[Any], place: int, states: list[int]) -> Any:
        for state in states:
            trial = chosen | {place: state}
            left = self._narrowed(options, place, state)
            if not (options[place, state] and left.any(axis=1).all() and self._holds(place, trial)):
                continue
            if len(trial) == len(left):
                return tuple(trial[k] for k in range(len(left)))
            counts = left.sum(axis=1)
            tightest = min((k for k in range(len(left)) if k not in trial), key=counts.__getitem__)
            if order := self._complete(trial, left, tightest, np.flatnonzero(left[tightest]).tolist()):
                return order
        return None

    def _narrowed(self, options: NDArray[Any], place: int, state: int) -> NDArray[Any]:
        """Which (place, state) pairs remain possible after one more is chosen."""
        left = options & (self.colours[place][:, None] == self.colours[state])
        left[place], left[:, state] = False, False
        left[place, state] = True
        return left

    def _holds(self, place: int, chosen: dict[int, int]) -> bool:
        """Whether the facts about `place` whose states have all been chosen are still facts."""
        ready = (fact for fact in self.about[place] if chosen.keys() >= self.mentions[fact])
        return all(_renamed(fact, chosen) in self.mentions for fact in ready)


def _pair_colours(mentions: Mapping[Fact, frozenset[int]], K: int) -> NDArray[Any]:
    """A number for each ordered pair of states that sums up the parts they play in facts together."""
    roles: dict[Fact, int] = {}
    colours = [[0] * K for _ in range(K)]
    for fact, states in mentions.items():
        marked = {k: _renamed(fact, {other: int(other == k) for other in states}) for k in states}
        role = {k: roles.setdefault(seen, len(roles)) for k, seen in marked.items()}
        for i in states:
            for j in states:
                colours[i][j] += hash((role[i], role[j])) % 2**40
    return np.array(colours)


def _states_in(fact: Fact) -> Iterator[int]:
    if isinstance(fact, tuple | frozenset):
        for part in fact:
            yield from _states_in(part)
    elif type(fact) is int:
        yield fact


def _renamed(fact: Fact, names: Mapping[int, int]) -> Fact:
    if isinstance(fact, tuple | frozenset):
        return type(fact)([_renamed(part, names) for part in fact])
    return names[fact] if type(fact) is int else fact
