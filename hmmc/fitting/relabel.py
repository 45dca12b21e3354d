"""Gives exchangeable states the same labels in every draw and for every seed.

Draws are first *aligned*: each is permuted to resemble a template of the states, which is refitted
until it settles. The aligned states are then *numbered* upward by the first trait that separates them.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.permutations import Group
from hmmc.compiler.symmetry import labellings, permute, symmetries
from hmmc.fitting.draws import flatten, leading_shape
from hmmc.fitting.traits import Trait, features, traits

_TAIL = 0.1  # two states are clearly apart when their central 80% intervals are
_MARGIN = 1.3  # the same interval, in standard errors
_LISTED = 120  # groups up to this size are searched member by member
_PASSES = 8
_CELLS = 2**22  # costs held at once


@dataclass(frozen=True, eq=False)
class Template:
    """What each state looks like: independent Gaussians for its features, as (state, feature) arrays."""

    mean: NDArray[Any]
    precision: NDArray[Any]

    @classmethod
    def of(cls, aligned: NDArray[Any]) -> "Template":
        floor = 1e-18 * aligned.var(axis=(0, 1)) + 1e-200
        return cls(aligned.mean(axis=0), 1 / (aligned.var(axis=0) + floor))

    def match(self, group: Group, looks: NDArray[Any]) -> NDArray[Any]:
        """For each draw in a (draw, state, feature) array, the symmetry that brings it nearest."""
        orders = []
        for block in np.array_split(looks, 1 + len(looks) * len(self.mean) ** 2 // _CELLS):
            cost = np.zeros((len(block), len(self.mean), len(self.mean)))
            for f in range(looks.shape[2]):
                cost += self.precision[:, f, None] * (block[:, None, :, f] - self.mean[:, f, None]) ** 2
            orders.append(_cheapest(group, cost))
        return np.concatenate(orders)

    def settle(self, group: Group, looks: NDArray[Any]) -> tuple["Template", NDArray[Any]]:
        """The template that fits the aligned draws, starting from this one, and the draws' orders."""
        template, orders = self, self.match(group, looks)
        for _ in range(_PASSES):
            template = Template.of(np.take_along_axis(looks, orders[..., None], axis=1))
            earlier, orders = orders, template.match(group, looks)
            if (earlier != orders).any(axis=1).mean() < 0.002:
                break
        return template, orders


def relabel(model: Model, data: Data, values: Values, pivot: Values) -> tuple[Values, Values]:
    """The draws aligned and numbered, and `pivot`, a point among them such as a mode, labelled to match."""
    group = labellings(model, data)
    if group.size == 1:
        return values, pivot
    found = traits(model, data, flatten(model, values))
    looks, anchor = features(found), features(traits(model, data, flatten(model, pivot)))
    template, orders = around(anchor[0], looks).settle(group, looks)
    numbering = group.sorting(_ranks(group, *_intervals(found, orders))[None])[0]
    orders = orders[:, numbering].reshape(*leading_shape(model, values), model.K)
    pivot_order = template.match(group, anchor)[0, numbering]
    return permute(model, values, orders), permute(model, pivot, pivot_order)


def around(point: NDArray[Any], looks: NDArray[Any]) -> Template:
    """A first template at one point's features, weighing each by a spread that ignores the labels."""
    variance = np.sort(looks, axis=1).var(axis=0).mean(axis=0)
    floor = 1e-18 * looks.var(axis=(0, 1)) + 1e-200
    return Template(point, np.broadcast_to(1 / (variance + floor), point.shape))


def canonical(model: Model, data: Data, values: Values, prior: bool = True) -> Values:
    """One point, numbered as draws around it would be, with rough standard errors in their place.

    With `prior` it keeps its posterior density, so that a mode remains one, and otherwise its likelihood.
    """
    group = symmetries(model, data) if prior else labellings(model, data)
    if group.size == 1:
        return values
    found = traits(model, data, flatten(model, values))
    middle = np.array([trait.values[0] for trait in found])
    noise = np.array([trait.noise[0] for trait in found])
    margin = _MARGIN * noise / np.sqrt(data.T / model.K) + 1e-4 * np.abs(middle).clip(max=1)
    ranks = _ranks(group, middle - margin, middle, middle + margin)
    return permute(model, values, group.sorting(ranks[None])[0])


def fixed_order(model: Model, data: Data, values: Values) -> NDArray[Any]:
    """For each draw by itself, the symmetry that sorts its states by their traits, first trait first.

    `permute(model, values, order)` is then one fixed function of a parameter vector and the data, the same
    however the vector was labelled, as calibration needs.
    """
    group = labellings(model, data)
    shape = (*leading_shape(model, values), model.K)
    if group.size == 1:
        return np.broadcast_to(np.arange(model.K), shape)
    keys = [trait.values for trait in reversed(traits(model, data, flatten(model, values)))]
    return group.sorting(np.lexsort(keys, axis=1).argsort(axis=1)).reshape(shape)


def fixed_labels(model: Model, data: Data, values: Values) -> Values:
    """The draws, or one point, each under its `fixed_order`."""
    return permute(model, values, fixed_order(model, data, values))


def inseparable(model: Model, data: Data, values: Values) -> list[tuple[int, int]]:
    """The pairs of exchangeable states that no trait clearly separates in relabelled draws."""
    group = labellings(model, data)
    if group.size == 1:
        return []
    found = [trait for trait in traits(model, data, flatten(model, values)) if trait.kind != "chain"]
    low, high = np.quantile(features(found), [_TAIL, 1 - _TAIL], axis=0).swapaxes(1, 2)
    apart = (high[:, :, None] < low[:, None, :]).any(axis=0)
    pairs = (pair for orbit in group.orbits for pair in itertools.combinations(orbit, 2))
    return [(i, j) for i, j in pairs if not (apart[i, j] or apart[j, i])]


def _cheapest(group: Group, cost: NDArray[Any]) -> NDArray[Any]:
    """For each (place, state) matrix, the member with the least total cost.

    A group that is both large and not free is searched greedily, which is exact when states are distinct.
    """
    places = np.arange(cost.shape[1])
    if group.size <= _LISTED:
        members = group.members()
        return members[np.argmin([cost[:, places, member].sum(axis=1) for member in members], axis=0)]
    if not group.is_free:
        return group.greedy(cost)
    orders = np.tile(places, (len(cost), 1))
    for orbit in (np.array(orbit) for orbit in group.orbits if len(orbit) > 1):
        orders[:, orbit] = [orbit[linear_sum_assignment(each)[1]] for each in cost[:, orbit[:, None], orbit]]
    return orders


def _intervals(found: Sequence[Trait], orders: NDArray[Any]) -> NDArray[Any]:
    """The low, middle and high quantiles of the aligned draws, each as a (trait, state) array."""
    aligned = np.array([np.take_along_axis(trait.values, orders, axis=1) for trait in found])
    return np.quantile(aligned, [_TAIL, 0.5, 1 - _TAIL], axis=1)


def _ranks(group: Group, low: NDArray[Any], middle: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
    """Each state's rank within its orbit."""
    ranks = np.zeros(middle.shape[1], int)
    for orbit in group.orbits:
        ranks[list(_upward(np.array(orbit), low, middle, high))] = range(len(orbit))
    return ranks


def _upward(
    states: NDArray[Any], low: NDArray[Any], middle: NDArray[Any], high: NDArray[Any]
) -> Iterator[int]:
    """The states, cut into runs by the first trait that leaves a clear gap, and each run cut again."""
    for trait in range(len(middle) if len(states) > 1 else 0):
        rising = states[np.argsort(middle[trait, states], kind="stable")]
        reach = np.maximum.accumulate(high[trait, rising])
        floor = np.minimum.accumulate(low[trait, rising][::-1])[::-1]
        gaps = 1 + np.flatnonzero(reach[:-1] < floor[1:])
        if len(gaps):
            for run in np.split(rising, gaps):
                yield from _upward(run, low, middle, high)
            return
    yield from states[np.lexsort(middle[::-1, states])]
