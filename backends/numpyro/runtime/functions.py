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


@jax.jit
def beta_inc_with_slopes(a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    """beta_inc, and its derivatives in the three arguments along a last axis."""
    inside = (x > 0) & (x < 1)
    flip = x > (a + 1) / (a + b + 2)

    def shifted(by: Any) -> Any:
        p, q, u = a + by[0], b + by[1], jnp.where(inside, x, 0.5) + by[2]
        tail = beta_fraction(jnp.where(flip, q, p), jnp.where(flip, p, q), jnp.where(flip, 1 - u, u))
        value = jnp.where(inside, jnp.where(flip, 1 - tail, tail), jnp.clip(x, 0, 1))
        return value, value

    slopes, value = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(3))
    return value, slopes


def beta_inc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function. JAX's own has no derivative in its shapes."""

    def with_tangent(primals: Any, tangents: Any) -> Any:
        value, slopes = beta_inc_with_slopes(*primals)
        return value, jnp.sum(slopes * jnp.stack(tangents, -1), axis=-1)

    function = jax.custom_jvp(lambda *primals: beta_inc_with_slopes(*primals)[0])
    function.defjvp(with_tangent)
    return function(*stack(a, b, x, axis=0))


def stack(*entries: Any, axis: int = -1) -> Any:
    """The entries, broadcast together and then joined along a new axis."""
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=axis, dtype=float)
