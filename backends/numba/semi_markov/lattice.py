"""What the passes over one sequence share. Rows count from the sequence's first.

At row t each state has a window of stays under way, of ages 1 to `width`. A stay's weight is the
probability of entering the state at its first row times the densities since, without the law's factor.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmc.backends.numba.jit import inline, inner, view
from hmmc.backends.numba.semi_markov.law import Array

# One state at one row. All are logs, and share a shift per row that keeps them near zero.
_CELL = np.dtype(
    [
        ("density", "f8"),
        ("entry", "f8"),  # a stay begins here; before this row's density
        ("exit", "f8"),  # a stay ends here
        ("opened", "f8"),  # the weight of the stay that was under way before row 0
        ("level", "f8"),  # what the window's weights are relative to
        ("pool", "f8"),  # a bound on the chance that any one stay that left the window goes on
        ("width", "i8"),
        ("rescaled", "?"),  # the level was set anew here
        ("linear", "?"),  # `exit` came from a dot product, and not from logs
    ],
    align=True,
)
# What a pass carries from row to row for one state.
_TRACK = np.dtype(
    [
        ("level", "f8"),
        ("pool", "f8"),
        ("opened", "f8"),
        ("ending", "f8"),  # the log probability of the whole sequence, with this state at its end
        ("kept", "i8"),  # how many of the window's stays go on to the next row
        ("tabulated", "i8"),  # how many ages the tables hold
        ("stale", "?"),  # going backwards: the weights are relative to a later level
    ],
    align=True,
)


class Sequence(NamedTuple):
    """One sequence of a chain. The arrays are the whole chain's, whose row `first` is its row 0."""

    initial: Array
    transition: Array
    log_density: Array
    laws: Array
    law_of_row: Array
    equilibrium: bool
    first: int
    length: int
    column: int  # of `initial`
    one_law: bool  # each state has the same law at every row, so a table serves all its stays


class Lane(NamedTuple):
    """One state's part of the lattice."""

    cells: Array
    track: Any
    envelope: Array  # a law whose ratios are at least those of every row's law
    # By a stay's first row, last row first, so that `by_age` is a plain slice.
    weight: Array
    log_weight: Array
    running: Array  # log p(age), where each row has its own law
    # By age.
    pmf: Array
    log_pmf: Array
    log_ratio: Array  # from `ratio_bound`
    log_tail: Array  # from `log_tail_bound`
    opening: Array  # the survival of row 0's law, in equilibrium
    # Scratch.
    terms: Array
    spare_pmf: Array
    spare_survival: Array


class Lattice(NamedTuple):
    cells: Array  # (K, rows)
    tracks: Array  # (K,)
    envelopes: Array  # (K, size of a law)
    tables: Array  # (K, 8, rows + 1)
    scratch: Array  # (3, rows + 1)
    per_state: Array  # (K,) of scratch


@inner
def allocate(laws: Array, starts: Array) -> Lattice:
    """A lattice with room for the longest sequence."""
    K, rows = len(laws), 0
    for s in range(len(starts) - 1):
        rows = max(rows, starts[s + 1] - starts[s])
    cells, tracks = np.empty((K, rows), _CELL), np.empty(K, _TRACK)
    tables, scratch = np.empty((K, 8, rows + 1)), np.empty((3, rows + 1))
    return Lattice(cells, tracks, np.empty((K, laws.shape[2])), tables, scratch, np.empty(K))


@inner
def sequence_of(arrays: tuple[Array, ...], s: int) -> Sequence:
    """`arrays` are as `recursions.kernel_inputs` gives them."""
    initial, transition, log_density, laws, law_of_row, starts, equilibrium = arrays
    first, end = starts[s], starts[s + 1]
    one_law = True
    for row in range(first, end):
        one_law &= law_of_row[row] == law_of_row[first]
    column = min(s, initial.shape[1] - 1)
    return Sequence(
        initial,
        transition,
        log_density,
        laws,
        law_of_row,
        equilibrium[0],
        first,
        end - first,
        column,
        one_law,
    )


@view
def lane_of(lattice: Lattice, k: int) -> Lane:
    own, scratch = lattice.tables[k], lattice.scratch
    return Lane(
        cells=lattice.cells[k],
        track=lattice.tracks[k],
        envelope=lattice.envelopes[k],
        weight=own[0],
        log_weight=own[1],
        running=own[2],
        pmf=own[3],
        log_pmf=own[4],
        log_ratio=own[5],
        log_tail=own[6],
        opening=own[7],
        terms=scratch[0],
        spare_pmf=scratch[1],
        spare_survival=scratch[2],
    )


@view
def by_age(by_start: Array, t: int, width: int) -> Array:
    """The entries of the stays that began at rows t, t - 1, ..."""
    youngest = len(by_start) - 1 - t
    return by_start[youngest : youngest + width]


@view
def law_at(sequence: Sequence, laws: Array, k: int, t: int) -> Array:
    """The law of a stay that begins at row t, from the sequence's laws or from their gradients."""
    return laws[k, sequence.law_of_row[sequence.first + t]]


@inline
def matrix_at(sequence: Sequence, t: int) -> int:
    """Which matrix drives the move into row t."""
    return min(sequence.first + t, sequence.transition.shape[2] - 1)
