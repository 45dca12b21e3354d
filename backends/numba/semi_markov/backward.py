"""The gradient of the log-likelihood, by going back through the forward pass's sums.

Everything carried here is a posterior probability, so nothing needs scaling and nothing is subtracted:
the chance that a stay ends at a row is shared out over the window's stays, and what a stay has gathered
by its first row is shared out over the states that it may have come from.
"""

import math
from typing import NamedTuple

import numpy as np

from hmmc.backends.numba.jit import borrowing, inline, inner, kernel, reduction, view
from hmmc.backends.numba.semi_markov import law as laws
from hmmc.backends.numba.semi_markov import window
from hmmc.backends.numba.semi_markov.forward import SLACK, forward, last_stays, opening_exit
from hmmc.backends.numba.semi_markov.lattice import (
    Lane,
    Lattice,
    Sequence,
    allocate,
    by_age,
    lane_of,
    law_at,
    matrix_at,
    sequence_of,
)
from hmmc.backends.numba.semi_markov.law import Array
from hmmc.compiler.stays import MEAN

_NOTHING = 1e-19  # a posterior probability that is lost in the rounding of the others


class _Gradient(NamedTuple):
    initial: Array
    transition: Array
    log_density: Array  # which is the smoothed probability of each state
    laws: Array


class _Counts(NamedTuple):
    """Posterior probabilities of one state's stays that end at the current row or later."""

    by_start: Array  # laid out for `by_age`
    censored: Array  # the part of `by_start` that outlasts the sequence
    by_length: Array
    opening: Array  # of the stay that was under way before row 0, by its last row; then their total


@kernel
def differentiate(
    initial: Array,
    transition: Array,
    log_density: Array,
    packed_laws: Array,
    law_of_row: Array,
    starts: Array,
    equilibrium: Array,
    log_likelihood: Array,
    by_initial: Array,
    by_transition: Array,
    by_log_density: Array,
    by_laws: Array,
) -> None:
    """Each sequence's log-likelihood, and the gradient of their sum, to which impossible ones add nothing."""
    arrays = initial, transition, log_density, packed_laws, law_of_row, starts, equilibrium
    gradient = _Gradient(by_initial, by_transition, by_log_density, by_laws)
    by_initial[:] = by_transition[:] = by_log_density[:] = by_laws[:] = 0.0
    lattice = allocate(packed_laws, starts)
    counts = np.empty((len(initial), 4, lattice.tables.shape[2]))
    for s in range(len(starts) - 1):
        sequence = sequence_of(arrays, s)
        log_likelihood[s] = forward(sequence, lattice, np.bool_(False), SLACK)
        if math.isfinite(log_likelihood[s]):
            _backward(sequence, lattice, counts, gradient)


@view
def _counts_of(all_counts: Array, k: int) -> _Counts:
    own = all_counts[k]
    return _Counts(own[0], own[1], own[2], own[3])


@borrowing
def _backward(sequence: Sequence, lattice: Lattice, all_counts: Array, gradient: _Gradient) -> None:
    K, ending = len(lattice.tracks), lattice.per_state
    total = -math.inf
    for k in range(K):
        total = laws.log_add(total, lattice.tracks[k].ending)
    for k in range(K):
        _censor(sequence, lane_of(lattice, k), k, total, _counts_of(all_counts, k), gradient.laws)
        ending[k] = 0.0
    for t in range(sequence.length - 1, -1, -1):
        for k in range(K):
            lane, counts = lane_of(lattice, k), _counts_of(all_counts, k)
            occupied = _share_ending(sequence, lane, k, t, ending[k], counts, gradient.laws)
            gradient.log_density[k, sequence.first + t] = occupied
        if t > 0:
            _share_beginnings(sequence, lattice, t, all_counts, gradient.transition)
    for k in range(K):
        _open(sequence, lane_of(lattice, k), k, _counts_of(all_counts, k), gradient)


@inner
def _censor(sequence: Sequence, lane: Lane, k: int, total: float, counts: _Counts, by_laws: Array) -> None:
    """Starts the counts with the stays that are under way at the last row."""
    t = sequence.length - 1
    for i in range(sequence.length):
        by_age(counts.by_start, t, t + 1)[i] = by_age(counts.censored, t, t + 1)[i] = 0.0
        counts.by_length[i] = counts.opening[i] = 0.0
    shares = lane.terms[: last_stays(sequence, lane, k)]
    width = len(shares) - 1
    for i in range(width + 1):
        shares[i] = math.exp(shares[i] - total)
    for i in range(width):
        by_age(counts.by_start, t, width)[i] = by_age(counts.censored, t, width)[i] = shares[i]
        if not sequence.one_law and shares[i] > _NOTHING:
            law, by_law = law_at(sequence, sequence.laws, k, t - i), law_at(sequence, by_laws, k, t - i)
            laws.pull_beyond(law, i, 0.0, shares[i], by_law)
    law, by_law = law_at(sequence, sequence.laws, k, 0), law_at(sequence, by_laws, k, 0)
    if sequence.one_law and width:
        laws.pull_survival(law, lane.spare_pmf, lane.spare_survival, shares[:width], by_law)
    counts.opening[-1] = shares[width]
    laws.pull_beyond(law, t, 1.0, shares[width], by_law)
    lane.track.stale = False


@inline
def _share_ending(
    sequence: Sequence, lane: Lane, k: int, t: int, ending: float, counts: _Counts, by_laws: Array
) -> float:
    """Shares out the chance that a stay ends at row t, and gives the chance of being in the state there."""
    cell = lane.cells[t]
    by_start = by_age(counts.by_start, t, cell.width)
    if ending > _NOTHING and cell.linear:
        factor = ending * math.exp(cell.level - window.LIFT - cell.exit)
        occupied = _share(factor, window.earlier_weights(lane, t), lane.pmf, by_start, counts.by_length)
    else:
        if not sequence.one_law:
            _share_by_own_laws(sequence, lane, k, t, ending, counts, by_laws)
        elif ending > _NOTHING:
            _share_in_logs(lane, t, ending, by_start, counts.by_length)
        occupied = _total(by_start)
    if ending > _NOTHING and sequence.equilibrium:
        counts.opening[t] = ending * math.exp(opening_exit(lane, t, cell.opened) - cell.exit)
        counts.opening[-1] += counts.opening[t]
    lane.track.stale |= cell.rescaled
    return occupied + counts.opening[-1]


@reduction
def _share(factor: float, weight: Array, pmf: Array, by_start: Array, by_length: Array) -> float:
    """It also gives the new total of `by_start`."""
    total = 0.0
    for i in range(len(weight)):
        share = weight[i] * pmf[i] * factor
        by_length[i] += share
        by_start[i] = share = by_start[i] + share
        total += share
    return total


@inner
def _share_in_logs(lane: Lane, t: int, ending: float, by_start: Array, by_length: Array) -> None:
    terms = window.window_terms(lane, t)
    for i in range(len(terms)):
        share = ending * math.exp(terms[i] + lane.log_pmf[i] - lane.cells[t].exit)
        by_start[i] += share
        by_length[i] += share


@reduction
def _total(x: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@inner
def _share_by_own_laws(
    sequence: Sequence, lane: Lane, k: int, t: int, ending: float, counts: _Counts, by_laws: Array
) -> None:
    """Where each row has its own law. It also takes each stay's `running` back by one row."""
    cell, terms = lane.cells[t], window.window_terms(lane, t)
    running = by_age(lane.running, t, cell.width)
    by_start, censored = by_age(counts.by_start, t, cell.width), by_age(counts.censored, t, cell.width)
    for i in range(cell.width):
        law = law_at(sequence, sequence.laws, k, t - i)
        share = ending * math.exp(terms[i] + running[i] - cell.exit) if ending > _NOTHING else 0.0
        by_start[i] += share
        laws.pull_step(law, i, share, by_start[i] - censored[i], law_at(sequence, by_laws, k, t - i))
        running[i] = laws.previous_log_pmf(law, i, running[i])


@inline
def _share_beginnings(
    sequence: Sequence, lattice: Lattice, t: int, all_counts: Array, by_transition: Array
) -> None:
    """Turns the chances that a stay begins at row t into the chances that one ends at the row before."""
    K, cells, ending = len(lattice.tracks), lattice.cells, lattice.per_state
    matrix = matrix_at(sequence, t)
    for i in range(K):
        ending[i] = 0.0
    for j in range(K):
        beginning = by_age(_counts_of(all_counts, j).by_start, t, 1)[0]
        for i in range(K if beginning > _NOTHING else 0):
            probability = sequence.transition[i, j, matrix]
            if probability > 0:
                slope = beginning * math.exp(cells[i, t - 1].exit - cells[j, t].entry)
                by_transition[i, j, matrix] += slope
                ending[i] += slope * probability


@inner
def _open(sequence: Sequence, lane: Lane, k: int, counts: _Counts, gradient: _Gradient) -> None:
    """Ends the pass with the start, and with what the counts by length say of the law."""
    law, by_law = law_at(sequence, sequence.laws, k, 0), law_at(sequence, gradient.laws, k, 0)
    laws.pull_pmf(law, counts.by_length[: lane.track.tabulated], by_law)
    occupied = gradient.log_density[k, sequence.first]
    if occupied > 0:
        gradient.initial[k, sequence.column] += occupied / sequence.initial[k, sequence.column]
        if sequence.equilibrium:
            by_law[MEAN] -= occupied / law[MEAN]
            laws.tabulate(law, lane.spare_pmf[: sequence.length])
            laws.pull_survival(law, lane.spare_pmf, lane.opening, counts.opening[: sequence.length], by_law)
