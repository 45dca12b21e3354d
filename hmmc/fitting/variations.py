"""Paths near a mode's own, which lead to the modes that a partition of the data seldom reaches."""

import itertools
import math

import numpy as np

from hmmc.compiler.permutations import Group
from hmmc.fitting.curvature import Array
from hmmc.fitting.partitions import Features, Path, split

_ALL_ORDERS = 24


def relabellings(group: Group, K: int) -> list[Array]:
    """New labels for the states, `labels[path]`, leaving out those that a symmetry makes alike.

    With many states they are the swaps of two, which reach the other orders one mode after another.
    """
    if math.factorial(K) > _ALL_ORDERS:
        orbit = {state: orbit for orbit in group.orbits for state in orbit} if group.is_free else {}
        pairs = [(i, j) for i, j in itertools.combinations(range(K), 2) if j not in orbit.get(i, ())]
        return [np.array([{i: j, j: i}.get(k, k) for k in range(K)]) for i, j in pairs]
    members = group.members()
    kinds = {min(map(tuple, members[:, order].tolist())) for order in itertools.permutations(range(K))}
    return [np.array(labels) for labels in sorted(kinds)[1:]]


def merged(path: Path, log_density: Array, rng: np.random.Generator, rank: int) -> tuple[Path, int]:
    """The path with one state's rows given to another, and the state that is freed.

    `rank` 0 frees the state that is least missed, and higher ranks the next ones.
    """
    K = len(log_density)
    own = log_density[path, np.arange(len(path))]
    costs = np.array([np.bincount(path, np.minimum(own - other, 1e6), K) for other in log_density])
    np.fill_diagonal(costs, np.inf)
    freed = np.argsort(costs.min(axis=0) + rng.random(K))[rank % K]
    return np.where(path == freed, costs[:, freed].argmin(), path), int(freed)


def resplit(path: Path, log_density: Array, features: Features, rng: np.random.Generator, rank: int) -> Path:
    """Mends the commonest local optimum, in which two states share one cluster and one state spans two."""
    K = len(log_density)
    path, freed = merged(path, log_density, rng, rank // 2 if K < 8 else rank // 4)
    counts = np.bincount(path, minlength=K)
    own = np.maximum(log_density[path, np.arange(len(path))], -1e6)
    fit = np.bincount(path, own, K) / np.maximum(counts, 1)
    candidates = [k for k in np.argsort(fit) if counts[k] >= 4]
    if candidates:
        state = candidates[min(rng.geometric(0.5), len(candidates)) - 1]
        path[split(features, np.flatnonzero(path == state), rng, by_level=rank % 2 == 0)] = freed
    return path
