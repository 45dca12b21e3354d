"""Transition matrices (N, K, K, LANES) from the log odds of their moves (N, moves, LANES), and back.

`source` is (K, K): each entry's position among the moves, or else `REFERENCE` or `FORBIDDEN`.
"""

import math
from typing import Any

from hmmc.backends.numba.elementary import exp_of_negative
from hmmc.backends.numba.grid import local, view
from hmmc.backends.numba.jit import kernel
from hmmc.backends.numba.lanes import maximum, spread

REFERENCE, FORBIDDEN = -1, -2


@kernel
def softmax(K: int, source_: Any, log_odds_: Any, transition_: Any) -> None:
    source, log_odds = view(source_, K), view(log_odds_, log_odds_.shape[1])
    transition, row = view(transition_, K, K), local(K)
    for n in range(len(transition_)):
        for i in range(K):
            top, mass = spread(0.0), spread(-0.0)
            for j in range(K):
                move = source[i, j]
                row[j] = log_odds[n, move] if move >= 0 else spread(0.0 if move == REFERENCE else -math.inf)
                top = maximum(top, row[j])
            for j in range(K):
                row[j] = exp_of_negative(row[j] - top)
                mass += row[j]
            factor = 1.0 / mass
            for j in range(K):
                transition[n, i, j] = row[j] * factor


@kernel
def pull_back(K: int, source_: Any, transition_: Any, d_transition_: Any, d_log_odds_: Any) -> None:
    source, d_log_odds = view(source_, K), view(d_log_odds_, d_log_odds_.shape[1])
    transition, d_transition = view(transition_, K, K), view(d_transition_, K, K)
    for n in range(len(transition_)):
        for i in range(K):
            mean = spread(-0.0)
            for j in range(K):
                mean += transition[n, i, j] * d_transition[n, i, j]
            for j in range(K):
                if source[i, j] >= 0:
                    d_log_odds[n, source[i, j]] = transition[n, i, j] * (d_transition[n, i, j] - mean)
