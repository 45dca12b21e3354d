"""The forward pass, in time O(T K (D + K)) when stays older than D do not matter.

The oldest stay leaves a window once its law can only fall and its chance of going on is far below the
chance that a stay ends here. It joins a pool, of which only a bound is kept: the densities, times the
slowest fall that any law allows. At every later row that bound is checked to be negligible beside the
window's sum. If ever it is not, as when a stay proves far longer than its law expects, the pass starts
again with wider windows. So every sum is exact to rounding, however small it is.
"""

import math

from hmmc.backends.numba.jit import borrowing, inline, inner
from hmmc.backends.numba.semi_markov import law as laws
from hmmc.backends.numba.semi_markov import window
from hmmc.backends.numba.semi_markov.lattice import (
    Lane,
    Lattice,
    Sequence,
    by_age,
    lane_of,
    law_at,
    matrix_at,
)
from hmmc.backends.numba.semi_markov.law import NEGLIGIBLE, Array, log_add
from hmmc.compiler.stays import LISTED, MEAN

SLACK = 60.0  # how far below the window's sum, in logs, a stay must be to leave it at the first try
_SMALLEST_SUM = 1e-280


@borrowing
def forward(sequence: Sequence, lattice: Lattice, best: bool, slack: float) -> float:
    """Fills the lattice and gives the log-likelihood or, with `best`, that of the best path.

    After a result of NaN the lattice must not be read.
    """
    while True:
        total, exact = _sweep(sequence, lattice, best, slack)
        if exact:
            break
        slack *= 4
    if math.isnan(total):
        return total
    for k in range(len(lattice.tracks)):
        lane = lane_of(lattice, k)
        stays = lane.terms[: last_stays(sequence, lane, k)]
        lane.track.ending = lattice.per_state[k] = window.log_total(stays, best)
    return total + window.log_total(lattice.per_state, best)


@inner
def last_stays(sequence: Sequence, lane: Lane, k: int) -> int:
    """Puts in `lane.terms` the log probabilities of the censored last stays by age, and then that of the
    opening stay. It gives their number."""
    t = sequence.length - 1
    terms = window.window_terms(lane, t)
    width = len(terms)
    if not sequence.one_law:
        for i in range(width):
            terms[i] += laws.log_beyond(law_at(sequence, sequence.laws, k, t - i), i, 0.0)
    elif width:
        law = law_at(sequence, sequence.laws, k, 0)
        laws.tabulate_survival(law, lane.spare_pmf, lane.spare_survival[:width])
        window.add_to(terms, lane.spare_survival)
    lane.terms[width] = lane.cells[t].opened
    if lane.terms[width] > -math.inf:
        lane.terms[width] += laws.log_beyond(law_at(sequence, sequence.laws, k, 0), t, 1.0)
    return width + 1


@inline
def opening_exit(lane: Lane, t: int, opened: float) -> float:
    """The log probability that the stay which was under way before row 0 ends at row t."""
    return opened + lane.opening[t] if opened > -math.inf else opened


@inner
def _sweep(sequence: Sequence, lattice: Lattice, best: bool, slack: float) -> tuple[float, bool]:
    """The sum of the rows' shifts, and whether the pools stayed negligible."""
    K, total = len(lattice.tracks), 0.0
    for k in range(K):
        _begin(sequence, lane_of(lattice, k), k)
    for t in range(sequence.length):
        if t > 0:
            _enter(sequence, lattice, t, best)
        shift = _shift(sequence, lattice, t)
        total += shift
        for k in range(K):
            lane = lane_of(lattice, k)
            cell = lane.cells[t]
            cell.density = sequence.log_density[k, sequence.first + t] - shift
            _advance(sequence, lane, k, t, best)
            if math.isnan(cell.exit + cell.density + cell.entry):
                return math.nan, True
            if lane.track.pool > cell.exit - NEGLIGIBLE:
                return total, False
            _retire(lane, t, sequence.one_law, slack)
    return total, True


@inner
def _begin(sequence: Sequence, lane: Lane, k: int) -> None:
    track, law = lane.track, law_at(sequence, sequence.laws, k, 0)
    track.level = track.pool = track.opened = lane.cells[0].entry = -math.inf
    track.kept = track.tabulated = 0
    log_initial = math.log(sequence.initial[k, sequence.column])
    if sequence.equilibrium:
        track.opened = log_initial - math.log(law[MEAN])
        laws.tabulate_survival(law, lane.spare_pmf, lane.opening[: sequence.length])
    else:
        lane.cells[0].entry = log_initial
    for i in range(LISTED):
        lane.envelope[i] = law[i]
        for t in range(1, 0 if sequence.one_law else sequence.length):
            lane.envelope[i] = max(lane.envelope[i], law_at(sequence, sequence.laws, k, t)[i])


@inline
def _enter(sequence: Sequence, lattice: Lattice, t: int, best: bool) -> None:
    """The chance that a stay begins at row t, in each state."""
    K, cells, shares = len(lattice.tracks), lattice.cells, lattice.per_state
    matrix = matrix_at(sequence, t)
    largest = -math.inf
    for i in range(K):
        largest = max(largest, cells[i, t - 1].exit)
    for i in range(K):
        shares[i] = math.exp(cells[i, t - 1].exit - largest)
    for j in range(K):
        inflow = 0.0
        for i in range(K):
            inflow += shares[i] * sequence.transition[i, j, matrix]
        if inflow > _SMALLEST_SUM and not best:
            cells[j, t].entry = largest + math.log(inflow)
            continue
        entry = -math.inf
        for i in range(K):
            term = cells[i, t - 1].exit + math.log(sequence.transition[i, j, matrix])
            entry = max(entry, term) if best else log_add(entry, term)
        cells[j, t].entry = entry


@inline
def _shift(sequence: Sequence, lattice: Lattice, t: int) -> float:
    """Roughly the largest log weight at row t; 0 if the row cannot happen."""
    shift = -math.inf
    for k in range(len(lattice.tracks)):
        lane = lane_of(lattice, k)
        before = max(lane.track.level, lane.cells[t].entry, opening_exit(lane, t, lane.track.opened))
        shift = max(shift, before + sequence.log_density[k, sequence.first + t])
    return shift if shift > -math.inf else 0.0


@inline
def _advance(sequence: Sequence, lane: Lane, k: int, t: int, best: bool) -> None:
    """Takes one state through row t, as far as the chance that a stay ends there."""
    cell, track = lane.cells[t], lane.track
    newest = cell.entry - track.level
    cell.opened = track.opened = track.opened + cell.density
    track.pool += cell.density
    cell.level = track.level + cell.density
    cell.exit, cell.width, cell.rescaled, cell.linear = -math.inf, 0, True, False
    if max(cell.level, cell.entry + cell.density) > -math.inf:
        cell.width = track.kept + 1
        if cell.width > track.tabulated:
            _extend_tables(law_at(sequence, sequence.laws, k, 0), lane, cell.width)
        if sequence.one_law and not best and newest < window.HEADROOM:
            by_age(lane.log_weight, t, 1)[0] = newest
            by_age(lane.weight, t, 1)[0] = window.lifted_weight(newest)
            cell.exit = window.log_dot(by_age(lane.weight, t, cell.width), lane.pmf, cell.level)
            cell.linear = not math.isnan(cell.exit)
            cell.rescaled = not cell.linear
        if cell.rescaled:
            _sum_afresh(sequence, lane, k, t, best)
    track.level = cell.level
    opening = opening_exit(lane, t, cell.opened)
    cell.exit = max(cell.exit, opening) if best else log_add(cell.exit, opening)


@inner
def _sum_afresh(sequence: Sequence, lane: Lane, k: int, t: int, best: bool) -> None:
    """Sets a new level, and sums the window by a dot product if that is now exact, or else in logs."""
    cell = lane.cells[t]
    terms, log_weight = lane.terms[: cell.width], by_age(lane.log_weight, t, cell.width)
    cell.level = window.log_weights(lane.cells, t, terms)
    if cell.level == -math.inf:
        cell.exit, cell.width = -math.inf, 0
        return
    if sequence.one_law and not best:
        weight = by_age(lane.weight, t, cell.width)
        window.rescale(terms, cell.level, log_weight, weight)
        cell.exit = window.log_dot(weight, lane.pmf, cell.level)
        cell.linear = not math.isnan(cell.exit)
        if cell.linear:
            return
    else:
        for i in range(cell.width):
            log_weight[i] = terms[i] - cell.level
    if not sequence.one_law:
        running = by_age(lane.running, t, cell.width)
        for i in range(cell.width):
            running[i] = laws.next_log_pmf(law_at(sequence, sequence.laws, k, t - i), i, running[i])
    window.add_to(terms, lane.log_pmf if sequence.one_law else by_age(lane.running, t, cell.width))
    cell.exit = window.log_total(terms, best)


@inner
def _extend_tables(law: Array, lane: Lane, age: int) -> None:
    """Windows widen by one at a time, so each age is tabulated when it is first needed."""
    lane.log_pmf[age - 1] = laws.next_log_pmf(law, age - 1, lane.log_pmf[age - 2])
    lane.pmf[age - 1] = window.lifted_probability(lane.log_pmf[age - 1])
    ratio = laws.ratio_bound(lane.envelope, age)
    lane.log_ratio[age - 1], lane.log_tail[age - 1] = math.log(ratio), laws.log_tail_bound(ratio)
    lane.track.tabulated = age


@inline
def _retire(lane: Lane, t: int, one_law: bool, slack: float) -> None:
    """Ages the pool, and moves the oldest stays into it while they are negligible."""
    cell, track = lane.cells[t], lane.track
    kept = cell.width
    if track.pool > -math.inf:
        track.pool += lane.log_ratio[kept - 1] if kept else 0.0
    log_weight = by_age(lane.log_weight, t, kept)
    log_pmf = lane.log_pmf if one_law else by_age(lane.running, t, kept)
    while kept:
        going_on = cell.level + log_weight[kept - 1] + log_pmf[kept - 1] + lane.log_tail[kept - 1]
        if not going_on <= cell.exit - slack:
            break
        track.pool = max(track.pool, going_on)
        kept -= 1
    track.kept, cell.pool = kept, track.pool
    if kept == 0:
        track.level = -math.inf
