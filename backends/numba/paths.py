"""Whole paths of a Markov chain: the most likely one, and draws. Arrays are laid out as in `Chain`."""

import math
from typing import Any

from hmmc.backends.numba.grid import local_floats, view
from hmmc.backends.numba.jit import kernel

_DRIFT = 64.0  # how far the best score may fall below zero


@kernel
def best_path(
    K: int, log_initial_: Any, log_transition_: Any, log_density_: Any, starts: Any, origin_: Any, path_: Any
) -> None:
    """Viterbi's algorithm; ties go to the lowest state.

    `log_transition` is (1 or T, K, K). `origin[t, j]` gets the best state at t before j at t + 1.
    """
    log_initial, log_transition = view(log_initial_, log_initial_.shape[1]), view(log_transition_, K, K)
    log_density, origin, path = view(log_density_, len(path_)), view(origin_, K), view(path_)
    score, reached = local_floats(K), local_floats(K)
    for s in range(len(starts) - 1):
        first, end = starts[s], starts[s + 1]
        for k in range(K):
            reached[k] = log_initial[k, min(s, log_initial_.shape[1] - 1)]
        for t in range(first, end):
            # Scores are kept near zero, or a far outlier would round their differences away.
            shift = top = -1e308
            for k in range(K):
                shift = max(shift, log_density[k, t])
            for k in range(K):
                score[k] = reached[k] + (log_density[k, t] - shift)
                top = max(top, score[k])
            if top < -_DRIFT:  # seldom, so the next row need not wait for `top`
                for k in range(K):
                    score[k] -= top
            matrix = log_transition[min(t + 1, len(path_) - 1) if len(log_transition_) > 1 else 0]
            for j in range(K):
                top, source = score[0] + matrix[0, j], 0
                for i in range(1, K):
                    candidate = score[i] + matrix[i, j]
                    top, source = (candidate, i) if candidate > top else (top, source)
                reached[j], origin[t, j] = top, source
        top, best = -math.inf, 0
        for k in range(K):
            top, best = (score[k], k) if score[k] > top else (top, best)
        path[end - 1] = best
        for t in range(end - 2, first - 1, -1):
            path[t] = best = origin[t, best]


@kernel
def draw_paths(
    log_transition: Any, log_filtered: Any, starts: Any, uniforms: Any, scratch: Any, paths: Any
) -> None:
    """Samples backwards, with one of `uniforms` for each entry of `paths`. `scratch` is (2, K)."""
    K = len(log_filtered)
    log_weight, cumulative = view(scratch, K)[0], view(scratch, K)[1]
    for draw in range(len(paths)):
        for s in range(len(starts) - 1):
            state = -1
            for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
                following, top, mass = min(t + 1, log_transition.shape[2] - 1), -1e308, 0.0
                for k in range(K):
                    log_move = log_transition[k, state, following] if state >= 0 else 0.0
                    log_weight[k] = log_filtered[k, t] + log_move
                    top = max(top, log_weight[k])
                for k in range(K):
                    mass += math.exp(log_weight[k] - top)
                    cumulative[k] = mass
                state = 0
                while state < K - 1 and cumulative[state] <= uniforms[draw, t] * mass:
                    state += 1
                paths[draw, t] = state
