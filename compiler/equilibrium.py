"""The equilibrium of a Markov chain."""

from typing import Any

import numpy as np

from hmmc.compiler.ir import Mask
from hmmc.compiler.numeric import Array

_TINY = 1e-150  # keeps a chain that has come apart by underflow, and its gradient, finite


def recurrent_states(allowed: Mask) -> list[int]:
    """The states that every state can reach. There are none unless the equilibrium is unique."""
    reach = np.array(allowed) | np.eye(len(allowed), dtype=bool)
    for _ in range(len(allowed).bit_length()):
        reach = reach @ reach
    return np.flatnonzero(reach.all(axis=0)).tolist()


def equilibrium(xp: Any, transition: Array, allowed: Mask) -> Array:
    """From (..., K, K, n) matrices to (..., K, n) distributions, exactly zero in transient states.

    This is Grassmann, Taksar and Heyman's elimination. It never subtracts and never reads the
    diagonal, so it keeps full relative accuracy however sticky the chain is.
    """
    kept = np.array(recurrent_states(allowed))
    matrix = transition[..., kept[:, None], kept, :]
    removed = []
    for last in range(len(kept) - 1, 0, -1):
        arriving, leaving = matrix[..., :last, last, :], matrix[..., last, :last, :]
        outflow = leaving.sum(-2, keepdims=True) + _TINY
        matrix = matrix[..., :last, :last, :] + arriving[..., None, :] * (leaving / outflow)[..., None, :, :]
        removed.append((arriving, outflow))
    shares = xp.ones_like(matrix[..., 0, :, :])
    for arriving, outflow in reversed(removed):
        shares = xp.concatenate([shares * outflow, (shares * arriving).sum(-2, keepdims=True)], axis=-2)
        shares = shares / shares.sum(-2, keepdims=True)
    return np.eye(len(allowed))[:, kept] @ shares
