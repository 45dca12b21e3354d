"""Finds the modes of a density from starts that the data suggest.

Batches of starts come from partitions of the rows and from variations on the best tops so far, until a
batch finds nothing new. Effort follows the sizes of the model and data and never the clock, so the
result depends on the seed alone.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.ir import Values
from hmmc.compiler.symmetry import symmetries
from hmmc.fitting.ascent import DENSE_LIMIT
from hmmc.fitting.curvature import Array, equilibrate, gaussian_scale, log_volume
from hmmc.fitting.impossible import check_possible
from hmmc.fitting.mode import Mode
from hmmc.fitting.partitions import Path, describe, partitions, respect_known
from hmmc.fitting.peaks import Peak, Race, is_full
from hmmc.fitting.starts import Starter
from hmmc.fitting.variations import merged, relabellings, resplit
from hmmc.grammar.diagnostics import HmmcError

_BATCH = 8
_RIVAL = 8.0  # a top this near the best, in log density, may hold real mass or lead to a better one
_NEGLIGIBLE = 30.0  # and one this far below it is not worth a Hessian
_HESSIAN_LIMIT = 300  # coordinates
_MOST_RELABELLED = 12


@dataclass(frozen=True, eq=False)
class Survey:
    peaks: list[Peak]  # best first, and collapsed ones last
    starts: int


def find_modes(density: LogDensity, seed: int, *, prior: bool = True, jacobian: bool = True) -> list[Mode]:
    """The modes that differ by more than a symmetry of the model, best first and collapsed ones last."""
    if not density.size:
        check_possible(density.model, density.data, {})
        return [
            Mode(np.zeros(0), height := density.log_likelihood(np.zeros(0)), np.zeros(0), True, height, 1)
        ]
    with single_threaded_blas():
        search = _Search(density, seed, prior, jacobian)
        return search.race.map(search.mode, search.run(thorough=False).peaks)


def survey(density: LogDensity, seed: int, *, prior: bool) -> Survey:
    """A longer search for the tops on the natural scale, with no Jacobian and no curvature."""
    with single_threaded_blas():
        return _Search(density, seed, prior, jacobian=False).run(thorough=True)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """On matrices this small, waking threads costs many times the work."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class _Search:
    def __init__(self, density: LogDensity, seed: int, prior: bool, jacobian: bool) -> None:
        model, data = density.model, density.data
        self._density, self._model, self._data = density, model, data
        self._prior, self._jacobian = prior, jacobian
        self._rng = np.random.default_rng(seed)
        self._group = symmetries(model, data)
        self._relabellings = [] if is_full(self._group) else relabellings(self._group, model.K)
        self._starter = Starter(model, data, prior)
        self._features = describe(model, data, self._rng)
        self._partitions = partitions(self._features, model.K, self._rng)
        self._large = density.size > DENSE_LIMIT
        self._revisited: set[float] = set()  # tops, by their heights
        self._relabelled: set[float] = set()
        self._opening = self._first_starts()
        self.race = Race(density, self._starter, self._group, np.array(self._opening), prior, jacobian)

    def run(self, thorough: bool) -> Survey:
        race, most = self.race, self._most_starts(thorough)
        race.run(self._shortlist(self._opening))
        for _ in range(most):
            known, before = len(self._rivals()), race.best
            fresh = _BATCH if thorough or len(race.peaks) > 1 else 2
            race.run(self._shortlist(self._fresh(fresh * (race.entered < most)) + self._near_best(thorough)))
            self._relabel_rivals()
            rivals = len(self._rivals())
            # A density with many tops is the likelier to have one more.
            enough = min(most, _BATCH * (3 + rivals) if thorough or not rivals else 4 * rivals)
            if race.best > before + 0.01:
                enough = 2 * most
            elif rivals > known:
                enough = most
            if race.entered >= enough:
                break
        return Survey(self._ranked(), race.entered)

    def mode(self, peak: Peak) -> Mode:
        objective, x = self.race.surface.objective, peak.x
        hierarchical = any(parameter.random_effect for parameter in self._model.parameters)
        if peak.problem or peak.log_density < self.race.best - _NEGLIGIBLE - len(x):
            scale, trusted = peak.units, False
        elif hierarchical or len(x) > _HESSIAN_LIMIT:
            scale, trusted = equilibrate(objective, x, peak.units, self.race.surface.longest, rounds=6), False
        else:
            scale, trusted = gaussian_scale(objective, x, peak.units)
        height = objective(x)[0]
        return Mode(
            x, height, scale, trusted, height + log_volume(scale), peak.found, peak.problem, peak.collapsed
        )

    def _most_starts(self, thorough: bool) -> int:
        """From a rough count of the operations in a gradient."""
        K, stays = self._model.K, 30 if self._model.durations else 1
        work = 30_000 + self._data.T * K * (K / 2 + 4 * len(self._model.observed)) * stays
        return int(np.clip((2e7 if thorough else 1e7) / work, 12, 200 if thorough else 40))

    def _first_starts(self) -> list[Array]:
        starts = self._fresh(_BATCH if self._model.K > 1 else 2)
        typical = self._starter.typical
        if not is_full(self._group) and np.isfinite(self._height(self._free(typical))):
            starts.append(self._start(self._starter.path(typical, self._rng)))
        if self._prior and (not is_full(self._group) or self._model.K == 1):
            starts.append(self._free(typical))
        possible = [x for x in starts if np.isfinite(self._height(x))]
        possible = possible or [x for x in self._fresh(4 * _BATCH) if np.isfinite(self._height(x))]
        if not possible:
            check_possible(self._model, self._data, self._density.values(starts[0]))
            raise HmmcError(
                "The log density is not a finite number at any starting point. Look for data of an extreme "
                "size, which should be rescaled, and for an expression that overflows."
            )
        return possible

    def _fresh(self, count: int) -> list[Array]:
        return [self._assigned(path) for path in itertools.islice(self._partitions, count)]

    def _assigned(self, path: Path) -> Array:
        """The best of a few ways to name a partition's clusters, where states are not exchangeable."""
        if self._data.possible is not None:
            path = respect_known(path, self._data.possible, self._rng)
        if self._model.durations:
            path = self._starter.tidied(path)
        if is_full(self._group):
            return self._start(path, refinements=3 if self._large else 0)
        K = self._model.K
        timing = np.bincount(path, self._features.position, K) / np.maximum(np.bincount(path, minlength=K), 1)
        orders = [np.arange(K), np.arange(K)[::-1], timing.argsort().argsort(), self._rng.permutation(K)]
        starts = [self._start(np.array(labels)[path]) for labels in dict.fromkeys(map(tuple, orders))]
        return self._refined(max(starts, key=self._height), 3 if self._large else 1)

    def _near_best(self, thorough: bool) -> list[Array]:
        """Changes to the best top's path and, once, that path itself, which frees what is stuck near zero."""
        if not (rivals := self._rivals()):
            return []
        peak, K, rng = rivals[0], self._model.K, self._rng
        values = self._density.values(peak.x)
        path = self._starter.path(values, rng)
        log_density = self._starter.evaluator.log_density(values, self._data)
        tries = min(2 * (K - 1 if thorough else K - 2), _BATCH)
        paths = [resplit(path, log_density, self._features, rng, rank) for rank in range(tries)]
        if peak.log_density not in self._revisited:
            self._revisited.add(peak.log_density)
            paths += [path, merged(path, log_density, rng, 0)[0]] if self._prior else [path]
        return [self._start(path, refinements=2 if self._large else 0) for path in paths]

    def _relabel_rivals(self) -> None:
        """Priors or structure that differ by state make a separate mode of each way to label one fit."""
        while self._relabellings and len(self._relabelled) < (2 if self._large else _MOST_RELABELLED):
            peak = next((peak for peak in self._rivals() if peak.log_density not in self._relabelled), None)
            if peak is None:
                return
            self._relabelled.add(peak.log_density)
            path = self._starter.path(self._density.values(peak.x), self._rng)
            chosen = self._rng.permutation(len(self._relabellings))[:120]
            starts = sorted((self._start(self._relabellings[i][path]) for i in chosen), key=self._height)[
                ::-1
            ]
            floor = self.race.best - _NEGLIGIBLE - 2 * self._density.size
            hopeful = sum(self._height(x) > floor for x in starts)
            self.race.run(self._shortlist(starts[: np.clip(hopeful, 5, 3 * _BATCH)]))

    def _rivals(self) -> list[Peak]:
        sound = [peak for peak in self._ranked() if not peak.collapsed]
        return [peak for peak in sound if abs(peak.log_density - sound[0].log_density) < _RIVAL]

    def _ranked(self) -> list[Peak]:
        """The height of an unbounded density says only where the walls are, so its likelihood ranks it."""
        peaks = sorted(self.race.peaks, key=lambda peak: (peak.collapsed, -peak.log_density))
        if peaks and peaks[0].problem and not peaks[0].collapsed:
            regular = [peak for peak in peaks if not peak.problem][:1]
            heads = regular + [peak for peak in peaks if peak.problem and not peak.collapsed]
            first = max(heads, key=lambda peak: self._density.log_likelihood(peak.x))
            peaks.sort(key=lambda peak: (peak is not first, peak.collapsed, bool(peak.problem)))
        return peaks

    def _shortlist(self, starts: list[Array]) -> list[Array]:
        """A large model's starts have been refined, so the highest are the ones worth a costly climb."""
        return sorted(starts, key=self._height)[-2:] if self._large else starts

    def _start(self, path: Path, refinements: int = 0) -> Array:
        return self._refined(self._free(self._starter.values(path)), refinements)

    def _refined(self, x: Array, steps: int) -> Array:
        for _ in range(steps):
            if not np.isfinite(height := self._height(x)):
                break
            moved = self._start(self._starter.path(self._density.values(x), self._rng))
            if self._height(moved) < height:
                break
            x = moved
        return x

    def _free(self, values: Values) -> Array:
        return np.nan_to_num(self._density.unconstrain(values), nan=0, posinf=0, neginf=0)

    def _height(self, x: Array) -> float:
        value = self._density.value_and_grad(x, prior=self._prior, jacobian=self._jacobian)[0]
        return value if np.isfinite(value) else -np.inf
