"""How the next run of chains is launched: where they start, their metric, and for how long they go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.sampling import Chains, Launch
from hmmc.fitting.curvature import hessian
from hmmc.fitting.draws import take
from hmmc.fitting.metric import learnt_scale
from hmmc.fitting.mode import Mode
from hmmc.fitting.regions import Division, Region, region_around

_SHORT_WARMUP = 150  # tunes the step size alone
_FULL_WARMUP = 400  # learns the metric too
_TARGETS = (0.8, 0.9, 0.97, 0.99)  # acceptance rates, from the boldest steps to the most careful
_DISPERSION = 1.5  # of the starts, in standard deviations of a Hessian that can be trusted
_HOPELESS = 9.0  # how far below the best a mode's Laplace log mass may be; it can be wrong by several
MOST_MODES = 24
_LIGHT = 0.003  # a region with less of the mass than this, beyond doubt, is given up
_SHORTEST = 250  # draws in a chain, when regions have to be told apart and weighed


@dataclass(frozen=True, eq=False)
class Site:
    """Where some of the chains go."""

    region: Region
    weight: float
    scale: NDArray[Any]  # the chains' metric, as in `Launch`
    visited: NDArray[Any] | None = None  # an earlier run's draws here, chain after chain
    trusted: bool = True  # warm-up need not improve on `scale`
    bends: NDArray[Any] | None = None  # as in `Launch`

    def starts(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Where the earlier chains ended, so that they keep their disagreements, or else scattered."""
        if self.visited is not None:
            return self.visited[np.arange(1, count + 1) * len(self.visited) // count - 1]
        noise = rng.standard_normal((count, len(self.region.shape.centre)))
        return self.region.shape.colour(noise * (_DISPERSION if self.trusted else 0.5))


@dataclass(frozen=True, eq=False)
class Plan:
    sites: tuple[Site, ...]
    thinning: int  # how many iterations are made for each draw that is kept
    caution: int = 0  # position in the ladder of acceptance rates
    kept: Chains | None = None  # the iterations already made, if the chains carry on from them

    @property
    def is_easy(self) -> bool:
        return len(self.sites) == 1 and self.sites[0].trusted

    @property
    def is_first(self) -> bool:
        return self.sites[0].visited is None and not self.kept

    def chain_counts(self, chains: int) -> list[int]:
        """Every mode has at least two chains, so that their agreement can be checked."""
        if len(self.sites) == 1:
            return [chains]
        return [max(2, round(chains * site.weight)) for site in self.sites]

    def length(self, chains: int, draws: int) -> int:
        """The iterations still to make after warm-up that give every site its share, with a margin."""
        if len(self.sites) > 1:
            counts = self.chain_counts(chains)
            share = max(min(1, site.weight + 0.08) / n for site, n in zip(self.sites, counts, strict=True))
            draws = max(_SHORTEST, math.ceil(share * chains * draws))
        return draws * self.thinning - (self.kept.stats["diverging"].shape[1] if self.kept else 0)

    def launches(self, density: LogDensity, chains: int, rng: np.random.Generator) -> list[Launch]:
        counted = list(zip(self.sites, self.chain_counts(chains), strict=True))
        sites = [site for site, count in counted for _ in range(count)]
        if self.kept:
            starts = density.unconstrain(take(self.kept.values, np.s_[:, -1]))
        else:
            starts = np.vstack([site.starts(count, rng) for site, count in counted])
        return [
            Launch(
                # A draw that has rounded to the edge of its domain has no free coordinate.
                start=np.where(np.isfinite(start), start, site.region.shape.centre),
                centre=site.region.shape.centre,
                scale=site.scale,
                warmup=_SHORT_WARMUP * (1 + self.caution) if site.trusted else _FULL_WARMUP,
                adapt_metric=not site.trusted,
                target_accept=_TARGETS[min(self.caution, len(_TARGETS) - 1)],
                seed=int(rng.integers(2**31)),
                bends=site.bends,
            )
            for site, start in zip(sites, starts, strict=True)
        ]


def learnt_sites(
    density: LogDensity, division: Division, weights: NDArray[Any], errors: NDArray[Any]
) -> tuple[Site, ...]:
    """After a run, whose draws now give the metric and the starts."""
    sites = []
    for number in np.flatnonzero(weights + 3 * errors > _LIGHT).tolist():
        region, scale = division.regions[number], learnt_scale(density, division, number)
        bends = hessian(density.value_and_grad, region.shape.centre, scale, 0.02) if scale.ndim == 2 else None
        sites.append(Site(region, weights[number], scale, division.points(number), bends=bends))
    return tuple(sites)


def promising(modes: Sequence[Mode]) -> list[Mode]:
    """The modes that may hold real mass, heaviest first. One with a problem is a last resort."""
    sound = [mode for mode in modes if not mode.problem] or [m for m in modes if not m.collapsed][:1]
    ranked = sorted(sound, key=lambda mode: -mode.log_mass)
    return [mode for mode in ranked if not mode.log_mass < ranked[0].log_mass - _HOPELESS]


def first_plan(density: LogDensity, modes: Sequence[Mode], effort: int, rng: np.random.Generator) -> Plan:
    chosen = modes[:MOST_MODES]
    sites = [
        Site(region_around(density, mode, rng), 1 / len(chosen), mode.scale, None, mode.trusted)
        for mode in chosen
    ]
    return Plan(tuple(sites), thinning=effort, caution=int(effort > 1))
