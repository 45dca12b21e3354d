"""How long the stays of a semi-Markov model last: their laws, their means and the equilibrium start.

A *length* counts rows: it is a draw from the state's density plus `family.stay_offset`. Every family of
counts with no upper limit obeys p(x + 1) / p(x) = (u + a x) / (x + 1), where u and a follow from its
mean and variance. So a few numbers describe a whole law, and no table over all lengths is ever built.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy
from sympy import exp, oo

from hmmc.compiler import formula
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.families.record import Family
from hmmc.compiler.ir import Constant, Density, Model, Stationary
from hmmc.compiler.numeric import Array
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.symbols import Expr, Ref, columns_in, replace_refs

# Positions in a packed law. From `LISTED` on come the log probabilities of the lengths 1, 2, ...
U, A, MEAN, LONGEST, LISTED = range(5)


class StayLayout(NamedTuple):
    """The G runs of rows over which every state's law stays the same."""

    columns: dict[str, Array]  # (G,) of each column that the laws read
    law_of_row: Array  # (T,) int64
    lengths: Array  # 1, 2, ...: those that a packed law lists


class Stays(NamedTuple):
    """The laws of a model's stays, at one set of parameter values.

    A state whose chance of ending is the same at every row, a geometric or absorbing one, would be slow to
    sum over lengths. Its stays are taken to last one row, and to `repeat` or else `leave`.
    """

    laws: Array  # (K, G, LISTED + lengths)
    law_of_row: Array  # (T,)
    repeat: Array  # (K,)
    leave: Array  # (K,)
    equilibrium: bool  # the first stay is already under way


def stay_densities(model: Model) -> tuple[Density | None, ...]:
    """`model.durations`, ready for formulas: one per state unless all states have the same plain cuts."""

    def number(ref: Ref) -> Expr:
        array = model.array(ref.ident)
        position = tuple(index for index in ref.index if isinstance(index, int))
        if not isinstance(array, Constant) or position != ref.index:
            return ref
        return sympy.nsimplify(float(np.asarray(array.value)[position]))

    densities = model.durations
    if any(density and not (density.lower.is_number and density.upper.is_number) for density in densities):
        each = map(model.duration_in, range(model.K))
        densities = tuple(
            d and replace(d, lower=replace_refs(d.lower, number), upper=replace_refs(d.upper, number))
            for d in each
        )
    return tuple(density and formula.spelled_out(density, model) for density in densities)


def is_listed(density: Density) -> bool:
    """Whether the family has a largest value, so that a packed law lists all its lengths."""
    return bool(density.family.limits(*density.args)[1] != oo)


def recurrence(density: Density) -> tuple[Expr, Expr]:
    """u and a; both are 0 for a law that is listed in full."""
    if is_listed(density):
        return sympy.S.Zero, sympy.S.Zero
    mean, dispersion = _moments(density.family)
    return _applied(mean / dispersion, density), _applied(1 - 1 / dispersion, density)


def is_memoryless(density: Density) -> bool:
    u, a = recurrence(density)
    plain = not (
        density.is_cut or density.zero is not None or is_listed(density) or columns_in(density.parts)
    )
    return plain and bool(u == a)


def longest_stay(density: Density) -> Expr:
    return density.range[1] + density.family.stay_offset


def listed_stay(density: Density) -> Expr:
    """The length from which `recurrence` holds."""
    if is_listed(density):
        return longest_stay(density)
    return sympy.Max(density.range[0], int(density.zero is not None)) + 1


def log_stay(density: Density, length: Expr) -> Expr:
    """The log probability of any length from 1 up."""
    fenced = replace(density, fenced=density.family.support.upper < np.inf)
    return formula.log_density(fenced, length - density.family.stay_offset)


def log_longer_stay(density: Density, length: Expr) -> Expr:
    """The log probability of more rows than `length`, from 0 up."""
    return formula.log_survival(density, length - density.family.stay_offset)


def mean_stay(density: Density) -> Expr:
    """In rows. The density must be one of `stay_densities`."""
    counts = replace(density, zero=None)
    mean = _cut_mean(counts) if counts.is_cut else formula.formulas_of(counts).mean(*counts.args)
    return density.family.stay_offset + (1 - (density.zero or 0)) * mean


def _cut_mean(density: Density) -> Expr:
    """Summing the recurrence over the draws leaves only its two end terms. It holds for binomials too."""

    def share(count: Expr) -> Expr:
        return exp(log_stay(density, count + density.family.stay_offset))

    if density.family.joint:
        counts = map(sympy.Integer, range(1, len(density.args[0]) + 1))
        return sympy.Add(*(count * share(count) for count in counts))
    mean, dispersion = (_applied(moment, density) for moment in _moments(density.family))
    first, upper = density.range[0], density.upper
    cut_off = 0 if upper == oo else (mean + (dispersion - 1) * upper) * share(upper)
    return mean + dispersion * first * share(first) - cut_off


@cache
def _moments(family: Family) -> tuple[Expr, Expr]:
    """The mean, and the variance over the mean, in the arguments' names."""
    names = [sympy.Symbol(argument.name) for argument in family.arguments]
    formulas = formula.formulas_of(Density(family, tuple(names)))
    return formulas.mean(*names), formulas.variance(*names) / formulas.mean(*names)


def _applied(expr: Expr, density: Density) -> Expr:
    """Common factors go first: they would be 0 / 0 at a mean of 0, or cancel near the Poisson limit."""
    names = [sympy.Symbol(argument.name) for argument in density.family.arguments]
    return _factored(expr).xreplace(dict(zip(names, density.args, strict=True)))


@cache
def _factored(expr: Expr) -> Expr:
    return sympy.factor(expr)


def mean_stays(reader: Reader, values: Arrays, arrays: Arrays) -> Array:
    """(batch..., K, 1 or rows): the mean length of a stay that begins at a row; infinite if absorbing."""
    means = [mean_stay(density) if density else oo for density in stay_densities(reader.model)]
    return reader.by_state([reader.arg(mean, values, arrays) for mean in means])


def initial_at(evaluator: Evaluator, values: Arrays, arrays: Arrays) -> Array:
    """`Evaluator.initial_at` for any model. In equilibrium, longer stays make a state likelier."""
    initial, model = evaluator.initial_at(values, arrays), evaluator.model
    if not (model.durations and isinstance(model.initial, Stationary)) or None in model.durations:
        return initial  # with an absorbing state, a unique equilibrium lies wholly in it
    weights = initial * mean_stays(evaluator, values, arrays)
    return weights / weights.sum(-2, keepdims=True)


def first_rows(model: Model, data: Data) -> dict[str, Array]:
    """What `initial_at` reads."""
    return {column.name: data.arrays[column.name][data.starts[:-1]] for column in model.initial_features}


def lay_out(model: Model, data: Data) -> StayLayout:
    columns = {column.name: data.arrays[column.name] for column in model.duration_features}
    changes = np.arange(data.T) == 0
    for column in columns.values():
        changes[1:] |= column[1:] != column[:-1]
    columns = {name: column[changes] for name, column in columns.items()}
    return StayLayout(columns, np.cumsum(changes) - 1, np.arange(1.0, count_listed(model, columns) + 1))


def count_listed(model: Model, arrays: Arrays) -> int:
    """How many lengths the model's packed laws list."""
    return int(max(Reader(model).arg(listed_stay(d), {}, arrays).max() for d in stay_densities(model) if d))


def listing_reads_data(model: Model) -> bool:
    """Whether `count_listed` does, as when a binomial's number of trials is a covariate."""
    return any(columns_in(listed_stay(density)) for density in stay_densities(model) if density)


def evaluate_stays(reader: Reader, values: Arrays, layout: StayLayout) -> Stays:
    """In NumPy or JAX. Any axes that lead `values` also lead the arrays that depend on them."""
    model, densities = reader.model, stay_densities(reader.model)
    laws = reader.by_state([_packed(reader, density, values, layout) for density in densities], event=1)
    repeat, leave = (
        reader.by_state([reader.arg(chance, values, {}) for chance in chances])[..., 0]
        for chances in zip(*map(repeat_and_leave, densities), strict=True)
    )
    return Stays(laws, layout.law_of_row, repeat, leave, isinstance(model.initial, Stationary))


def summary(density: Density) -> tuple[Expr, ...]:
    """The entries of a packed law that come before `LISTED`."""
    return (*recurrence(density), mean_stay(density), longest_stay(density))


def repeat_and_leave(density: Density | None) -> tuple[Expr, Expr]:
    """As in `Stays`."""
    if density is None:
        return sympy.S.One, sympy.S.Zero
    if is_memoryless(density):
        return recurrence(density)[1], sympy.factor(1 / mean_stay(density))
    return sympy.S.Zero, sympy.S.One


def _packed(reader: Reader, density: Density | None, values: Arrays, layout: StayLayout) -> Array:
    """(states or 1, G, LISTED + lengths)"""
    xp, runs = reader.xp, max((len(column) for column in layout.columns.values()), default=1)
    if density is None or is_memoryless(density):
        head, listed = np.array([0.0, 0, 1, 1]), xp.where(layout.lengths == 1, 0.0, -np.inf)
    else:
        head = reader.arg(summary(density), values, layout.columns)
        lengths = layout.lengths.reshape(-1, *(1,) * len(reader.batch_shape(values)), 1, 1)
        listed = xp.moveaxis(reader.at(log_stay, density, lengths, values, layout.columns), 0, -1)
    shape = np.broadcast_shapes(head.shape[:-1], listed.shape[:-1], (1, runs))
    return xp.concatenate([xp.broadcast_to(x, (*shape, x.shape[-1])) for x in (head, listed)], axis=-1)
