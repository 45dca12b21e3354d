"""The forward recursion as an expert would write it in JAX, to be differentiated by `jax.grad`.

Each takes the start (K,), the matrix (K, K) or one for the move into each row (T, K, K), and the log
densities (T, K).
"""

import os

import jax
import jax.numpy as jnp


def favour_the_peers():
    """Call before JAX computes. XLA then compiles each scan to one native loop, which by default it does only
    for the smallest; that makes the peers up to 13 times faster. On one core, no idle thread counts."""
    os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=10000000"
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def scaled_scan(initial, transition, log_density):
    """Every exp and log is taken outside the loop, where it is vectorised."""
    shift = jax.lax.stop_gradient(log_density.max(axis=1, keepdims=True))
    density = jnp.exp(log_density - shift)

    def step(predicted, row):
        weight = predicted * row[0]
        mass = weight.sum()
        return (weight / mass) @ (transition if row[1] is None else row[1]), mass

    ahead = jnp.roll(transition, -1, axis=0) if transition.ndim == 3 else None
    return jnp.log(jax.lax.scan(step, initial, (density, ahead))[1]).sum() + shift.sum()


def dynamax_filter(initial, transition, log_density):
    from dynamax.hidden_markov_model import hmm_filter  # here, so that the other peers do not pay to load it

    return hmm_filter(
        initial, transition[1:] if transition.ndim == 3 else transition, log_density
    ).marginal_loglik


RECURSIONS = {"scan": scaled_scan, "dynamax": dynamax_filter}


def over_sequences(recursion, initial, transition, log_density, real):
    """Sequences may each have a matrix. They are padded to one length with density 1, which adds nothing."""
    batched = jax.vmap(recursion, (None, 0 if transition.ndim == 3 else None, 0))
    return batched(initial, transition, jnp.where(real[..., None], log_density, 0.0)).sum()
