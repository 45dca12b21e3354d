"""Exact draws from densities whose arguments are known, with their cuts and extra zeros."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sympy import oo

from hmmc.compiler import formula, laws
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import Family
from hmmc.compiler.ir import Density
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.symbols import Arg, Column
from hmmc.grammar.diagnostics import HmmcError

_REJECTION_ROUNDS = 8
_PROPOSALS = 4096  # at least this many are tried before inversion, which costs as much


@dataclass(frozen=True, eq=False)
class Law:
    """n densities of one family: each array's first axis has length n. A cut or `zero` may be None."""

    family: Family
    args: tuple[NDArray[Any], ...]
    lower: NDArray[Any] | None
    upper: NDArray[Any] | None
    zero: NDArray[Any] | None
    n: int

    @classmethod
    def of(cls, density: Density, shape: tuple[int, ...], read: Callable[[Arg], NDArray[Any]]) -> Self:
        """A density at each position of `shape`, flattened. `read` gives arrays that broadcast to it."""

        def flat(arg: Arg, rank: int = 0) -> NDArray[Any]:
            value = np.asarray(read(arg))
            event = value.shape[value.ndim - rank :]
            return np.broadcast_to(value, shape + event).reshape(-1, *event)

        slots = zip(density.args, density.family.arguments, strict=True)
        return cls(
            density.family,
            tuple(flat(arg, slot.domain.rank) for arg, slot in slots),
            None if density.lower == -oo else flat(density.lower),
            None if density.upper == oo else flat(density.upper),
            None if density.zero is None else flat(density.zero),
            int(np.prod(shape)),
        )

    @classmethod
    def at_rows(cls, density: Density, reader: Reader, values: Arrays, arrays: Arrays, n: int) -> Self:
        """One state's density at the n rows of `arrays`."""
        return cls.of(density, (n,), lambda arg: reader.arg(arg, values, arrays)[0])

    @property
    def cuts(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return (
            np.full(self.n, -np.inf) if self.lower is None else self.lower,
            np.full(self.n, np.inf) if self.upper is None else self.upper,
        )

    def take(self, positions: NDArray[Any]) -> "Law":
        lower, upper, zero = (
            None if a is None else a[positions] for a in (self.lower, self.upper, self.zero)
        )
        return Law(
            self.family, tuple(arg[positions] for arg in self.args), lower, upper, zero, len(positions)
        )

    def repeated(self, times: int) -> "Law":
        return self.take(np.tile(np.arange(self.n), times))

    def within(self, lower: Any, upper: Any) -> "Law":
        return replace(self, lower=np.maximum(self.cuts[0], lower), upper=np.minimum(self.cuts[1], upper))


def draw(reader: Reader, law: Law, rng: np.random.Generator, size: int | None = None) -> NDArray[Any]:
    """One value from each density. `size` is the dimension, for a family whose arguments do not show it."""
    if not law.family.proper:
        law = _as_uniform(law)
    if law.lower is None and law.upper is None:
        values = _uncut(law, rng, size)
    elif law.family.name == "Categorical":
        (theta,), (lower, upper) = law.args, law.cuts
        categories = np.arange(1, theta.shape[-1] + 1)
        values = _uncut(replace(law, args=(theta * _between(categories[None], lower, upper),)), rng, size)
    else:
        values = _cut(reader, law, rng, size)
    return values if law.zero is None else np.where(rng.random(law.n) < law.zero, 0.0, values)


def pick(weights: NDArray[Any], rng: np.random.Generator, n: int) -> NDArray[Any]:
    """n positions along the first axis of `weights`, which is (choices, n or 1) and need not sum to one."""
    totals = np.cumsum(weights, axis=0)
    thresholds = rng.random(n) * totals[-1]
    if weights.shape[1] == 1:
        return np.searchsorted(totals[:-1, 0], thresholds, side="right")
    return (totals[:-1] <= thresholds).sum(axis=0)


def pick_by_log(log_weights: NDArray[Any], rng: np.random.Generator, n: int) -> NDArray[Any]:
    return pick(np.exp(log_weights - log_weights.max(axis=0)), rng, n)


def log_mass(reader: Reader, law: Law) -> NDArray[Any]:
    """The log probability that each density's continuous family puts within its cut."""
    result = np.full(law.n, -np.inf)
    for rows, density, arrays in _as_formulas(law):
        result[rows] = reader.arg(formula.log_normaliser(density), {}, arrays)[0]
    return np.where((law.cuts[0] < law.cuts[1]) & ~np.isnan(result), result, -np.inf)


def _as_uniform(law: Law) -> Law:
    if not np.isfinite(law.cuts).all():
        raise HmmcError(
            f"{law.family.name}() cannot be drawn from. Give it both bounds, or a proper density."
        )
    return Law(FAMILIES["Uniform"], law.cuts, None, None, law.zero, law.n)


def _uncut(law: Law, rng: np.random.Generator, size: int | None) -> NDArray[Any]:
    options = {"size": size} if law.family.draw_needs_size else {}
    return np.asarray(law.family.draw(rng, *law.args, **options), dtype=float)


def _between(values: NDArray[Any], lower: NDArray[Any], upper: NDArray[Any]) -> NDArray[Any]:
    return ((lower <= values.T) & (upper >= values.T)).T


def _cut(reader: Reader, law: Law, rng: np.random.Generator, size: int | None) -> NDArray[Any]:
    """By rejection, and by inversion for whatever that leaves, which keeps far tails exact."""

    def proposed(some: Law) -> tuple[NDArray[Any], Any]:
        values = _uncut(some, rng, size)
        return values, _between(values, *some.cuts).reshape(some.n, -1).all(axis=1)

    values, accepted = proposed(law)
    pending = np.flatnonzero(~accepted)
    for attempt in range(_REJECTION_ROUNDS if law.family.formulas else 1000):
        if not len(pending):
            return values
        owners = np.repeat(pending, max(1, min(8 ** (attempt + 1), _PROPOSALS // len(pending))))
        proposals, accepted = proposed(law.take(owners))
        values[owners[accepted]] = proposals[accepted]
        pending = np.setdiff1d(pending, owners[accepted])
        if law.family.formulas and not accepted.any() and len(owners) > _PROPOSALS / 2:
            break
    if len(pending) and not law.family.formulas:
        raise HmmcError(f"the bounds leave too little of {law.family.name} to draw from. Widen them.")
    for rows, density, arrays in _as_formulas(law.take(pending)):
        values[pending[rows]] = laws.quantile(reader, density, rng.random(len(rows)), {}, arrays)[0]
    return values


def _as_formulas(law: Law) -> Iterator[tuple[NDArray[Any], Density, dict[str, NDArray[Any]]]]:
    """The law as densities over columns that hold its numbers: one for each pattern of open ends."""
    names = [*(argument.name for argument in law.family.arguments), "lower_cut", "upper_cut"]
    *args, lower, upper = (Column(name, name) for name in names)
    pattern = np.isfinite(law.cuts[0]) + 2 * np.isfinite(law.cuts[1])
    for ends in np.unique(pattern):
        rows = np.flatnonzero(pattern == ends)
        density = Density(law.family, tuple(args), lower if ends % 2 else -oo, upper if ends > 1 else oo)
        yield rows, density, {name: a[rows] for name, a in zip(names, (*law.args, *law.cuts), strict=True)}
