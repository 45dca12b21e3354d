"""What sampling returns."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from hmmc.compiler.ir import Values


@dataclass(frozen=True)
class WeightedMode:
    """A part of the posterior that chains do not readily enter or leave, with its relabelled copies."""

    weight: float
    error: float  # the Monte Carlo standard error of `weight`
    means: dict[str, float]  # by shown name


@dataclass(frozen=True, eq=False)
class Posterior:
    """Equally weighted draws from the whole posterior, with exchangeable states aligned and numbered."""

    values: Values  # every array starts with (chain, draw); derived quantities are not among them
    # (chain, draw) arrays: the sampler's statistics by ArviZ's names, and "mode", each draw's position
    # in `modes`, which `summarise` needs for honest diagnostics.
    stats: dict[str, NDArray[Any]]
    mode: Values  # the peak that the search found in the heaviest mode, labelled as the draws are
    modes: tuple[WeightedMode, ...]  # heaviest first; there is always one
    warnings: tuple[str, ...]
    seed: int
    backend: str
    converged: bool = True  # R-hat, effective sample sizes and divergences are all as they should be

    @property
    def divergences(self) -> int:
        return int(self.stats["diverging"].sum())
