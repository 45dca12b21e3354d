"""The recursion of a semi-Markov chain, in plain JAX for any device. Arrays are laid out as in `markov`.

A stay's law is a function `log_stay(length, row)`: the (K, n) log probabilities of n lengths for a stay
that begins at a row.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hmmc.backends.numpyro.runtime.functions import log_sum_exp
from hmmc.backends.numpyro.runtime.markov import by_row, log_sum, safe_log


def semi_markov(
    initial: Any,
    transition: Any,
    log_density: Any,
    starts: Any,
    lengths: Any,
    log_stay: Any,
    mean_stay: Any = None,
) -> Any:
    """The log-likelihood, summed over all paths of states and lengths of stays, and all sequences.

    With `mean_stay`, a function of the row, each sequence begins with a stay already under way, and
    `initial` is the equilibrium of `transition`.
    """
    K, T = log_density.shape
    rows, sequence, first, last = sequence_rows(starts, T)
    begins, enough = jnp.asarray(starts[:-1]), jnp.arange(1, 4 * len(lengths) + 64)
    one_law = jax.eval_shape(log_stay, jnp.ones(1), rows).shape[-1:] in ((), (1,))

    def log_pmf(lengths: Any, row: Any) -> Any:
        return jnp.broadcast_to(log_stay(1.0 * lengths, row[None]), (K, len(lengths)))

    def lasting(row: Any) -> Any:
        """(K, len(enough)): the log probability of each length or more."""
        return tail_sums(log_pmf(enough, row), 1.0)

    if one_law:
        table, censored = log_pmf(lengths, rows[0]), entries(lasting(rows[0]), last - rows)
    else:
        to_the_end = jax.checkpoint(lambda t: entries(lasting(t), last[t] - t))
        table, censored = None, jax.lax.map(to_the_end, rows, batch_size=min(T, 32)).T
    opening = jnp.zeros(())
    if mean_stay:
        # The opening stay has n rows left with probability P(length >= n) / mean.
        means = jnp.broadcast_to(mean_stay(begins), (K, 1 if one_law else len(begins)))
        left = jax.vmap(lasting, out_axes=1)(begins[: means.shape[1]])
        position = (rows - first) * means.shape[1] + (0 if one_law else sequence)
        at_least, exactly = (x.swapaxes(1, 2).reshape(K, -1) for x in (tail_sums(left, means), left))
        opening = jnp.where(rows == last, entries(at_least, position), entries(exactly, position))
        initial = initial / (initial * means).sum(axis=0)

    def law(row: Any) -> Any:
        return log_pmf(lengths, row) if table is None else table

    total, fresh, opened = sum_stays(
        transition, log_density, rows == last, len(lengths), law, censored, opening
    )
    return total + log_sum(safe_log(initial) + (opened if mean_stay else fresh)[:, begins], axis=0).sum()


def tail_sums(log_terms: Any, whole: Any) -> Any:
    """The log sums from each term on, along the last axis, of a series that adds up to `whole`.

    What lies beyond the last term comes by subtraction, unless that would give only rounding error.
    """
    rest = whole - jnp.exp(log_terms).sum(axis=-1)
    unfinished = (rest > 1e-8 * whole) | (rest > 0) & (log_terms[..., -1] > -40)

    def add(total: Any, term: Any) -> Any:
        return (log_sum_exp(total, term),) * 2

    beyond = safe_log(jnp.where(unfinished, rest, 0))
    return jnp.moveaxis(jax.lax.scan(add, beyond, jnp.moveaxis(log_terms, -1, 0), reverse=True)[1], 0, -1)


def entries(table: Any, positions: Any) -> Any:
    return jnp.take(table, positions, axis=1, mode="fill", fill_value=-jnp.inf)


def sequence_rows(starts: Any, T: int) -> Any:
    """Each row, its sequence, and the first and last rows of that."""
    starts, rows = jnp.asarray(starts), jnp.arange(T)
    sequence = jnp.searchsorted(starts, rows, side="right") - 1
    return rows, sequence, starts[sequence], starts[sequence + 1] - 1


def sum_stays(
    transition: Any, log_density: Any, last: Any, longest: int, law: Any, censored: Any, opening: Any
) -> Any:
    """Goes back through the rows, finding the log probability of each row and the rest of its sequence.

    It gives a shift that they all share, and then those probabilities as (K, T) arrays for a stay that
    begins at the row, and for the opening stay. `censored` is the log probability that a stay lasts from
    a row to its sequence's end, and `opening` that the opening stay ends at a row.
    """
    K, T = log_density.shape
    top = finite_top(log_density)
    log_transition = safe_log(jnp.roll(transition, -1, axis=-1))  # out of each row

    def step(carry: Any, row: Any) -> Any:
        entering, ahead, to_end, opened = carry
        t, matrix, density, last, censored, opening = row
        matrix = log_transition[..., 0] if matrix is None else matrix
        after = jnp.where(last, -jnp.inf, log_sum(matrix + entering, axis=1))
        # ahead[:, n - 1] is the probability of the rows from here, given that a stay lasts n of them.
        ahead = jnp.column_stack([after, jnp.where(last, -jnp.inf, ahead[:, :-1])])
        to_end = jnp.where(last, 0, to_end)
        opened = jnp.where(last, opening, log_sum_exp(opened, opening + after))
        ending = log_sum(ahead + law(t), axis=1)
        entering = log_sum_exp(ending, to_end + censored)
        shift = finite_top(entering + density)
        density = density - shift
        entering, opened = entering + density, opened + density
        return (entering, ahead + density[:, None], to_end + density, opened), (shift, entering, opened)

    censored, opening = (jnp.broadcast_to(x, (K, T)).T for x in (censored, opening))
    rows = jnp.arange(T), by_row(log_transition), (log_density - top).T, last, censored, opening
    nothing = jnp.zeros(K), jnp.zeros((K, longest)), jnp.zeros(K), jnp.zeros(K)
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
