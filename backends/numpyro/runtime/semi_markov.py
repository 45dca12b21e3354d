"""The recursion of a semi-Markov chain, in plain JAX for any device. Arrays are laid out as in `markov`.

A stay's law comes as functions of (length, row), whose arguments broadcast against each other: `row` is
where the stay begins, and the result is (K, n). `log_stay` may instead be its table over `lengths`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hmmc.backends.numpyro.runtime.functions import log_sum_exp
from hmmc.backends.numpyro.runtime.markov import by_row, log_sum, safe_log


def semi_markov(
    initial: Any, transition: Any, log_density: Any, starts: Any, lengths: Any, log_stay: Any, log_longer: Any
) -> Any:
    """The log-likelihood when each sequence begins with a fresh stay."""
    rows, _, last = sequence_rows(starts, log_density.shape[1])
    censored = log_longer(last - rows, rows)
    total, entering, _ = sum_stays(transition, log_density, rows == last, lengths, log_stay, censored, 0.0)
    return total + log_sum(safe_log(initial) + entering[:, starts[:-1]], axis=0).sum()


def semi_markov_in_equilibrium(
    shares: Any,
    transition: Any,
    log_density: Any,
    starts: Any,
    lengths: Any,
    log_stay: Any,
    log_longer: Any,
    log_rest: Any,
) -> Any:
    """The log-likelihood when a stay is already under way. `shares` is the equilibrium of `transition`.

    That stay has n rows left with probability P(length >= n) / mean, and its state has a probability
    proportional to share times mean. `log_rest` is the log of the mean excess over a length.
    """
    rows, first, last = sequence_rows(starts, log_density.shape[1])
    censored, opening = log_longer(last - rows, rows), log_longer(rows - first, first)
    begins, ends = starts[:-1], starts[1:] - 1
    opening = jnp.broadcast_to(opening, log_density.shape).at[:, ends].set(log_rest(ends - begins, begins))
    total, _, opened = sum_stays(transition, log_density, rows == last, lengths, log_stay, censored, opening)
    log_shares, log_means = safe_log(shares), log_rest(0 * begins, begins)
    return total + (log_sum(log_shares + opened[:, begins], 0) - log_sum(log_shares + log_means, 0)).sum()


def sequence_rows(starts: Any, T: int) -> Any:
    """Each row, and the first and last rows of its sequence."""
    starts, rows = jnp.asarray(starts), jnp.arange(T)
    sequence = jnp.searchsorted(starts, rows, side="right") - 1
    return rows, starts[sequence], starts[sequence + 1] - 1


def sum_stays(
    transition: Any, log_density: Any, last: Any, lengths: Any, log_stay: Any, censored: Any, opening: Any
) -> Any:
    """Goes back through the rows, finding the log probability of each row and the rest of its sequence.

    It gives a shift that they all share, and then those probabilities as (K, T) arrays for a stay that
    begins at the row, and for the opening stay. `censored` is the log probability that a stay lasts from
    a row to its sequence's end, and `opening` that the opening stay ends at a row.
    """
    K, T = log_density.shape
    top = finite_top(log_density)
    log_transition = safe_log(jnp.roll(transition, -1, axis=-1))  # out of each row
    table = None if callable(log_stay) else log_stay

    def step(carry: Any, row: Any) -> Any:
        entering, ahead, to_end, opened = carry
        t, matrix, density, last, censored, opening = row
        matrix = log_transition[..., 0] if matrix is None else matrix
        after = jnp.where(last, -jnp.inf, log_sum(matrix + entering, axis=1))
        # ahead[:, n - 1] is the probability of the rows from here, given that a stay lasts n of them.
        ahead = jnp.column_stack([after, jnp.where(last, -jnp.inf, ahead[:, :-1])])
        to_end = jnp.where(last, 0, to_end)
        opened = jnp.where(last, opening, log_sum_exp(opened, opening + after))
        ending = log_sum(ahead + (log_stay(lengths, t[None]) if table is None else table), axis=1)
        entering = log_sum_exp(ending, to_end + censored)
        shift = finite_top(entering + density)
        density = density - shift
        entering, opened = entering + density, opened + density
        return (entering, ahead + density[:, None], to_end + density, opened), (shift, entering, opened)

    censored, opening = (jnp.broadcast_to(x, (K, T)).T for x in (censored, opening))
    rows = jnp.arange(T), by_row(log_transition), (log_density - top).T, last, censored, opening
    nothing = jnp.zeros(K), jnp.zeros((K, len(lengths))), jnp.zeros(K), jnp.zeros(K)
    shifts, entering, opened = scan_back(step, nothing, rows, T)
    return top.sum() + shifts.sum(), entering.T, opened.T


def finite_top(logs: Any) -> Any:
    top = jax.lax.stop_gradient(logs.max(axis=0))
    return jnp.where(jnp.isfinite(top), top, 0)


def scan_back(step: Any, carry: Any, rows: Any, T: int) -> Any:
    """A scan from the last row to the first, whose gradient keeps about 2 sqrt(T) carries and not T."""
    size = int(T**0.5) + 1
    padded = np.minimum(np.arange(-(-T // size) * size), T - 1).reshape(-1, size)

    def block(carry: Any, rows: Any) -> Any:
        return jax.lax.scan(jax.checkpoint(step), carry, rows, reverse=True)

    blocks = jax.tree.map(lambda x: x[padded], rows)
    _, results = jax.lax.scan(jax.checkpoint(block), carry, blocks, reverse=True)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:T], results)
