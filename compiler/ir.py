"""The checked model: its parameters, the start, the move and the density of a row in each state.

Positions count from 0 here. An `ident` is unique in its model, is made of ASCII letters, digits and
single underscores, and starts and ends with no underscore, so a back end escapes one by appending `_`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import sympy
from numpy.typing import NDArray

from hmmc.compiler.families.record import Domain, Family, Space
from hmmc.compiler.symbols import STATE, Arg, Column, Expr, Index, at, columns_in

# Arrays on the natural scale by ident, shaped as `axes + event` after any leading (chain, draw).
Values: TypeAlias = dict[str, NDArray[Any]]
Mask: TypeAlias = tuple[tuple[bool, ...], ...]


@dataclass(frozen=True)
class Axis:
    """One dimension of an array.

    A `state`, `from` or `to` axis runs over `states`, which need not be all of them. A `level` axis
    has one position per level of `column`, and its labels are only those that the model names; data give
    the rest, which follow them. A `category` axis takes its labels from `column` when that holds text.
    """

    kind: Literal["state", "from", "to", "move", "level", "category", "term", "entry"]
    labels: tuple[str, ...] = ()
    states: tuple[int, ...] = ()
    column: Column | None = None


@dataclass(frozen=True)
class Density:
    """A family with its arguments, cut to [`lower`, `upper`] and renormalised, then given `zero` extra
    mass at zero. A cut that removes nothing is infinite. For counts the cuts are whole and included."""

    family: Family
    args: tuple[Arg, ...]
    lower: Expr = -sympy.oo
    upper: Expr = sympy.oo
    zero: Expr | None = None
    # Of data, where states differ in family: another state allows values outside this family's support,
    fenced: bool = False
    # or has mass at zero, which no continuous density shares in.
    avoids_zero: bool = False
    # Of a prior on an angle: it is wound once round the circle, from half a turn below its location.
    wound: bool = False

    @property
    def is_cut(self) -> bool:
        return (self.lower, self.upper) != (-sympy.oo, sympy.oo)

    @cached_property
    def range(self) -> tuple[Expr, Expr]:
        """The ends of the support after the cut, for each entry."""
        lower, upper = self.family.limits(*self.args)
        return (sympy.Max(lower, self.lower), sympy.Min(upper, self.upper)) if self.is_cut else (lower, upper)

    @property
    def parts(self) -> Arg:
        return (self.args, self.lower, self.upper, self.zero)

    def map(self, function: Callable[[Arg], Arg]) -> "Density":
        args, lower, upper, zero = function(self.parts)
        return replace(self, args=args, lower=lower, upper=upper, zero=zero)

    def at(self, running: Index, position: int) -> "Density":
        return self.map(lambda parts: at(parts, running, position))


# A tuple has one univariate density per entry of a simplex: the factors of one joint density. The
# entries' lower cuts are a floor, and the simplex is what lies above it; no upper cut reaches further.
Prior: TypeAlias = Density | tuple[Density, ...]


def prior_at(prior: Prior, running: Index, position: int) -> Prior:
    """A prior with a running index held at one position."""
    if isinstance(prior, tuple):
        return tuple(factor.at(running, position) for factor in prior)
    return prior.at(running, position)


@dataclass(frozen=True)
class Parameter:
    """An array of unknowns, shaped as `axes + event`, whose positions along `axes` are independent.

    There is one prior, or one per position of the first axis. A univariate prior applies to each entry
    of the event, and a real parameter ranges over its prior's `range`. A prior's arguments may run
    over this parameter's own axes. An angle has no wall, and is reported in (-pi, pi].
    """

    name: str  # as shown; two parameters share one only over different states
    ident: str
    axes: tuple[Axis, ...]
    event: tuple[Axis, ...]
    space: Space
    priors: tuple[Prior, ...]
    ordered: bool = False  # increases along its only state axis
    # For rows of a transition matrix with zeros: which entries are free. A row's prior covers those
    # alone. A row with one is constant at 1, one with none is all zero, and their priors are empty.
    mask: Mask | None = None
    random_effect: bool = False  # has a level axis, and a prior that depends on other parameters


@dataclass(frozen=True)
class Constant:
    """An array of known numbers, as nested tuples, that expressions index like a parameter."""

    name: str
    ident: str
    axes: tuple[Axis, ...]
    value: Any


@dataclass(frozen=True)
class Derived:
    """A reported function of the parameters. It runs over `axes`, and is a tuple if it has an `event`."""

    name: str
    ident: str
    axes: tuple[Axis, ...]
    event: tuple[Axis, ...]
    expression: Arg


@dataclass(frozen=True)
class Emission:
    """One column with a univariate density, or several with a joint one.

    One density runs over `STATE`; otherwise there is one per state, with no running index.
    """

    columns: tuple[Column, ...]
    densities: tuple[Density, ...]
    prefix: str = ""  # of the names shown for its arguments, such as "step."

    def in_state(self, state: int) -> Density:
        return _in_state(self.densities, state)

    @cached_property
    def features(self) -> tuple[Column, ...]:
        return tuple(columns_in(tuple(density.parts for density in self.densities)))


@dataclass(frozen=True)
class Stationary:
    """Each sequence starts in the equilibrium of its first row's chain."""


@dataclass(frozen=True)
class Logit:
    """The log odds of each move against its row's reference, running over `MOVE`."""

    log_odds: Expr


@dataclass(frozen=True)
class Condition:
    """What the checker could not prove without data: that `expression` stays in `domain`."""

    expression: Expr
    domain: Domain
    subject: str  # such as "`lambda` of Poisson"
    emission: int | None = None  # it matters only in the rows that this emission scores


@dataclass(frozen=True)
class Layout:
    """How a table's rows make sequences."""

    sequence: str | None = None
    time: str | None = None
    step: float | str | None = None
    known: str | None = None
    default_columns: bool = False  # the file names no observed column, so the table may


@dataclass(frozen=True)
class Model:
    name: str
    states: tuple[str, ...]  # labels: "1", "2", ... unless the file names them
    parameters: tuple[Parameter, ...]  # a prior refers only to earlier parameters
    constants: tuple[Constant, ...]
    derived: tuple[Derived, ...]
    emissions: tuple[Emission, ...]
    initial: Arg | Stationary  # a vector; columns are read at each sequence's first row
    transition: Arg | Logit  # a matrix whose rows are origins; row t's columns drive the move into row t
    allowed: Mask  # False where the matrix is always zero
    # Empty in a Markov model. Otherwise as an emission's densities, with None for an absorbing state,
    # whose row of the matrix is zero. A stay lasts a draw plus `family.stay_offset` rows.
    durations: tuple[Density | None, ...]
    covariates: tuple[str, ...]
    layout: Layout
    conditions: tuple[Condition, ...] = ()
    notes: tuple[str, ...] = ()  # readings that `check` and `explain` point out

    @property
    def K(self) -> int:
        return len(self.states)

    @property
    def observed(self) -> tuple[Column, ...]:
        return tuple(column for emission in self.emissions for column in emission.columns)

    @cached_property
    def references(self) -> tuple[int | None, ...]:
        return references(self.allowed)

    @cached_property
    def moves(self) -> tuple[tuple[int, int], ...]:
        return moves(self.allowed)

    @cached_property
    def initial_features(self) -> tuple[Column, ...]:
        """Read at each sequence's first row."""
        if isinstance(self.initial, Stationary):
            return tuple(dict.fromkeys(self.transition_features + self.duration_features))
        return tuple(columns_in(self.initial))

    @cached_property
    def transition_features(self) -> tuple[Column, ...]:
        """Read at every row but a sequence's first."""
        link = self.transition
        return tuple(columns_in(link.log_odds if isinstance(link, Logit) else link))

    @cached_property
    def duration_features(self) -> tuple[Column, ...]:
        """Read at every row, since a stay may begin there."""
        return tuple(columns_in(tuple(density.parts for density in self.durations if density)))

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """Every column that an expression reads or that gives an array its levels."""
        found = [column for emission in self.emissions for column in emission.features]
        found += [*self.initial_features, *self.transition_features, *self.duration_features]
        found += [a.column for p in self.parameters for a in p.axes if a.kind == "level" and a.column]
        return tuple(dict.fromkeys(found))

    def duration_in(self, state: int) -> Density | None:
        return _in_state(self.durations, state)

    def with_levels(self, factor: Column, labels: tuple[str, ...]) -> "Model":
        """This model, with `labels` as the first levels of every parameter that has one value per level."""

        def labelled(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
            return tuple(replace(axis, labels=labels) if axis.column == factor else axis for axis in axes)

        return replace(self, parameters=tuple(replace(p, axes=labelled(p.axes)) for p in self.parameters))

    def array(self, ident: str) -> Parameter | Constant:
        return self._arrays[ident]

    @cached_property
    def _arrays(self) -> dict[str, Parameter | Constant]:
        return {p.ident: p for p in self.parameters} | {c.ident: c for c in self.constants}


def references(allowed: Mask) -> tuple[int | None, ...]:
    """Each row's reference: staying, or else its lowest allowed destination. None for a zero row."""
    return tuple(i if row[i] else row.index(True) if any(row) else None for i, row in enumerate(allowed))


def moves(allowed: Mask) -> tuple[tuple[int, int], ...]:
    """The allowed (origin, destination) pairs other than the references, row by row."""
    rows = enumerate(zip(allowed, references(allowed), strict=True))
    return tuple((i, j) for i, (row, reference) in rows for j, ok in enumerate(row) if ok and j != reference)


def _in_state(densities: tuple[Any, ...], state: int) -> Any:
    if len(densities) > 1 or densities[0] is None:
        return densities[state]
    return densities[0].at(STATE, state)
