"""What fitting asks of a back end's sampler, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from hmmc.compiler.ir import Values


@dataclass(frozen=True, eq=False)
class Launch:
    """How to run one chain, in the free coordinates of the density that was searched."""

    start: NDArray[Any]
    centre: NDArray[Any]
    # `centre + scale @ z` for a standard normal z resembles the posterior. A vector is a diagonal.
    scale: NDArray[Any]
    warmup: int
    adapt_metric: bool  # otherwise warm-up tunes the step size alone
    target_accept: float
    seed: int
    # Minus the log density's second derivatives at `centre`, along the columns of a matrix `scale`, which
    # carry it into other coordinates. None stands for the identity, as when `scale` is from the Hessian.
    bends: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class Chains:
    """Draws after warm-up. Every array starts with (chain, draw)."""

    values: Values
    stats: dict[str, NDArray[Any]]  # by ArviZ's names: diverging, energy, lp, n_steps, step_size


class Sampler(Protocol):
    def sample(self, launches: Sequence[Launch], draws: int, advance: Callable[[int], object]) -> Chains:
        """Run the chains on the available cores, telling `advance` of each batch of iterations done."""
