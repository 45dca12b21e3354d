"""Exact draws from a product of densities, restricted to values that increase."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.reader import Reader
from hmmc.compiler.simulate.draws import Law, draw, log_mass, pick_by_log
from hmmc.grammar.diagnostics import HmmcError

_PROPOSALS = 32
_CELLS = 256
_REFINEMENTS = 60


def draw_ordered(reader: Reader, laws: Sequence[Law], rng: np.random.Generator) -> NDArray[Any]:
    """One value from each law, all of which hold a single density."""
    if len({(law.family, np.concatenate([*law.args, *law.cuts]).tobytes()) for law in laws}) == 1:
        return np.sort(draw(reader, laws[0].repeated(len(laws)), rng))
    for count in (_PROPOSALS, 64 * _PROPOSALS):
        proposals = np.array([draw(reader, law.repeated(count), rng) for law in laws])
        if (found := _first_increasing(proposals)) is not None:
            return found
    return _through_cells(reader, laws, proposals[:, :_CELLS].ravel(), rng)


def _first_increasing(proposals: NDArray[Any]) -> NDArray[Any] | None:
    increasing = (np.diff(proposals, axis=0) > 0).all(axis=0)
    return proposals[:, increasing.argmax()] if increasing.any() else None


def _through_cells(
    reader: Reader, laws: Sequence[Law], points: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    """For when order is rare. Cut the line into cells, and propose only values whose cells are in order.

    Rejecting the proposals that are out of order within a cell is exact for any cells, so they can be
    refined where that happens.
    """
    edges = np.unique([-np.inf, *points, *np.linspace(points.min(), points.max(), _CELLS), np.inf])
    for _ in range(_REFINEMENTS):
        masses = [
            log_mass(reader, law.repeated(len(edges) - 1).within(edges[:-1], edges[1:])) for law in laws
        ]
        cells = _cells_in_order(masses, rng)
        chosen = (
            law.repeated(_PROPOSALS).within(edges[c], edges[c + 1])
            for law, c in zip(laws, cells, strict=True)
        )
        proposals = np.array([draw(reader, law, rng) for law in chosen])
        if (found := _first_increasing(proposals)) is not None:
            return found
        edges = np.union1d(edges, np.linspace(proposals[:-1], proposals[1:], 5))
    raise HmmcError("its priors leave almost no room for increasing values.")


def _cells_in_order(log_masses: Sequence[NDArray[Any]], rng: np.random.Generator) -> NDArray[Any]:
    """(laws, proposals): cells that never decrease, by summing forward and drawing backward."""
    totals = [log_masses[0]]
    for log_masses_here in log_masses[1:]:
        totals.append(log_masses_here + np.logaddexp.accumulate(totals[-1]))
    if totals[-1].max() == -np.inf:
        raise HmmcError("its priors leave no room for increasing values.")
    positions = np.arange(len(totals[0]))[:, None]
    cells = [np.full(_PROPOSALS, positions.size)]
    for total in reversed(totals):
        cells.append(pick_by_log(np.where(positions <= cells[-1], total[:, None], -np.inf), rng, _PROPOSALS))
    return np.array(cells[:0:-1])
