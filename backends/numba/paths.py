"""Whole paths of a Markov chain: the most likely one, and draws. Arrays are laid out as in `Chain`."""

import math
from typing import Any

from hmmc.backends.numba.grid import view
from hmmc.backends.numba.jit import kernel

_DRIFT = 100.0  # how far scores may fall before they are brought back to zero


@kernel
def best_path(
    K: int, log_initial: Any, log_transition_: Any, log_density_: Any, starts: Any,
    origin_: Any, scratch: Any, path: Any,
) -> None:  # fmt: skip
    """Viterbi's algorithm; ties go to the lowest state. `origin` is (T, K) and `scratch` (2, K)."""
    matrices = log_transition_.shape[2]
    log_transition, log_density = view(log_transition_, K, matrices), view(log_density_, len(path))
    origin, score, reached = view(origin_, K), view(scratch, K)[0], view(scratch, K)[1]
    for s in range(len(starts) - 1):
        for k in range(K):
            reached[k] = log_initial[k, min(s, log_initial.shape[1] - 1)]
        for t in range(starts[s], starts[s + 1]):
            if t > starts[s]:
                for j in range(K):
                    top, source = -math.inf, 0
                    for i in range(K):
                        candidate = score[i] + log_transition[i, j, min(t, matrices - 1)]
                        top, source = (candidate, i) if candidate > top else (top, source)
                    reached[j], origin[t, j] = top, source
            # Scores are kept near zero, or a far outlier would round their differences away.
            shift = -1e308
            for k in range(K):
                shift = max(shift, log_density[k, t])
            top = -1e308
            for k in range(K):
                score[k] = reached[k] + (log_density[k, t] - shift)
                top = max(top, score[k])
            if top < -_DRIFT:
                for k in range(K):
                    score[k] -= top
        best = 0
        for k in range(K):
            best = k if score[k] > score[best] else best
        for t in range(starts[s + 1] - 1, starts[s], -1):
            path[t], best = best, origin[t, best]
        path[starts[s]] = best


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
