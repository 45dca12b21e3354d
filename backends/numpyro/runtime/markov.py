"""The forward recursion of a Markov chain, in plain JAX for any device.

States come first and rows last: `initial` is (K, 1 or S), `log_density` is (K, T), and `transition`
is (K, K, 1 or T), where [i, j, t] is the move from i into j at row t. The S sequences lie end to end,
and `starts` holds the first row of each and then T.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hmmc.compiler.ir import moves, references


def forward(initial: Any, transition: Any, log_density: Any, starts: Any) -> Any:
    """The log-likelihood, summed over all paths of states and all sequences."""
    K, T = log_density.shape
    first = jnp.zeros(T, bool).at[starts[:-1]].set(True)
    log_density = log_density.at[:, starts[:-1]].add(safe_log(initial))
    if jax.default_backend() != "cpu" and K**3 * T < 2**28:
        return parallel_forward(transition, log_density, first)
    # Scaling loses states whose probability underflows, which matters only if they are hard to re-enter.
    can_scale = jnp.min(transition) > 1e-100
    return jax.lax.cond(
        can_scale, scaled_forward, jax.checkpoint(log_forward), transition, log_density, first
    )


def scaled_forward(transition: Any, log_density: Any, first: Any) -> Any:
    """Row by row, on probabilities that are rescaled to sum to one."""
    shift = jax.lax.stop_gradient(log_density.max(axis=0))
    density = jnp.exp(jnp.where(jnp.isfinite(shift), log_density - shift, 0))

    def step(filtered: Any, row: Any) -> Any:
        matrix, density, first = row
        matrix = transition[..., 0] if matrix is None else matrix
        joint = jnp.where(first, 1, (filtered[:, None] * matrix).sum(axis=0)) * density
        return joint / joint.sum(), joint.sum()

    _, totals = jax.lax.scan(step, jnp.ones(len(density)), (by_row(transition), density.T, first))
    return jnp.sum(jnp.log(totals) + shift)


def log_forward(transition: Any, log_density: Any, first: Any) -> Any:
    """Row by row, on log probabilities: slower, but exact whatever the matrix."""
    log_transition = safe_log(transition)

    def step(filtered: Any, row: Any) -> Any:
        matrix, log_density, first = row
        matrix = log_transition[..., 0] if matrix is None else matrix
        joint = jnp.where(first, 0, log_sum(filtered[:, None] + matrix, axis=0)) + log_density
        total = log_sum(joint, axis=0)
        return joint - jnp.where(jnp.isfinite(total), total, 0), total

    _, totals = jax.lax.scan(
        step, jnp.zeros(len(log_density)), (by_row(log_transition), log_density.T, first)
    )
    return jnp.sum(totals)


def parallel_forward(transition: Any, log_density: Any, first: Any) -> Any:
    """For accelerators: the rows' log matrices, multiplied in pairs, in log2(T) rounds."""

    @jax.checkpoint
    def halve(matrices: Any) -> Any:
        paired = matrices.shape[-1] // 2 * 2
        products = log_sum(matrices[:, :, None, 0:paired:2] + matrices[None, :, :, 1:paired:2], axis=1)
        return jnp.concatenate([products, matrices[..., paired:]], axis=-1)

    # A sequence's first row forgets the state before it, so every row of the product is the same.
    matrices = jnp.where(first, 0, safe_log(transition)) + log_density
    while matrices.shape[-1] > 1:
        matrices = halve(matrices)
    return log_sum(matrices[0, :, 0], axis=0)


def logit_matrix(log_odds: Any, allowed: Any) -> Any:
    """Transition matrices from each move's log odds against its row's reference."""
    K, rows = len(allowed), jnp.atleast_2d(log_odds).shape[1]
    listed = np.array(moves(allowed), int).reshape(-1, 2)
    kept = np.array([reference or 0 for reference in references(allowed)])
    logits = jnp.full((K, K, rows), -jnp.inf).at[np.arange(K), kept].set(0)
    logits = logits.at[listed[:, 0], listed[:, 1]].set(log_odds)
    return jax.nn.softmax(logits, axis=1) * np.array(allowed)[..., None]


def by_row(matrices: Any) -> Any:
    """A matrix for each step of a scan, or None if one serves all."""
    return None if matrices.shape[-1] == 1 else jnp.moveaxis(matrices, -1, 0)


def safe_log(probability: Any) -> Any:
    """The logarithm, with a finite gradient at zero."""
    is_zero = probability == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, probability)))


def log_sum(terms: Any, axis: int) -> Any:
    """log(sum(exp(terms))), with a finite gradient even where all terms are -inf."""
    shift = jax.lax.stop_gradient(terms.max(axis=axis, keepdims=True))
    shift = jnp.where(jnp.isfinite(shift), shift, 0)
    return safe_log(jnp.exp(terms - shift).sum(axis=axis)) + shift.squeeze(axis)
