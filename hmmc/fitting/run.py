"""One run of chains: its draws are combined over modes, thinned, relabelled and judged."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.sampling import Chains
from hmmc.fitting.convergence import BAD_R_HAT, GOOD_ESS, GOOD_R_HAT
from hmmc.fitting.draws import flatten, take
from hmmc.fitting.plan import Plan, learnt_sites
from hmmc.fitting.posterior import WeightedMode
from hmmc.fitting.regions import Division, divide, weigh
from hmmc.fitting.relabel import relabel
from hmmc.fitting.summary import means, summarise

_TOLERATED_DIVERGENCES = 0.001  # as a share of the iterations
_TOLERATED_WEIGHT_ERROR = 0.025
_ASTRAY = 1.1  # an R-hat at which a chain may have begun far from the mass
_FEW_ROWS = 2000
_USUAL_DRAWS = 4000  # in all chains; what is asked of fewer is scaled down


class Run:
    """`values` and `stats` are equally weighted draws from the whole posterior, in the `shape` asked for."""

    def __init__(
        self,
        density: LogDensity,
        plan: Plan,
        chains: Chains,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        chains = _joined(plan.kept, chains) if plan.kept else chains
        self._density, self.plan, self._chains = density, plan, chains
        self._pooled = flatten(density.model, chains.values)
        regions = [site.region for site in plan.sites]
        homes = np.zeros(chains.stats["diverging"].size, int)
        self._weights, self._errors = np.ones(1), np.zeros(1)
        if len(regions) > 1:
            regions, homes = list(self._division.regions), self._division.homes
            self._weights, self._errors = weigh(density, self._division, rng)
        heaviest = np.argsort(-self._weights, kind="stable")
        ranks = allot(self._weights[heaviest], shape, rng)
        sources, diverging = _select(homes, heaviest[ranks], chains.stats["diverging"].ravel())
        self._drawn = heaviest[np.unique(ranks)]  # the regions that have a draw, heaviest first
        self.stats = {name: stat.ravel()[sources] for name, stat in chains.stats.items()}
        self.stats |= {"diverging": diverging, "mode": np.searchsorted(np.unique(ranks), ranks)}
        peak = regions[heaviest[0]].peak
        self.values, self.peak = relabel(density.model, density.data, take(self._pooled, sources), peak)

    @cached_property
    def table(self) -> pd.DataFrame:
        return summarise(
            self._density.model, self._density.data.encoding, self.values, modes=self.stats["mode"]
        )

    @property
    def modes(self) -> tuple[WeightedMode, ...]:
        model, encoding = self._density.model, self._density.data.encoding
        return tuple(
            WeightedMode(
                float(self._weights[region]),
                float(self._errors[region]),
                means(model, encoding, take(self.values, self.stats["mode"] == mode)),
            )
            for mode, region in enumerate(self._drawn)
        )

    @property
    def gradients(self) -> int:
        return int(self._chains.stats["n_steps"].sum())

    @property
    def diverged(self) -> bool:
        """Whether smaller steps are called for. Where a second run costs little, one divergence is enough."""
        cheap = self.plan.is_first and self._density.data.T <= _FEW_ROWS
        tolerated = 0 if cheap else _TOLERATED_DIVERGENCES * self.plan.thinning
        return bool(self.stats["diverging"].mean() > tolerated)

    @cached_property
    def shortfall(self) -> float:
        """Roughly how many times longer the run should have been. At most 1 when it was long enough."""
        scale = min(1, self.stats["mode"].size / _USUAL_DRAWS)
        ess = self.table[["ess_bulk", "ess_tail"]].min().min()
        r_hat = self.table["r_hat"].max()
        ratios = [
            GOOD_ESS * scale / ess,
            (r_hat - 1) * scale / (GOOD_R_HAT - 1),
            (self._errors.max() / _TOLERATED_WEIGHT_ERROR) ** 2 * scale,
        ]
        return float(np.nanmax(ratios))

    @property
    def is_enough(self) -> bool:
        """Whether it is as good as so many draws can be expected to be."""
        return self.shortfall <= 1 and not self.diverged

    @property
    def converged(self) -> bool:
        return self.is_enough and bool(self.table["r_hat"].max() <= BAD_R_HAT)

    @property
    def is_merely_short(self) -> bool:
        """Whether its draws are sound, and only too few. A first run that is far short needs retuning."""
        agrees = bool(self.table["r_hat"].max() <= _ASTRAY)
        return 1 < self.shortfall < (2 if self.plan.is_first else np.inf) and agrees and not self.diverged

    def longer_plan(self, thinning: int) -> Plan:
        """The same chains, carried on until they have that many iterations for each draw."""
        return replace(self.plan, thinning=thinning, kept=self._chains)

    def next_plan(self, thinning: int) -> Plan:
        """Retuned to these draws, and with smaller steps if they diverged."""
        sites = learnt_sites(self._density, self._division, self._weights, self._errors)
        return Plan(sites, thinning, self.plan.caution + self.diverged)

    @cached_property
    def _division(self) -> Division:
        regions = [site.region for site in self.plan.sites]
        return divide(self._density, regions, self._pooled, len(self._chains.stats["diverging"]))


def _joined(earlier: Chains, later: Chains) -> Chains:
    def join(first: dict[str, NDArray[Any]], second: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return {name: np.concatenate([array, second[name]], axis=1) for name, array in first.items()}

    return Chains(join(earlier.values, later.values), join(earlier.stats, later.stats))


def allot(weights: NDArray[Any], shape: tuple[int, int], rng: np.random.Generator) -> NDArray[Any]:
    """The mode of each (chain, draw): in proportion to the weights in every chain, and in random order."""
    chains, draws = shape
    ends = np.cumsum(weights)[:-1]
    modes = np.searchsorted(ends, (np.arange(chains * draws) + 0.5) / (chains * draws))
    return rng.permuted(modes.reshape(draws, chains).T, axis=1)


def _select(homes: NDArray[Any], modes: NDArray[Any], diverging: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Which iteration fills each (chain, draw), and whether it or those skipped after it diverged.

    A mode's iterations are thinned evenly and keep their order, so that R-hat still compares different
    chains, and the repeats from a mode that has too few lie side by side, where ESS discounts them.
    """
    sources, flags = np.zeros(modes.shape, int), np.zeros(modes.shape, bool)
    for mode in np.unique(modes):
        pool, wanted = np.flatnonzero(homes == mode), np.count_nonzero(modes == mode)
        kept = np.arange(wanted) * len(pool) // wanted
        sources[modes == mode] = pool[kept]
        flags[modes == mode] = np.logical_or.reduceat(diverging[pool], kept)
    return sources, flags
