"""Finds parameters at which the model's expressions come close to wanted values.

A plain parameter takes the weighted mean of what is wanted of it. The rest is least squares on each
slot's own link scale, which makes `exp(a + b * x)` and `inv_logit(a + b * x)` linear.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from hmmc.compiler.families.record import Domain
from hmmc.compiler.ir import Values
from hmmc.compiler.numeric import program
from hmmc.compiler.symbols import MOVE, Expr, Ref, refs_in
from hmmc.fitting.curvature import Array

# What STATE, MOVE and each `Column` stand for in each case; one number holds for all the cases.
Cases: TypeAlias = Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Target:
    """In each case, `expression` should be about `goal`, moved by `shift` on the link scale."""

    expression: Expr  # a scalar, or a `Ref` to a whole vector or matrix
    domain: Domain
    cases: Cases
    goal: Any
    weights: Array  # one per case
    shift: Any = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether it wants one value of one entry, vector or matrix of a parameter."""
        ref = self.expression
        if not isinstance(ref, Ref) or MOVE in self.cases:
            return False
        return not any(np.ndim(index) for index in _index(ref, self.cases))


def link(domain: Domain, value: Any) -> tuple[Any, Any]:
    """The value on a scale with no limits, and the slope of that map."""
    if domain.lower == -np.inf:
        return value, 1.0
    with np.errstate(all="ignore"):
        if domain.upper == np.inf:
            return np.log(value), 1 / value
        return np.log(value) - np.log1p(-value), 1 / (value * (1 - value))


def read(expression: Expr, values: Values, cases: Cases) -> Any:
    """An expression in each case. `values` must hold the model's constants too."""
    return program(expression)(
        lambda leaf: np.asarray(
            values[leaf.ident][_index(leaf, cases)] if isinstance(leaf, Ref) else cases[leaf]
        )
    )


def _index(ref: Ref, cases: Cases) -> tuple[Any, ...]:
    return tuple(index if isinstance(index, int) else cases[index] for index in ref.index)


def match(
    targets: Sequence[Target], values: Values, free: Collection[str], admit: Callable[[Values], Values]
) -> tuple[Values, set[str]]:
    """The values with the `free` ones moved, and which those were. `admit` brings values within bounds."""
    plain = [target for target in targets if target.is_plain and target.expression.ident in free]
    settled = {target.expression.ident for target in plain}
    values = admit(values | {ident: _average(plain, ident, values[ident]) for ident in settled})
    unknown = {ident for target in targets for ident in _slopes(target.expression) if ident in free} - settled
    if unknown:
        others = [target for target in targets if unknown.intersection(_slopes(target.expression))]
        values = _least_squares(others, values, sorted(unknown), admit)
    return values, settled | unknown


def _average(targets: Sequence[Target], ident: str, current: Array) -> Array:
    """Entries of which nothing is wanted keep their current value."""
    total, weight = np.zeros(current.shape), np.zeros(current.shape)
    for target in targets:
        if target.expression.ident == ident:
            index, share = _index(target.expression, target.cases), target.weights.mean()
            total[index] += share * target.goal
            weight[index] += share
    return np.divide(total, weight, out=np.array(current, dtype=float), where=weight > 0)


@lru_cache(maxsize=4096)
def _slopes(expression: Expr) -> dict[str, list[tuple[Ref, Expr]]]:
    """By parameter: each entry that the expression reads, with the derivative by it."""
    found: dict[str, list[tuple[Ref, Expr]]] = {}
    for ref in refs_in(expression):
        found.setdefault(ref.ident, []).append((ref, expression.diff(ref)))
    return found


def _least_squares(
    targets: Sequence[Target], values: Values, unknown: Sequence[str], admit: Callable[[Values], Values]
) -> Values:
    """Gauss-Newton with step halving. Columns are scaled to unit length, so a covariate's units vanish."""
    ends = np.cumsum([0, *(values[ident].size for ident in unknown)])
    places = {
        ident: start + np.arange(values[ident].size).reshape(values[ident].shape)
        for ident, start in zip(unknown, ends, strict=False)
    }
    misses = _misses(targets, values)
    for _ in range(20):
        design = sparse.vstack([_design(target, values, places, ends[-1]) for target in targets], "csr")
        norms = np.sqrt(design.power(2).sum(axis=0))
        norms[norms == 0] = 1
        step = lsqr(design / norms, misses, atol=1e-9, btol=1e-9, conlim=0, iter_lim=200)[0] / norms
        if np.sum((design @ step) ** 2) < 1e-3 * (1 + misses @ misses / len(misses)):
            break
        for share in 0.5 ** np.arange(8):
            moved = admit(values | {ident: values[ident] + share * step[at] for ident, at in places.items()})
            left = _misses(targets, moved)
            if left @ left < misses @ misses:
                values, misses = moved, left
                break
        else:
            break
    return values


def _misses(targets: Sequence[Target], values: Values) -> Array:
    parts = []
    for target in targets:
        now = link(target.domain, read(target.expression, values, target.cases))[0]
        miss = link(target.domain, target.goal)[0] + target.shift - now
        parts.append(np.sqrt(target.weights) * np.nan_to_num(miss, nan=1e3, posinf=1e3, neginf=-1e3))
    return np.concatenate(parts)


def _design(target: Target, values: Values, places: Mapping[str, Array], width: int) -> sparse.coo_array:
    count = len(target.weights)
    factor = np.sqrt(target.weights) * link(target.domain, read(target.expression, values, target.cases))[1]
    slopes, columns = [], []
    for ident, place in places.items():
        for ref, slope in _slopes(target.expression).get(ident, ()):
            with np.errstate(invalid="ignore"):
                slopes.append(factor * read(slope, values, target.cases))
            columns.append(np.broadcast_to(place[_index(ref, target.cases)], count))
    entries = np.nan_to_num(np.concatenate(slopes), nan=0, posinf=0, neginf=0)
    rows = np.tile(np.arange(count), len(slopes))
    return sparse.coo_array((entries, (rows, np.concatenate(columns))), shape=(count, width))
