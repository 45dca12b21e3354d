"""What the compiler knows about a family of densities."""

import math
from dataclasses import dataclass
from typing import Literal

Space = Literal["real", "integer", "circle", "simplex", "cholesky_corr", "covariance"]


@dataclass(frozen=True)
class Domain:
    """A set of scalars (rank 0), vectors (1) or matrices (2). The limits apply to each entry."""

    space: Space = "real"
    rank: int = 0
    lower: float = -math.inf
    upper: float = math.inf
    includes_lower: bool = False
    includes_upper: bool = False


REAL = Domain()
POSITIVE = Domain(lower=0)
NON_NEGATIVE = Domain(lower=0, includes_lower=True)
OPEN_UNIT = Domain(lower=0, upper=1)
PROBABILITY = Domain(lower=0, upper=1, includes_lower=True, includes_upper=True)
ANGLE = Domain("circle")
COUNT = Domain("integer", lower=0, includes_lower=True)
REAL_VECTOR = Domain(rank=1)
POSITIVE_VECTOR = Domain(rank=1, lower=0)
COUNT_VECTOR = Domain("integer", 1, lower=0, includes_lower=True)
SIMPLEX = Domain("simplex", 1, 0, 1, includes_lower=True, includes_upper=True)
CHOLESKY_CORR = Domain("cholesky_corr", 2)
COVARIANCE = Domain("covariance", 2)


@dataclass(frozen=True)
class Argument:
    name: str
    domain: Domain
    default: float | None = None  # given to every entry of a vector


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """One family. Its vector and matrix arguments all have one size: that of its values, if they have one."""

    name: str
    arguments: tuple[Argument, ...]
    support: Domain
    aliases: tuple[str, ...] = ()
