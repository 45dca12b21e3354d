"""What the compiler knows about a family of densities."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import sympy
from numpy.typing import ArrayLike, NDArray

from hmmc.compiler.families.weighted import Weighted
from hmmc.compiler.symbols import Arg, Expr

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
    """A `location` moves the values and a `spread` widens them; a `concentration` narrows them, and a
    `size` is a number of trials."""

    name: str
    domain: Domain
    default: float | None = None  # given to every entry of a vector
    role: Literal["location", "spread", "concentration", "size"] | None = None


@dataclass(frozen=True)
class Native:
    """How a back end's own library spells a continuous family, for priors.

    Each argument is a format string over the family's argument names and `size`, its dimension.
    """

    name: str
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, name: str, names: str) -> "Native":
        """For a call that takes plain arguments, named in its order."""
        return cls(name, tuple(f"{{{argument}}}" for argument in names.split()))


@dataclass(frozen=True)
class Formulas:
    """The mathematics of a family of scalars: functions from sympy expressions to one.

    `log_density(y, *args)` holds within the `support`. `log_cdf` and `log_survival`, which is of
    exceeding y, hold from the lower limit (included for counts only) to below the upper one;
    `compiler.formula` extends them. For angles, the mean is a direction and the variance is one less
    the mean resultant length.
    """

    log_density: Callable[..., Expr]
    log_cdf: Callable[..., Expr]
    log_survival: Callable[..., Expr]
    mean: Callable[..., Expr]
    variance: Callable[..., Expr]
    log_between: Callable[..., Expr] | None = None  # of (lower, upper, *args), where the tails would cancel


@dataclass(frozen=True)
class Joint:
    """The log density of a family with vector or matrix values or arguments.

    `log_density(xp, special, y, *args, gaps=None)` takes `numpy` and `scipy.special`, or their JAX twins.
    Vectors and matrices lie in the last axes, and the rest broadcast, as (states, rows) for data. `gaps`
    is `(patterns, pattern)`: the (P, R) distinct masks of seen entries, and each row's position among
    them. The sources of `helpers` and `log_density` together run on their own.

    `stan` defines `vector NAME_rows(matrix y, array[] int seen, ...)`, where NAME is that of
    `log_density`, for n rows that all have the entries `seen`. There `y` and each vector argument are
    matrices with n rows; scalars and matrices hold for all n. A scalar `y` is an array, with no `seen`.
    """

    log_density: Callable[..., Any]
    helpers: tuple[Callable[..., Any], ...] = ()
    stan: str = ""
    marginal: "Family | None" = None  # of one entry
    marginal_arguments: Callable[..., tuple[Any, ...]] | None = None  # NumPy, with entries in the last axis


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Family:
    """One family. Its vector and matrix arguments all have one size: that of its values, if they have one.

    A family of scalars has `formulas`, and any other a `joint`. Categorical has both: its formulas take
    `theta` as a tuple.
    """

    name: str
    description: str
    arguments: tuple[Argument, ...]
    support: Domain
    aliases: tuple[str, ...] = ()
    formulas: Formulas | None = None
    joint: Joint | None = None
    # `draw(rng, *args)`: one value per position of the arrays, which must have been broadcast against
    # each other. A family whose arguments do not show its dimension also takes `size=`.
    draw: Callable[..., Any]
    draw_needs_size: bool = False
    quantile: Callable[..., Any] | None = None  # of (probability, *args), in NumPy; for scalars
    estimate: Callable[[Weighted], tuple[Any, ...]] | None = None  # see `guess`
    ends: Callable[..., tuple[Any, Any]] | None = None  # see `limits`
    stay_offset: int = 1  # a stay lasts a draw plus this many rows
    proper: bool = True
    location_scale: bool = False  # is location + spread * (itself at 0 and 1), so it can be non-centred
    stan: Native | None = None
    numpyro: Native | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        from hmmc.compiler.families.catalogue import family_named

        return family_named, (self.name,)

    def position(self, role: str) -> int | None:
        """Which argument has a role."""
        return next((i for i, argument in enumerate(self.arguments) if argument.role == role), None)

    def limits(self, *args: Arg) -> tuple[Expr, Expr]:
        """The ends of the support, for each entry."""
        if self.support.space == "circle":
            return -sympy.pi, sympy.pi
        if self.ends:
            return sympy.sympify(self.ends(*args))
        lower, upper = self.support.lower, self.support.upper
        return sympy.sympify(
            (int(lower) if lower > -math.inf else lower, int(upper) if upper < math.inf else upper)
        )

    def guess(
        self, y: ArrayLike, weights: ArrayLike, size: ArrayLike | None = None
    ) -> tuple[NDArray[Any], ...]:
        """Arguments, strictly inside their domains, that roughly fit weighted rows with no gaps.

        `size` is the number of trials, by row if it varies, or of categories. Without it the data decide.
        It is empty for a family that has no estimate.
        """
        return self.estimate(Weighted.of(y, weights, size)) if self.estimate else ()
