"""The state at a row given the rows before it, or given all the others.

Both leave the row's own density out of the sums. Dividing by it afterwards would fail wherever it is
zero or tiny. Results are logs, up to a constant per row.
"""

import math

import numpy as np

from hmmc.backends.numba.jit import borrowing, inner, kernel
from hmmc.backends.numba.semi_markov import law as laws
from hmmc.backends.numba.semi_markov import window
from hmmc.backends.numba.semi_markov.forward import SLACK, forward
from hmmc.backends.numba.semi_markov.lattice import (
    Lane,
    Lattice,
    Sequence,
    allocate,
    lane_of,
    law_at,
    matrix_at,
    sequence_of,
)
from hmmc.backends.numba.semi_markov.law import NEGLIGIBLE, Array, log_add
from hmmc.compiler.stays import MEAN


@kernel
def log_predicted(arrays: tuple[Array, ...], result: Array) -> None:
    """Fills a (K, T) `result` that starts as -inf."""
    _, _, _, packed_laws, _, starts, _ = arrays
    lattice = allocate(packed_laws, starts)
    for s in range(len(starts) - 1):
        sequence = sequence_of(arrays, s)
        if not math.isnan(forward(sequence, lattice, np.bool_(False), SLACK)):
            for k in range(len(result)):
                _predict(sequence, lane_of(lattice, k), k, result[k, starts[s] : starts[s + 1]])


@borrowing
def _predict(sequence: Sequence, lane: Lane, k: int, result: Array) -> None:
    first_law = law_at(sequence, sequence.laws, k, 0)
    if sequence.one_law:
        _gather(first_law, lane, result)
    else:
        for t in range(sequence.length):
            survival = lane.spare_survival[: _life(lane.cells, t, sequence.length)]
            laws.tabulate_survival(law_at(sequence, sequence.laws, k, t), lane.spare_pmf, survival)
            _scatter(lane.cells[t:], lane.cells[t].entry, survival, result[t:])
    if sequence.equilibrium:
        going_on = lane.terms[: sequence.length]
        going_on[-1] = laws.log_beyond(first_law, sequence.length - 1, 1.0)
        for t in range(sequence.length - 2, -1, -1):
            going_on[t] = log_add(going_on[t + 1], lane.opening[t])
        _scatter(lane.cells, _log_opening(sequence, k), going_on, result)


@inner
def _gather(law: Array, lane: Lane, result: Array) -> None:
    """Each window's sum with the law's survival in place of its probabilities."""
    log_survival = lane.spare_survival[: lane.track.tabulated + 1]
    laws.tabulate_survival(law, lane.spare_pmf, log_survival)
    survival = lane.spare_pmf
    for i in range(len(log_survival) - 1):
        survival[i] = window.lifted_probability(log_survival[i + 1])
    result[0] = lane.cells[0].entry
    lane.track.stale = True
    for t in range(len(result) - 2, -1, -1):
        going_on = window.log_dot(window.earlier_weights(lane, t), survival, lane.cells[t].level)
        if math.isnan(going_on):
            terms = window.window_terms(lane, t)
            window.add_to(terms, log_survival[1:])
            going_on = window.log_total(terms, np.bool_(False))
        result[t + 1] = log_add(going_on, lane.cells[t + 1].entry)
        lane.track.stale |= lane.cells[t].rescaled


@inner
def _life(cells: Array, first: int, length: int) -> int:
    """For how many rows a stay is in the window, counting the row that may rule it out."""
    life = 1
    while first + life < length and cells[first + life - 1].width >= life:
        life += 1
    return life


@inner
def _scatter(cells: Array, log_weight: float, factors: Array, result: Array) -> None:
    """Adds to each row a stay's weight before that row, times its factor there."""
    for t in range(len(factors)):
        result[t] = log_add(result[t], log_weight + factors[t])
        log_weight += cells[t].density


@inner
def _log_opening(sequence: Sequence, k: int) -> float:
    return math.log(sequence.initial[k, sequence.column] / law_at(sequence, sequence.laws, k, 0)[MEAN])


@kernel
def log_left_out(arrays: tuple[Array, ...], result: Array) -> None:
    """Fills a (K, T) `result` that starts as -inf.

    Without a far-out row, stays that it ruled out matter again, so the pools get a check of their own.
    """
    _, _, _, packed_laws, _, starts, _ = arrays
    lattice = allocate(packed_laws, starts)
    after, free, found = np.empty((3, *lattice.cells.shape))
    for s in range(len(starts) - 1):
        sequence, slack = sequence_of(arrays, s), SLACK
        while not math.isnan(forward(sequence, lattice, np.bool_(False), slack)):
            _leave_out(sequence, lattice, after, free, found)
            if _pools_are_negligible(sequence, lattice, free, found):
                for k in range(len(result)):
                    for t in range(sequence.length):
                        result[k, starts[s] + t] = found[k, t]
                break
            slack *= 4


@borrowing
def _leave_out(sequence: Sequence, lattice: Lattice, after: Array, free: Array, result: Array) -> None:
    """`after` is the log probability of the later rows once a stay ends at a row. `free` is the most
    that it can be for a stay which is under way there, whatever its law."""
    K, last, entering = len(result), sequence.length - 1, lattice.per_state
    for t in range(last, -1, -1):
        for k in range(K):
            after[k, t] = free[k, t] = 0.0
            result[k, t] = -math.inf
            if t < last:
                after[k, t] = -math.inf
                for j in range(K):
                    move = math.log(sequence.transition[k, j, matrix_at(sequence, t + 1)])
                    after[k, t] = log_add(after[k, t], move + entering[j])
                free[k, t] = max(after[k, t], lattice.cells[k, t + 1].density + free[k, t + 1])
        for k in range(K):
            lane, law = lane_of(lattice, k), law_at(sequence, sequence.laws, k, t)
            cells, future = lane.cells[t : last + 1], lane.terms[: _life(lane.cells, t, last + 1)]
            if not sequence.one_law or len(future) > lane.track.tabulated:
                laws.tabulate(law, lane.log_pmf[: len(future)])
            future[-1] = _onward(law, lane.log_pmf[: len(future)], cells, after[k, t:], free[k, t:])
            _fill_future(lane.log_pmf, cells, after[k, t:], future)
            _scatter(cells, cells[0].entry, future, result[k, t:])
            entering[k] = cells[0].density + future[0]
    for k in range(K if sequence.equilibrium else 0):
        lane = lane_of(lattice, k)
        future = lane.terms[: last + 1]
        future[last] = laws.log_beyond(law_at(sequence, sequence.laws, k, 0), last, 1.0)
        _fill_future(lane.opening, lane.cells, after[k], future)
        _scatter(lane.cells, _log_opening(sequence, k), future, result[k])


@inner
def _onward(law: Array, known: Array, cells: Array, after: Array, free: Array) -> float:
    """The log probability that a stay lasts at least as long as the `known` table of its law, and of the
    rows after that. The other arrays begin at the stay's first row."""
    total, since, log_pmf = -math.inf, 0.0, known[-1]
    for n in range(len(known), len(cells)):
        total = log_add(total, since + log_pmf + after[n - 1])
        since += cells[n].density
        rest = since + free[n]
        if rest == -math.inf:
            return total
        if rest + log_pmf + laws.log_tail_bound(laws.ratio_bound(law, n)) <= total - NEGLIGIBLE:
            return total
        log_pmf = laws.next_log_pmf(law, n, log_pmf)
    return log_add(total, since + laws.log_beyond(law, len(cells) - 1, 0.0))


@inner
def _fill_future(log_pmf: Array, cells: Array, after: Array, future: Array) -> None:
    """Extends what `_onward` gave for the last entry to every younger age."""
    for i in range(len(future) - 2, -1, -1):
        future[i] = log_add(log_pmf[i] + after[i], cells[i + 1].density + future[i + 1])


@inner
def _pools_are_negligible(sequence: Sequence, lattice: Lattice, free: Array, result: Array) -> bool:
    for t in range(1, sequence.length):
        found = missed = -math.inf
        for k in range(len(result)):
            found = max(found, result[k, t])
            missed = max(missed, lattice.cells[k, t - 1].pool + free[k, t])
        if missed > found - NEGLIGIBLE:
            return False
    return True
