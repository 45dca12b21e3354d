"""What formulas need that JAX lacks, or cannot differentiate."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special


def log_sum_exp(*terms: Any) -> Any:
    """log(exp(a) + exp(b) + ...), with a finite gradient even where all terms are -inf."""
    stacked = stack(*terms, axis=0)
    none = jnp.all(stacked == -jnp.inf, axis=0)
    return jnp.where(none, -jnp.inf, special.logsumexp(jnp.where(none, 0.0, stacked), axis=0))


def beta_fraction(a: Any, b: Any, x: Any) -> Any:
    """beta_inc by Lentz's method on its continued fraction, which is quick below the mean."""

    def unfinished(state: Any) -> Any:
        m, _, _, _, change = state
        return (m < 8) | (m < 10_000) & jnp.any(jnp.abs(change - 1) > 1e-15)

    def two_terms(state: Any) -> Any:
        m, c, d, fraction, _ = state
        for term in (m * (b - m) / (a + 2 * m - 1), -(a + m) * (a + b + m) / (a + 2 * m + 1)):
            c, d = 1 + term * x / (a + 2 * m) / c, 1 / (1 + term * x / (a + 2 * m) * d)
            fraction = fraction * c * d
        return m + 1, c, d, fraction, c * d

    d = 1 / (1 - (a + b) * x / (a + 1))
    fraction = jax.lax.while_loop(unfinished, two_terms, (1, jnp.ones_like(d), d, d, d))[3]
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return jnp.exp(a * jnp.log(x) + b * jnp.log1p(-x) - log_beta) * fraction / a


def beta_inc_slopes(a: Any, b: Any, x: Any) -> Any:
    """The derivatives of beta_inc in its three arguments, along a last axis."""
    inside = (x > 0) & (x < 1)
    x = jnp.where(inside, x, 0.5)
    flip = x > (a + 1) / (a + b + 2)

    def shifted(by: Any) -> Any:
        p, q, u = a + by[0], b + by[1], x + by[2]
        lower = beta_fraction(jnp.where(flip, q, p), jnp.where(flip, p, q), jnp.where(flip, 1 - u, u))
        return jnp.where(inside, jnp.where(flip, -lower, lower), 0.0)

    return jax.jacfwd(shifted)(jnp.zeros(3))


def beta_inc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function. JAX's own has no derivative in its shapes."""

    def with_tangent(primals: Any, tangents: Any) -> Any:
        return function(*primals), jnp.sum(beta_inc_slopes(*primals) * jnp.stack(tangents, -1), axis=-1)

    function = jax.custom_jvp(special.betainc)
    function.defjvp(with_tangent)
    return function(*(part.astype(float) for part in jnp.broadcast_arrays(a, b, x)))


def stack(*entries: Any, axis: int = -1) -> Any:
    """The entries, broadcast together and then joined along a new axis."""
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=axis, dtype=float)
