"""Proposes the starts of a search: from partitions of the rows, and from variations on a top."""

import itertools

import numpy as np

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.ir import Values
from hmmc.compiler.symmetry import symmetries
from hmmc.fitting.ascent import DENSE_LIMIT
from hmmc.fitting.curvature import Array
from hmmc.fitting.degenerate import spikes
from hmmc.fitting.impossible import check_possible
from hmmc.fitting.partitions import Path, describe, partitions, respect_known
from hmmc.fitting.peaks import is_full
from hmmc.fitting.starts import Starter
from hmmc.fitting.variations import merged, relabellings, resplit
from hmmc.grammar.diagnostics import HmmcError

BATCH = 8
_TRIED_LABELLINGS = 120


class Scout:
    """Starts and tops are in the density's free coordinates."""

    def __init__(self, density: LogDensity, seed: int, prior: bool, jacobian: bool) -> None:
        model, data = density.model, density.data
        self._density, self._model, self._data = density, model, data
        self._prior, self._jacobian = prior, jacobian
        self._rng = np.random.default_rng(seed)
        self.group = symmetries(model, data)
        self.starter = Starter(model, data, prior)
        self.is_large = density.size > DENSE_LIMIT
        self.relabellings = [] if is_full(self.group) else relabellings(self.group, model.K)
        self._features = describe(model, data, self._rng)
        self._partitions = partitions(self._features, model.K, self._rng)

    def opening(self) -> list[Array]:
        """The first starts, all of which the model allows."""
        starts = self.fresh(BATCH if self._model.K > 1 else 2)
        typical = self._free(self.starter.typical)
        if not is_full(self.group) and np.isfinite(self._height(typical)):
            starts.append(self._start(self.starter.path(self.starter.typical, self._rng)))
        if self._prior and (not is_full(self.group) or self._model.K == 1):
            starts.append(typical)
        possible = [x for x in starts if np.isfinite(self._height(x))]
        possible = possible or [x for x in self.fresh(4 * BATCH) if np.isfinite(self._height(x))]
        if not possible:
            check_possible(self._model, self._data, self._density.values(starts[0]))
            raise HmmcError(
                "The log density is not a finite number at any starting point. Look for data of an extreme "
                "size, which should be rescaled, and for an expression that overflows."
            )
        return possible

    def fresh(self, count: int) -> list[Array]:
        return [self._assigned(path) for path in itertools.islice(self._partitions, count)]

    def near(self, top: Array, resplits: int, is_new: bool) -> list[Array]:
        """Changes to a top's path. A new top also gets that path itself, which frees what is stuck near 0."""
        values = self._density.values(top)
        path, log_density = self._path(top), self.starter.evaluator.log_density(values, self._data)
        paths = [resplit(path, log_density, self._features, self._rng, rank) for rank in range(resplits)]
        if is_new:
            paths += [path, merged(path, log_density, self._rng, 0)[0]] if self._prior else [path]
        starts = [self._start(each, refinements=2 if self.is_large else 0) for each in paths]
        if is_new and not self._prior:
            starts += map(self._free, itertools.islice(self.starter.separated(values, path), 2 * BATCH))
        return starts

    def on_ties(self, top: Array) -> list[Array]:
        """A top with one state set on a value that recurs. No other start is narrow enough to find it."""
        K, found = self._model.K, spikes(self._model, self._data)
        if K == 1 or not found:
            return []
        log_density = self.starter.evaluator.log_density(self._density.values(top), self._data)
        starts, own = [], self._path(top)
        for rows, rank in itertools.product(found, range(1 if is_full(self.group) else K)):
            path, freed = merged(own, log_density, self._rng, rank)
            path[rows] = freed
            starts.append(self._free(self.starter.values(path, tight=True)))
        return starts

    def relabelled(self, top: Array, floor: float) -> list[Array]:
        """A top under other labels: those that start above `floor`, and always the best few."""
        path = self._path(top)
        chosen = self._rng.permutation(len(self.relabellings))[:_TRIED_LABELLINGS]
        starts = [self._start(self.relabellings[i][path]) for i in chosen]
        heights = np.array([self._height(x) for x in starts])
        return [starts[i] for i in np.argsort(-heights)[: np.clip(np.sum(heights > floor), 5, 3 * BATCH)]]

    def shortlist(self, starts: list[Array]) -> list[Array]:
        """A large model's starts have been refined, so the highest are the ones worth a costly climb."""
        return sorted(starts, key=self._height)[-2:] if self.is_large else starts

    def _assigned(self, path: Path) -> Array:
        """The best of a few ways to name a partition's clusters, where states are not exchangeable."""
        if self._data.possible is not None:
            path = respect_known(path, self._data.possible, self._rng)
        if self._model.durations:
            path = self.starter.tidied(path)
        if is_full(self.group):
            return self._start(path, refinements=3 if self.is_large else 0)
        K = self._model.K
        timing = np.bincount(path, self._features.position, K) / np.maximum(np.bincount(path, minlength=K), 1)
        orders = [np.arange(K), np.arange(K)[::-1], timing.argsort().argsort(), self._rng.permutation(K)]
        starts = [self._start(np.array(labels)[path]) for labels in dict.fromkeys(map(tuple, orders))]
        return self._refined(max(starts, key=self._height), 3 if self.is_large else 1)

    def _start(self, path: Path, refinements: int = 0) -> Array:
        return self._refined(self._free(self.starter.values(path)), refinements)

    def _refined(self, x: Array, steps: int) -> Array:
        for _ in range(steps):
            if not np.isfinite(height := self._height(x)):
                break
            moved = self._start(self._path(x))
            if self._height(moved) < height:
                break
            x = moved
        return x

    def _path(self, x: Array) -> Path:
        return self.starter.path(self._density.values(x), self._rng)

    def _free(self, values: Values) -> Array:
        return np.nan_to_num(self._density.unconstrain(values), nan=0, posinf=0, neginf=0)

    def _height(self, x: Array) -> float:
        return self._density.value_and_grad(x, prior=self._prior, jacobian=self._jacobian)[0]
