"""The most likely path and random paths, each traced back stay by stay through a forward pass."""

import math

from hmmc.backends.numba.jit import borrowing, inner, kernel
from hmmc.backends.numba.semi_markov import law as laws
from hmmc.backends.numba.semi_markov import window
from hmmc.backends.numba.semi_markov.forward import SLACK, forward, last_stays, opening_exit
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
from hmmc.backends.numba.semi_markov.law import Array


@kernel
def trace(arrays: tuple[Array, ...], best: bool, uniforms: Array, paths: Array) -> None:
    """Fills (n, T) `paths`, using (n, T, 2) `uniforms` unless `best`. Impossible sequences are left alone."""
    _, _, _, packed_laws, _, starts, _ = arrays
    lattice = allocate(packed_laws, starts)
    for s in range(len(starts) - 1):
        sequence, first, end = sequence_of(arrays, s), starts[s], starts[s + 1]
        if math.isfinite(forward(sequence, lattice, best, SLACK)):
            for n in range(len(paths)):
                _trace_one(sequence, lattice, best, uniforms[n, first:end], paths[n, first:end])


@borrowing
def _trace_one(sequence: Sequence, lattice: Lattice, best: bool, uniforms: Array, path: Array) -> None:
    states = lattice.per_state
    for k in range(len(states)):
        states[k] = lattice.tracks[k].ending
    t = sequence.length - 1
    while t >= 0:
        k = _choose(states, best, uniforms[t, 0])
        lane = lane_of(lattice, k)
        stays = last_stays(sequence, lane, k) if t == len(path) - 1 else _ending_stays(sequence, lane, k, t)
        chosen = _choose(lane.terms[:stays], best, uniforms[t, 1])
        first = 0 if chosen == stays - 1 else t - chosen
        for row in range(first, t + 1):
            path[row] = k
        t = first - 1
        for i in range(len(states) if first else 0):
            move = sequence.transition[i, k, matrix_at(sequence, first)]
            states[i] = lattice.cells[i, t].exit + math.log(move)


@inner
def _ending_stays(sequence: Sequence, lane: Lane, k: int, t: int) -> int:
    """As `last_stays`, for the stays that end at row t."""
    terms = window.window_terms(lane, t)
    for i in range(len(terms)):
        law = law_at(sequence, sequence.laws, k, t - i)
        terms[i] += lane.log_pmf[i] if sequence.one_law else laws.log_pmf_at(law, i + 1)
    lane.terms[len(terms)] = opening_exit(lane, t, lane.cells[t].opened)
    return len(terms) + 1


@inner
def _choose(log_weights: Array, best: bool, uniform: float) -> int:
    total, chosen = window.log_total(log_weights, best), 0
    for i in range(len(log_weights)):
        if best and log_weights[i] == total:
            return i
        if not best and log_weights[i] > total - laws.NEGLIGIBLE:
            chosen = i
            uniform -= math.exp(log_weights[i] - total)
            if uniform < 0:
                break
    return chosen
