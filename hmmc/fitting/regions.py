"""Divides the parameter space between a posterior's modes, and weighs the parts.

Every point belongs to exactly one region, under exactly one labelling: that which brings it nearest to
the region's template. So no mass is counted twice, wherever the chains wander, and every region has
equally many relabelled copies, which therefore cancel from the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.whitening import Whitening
from hmmc.compiler.ir import Values
from hmmc.compiler.symmetry import permute, symmetries
from hmmc.fitting.bridge import bridge, shares
from hmmc.fitting.curvature import log_volume
from hmmc.fitting.draws import take
from hmmc.fitting.mode import Mode
from hmmc.fitting.relabel import Template, around
from hmmc.fitting.traits import features, traits

_FEWEST = 60  # draws; a region with fewer cannot be described, and joins its neighbours
_STRETCH = 25  # chains cross readily between regions if most stretches this long see both
_FREEDOM = 8  # of the Student densities that compete for a point, whose tails forgive a poor fit
_BRIDGE_DRAWS = 500  # in each region, unless that leaves a share in doubt
_PRECISE = 0.012  # the standard error of a share that is in no doubt


@dataclass(frozen=True, eq=False)
class Region:
    peak: Values
    shape: Whitening  # of the region's draws in free coordinates, once they are aligned
    template: Template | None  # None when no states are exchangeable

    def closeness(self, xs: NDArray[Any]) -> NDArray[Any]:
        distance = np.sum(self.shape.whiten(xs) ** 2, axis=1)
        falloff = (_FREEDOM + xs.shape[1]) / 2 * np.log1p(distance / _FREEDOM)
        return np.nan_to_num(-falloff - log_volume(self.shape.scale), nan=-np.inf)


@dataclass(frozen=True, eq=False)
class Division:
    """A batch of points, placed."""

    regions: tuple[Region, ...]
    homes: NDArray[Any]  # each point's region
    xs: NDArray[Any]  # its free coordinates when aligned to that region
    orders: NDArray[Any]  # the symmetry that aligned it

    def points(self, region: int) -> NDArray[Any]:
        return self.xs[self.homes == region]


def region_around(density: LogDensity, mode: Mode, rng: np.random.Generator) -> Region:
    """A first description, from the curvature at the mode."""
    shape = Whitening.of(mode.x, mode.scale, density.angles)
    peak = density.values(mode.x)
    if symmetries(density.model, density.data).size == 1:
        return Region(peak, shape, None)
    nearby = shape.colour(np.vstack([np.zeros(density.size), rng.standard_normal((99, density.size))]))
    looks = _looks(density, density.values(nearby))
    return Region(peak, shape, around(looks[0], looks))


def divide(density: LogDensity, regions: Sequence[Region], values: Values, chains: int) -> Division:
    """Places draws, given chain after chain, in regions refitted to them.

    Regions that the chains left for good are dropped, and those that they cross between are merged.
    """
    division = _place(density, regions, values)
    for passes in range(len(regions) + 3):
        count = len(division.regions)
        groups = _groups(division.homes.reshape(chains, -1), count, merge=passes > 0)
        if len(groups) == count and passes >= min(len(regions), 3):
            break
        members = [take(values, np.isin(division.homes, group)) for group in groups]
        refitted = [
            _refit(density, division.regions[group[0]], draws)
            for group, draws in zip(groups, members, strict=True)
        ]
        division = _place(density, refitted, values)
    return division


def weigh(density: LogDensity, division: Division, rng: np.random.Generator) -> tuple[NDArray[Any], ...]:
    """Each region's share of the posterior, and the standard errors of the shares."""
    count = len(division.regions)
    if count == 1:
        return np.ones(1), np.zeros(1)

    def estimated(most: int) -> tuple[NDArray[Any], NDArray[Any]]:
        masses = [_log_mass(density, division, region, most, rng) for region in range(count)]
        return shares(*np.transpose(masses))

    weights, errors = estimated(_BRIDGE_DRAWS)
    if errors.max() > _PRECISE and np.bincount(division.homes).max() > 2 * _BRIDGE_DRAWS:
        return estimated(2 * int(_BRIDGE_DRAWS * (errors.max() / _PRECISE) ** 2))
    return weights, errors


def _looks(density: LogDensity, values: Values) -> NDArray[Any]:
    return features(traits(density.model, density.data, values))


def _place(density: LogDensity, regions: Sequence[Region], values: Values) -> Division:
    model, group = density.model, symmetries(density.model, density.data)
    looks = _looks(density, values) if group.size > 1 else np.empty(0)
    given = density.unconstrain(values)
    unmoved = np.tile(np.arange(model.K), (len(given), 1))
    homes, xs, orders = np.zeros(len(given), int), given.copy(), unmoved.copy()
    best = np.full(len(given), -np.inf)
    for number, region in enumerate(regions):
        matched = region.template.match(group, looks) if region.template else unmoved
        aligned = (
            given if (matched == unmoved).all() else density.unconstrain(permute(model, values, matched))
        )
        closeness = region.closeness(aligned)
        won = closeness > best
        best[won], homes[won], xs[won], orders[won] = closeness[won], number, aligned[won], matched[won]
    return Division(tuple(regions), homes, xs, orders)


def _refit(density: LogDensity, region: Region, draws: Values) -> Region:
    if region.template:
        group = symmetries(density.model, density.data)
        template, orders = region.template.settle(group, _looks(density, draws))
        region, draws = replace(region, template=template), permute(density.model, draws, orders)
    xs = density.unconstrain(draws)
    return replace(region, shape=region.shape.refitted(xs[np.isfinite(xs).all(axis=1)]))


def _groups(homes: NDArray[Any], count: int, merge: bool) -> list[NDArray[Any]]:
    """The regions that keep enough draws, joined where the chains pass freely, most visited first."""
    stretches = homes[:, : homes.shape[1] // _STRETCH * _STRETCH].reshape(-1, _STRETCH)
    visits = (stretches[..., None] == np.arange(count)).sum(axis=1)
    totals = np.bincount(homes.ravel(), minlength=count)
    in_company = visits.T @ (visits > 0)  # the draws in one region from stretches that also see another
    linked = merge & (in_company > totals[:, None] / 2)
    _, component = connected_components(linked, directed=False)
    busiest = np.argsort(-totals, kind="stable")
    groups = [busiest[component[busiest] == c] for c in dict.fromkeys(component[busiest])]
    return [group for group in groups if totals[group].sum() >= min(_FEWEST, totals.max())]


def _log_mass(
    density: LogDensity, division: Division, region: int, most: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Bridges to a Gaussian fitted to half of the region's draws; reusing those would bias the mass."""
    points = division.points(region)
    fitting = np.arange(len(points)) * 8 // len(points) % 2 == 0
    shape = division.regions[region].shape.refitted(points[fitting])
    draws = points[~fitting][:: 1 + (~fitting).sum() // (most + 1)]
    proposals = shape.colour(rng.standard_normal(draws.shape))
    placed = _place(density, division.regions, density.values(proposals))
    one_turn = (np.abs(proposals - shape.centre)[:, shape.angles] <= np.pi).all(axis=1)
    unmoved = (placed.orders == np.arange(density.model.K)).all(axis=1)
    inside = (placed.homes == region) & unmoved & one_turn

    def log_ratios(xs: NDArray[Any]) -> NDArray[Any]:
        target = np.array([density.value_and_grad(x)[0] for x in xs])
        return target + np.sum(shape.whiten(xs) ** 2, axis=1) / 2 + log_volume(shape.scale)

    at_proposals = np.full(len(proposals), -np.inf)
    at_proposals[inside] = np.nan_to_num(log_ratios(proposals[inside]), nan=-np.inf, neginf=-np.inf)
    at_draws = log_ratios(draws)
    return bridge(at_draws[np.isfinite(at_draws)], at_proposals)
