"""Guesses at the state of every row, made from the data alone.

States may differ in level, in spread or in a slope, and may last one row or thousands, so no one
clustering finds them all. Features are standardised, which makes every guess free of the data's units.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import ClusterError, kmeans2, vq
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Emission, Model
from hmmc.compiler.symbols import Column
from hmmc.fitting.curvature import Array

Path: TypeAlias = Array  # (T,) the state of each row

_CLUSTERED_ROWS = 2000  # centres are found on this many rows; all rows then go to the nearest
_MOST_CATEGORIES = 12


@dataclass(frozen=True, eq=False)
class Features:
    """Arrays of shape (features, T), zero where a value is missing."""

    level: Array  # the values themselves, which keep the gaps between clusters
    rank: Array  # their ranks, which no outlier or skew can dominate
    spread: Array  # the ranks of their distances from the middle
    slope: Array  # what a regression leaves over, alone and times each covariate; may be empty
    position: Array  # (T,) from 0 to 1 along each sequence


def describe(model: Model, data: Data, rng: np.random.Generator) -> Features:
    level, rank, spread, slope = [], [], [], []
    for emission in model.emissions:
        for column in emission.columns:
            seen = data.scored[column.name]
            if not seen.any():
                continue
            y = data.arrays[column.name][seen]
            if indicators := _indicators(emission, y):
                rows = [_standardise(indicator, seen) for indicator in indicators]
                level += rows
                rank += rows
                continue
            covariates = [_standardise(data.arrays[c.name][seen], seen)[seen] for c in _numeric(emission)]
            left = _residuals(y, covariates)
            level.append(_standardise(y, seen))
            rank.append(_standardise(_ranks(y, rng), seen))
            spread.append(_standardise(_ranks(np.abs(left - np.median(left)), rng), seen))
            if covariates:
                slope += [_standardise(_ranks(left * x, rng), seen) for x in (1, *covariates)]
    sizes = np.diff(data.starts)
    position = (np.arange(data.T) - np.repeat(data.starts[:-1], sizes)) / np.repeat(sizes, sizes)
    level, rank = level or [position], rank or [position]
    slopes = np.reshape(slope, (len(slope), data.T))
    return Features(np.array(level), np.array(rank), np.array(spread or rank), slopes, position)


def _indicators(emission: Emission, y: Array) -> list[Array]:
    """Numbers that stand for values with no order: angles and categories."""
    family = emission.densities[0].family
    if family.support.space == "circle":
        return [np.cos(y), np.sin(y)]
    if family.name == "Categorical":
        categories, counts = np.unique(y, return_counts=True)
        return [y == category for category in categories[np.argsort(-counts)[:_MOST_CATEGORIES]]]
    return []


def _numeric(emission: Emission) -> list[Column]:
    return [column for column in emission.features if not column.factor]


def _residuals(y: Array, covariates: list[Array]) -> Array:
    centred = y - y.mean()
    if not covariates:
        return centred
    design = np.transpose(covariates)
    return centred - design @ np.linalg.lstsq(design, centred)[0]


def _ranks(y: Array, rng: np.random.Generator) -> Array:
    """Ties are broken at random, so that a cut among them says nothing about time."""
    shuffled = rng.permutation(len(y))
    ranks = np.empty(len(y))
    ranks[shuffled[np.argsort(y[shuffled])]] = np.arange(len(y))
    return ranks


def _standardise(y: Array, seen: Array) -> Array:
    feature = np.zeros(len(seen))
    feature[seen] = (y - y.mean()) / (y.std() or 1)
    return feature


def partitions(features: Features, K: int, rng: np.random.Generator) -> Iterator[Path]:
    """An endless supply: first the kinds that most often work, then random ones."""
    T = len(features.position)
    windows = [window for window in (5, 21, 81, 321, 1281) if window * 4 * K <= T] or [3]
    middle = windows[(len(windows) - 1) // 2]
    both = np.vstack([features.rank, features.spread])
    yield _cluster(features.level, K, rng) if K < 4 else _ward(features.level, K, rng)
    yield _cut(features.rank[0], np.arange(1, K) / K)
    yield _cluster(_smooth(features.spread, middle), K, rng)
    yield _cluster(_smooth(both, windows[0]), K, rng)
    yield (features.position * K).astype(np.int64)
    if len(features.slope):
        yield _cut(features.slope[0], np.arange(1, K) / K)
        yield _cluster(_smooth(features.slope, windows[0]), K, rng)
    yield _cluster(_smooth(both, windows[-1]), K, rng)
    kinds = [kind for kind in (features.level, features.spread, features.rank, features.slope) if len(kind)]
    for count in itertools.count():
        if count % 6 == 5:
            yield np.repeat(rng.integers(K, size=T), rng.choice([1, *windows[:2]]))[:T]
            continue
        kind = kinds[count // 2 % len(kinds)] if count % 3 < 2 else both
        view = _smooth(kind, rng.choice(windows) if rng.random() < 0.5 else 1)
        weights = rng.normal(size=len(view))
        if count % 2:
            yield _cluster(view * weights[:, None], K, rng)
        else:
            yield _cut(weights @ view, np.cumsum(rng.dirichlet(np.full(K, 1.5)))[:-1])


def split(features: Features, rows: Array, rng: np.random.Generator, by_level: bool) -> Array:
    """Those of the rows that go to a new state when theirs is split in two."""
    view = features.level[:, rows]
    if not by_level:
        distance = np.abs(view - np.median(view, axis=1, keepdims=True))
        choices = [view, distance, features.position[None, rows], features.slope[:, rows]]
        view = choices[rng.integers(4 if len(features.slope) else 3)]
        view = _smooth(view, rng.choice([1, 1, 5, 21]))
        return rows[_cut(rng.normal(size=len(view)) @ view, rng.uniform(0.1, 0.9, 1)) == 1]
    return rows[_cluster(view, 2, rng) == 1]


def _smooth(view: Array, window: int) -> Array:
    return view if window == 1 else uniform_filter1d(view, int(window), axis=1)


def _cut(feature: Array, shares: Array) -> Path:
    ordered = np.sort(feature[:: max(1, len(feature) // _CLUSTERED_ROWS)])
    return np.searchsorted(ordered[(shares * (len(ordered) - 1)).astype(np.int64)], feature)


def _sample(view: Array, rng: np.random.Generator) -> Array:
    """Some rows as points, moved a little so that no two coincide."""
    T = view.shape[1]
    points = view.T if T <= _CLUSTERED_ROWS else view.T[rng.integers(T, size=_CLUSTERED_ROWS)]
    return points + rng.normal(0, 1e-9, points.shape)


def _cluster(view: Array, K: int, rng: np.random.Generator) -> Path:
    points = _sample(view, rng)
    try:
        centres, _ = kmeans2(points, min(K, len(points)), 6, minit="++", missing="raise", rng=rng)
    except ClusterError:
        return _cut(view[0], np.arange(1, K) / K)
    return _nearest(view, centres)


def _ward(view: Array, K: int, rng: np.random.Generator) -> Path:
    """With many clusters, k-means nearly always splits one and joins two others. Merging does not."""
    points = _sample(view, rng)
    if len(points) <= K:
        return _nearest(view, points)
    labels = fcluster(linkage(points, "ward"), K, "maxclust")
    return _nearest(view, np.array([points[labels == label].mean(axis=0) for label in np.unique(labels)]))


def _nearest(view: Array, centres: Array) -> Path:
    """Clusters are numbered upward, as users tend to number states."""
    return vq(view.T, centres[np.argsort(centres[:, 0])], check_finite=False)[0].astype(np.int64)


def respect_known(path: Path, possible: Array, rng: np.random.Generator) -> Path:
    """The path with its clusters named after the known states they overlap, and no row against them."""
    K, T = possible.shape
    overlap = np.array([np.bincount(path, weights=allowed, minlength=K) for allowed in possible])
    path = linear_sum_assignment(overlap.T, maximize=True)[1][path]
    wrong = ~possible[path, np.arange(T)]
    path[wrong] = np.argmax(possible[:, wrong] * (1 + rng.random((K, wrong.sum()))), axis=0)
    return path
