"""What the search hands to sampling and to `optimize`."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum, in the free coordinates of the density that was searched."""

    x: NDArray[Any]
    log_density: float
    # `x + scale @ z` for a standard normal z resembles the density near here. A vector is a diagonal.
    scale: NDArray[Any]
    trusted: bool  # the Hessian is positive definite and predicts the density two sd away
    log_mass: float  # Laplace's estimate, for this labelling alone; rough unless `trusted`
    found: int  # how many starts reached it
    problem: str | None = None  # a sentence for the user, if a state has collapsed or there is no top
    collapsed: bool = False  # the problem is a state that has shrunk onto tied values or a few rows
