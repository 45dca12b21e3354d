"""Finds the modes of a density from starts that the data suggest.

Batches of starts come from partitions of the rows and from variations on the best tops so far, until a
batch finds nothing new. Effort follows the sizes of the model and data and never the clock, so the
result depends on the seed alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from hmmc.backends.numpyro.density import LogDensity
from hmmc.fitting.curvature import Array, equilibrate, gaussian_scale, log_volume
from hmmc.fitting.impossible import check_possible
from hmmc.fitting.mode import Mode
from hmmc.fitting.peaks import Peak, Race
from hmmc.fitting.scout import BATCH, Scout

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
        self._density, self._model = density, density.model
        self._scout = scout = Scout(density, seed, prior, jacobian)
        self._revisited: set[float] = set()  # tops, by their heights
        self._relabelled: set[float] = set()
        self._opening = scout.opening()
        self.race = Race(density, scout.starter, scout.group, np.array(self._opening), prior, jacobian)

    def run(self, thorough: bool) -> Survey:
        race, most = self.race, self._most_starts(thorough)
        self._enter(self._opening)
        for peak in self._rivals()[:1]:
            self._enter(self._scout.on_ties(peak.x))
        for _ in range(most):
            known, before = len(self._rivals()), race.best
            fresh = 0 if race.entered >= most else BATCH if thorough or len(race.peaks) > 1 else 2
            self._enter(self._scout.fresh(fresh) + self._near_best(thorough))
            self._relabel_rivals()
            rivals = len(self._rivals())
            # A density with many tops is the likelier to have one more.
            enough = min(most, BATCH * (3 + rivals) if thorough or not rivals else 4 * rivals)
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
        work = 30_000 + self._density.data.T * K * (K / 2 + 4 * len(self._model.observed)) * stays
        return int(np.clip((2e7 if thorough else 1e7) / work, 12, 200 if thorough else 40))

    def _enter(self, starts: list[Array]) -> None:
        self.race.run(self._scout.shortlist(starts))

    def _near_best(self, thorough: bool) -> list[Array]:
        if not (rivals := self._rivals()):
            return []
        peak, K = rivals[0], self._model.K
        is_new = peak.log_density not in self._revisited
        self._revisited.add(peak.log_density)
        return self._scout.near(peak.x, min(2 * (K - 1 if thorough else K - 2), BATCH), is_new)

    def _relabel_rivals(self) -> None:
        """Priors or structure that differ by state make a separate mode of each way to label one fit."""
        scout = self._scout
        while scout.relabellings and len(self._relabelled) < (2 if scout.is_large else _MOST_RELABELLED):
            peak = next((peak for peak in self._rivals() if peak.log_density not in self._relabelled), None)
            if peak is None:
                return
            self._relabelled.add(peak.log_density)
            self._enter(scout.relabelled(peak.x, self.race.best - _NEGLIGIBLE - 2 * self._density.size))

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
