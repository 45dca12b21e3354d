"""Markov chains for the recursions' tests: ordinary ones, and those that break other implementations."""

from dataclasses import replace

import numpy as np

from hmmc.backends.numba.chain import Chain


def random_chain(K, lengths, *, varying=False, seed=0):
    """With `varying`, each sequence has its own start and each row its own matrix."""
    rng = np.random.default_rng(seed)
    starts = np.cumsum([0, *lengths])
    S, T = (len(lengths), starts[-1]) if varying else (1, 1)
    initial, transition = rng.dirichlet(np.ones(K), S).T, rng.dirichlet(np.ones(K), (T, K))
    return Chain(initial, np.moveaxis(transition, 0, -1), rng.normal(-1, 2, (K, starts[-1])), starts)


def single(initial, transition, log_density):
    """One sequence, whose log densities are given row by row."""
    initial, transition, log_density = (np.array(a, float) for a in (initial, transition, log_density))
    return Chain(initial[:, None], transition[:, :, None], log_density.T, np.array([0, len(log_density)]))


def _with_known_states():
    chain = random_chain(3, [4, 3], seed=1)
    log_density = chain.log_density.copy()
    log_density[[0, 1, 0, 2, 1], [0, 0, 2, 4, 6]] = -np.inf
    return replace(chain, log_density=log_density)


_STICKY, _FROZEN = [[0.9, 0.1], [0.2, 0.8]], np.eye(2)
_ONE_WAY = [[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]]
_DEAD = -np.inf

# Scaling alone is exact for these.
ORDINARY = {
    "one row": random_chain(2, [1]),
    "one state": random_chain(1, [3, 2]),
    "one sequence": random_chain(2, [11]),
    "ragged": random_chain(3, [5, 1, 1, 6, 2, 4]),
    "varying": random_chain(3, [4, 1, 6, 3, 5], varying=True),
    "five states": random_chain(5, [4, 5], varying=True),
    "known states": _with_known_states(),
    "far outlier": single([0.5, 0.5], _STICKY, [[-1, -2], [-5e5, -4e5], [-2, -1], [-1e5, -1e5 - 1], [0, -1]]),
    "tight densities": single([0.5, 0.5], _STICKY, [[900, -1e6], [-1e6, 900], [-1e6, 900], [900, 899]]),
    "left to right": single(
        [1, 0, 0], _ONE_WAY, [[0, -9, -90], [-900, 0, -9], [-900, 0, -1], [-9e3, -900, 0]]
    ),
    "recapture": single([1, 0], [[0.6, 0.4], [0, 1]], [[0, _DEAD], [-2, 0], [-0.1, _DEAD], [-2, 0], [-2, 0]]),
    "never forgets": single([0.5, 0.5], _FROZEN, [[0, -0.3], [-0.2, 0]] * 6),
    "tiny move": single([1, 0], [[1, 1e-300], [0.5, 0.5]], [[0, 0], [0, 0], [0, _DEAD], [-3, 0]]),
    "lost and lost again": single([0.5, 0.5], _FROZEN, [[0, -800], [-250, 0], [-250, 0], [0, -900]]),
}

# In these a state underflows and turns out to matter.
UNDERFLOWING = {
    "late evidence": single([0.5, 0.5], _FROZEN, [[0, -400]] * 3 + [[-300, 0]] * 5),
    "evidence in the middle": single([0.5, 0.5], _FROZEN, [[0, -800]] + [[-300, 0]] * 6 + [[0, -800]]),
    "best state out of reach": single([1, 0, 0], _ONE_WAY, [[-2000, -5, 0], [-3000, -3001, 0], [-1, -2, -1]]),
    "forced tiny move": single([1, 0], [[1, 1e-300], [0.5, 0.5]], [[0, 0], [0, 0], [-2000, 0], [-3, 0]]),
    "tiny move from a rare state": single(
        [1, 1e-150, 0], [[1, 0, 0], [0, 1, 1e-250], [0, 0, 1]], [[0, 0, 0], [0, -1, 0], [_DEAD, _DEAD, 0]]
    ),
    "varying, late evidence": replace(
        random_chain(2, [3, 4, 2], varying=True),
        transition=np.dstack([_STICKY] * 4 + [_FROZEN] * 3 + [_STICKY] * 2),
        log_density=np.array([[-1, -2, -1, 0, -700, -700, 0, -1, -3], [-2, -1, 0, -1399, 0, 0, -1, -2, 0.0]]),
    ),
}

CHAINS = ORDINARY | UNDERFLOWING
