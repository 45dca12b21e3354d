"""The exact predictive law of a column whose lags are known: a mixture over draws and states."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize.elementwise import find_root

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.compiler import formula, laws
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.ir import Emission
from hmmc.compiler.symbols import Column

_NUMBERS_AT_ONCE = 2**17
_WIDENINGS = 200  # each is fourfold


def space_of(emission: Emission) -> str:
    """One of "integer", "circle" and "real"."""
    spaces = {density.family.support.space for density in emission.densities}
    return spaces.pop() if spaces in ({"integer"}, {"circle"}) else "real"


@dataclass(frozen=True, eq=False)
class Mixture:
    """One law for each of `rows`. The methods take `cases`, which are positions among those."""

    ensemble: Ensemble
    emission: Emission
    column: Column
    rows: Array
    weights: Array  # (draws, K, rows)

    def cdf(self, y: Array, cases: Array) -> Array:
        ensemble, result = self.ensemble, np.empty(len(cases))
        step = max(1, _NUMBERS_AT_ONCE // self.weights[..., 0].size)
        for first in range(0, len(cases), step):
            block = slice(first, first + step)
            rows, weights = self.rows[cases[block]], self.weights[..., cases[block]]
            arrays = {c.name: ensemble.data.arrays[c.name][rows] for c in self.emission.features}
            logs = laws.column_at(
                ensemble.evaluator, self.column, formula.log_cdf, y[block], ensemble.values, arrays
            )
            result[block] = (weights * np.exp(logs)).sum((0, 1)) / weights.sum((0, 1))
        return result

    def quantile(self, p: float, cases: Array, mean: Array, spread: Array) -> Array:
        """The least value whose distribution function reaches p. `mean` and `spread` guide the search."""
        space = space_of(self.emission)
        if space == "circle":
            return self._angle_quantile(p, cases, mean)
        centre = np.where(np.isfinite(mean), mean, 0.0)
        width = np.where(np.isfinite(spread) & (spread > 0), 2 * spread, 1.0)
        if space == "integer":
            centre, width = np.rint(centre), np.ceil(width)
        below, above = (self._widened(p, cases, centre, side * width) for side in (-1, 1))
        if space == "integer":
            return self._bisected(p, cases, below, above)
        result, rest = np.zeros(len(cases)), np.ones(len(cases), bool)
        if any(density.zero is not None for density in self.emission.densities):
            rest = self.cdf(result, cases) < p
        result[rest] = _root(lambda y, some: self.cdf(y, some) - p, below[rest], above[rest], cases[rest])
        return result

    def _widened(self, p: float, cases: Array, centre: Array, width: Array) -> Array:
        """A point beyond the quantile, on the side that `width` points to."""
        width, short = width.copy(), np.arange(len(cases))
        for _ in range(_WIDENINGS):
            reached = self.cdf(centre[short] + width[short], cases[short]) >= p
            if not len(short := short[reached != (width[short] > 0)]):
                break
            width[short] *= 4
        return centre + width

    def _bisected(self, p: float, cases: Array, below: Array, above: Array) -> Array:
        while True:
            middle = np.floor((below + above) / 2)
            if not len(some := np.flatnonzero((below < middle) & (middle < above))):
                return above
            reached = self.cdf(middle[some], cases[some]) >= p
            above[some[reached]], below[some[~reached]] = middle[some[reached]], middle[some[~reached]]

    def _angle_quantile(self, p: float, cases: Array, mean: Array) -> Array:
        """The circle is cut opposite the mean direction."""

        def excess(turn: Array, some: Array, cut: Array, at_cut: Array) -> Array:
            return self.cdf(wrap(cut + turn), some) - at_cut + (cut + turn > np.pi) - p

        cut, margin = wrap(mean + np.pi), np.full(len(cases), 1e-9)
        return wrap(cut + _root(excess, margin, 2 * np.pi - margin, cases, cut, self.cdf(cut, cases)))


def _root(function: object, below: Array, above: Array, *args: Array) -> Array:
    if not len(below):
        return below
    return find_root(function, (below, above), args=args, tolerances={"fatol": 1e-11}, maxiter=200).x
